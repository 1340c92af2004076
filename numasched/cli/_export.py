"""The ``numasched export`` command."""

from __future__ import annotations

import argparse

from numasched.cli import _options as options
from numasched.cli._output import DONE, write_fleet


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_store(parser)
    options.add_output(parser)
    options.add_format(parser, default="yaml")


def run(args: argparse.Namespace) -> int:
    write_fleet(args, options.store_of(args).export_fleet())
    return DONE
