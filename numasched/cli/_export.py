"""``numasched export``"""

from __future__ import annotations

import argparse

from numasched.cli import _options as options
from numasched.cli._output import DONE, deliver
from numasched.formats import dump
from numasched.formats._layout import to_json, to_yaml


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_store(parser)
    options.add_output(parser)
    options.add_format(parser, default="yaml")


def run(args: argparse.Namespace) -> int:
    document = dump(options.store_of(args).export_fleet())
    deliver(args, to_json(document) if args.format == "json" else to_yaml(document))
    return DONE
