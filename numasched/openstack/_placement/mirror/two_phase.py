"""Taking rows from pending to active, and from releasing to gone. Any process may do it, and many at once."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta

import attrs

from numasched.errors import StoreError, StoreUnavailable
from numasched.model import Allocation, Host
from numasched.model._internal import new_instance_id, with_allocations
from numasched.openstack._placement.client import Refusal
from numasched.openstack._placement.mirror.marks import (
    Mark,
    Row,
    Slot,
    State,
    edit_hosts,
    now_of,
    rows_of,
    with_marks,
)
from numasched.openstack._placement.mirror.sync import FOREIGN_PROVIDER, Aligner
from numasched.openstack._placement.providers import counts_of
from numasched.operations._internal import without_functions
from numasched.stores._internal import Vetoed, keeping_only, nothing_known, slot_of

_SENDS = 3  # of a claim that gets no reply
#: How long a pending row is left to its maker. Two who create one consumer at once can undo each other.
HEAD_START = timedelta(seconds=1)
_POLL_S = 0.05


class Settler:
    def __init__(self, aligner: Aligner) -> None:
        self._aligner = aligner
        self._backend = aligner.backend
        self._remote = aligner.remote

    def settle(self, row: Row) -> None:
        """Finish what another call has begun. A claim that Placement refuses is then gone."""
        if row.mark.state is not State.PENDING:
            return self.release([row])
        for _ in range(int(HEAD_START.total_seconds() / _POLL_S)):
            if row.mark.since is None or now_of(self._backend) - row.mark.since >= HEAD_START:
                break
            time.sleep(_POLL_S)
            if [each.mark for each in self.current([row])] != [row.mark]:
                return None
        with contextlib.suppress(Vetoed):
            self.claim(self.batch_of(row))
        return None

    def batch_of(self, row: Row) -> list[Row]:
        if row.mark.batch is None:
            return [row]
        return [each for each in self.all_rows() if each.mark.batch == row.mark.batch]

    def all_rows(self) -> list[Row]:
        everything = self._backend.changes(None, nothing_known).hosts.values()
        return self._rows_in(stored.host for stored in everything if stored)

    def current(self, rows: Sequence[Row]) -> list[Row]:
        """Those of the rows that still exist, as they are now."""
        return self._remark(rows, lambda mark: mark)

    def claim(self, rows: list[Row]) -> bool:
        """Write pending rows to Placement and make them active. False if another has taken them away.

        Raises `Vetoed` once they are gone again, or `StoreUnavailable` while they are still pending.
        """
        try:
            self._send(rows)
        except StoreUnavailable:
            raise
        except StoreError:
            now = self._remark(rows, _withdrawn)
            if any(row.mark.state is State.ACTIVE for row in now):  # another's attempt has succeeded
                return True
            with contextlib.suppress(StoreError):  # there is seldom a consumer, and the audit would find it
                self._delete_consumers(now)
            self._drop(now)
            raise
        now = self._remark(rows, lambda mark: Mark(mark.consumer, mark.provider, State.ACTIVE))
        active = {row.mark.consumer for row in now if row.mark.state is State.ACTIVE}
        self._delete_consumers(row for row in rows if row.mark.consumer not in active)
        return bool(active)

    def _send(self, rows: list[Row]) -> None:
        """If the rows get other consumers on the way, the list is changed to say so."""
        silences, aligned = 0, set()
        for _ in self._remote.attempts("a claim"):
            try:
                return self._remote.write(row.as_consumer() for row in rows)
            except StoreUnavailable:
                if (silences := silences + 1) == _SENDS:
                    raise
            except Refusal as refusal:
                if refusal.is_consumer_race:
                    # Our own write, whose reply was lost; or the remains of one that failed halfway.
                    first = next(row for row in rows if counts_of(row.allocation))
                    if self._remote.has(first.mark.consumer):
                        return None
                    rows[:] = self._remark(rows, self._renewed)
                elif not refusal.is_race:
                    host = next((row for row in rows if row.mark.provider in refusal.detail), rows[0]).host
                    self._rule_out_drift(host, refusal, host in aligned)
                    aligned.add(host)
        return None

    def _rule_out_drift(self, host: str, refusal: Refusal, again: bool) -> None:
        """A refusal counts once the provider is known to be right: it may be stale, or hold an orphan."""
        drifts = self._aligner.align(host)
        for drift in drifts:
            if drift.kind == FOREIGN_PROVIDER:
                raise Vetoed(host, f"in Placement, {drift.problem}")
        if again and not any(drift.repaired for drift in drifts):
            raise Vetoed(host, str(refusal))

    def _renewed(self, mark: Mark) -> Mark:
        return mark._replace(consumer=new_instance_id(), since=now_of(self._backend))

    def withdraw(self, rows: Sequence[Row]) -> list[Row]:
        """Give up those of the rows that are still pending, and return them."""
        withdrawn = [row for row in self._remark(rows, _withdrawn) if row.mark.state is State.WITHDRAWN]
        self.release(withdrawn)
        return withdrawn

    def release(self, rows: Sequence[Row]) -> None:
        self._delete_consumers(rows)
        self._drop(rows)

    def _delete_consumers(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self._remote.release(row.mark.consumer)

    def _rows_in(self, hosts: Iterable[Host]) -> list[Row]:
        return [row for host in hosts for row in rows_of(host, self._remote.flat_uuid(host.name)).values()]

    def _among(self, hosts: Iterable[Host], rows: Sequence[Row]) -> list[Row]:
        consumers = {row.mark.consumer for row in rows}
        return [row for row in self._rows_in(hosts) if row.mark.consumer in consumers]

    def _remark(self, rows: Sequence[Row], change: Callable[[Mark], Mark]) -> list[Row]:
        """Change the marks of those that are still pending, in one write. Returns all that still exist."""
        found: list[Row] = []

        def edit(hosts: dict[str, Host]) -> dict[str, Host]:
            found[:] = [
                row._replace(mark=change(row.mark)) if row.mark.state is State.PENDING else row
                for row in self._among(hosts.values(), rows)
            ]
            marks: dict[str, dict[Slot, Mark]] = {name: {} for name in hosts}
            for row in found:
                marks[row.host][slot_of(row.allocation)] = row.mark
            return {name: with_marks(host, marks[name]) for name, host in hosts.items()}

        edit_hosts(self._backend, [row.host for row in rows], edit)
        return found

    def _drop(self, rows: Sequence[Row]) -> None:
        """Delete the rows. Where one is an end of a move, that ends the move."""
        moving = {row.allocation.instance for row in rows if row.allocation.role}
        other_ends = [name for instance in moving for name, _ in self._backend.holdings(instance)]

        def edit(hosts: dict[str, Host]) -> dict[str, Host]:
            gone = self._among(hosts.values(), rows)
            for row in gone:
                left = [each for each in hosts[row.host].allocations if each is not row.allocation]
                hosts[row.host] = with_allocations(hosts[row.host], tuple(left))
            for instance in {row.allocation.instance for row in gone} & moving:
                for name, host in hosts.items():
                    kept = next((each for each in host.allocations if each.instance == instance), None)
                    hosts[name] = keeping_only(host, instance, kept)
            for row in reversed(gone):
                if row.mark.state is State.WITHDRAWN and row.allocation.reconfigurations:
                    hosts[row.host] = _never_programmed(hosts[row.host], row.allocation)
            return hosts

        edit_hosts(self._backend, [*(row.host for row in rows), *other_ends], edit)


def _withdrawn(mark: Mark) -> Mark:
    return Mark(mark.consumer, mark.provider, State.WITHDRAWN)


def _never_programmed(host: Host, claim: Allocation) -> Host:
    """The host whose devices still hold what a withdrawn claim was to replace."""
    host, heirs = without_functions(host, claim)
    if heirs:  # they do the programming in its place
        return host
    replaced = {change.address: change.replaces for change in claim.reconfigurations}
    devices = []
    for device in host.devices:
        back = [name for name in replaced.get(device.address, ()) if name in device.functions]
        configured = tuple(dict.fromkeys([*back, *device.configured]))
        fits = len(configured) <= device.regions
        devices.append(attrs.evolve(device, configured=configured) if back and fits else device)
    return attrs.evolve(host, devices=tuple(devices))
