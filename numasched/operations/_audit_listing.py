"""The instances that really exist, as a controller or ``openstack server list`` gives them."""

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


class Life(Enum):
    """What a state means for an instance's claims."""

    SETTLED = auto()  # it holds one host's resources, running or not
    BUSY = auto()  # something is being done to it, or nobody knows: any claim may be needed
    FAILED = auto()
    OFFLOADED = auto()
    DELETED = auto()


# Nova's vm_state words, and the status words that its API makes of them. A soft-deleted instance can be
# restored, and a shelved one stays on its host until it is offloaded.
_STATES = {
    Life.SETTLED: "active paused suspended stopped shutoff rescued rescue shelved soft_deleted",
    Life.BUSY: "building build resized resize verify_resize revert_resize migrating rebuild reboot "
    "hard_reboot password unknown",
    Life.FAILED: "error",
    Life.OFFLOADED: "shelved_offloaded",
    Life.DELETED: "deleted",
}
_LIFE_OF = {word: life for life, words in _STATES.items() for word in words.split()}
# Each fact's key in our own words and Nova's database, in the client's output, and in the API's.
_KEYS = {
    "instance": ("instance", "uuid", "ID", "id"),
    "name": ("Name", "name"),
    "state": ("state", "vm_state", "Status", "OS-EXT-STS:vm_state", "status"),
    "task": ("task_state", "Task State", "OS-EXT-STS:task_state"),
    "host": ("host", "Host", "OS-EXT-SRV-ATTR:host"),
    "flavor": ("flavor", "Flavor Name", "Flavor"),
}
_PRINTED_STATES = frozenset({"Status", "status"})


class Listed(NamedTuple):
    """One instance of the list."""

    state: str
    life: Life
    host: str | None = None
    flavor: str | None = None
    #: Whether a missing host means that it has none, and not that the column was left out.
    tells_host: bool = True


_AMBIGUOUS = Listed("unknown", Life.BUSY)


class Listing(NamedTuple):
    by_id: Mapping[str, Listed]
    #: The ids that go by each name or other spelling, which a store may have in their place.
    named: Mapping[str, list[str]]
    file: str | None
    #: How long ago the file was written.
    age: timedelta

    def ids_of(self, instance: str) -> list[str]:
        return [instance] if instance in self.by_id else self.named.get(_loosely(instance), [])

    def find(self, instance: str) -> Listed | None:
        ids = self.ids_of(instance)
        return _AMBIGUOUS if ids[1:] else self.by_id[ids[0]] if ids else None


def load_listing(source: ListingSource) -> Listing:
    """Raises `InvalidInput`, naming the file and the entry, for a list that cannot be understood."""
    file = file_of(source)
    age = _age_of(file)  # first, so that a file which is replaced meanwhile seems older, not newer
    rows = load_document(source, _rows, large=True)
    named: dict[str, list[str]] = {}
    for instance, label, _ in rows:
        for spelling in {_loosely(instance), _loosely(label)}:
            named.setdefault(spelling, []).append(instance)
    return Listing({instance: listed for instance, _, listed in rows}, named, file, age)


def _rows(data: Any) -> tuple[tuple[str, str, Listed], ...]:
    if isinstance(data, Mapping) and isinstance(data.get("servers"), list):
        if data.get("servers_links"):
            raise InvalidInput("is only one page of the servers", hint="list them all")
        data = data["servers"]
    if isinstance(data, Mapping):
        rows = tuple(
            (key, "", listed) for key, listed in fields.table(fields.name, _state_or_facts)(data).items()
        )
    elif isinstance(data, list | tuple):
        rows = fields.list_of(_row, named_by="ID")(data)
    else:
        raise refuse(data, "must map instances to their states, or be a list of servers")
    refuse_repeats((instance for instance, _, _ in rows), "is listed twice")
    return rows


def _loosely(instance: str) -> str:
    """A UUID in capitals, or with a stray space, must not make its instance seem gone."""
    return instance.strip().lower()


def _age_of(file: str | None) -> timedelta:
    if file is None or not os.path.isfile(file):
        return timedelta()
    return timedelta(seconds=max(time.time() - os.path.getmtime(file), 0))


def _state(raw: Any) -> str:
    word = fields.text(raw).strip().lower().replace("-", "_")
    word = {"soft_delete": "soft_deleted"}.get(word, word)  # as Nova's database spells it
    if word not in _LIFE_OF:
        hint = did_you_mean(word, _LIFE_OF) or "use Nova's words, such as active, error or deleted"
        raise refuse(raw, "is no state of an instance", hint)
    return word


def _listed(
    state: str = "",
    vm_state: str = "",
    task_state: str = "",
    host: str = "",
    flavor: str = "",
    tells_host: bool = True,
) -> Listed:
    state = state or vm_state
    if not state:
        raise InvalidInput("is required", key="state")
    life = _LIFE_OF[state]
    if task_state.lower() not in ("", "none") and life is not Life.DELETED:
        life = Life.BUSY  # an offloaded instance that is being unshelved, for one
    return Listed(state, life, host or None, flavor or None, tells_host)


_facts = fields.record(
    _listed,
    {
        "state": _state,
        "vm_state": _state,
        "task_state": fields.text,
        "host": fields.text,
        "flavor": fields.text,
    },
)


def _state_or_facts(raw: Any) -> Listed:
    return _facts(raw) if isinstance(raw, Mapping) else _listed(_state(raw))


def _row(raw: Any) -> tuple[str, str, Listed]:
    """A server's id, its name and its facts. The many other columns are passed over."""
    row = fields.entries_of(raw)
    found = {
        fact: next((row[key] for key in keys if row.get(key) is not None), None)
        for fact, keys in _KEYS.items()
    }
    for fact, column in (("instance", "ID"), ("state", "Status")):
        if found[fact] is None:
            raise InvalidInput("is required", key=column)
    if isinstance(found["flavor"], Mapping):
        found["flavor"] = found["flavor"].get("original_name")
    label, task, host, flavor = (
        "" if found[fact] is None else fields.text(found[fact]) for fact in ("name", "task", "host", "flavor")
    )
    tells_host = _PRINTED_STATES.isdisjoint(row) or any(key in row for key in _KEYS["host"])
    listed = _listed(_state(found["state"]), "", task, host, flavor, tells_host)
    return fields.name(found["instance"]), label, listed
