"""The ``numasched schedule`` command."""

from __future__ import annotations

import argparse

from numasched.cli import _options as options
from numasched.cli._output import DONE, print_result
from numasched.cli._selections import selections_text
from numasched.scheduler import Scheduler


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_fleet_or_store(parser)
    options.add_request(parser, several=True)
    parser.add_argument(
        "--request-id", metavar="ID", help="carry the request out at most once, however late it is repeated"
    )
    options.add_request_flags(parser)
    options.add_config(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> int:
    requests = options.requests_with_flags(args)
    scheduler = Scheduler(options.fleet_or_store_of(args), options.config_of(args))
    with options.errors_name_request_files(args):
        selections = scheduler.schedule_all(requests) if requests[1:] else scheduler.schedule(requests[0])
    print_result(args, selections, lambda: selections_text(selections, scheduler.fleet))
    return DONE
