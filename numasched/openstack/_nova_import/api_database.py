"""Reads the cells, aggregates, server groups and request specs from Nova's API database."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Container
from typing import NamedTuple
from urllib.parse import urlsplit

import sqlalchemy as sa

from numasched.errors import InvalidConfig
from numasched.openstack._nova_import.columns import DAMAGE_ERRORS, Document, ImportWarnings, data_of, parsed
from numasched.openstack._nova_import.database import NovaDatabase, url_of

_CELL0 = "00000000-0000-0000-0000-000000000000"  # it has no hosts
_PLACEHOLDER = re.compile(r"\{(scheme|username|password|hostname|port|path|query|fragment)\}")
_SINGLE_HINTS = ("build_near_host_ip", "cidr", "query")


def cell_urls(api: NovaDatabase, base: str | None) -> list[sa.URL]:
    """The URLs of the cell databases. Templates are filled in from ``base``, or ``[database] connection``."""
    urls = []
    for cell in list(api.rows("cell_mappings", "uuid name database_connection")):
        if cell.uuid != _CELL0:
            what = f"the database of cell {cell.name or cell.uuid}"
            urls.append(url_of(_fill_template(str(cell.database_connection or ""), base, what), what))
    return urls


def _fill_template(template: str, base: str | None, what: str) -> str:
    if not _PLACEHOLDER.search(template):
        return template
    if not base:
        hint = "give the nova.conf that has it, or the cell's URL"
        raise InvalidConfig("is a template for [database] connection, which is not set", key=what, hint=hint)
    try:
        parts = urlsplit(base)._replace(path=urlsplit(base).path.lstrip("/"))
        return _PLACEHOLDER.sub(lambda name: str(getattr(parts, name[1]) or ""), template)
    except ValueError:
        raise InvalidConfig("the URL is malformed", key="[database] connection") from None


class ApiData(NamedTuple):
    """The API database's contents. ``requests`` has each instance's zone, hints and server group."""

    aggregates: list[Document]
    requests: dict[str, Document]
    hosts_in_disabled_cells: set[str]
    #: The name of each service's cell.
    cell_of: dict[str, str]


def read_api_data(api: NovaDatabase, instances: Container[str], notes: ImportWarnings) -> ApiData:
    requests: dict[str, Document] = defaultdict(dict)
    for row in api.rows("request_specs", "instance_uuid spec"):
        if row.instance_uuid in instances:
            try:
                requests[row.instance_uuid] = _zone_and_hints(data_of(parsed(row.spec, "spec")))
            except DAMAGE_ERRORS as error:
                notes.add("a damaged request spec loses its zone and hints", row.instance_uuid, error)
    groups = _groups(api, notes)
    for row in api.rows("instance_group_member", "instance_uuid group_id"):
        if row.group_id in groups:
            requests[row.instance_uuid]["server_group"] = groups[row.group_id]
    cells = {cell.id: cell for cell in api.rows("cell_mappings", "id uuid name disabled?")}
    mapped = {
        row.host: cells[row.cell_id]
        for row in api.rows("host_mappings", "host cell_id")
        if row.cell_id in cells
    }
    names = Counter(cell.name for cell in cells.values())  # Nova lets cells share a name
    return ApiData(
        aggregates=_aggregates(api),
        requests=dict(requests),
        hosts_in_disabled_cells={host for host, cell in mapped.items() if cell.disabled},
        cell_of={host: (names[cell.name] == 1 and cell.name) or cell.uuid for host, cell in mapped.items()},
    )


def _zone_and_hints(spec: Document) -> Document:
    hints = {
        hint: values[0] if hint in _SINGLE_HINTS else values
        for hint, values in (spec.get("scheduler_hints") or {}).items()
        if values and hint not in ("group", "_nova_check_type")
    }
    return {"availability_zone": spec.get("availability_zone") or None, "scheduler_hints": hints}


def _groups(api: NovaDatabase, notes: ImportWarnings) -> dict[int, Document]:
    # Nova lets groups share a name, so the UUID is used as the name.
    groups = {row.id: {"name": row.uuid} for row in api.rows("instance_groups", "id uuid")}
    for row in api.rows("instance_group_policy", "group_id policy rules?"):
        if group := groups.get(row.group_id):
            group["policy"] = row.policy
            try:
                rules = parsed(row.rules, "rules") or {}
                group["max_server_per_host"] = int(rules.get("max_server_per_host", 1))
            except DAMAGE_ERRORS as error:
                notes.add("a server group's damaged rules are left out", group["name"], error)
    return groups


def _aggregates(api: NovaDatabase) -> list[Document]:
    found: dict[int, Document] = {
        row.id: {"name": row.name or row.uuid, "hosts": [], "metadata": {}}
        for row in api.rows("aggregates", "id uuid name")
    }
    for row in api.rows("aggregate_hosts", "aggregate_id host"):
        if row.aggregate_id in found:
            found[row.aggregate_id]["hosts"].append(row.host)
    for row in api.rows("aggregate_metadata", "aggregate_id key value"):
        if row.aggregate_id in found:
            found[row.aggregate_id]["metadata"][row.key] = row.value or ""
    return list(found.values())
