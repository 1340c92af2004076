"""The ``numasched waves`` command."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Iterator

from numasched.cli import _options as options
from numasched.cli._output import DONE, REFUSED, print_result, progress, table
from numasched.cli._plans import add_move_options, moves_table, operations_of, stuck_table
from numasched.errors import InvalidInput, printable, some_of
from numasched.formats._internal import counted
from numasched.planning import Maintenance, maintenance_waves


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("hosts", metavar="HOST", nargs="*", help="a host to empty; default: all")
    parser.add_argument(
        "--aggregate", metavar="NAME", action="append", default=[], help="empty this aggregate's hosts"
    )
    parser.add_argument(
        "--label", metavar="LABEL=VALUE", action="append", default=[], help="empty the hosts with this label"
    )
    parser.add_argument("--max-hosts", metavar="N", type=int, help="the most hosts that are out together")
    parser.add_argument("--by", metavar="LABEL", help="keep each wave within one domain of this label")
    parser.add_argument("--max-domains", metavar="N", type=int, help="with --by, allow this many domains")
    parser.add_argument(
        "--moves", action="store_true", help="list every host and move in the text, as JSON does"
    )
    add_move_options(parser)
    options.add_fleet_or_store(parser)
    options.add_config(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> int:
    labels: dict[str, list[str]] = {}
    for text in args.label:
        label, _, value = text.partition("=")
        if not (label and value):
            raise InvalidInput("must be a label and its value, such as rack=r1", key="--label", value=text)
        labels.setdefault(label, []).append(value)
    scheduler = options.scheduler_on_copy(options.fleet_or_store_of(args), options.config_of(args))
    with progress("Emptying hosts") as report, _naming_the_label():
        result = maintenance_waves(
            scheduler,
            args.hosts or None,
            aggregates=args.aggregate,
            labels=labels,
            max_hosts=args.max_hosts,
            by=args.by,
            max_domains=args.max_domains,
            operation=operations_of(args),
            immovable=args.immovable,
            progress=report,
        )
    print_result(args, result, lambda: _text(result, args.moves))
    return REFUSED if result.blocked else DONE


@contextlib.contextmanager
def _naming_the_label() -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        argument, _, label = (error.key or "").partition(".")
        if argument == "labels":
            error.key = f"--label {label}".strip()
        raise


def _text(result: Maintenance, with_moves: bool) -> str:
    waves, moves = result.waves, result.plan.moves
    hosts = counted(sum([len(wave.hosts) for wave in waves]), "host")
    parts = [
        f"{hosts} can be emptied in {counted(len(waves), 'wave')} (lower bound {result.lower_bound}) "
        f"and {counted(len(moves), 'move')}."
    ]
    if waves:
        listed = ", ".join if with_moves else some_of
        rows = [(n, len(wave.plan.moves), listed(wave.hosts)) for n, wave in enumerate(waves, 1)]
        parts.append(table(("wave", "moves", "hosts"), rows))
    if moves and with_moves:
        parts.append(moves_table(moves))
    if result.blocked:
        parts += [printable(f"Left out: {some_of(result.blocked)}."), stuck_table(result.stuck)]
    return "\n\n".join(parts)
