"""The ``numasched show`` command."""

from __future__ import annotations

import argparse
import codecs
import os
import sys

from rich.console import Console

from numasched.cli import _options as options
from numasched.cli._output import DONE, print_result
from numasched.errors import InvalidFleet, some_of
from numasched.formats import host_picture, host_text
from numasched.model import Host


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("host", metavar="HOST", nargs="?", help="the host; a fleet of one needs no name")
    options.add_fleet_or_store(parser)
    options.add_config(parser)
    options.add_format(parser)
    parser.add_argument("--width", metavar="N", type=int, help="in columns; default: the terminal's, or 80")
    parser.add_argument(
        "--color",
        choices=["auto", "always", "never"],
        default="auto",
        help="default: auto, which is on a terminal unless NO_COLOR is set",
    )


def run(args: argparse.Namespace) -> int:
    host, conf = _host(args), options.config_of(args)
    if args.format == "json":
        print_result(args, host_picture(host, conf), str)
        return DONE
    console = Console()
    in_color = bool(console.color_system) and not console.no_color
    picture = host_text(
        host,
        conf,
        width=args.width or console.width,
        color=args.color == "always" or (args.color == "auto" and in_color),
        ascii_only=codecs.lookup(sys.stdout.encoding or "utf-8").name != "utf-8" or _in_ascii_locale(),
    )
    sys.stdout.write(picture)
    return DONE


def _in_ascii_locale() -> bool:
    """In the C locale Python writes UTF-8 all the same, which the terminal may not draw."""
    return (os.environ.get("LC_ALL") or os.environ.get("LANG")) in ("C", "POSIX")


def _host(args: argparse.Namespace) -> Host:
    source, conf = options.fleet_or_store_of(args), options.config_of(args)
    if args.host is not None:
        if conf.numasched.host_timeout:  # otherwise only this host is read
            source = options.with_silent_hosts_down(source, conf)
        return source.host(args.host)
    hosts = options.with_silent_hosts_down(source, conf).hosts
    if not hosts:
        raise InvalidFleet("the fleet has no hosts", file=args.fleet)
    if len(hosts) > 1:
        raise InvalidFleet(f"name the host to show: {some_of([host.name for host in hosts])}")
    return hosts[0]
