"""Running the migrations."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from alembic.operations import Operations
from alembic.runtime.migration import MigrationContext, MigrationStep, RevisionStep
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, create_engine
from sqlalchemy.pool import StaticPool

from numasched.stores._sql.schema import VERSION_TABLE


def scripts() -> ScriptDirectory:
    folder = str(Path(__file__).with_name("migrations"))
    return ScriptDirectory(folder, version_locations=[folder])


@contextmanager
def wrap_connection(driver: str, raw: Any) -> Iterator[Connection]:
    """Wrap a driver's connection for SQLAlchemy. That rolls back at both ends, so commit in the block."""
    engine = create_engine(f"{driver}://", creator=lambda: raw, poolclass=StaticPool)
    with engine.connect() as connection:
        connection.begin()  # so that Alembic leaves the transaction to us
        yield connection


def upgrade(connection: Connection) -> None:
    """Run the migrations that the database lacks, in the caller's transaction."""
    directory = scripts()

    def steps(current: tuple[str, ...], context: MigrationContext) -> list[RevisionStep]:
        missing = list(directory.iterate_revisions("head", current or "base"))
        return [MigrationStep.upgrade_from_script(directory.revision_map, step) for step in missing[::-1]]

    context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE, "fn": steps})
    context.run_migrations(op=Operations(context))
