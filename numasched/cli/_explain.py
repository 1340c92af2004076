"""The ``numasched explain`` command."""

from __future__ import annotations

import argparse

from numasched.cli import _options as options
from numasched.cli._output import DONE, REFUSED, print_result, table
from numasched.formats import dump
from numasched.model._internal import unknown_host
from numasched.scheduler import Explanation, Scheduler


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_fleet_or_store(parser)
    options.add_request(parser, several=True)
    options.add_request_flags(parser)
    part = parser.add_mutually_exclusive_group()
    part.add_argument("--host", metavar="NAME", help="explain this one host in full")
    part.add_argument(
        "--by-label", metavar="LABEL", help="count the hosts in each domain of this label, such as rack"
    )
    options.add_config(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> int:
    requests = options.requests_with_flags(args)
    scheduler = Scheduler(options.fleet_or_store_of(args), options.config_of(args))
    with options.errors_name_request_files(args):
        explanation = scheduler.explain_all(requests) if requests[1:] else scheduler.explain(requests[0])
    if args.by_label is not None:
        _print_by_label(args, explanation)
    elif args.host is None:
        print_result(args, explanation, explanation.__str__)
    elif args.host in explanation.hosts:
        print_result(args, explanation.hosts[args.host], lambda: explanation.describe(args.host))
    else:
        raise unknown_host(args.host, list(explanation.hosts))
    return DONE if explanation.placed else REFUSED


def _print_by_label(args: argparse.Namespace, explanation: Explanation) -> None:
    domains = explanation.by_label(args.by_label)
    rows = [
        (tally.domain or "(none)", tally.hosts, tally.fitting, next(iter(tally.refused), ""))
        for tally in domains
    ]
    text = table((args.by_label, "hosts", "fit", "commonest refusal"), rows)
    result = {**dump(explanation), "by_label": {args.by_label: domains}} if args.format == "json" else None
    print_result(args, result, lambda: f"{explanation}\n\n{text}")
