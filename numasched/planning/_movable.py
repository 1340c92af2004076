"""Which guests a plan may move: those that the scheduler would, unless the caller names them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Literal

import attrs

from numasched.conf import Config
from numasched.errors import InvalidConfig, InvalidFleet, InvalidRequest, did_you_mean
from numasched.fleet._internal import FleetView
from numasched.formats._internal import fields
from numasched.model import Allocation, Code, Host, Operation, Reason, Request
from numasched.planning._plan import RELOCATIONS
from numasched.scheduler._internal import DryRun, obstacle_to
from numasched.specs._internal import UnknownAlias

NAMED = Code("named-immovable", "it was named as immovable")
MOVING = Code("already-moving", "it is in the middle of a move")


#: The operations that an operator permits: one, or several in any order.
Permitted = Operation | str | Iterable[Operation | str]
LIVE_ONLY = (Operation.LIVE_MIGRATE,)


@attrs.frozen
class Stuck:
    """A guest that would have to stay on its ``host``, and why."""

    instance: str
    host: str
    reason: Reason


def by_host(stuck: Iterable[Stuck]) -> tuple[Stuck, ...]:
    return tuple(sorted(stuck, key=lambda guest: (guest.host, guest.instance)))


def gentlest_first(permitted: Permitted) -> tuple[Operation, ...]:
    is_list = isinstance(permitted, Iterable) and not isinstance(permitted, str)
    given: list[object] = [*permitted] if is_list else [permitted]
    for operation in given or [given]:  # an empty list is itself the wrong value
        if operation not in RELOCATIONS:
            raise InvalidRequest(f"must be one of {', '.join(RELOCATIONS)}", key="operation", value=operation)
    return tuple([operation for operation in RELOCATIONS if operation in given])


def operations_for(
    allocation: Allocation,
    host: Host,
    conf: Config,
    immovable: Collection[str],
    permitted: Sequence[Operation],
) -> tuple[Operation, ...] | Reason:
    """Return the permitted operations that the guest allows, or the falsy reason why it allows none."""
    verdicts = {operation: can_move(allocation, host, conf, immovable, operation) for operation in permitted}
    allowed = tuple([operation for operation, verdict in verdicts.items() if verdict is True])
    return allowed or next(verdict for verdict in reversed(verdicts.values()) if verdict is not True)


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


def check_not_misconfigured(instance: str | None, error: InvalidRequest) -> None:
    """Raise `InvalidConfig` if the guest's stored request fails for want of an alias."""
    if isinstance(error, UnknownAlias):
        problem = f"is used by the guest {instance}, but the configuration does not define it"
        hint = "give the scheduler's configuration, as with --config-file"
        raise InvalidConfig(problem, key="[pci] alias", value=error.value, hint=hint) from None


def check_aliases_of(run: DryRun, stuck: Iterable[Stuck]) -> None:
    """Make sure that guests are not reported as stuck by a plan that was made without their aliases."""
    for guest in stuck:
        if guest.reason.code not in (NAMED, MOVING):
            try:
                run.prepare(Request(instance=guest.instance, operation=Operation.MIGRATE))
            except InvalidRequest as error:
                check_not_misconfigured(guest.instance, error)


def immovable_among(view: FleetView, names: Collection[str]) -> frozenset[str]:
    """Check that the names exist, since a typo would move the guest that was meant to stay."""
    wanted = frozenset(fields.names_argument("immovable", names))
    known = {held.instance for host in view.hosts.values() for held in host.allocations} if wanted else set()
    for name in sorted(wanted - known):
        raise InvalidFleet(
            "no guest has this name", key="immovable", value=name, hint=did_you_mean(name, known)
        )
    return wanted
