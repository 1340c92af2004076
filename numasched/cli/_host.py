"""The ``numasched host`` command."""

from __future__ import annotations

import argparse

from numasched.cli import _options as options
from numasched.cli._output import DONE, print_result
from numasched.errors import printable
from numasched.stores import Store

_ACTIONS = {"disable": Store.disable_host, "enable": Store.enable_host, "remove": Store.remove_host}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        choices=_ACTIONS,
        help="disable: place no more guests there; enable: undo that; remove: take an empty host away",
    )
    parser.add_argument("host", metavar="HOST", help="the name of the host")
    options.add_store(parser)
    options.add_config(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> int:
    _ACTIONS[args.action](options.store_of(args), args.host)
    state = f"{args.action}d"
    print_result(
        args, {"host": args.host, "state": state}, lambda: f"Host {printable(args.host)} is {state}."
    )
    return DONE
