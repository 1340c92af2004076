"""Making a plan's moves on a copy of the fleet."""

from __future__ import annotations

import attrs

from numasched.model import Operation, Request
from numasched.planning._plan import Move, fingerprint_of
from numasched.scheduler import Scheduler


def request_for(move: Move) -> Request:
    return Request(instance=move.instance, operation=move.operation, force_hosts=(move.destination,))


def is_allowed(copy: Scheduler, request: Request, destination: str) -> bool:
    """Whether every filter, with the whole fleet in view, lets this move go there."""
    return any(ranked.host == destination for ranked in copy.rank(request))


def rehearse(
    copy: Scheduler,
    instance: str,
    source: str,
    destination: str,
    operation: Operation = Operation.LIVE_MIGRATE,
) -> Move:
    """Make and confirm one move on a scheduler from ``copy_of``, and return it as a step of a plan.

    Naming the destination skips the configured filters, so ask them first. Raises `NoValidHost`.
    """
    move = Move(instance, source, destination, operation)
    before = copy.store.host(source), copy.store.host(destination)
    (selection,) = copy.schedule(request_for(move))
    copy.confirm(instance)
    return attrs.evolve(move, fingerprint=fingerprint_of(*before, selection.allocation))
