"""The controller's own tables, which share a database with the store."""

import sqlite3
from typing import Any

import sqlalchemy as sa

_METADATA = sa.MetaData()
SERVERS = sa.Table(
    "example_servers",
    _METADATA,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("host", sa.Text, nullable=False),
    sa.Column("moving_to", sa.Text),
)
QUOTAS = sa.Table(
    "example_quotas",
    _METADATA,
    sa.Column("project", sa.Text, primary_key=True),
    sa.Column("cpus", sa.Integer, nullable=False),
)


class Tables:
    """The controller's own connections. These calls block, so run them in a thread."""

    def __init__(self, url: str) -> None:
        with_driver = url.replace("postgresql://", "postgresql+psycopg://", 1)
        self._engine = sa.create_engine(with_driver, poolclass=sa.NullPool)

    def create(self, quotas: dict[str, int]) -> None:
        with self._engine.begin() as connection:
            _METADATA.create_all(connection)
            connection.execute(QUOTAS.delete())
            connection.execute(QUOTAS.insert().values(list(quotas.items())))

    def servers(self) -> dict[str, str]:
        """Return the host of each server."""
        with self._engine.connect() as connection:
            return {row.id: row.host for row in connection.execute(SERVERS.select().order_by("id"))}


def execute(cursor: Any, sql: str, *values: object) -> None:
    """Run a statement in a claim's transaction. The drivers mark parameters differently."""
    cursor.execute(sql if isinstance(cursor, sqlite3.Cursor) else sql.replace("?", "%s"), values)
