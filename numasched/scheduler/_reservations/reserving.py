"""Making a reservation, placing its failed slots again, and ending it."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime

import attrs

from numasched.errors import InvalidRequest
from numasched.formats import dump
from numasched.formats._internal import fields
from numasched.hardware._internal import has_expired, slot_fault, without_reservations
from numasched.model import Request, Reservation
from numasched.model._internal import BOOTS, MAX_INSTANCES, MAX_NAME_LENGTH, copy_request
from numasched.scheduler._claims import Schedule
from numasched.scheduler._commits import Call
from numasched.scheduler._cycle import Outcome
from numasched.scheduler._domain_room import has_affinity
from numasched.scheduler._lifecycle.moves import same_guest
from numasched.scheduler._pipeline import Pipeline
from numasched.scheduler._reservations.boots import unknown_reservation
from numasched.scheduler._reservations.listing import ReservationStatus, slots_of, status_of
from numasched.scheduler._reservations.slots import as_slot, free_name
from numasched.scheduler._results import Selection
from numasched.stores._internal import Transaction, Vetoed

_MAX_NAME_LENGTH = MAX_NAME_LENGTH - 32  # the names of its slots are longer


def read_name(name: str) -> str:
    return fields.argument("reservation", name, fields.name, InvalidRequest)


def new_reservation(
    name: str, request: Request, count: int | None, expires_at: datetime | str | None
) -> Reservation:
    """Check the arguments of `Scheduler.reserve`. The request still has the hosts that the call names."""
    name = read_name(name)
    if len(name) > _MAX_NAME_LENGTH:
        raise InvalidRequest(
            f"must have at most {_MAX_NAME_LENGTH} characters", key="reservation", value=name
        )
    if request.operation not in BOOTS:
        raise InvalidRequest("a reservation is for new guests", key="operation", value=request.operation)
    if request.preempt:
        raise InvalidRequest("a reservation takes only room that is free", key="preempt", value=True)
    if request.reservation not in (None, name):
        raise InvalidRequest(
            f"is not {name}, which is being made", key="reservation", value=request.reservation
        )
    if count is None:
        count = len(request.instances) or request.num_instances
    if expires_at is not None:
        expires_at = fields.argument("expires_at", expires_at, fields.moment, InvalidRequest)
    return Reservation(
        name=name,
        count=fields.argument("count", count, fields.integer(1, MAX_INSTANCES), InvalidRequest),
        expires_at=expires_at,
        request=copy_request(
            request, instance=None, instances=(), num_instances=1, request_id=None, reservation=None
        ),
    )


def scope_of(name: str) -> str:
    """Return the scope that makes calls about one reservation take turns."""
    return f"reservation {name}"


class _SlotPlacer:
    """Places slots with the calls that place guests, which remember their vetoes between attempts."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._calls: dict[Request, Schedule] = {}

    def place(
        self, txn: Transaction, reservation: Reservation, request: Request, names: Sequence[str]
    ) -> Outcome:
        request = copy_request(request, instances=tuple(names))
        call = self._calls.setdefault(request, Schedule(self._pipeline, request, names))
        outcome = call.decide(txn)
        for host, held in [txn.holdings(selection.instance)[0] for selection in outcome.selections]:
            txn.replace(host, held, as_slot(held, reservation))
        return outcome

    def on_veto(self, veto: Vetoed) -> None:
        if not self._calls:
            raise veto
        for call in self._calls.values():
            call.on_veto(veto)

    def repair(self, txn: Transaction, reservation: Reservation, request: Request) -> None:
        """Place the unused slots that have failed or are missing: all together, or else those that fit.

        If an affinity group's sound slots hold the others back, and none is in use, they all move.
        """
        slots, view = slots_of(txn.view, reservation.name), txn.view
        failed = [
            slot
            for slot, ends in slots.items()
            if all(
                held.is_unused_slot and slot_fault(held, view.hosts[host]) is not None for host, held in ends
            )
        ]
        down = {host for slot in failed for host, _ in slots[slot] if not view.hosts[host].up}
        request = copy_request(request, ignore_hosts=(*request.ignore_hosts, *sorted(down)))
        missing = [name for name in _slot_names(reservation) if name not in slots]
        wanted = failed + [free_name(txn, name) for name in missing[: max(reservation.count - len(slots), 0)]]
        if not wanted or self._replace(txn, reservation, request, wanted):
            return
        sound = sorted(slots.keys() - set(failed))
        idle = all(held.is_unused_slot and held.role is None for name in sound for _, held in slots[name])
        can_follow = sound and idle and has_affinity(request)
        if not (can_follow and self._replace(txn, reservation, request, wanted + sound)) and len(wanted) > 1:
            for name in wanted:
                self._replace(txn, reservation, request, [name])

    def _replace(
        self, txn: Transaction, reservation: Reservation, request: Request, names: list[str]
    ) -> bool:
        fork = txn.fork()
        for host, held in [holding for name in names for holding in fork.holdings(name)]:
            fork.remove(host, held)
        if placed := bool(self.place(fork, reservation, request, names).selections):
            txn.adopt(fork)
        return placed


