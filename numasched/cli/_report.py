"""The ``numasched report`` command."""

from __future__ import annotations

import argparse

from numasched.cli import _options as options
from numasched.cli._output import DONE, progress, write_document
from numasched.formats import fleet_html


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_fleet_or_store(parser)
    options.add_config(parser)
    parser.add_argument("--title", default="Fleet", help="the page's heading; default: Fleet")
    options.add_output(parser)


def run(args: argparse.Namespace) -> int:
    fleet = options.with_silent_hosts_down(options.fleet_or_store_of(args), options.config_of(args))
    with progress("Drawing hosts") as advance:
        page = fleet_html(fleet, options.config_of(args), title=args.title, progress=advance)
    write_document(args, page)
    return DONE
