"""Changing one host beside other writers."""

from __future__ import annotations

from collections.abc import Callable

from numasched.formats._internal import fields
from numasched.model import Host
from numasched.model._internal import unknown_host
from numasched.stores._backend import Backend, StoredHost
from numasched.stores._transaction import Transaction, transact


def existing_host(backend: Backend, name: str) -> StoredHost:
    """Read a host. Raises `InvalidFleet`, with the likely spelling, if there is none."""
    stored = backend.read_host(name)
    if stored is None:
        raise unknown_host(name, backend.host_names())
    return stored


def edit_host(backend: Backend, name: str, edit: Callable[[Host], Host]) -> Host:
    """Store ``edit(host)`` and return it. After a conflict it starts again from the newer host."""
    name = fields.name_argument("host", name)

    def attempt(txn: Transaction) -> Host:
        txn.host(name)
        txn.free_expired()
        after = edit(txn.host(name))
        txn.put(after)
        txn.commit()
        return after

    return transact(backend, attempt)
