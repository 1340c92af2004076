"""Finding the hosts that have not reported within ``[numasched] host_timeout``."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta

from numasched.stores._backend import Status


class Liveness:
    """Tracks when each host last reported. A report costs the same however large the fleet is."""

    def __init__(self, timeout: timedelta, statuses: Mapping[str, Status]) -> None:
        self._timeout = timeout
        self._reported_at: dict[str, datetime] = {}
        #: A heap with one entry for each host that is not silent. Its time may be that of an earlier report.
        self._queue: list[tuple[datetime, str]] = []
        self.silent: set[str] = set()
        for name, status in statuses.items():
            self.note(name, status)

    def note(self, name: str, status: Status) -> None:
        """Record a host's latest status. A silent host is back, until `newly_silent` finds otherwise."""
        assert status.reported_at is not None
        if name in self.silent or name not in self._reported_at:
            heapq.heappush(self._queue, (status.reported_at, name))
            self.silent.discard(name)
        self._reported_at[name] = status.reported_at

    def newly_silent(self, now: datetime) -> Iterator[str]:
        deadline = now - self._timeout
        while self._queue and self._queue[0][0] < deadline:
            _, name = heapq.heappop(self._queue)
            if self._reported_at[name] < deadline:
                self.silent.add(name)
                yield name
            else:
                heapq.heappush(self._queue, (self._reported_at[name], name))
