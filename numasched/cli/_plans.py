"""The options and the tables that the planning commands share."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from numasched.cli._output import table
from numasched.model import Operation
from numasched.planning import Move, Stuck
from numasched.planning._internal import RELOCATIONS


def add_move_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--operation",
        choices=list(map(str, RELOCATIONS)),
        action="append",
        help="how guests may move; repeat it, and each gets the gentlest that works; default: live-migrate",
    )
    parser.add_argument(
        "--immovable",
        metavar="INSTANCE",
        action="append",
        default=[],
        help="a guest that must stay where it is; repeat it to name more",
    )


def operations_of(args: argparse.Namespace) -> list[str]:
    return args.operation or [Operation.LIVE_MIGRATE]


def stuck_table(stuck: Sequence[Stuck]) -> str:
    return table(("stuck", "on", "why"), [(guest.instance, guest.host, guest.reason) for guest in stuck])


def moves_table(moves: Sequence[Move], first: int = 1) -> str:
    rows = [
        (step, move.operation, move.instance, move.source, move.destination)
        for step, move in enumerate(moves, first)
    ]
    heads = ("step", "operation", "instance", "from", "to")
    if not any(move.group for move in moves):
        return table(heads, rows)
    groups = [move.group or "" for move in moves]
    return table((*heads, "with group"), [(*row, group) for row, group in zip(rows, groups, strict=True)])
