"""Reading the list of existing instances, from a controller or from ``openstack server list``."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from datetime import timedelta
from enum import Enum, auto
from typing import Any, NamedTuple

from numasched._io import FilePath
from numasched.errors import InvalidInput, did_you_mean, refuse, refuse_repeats
from numasched.formats._internal import fields, file_of, load_document

ListingSource = FilePath | Mapping[str, Any] | Sequence[Mapping[str, Any]]


class Phase(Enum):
    """The groups of Nova's instance states that the audit treats alike."""

    ON_HOST = auto()  # it holds one host's resources, running or not
    BUSY = auto()  # a task is running or the state is unknown, so any of its claims may be needed
    FAILED = auto()
    OFFLOADED = auto()
    DELETED = auto()


# Nova's vm_state words, and the status words that its API makes of them. A soft-deleted instance can be
# restored, and a shelved one stays on its host until it is offloaded.
_STATES = {
    Phase.ON_HOST: "active paused suspended stopped shutoff rescued rescue shelved soft_deleted",
    Phase.BUSY: "building build resized resize verify_resize revert_resize migrating rebuild reboot "
    "hard_reboot password unknown",
    Phase.FAILED: "error",
    Phase.OFFLOADED: "shelved_offloaded",
    Phase.DELETED: "deleted",
}
_PHASE_OF = {word: phase for phase, words in _STATES.items() for word in words.split()}
# The keys that each field has in our own format, Nova's database, the client's output and the API.
_KEYS = {
    "instance": ("instance", "uuid", "ID", "id"),
    "name": ("Name", "name"),
    "state": ("state", "vm_state", "Status", "OS-EXT-STS:vm_state", "status"),
    "task": ("task_state", "Task State", "OS-EXT-STS:task_state"),
    "host": ("host", "Host", "OS-EXT-SRV-ATTR:host"),
    "flavor": ("flavor", "Flavor Name", "Flavor"),
}
_PRINTED_STATES = frozenset({"Status", "status"})


class ListedInstance(NamedTuple):
    """One instance of the list."""

    state: str
    phase: Phase
    host: str | None = None
    flavor: str | None = None
    #: Whether a missing host means that it has none, and not that the column was left out.
    has_host_column: bool = True


_AMBIGUOUS = ListedInstance("unknown", Phase.BUSY)


class Listing(NamedTuple):
    by_id: Mapping[str, ListedInstance]
    #: The ids for each normalized name or id. A store may know an instance by its name.
    ids_by_name: Mapping[str, list[str]]
    file: str | None
    #: How long ago the file was written.
    age: timedelta

    def ids_of(self, instance: str) -> list[str]:
        return [instance] if instance in self.by_id else self.ids_by_name.get(_normalized(instance), [])

    def find(self, instance: str) -> ListedInstance | None:
        ids = self.ids_of(instance)
        return _AMBIGUOUS if ids[1:] else self.by_id[ids[0]] if ids else None


def load_listing(source: ListingSource) -> Listing:
    """Read the list. Raises `InvalidInput`, naming the file and the entry, if it is malformed."""
    file = file_of(source)
    age = _age_of(file)  # first, so that a file which is replaced meanwhile seems older, not newer
    rows = load_document(source, _rows, large=True)
    ids_by_name: dict[str, list[str]] = {}
    for instance, label, _ in rows:
        for spelling in {_normalized(instance), _normalized(label)}:
            ids_by_name.setdefault(spelling, []).append(instance)
    return Listing({instance: listed for instance, _, listed in rows}, ids_by_name, file, age)


def _rows(data: Any) -> tuple[tuple[str, str, ListedInstance], ...]:
    if isinstance(data, Mapping) and isinstance(data.get("servers"), list):
        if data.get("servers_links"):
            raise InvalidInput("is only one page of the servers", hint="list them all")
        data = data["servers"]
    if isinstance(data, Mapping):
        rows = tuple(
            (key, "", listed) for key, listed in fields.table(fields.name, _state_or_details)(data).items()
        )
    elif isinstance(data, list | tuple):
        rows = fields.list_of(_row, named_by="ID")(data)
    else:
        raise refuse(data, "must map instances to their states, or be a list of servers")
    refuse_repeats((instance for instance, _, _ in rows), "is listed twice")
    return rows


def _normalized(instance: str) -> str:
    """Ignore case and stray spaces, so that a differently written UUID does not seem deleted."""
    return instance.strip().lower()


def _age_of(file: str | None) -> timedelta:
    if file is None or not os.path.isfile(file):
        return timedelta()
    return timedelta(seconds=max(time.time() - os.path.getmtime(file), 0))


def _state(raw: Any) -> str:
    word = fields.text(raw).strip().lower().replace("-", "_")
    word = {"soft_delete": "soft_deleted"}.get(word, word)  # as Nova's database spells it
    if word not in _PHASE_OF:
        hint = did_you_mean(word, _PHASE_OF) or "use Nova's words, such as active, error or deleted"
        raise refuse(raw, "is no state of an instance", hint)
    return word


def _listed(
    state: str = "",
    vm_state: str = "",
    task_state: str = "",
    host: str = "",
    flavor: str = "",
    has_host_column: bool = True,
) -> ListedInstance:
    state = state or vm_state
    if not state:
        raise InvalidInput("is required", key="state")
    phase = _PHASE_OF[state]
    if task_state.lower() not in ("", "none") and phase is not Phase.DELETED:
        phase = Phase.BUSY  # an offloaded instance that is being unshelved, for example
    return ListedInstance(state, phase, host or None, flavor or None, has_host_column)


_read_details = fields.record(
    _listed,
    {
        "state": _state,
        "vm_state": _state,
        "task_state": fields.text,
        "host": fields.text,
        "flavor": fields.text,
    },
)


def _state_or_details(raw: Any) -> ListedInstance:
    return _read_details(raw) if isinstance(raw, Mapping) else _listed(_state(raw))


def _row(raw: Any) -> tuple[str, str, ListedInstance]:
    """Return a server's id, name and details. Other columns are ignored."""
    row = fields.entries_of(raw)
    found = {
        field: next((row[key] for key in keys if row.get(key) is not None), None)
        for field, keys in _KEYS.items()
    }
    for field, column in (("instance", "ID"), ("state", "Status")):
        if found[field] is None:
            raise InvalidInput("is required", key=column)
    if isinstance(found["flavor"], Mapping):
        found["flavor"] = found["flavor"].get("original_name")
    label, task, host, flavor = (
        "" if found[field] is None else fields.text(found[field])
        for field in ("name", "task", "host", "flavor")
    )
    has_host_column = _PRINTED_STATES.isdisjoint(row) or any(key in row for key in _KEYS["host"])
    listed = _listed(_state(found["state"]), "", task, host, flavor, has_host_column)
    return fields.name(found["instance"]), label, listed
