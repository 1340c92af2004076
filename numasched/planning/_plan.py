"""Moves, plans, and the document that holds one."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

import attrs

from numasched.errors import InvalidInput, refuse, under
from numasched.formats import dump
from numasched.formats._internal import Source, fields, load_document, register
from numasched.model import Allocation, Host, Operation, Reason, Request, Role
from numasched.scheduler._internal import DryRun, PreparedRequest

#: A callback that gets how much of a long run is done, and how much there is in all.
Progress = Callable[[int, int], None]


def no_progress(done: int, total: int) -> None:
    """Ignore progress, for a caller who gave no callback."""


_MAX_MOVES = 10_000_000  # more than a file of the largest size has room for

#: The operations that take a guest, as it is, to another host. The gentlest comes first.
RELOCATIONS = (Operation.LIVE_MIGRATE, Operation.MIGRATE, Operation.EVACUATE)


class Relocation(Protocol):
    """A `Move`, or a search's own record of one."""

    @property
    def instance(self) -> str: ...
    @property
    def destination(self) -> str: ...
    @property
    def group(self) -> str | None: ...


@attrs.frozen
class Move:
    """One step of a plan: take ``instance`` from the host ``source`` to the host ``destination``.

    ``fingerprint`` is a digest of the allocations on both hosts just before the step, and of the guest's
    allocation after it. It lets `apply_plan` notice any change. A move without one is made if it still fits.
    Consecutive moves with the same ``group`` take that affinity group elsewhere, and are claimed together.
    """

    instance: str
    source: str
    destination: str
    operation: Operation = attrs.field(default=Operation.LIVE_MIGRATE, converter=Operation)
    fingerprint: str | None = None
    group: str | None = attrs.field(default=None, kw_only=True)


@register(Move)
def _dump_move(move: Move) -> dict[str, Any]:
    """Leave out an empty ``group``, which release 1.0 would not read."""
    return {key: dump(value) for key, value in attrs.asdict(move).items() if key != "group" or value}


@attrs.frozen
class Outage:
    """One wave of a plan: ``hosts`` are disabled, and the plan's next ``moves`` moves empty them.

    After their maintenance they are enabled, except those that ``stay_disabled``.
    """

    hosts: tuple[str, ...]
    moves: int = 0
    stay_disabled: tuple[str, ...] = ()


@attrs.frozen
class Plan:
    """Moves in an order in which each is valid once those before it have ended.

    ``empties`` names the hosts that are meant to have no guests afterwards. ``outages``, if there are any,
    divide all the moves into waves.
    """

    moves: tuple[Move, ...] = ()
    empties: tuple[str, ...] = ()
    outages: tuple[Outage, ...] = attrs.field(default=(), kw_only=True)


@register(Plan)
def _dump_plan(plan: Plan) -> dict[str, Any]:
    optional = {key: dump(getattr(plan, key)) for key in ("empties", "outages") if getattr(plan, key)}
    return {"version": fields.VERSION, "moves": dump(plan.moves), **optional}


def make_move(run: DryRun, prepared: PreparedRequest, source: str, destination: str) -> Move | None:
    """Make a move in a dry run and return it as a step of a plan, or None if the destination refuses."""
    before = hosts_digest(run.txn.host(source), run.txn.host(destination))
    arrived = run.move_prepared(prepared, destination)
    if isinstance(arrived, Reason):
        return None
    return Move(
        arrived.instance, source, destination, prepared.request.operation, fingerprint_of(before, arrived)
    )


def fingerprint_of(before: str, arrived: Allocation) -> str:
    return f"{before}-{_digest([arrived])}"


def hosts_digest(source: Host, destination: Host, group: str | None = None) -> str:
    """Digest the two hosts of a move, without the open claims of the ``group`` that it moves with."""
    return _digest(
        *[
            [
                held
                for held in host.allocations
                if not (group and held.server_group == group and held.role is Role.DESTINATION)
            ]
            for host in (source, destination)
        ]
    )


