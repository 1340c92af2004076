"""Rows that Nova wrote for the cloud of tests/inside_nova, kept so that other tests can do without Nova.

Running tests/inside_nova with ``NUMASCHED_RECORD=1`` writes them afresh.
"""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa

FILE = Path(__file__).with_suffix(".json")
_TABLES = {
    "cell1": "block_device_mapping compute_nodes instance_extra instance_info_caches "
    "instance_system_metadata instances migrations pci_devices services",
    "api": "aggregate_hosts aggregate_metadata aggregates cell_mappings host_mappings instance_group_member "
    "instance_group_policy instance_groups request_specs",
    "placement": "allocations inventories resource_classes resource_provider_traits "
    "resource_provider_aggregates resource_providers traits",
}
_UNREAD = {"deleted_at", "device_metadata", "keypairs", "transport_url", "updated_at"}
_ONLY = {
    "resource_classes": "id IN (SELECT resource_class_id FROM inventories)",
    "traits": "id IN (SELECT trait_id FROM resource_provider_traits)",
}
_TYPES = {"INT": sa.Integer, "BOOL": sa.Boolean, "FLOAT": sa.Float, "DATETIME": sa.DateTime}


def record(folder):
    found = {}
    for name, tables in _TABLES.items():
        with closing(sqlite3.connect(folder / f"{name}.db")) as database:
            for table in tables.split():
                described = database.execute(f"PRAGMA table_info({table})")
                columns = {column: kind for _, column, kind, *_ in described if column not in _UNREAD}
                query = (
                    f"SELECT {','.join(map(json.dumps, columns))} FROM {table} WHERE {_ONLY.get(table, 1)}"
                )
                found[f"{name}.{table}"] = {"columns": columns, "rows": database.execute(query).fetchall()}
    lines = [f"{json.dumps(name)}: {json.dumps(table)}" for name, table in found.items()]
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


class Rows(dict):
    """A list of dicts for each table, to change at will before `write`."""

    def __init__(self):
        self._recorded = json.loads(FILE.read_text())
        for name, table in self._recorded.items():
            self[name.partition(".")[2]] = [
                dict(zip(table["columns"], row, strict=True)) for row in table["rows"]
            ]

    def one(self, table, **values):
        [row] = [row for row in self[table] if values.items() <= row.items()]
        return row

    def heard(self, ago, **service):
        for row in self["services"]:
            if service.items() <= row.items():
                row["last_seen_up"] = (datetime.now(UTC) - ago).replace(tzinfo=None)

    def write(self, database, url, without=()):
        """Make the tables of ``cell1``, ``api`` or ``placement``, without these columns."""
        engine = sa.create_engine(url, poolclass=sa.NullPool)
        with engine.begin() as connection:
            for name, recorded in self._recorded.items():
                if name.startswith(f"{database}."):
                    kinds = {
                        key: _type(kind) for key, kind in recorded["columns"].items() if key not in without
                    }
                    table = sa.Table(
                        name.partition(".")[2], sa.MetaData(), *map(sa.Column, kinds, kinds.values())
                    )
                    table.create(connection)
                    if rows := [
                        {key: _value(row[key], kinds[key]) for key in kinds} for row in self[table.name]
                    ]:
                        connection.execute(table.insert(), rows)
        return url


def _type(declared):
    return next((kind for name, kind in _TYPES.items() if name in declared), sa.Text)


def _value(value, kind):
    return datetime.fromisoformat(value) if kind is sa.DateTime and isinstance(value, str) else value
