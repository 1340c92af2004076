"""The names of a store's tables, and what each holds. Their columns are defined in `migrations`."""

VERSION_TABLE = "numasched_alembic_version"
#: Every migration, oldest first. Listing them here spares an up-to-date store the import of Alembic.
REVISIONS = ("0001", "0002")

#: The change feed, and what writers compare and swap. ``stamp`` marks the commit that last changed the row.
#: A removed host keeps its row, so that readers learn of it and its generations never repeat.
GENERATIONS = "numasched_store_generations"
#: The kinds of thing that have a generation. Each list of the catalogue has one, named like its kind.
HOST, GROUP, AGGREGATE, PROFILE, SHARED = "host", "group", "aggregate", "profile", "shared provider"
#: The lists of the catalogue, in its order.
LISTS = (AGGREGATE, PROFILE, SHARED)

#: A JSON document for each host's inventory, for each allocation, and for each entry of the catalogue.
#: Rows are read in order of ``id``. Inventories and allocations have the ``stamp`` of their commit.
#: An allocation's ``amounts`` are its resources as JSON, or null if it is moving or is an unused slot.
HOSTS = "numasched_store_hosts"
ALLOCATIONS = "numasched_store_allocations"
CATALOGUE = "numasched_store_catalogue"

#: What each host last reported. It has its own ``stamp``, so that a report touches no row that a claim does.
#: ``metrics`` and ``stats`` are JSON, and ``reported_at`` is in microseconds since 1970.
STATUSES = "numasched_store_statuses"

#: Released instances, which an import must not bring back.
RELEASED = "numasched_store_released"
#: The request ids of released instances. ``spent_at`` is in seconds since 1970, by the database's clock.
SPENT = "numasched_store_spent"
#: One row, which only a restore rewrites. A dump is in order of table name, so this row is restored last.
TIMELINE = "numasched_timeline"
