"""The ``numasched explain`` command."""

from __future__ import annotations

import argparse

from numasched.cli import _options as options
from numasched.cli._output import DONE, REFUSED, print_result
from numasched.model._internal import unknown_host
from numasched.scheduler import Scheduler


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_fleet_or_store(parser)
    options.add_request(parser)
    parser.add_argument("--host", metavar="NAME", help="explain this one host in full")
    options.add_config(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> int:
    request = options.request_of(args)
    scheduler = Scheduler(options.fleet_or_store_of(args), options.config_of(args))
    with options.errors_name_request_files(args):
        explanation = scheduler.explain(request)
    if args.host is None:
        print_result(args, explanation, explanation.__str__)
    elif args.host in explanation.hosts:
        print_result(args, explanation.hosts[args.host], lambda: explanation.describe(args.host))
    else:
        raise unknown_host(args.host, list(explanation.hosts))
    return DONE if explanation.placed else REFUSED
