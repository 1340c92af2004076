"""The first tables."""

from typing import Any

import sqlalchemy as sa
from alembic.operations import Operations

revision = "0001"
down_revision = None


def upgrade(op: Operations) -> None:
    op.create_table(
        "numasched_generations",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("kind", sa.Text, primary_key=True),
        *_required(generation=sa.BigInteger, removed=sa.Boolean, stamp=sa.BigInteger),
        sqlite_with_rowid=False,
    )
    op.create_index("numasched_generations_by_stamp", "numasched_generations", ["stamp"])
    op.create_table(
        "numasched_hosts",
        _serial(),
        *_required(name=sa.Text, generation=sa.BigInteger, document=sa.Text),
        sa.UniqueConstraint("name", name="numasched_hosts_by_name"),
    )
    op.create_table(
        "numasched_allocations",
        _serial(),
        *_required(host=sa.Text, instance=sa.Text, destination=sa.Boolean),
        *_required(generation=sa.BigInteger, document=sa.Text),
        sa.Column("server_group", sa.Text),
        sa.UniqueConstraint("instance", "destination", name="numasched_allocations_by_instance"),
    )
    op.create_index("numasched_allocations_by_host", "numasched_allocations", ["host"])
    grouped = sa.text("server_group IS NOT NULL")
    op.create_index(
        "numasched_allocations_by_group",
        "numasched_allocations",
        ["server_group"],
        sqlite_where=grouped,
        postgresql_where=grouped,
    )
    op.create_table(
        "numasched_catalogue",
        _serial(),
        *_required(kind=sa.Text, name=sa.Text, document=sa.Text),
        sa.UniqueConstraint("kind", "name", name="numasched_catalogue_by_name"),
    )
    op.create_table(
        "numasched_released", sa.Column("instance", sa.Text, primary_key=True), sqlite_with_rowid=False
    )


def _serial() -> sa.Column[int]:
    return sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)


def _required(**types: type[sa.types.TypeEngine[Any]]) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in types.items()]
