"""The ``numasched find`` command."""

from __future__ import annotations

import argparse
from collections.abc import Mapping

from numasched.cli import _options as options
from numasched.cli._output import DONE, REFUSED, print_result, table
from numasched.model._internal import total_resources


def add_arguments(parser: argparse.ArgumentParser) -> None:
    wanted = parser.add_mutually_exclusive_group(required=True)
    wanted.add_argument("--instance", metavar="ID", help="show this instance's claims")
    wanted.add_argument("--project", metavar="ID", help="show this project's claims, and their sum")
    wanted.add_argument("--group", metavar="NAME", help="show the claims of this server group's members")
    options.add_store(parser)
    options.add_config(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> int:
    store, usage = options.store_of(args), None
    if args.instance is not None:
        holdings = store.find(args.instance)
    elif args.group is not None:
        holdings = store.find_group(args.group)
    else:
        holdings, usage = store.find_project(args.project), store.usage(args.project)

    def text() -> str:
        if not holdings:
            return "There is no such claim."
        rows = [
            (held.instance, host, held.role or "", _amounts(total_resources(held))) for host, held in holdings
        ]
        total = "" if usage is None else f"\nIn all: {_amounts(usage)}"
        return table(["Instance", "Host", "Move", "Resources"], rows) + total

    claims = [{"host": host, "allocation": held} for host, held in holdings]
    print_result(args, {"claims": claims} if usage is None else {"claims": claims, "usage": usage}, text)
    return DONE if holdings else REFUSED


def _amounts(resources: Mapping[str, int]) -> str:
    return " ".join(f"{name}={amount}" for name, amount in sorted(resources.items()))
