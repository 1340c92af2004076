"""A store's connections, one for each kind of work, so that one kind never queues behind another."""

from __future__ import annotations

from numasched.stores._backend import Write
from numasched.stores._sql.connection import StoreConnection


class ConnectionSet:
    """A connection for reads, and others for claims, changes of hosts and statuses. Each opens on first use.

    A thread that is in a transaction stays on that connection, and so sees its own writes.
    """

    def __init__(self, opened: StoreConnection) -> None:
        #: The change feed is always read here, because its cursors are valid in one session only.
        self.reads = opened
        self._claims = opened.sibling()
        side_by_side = opened.has_row_locks
        self._hosts = opened.sibling() if side_by_side else self._claims
        self._statuses = opened.sibling() if side_by_side else self._claims
        self._all = tuple(dict.fromkeys([self._claims, self._hosts, self._statuses, opened]))
        self.are_separate = len(self._all) > 1

    def own(self) -> StoreConnection | None:
        """The connection on which this thread has a transaction."""
        for connection in self._all:
            if connection.is_own_transaction():
                return connection
        return None

    def for_write(self, write: Write | None = None) -> StoreConnection:
        """The connection for this write, or without one for an exclusive transaction."""
        if own := self.own():
            return own
        if write is None:
            return self._claims
        if write.statuses and not write.hosts:
            return self._statuses
        claims = any(change.generation and (change.added or change.removed) for change in write.hosts)
        return self._claims if claims and not write.statuses else self._hosts

    def close(self) -> None:
        for connection in self._all:
            connection.close()
