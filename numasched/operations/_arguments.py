"""Checks of the arguments that several operations take."""

from __future__ import annotations

from numasched.errors import InvalidInput
from numasched.stores import Store
from numasched.stores._internal import Backend, backend_of


def checked_backend(store: Store) -> Backend:
    """Return the store's backend, or raise `InvalidInput` if the argument is not a store."""
    if not isinstance(store, Store):
        raise InvalidInput(f"must be what open_store returns, not a {type(store).__name__}", key="store")
    return backend_of(store)
