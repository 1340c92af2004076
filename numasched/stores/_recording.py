"""Running the caller's own code inside a write's transaction."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from numasched.errors import NumaschedError, StoreError

if TYPE_CHECKING:
    from numasched.stores._backend import Backend


class RecordFailed(NumaschedError):
    """Carries the caller's exception past the handlers that would take it for the store's own."""

    def __init__(self, error: Exception) -> None:
        super().__init__(error)
        self.error = error


class _Recording(threading.local):
    backend: Backend | None = None


_recording = _Recording()


def run_record(backend: Backend, record: Callable[[Any], object], cursor: Any) -> None:
    """Call a write's ``record``. Raises `RecordFailed` for any exception of its."""
    outer = _recording.backend
    try:
        _recording.backend = backend
        record(cursor)
    except Exception as error:
        raise RecordFailed(error) from None
    finally:
        _recording.backend = outer


def is_recording(backend: Backend) -> bool:
    return _recording.backend is backend.unwrapped


def check_not_recording(backend: Backend) -> None:
    if is_recording(backend):
        raise StoreError("an in_transaction function may read its store, but cannot write to it")
