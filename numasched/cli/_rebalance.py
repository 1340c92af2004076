"""The ``numasched rebalance`` command."""

from __future__ import annotations

import argparse

from numasched.cli import _options as options
from numasched.cli._output import DONE, REFUSED, print_result, progress, table
from numasched.cli._plans import add_move_options, operations_of, stuck_table
from numasched.formats._internal import counted
from numasched.planning import Rebalancing, rebalance
from numasched.scheduler import Scheduler


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_fleet_or_store(parser)
    options.add_request(parser)
    parser.add_argument("--max-moves", metavar="N", type=int, default=20, help="the budget; default: 20")
    add_move_options(parser)
    options.add_config(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> int:
    request = options.request_of(args)
    scheduler = Scheduler(options.fleet_or_store_of(args), options.config_of(args))
    with options.errors_name_request_files(args), progress("Rebalancing") as report:
        result = rebalance(
            scheduler,
            request,
            max_moves=args.max_moves,
            operation=operations_of(args),
            immovable=args.immovable,
            progress=report,
        )
    print_result(args, result, lambda: _text(result))
    return DONE if result.plan.moves else REFUSED


def _text(result: Rebalancing) -> str:
    moves = result.plan.moves
    if not moves:
        headline = f"There is room for {result.before}, and no moves were found that make more."
        return f"{headline}\n\n{stuck_table(result.stuck)}" if result.stuck else headline
    rows = [
        (step, move.operation, move.instance, move.source, move.destination, gain)
        for step, (move, gain) in enumerate(zip(moves, result.gains, strict=True), 1)
    ]
    headline = (
        f"After {counted(len(moves), 'move')} there is room for {result.after}, up from {result.before}."
    )
    return f"{headline}\n\n{table(('step', 'operation', 'instance', 'from', 'to', 'gain'), rows)}"
