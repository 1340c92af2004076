"""Options that several subcommands share, and loading the files and stores that they name."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import attrs

import numasched  # its Scheduler is loaded on first use, which spares the commands that need none
from numasched.cli._output import STANDARD_INPUT
from numasched.conf import Config, load_config
from numasched.errors import InvalidRequest, warn
from numasched.formats import dump, load_flavor, load_fleet, load_image, load_request
from numasched.formats._internal import load_requests, read_request_shape
from numasched.hardware._internal import fleet_without_expired
from numasched.model import Fleet, Request
from numasched.stores import Store, open_store

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_STORE_HELP = "a store: sqlite:///FILE or postgresql://..."


def add_input_file(parser: argparse._ActionsContainer, name: str, help: str, **keys: Any) -> None:
    """Add an argument that names a file to read, or ``-`` for standard input."""
    keys.setdefault("metavar", "FILE")
    parser.add_argument(name, help=help, type=lambda file: STANDARD_INPUT if file == "-" else file, **keys)


def add_actions(parser: argparse.ArgumentParser, purposes: dict[str, str]) -> list[argparse.ArgumentParser]:
    """Add a subparser for each action of a command, such as ``upgrade status``."""
    add = parser.add_subparsers(dest="action", required=True).add_parser
    return [add(name, help=text, description=text, allow_abbrev=False) for name, text in purposes.items()]


def duration(text: str) -> timedelta:
    match = re.fullmatch(r"([0-9]{1,8})([smhd])", "0s" if text == "0" else text)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number with s, m, h or d, such as 30m")
    return timedelta(seconds=int(match[1]) * _SECONDS[match[2]])


def add_fleet_or_store(parser: argparse.ArgumentParser, required: bool = True) -> None:
    source = parser.add_mutually_exclusive_group(required=required)
    add_input_file(source, "--fleet", "a fleet document, which is never written to")
    source.add_argument("--store", metavar="URL", help=_STORE_HELP)


def add_store(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--store", metavar="URL", required=True, help=_STORE_HELP)


def add_config(parser: argparse.ArgumentParser) -> None:
    add_input_file(
        parser,
        "--config-file",
        "a nova.conf, or a directory of them; repeat it to add more, of which the later win",
        action="append",
    )


def add_request(parser: argparse.ArgumentParser, several: bool = False) -> None:
    or_gang = ", or a list of requests to place together" if several else ""
    add_input_file(parser, "--request", f"a request document{or_gang}")
    add_input_file(parser, "--flavor", "the request's flavor, as openstack flavor show -f json prints it")
    add_input_file(parser, "--image", "the request's image, as openstack image show -f json prints it")


def add_request_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--reservation", metavar="NAME", help="take a slot of this reservation")
    parser.add_argument("--priority", metavar="N", type=int, help="default: the request's, or 0")
    parser.add_argument(
        "--preemptible", action="store_true", default=None, help="let a higher priority take its place"
    )
    parser.add_argument(
        "--preempt", action="store_true", default=None, help="if it fits nowhere, choose victims to release"
    )


def add_format(parser: argparse.ArgumentParser, default: str = "text") -> None:
    parser.add_argument("--format", choices=[default, "json"], default=default, help=f"default: {default}")


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="replace this file, whole or not at all, instead of printing"
    )


def config_of(args: argparse.Namespace) -> Config:
    """Load the configuration. It is read only once, since it may come from a pipe."""
    if "loaded_config" not in args:
        args.loaded_config = read_config(getattr(args, "config_file", None))
    return load_config(args.loaded_config)


def read_config(files: list[str] | None) -> Config:
    conf = load_config(files)
    for file in conf.files:
        if os.path.isfile(file) and not os.path.getsize(file):  # what a failed copy leaves
            warn(f"{file} is empty, so it sets no option")
    read_from = {os.path.dirname(os.path.abspath(file)) for file in conf.files}
    for folder in filter(os.path.isdir, files or ()):
        if os.path.abspath(folder) not in read_from:
            warn(f"{folder} has no *.conf file, so it sets no option")
    return conf


def store_of(args: argparse.Namespace, create: bool = False, mirrored: bool = False) -> Store:
    """Open the store until the command ends. It is mirrored to Placement if the configuration says so."""
    opened: contextlib.ExitStack = args.opened
    conf = config_of(args)
    if not (mirrored or conf.numasched.mirror_to_placement):
        return opened.enter_context(open_store(args.store, create=create))
    from numasched.openstack import MirroredStore, Placement

    placement = Placement.from_config(conf)  # first, so that a bad option leaves no empty store behind
    return MirroredStore(opened.enter_context(open_store(args.store, create=create)), placement, conf)


def fleet_or_store_of(args: argparse.Namespace) -> Fleet | Store:
    if args.store is not None:
        return store_of(args)
    return fleet_without_expired(load_fleet(args.fleet, conf=config_of(args)), datetime.now(UTC))


def fleet_of(args: argparse.Namespace) -> Fleet:
    source = fleet_or_store_of(args)
    return source if isinstance(source, Fleet) else source.export_fleet()


def with_silent_hosts_down(source: Fleet | Store, conf: Config) -> Fleet:
    """Return the fleet as a scheduler sees it now. An export does not say when each host last reported."""
    if isinstance(source, Fleet):
        return source
    if timeout := conf.numasched.host_timeout:
        return numasched.Scheduler(source, {"numasched": {"host_timeout": timeout}}).fleet
    return source.export_fleet()


def scheduler_on_copy(source: Fleet | Store, conf: Config) -> numasched.Scheduler:
    """Return a scheduler on a copy of the fleet. No host reports to the copy, so none times out in it."""
    fleet = with_silent_hosts_down(source, conf)
    return numasched.Scheduler(fleet, conf.with_overrides({"numasched": {"host_timeout": 0}}))


def request_of(args: argparse.Namespace) -> Request:
    if args.request is None and args.flavor is None:
        raise InvalidRequest("is required, unless --flavor is given", key="--request")
    if args.flavor is None and args.image is None:
        return load_request(args.request)
    request = unchecked_request_of(args)
    with errors_name_request_files(args):
        return load_request(dump(request))


def requests_of(args: argparse.Namespace) -> Sequence[Request]:
    """Return the one request, or those of a file that has several."""
    if args.request is None or args.flavor is not None or args.image is not None:
        return [request_of(args)]
    return load_requests(args.request)


def requests_with_flags(args: argparse.Namespace) -> Sequence[Request]:
    """Return the requests, with the keys that flags give in place of their own."""
    keys = ("request_id", "reservation", "priority", "preemptible", "preempt")
    flags = {key: value for key in keys if (value := getattr(args, key, None)) is not None}
    requests = requests_of(args)
    return [load_request({**dump(request), **flags}) for request in requests] if flags else requests


def unchecked_request_of(args: argparse.Namespace) -> Request:
    """Combine ``--request``, ``--flavor`` and ``--image``. The result may lack a flavor."""
    request = Request() if args.request is None else read_request_shape(args.request)
    flavor = request.flavor if args.flavor is None else load_flavor(args.flavor)
    image = request.image if args.image is None else load_image(args.image)
    return attrs.evolve(request, flavor=flavor, image=image)


@contextlib.contextmanager
def errors_name_request_files(args: argparse.Namespace) -> Iterator[None]:
    """Add the request's file names to errors that show up only against the configuration or the fleet."""
    try:
        yield
    except InvalidRequest as error:
        raise error.in_file(", ".join(filter(None, [args.request, args.flavor, args.image]))) from None
