"""Hosts, requests and fleets with working defaults, so that a test names only the facts that matter."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import attrs

from numasched.conf import Config, load_config
from numasched.conf._internal import ConfigSource
from numasched.errors import InvalidFleet, InvalidRequest
from numasched.fleet import HostState
from numasched.formats import dump, load_fleet, load_request
from numasched.formats._internal import fields, read_aggregate, read_host, read_image
from numasched.hardware._internal import SharedPools
from numasched.model import Aggregate, Device, DeviceProfile, Flavor, Fleet, Host, Request, SharedProvider
from numasched.model._internal import (
    HOST_FIELDS,
    HOST_HINTS,
    FrozenDict,
    copier,
    trusted,
    with_allocations,
)
from numasched.plugins import RequestContext
from numasched.plugins._internal import Environment, request_fields
from numasched.testing._arguments import listed, mapping
from numasched.testing._cards import Card, Document

_copy_as_state = copier(HostState, HOST_FIELDS)
_FIRST_BUS = 0x10
_CPU_SETS = frozenset({"cpu_dedicated_set", "cpu_shared_set", "vcpu_pin_set"})


def make_host(
    name: str = "host",
    *,
    sockets: int = 2,
    cells_per_socket: int = 1,
    cores: int = 8,
    threads: int = 2,
    memory_mb: int = 65536,
    hugepages: Mapping[int, int] | None = None,
    l3_groups: int = 1,
    shared_cores: int | None = None,
    legacy: bool = False,
    devices: Iterable[Card | Device | Mapping[str, Any]] = (),
    aggregates: Iterable[Aggregate | Mapping[str, Any]] = (),
    **keys: Any,
) -> HostState:
    """Build a valid host. By default it has two cells, each with 4 shared CPUs, 12 dedicated and 32 GB.

    It can be handed to a plugin, and is also a `Host` like any other. Ratios and reserves that it does not
    state come from the configuration of the scheduler that gets it.

    ``cores``, ``hugepages`` (page size in KiB: pages), ``l3_groups`` and ``shared_cores`` are for each
    cell; ``memory_mb`` is shared evenly among the cells. CPUs are numbered as Linux does: the first
    thread of every core, then the second. The first ``shared_cores`` of a cell (a quarter, and at least
    one) are shared and the rest dedicated, unless the host is ``legacy`` or is given a CPU set.

    ``devices`` takes what `make_nic`, `make_gpus` and `make_fpga` return, and devices or their documents.
    The first card is on bus ``0000:10``, the next on ``0000:11``. A NIC with ``bandwidth`` gets a provider.

    ``aggregates`` are those that it is in, or their documents; `make_fleet` carries them into the fleet.

    Any other key of a host's document passes through, and may hold model objects. ``cells`` replaces the
    regular cells, and ``vcpus`` makes a host without any.
    """
    document: Document = {"name": name, **_as_document(keys)}
    if "vcpus" in document:
        document["memory_mb"] = memory_mb
    elif "cells" not in document:
        layout = _RegularMachine(
            sockets=sockets,
            cells_per_socket=cells_per_socket,
            cores=cores,
            threads=threads,
            l3_groups=l3_groups,
        )
        document["cells"] = layout.cells(
            fields.argument("memory_mb", memory_mb, fields.amount), mapping("hugepages", hugepages)
        )
    _add_devices(document, devices)
    if shared_cores is not None:
        shared_cores = fields.argument("shared_cores", shared_cores, fields.amount)
    if not fields.argument("legacy", legacy or False, fields.flag) and _CPU_SETS.isdisjoint(document):
        document |= _cpu_sets(read_host({**document, "allocations": []}), shared_cores)
    host = read_host(document)
    return trusted(
        as_state(host, [_with_member(item, host.name) for item in listed("aggregates", aggregates)])
    )


def as_state(host: Host, aggregates: Iterable[Aggregate] = ()) -> HostState:
    return _copy_as_state(host, aggregates=tuple(aggregates))


def _with_member(item: Aggregate | Mapping[str, Any], host: str) -> Aggregate:
    aggregate = read_aggregate(_as_document(item))
    return attrs.evolve(aggregate, hosts=tuple(dict.fromkeys((*aggregate.hosts, host))))


@attrs.frozen
class _RegularMachine:
    """The shape of a machine whose cells are all the same."""

    sockets: int
    cells_per_socket: int
    cores: int
    threads: int
    l3_groups: int

    def __attrs_post_init__(self) -> None:
        for key, count in attrs.asdict(self).items():
            if type(count) is not int or count < 1:
                raise InvalidFleet("must be a whole number, 1 or more", key=key, value=count)
        if self.l3_groups > self.cores:
            problem = f"is more than the {self.cores} cores of a cell"
            raise InvalidFleet(problem, key="l3_groups", value=self.l3_groups)

    def cells(self, memory_mb: int, hugepages: Mapping[int, int] | None) -> list[Document]:
        count = self.sockets * self.cells_per_socket
        share, rest = divmod(memory_mb, count)
        pages = {"hugepages": dict(hugepages)} if hugepages else {}
        return [{**self._cpus(cell), "memory_mb": share + (cell < rest), **pages} for cell in range(count)]

    def _cpus(self, cell: int) -> Document:
        stride = self.sockets * self.cells_per_socket * self.cores
        first_threads = range(cell * self.cores, (cell + 1) * self.cores)
        cores = [[first + thread * stride for thread in range(self.threads)] for first in first_threads]
        document: Document = {"id": cell, "socket": cell // self.cells_per_socket, "cores": cores}
        if self.l3_groups > 1:
            document["l3_groups"] = [[] for _ in range(self.l3_groups)]
            for number, core in enumerate(cores):
                document["l3_groups"][number * self.l3_groups // self.cores] += core
        return document


def _cpu_sets(host: Host, shared_cores: int | None) -> Document:
    shared: list[int] = []
    dedicated: list[int] = []
    for cell in host.cells:
        count = max(1, len(cell.cores) // 4) if shared_cores is None else shared_cores
        for number, core in enumerate(cell.cores):
            (shared if number < count else dedicated).extend(core)
    sets = {"cpu_shared_set": shared, "cpu_dedicated_set": dedicated}
    return {key: cpus for key, cpus in sets.items() if cpus}


def _add_devices(document: Document, devices: Iterable[Card | Device | Mapping[str, Any]]) -> None:
    document["devices"] = []
    for bus, item in enumerate(listed("devices", devices), _FIRST_BUS):
        if not isinstance(item, Card):
            document["devices"].append(_as_document(item))
            continue
        placed = _as_document(item.on_bus(bus))
        document["devices"] += placed
        if item.bandwidth is not None:
            document["providers"] = [*listed("providers", document.get("providers")), item.provider(placed)]
        if item.linked:
            groups = listed("link_groups", document.get("link_groups"))
            document["link_groups"] = [*groups, [device["address"] for device in placed]]


def make_request(
    vcpus: int = 2,
    memory_mb: int = 2048,
    extra_specs: Mapping[str, Any] | None = None,
    *,
    pinned: bool = False,
    page_size: int | str | None = None,
    cells: int | None = None,
    sriov: str | Sequence[str] = (),
    image_properties: Mapping[str, Any] | None = None,
    fleet: Fleet | None = None,
    conf: ConfigSource = None,
    **keys: Any,
) -> RequestContext:
    """Build a valid request. By default it is for a small floating guest.

    It can be handed to a plugin, and is also a `Request` like any other. ``fleet`` and ``conf`` matter only
    to a plugin: they supply the group's members, the hinted hosts, the aggregates, the profiles and the
    PCI aliases. A scheduler uses its own.

    ``pinned``, ``page_size`` and ``cells`` stand for ``hw:cpu_policy=dedicated``, ``hw:mem_page_size`` and
    ``hw:numa_nodes``. ``sriov`` adds a ``direct`` port for each physical network that it names.

    Any other key passes through: ``name``, ``root_gb``, ``ephemeral_gb`` and ``swap`` to the flavor, and
    the rest to the request's document. With ``flavor``, the arguments that build one are refused.
    """
    pinned = fields.argument("pinned", pinned or False, fields.flag, InvalidRequest)
    shorthands = {
        "hw:cpu_policy": "dedicated" if pinned else None,
        "hw:mem_page_size": page_size,
        "hw:numa_nodes": cells,
    }
    specs = {key: str(value) for key, value in shorthands.items() if value is not None}
    document: Document = _as_document(keys)
    flavor = {key: document.pop(key) for key in attrs.fields_dict(Flavor) if key in document}
    flavor |= {"vcpus": vcpus, "memory_mb": memory_mb}
    if "flavor" in document:
        _refuse_flavor_arguments(
            **flavor, extra_specs=extra_specs or None, pinned=pinned, page_size=page_size, cells=cells
        )
    flavor["extra_specs"] = {**specs, **mapping("extra_specs", extra_specs, InvalidRequest)}
    for physnet in listed("sriov", sriov, InvalidRequest):
        ports = listed("ports", document.get("ports"), InvalidRequest)
        document["ports"] = [*ports, {"vnic_type": "direct", "physnet": physnet}]
    if added := mapping("image_properties", image_properties, InvalidRequest):
        image = fields.argument("image", document.get("image") or {}, read_image, InvalidRequest)
        document["image"] = {**dump(image), "properties": {**image.properties, **added}}
    request = load_request({"flavor": flavor, **document})
    config = None if conf is None else load_config(conf)
    return trusted(context_of(request, Fleet() if fleet is None else load_fleet(fleet, conf=config), config))


def _refuse_flavor_arguments(**arguments: Any) -> None:
    """Refuse arguments that a whole ``flavor`` would silently override."""
    defaults = {
        name: parameter.default for name, parameter in inspect.signature(make_request).parameters.items()
    }
    for key, value in arguments.items():
        if value != defaults.get(key):
            raise InvalidRequest("has no effect together with flavor", key=key, value=value)


def make_fleet(
    hosts: int | Host | Mapping[str, Any] | Iterable[Host | Mapping[str, Any]] = 2,
    *more: Host | Mapping[str, Any],
    aggregates: Iterable[Aggregate | Mapping[str, Any]] = (),
    device_profiles: Iterable[DeviceProfile | Mapping[str, Any]] = (),
    shared_providers: Iterable[SharedProvider | Mapping[str, Any]] = (),
    **keys: Any,
) -> Fleet:
    """Build a valid fleet from model objects or documents. Give the hosts one by one, or as a list.

    A number stands for that many default hosts, named ``host0``, ``host1`` and so on. The hosts' own
    aggregates join ``aggregates``; those of one name are merged, and may not disagree about a key.
    """
    if isinstance(hosts, int):
        hosts = [
            make_host(f"host{number}") for number in range(fields.argument("hosts", hosts, fields.amount))
        ]
    members = [*listed("hosts", hosts), *more]
    document: Document = {
        **keys,
        "hosts": [_as_host(member) for member in members],
        "aggregates": [read_aggregate(_as_document(item)) for item in listed("aggregates", aggregates)],
        "device_profiles": _as_document(listed("device_profiles", device_profiles)),
        "shared_providers": _as_document(listed("shared_providers", shared_providers)),
    }
    for host in (member for member in members if isinstance(member, HostState)):
        for aggregate in host.aggregates:
            _add_to_aggregate(document["aggregates"], aggregate, host.name)
    return load_fleet(document)


def _as_host(member: Any) -> Any:
    """Turn a `HostState` into a plain `Host`. A fleet lists the aggregates separately."""
    return with_allocations(member, member.allocations) if isinstance(member, Host) else _as_document(member)


def _add_to_aggregate(aggregates: list[Aggregate], aggregate: Aggregate, host: str) -> None:
    """Put the host in the aggregate of this name. Its other members may not be in this fleet."""
    if all(known.name != aggregate.name for known in aggregates):
        aggregates.append(Aggregate(name=aggregate.name))
    index = [known.name for known in aggregates].index(aggregate.name)
    known = aggregates[index]
    for key, value in aggregate.metadata.items():
        if known.metadata.get(key, value) != value:
            problem = f"as host {host} has it, but it is {known.metadata[key]!r} elsewhere"
            raise InvalidFleet(problem, key=f"aggregates[{known.name}].metadata.{key}", value=value)
    aggregates[index] = attrs.evolve(
        _with_member(known, host), metadata={**known.metadata, **aggregate.metadata}
    )


def _as_document(value: Any) -> Any:
    """A copy with fresh dicts and lists. Model objects stay as they are, since the readers take them."""
    if isinstance(value, Mapping):
        return {key: _as_document(item) for key, item in value.items()}
    if isinstance(value, Set):
        try:
            return sorted(value)
        except TypeError:
            return list(value)
    if isinstance(value, list | tuple | range):
        return [_as_document(item) for item in value]
    return value


def context_of(request: Request, fleet: Fleet, conf: Config | None) -> RequestContext:
    """Return the request as a scheduler with this fleet would show it to plugins."""
    held = {
        (host.name, allocation.instance, allocation.server_group)
        for host in fleet.hosts
        for allocation in host.allocations
    }
    group = request.server_group
    members = [
        host for host, instance, own in held if group and own == group.name and instance != request.instance
    ]
    hinted = {
        hint: frozenset(host for host, instance, _ in held if instance in request.scheduler_hints[hint])
        for hint in HOST_HINTS
        if hint in request.scheduler_hints
    }
    return RequestContext(
        **request_fields(request),
        group_hosts=FrozenDict(Counter(sorted(members))),
        hinted_hosts=FrozenDict(hinted),
        environment=Environment(
            conf,
            fleet.aggregates,
            fleet.device_profiles,
            SharedPools(fleet.shared_providers, fleet.hosts),
            {name for host in fleet.hosts for provider in host.providers for name in provider.resources},
        ),
    )
