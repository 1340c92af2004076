"""Conversion between model values and the rows of a SQL store."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

from numasched._collector import collector_paused
from numasched.errors import InvalidInput, StoreError
from numasched.formats import dump
from numasched.formats._internal import Reader, read_aggregate, read_device_profile, read_reports
from numasched.model import Aggregate, Allocation, DeviceProfile, Host
from numasched.model._internal import EMPTY, with_allocations
from numasched.stores._backend import Known, Status, StoredHost, slot_of
from numasched.stores._sql.schema import GROUP, HOST
from numasched.stores._sql.statements import ALLOCATION, ENTRY, INVENTORY, POSITION, STATUS

T = TypeVar("T")

_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def key_of(name: str) -> str:
    """The name in ASCII, like the documents, so that any text suits a database in any encoding."""
    return name.encode("unicode_escape").decode("ascii")


def name_of(key: str) -> str:
    return key.encode().decode("unicode_escape") if "\\" in key else key


def status_row(name: str, status: Status) -> dict[str, Any]:
    up, metrics, stats, reported_at = status
    return {
        "name": key_of(name),
        "up": up,
        "metrics": None if metrics is None else _to_json(metrics),
        "stats": None if stats is None else _to_json(stats),
        "reported_at": reported_at and (reported_at - _EPOCH) // _MICROSECOND,
    }


@lru_cache(maxsize=256)
def _read_report(metrics: str, stats: str) -> tuple[Any, Any]:
    report = read_reports({"host": {"metrics": json.loads(metrics), "stats": json.loads(stats)}})["host"]
    return report.get("metrics", EMPTY), report.get("stats", EMPTY)


class FeedRow(NamedTuple):
    """The columns of the statements that read several tables at once."""

    kind: str
    key: str
    generation: int
    flag: bool  # that a host is removed, or that an allocation is a destination
    id: int
    text: str
    instance: str


_by_id = itemgetter(FeedRow._fields.index("id"))


class ResultSet:
    """The rows of a read, grouped by kind. Generations from a later statement replace earlier ones."""

    def __init__(self) -> None:
        self.position = ""
        self.groups: dict[str, int] = {}
        self.changed_lists: set[str] = set()
        #: The generation of each changed host, or None if it is removed. Hosts are named by `key_of`.
        self.host_generations: dict[str, int | None] = {}
        self.inventories: list[FeedRow] = []
        self.allocations: dict[str, list[FeedRow]] = defaultdict(list)
        self.statuses: dict[str, FeedRow] = {}
        self._entries: list[FeedRow] = []

    def add(self, rows: Iterable[tuple[Any, ...]]) -> None:
        for row in map(FeedRow._make, rows):
            if row.kind == ALLOCATION:
                self.allocations[row.key].append(row)
            elif row.kind == HOST:
                self.host_generations[row.key] = None if row.flag else row.generation
            elif row.kind == POSITION:
                self.position = row.text
            elif row.kind == STATUS:
                self.statuses[row.key] = row
            elif row.kind == INVENTORY:
                self.inventories.append(row)
            elif row.kind == GROUP:
                self.groups[name_of(row.key)] = row.generation
            elif row.kind == ENTRY:
                self._entries.append(row)
            else:
                self.changed_lists.add(row.kind)

    def stale_keys(self, known: Known) -> list[str]:
        """The keys of the hosts whose current generation the reader does not have."""
        return [
            key
            for key, generation in self.host_generations.items()
            if generation and ((cached := known(name_of(key))) is None or cached.generation != generation)
        ]

    def removed_hosts(self) -> list[str]:
        return [name_of(key) for key, generation in self.host_generations.items() if generation is None]

    def entries(self, kind: str) -> list[str]:
        return [row.text for row in sorted(self._entries, key=_by_id) if row.key == kind]


class DocumentCodec:
    """Writes values as the JSON of the fleet document, and reads them back."""

    def __init__(self, label: str) -> None:
        self._label = label
        reader = Reader()
        self._reads: dict[type, Callable[[Any], Any]] = {
            Host: reader.read_host,
            Allocation: reader.read_allocation,
            Aggregate: read_aggregate,
            DeviceProfile: read_device_profile,
        }

    def encode(self, kind: type[T], value: T, trusted: Container[str] = ()) -> str:
        """The value as JSON. Raises `InvalidFleet` if it would not read back, which would stop readers."""
        document = dump(value)
        self._reads[kind]({key: value for key, value in document.items() if key not in trusted})
        return _to_json(document)

    def decode(self, kind: type[T], texts: list[str]) -> tuple[T, ...]:
        try:
            documents = json.loads(f"[{','.join(texts)}]")
            if len(documents) != len(texts):
                raise ValueError("a row does not hold one document")
            return tuple(map(self._reads[kind], documents))
        except (InvalidInput, ValueError, RecursionError) as error:
            raise StoreError(f"the store {self._label} is damaged: {error}") from None

    def statuses(self, result: ResultSet) -> dict[str, Status]:
        try:
            return {
                name_of(key): Status(bool(up), *_read_report(metrics, stats), _EPOCH + time * _MICROSECOND)
                for _, key, time, up, _, metrics, stats in result.statuses.values()
            }
        except (InvalidInput, ValueError, RecursionError) as error:
            raise StoreError(f"the store {self._label} is damaged: {error}") from None

    def hosts(self, result: ResultSet, known: Known, statuses: dict[str, Status]) -> dict[str, StoredHost]:
        """The hosts that changed for this reader. Only rows newer than its copy of a host are parsed."""
        hosts = {}
        with collector_paused():
            for row in sorted(result.inventories, key=_by_id):
                name, generation = name_of(row.key), result.host_generations.get(row.key)
                cached = known(name)
                if generation is None or (cached and cached.generation == generation):
                    continue
                if cached and row.generation <= cached.generation:
                    inventory = cached.host
                else:
                    (inventory,) = self.decode(Host, [row.text])
                allocations = self._allocations(sorted(result.allocations[row.key], key=_by_id), cached)
                hosts[name] = StoredHost(
                    with_allocations(statuses[name].apply_to(inventory), allocations), generation
                )
        return hosts

    def _allocations(self, rows: list[FeedRow], cached: StoredHost | None) -> tuple[Allocation, ...]:
        if cached is None:
            return self.decode(Allocation, [row.text for row in rows])
        known_allocations = {slot_of(allocation): allocation for allocation in cached.host.allocations}
        return tuple(
            (row.generation <= cached.generation and known_allocations.get((name_of(row.instance), row.flag)))
            or self.decode(Allocation, [row.text])[0]
            for row in rows
        )
