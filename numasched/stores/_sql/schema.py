"""The current tables. `migrations` creates them, and a test checks that the two agree."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
)

VERSION_TABLE = "numasched_alembic_version"
#: Every migration, oldest first. Listing them here spares an up-to-date store the import of Alembic.
REVISIONS = ("0001", "0002")

# The kinds of thing that have a generation. The aggregates share one, named like their kind; so do profiles.
HOST, GROUP, AGGREGATE, PROFILE = "host", "group", "aggregate", "profile"

metadata = MetaData()

# Rows are read back in the order in which they were first written.
_SERIAL = BigInteger().with_variant(Integer, "sqlite")
_GROUPED = text("server_group IS NOT NULL")

# The change feed, and what writers compare and swap. ``stamp`` marks the commit that last changed the row.
# A removed host keeps its row, so that readers learn of it and its generations never repeat.
generations = Table(
    "numasched_store_generations",
    metadata,
    Column("name", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("generation", BigInteger, nullable=False),
    Column("removed", Boolean, nullable=False),
    Column("stamp", BigInteger, nullable=False),
    Index("numasched_generations_by_stamp", "stamp"),
    sqlite_with_rowid=False,
)

# Here and in ``allocations``, ``generation`` is the host's when the row was written.
hosts = Table(
    "numasched_store_hosts",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    Column("name", Text, nullable=False),
    Column("generation", BigInteger, nullable=False),
    Column("document", Text, nullable=False),
    UniqueConstraint("name", name="numasched_hosts_by_name"),
)

allocations = Table(
    "numasched_store_allocations",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    Column("host", Text, nullable=False),
    Column("instance", Text, nullable=False),
    Column("destination", Boolean, nullable=False),
    Column("generation", BigInteger, nullable=False),
    Column("document", Text, nullable=False),
    Column("server_group", Text),
    UniqueConstraint("instance", "destination", name="numasched_allocations_by_instance"),
    Index("numasched_allocations_by_host", "host"),
    Index("numasched_allocations_by_group", "server_group", sqlite_where=_GROUPED, postgresql_where=_GROUPED),
)

catalogue = Table(
    "numasched_store_catalogue",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("document", Text, nullable=False),
    UniqueConstraint("kind", "name", name="numasched_catalogue_by_name"),
)

# Released instances, which an import must not bring back.
released = Table(
    "numasched_store_released",
    metadata,
    Column("instance", Text, primary_key=True),
    sqlite_with_rowid=False,
)

# The request ids of released instances. ``spent_at`` is in seconds since 1970, by the database's clock.
spent = Table(
    "numasched_store_spent",
    metadata,
    Column("instance", Text, primary_key=True),
    Column("request_id", Text, primary_key=True),
    Column("spent_at", BigInteger, nullable=False),
    Index("numasched_spent_by_time", "spent_at"),
    sqlite_with_rowid=False,
)

# One row, which only a restore rewrites. A dump is in order of table name, so this row is restored last.
timeline = Table("numasched_timeline", metadata, Column("id", Integer, primary_key=True, autoincrement=False))
