"""The ``numasched load`` command."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from numasched.cli import _options as options
from numasched.cli._output import DONE, REFUSED, print_result
from numasched.errors import InvalidFleet, InvalidInput, printable, some_of
from numasched.formats import load_fleet
from numasched.formats._internal import counted
from numasched.stores import ImportPreview
from numasched.stores._internal import backend_of

_IN_MEMORY = ("memory://", "sqlite:///:memory:")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_store(parser)
    options.add_input_file(parser, "--fleet", "a fleet document, or -", required=True)
    parser.add_argument(
        "--dry-run", action="store_true", help="only say what would change, and whose claims it would break"
    )
    parser.add_argument(
        "--keep-disabled", action="store_true", help="enable no host or device that the store has as disabled"
    )
    options.add_config(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> int:
    # The document comes first, so that a bad one leaves no empty store behind.
    fleet = load_fleet(args.fleet, conf=options.config_of(args))
    store = options.store_of(args, create=not args.dry_run)
    label = backend_of(store).label
    if label in _IN_MEMORY:  # also what sqlite:///$FILE means if the variable is not set
        problem = "is in memory, and would be lost when this command ends"
        raise InvalidInput(
            problem, key="--store", value=args.store, hint="name a file, as sqlite:///fleet.db"
        )
    try:
        if args.dry_run:
            preview = store.preview_import(fleet, keep_disabled=args.keep_disabled)
            print_result(args, preview, lambda: "\n".join(map(printable, _preview_lines(preview))))
            return REFUSED if preview.refused else DONE
        store.import_fleet(fleet, keep_disabled=args.keep_disabled)
    except InvalidFleet as error:
        raise error.in_file(args.fleet) from None
    counts = {
        "hosts": len(fleet.hosts),
        "aggregates": len(fleet.aggregates),
        "device_profiles": len(fleet.device_profiles),
    }
    if fleet.shared_providers:
        counts["shared_providers"] = len(fleet.shared_providers)
    parts = ", ".join(
        counted(count, kind.removesuffix("s").replace("_", " "))
        for kind, count in counts.items()
        if count or kind == "hosts"
    )
    print_result(args, counts, lambda: f"Loaded {parts} into {label}.")
    return DONE


def _preview_lines(preview: ImportPreview) -> Iterator[str]:
    for host in preview.hosts:
        changes = ["is new"] * host.new + [f"changes {', '.join(host.changed)}"] * bool(host.changed)
        changes += [f"adopts {some_of(host.adopted)}"] * bool(host.adopted)
        yield f"Host {host.name} {' and '.join(changes)}."
        if host.reenabled:
            yield f"  enables again: {some_of(host.reenabled)}"
        yield from (f"  warning: {warning}" for warning in host.warnings)
        if host.refusal:
            yield f"  refused: {host.refusal}"
    yield from (f"Aggregate {name} is added or changed." for name in preview.aggregates)
    yield from (f"Device profile {name} is added or changed." for name in preview.device_profiles)
    yield from (f"Shared provider {name} is added or changed." for name in preview.shared_providers)
    if preview.refusal:
        yield f"  refused: {preview.refusal}"
    if preview.refused:
        yield "The load would be refused."
    elif preview.hosts or preview.aggregates or preview.device_profiles or preview.shared_providers:
        yield "Nothing was written, since this is a dry run."
    else:
        yield "The load would change nothing."
