"""Which guests a plan may move: those that the scheduler would, unless the caller names them."""

from __future__ import annotations

from collections.abc import Collection
from typing import Literal

from numasched.conf import Config
from numasched.errors import InvalidFleet, did_you_mean
from numasched.fleet._internal import FleetView
from numasched.formats._internal import fields
from numasched.model import Allocation, Code, Host, Operation, Reason
from numasched.scheduler._internal import obstacle_to

NAMED = Code("named-immovable", "it was named as immovable")
MOVING = Code("already-moving", "it is in the middle of a move")


def can_move(
    allocation: Allocation,
    host: Host,
    conf: Config,
    immovable: Collection[str] = (),
    operation: Operation = Operation.LIVE_MIGRATE,
) -> Literal[True] | Reason:
    """Return True, or the falsy reason why the guest must stay."""
    if allocation.instance in immovable:
        return Reason(NAMED)
    if allocation.role is not None:
        return Reason(MOVING)
    obstacle = obstacle_to(operation, allocation, host, conf)
    return True if obstacle is None else obstacle


def immovable_among(view: FleetView, names: Collection[str]) -> frozenset[str]:
    """Check that the names exist, since a typo would move the guest that was meant to stay."""
    wanted = frozenset(fields.names_argument("immovable", names))
    known = {held.instance for host in view.hosts.values() for held in host.allocations} if wanted else set()
    for name in sorted(wanted - known):
        raise InvalidFleet(
            "no guest has this name", key="immovable", value=name, hint=did_you_mean(name, known)
        )
    return wanted
