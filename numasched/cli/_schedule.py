"""``numasched schedule``"""

from __future__ import annotations

import argparse

from numasched.cli import _options as options
from numasched.cli._output import DONE, emit
from numasched.cli._selections import selections_text
from numasched.scheduler import Scheduler


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_fleet_or_store(parser)
    options.add_request(parser)
    options.add_config(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> int:
    request = options.request_of(args)
    scheduler = Scheduler(options.fleet_or_store_of(args), options.config_of(args))
    with options.naming_request_files(args):
        selections = scheduler.schedule(request)
    emit(args, selections, lambda: selections_text(selections, scheduler.fleet))
    return DONE
