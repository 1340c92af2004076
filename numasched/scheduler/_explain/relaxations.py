"""The ways in which a request could ask for less."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import attrs

from numasched.model import CpuSet, Flavor, GroupPolicy, Guest, Host, NumaPolicy, Port, Request
from numasched.model._internal import DeviceSource, FrozenDict, hard_scopes, port_name
from numasched.specs._internal import ALIAS, alias_counts, cpu_set, read_slice_keys, slice_requests

_PCI_POLICY = "hw:pci_numa_affinity_policy"
_PAGE_SIZE = "hw:mem_page_size"
_CELLS = "hw:numa_nodes"
_SLICES = "accel:slices"
_PINNING = (
    "hw:cpu_policy",
    "hw:cpu_thread_policy",
    "hw:emulator_threads_policy",
    "hw:cpu_dedicated_mask",
    "hw:cpu_realtime",
    "hw:cpu_realtime_mask",
    "resources:PCPU",
)
_MAX_SIZES = 256
_MAX_CELLS = 8

# How much a change gives up, on the scale where halving a size is 0.5.
_LOOSEN, _DROP, _DROP_FEATURE = 0.2, 0.6, 0.9


class Change(NamedTuple):
    text: str
    size: float
    apply: Callable[[Request], Request]


#: The changes to one setting, mildest first. If a request fits after one, it fits after all later ones.
Relaxation = Sequence[Change]


def relaxations(request: Request, guest: Guest, hosts: Iterable[Host]) -> list[Relaxation]:
    found = [*_call_relaxations(request), *_port_relaxations(request, guest)]
    if request.flavor is not None:
        found += [
            *_size_relaxations(request.flavor, guest),
            *_spec_relaxations(request, request.flavor, guest),
            *_slice_relaxations(request.flavor, hosts),
        ]
    return [relaxation for relaxation in found if relaxation]


def _with(request: Request, **fields: object) -> Request:
    return attrs.evolve(request, **fields)  # type: ignore[arg-type]


def _with_size(field: str, size: int, request: Request) -> Request:
    assert request.flavor is not None
    flavor, specs = request.flavor, dict(request.flavor.extra_specs)
    if field == "vcpus":
        specs |= _for_fewer_vcpus(specs, flavor.vcpus, size)
    elif field == "memory_mb" and "resources:MEMORY_MB" in specs:
        specs["resources:MEMORY_MB"] = str(size)
    return _with(request, flavor=attrs.evolve(flavor, extra_specs=specs, **{field: size}))  # type: ignore[arg-type]


def _for_fewer_vcpus(specs: Mapping[str, str], vcpus: int, fewer: int) -> dict[str, str]:
    """Return new values for the extra specs that count or list vCPUs."""
    changed = {
        key: str(max(int(specs[key]) - (vcpus - fewer), 0))
        for key in ("resources:PCPU", "resources:VCPU")
        if key in specs and int(specs[key]) >= vcpus
    }
    for key in ("hw:cpu_dedicated_mask", "hw:cpu_realtime_mask"):
        mask = specs.get(key, "^")
        if not mask.lstrip().startswith("^") and (kept := cpu_set(key, mask) & CpuSet(range(fewer))):
            changed[key] = str(kept)
    return changed


def _with_specs(changes: Mapping[str, str | None], request: Request) -> Request:
    """Set extra specs, or remove them with None. The image property for the same setting is removed."""
    assert request.flavor is not None
    specs = {key: text for key, text in {**request.flavor.extra_specs, **changes}.items() if text is not None}
    overridden = {*changes, *[key.replace(":", "_", 1) for key in changes]}
    properties = {key: text for key, text in request.image.properties.items() if key not in overridden}
    flavor = attrs.evolve(request.flavor, extra_specs=specs)
    return _with(request, flavor=flavor, image=attrs.evolve(request.image, properties=properties))


def _call_relaxations(request: Request) -> Iterator[Relaxation]:
    count = len(request.instances) or request.num_instances
    yield [
        Change(f"ask for {fewer} instead of {count} instances", 1 - fewer / count, partial(_fewer, fewer))
        for fewer in range(count - 1, 0, -1)
    ]
    if request.availability_zone is not None:
        yield [Change("allow any availability zone", _DROP, partial(_with, availability_zone=None))]
    if request.force_hosts:
        yield [Change("drop force_hosts", _DROP, partial(_with, force_hosts=()))]
    if request.ignore_hosts:
        yield [Change("drop ignore_hosts", _DROP, partial(_with, ignore_hosts=()))]
    for hint in request.scheduler_hints:
        yield [Change(f"drop the hint {hint}", _DROP, partial(_without_hint, hint))]
    group = request.server_group
    if group is not None and group.policy in (GroupPolicy.AFFINITY, GroupPolicy.ANTI_AFFINITY):
        soft = attrs.evolve(group, policy=GroupPolicy(f"soft-{group.policy}"))
        yield [
            Change(f"make the server group's policy {soft.policy}", _DROP, partial(_with, server_group=soft))
        ]
    for scope in hard_scopes(group):
        assert group is not None
        softer = attrs.evolve(scope, policy=GroupPolicy(f"soft-{scope.policy}"), max_per_domain=1)
        scopes = dict.fromkeys(softer if other is scope else other for other in group.scopes)
        change = partial(_with, server_group=attrs.evolve(group, scopes=tuple(scopes)))
        yield [Change(f"make the server group's policy over {scope.label} {softer.policy}", _DROP, change)]


def _fewer(count: int, request: Request) -> Request:
    return _with(request, num_instances=count, instances=request.instances[:count])


def _without_hint(hint: str, request: Request) -> Request:
    hints = FrozenDict({key: value for key, value in request.scheduler_hints.items() if key != hint})
    return _with(request, scheduler_hints=hints)


def _port_relaxations(request: Request, guest: Guest) -> Iterator[Relaxation]:
    if guest.cells and any(wanted.source is DeviceSource.PORT for wanted in guest.devices):
        text = "set the ports' numa_affinity_policy to preferred"
        yield [Change(text, _LOOSEN, _loosen_ports)]
    for number, port in enumerate(request.ports):
        yield [
            Change(f"drop the port {port_name(port, number)}", _DROP_FEATURE, partial(_without_port, port))
        ]


def _loosen_ports(request: Request) -> Request:
    ports = [attrs.evolve(port, numa_affinity_policy=NumaPolicy.PREFERRED) for port in request.ports]
    return _with(request, ports=tuple(ports))


def _without_port(port: Port, request: Request) -> Request:
    ports = list(request.ports)
    like = [(other.id, other.vnic_type, other.physnet, other.tunneled) for other in ports]
    del ports[like.index((port.id, port.vnic_type, port.physnet, port.tunneled))]
    return _with(request, ports=tuple(ports))


def _smaller(size: int, step: int) -> range:
    """Return the multiples of a step below a size, largest first."""
    while size // step > _MAX_SIZES:
        step *= 2
    return range((size - 1) // step * step, 0, -step)


def _size_relaxations(flavor: Flavor, guest: Guest) -> Iterator[Relaxation]:
    cells = max(len(guest.cells), 1)
    page = guest.cells[0].page_size if guest.cells else None
    page_mb = max(page // 1024, 1) if isinstance(page, int) else 1 if page is None else 1024
    memory_step = max(page_mb, 256 if flavor.memory_mb > 1024 else 64) * cells
    for field, unit, step in (
        ("vcpus", "vCPUs", cells),
        ("memory_mb", "MB of memory", memory_step),
        ("root_gb", "GB of root disk", 1),
        ("ephemeral_gb", "GB of ephemeral disk", 1),
    ):
        size = getattr(flavor, field)
        yield [
            Change(
                f"ask for {less} instead of {size} {unit}", 1 - less / size, partial(_with_size, field, less)
            )
            for less in _smaller(size, step)
        ]


def _setting(key: str, text: str, size: float, also: Mapping[str, None] | None = None) -> Change:
    instead = " in place of hw:numa_cpus.N and hw:numa_mem.N" if also else ""
    return Change(f"set {key}={text}{instead}", size, partial(_with_specs, {**(also or {}), key: text}))


def _spec_relaxations(request: Request, flavor: Flavor, guest: Guest) -> Iterator[Relaxation]:
    specs = flavor.extra_specs
    layout = dict.fromkeys(key for key in specs if key.startswith(("hw:numa_cpus.", "hw:numa_mem.")))
    if guest.cells:
        for cells in range(1, _MAX_CELLS + 1):
            if (
                cells != len(guest.cells) or layout
            ) and flavor.vcpus % cells == flavor.memory_mb % cells == 0:
                yield [_setting(_CELLS, str(cells), _LOOSEN + abs(cells - len(guest.cells)) / 20, layout)]
        if any(wanted.source is DeviceSource.ALIAS for wanted in guest.devices):
            yield [_setting(_PCI_POLICY, "preferred", _LOOSEN)]
        if guest.cells[0].page_size is not None:
            yield [_setting(_PAGE_SIZE, "large", _LOOSEN), _setting(_PAGE_SIZE, "any", _DROP)]
    for alias, count in alias_counts(specs).items():
        yield [
            Change(
                f"ask for {less} instead of {count} of the alias {alias}"
                if less
                else f"drop the alias {alias}",
                1 - less / count,
                partial(_with_alias, alias, less),
            )
            for less in range(count - 1, -1, -1)
        ]
    keys = [*specs, *[key for key in request.image.properties if key.replace("_", ":", 1) not in specs]]
    for key in keys:
        if key in ("hw:cpu_policy", "hw_cpu_policy", "resources:PCPU"):
            yield [Change(f"drop {key}", _DROP_FEATURE, partial(_with_specs, dict.fromkeys(_PINNING)))]
        elif key != ALIAS and key not in layout:
            size = _LOOSEN * 2 if key.startswith("locality:") or key.endswith("_policy") else _DROP_FEATURE
            yield [
                Change(
                    f"drop {key}",
                    size,
                    partial(_with_specs, {key: None, **(layout if key == _CELLS else {})}),
                )
            ]


def _slice_relaxations(flavor: Flavor, hosts: Iterable[Host]) -> Iterator[Relaxation]:
    """Yield the ways to take a slice from any cell, to take a smaller one, and to do without one."""
    keys = read_slice_keys(flavor.extra_specs)
    if not keys:
        return
    geometries = {id(device.slices): device.slices for host in hosts for device in host.devices}.values()
    for accel in keys:
        names = [wanted.name for wanted in slice_requests(accel)]
        if accel.guest_cell is not None:
            anywhere = ",".join(filter(None, [flavor.extra_specs.get(_SLICES, "").strip(), *names]))
            untie = partial(_with_specs, {accel.key: None, _SLICES: anywhere})
            yield [Change(f"move {accel.key} to {_SLICES}", _LOOSEN, untie)]
        for name in dict.fromkeys(names):
            rest = list(names)
            rest.remove(name)
            if rest:
                yield [_setting(accel.key, ",".join(rest), _DROP)]
            smaller = {
                other: profile.size / profiles[name].size
                for profiles in geometries
                if name in profiles
                for other, profile in profiles.items()
                if other != name and profile.size <= profiles[name].size
            }
            # A smaller slice can have fewer starts, so each is a relaxation of its own.
            for other, part in smaller.items():
                yield [_setting(accel.key, ",".join([*rest, other]), max(_DROP * (1 - part), _LOOSEN))]


def _with_alias(alias: str, count: int, request: Request) -> Request:
    assert request.flavor is not None
    counts = {**alias_counts(request.flavor.extra_specs), alias: count}
    return _with_specs({ALIAS: ",".join(f"{name}:{n}" for name, n in counts.items() if n) or None}, request)
