"""Where claims are kept: in memory, in SQLite or in PostgreSQL."""

from numasched.stores._async_store import AsyncStore
from numasched.stores._events import Event
from numasched.stores._inventory.preview import HostPreview, ImportPreview
from numasched.stores._store import Store, open_store

__all__ = ["AsyncStore", "Event", "HostPreview", "ImportPreview", "Store", "open_store"]
