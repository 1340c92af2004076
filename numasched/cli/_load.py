"""The ``numasched load`` command."""

from __future__ import annotations

import argparse

from numasched.cli import _options as options
from numasched.cli._output import DONE, print_result
from numasched.errors import InvalidFleet, InvalidInput
from numasched.formats import load_fleet
from numasched.formats._internal import counted
from numasched.stores._internal import backend_of

_IN_MEMORY = ("memory://", "sqlite:///:memory:")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_store(parser)
    options.add_input_file(parser, "--fleet", "a fleet document, or -", required=True)
    options.add_config(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> int:
    # The document comes first, so that a bad one leaves no empty store behind.
    fleet = load_fleet(args.fleet, conf=options.config_of(args))
    store = options.store_of(args, create=True)
    label = backend_of(store).label
    if label in _IN_MEMORY:  # also what sqlite:///$FILE means if the variable is not set
        problem = "is in memory, and would be lost when this command ends"
        raise InvalidInput(
            problem, key="--store", value=args.store, hint="name a file, as sqlite:///fleet.db"
        )
    try:
        store.import_fleet(fleet)
    except InvalidFleet as error:
        raise error.in_file(args.fleet) from None
    counts = {
        "hosts": len(fleet.hosts),
        "aggregates": len(fleet.aggregates),
        "device_profiles": len(fleet.device_profiles),
    }
    parts = ", ".join(
        counted(count, kind.removesuffix("s").replace("_", " "))
        for kind, count in counts.items()
        if count or kind == "hosts"
    )
    print_result(args, counts, lambda: f"Loaded {parts} into {label}.")
    return DONE
