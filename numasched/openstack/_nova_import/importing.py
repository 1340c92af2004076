"""Which databases to read, and the fleet that they add up to."""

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
from numasched.formats._importers._internal import DeviceSpecSource, compute_conf, parse_device_specs
from numasched.formats._internal import check_across_hosts, read_aggregate, warn_of_faults
from numasched.model import Aggregate, Fleet
from numasched.openstack._nova_import.api import Cloud, cell_urls, read_cloud
from numasched.openstack._nova_import.columns import DAMAGE, Notes
from numasched.openstack._nova_import.database import Location, snapshot, url_of
from numasched.openstack._nova_import.hosts import HostBuilder
from numasched.openstack._nova_import.instances import Holding, across_cells, read_holdings
from numasched.openstack._nova_import.nodes import Node, NodeKey, read_nodes
from numasched.openstack._nova_import.placement import ProviderTree, read_providers
from numasched.stores._sql._internal import label_of

_CELL, _API, _PLACEMENT = "a cell database of Nova", "Nova's API database", "Placement's database"
# In this order, since Nova's databases may still have Placement's old tables.
_TELLTALES = {_CELL: "compute_nodes", _API: "cell_mappings", _PLACEMENT: "resource_providers"}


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
    :param placement_database: it has the traits and the custom resource classes. The default is
        ``[placement_database] connection``.
    :param conf: the controller's configuration, as `load_config` takes it.
    :param device_specs: entries of ``[pci] device_spec``, beside those of ``conf``. They give the tags
        of devices that no pool of free devices describes.
    """
    conf = load_config(conf).with_options("placement_database", [cfg.StrOpt("connection", secret=True)])
    specs = [*parse_device_specs(device_specs), *compute_conf.device_specs(conf)]
    listed = _by_kind(database)
    api = _one(api_database, listed[_API], conf, "api_database")
    placement = _one(placement_database, listed[_PLACEMENT], conf, "placement_database")
    notes = Notes()
    nodes: list[Node] = []
    holdings: list[Holding] = []
    with collector_paused():
        for url in listed[_CELL] or _mapped_cells(api, conf):
            with snapshot(url, _CELL) as cell:
                nodes += read_nodes(cell, conf, notes)
                holdings = across_cells(holdings, read_holdings(cell, notes))
        if not nodes:
            hint = "cell0 never has any; name the other cells' databases, or the API database"
            raise InvalidFleet("the cell databases have no compute node", hint=hint)
        builder = HostBuilder(_cloud(api, holdings, notes), _providers(placement), specs, notes)
        fleet = _fleet(nodes, holdings, builder)
        notes.warn()
        warn_of_faults(fleet, conf, "the cloud")
    return fleet


def _by_kind(given: Location | Iterable[Location] | None) -> dict[str, list[sa.URL]]:
    locations = [given] if isinstance(given, str | os.PathLike) else given or ()
    found: dict[str, list[sa.URL]] = {kind: [] for kind in _TELLTALES}
    for url in dict.fromkeys([url_of(location, "database") for location in locations]):
        with snapshot(url, _CELL) as database:
            kind = next((kind for kind, table in _TELLTALES.items() if table in database.tables), _CELL)
        found[kind].append(url)
    return found


def _one(given: Location | None, listed: list[sa.URL], conf: Config, group: str) -> sa.URL | None:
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
    if own := _one(None, [], conf, "database"):
        return [own]
    hint = "give its URL, or a nova.conf with [database] connection or [api_database] connection"
    raise InvalidConfig("no cell database of Nova is named", hint=hint)


def _cloud(api: sa.URL | None, holdings: Sequence[Holding], notes: Notes) -> Cloud:
    if api is None:
        warn("without Nova's API database the fleet has no aggregates, zones or server groups")
        return Cloud([], {}, set())
    with snapshot(api, _API) as tables:
        return read_cloud(tables, {holding.row.uuid for holding in holdings}, notes)


def _providers(placement: sa.URL | None) -> dict[str, ProviderTree] | None:
    if placement is None:
        warn("without Placement's database the hosts have only their CPUs' traits, and no custom resources")
        return None
    with snapshot(placement, _PLACEMENT) as tables:
        return read_providers(tables)


def _fleet(nodes: Sequence[Node], holdings: Sequence[Holding], builder: HostBuilder) -> Fleet:
    notes = builder.notes
    on_node: dict[NodeKey, list[Holding]] = {node.key: [] for node in nodes}
    for holding in holdings:
        if holding.node in on_node:
            on_node[holding.node].append(holding)
        else:
            notes.add("an instance on a compute node that does not exist is left out", holding.row.uuid)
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
    fleet = Fleet(tuple(sorted(hosts, key=lambda host: host.name)), _aggregates(builder.cloud, names, notes))
    try:
        check_across_hosts(fleet)
    except DAMAGE as error:
        raise InvalidFleet(str(error), hint="is one cell named twice, by different URLs?") from None
    return fleet


def _aggregates(cloud: Cloud, names: Mapping[str, list[str]], notes: Notes) -> tuple[Aggregate, ...]:
    """Nova's aggregates list services, each of which may have several nodes or none."""
    found = []
    for aggregate in cloud.aggregates:
        members = sorted({name for service in aggregate["hosts"] for name in names.get(service, ())})
        try:
            found.append(read_aggregate(aggregate | {"hosts": members}))
        except DAMAGE as error:
            notes.add("a damaged aggregate is left out", aggregate["name"], error)
    return tuple(found)
