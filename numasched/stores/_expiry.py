"""Expired slots stay in a store until a write takes them along. Until then every reader leaves them out."""

from __future__ import annotations

from datetime import UTC, datetime

from numasched.hardware._internal import without_expired
from numasched.stores._backend import Backend, nothing_known
from numasched.stores._snapshot import commit
from numasched.stores._transaction import retry, write_of


def store_time(backend: Backend) -> datetime:
    """Return the time by the store's clock, or by this process's if the store has none."""
    return backend.now() or datetime.now(UTC)


def delete_expired(backend: Backend) -> None:
    """Delete every expired slot now. This reads the whole store."""

    def attempt() -> None:
        hosts, now = backend.changes(None, nothing_known).hosts.values(), store_time(backend)
        changed = [
            (old, new) for old in hosts if old and (new := without_expired(old.host, now)) is not old.host
        ]
        if changed:
            commit(backend, write_of(changed))

    retry(backend, attempt)
