"""What other packages of numasched may import from this one. None of it is public."""

from numasched.stores._backend import (
    Backend,
    Catalogue,
    Changes,
    Conflict,
    HostChange,
    Known,
    Members,
    Owner,
    StoredHost,
    Vetoed,
    Write,
    key_of_allocation,
    nothing_known,
)
from numasched.stores._cache import FleetCache
from numasched.stores._cancellation import CANCELLATIONS, Cancelled, cancellable_by, check_cancelled
from numasched.stores._edits import edit_host, existing_host
from numasched.stores._events import RENEWED, events_of, publish, wants_events
from numasched.stores._expiry import delete_expired, store_time
from numasched.stores._fork import fork_safe_lock
from numasched.stores._lookups import unexpired
from numasched.stores._memory import MemoryBackend
from numasched.stores._recording import RecordFailed, check_not_recording, is_recording
from numasched.stores._snapshot import PartialSnapshot, Snapshot
from numasched.stores._store import backend_of
from numasched.stores._transaction import (
    Transaction,
    change_of,
    changes_anything,
    request_ids,
    retry,
    transact,
)
from numasched.stores._workers import READERS, WRITERS, Workers
