"""Spent request ids, host statuses, an index of projects, the timeline, and a stop for processes of 1.0.0.

Those cannot read an allocation that has a request id, and they check the revision only when they connect.
So the tables get new names, and each old name becomes a view that fails with advice.
"""

import json
import time

import sqlalchemy as sa
from alembic.operations import Operations

revision = "0002"
down_revision = "0001"

_ADVICE = "a newer release has upgraded this store; upgrade numasched"
_TABLES = ("hosts", "allocations", "catalogue", "released", "generations")
_CHECK_UNSPENT = """
    CREATE FUNCTION numasched_check_unspent(ids json) RETURNS void VOLATILE LANGUAGE plpgsql AS $$ BEGIN
        PERFORM FROM json_to_recordset(ids) AS r (instance text, request_id text) WHERE (
            SELECT true FROM numasched_store_spent WHERE instance = r.instance AND request_id = r.request_id
        );
        IF FOUND THEN RAISE serialization_failure USING MESSAGE = 'a request id is spent'; END IF;
    END $$"""


def upgrade(op: Operations) -> None:
    on_postgresql = op.get_bind().dialect.name == "postgresql"
    if on_postgresql:
        op.execute("LOCK TABLE numasched_generations IN ACCESS EXCLUSIVE MODE")  # calls in progress end first
    for table in _TABLES:
        op.rename_table(f"numasched_{table}", f"numasched_store_{table}")
    op.create_table(
        "numasched_store_spent",
        sa.Column("instance", sa.Text, primary_key=True),
        sa.Column("request_id", sa.Text, primary_key=True),
        sa.Column("spent_at", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("numasched_spent_by_time", "numasched_store_spent", ["spent_at"])
    _create_statuses(op, on_postgresql)
    op.create_table("numasched_timeline", sa.Column("id", sa.Integer, primary_key=True, autoincrement=False))
    op.execute("INSERT INTO numasched_timeline VALUES (1)")
    if on_postgresql:
        _retire_postgresql_names(op)
        _copy_grants(op)
        _stamp_documents(op)  # the views keep the old name of the column
        op.execute(_CHECK_UNSPENT)
    else:
        _stamp_documents(op)
        _retire_sqlite_names(op)
    _index_projects(op)


def _index_projects(op: Operations) -> None:
    """Copy each allocation's project and resources from its document into columns."""
    table = "numasched_store_allocations"
    for column in ("project_id", "amounts"):
        op.execute(f"ALTER TABLE {table} ADD COLUMN {column} TEXT")
    documents = op.get_bind().exec_driver_sql(f"SELECT id, document FROM {table}").all()
    if rows := [{"id": id_, **found} for id_, document in documents if (found := _project_in(document))]:
        update = sa.text(f"UPDATE {table} SET project_id = :project_id, amounts = :amounts WHERE id = :id")
        op.get_bind().execute(update, rows)
    owned = sa.text("project_id IS NOT NULL")
    op.create_index(
        "numasched_allocations_by_project",
        table,
        ["project_id", "amounts"],
        sqlite_where=owned,
        postgresql_where=owned,
    )


def _project_in(document: str) -> dict[str, str | None]:
    try:
        allocation = json.loads(document)
        project = allocation["project_id"].encode("unicode_escape").decode("ascii")
    except (TypeError, ValueError, RecursionError, LookupError, AttributeError):
        return {}  # it has no project, or is damaged
    amounts = json.dumps(allocation.get("resources", {}), separators=(",", ":"))
    return {
        "project_id": project,
        "amounts": None if allocation.get("role") or len(amounts) > 1000 else amounts,
    }


def _stamp_documents(op: Operations) -> None:
    """Give documents a stamp in place of a generation, so that the feed can select the new ones."""
    for table in ("numasched_store_hosts", "numasched_store_allocations"):
        op.execute(f"ALTER TABLE {table} RENAME COLUMN generation TO stamp")
        op.execute(f"UPDATE {table} SET stamp = 1")
    op.create_index("numasched_hosts_by_stamp", "numasched_store_hosts", ["stamp"])


def _create_statuses(op: Operations, on_postgresql: bool) -> None:
    """Give each host the status that its document has, as if it had reported just now."""
    table = op.create_table(
        "numasched_store_statuses",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("up", sa.Boolean, nullable=False),
        sa.Column("metrics", sa.Text, nullable=False),
        sa.Column("stats", sa.Text, nullable=False),
        sa.Column("reported_at", sa.BigInteger, nullable=False),
        sa.Column("stamp", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("numasched_statuses_by_stamp", "numasched_store_statuses", ["stamp"])
    query = op.get_bind().exec_driver_sql
    now_s = query("SELECT extract(epoch FROM now())").scalar_one() if on_postgresql else time.time()
    rows = [
        {"name": name, **_status_in(document), "reported_at": int(now_s * 1_000_000), "stamp": 1}
        for name, document in query("SELECT name, document FROM numasched_store_hosts").all()
    ]
    op.bulk_insert(table, rows)


def _status_in(document: str) -> dict[str, object]:
    try:
        host = dict(json.loads(document))
    except (TypeError, ValueError, RecursionError):
        host = {}  # whoever reads this host is told that it is damaged
    texts = {key: json.dumps(host.get(key, {})) for key in ("metrics", "stats")}
    return {"up": bool(host.get("up", True)), **texts}


def _retire_postgresql_names(op: Operations) -> None:
    # The planner calls an immutable function, so a statement fails even if it would find no row.
    op.execute(
        "CREATE FUNCTION numasched_refuse() RETURNS boolean IMMUTABLE LANGUAGE plpgsql "
        f"AS $$ BEGIN RAISE '{_ADVICE}'; END $$"
    )
    for table in _TABLES:
        op.execute(
            f"CREATE VIEW numasched_{table} AS SELECT * FROM numasched_store_{table} "
            "WHERE numasched_refuse() WITH CHECK OPTION"
        )


def _copy_grants(op: Operations) -> None:
    """Give every role the privileges on the new tables and views that it has on the allocations."""
    new = ", ".join(f"numasched_{name}" for name in ("store_spent", "store_statuses", "timeline", *_TABLES))
    grants = op.get_bind().exec_driver_sql(
        "SELECT privilege_type, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') "
        "FROM pg_class, aclexplode(relacl) WHERE oid = 'numasched_store_allocations'::regclass"
    )
    for privilege, role in grants.all():
        op.execute(f"GRANT {privilege} ON {new} TO {role}".replace(":", r"\:"))


def _retire_sqlite_names(op: Operations) -> None:
    # The error names the missing table. A later migration must drop these views before it renames anything.
    for table in _TABLES:
        op.execute(f'CREATE VIEW numasched_{table} AS SELECT * FROM "{_ADVICE}"')
