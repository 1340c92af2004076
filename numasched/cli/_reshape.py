"""The ``numasched reshape`` command."""

from __future__ import annotations

import argparse
from collections.abc import Mapping

from numasched.cli import _options as options
from numasched.cli._output import DONE, print_result, table, write_fleet
from numasched.errors import InvalidFleet, InvalidInput, printable
from numasched.operations import Reshape, reshape
from numasched.stores import open_store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("host", metavar="HOST", help="the name of the host")
    options.add_fleet_or_store(parser)
    for kind, guests in (("dedicated", "pinned"), ("shared", "floating")):
        parser.add_argument(
            f"--cpu-{kind}-set",
            metavar="CPUS",
            help=f"the CPUs for {guests} guests, such as 2-7,^3, or '' for none; default: the rest of the "
            "guests' CPUs, or a proposal if neither set is given",
        )
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="only say what would change; without it, --fleet prints the new document",
    )
    options.add_config(parser)
    options.add_format(parser)
    options.add_output(parser)


def run(args: argparse.Namespace) -> int:
    gives_document = args.store is None and not args.dry_run
    if args.output is not None and not gives_document:
        raise InvalidInput("needs --fleet, without --dry-run", key="--output", value=args.output)
    conf = options.config_of(args)
    store = open_store("memory://") if args.store is None else options.store_of(args)
    try:
        if args.store is None:
            store.import_fleet(options.fleet_of(args))
        result = reshape(store, args.host, args.cpu_dedicated_set, args.cpu_shared_set, args.dry_run, conf)
    except InvalidFleet as error:
        raise error.in_file(args.fleet) from None
    if gives_document:
        write_fleet(args, store.export_fleet())
    else:
        print_result(args, result, lambda: _text(result))
    return DONE


def _text(result: Reshape) -> str:
    verb = "has already" if not result.changed else "would get" if result.dry_run else "now has"
    name = printable(result.host)
    sets = {"cpu_dedicated_set": result.cpu_dedicated_set, "cpu_shared_set": result.cpu_shared_set}
    lines = [f"Host {name} {verb} these CPU sets. For its nova.conf, in place of vcpu_pin_set:"]
    lines += ["  [compute]", *[f"  {option} = {cpus}" for option, cpus in sets.items() if cpus]]
    rows = [
        (
            f"{claim.instance} ({claim.role})" if claim.role else claim.instance,
            _cpus(claim.before),
            _cpus(claim.after),
        )
        for claim in result.converted
    ]
    return "\n".join([*lines, table(("guest", "before", "after"), rows)] if rows else lines)


def _cpus(resources: Mapping[str, int]) -> str:
    return ", ".join(f"{resources[name]} {name}" for name in ("PCPU", "VCPU") if name in resources) or "none"
