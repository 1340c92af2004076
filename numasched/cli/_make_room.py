"""The ``numasched make-room`` command."""

from __future__ import annotations

import argparse

from numasched.cli import _options as options
from numasched.cli._output import DONE, REFUSED, print_result, progress
from numasched.cli._plans import add_move_options, moves_table, operations_of, stuck_table
from numasched.errors import printable
from numasched.formats._internal import counted
from numasched.planning import Room, RoomOutcome, make_room
from numasched.scheduler import Scheduler


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_fleet_or_store(parser)
    options.add_request(parser)
    options.add_config(parser)
    add_move_options(parser)
    parser.add_argument("--max-moves", metavar="N", type=int, help="the most moves that a plan may have")
    parser.add_argument(
        "--effort",
        metavar="FACTOR",
        type=float,
        default=1.0,
        help="search this many times as long; default: 1",
    )
    parser.add_argument(
        "--solver",
        action=argparse.BooleanOptionalAction,
        help="whether to use OR-Tools; default: if it is installed",
    )
    options.add_format(parser)


def run(args: argparse.Namespace) -> int:
    request = options.request_of(args)
    scheduler = Scheduler(options.fleet_or_store_of(args), options.config_of(args))
    with options.errors_name_request_files(args), progress("Making room") as report:
        room = make_room(
            scheduler,
            request,
            operation=operations_of(args),
            immovable=args.immovable,
            max_moves=args.max_moves,
            effort=args.effort,
            solver=args.solver,
            progress=report,
        )
    print_result(args, room, lambda: _text(room, "permitted moves" if args.operation else "live migrations"))
    return DONE if room else REFUSED


def _text(room: Room, moves: str) -> str:
    headline = printable(_headline(room, moves))
    if room.stuck:
        return f"{headline}\n\n{stuck_table(room.stuck)}"
    return f"{headline}\n\n{moves_table(room.plan.moves)}" if room.plan and room.plan.moves else headline


def _headline(room: Room, moves: str) -> str:
    if room.outcome is RoomOutcome.IMPOSSIBLE:
        return f"No {moves} can make room: {room.reason}."
    assert room.lower_bound is not None
    if room.plan is None:
        return (
            f"No plan was found: {room.reason}. One would take at least {counted(room.lower_bound, 'move')}."
        )
    hosts = ", ".join(dict.fromkeys(room.hosts))
    if not room.plan.moves:
        return f"The request fits on {hosts} without any move."
    proof = "No plan is smaller."
    if not room.proven_smallest:
        proof = f"It is not proven smallest: a plan takes at least {counted(room.lower_bound, 'move')}."
    return f"After {counted(len(room.plan.moves), 'move')} the request fits on {hosts}. {proof}"