def make_gentlest_move(
    run: DryRun, requests: Iterable[Request], source: str, destination: str
) -> Move | None:
    """Make the first of one guest's moves that the destination takes."""
    moves = (make_move(run, run.prepare(request), source, destination) for request in requests)
    return next(filter(None, moves), None)


def starts_from(move: Move, source: Host, destination: Host) -> bool:
    """Whether the move has a fingerprint that matches these hosts before the move."""
    return (move.fingerprint or "").partition("-")[0] == hosts_digest(source, destination, move.group)


def ends_in(move: Move, held: Allocation) -> bool:
    """Whether the move has a fingerprint that matches this allocation after the move."""
    return (move.fingerprint or "").partition("-")[2] == _digest([held])


def _digest(*hosts: Iterable[Allocation]) -> str:
    """Digest only the allocations, since metrics change all the time and a host is disabled to be drained."""
    held = [sorted([_holding(_ByIdentity(held)) for held in allocations]) for allocations in hosts]
    return hashlib.sha256(repr(held).encode(errors="backslashreplace")).hexdigest()[:16]


@attrs.frozen
class _ByIdentity:
    allocation: Allocation = attrs.field(eq=id)


@functools.lru_cache(maxsize=2048)  # consecutive moves mostly share a host
def _holding(key: _ByIdentity) -> str:
    allocation = key.allocation
    cells = [
        (
            c.host_cell,
            list(c.vcpus),
            sorted(c.pins.items()),
            list(c.reserved_cpus),
            c.memory_mb,
            c.page_size_kb,
        )
        for c in allocation.cells
    ]
    devices = sorted(
        (device.address, device.function or device.slice or "", device.start or 0)
        for device in allocation.devices
    )
    # The providers come last and unwrapped, so that the fingerprints of release 1.0 still match.
    providers = sorted((held.name, sorted(held.resources.items())) for held in allocation.providers)
    return repr((allocation.instance, sorted(allocation.resources.items()), cells, devices, *providers))


def _move(**values: Any) -> Move:
    move = Move(**values)
    if move.operation not in RELOCATIONS:
        raise refuse(move.operation, f"must be one of {', '.join(RELOCATIONS)}", key="operation")
    if move.source == move.destination:
        raise refuse(move.destination, "is the source too", key="destination")
    return move


def _plan(**values: Any) -> Plan:
    plan = Plan(**values)
    if plan.outages and (moves := sum(outage.moves for outage in plan.outages)) != len(plan.moves):
        raise InvalidInput(f"have {moves} moves in all, but the plan has {len(plan.moves)}", key="outages")
    return plan


_read_outage = fields.record(
    Outage, {"hosts": fields.names, "moves": fields.amount, "stay_disabled": fields.names}, "hosts"
)
_read_move = fields.record(
    _move,
    {
        "instance": fields.name,
        "source": fields.name,
        "destination": fields.name,
        "operation": fields.choice(Operation),
        "fingerprint": fields.name,
        "group": fields.name,
    },
    *("instance", "source", "destination"),
)
_read_plan = fields.document(
    _plan,
    {
        "moves": fields.list_of(_read_move, _MAX_MOVES, named_by="instance"),
        "empties": fields.names,
        "outages": fields.list_of(_read_outage),
    },
    "moves",
)


def load_plan(source: Source | Plan) -> Plan:
    """Read a plan from a file in JSON or YAML, or from a mapping. A `Plan` is returned as it is.

    It may stand under the key ``plan``, as in what the planning commands print. Raises
    `InvalidInput`, which names the file, the key and the value, if it is malformed.
    """
    if isinstance(source, Plan):
        return source
    return load_document(source, _plan_in, large=True)


def _plan_in(data: Any) -> Plan:
    if not isinstance(data, Mapping) or "plan" not in data:
        return _read_plan(data)
    if data["plan"] is None:
        raise InvalidInput("is empty: the command that wrote this found no plan", key="plan")
    try:
        return _read_plan(data["plan"])
    except InvalidInput as error:
        raise under("plan", error) from None
