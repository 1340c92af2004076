"""The ``numasched drain`` command."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from numasched.cli import _options as options
from numasched.cli._output import DONE, REFUSED, print_result, progress, table
from numasched.cli._plans import add_move_options, moves_table, operations_of, stuck_table
from numasched.errors import InvalidRequest, printable, some_of
from numasched.formats._internal import counted
from numasched.planning import Drain, Failure, drain, unabsorbed_failures


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("hosts", metavar="HOST", nargs="*", help="the hosts to empty, all together")
    parser.add_argument(
        "--failures",
        action="store_true",
        help="instead, list the hosts whose guests could not all be evacuated; without HOST, try all",
    )
    add_move_options(parser)
    options.add_fleet_or_store(parser)
    options.add_config(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> int:
    if not args.failures and not args.hosts:
        raise InvalidRequest("is required, unless --failures is given", key="HOST")
    if args.failures and (args.operation or args.immovable):
        key = "--operation" if args.operation else "--immovable"
        raise InvalidRequest("cannot be given together with --failures, which evacuates every guest", key=key)
    scheduler = options.scheduler_on_copy(options.fleet_or_store_of(args), options.config_of(args))
    if args.failures:
        with progress("Failing hosts") as report:
            failures = unabsorbed_failures(scheduler, args.hosts or None, progress=report)
        tried = len(set(args.hosts) or scheduler.fleet.hosts)
        print_result(args, failures, lambda: _failures_text(failures, tried))
        return REFUSED if failures else DONE
    with progress("Moving guests") as report:
        operation = operations_of(args)
        result = drain(scheduler, args.hosts, operation=operation, immovable=args.immovable, progress=report)
    print_result(args, result, lambda: _drain_text(result))
    return REFUSED if result.stuck else DONE


def _drain_text(result: Drain) -> str:
    hosts, moves = printable(some_of(list(result.hosts))), result.plan.moves
    if not result.stuck:
        headline = f"{hosts} can be emptied in {counted(len(moves), 'move')}."
        return f"{headline}\n\n{moves_table(moves)}" if moves else headline
    if result.outcome == "impossible":
        headline = f"{hosts} cannot be emptied."
    else:
        headline = f"No way to empty {hosts} was found, but one may exist."
    rest = f"The other guests can move:\n\n{moves_table(moves)}" if moves else ""
    return f"{headline}\n\n{stuck_table(result.stuck)}\n\n{rest}"


def _failures_text(failures: Sequence[Failure], tried: int) -> str:
    if not failures:
        return f"The failure of any one of {counted(tried, 'host')} could be absorbed."
    rows = [
        (failure.host, failure.outcome, guest.instance, guest.reason)
        for failure in failures
        for guest in failure.stuck
    ]
    headline = (
        f"The failure of {len(failures)} of {counted(tried, 'host')} would leave guests without a host."
    )
    return f"{headline}\n\n{table(('host', 'evacuation', 'stuck', 'why'), rows)}"