def _slot_names(reservation: Reservation) -> list[str]:
    return [f"{reservation.name}/slot-{number}" for number in range(1, reservation.count + 1)]


class Reserve(Call[Outcome]):
    """Places a reservation's slots, all or none. A repeat repairs them instead."""

    def __init__(self, pipeline: Pipeline, wanted: Reservation) -> None:
        self._pipeline, self._wanted, self._placer = pipeline, wanted, _SlotPlacer(pipeline)
        self.instances = (scope_of(wanted.name),)
        #: The names under which the latest attempt placed the slots.
        self.slots: list[str] = []

    def decide(self, txn: Transaction) -> Outcome:
        request, name, fork = self._wanted.request, self._wanted.name, txn.fork()
        if has_expired(txn.snapshot.now() or datetime.now(UTC), self._wanted):
            raise InvalidRequest("is in the past", key="expires_at", value=dump(self._wanted.expires_at))
        wanted = attrs.evolve(
            self._wanted, request=self._pipeline.preparer.prepare(request, None, fork.view).stored
        )
        fork.guard(self.instances)
        if existing := fork.view.slots.reservation(name):
            _check_repeat(existing, wanted)
            for slot in slots_of(fork.view, name):
                fork.snapshot.check_claims(slot)
            self._placer.repair(fork, existing, request)
        else:
            self.slots = [free_name(fork, slot) for slot in _slot_names(wanted)]
            outcome = self._placer.place(fork, wanted, request, self.slots)
            if not outcome.selections:
                return outcome
        txn.adopt(fork)
        ends = [ends[0] for ends in slots_of(txn.view, name).values()]
        return Outcome([Selection(held.instance, host, 0.0, held) for host, held in ends])

    def on_veto(self, veto: Vetoed) -> None:
        self._placer.on_veto(veto)


def _check_repeat(existing: Reservation, wanted: Reservation) -> None:
    same = {
        "request": same_guest(existing.request, wanted.request),
        "count": existing.count == wanted.count,
        "expiry": existing.expires_at == wanted.expires_at,
    }
    if other := [part for part, is_same in same.items() if not is_same]:
        problem = f"exists already, with another {' and '.join(other)}"
        raise InvalidRequest(
            problem, key="reservation", value=wanted.name, hint="end it, or choose another name"
        )


class Repair(Call[ReservationStatus]):
    def __init__(self, pipeline: Pipeline, name: str) -> None:
        self._name, self._placer = name, _SlotPlacer(pipeline)
        self.instances = (scope_of(name),)

    def decide(self, txn: Transaction) -> ReservationStatus:
        reservation = txn.view.slots.reservation(self._name)
        if reservation is None:
            raise unknown_reservation(self._name, txn.view)
        txn.guard(self.instances)
        self._placer.repair(txn, reservation, reservation.request)
        return status_of(txn.view, self._name)

    def on_veto(self, veto: Vetoed) -> None:
        self._placer.on_veto(veto)


class Unreserve(Call[bool]):
    def __init__(self, name: str) -> None:
        self._name = name
        self.instances = (scope_of(name),)

    def decide(self, txn: Transaction) -> bool:
        hosts = list(txn.view.slots.hosts.get(self._name, ()))
        for host in hosts:
            txn.put(without_reservations(txn.host(host), lambda reservation: reservation.name == self._name))
        if hosts:
            txn.guard(self.instances)
        return bool(hosts)
