"""Finds the databases to read, and assembles the fleet from them."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import sqlalchemy as sa
from oslo_config import cfg

from numasched._collector import collector_paused
from numasched.conf import Config, load_config
from numasched.conf._internal import ConfigSource
from numasched.errors import InvalidConfig, InvalidFleet, warn
from numasched.filters._internal import SEGMENT_AGGREGATE
from numasched.formats._importers._internal import (
    DeviceSpecSource,
    compute_conf,
    enabled_types,
    parse_device_specs,
)
from numasched.formats._internal import check_across_hosts, read_aggregate, warn_of_faults
from numasched.model import Aggregate, Fleet
from numasched.openstack._nova_import.api_database import ApiData, cell_urls, read_api_data
from numasched.openstack._nova_import.columns import DAMAGE_ERRORS, ImportWarnings
from numasched.openstack._nova_import.compute_nodes import ComputeNode, NodeKey, read_nodes
from numasched.openstack._nova_import.database import Location, snapshot, url_of
from numasched.openstack._nova_import.hosts import HostBuilder
from numasched.openstack._nova_import.instances import InstanceClaim, merge_cells, read_claims
from numasched.openstack._nova_import.placement_database import ProviderTree, read_providers
from numasched.openstack._nova_import.providers import shared_providers
from numasched.stores._sql._internal import label_of

_CELL, _API, _PLACEMENT = "a cell database of Nova", "Nova's API database", "Placement's database"
# A table that identifies each kind of database. The order matters, since
# Nova's databases may still have Placement's old tables.
_IDENTIFYING_TABLES = {_CELL: "compute_nodes", _API: "cell_mappings", _PLACEMENT: "resource_providers"}
_UNKNOWN_SEGMENTS = (
    "Nova does not store a port's segments, so a move that does not give them may leave its segment"
)


def import_nova(
    database: Location | Iterable[Location] | None = None,
    api_database: Location | None = None,
    *,
    placement_database: Location | None = None,
    conf: ConfigSource = None,
    device_specs: DeviceSpecSource | Iterable[DeviceSpecSource] = (),
) -> Fleet:
    """Read a Nova cloud from its databases into a fleet. It writes nothing, and Nova need not be installed.

    Each database is a MySQL, PostgreSQL or SQLite URL. What is left out, such as Ironic nodes and damaged
    rows, is named in a `NumaschedWarning`. Raises `InvalidConfig` for a bad URL, `InvalidFleet` for a
    database that is not Nova's, and `StoreUnavailable` for a server that cannot be read.

    :param database: one cell database or several. By default they are those that the API database maps,
        or else ``[database] connection``. The other two databases are recognised if they are in this list.
    :param api_database: it has the aggregates and server groups. The default is
        ``[api_database] connection``.
    :param placement_database: it has the traits, the custom resource classes and the nested and sharing
        providers. The default is ``[placement_database] connection``.
    :param conf: the controller's configuration, as `load_config` takes it. If it has ``[libvirt] cpu_mode``
        or ``[devices] enabled_mdev_types``, that is taken for every host's.
    :param device_specs: entries of ``[pci] device_spec``, beside those of ``conf``. They give the tags
        of devices that no pool of free devices describes.
    """
    conf = load_config(conf).with_options("placement_database", [cfg.StrOpt("connection", secret=True)])
    specs = [*parse_device_specs(device_specs), *compute_conf.device_specs(conf)]
    listed = _by_kind(database)
    api = _single_url(api_database, listed[_API], conf, "api_database")
    placement = _single_url(placement_database, listed[_PLACEMENT], conf, "placement_database")
    notes = ImportWarnings()
    nodes: list[ComputeNode] = []
    claims: list[InstanceClaim] = []
    with collector_paused():
        for url in listed[_CELL] or _mapped_cells(api, conf):
            with snapshot(url, _CELL) as cell:
                nodes += read_nodes(cell, conf, notes)
                claims = merge_cells(claims, read_claims(cell, notes))
        if not nodes:
            hint = "cell0 never has any; name the other cells' databases, or the API database"
            raise InvalidFleet("the cell databases have no compute node", hint=hint)
        reverting = {uuid for claim in claims if claim.reverting for uuid in claim.consumers}
        api_data = _read_api(api, claims, notes)
        builder = HostBuilder(
            api_data=api_data,
            providers=_providers(placement),
            specs=specs,
            notes=notes,
            reverting=reverting,
            cell_names=_cell_names(nodes, api_data),
            guest_cpu=compute_conf.guest_cpu(conf),
            mdev_types=enabled_types(conf),
        )
        fleet = _fleet(nodes, claims, builder)
        notes.warn()
        warn_of_faults(fleet, conf, "the cloud")
    return fleet


def _by_kind(given: Location | Iterable[Location] | None) -> dict[str, list[sa.URL]]:
    locations = [given] if isinstance(given, str | os.PathLike) else given or ()
    found: dict[str, list[sa.URL]] = {kind: [] for kind in _IDENTIFYING_TABLES}
    for url in dict.fromkeys([url_of(location, "database") for location in locations]):
        with snapshot(url, _CELL) as database:
            kind = next(
                (kind for kind, table in _IDENTIFYING_TABLES.items() if table in database.tables), _CELL
            )
        found[kind].append(url)
    return found


def _single_url(given: Location | None, listed: list[sa.URL], conf: Config, group: str) -> sa.URL | None:
    urls = {*listed, *([] if given is None else [url_of(given, group)])}
    if len(urls) > 1:
        raise InvalidConfig(
            f"a cloud has one, but {' and '.join(sorted(map(label_of, urls)))} are given", key=group
        )
    configured = getattr(conf, group).connection
    return urls.pop() if urls else url_of(configured, f"[{group}] connection") if configured else None


def _mapped_cells(api: sa.URL | None, conf: Config) -> list[sa.URL]:
    if api is not None:
        with snapshot(api, _API) as tables:
            if urls := cell_urls(tables, conf.database.connection):
                return list(dict.fromkeys(urls))
    if own := _single_url(None, [], conf, "database"):
        return [own]
    hint = "give its URL, or a nova.conf with [database] connection or [api_database] connection"
    raise InvalidConfig("no cell database of Nova is named", hint=hint)


def _read_api(api: sa.URL | None, claims: Sequence[InstanceClaim], notes: ImportWarnings) -> ApiData:
    if api is None:
        warn("without Nova's API database the fleet has no aggregates, zones or server groups")
        return ApiData(aggregates=[], requests={}, hosts_in_disabled_cells=set(), cell_of={})
    with snapshot(api, _API) as tables:
        return read_api_data(tables, {claim.row.uuid for claim in claims}, notes)


def _cell_names(nodes: Sequence[ComputeNode], api_data: ApiData) -> dict[str, str]:
    """Name the cell of each database. If the API database does not, several are told apart by their URLs."""
    names = {node.database: node.database for node in nodes}
    mapped = {node.database: name for node in nodes if (name := api_data.cell_of.get(node.row.host))}
    return names | mapped if len(names) > 1 else mapped


def _providers(placement: sa.URL | None) -> dict[str, ProviderTree] | None:
    if placement is None:
        warn("without Placement's database the hosts have only their CPUs' traits, and no custom resources")
        return None
    with snapshot(placement, _PLACEMENT) as tables:
        return read_providers(tables)


def _fleet(nodes: Sequence[ComputeNode], claims: Sequence[InstanceClaim], builder: HostBuilder) -> Fleet:
    notes = builder.notes
    on_node: dict[NodeKey, list[InstanceClaim]] = {node.key: [] for node in nodes}
    for claim in claims:
        if claim.node in on_node:
            on_node[claim.node].append(claim)
        else:
            notes.add("an instance on a compute node that does not exist is left out", claim.row.uuid)
    hosts = []
    names: dict[str, list[str]] = {}
    nodes_of_service = Counter(node.row.host for node in nodes if not node.is_ironic)
    for node in nodes:
        service, hypervisor = node.key
        name = service if service and nodes_of_service[service] == 1 else hypervisor
        if node.is_ironic:
            notes.add("Ironic nodes are left out", hypervisor)
        elif host := builder.build(name, node, on_node[node.key]):
            hosts.append(host)
            names.setdefault(service, []).append(name)
    fleet = Fleet(
        hosts=tuple(sorted(hosts, key=lambda host: host.name)),
        aggregates=_aggregates(builder.api_data, names, notes),
        shared_providers=shared_providers(builder.providers or {}, sorted(hosts, key=lambda host: host.name)),
    )
    try:
        check_across_hosts(fleet)
    except DAMAGE_ERRORS as error:
        raise InvalidFleet(str(error), hint="is one cell named twice, by different URLs?") from None
    return fleet


def _aggregates(
    api_data: ApiData, names: Mapping[str, list[str]], notes: ImportWarnings
) -> tuple[Aggregate, ...]:
    """Nova's aggregates list services, each of which may have several nodes or none."""
    found = []
    for aggregate in api_data.aggregates:
        if str(aggregate["name"]).startswith(SEGMENT_AGGREGATE):
            notes.add(_UNKNOWN_SEGMENTS, aggregate["name"])
        members = sorted({name for service in aggregate["hosts"] for name in names.get(service, ())})
        try:
            found.append(read_aggregate(aggregate | {"hosts": members}))
        except DAMAGE_ERRORS as error:
            notes.add("a damaged aggregate is left out", aggregate["name"], error)
    return tuple(found)
