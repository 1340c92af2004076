"""What Nova's API database says: the cells, aggregates, server groups and requests."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Container
from typing import NamedTuple
from urllib.parse import urlsplit

import sqlalchemy as sa

from numasched.errors import InvalidConfig
from numasched.openstack._nova_import.columns import DAMAGE, Document, Notes, data_of, parsed
from numasched.openstack._nova_import.database import Database, url_of

_CELL0 = "00000000-0000-0000-0000-000000000000"  # it has no hosts
_PLACEHOLDER = re.compile(r"\{(scheme|username|password|hostname|port|path|query|fragment)\}")
_SINGLE_HINTS = ("build_near_host_ip", "cidr", "query")


def cell_urls(api: Database, base: str | None) -> list[sa.URL]:
    """A mapping may be a template, whose parts come from ``base``, the option ``[database] connection``."""
    urls = []
    for cell in list(api.rows("cell_mappings", "uuid name database_connection")):
        if cell.uuid != _CELL0:
            what = f"the database of cell {cell.name or cell.uuid}"
            urls.append(url_of(_filled(str(cell.database_connection or ""), base, what), what))
    return urls


def _filled(template: str, base: str | None, what: str) -> str:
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


class Cloud(NamedTuple):
    """``requests`` has, by instance, the keys of its request that only the API database knows."""

    aggregates: list[Document]
    requests: dict[str, Document]
    hosts_in_disabled_cells: set[str]


def read_cloud(api: Database, instances: Container[str], notes: Notes) -> Cloud:
    requests: dict[str, Document] = defaultdict(dict)
    for row in api.rows("request_specs", "instance_uuid spec"):
        if row.instance_uuid in instances:
            try:
                requests[row.instance_uuid] = _asked(data_of(parsed(row.spec, "spec")))
            except DAMAGE as error:
                notes.add("a damaged request spec loses its zone and hints", row.instance_uuid, error)
    groups = _groups(api, notes)
    for row in api.rows("instance_group_member", "instance_uuid group_id"):
        if row.group_id in groups:
            requests[row.instance_uuid]["server_group"] = groups[row.group_id]
    disabled = {cell.id for cell in api.rows("cell_mappings", "id disabled?") if cell.disabled}
    closed = {row.host for row in api.rows("host_mappings", "host cell_id") if row.cell_id in disabled}
    return Cloud(_aggregates(api), dict(requests), closed)


def _asked(spec: Document) -> Document:
    hints = {
        hint: values[0] if hint in _SINGLE_HINTS else values
        for hint, values in (spec.get("scheduler_hints") or {}).items()
        if values and hint not in ("group", "_nova_check_type")
    }
    return {"availability_zone": spec.get("availability_zone") or None, "scheduler_hints": hints}


def _groups(api: Database, notes: Notes) -> dict[int, Document]:
    # Nova lets groups share a name, so they go by their UUIDs.
    groups = {row.id: {"name": row.uuid} for row in api.rows("instance_groups", "id uuid")}
    for row in api.rows("instance_group_policy", "group_id policy rules?"):
        if group := groups.get(row.group_id):
            group["policy"] = row.policy
            try:
                rules = parsed(row.rules, "rules") or {}
                group["max_server_per_host"] = int(rules.get("max_server_per_host", 1))
            except DAMAGE as error:
                notes.add("a server group's damaged rules are left out", group["name"], error)
    return groups


def _aggregates(api: Database) -> list[Document]:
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
