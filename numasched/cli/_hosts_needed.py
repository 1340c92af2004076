"""The ``numasched hosts-needed`` command."""

from __future__ import annotations

import argparse

from numasched.cli import _options as options
from numasched.cli._output import DONE, REFUSED, print_result, progress
from numasched.cli._plans import stuck_table
from numasched.errors import InvalidInput, InvalidRequest, printable
from numasched.formats import load_request
from numasched.formats._internal import counted
from numasched.model import Request
from numasched.planning import HostsNeeded, hosts_needed
from numasched.scheduler import Scheduler


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "demand", metavar="FILE=N", nargs="+", help="a request document, and how many such guests must fit"
    )
    parser.add_argument("--like", metavar="HOST", required=True, help="the host that the new ones are like")
    parser.add_argument(
        "--survive-failure", action="store_true", help="leave room to evacuate any one host as well"
    )
    options.add_fleet_or_store(parser)
    options.add_config(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> int:
    entries = list(map(_entry, args.demand))
    scheduler = Scheduler(options.fleet_or_store_of(args), options.config_of(args))
    with progress("Placing the demand") as report:
        try:
            result = hosts_needed(
                scheduler,
                [(request, number) for _, request, number in entries],
                like=args.like,
                survive_failure=args.survive_failure,
                progress=report,
            )
        except InvalidRequest as error:
            raise error.in_file(", ".join(file for file, _, _ in entries)) from None
    print_result(args, result, lambda: _text(result, args.like))
    return REFUSED if result.count is None or result.failures else DONE


def _entry(text: str) -> tuple[str, Request, int]:
    file, _, number = text.rpartition("=")
    if not (file and number.isdecimal() and len(number) < 10):
        raise InvalidInput("must be a file and a number, such as small.yaml=200", key="FILE=N", value=text)
    return file, load_request(file), int(number)


def _text(result: HostsNeeded, like: str) -> str:
    if result.count is None:
        return printable(f"No number of hosts like {like} was found to be enough: {result.reason}.")
    lines = [f"Add {counted(result.count, 'host')} like {like} (lower bound {result.lower_bound})."]
    if result.runs_out:
        lines.append(f"What runs out first: {result.runs_out}.")
    lines = list(map(printable, lines))
    if stuck := [guest for failure in result.failures for guest in failure.stuck]:
        lines += ["More such hosts would not help these guests after a failure:", "", stuck_table(stuck)]
    return "\n".join(lines)
