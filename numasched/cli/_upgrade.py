"""The ``numasched upgrade`` command."""

from __future__ import annotations

import argparse

from numasched.cli import _options as options
from numasched.cli._output import DONE, REFUSED, print_result, progress
from numasched.errors import some_of
from numasched.formats._internal import counted
from numasched.operations import RequestMigration, UpgradeStatus, migrate_requests, upgrade_status

_ACTIONS = {
    "status": "show which hosts and stored requests are left, and the next step",
    "migrate": "make stored requests name PCPU; the exit status is 1 while some are left",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    status, migrate = options.add_actions(parser, _ACTIONS)
    options.add_fleet_or_store(status)
    options.add_config(status)
    options.add_format(status)
    options.add_store(migrate)
    migrate.add_argument("--max-count", metavar="N", type=int, help="stop after this many requests")
    migrate.add_argument("--dry-run", action="store_true", help="only say what would change")
    options.add_config(migrate)
    options.add_format(migrate)


def run(args: argparse.Namespace) -> int:
    if args.action == "status":
        status = upgrade_status(options.fleet_of(args), options.config_of(args))
        print_result(args, status, lambda: _status_text(status))
        return DONE
    with progress("migrating") as report:
        migration = migrate_requests(options.store_of(args), args.max_count, args.dry_run, report)
    print_result(args, migration, lambda: _migration_text(migration))
    return REFUSED if migration.left else DONE


def _status_text(status: UpgradeStatus) -> str:
    legacy = list(status.legacy_hosts)
    moving = f", {status.moving} being moved" if status.moving else ""
    lines = {
        "Hosts": f"{status.upgraded_hosts} upgraded, {len(legacy)} legacy"
        + (f" ({some_of(legacy)})" if legacy else ""),
        "Pinned guests": f"{status.on_legacy_hosts} on legacy hosts, "
        f"{status.pending} with a request to migrate{moving}, {status.migrated} migrated",
        "Next": status.next_step or "nothing; the upgrade is over",
    }
    return "\n".join(f"{label + ':':<15}{text}" for label, text in lines.items())


def _migration_text(migration: RequestMigration) -> str:
    verb, count = "Would migrate" if migration.dry_run else "Migrated", len(migration.migrated)
    names = f" ({some_of(list(migration.migrated))})" if count else ""
    return f"{verb} {counted(count, 'stored request')}{names}; {migration.left} left."
