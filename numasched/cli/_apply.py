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
from numasched.errors import InvalidInput, printable, some_of
from numasched.formats import dump
from numasched.formats._internal import counted, to_json
from numasched.planning import Applied, Move, apply_plan, load_plan
from numasched.planning._internal import Maintain, Migrate
from numasched.scheduler import Scheduler, Selection

_STANDARD_ERROR = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_input_file(
        parser, "plan", "what drain, make-room, waves or rebalance printed with --format json", metavar="PLAN"
    )
    options.add_store(parser)
    parser.add_argument(
        "--migrate-with",
        metavar="COMMAND",
        help="run this between each claim and its confirmation, without a shell. It gets NUMASCHED_INSTANCE, "
        "NUMASCHED_SOURCE, NUMASCHED_DESTINATION and NUMASCHED_OPERATION, and the new allocation as JSON on "
        "standard input. If it fails, the move is reverted",
    )
    parser.add_argument(
        "--maintain-with",
        metavar="COMMAND",
        help="run this, without a shell, when the hosts of a wave are disabled and empty. It gets their "
        "names as further arguments. They are enabled when it succeeds",
    )
    parser.add_argument("--steps", metavar="N", type=int, help="pause after this many moves")
    parser.add_argument("--dry-run", action="store_true", help="check the plan, and change nothing")
    options.add_config(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> int:
    plan = load_plan(args.plan)
    migrate = None if args.migrate_with is None else _migrate_with(args.migrate_with)
    maintain = None if args.maintain_with is None else _maintain_with(args.maintain_with)
    if plan.outages and migrate and not (maintain or args.dry_run):
        problem = "is required for a plan with waves, or the guests would be migrated for nothing"
        raise InvalidInput(problem, key="--maintain-with")
    if maintain and plan.moves and not plan.outages:
        problem = "would never run, because the plan has no waves"
        raise InvalidInput(problem, key="--maintain-with", hint="make the plan with numasched waves")
    scheduler = Scheduler(options.store_of(args), options.config_of(args))
    with progress("Moving guests") as report:
        result = apply_plan(
            scheduler,
            plan,
            migrate=migrate,
            maintain=maintain,
            steps=args.steps,
            dry_run=args.dry_run,
            progress=report,
        )
    print_result(args, result, lambda: _text(result, args.dry_run, maintain is not None))
    return DONE if result.reason is None else REFUSED


def _words_of(command: str, option: str) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InvalidInput(str(error).lower(), key=option) from None
    if not words or shutil.which(words[0]) is None:
        # The rest of the command may hold a password.
        raise InvalidInput("is not a program that can be run", key=option, value="".join(words[:1]))
    return words


def _check(done: subprocess.CompletedProcess[bytes]) -> None:
    if done.returncode:
        raise RuntimeError(f"{done.args[0]} ended with status {done.returncode}")


def _maintain_with(command: str) -> Maintain:
    words = _words_of(command, "--maintain-with")

    def maintain(hosts: tuple[str, ...]) -> None:
        if option := next((name for name in hosts if name.startswith("-")), None):
            raise RuntimeError(f"{words[0]} would take the host name {option} for an option")
        _check(subprocess.run([*words, *hosts], stdout=_STANDARD_ERROR))

    return maintain


def _migrate_with(command: str) -> Migrate:
    words = _words_of(command, "--migrate-with")

    def migrate(move: Move, selection: Selection) -> None:
        facts = ("instance", "source", "destination", "operation")
        environment = {
            **os.environ,
            **{f"NUMASCHED_{fact.upper()}": str(getattr(move, fact)) for fact in facts},
        }
        allocation = to_json(dump(selection.allocation)).encode()
        _check(subprocess.run(words, input=allocation, stdout=_STANDARD_ERROR, env=environment))

    return migrate


def _text(result: Applied, dry_run: bool, with_program: bool) -> str:
    lines = [f"{'Would make' if dry_run else 'Made'} {counted(len(result.made), 'move')}"]
    lines[0] += f", after {len(result.earlier)} made earlier" if result.earlier else ""
    left = [(instance, host) for host, instances in result.left_behind.items() for instance in instances]
    if left:
        lines[0] += f", which leaves {counted(len(left), 'guest')} on hosts that the plan was to empty."
    elif result.outcome == "done":
        lines[0] += "; that is the whole plan."
    else:
        lines[0] += f"; {len(result.remaining)} to go."
    if result.maintained:
        done = "Maintained" if with_program else "Without --maintain-with, only emptied"
        lines.append(f"{'Would maintain' if dry_run else done} {some_of(result.maintained)}.")
    if move := result.stopped_at:
        lines.append(
            f"Stopped for {move.instance}, from {move.source} to {move.destination}: {result.reason}."
        )
        changed = result.outcome == "changed"
        lines.append("Make a new plan." if changed else "Its claim was reverted. Run this again to retry.")
    elif result.reason is not None:
        advice = "Make a new plan." if result.outcome == "changed" else "Run this again to retry."
        lines += [f"Stopped: {result.reason}.", advice]
    if result.disabled:
        lines.append(f"Hosts that are still disabled for their wave: {some_of(result.disabled)}.")
    if result.outcome == "changed" and result.unfinished:
        lines += _how_to_plan_the_rest(result)
    lines = list(map(printable, lines))
    if left:
        lines += ["", table(("left behind", "on"), left)]
    if result.made:
        lines += ["", moves_table(result.made, first=len(result.earlier) + 1)]
    return "\n".join(lines)


def _how_to_plan_the_rest(result: Applied) -> list[str]:
    commands = [("host", "enable", *result.disabled)] if result.disabled else []
    commands.append(("waves", *result.unfinished))
    return [
        "To plan for the hosts that are not finished, run this with your store and your limits on a wave:",
        *[f"  numasched {shlex.join(command)}" for command in commands],
    ]
