"""The ``numasched reservation`` command."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from numasched.cli import _options as options
from numasched.cli._output import DONE, REFUSED, print_result, table
from numasched.errors import InvalidRequest, did_you_mean, printable
from numasched.formats import dump
from numasched.formats._internal import counted
from numasched.scheduler import ReservationStatus, Scheduler, SlotStatus


def add_arguments(parser: argparse.ArgumentParser) -> None:
    make, listing, repair, end = options.add_actions(
        parser,
        {
            "make": "place and hold slots for guests of one request, all or none; it is safe to repeat",
            "list": "list the reservations, or the slots of one",
            "repair": "place again the unused slots that have failed; the status is 1 if any still has",
            "end": "free the unused slots; guests stay, and an unknown name is no error",
        },
    )
    for action in (make, repair, end):
        action.add_argument("name", metavar="NAME", help="the reservation")
        options.add_store(action)
    listing.add_argument("name", metavar="NAME", nargs="?", help="list the slots of this reservation")
    options.add_fleet_or_store(listing)
    options.add_request(make)
    make.add_argument("--count", metavar="N", type=int, help="default: the request's number of instances")
    make.add_argument("--expires-at", metavar="TIME", help="such as 2031-01-31T12:00:00Z; default: never")
    for action in (make, listing, repair, end):
        options.add_config(action)
        options.add_format(action)


def run(args: argparse.Namespace) -> int:
    request = options.request_of(args) if args.action == "make" else None
    scheduler = Scheduler(options.fleet_or_store_of(args), options.config_of(args))
    if args.action == "end":
        ended = scheduler.unreserve(args.name)
        words = "has ended" if ended else "does not exist"
        print_result(
            args, {"reservation": args.name, "ended": ended}, lambda: printable(f"{args.name} {words}.")
        )
        return DONE
    if args.name is None:
        statuses = scheduler.reservations()
        print_result(args, statuses, lambda: _overview(statuses))
        return DONE
    if request is not None:
        scheduler.reserve(args.name, request, args.count, args.expires_at)
    repairs = args.action == "repair"
    status = scheduler.repair_reservation(args.name) if repairs else _status(scheduler, args.name)
    print_result(args, status, lambda: _details(status))
    return REFUSED if repairs and _failed(status) else DONE


def _status(scheduler: Scheduler, name: str) -> ReservationStatus:
    known = {status.name: status for status in scheduler.reservations()}
    if name not in known:
        hint = did_you_mean(name, known) or "it may have expired or been ended"
        raise InvalidRequest("no reservation has this name", key="reservation", value=name, hint=hint)
    return known[name]


def _in_use(status: ReservationStatus) -> int:
    return sum(slot.instance is not None for slot in status.slots)


def _failed(status: ReservationStatus) -> int:
    """Count the slots that are neither available nor in use, those that are missing included."""
    return max(status.count - status.available - _in_use(status), 0)


def _overview(statuses: Sequence[ReservationStatus]) -> str:
    header = ("reservation", "project", "flavor", "slots", "in use", "available", "failed", "expires")
    rows = [
        (
            *(status.name, status.project_id or "-", status.flavor or "-"),
            *(status.count, _in_use(status), status.available, _failed(status)),
            dump(status.expires_at) or "never",
        )
        for status in statuses
    ]
    return table(header, rows) if rows else "There are no reservations."


def _details(status: ReservationStatus) -> str:
    until = f" until {dump(status.expires_at)}" if status.expires_at else ""
    head = f"{status.name} has {status.available} of {counted(status.count, 'slot')} available{until}."
    rows = [(slot.name, slot.host, _state(slot)) for slot in status.slots]
    return f"{printable(head)}\n\n{table(('slot', 'host', 'state'), rows)}"


def _state(slot: SlotStatus) -> str:
    if slot.instance is None:
        return "available" if slot.fault is None else f"failed: {slot.fault}"
    return f"used by {slot.instance}" + ("" if slot.fault is None else f", but {slot.fault}")
