"""The ``numasched apply`` command."""

from __future__ import annotations

import argparse
import os
import shlex
import shutil
import subprocess

from numasched.cli import _options as options
from numasched.cli._output import DONE, REFUSED, print_result, progress, table
from numasched.cli._plans import moves_table
from numasched.errors import InvalidInput, printable
from numasched.formats import dump
from numasched.formats._internal import counted, to_json
from numasched.planning import Applied, Move, apply_plan, load_plan
from numasched.planning._internal import Migrate
from numasched.scheduler import Scheduler, Selection

_STANDARD_ERROR = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_input_file(
        parser, "plan", "what drain or make-room printed with --format json", metavar="PLAN"
    )
    options.add_store(parser)
    parser.add_argument(
        "--migrate-with",
        metavar="COMMAND",
        help="run this between each claim and its confirmation, without a shell. It gets NUMASCHED_INSTANCE, "
        "NUMASCHED_SOURCE, NUMASCHED_DESTINATION and NUMASCHED_OPERATION, and the new allocation as JSON on "
        "standard input. If it fails, the move is reverted",
    )
    parser.add_argument("--steps", metavar="N", type=int, help="pause after this many moves")
    parser.add_argument("--dry-run", action="store_true", help="check the plan, and change nothing")
    options.add_config(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> int:
    plan = load_plan(args.plan)
    migrate = None if args.migrate_with is None else _migrate_with(args.migrate_with)
    scheduler = Scheduler(options.store_of(args), options.config_of(args))
    with progress("Moving guests") as report:
        result = apply_plan(
            scheduler, plan, migrate=migrate, steps=args.steps, dry_run=args.dry_run, progress=report
        )
    print_result(args, result, lambda: _text(result, args.dry_run))
    return DONE if result.reason is None else REFUSED


def _migrate_with(command: str) -> Migrate:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InvalidInput(str(error).lower(), key="--migrate-with") from None
    if not words or shutil.which(words[0]) is None:
        # The rest of the command may hold a password.
        raise InvalidInput("is not a program that can be run", key="--migrate-with", value="".join(words[:1]))

    def migrate(move: Move, selection: Selection) -> None:
        facts = ("instance", "source", "destination", "operation")
        environment = {
            **os.environ,
            **{f"NUMASCHED_{fact.upper()}": str(getattr(move, fact)) for fact in facts},
        }
        allocation = to_json(dump(selection.allocation)).encode()
        done = subprocess.run(words, input=allocation, stdout=_STANDARD_ERROR, env=environment)
        if done.returncode:
            raise RuntimeError(f"{words[0]} ended with status {done.returncode}")

    return migrate


def _text(result: Applied, dry_run: bool) -> str:
    lines = [f"{'Would make' if dry_run else 'Made'} {counted(len(result.made), 'move')}"]
    lines[0] += f", after {len(result.earlier)} made earlier" if result.earlier else ""
    left = [(instance, host) for host, instances in result.left_behind.items() for instance in instances]
    if left:
        lines[0] += f", which leaves {counted(len(left), 'guest')} on hosts that the plan was to empty."
    else:
        lines[0] += f"; {len(result.remaining)} to go." if result.remaining else "; that is the whole plan."
    if move := result.stopped_at:
        lines.append(
            f"Stopped for {move.instance}, from {move.source} to {move.destination}: {result.reason}."
        )
        changed = result.outcome == "changed"
        lines.append("Make a new plan." if changed else "Its claim was reverted. Run this again to retry.")
    lines = list(map(printable, lines))
    if left:
        lines += ["", table(("left behind", "on"), left)]
    if result.made:
        lines += ["", moves_table(result.made, first=len(result.earlier) + 1)]
    return "\n".join(lines)
