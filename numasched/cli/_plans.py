"""The option and the table that the planning commands share."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from numasched.cli._output import table
from numasched.planning import Move


def add_immovable(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--immovable",
        metavar="INSTANCE",
        action="append",
        default=[],
        help="a guest that must stay where it is; repeat it to name more",
    )


def moves_table(moves: Sequence[Move], first: int = 1) -> str:
    rows = [
        (step, move.operation, move.instance, move.source, move.destination)
        for step, move in enumerate(moves, first)
    ]
    return table(("step", "operation", "instance", "from", "to"), rows)
