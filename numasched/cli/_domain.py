"""The ``numasched domain`` command."""

from __future__ import annotations

import argparse

from numasched.cli import _options as options
from numasched.cli._output import DONE, write_document
from numasched.errors import InvalidRequest, did_you_mean
from numasched.formats import domain_xml
from numasched.model import Allocation, Fleet, Host, Role


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("instance", metavar="INSTANCE", help="an instance that holds an allocation")
    options.add_fleet_or_store(parser)
    parser.add_argument(
        "--machine",
        help="q35 (the default), i440fx, virt (the default on Arm), or a version such as pc-q35-8.2",
    )
    parser.add_argument(
        "--source",
        action="store_true",
        help="during a move, print the source's domain, not the destination's",
    )
    options.add_output(parser)


def run(args: argparse.Namespace) -> int:
    other_end = Role.DESTINATION if args.source else Role.SOURCE
    holdings = _holdings(options.fleet_of(args), args.instance)
    allocation, host = min(holdings, key=lambda holding: holding[0].role is other_end)
    if allocation.waits_for:  # its pins and devices are still in use
        problem = f"may not start until these are released: {', '.join(allocation.waits_for)}"
        raise InvalidRequest(problem, key="instance", value=args.instance)
    if allocation.is_unused_slot:
        raise InvalidRequest("is an unused slot, not a guest", key="instance", value=args.instance)
    chosen = {} if args.machine is None else {"machine": args.machine}
    write_document(args, domain_xml(allocation, host, **chosen))
    return DONE


def _holdings(fleet: Fleet, instance: str) -> list[tuple[Allocation, Host]]:
    everything = [(allocation, host) for host in fleet.hosts for allocation in host.allocations]
    if found := [(allocation, host) for allocation, host in everything if allocation.instance == instance]:
        return found
    hint = did_you_mean(instance, (allocation.instance for allocation, _ in everything))
    raise InvalidRequest("holds nothing on any host", key="instance", value=instance, hint=hint)
