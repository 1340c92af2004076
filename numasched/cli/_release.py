"""The ``numasched release`` command."""

from __future__ import annotations

import argparse

from numasched.cli import _options as options
from numasched.cli._output import DONE, print_result
from numasched.errors import printable
from numasched.scheduler._internal import end_claim
from numasched.stores import Store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "instances", metavar="INSTANCE", nargs="+", help="an instance; it is no error if it has no claim"
    )
    options.add_store(parser)
    parser.add_argument(
        "--request-id",
        metavar="ID",
        help="release only if this is the id of the instance's boot, or of a move since",
    )
    options.add_config(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> int:
    return release(args, options.store_of(args), args.instances)


def release(args: argparse.Namespace, store: Store, instances: list[str]) -> int:
    released = {
        instance: end_claim(store, "released", instance, args.request_id)
        for instance in dict.fromkeys(instances)
    }
    nothing = "holds nothing" if args.request_id is None else f"holds nothing for request {args.request_id}"
    lines = (f"{name} {'is released' if held else nothing}." for name, held in released.items())
    result = [{"instance": name, "released": held} for name, held in released.items()]
    print_result(args, result, lambda: "\n".join(map(printable, lines)))
    return DONE
