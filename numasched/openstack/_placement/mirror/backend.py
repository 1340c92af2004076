"""A backend that wraps another, and tells Placement of every write."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Collection, Iterator
from datetime import datetime

import attrs

from numasched.errors import StoreError, StoreUnavailable, warn
from numasched.model import Aggregate, Allocation, DeviceProfile
from numasched.openstack._placement.mirror.marks import Row, State, mark_of, marked, now_of, unmarked
from numasched.openstack._placement.mirror.sync import FOREIGN_PROVIDER, REFUSED, Aligner
from numasched.openstack._placement.mirror.two_phase import Settler
from numasched.openstack._placement.mirror.writes import HostDifference, rewritten
from numasched.openstack._placement.providers import flat_provider
from numasched.stores._internal import Backend, Changes, Known, Members, StoredHost, Write


@attrs.define
class _Remainder:
    """What is left to do once the store has committed."""

    releasing: list[Row] = attrs.Factory(list)
    behind: dict[str, None] = attrs.Factory(dict)  # hosts that Placement has yet to hear of
    settled: list[Row] = attrs.Factory(list)  # of others, to settle again if it rolls back instead


class _ThisThread(threading.local):
    describing = False
    #: Inside an exclusive block, which is a transaction.
    remainder: _Remainder | None = None


class MirrorBackend(Backend):
    """Readers see no marks, so what a writer believes it wrote is what it reads back."""

    def __init__(self, aligner: Aligner) -> None:
        self.label = aligner.backend.label
        self._inner = aligner.backend
        self._remote = aligner.remote
        self._aligner = aligner
        self._settler = Settler(aligner)
        self._thread = _ThisThread()

    def commit(self, write: Write) -> bool:
        differences = []
        for change in write.hosts:
            stored = self._inner.read_host(change.name)
            if change.generation != (stored.generation if stored else 0):
                return False
            differences.append(HostDifference(change, stored, self._remote.flat_uuid(change.name)))
        if unsettled := next((row for each in differences for row in each.unsettled()), None):
            self._settle(unsettled)
            return False
        vetoable = not self._thread.describing
        ours, pending, releasing = rewritten(write, differences, vetoable, lambda: now_of(self._inner))
        if pending:  # or every claim during an outage would leave pins held
            self._remote.client.check()
        if not self._inner.commit(ours) or (pending and not self._settler.claim(pending)):
            return False
        deferred = self._thread.remainder
        remainder = deferred or _Remainder()
        remainder.releasing += releasing
        for each in differences:
            # An audit cannot see the rows of an open transaction, and may take their consumers for orphans.
            if self._is_behind(each, bool(releasing or (pending and not deferred))):
                remainder.behind[each.change.name] = None
        if not deferred:
            self._finish(remainder)
        return True

    def _is_behind(self, difference: HostDifference, rows_are_settled: bool) -> bool:
        stored, after, defaults = difference.stored, difference.change.after, self._aligner.defaults
        if stored is None or after is None or difference.changes_consumers():
            return True
        if not rows_are_settled and (difference.new or difference.gone):
            return True
        changed = difference.change.inventory_changed
        return changed and flat_provider(stored.host, defaults) != flat_provider(after, defaults)

    def _settle(self, row: Row) -> None:
        if self._thread.remainder:
            self._thread.remainder.settled.append(row)
        self._settler.settle(row)

    def _finish(self, remainder: _Remainder) -> None:
        self._settler.release(remainder.releasing)
        try:
            for name in remainder.behind:
                for drift in self._aligner.align(name):
                    if drift.kind in (FOREIGN_PROVIDER, REFUSED):
                        warn(f"the mirror in Placement is incomplete on {drift}")
        except StoreError as error:
            kind = StoreUnavailable if isinstance(error, StoreUnavailable) else StoreError
            raise kind(f"{error}; the store has the change, and a sync will give it to Placement") from None

    @contextlib.contextmanager
    def describing(self) -> Iterator[None]:
        """A block whose writes add allocations that already run, so Placement has no veto."""
        before, self._thread.describing = self._thread.describing, True
        try:
            yield
        finally:
            self._thread.describing = before

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Only a claim, which needs its answer, keeps the other writers waiting for Placement."""
        outer = self._thread.remainder
        remainder = outer or _Remainder()
        try:
            with self._inner.exclusive():
                self._thread.remainder = remainder
                try:
                    yield
                finally:
                    self._thread.remainder = outer
        except Exception:
            for row in self._settler.current(remainder.settled) if outer is None else ():
                if row.mark.state is not State.ACTIVE:
                    self._settler.settle(row)
            raise
        if outer is None:
            self._finish(remainder)

    def holdings(self, instance: str) -> list[tuple[str, Allocation]]:
        """Only what Placement has agreed to, so a repeated call finishes the first one's work here."""
        while True:
            holdings = self._inner.holdings(instance)
            for host, allocation in holdings:
                mark = mark_of(allocation, self._remote.flat_uuid(host))
                if mark and mark.state is not State.ACTIVE:
                    self._settle(Row(host, allocation, mark))
                    break
            else:
                return [(host, marked(allocation, None)) for host, allocation in holdings]

    def changes(self, cursor: object | None, known: Known) -> Changes:
        changes = self._inner.changes(cursor, known)
        return changes._replace(hosts={name: _unmarked(stored) for name, stored in changes.hosts.items()})

    def read_host(self, name: str) -> StoredHost | None:
        return _unmarked(self._inner.read_host(name))

    def host_names(self) -> list[str]:
        return self._inner.host_names()

    def members(self, group: str) -> Members:
        return self._inner.members(group)

    def catalogue(self) -> tuple[tuple[Aggregate, ...], tuple[DeviceProfile, ...]]:
        return self._inner.catalogue()

    def released(self, instances: Collection[str]) -> set[str]:
        return self._inner.released(instances)

    def now(self) -> datetime | None:
        return self._inner.now()

    def close(self) -> None:
        self._inner.close()


def _unmarked(stored: StoredHost | None) -> StoredHost | None:
    return stored and stored._replace(host=unmarked(stored.host))
