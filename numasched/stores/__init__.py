"""Where claims are kept: in memory, in SQLite or in PostgreSQL."""

from typing import TYPE_CHECKING

from numasched._lazy import on_first_use
from numasched.stores._events import Event
from numasched.stores._inventory.preview import HostPreview, ImportPreview
from numasched.stores._store import Store, open_store

__all__ = ["AsyncStore", "Event", "HostPreview", "ImportPreview", "Store", "open_store"]

if TYPE_CHECKING:
    from numasched.stores._async_store import AsyncStore
else:
    __getattr__, __dir__ = on_first_use(__name__, {"_async_store": ["AsyncStore"]})
