"""Conversion between model values and the text in a SQL store's rows."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from operator import attrgetter
from typing import Any

from numasched.errors import InvalidInput
from numasched.formats import dump
from numasched.formats._internal import (
    Reader,
    fields,
    read_aggregate,
    read_device_profile,
    read_reports,
    read_shared_provider,
)
from numasched.model import (
    Aggregate,
    AllocatedCell,
    Allocation,
    CpuSet,
    DeviceProfile,
    Host,
    Request,
    SharedProvider,
)
from numasched.model._internal import (
    EMPTY,
    FrozenDict,
    builder,
    copier,
    field_names,
    total_resources,
    with_allocations,
    with_status,
)
from numasched.stores._backend import Status
from numasched.stores._sql.schema import AGGREGATE, PROFILE, SHARED

#: What decoding raises if a row is damaged.
DAMAGE = (InvalidInput, ValueError, TypeError, LookupError, AttributeError, RecursionError)

to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_parse = json.JSONDecoder().raw_decode

_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)
_MAX_CACHED = 4096
_MAX_REQUESTS = 128
_MAX_INDEXED = 1000  # PostgreSQL refuses a long entry in an index

_shared_name = lru_cache(_MAX_CACHED, typed=True)(fields.name)
# The keys in which a document differs from those of like hosts or guests, with their readers.
_OWN_HOST_KEYS: dict[str, Callable[[Any], Any]] = {
    "name": fields.name,
    "host_ip": fields.ip_address,
    "labels": fields.shared(fields.labels),
}
_OWN_ALLOCATION_KEYS: dict[str, Callable[[Any], Any]] = {
    "instance": fields.name,
    "project_id": _shared_name,
    "flavor": _shared_name,
    "server_group": _shared_name,
    "claimed_at": datetime.fromisoformat,
    "request_id": fields.name,
    "request_digest": fields.name,
    "slot": fields.name,
}
_copy_host = copier(Host, field_names(Host))
_copy_allocation = copier(Allocation, field_names(Allocation))
_parts_of_request = attrgetter(*field_names(Request))
_new_cell = builder(AllocatedCell)
_READ_ENTRY: dict[str, Callable[[Any], Any]] = {
    AGGREGATE: read_aggregate,
    PROFILE: read_device_profile,
    SHARED: read_shared_provider,
}


def key_of(name: str) -> str:
    """The name in ASCII, like the documents, so that any text suits a database in any encoding."""
    return name.encode("unicode_escape").decode("ascii")


def name_of(key: str) -> str:
    return key.encode().decode("unicode_escape") if "\\" in key else key


class DocumentCodec:
    """Writes values as the JSON of the fleet document, and reads them back.

    Most of a host's or an allocation's document is the same as many others. So its own keys come first, and
    a tab, which JSON ignores, marks where the common part begins. Each distinct common part is parsed and
    checked once. An allocation's cells lie between two tabs. A document without tabs, as release 1.0.0
    wrote them, is read whole.

    Encoding raises `InvalidFleet` for a value that would not read back, since that would stop every reader.
    """

    def __init__(self) -> None:
        reader = self._reader = Reader()
        cached = lru_cache(_MAX_CACHED)
        self._like_host = lru_cache(_MAX_CACHED // 8)(
            lambda common: reader.read_host(json.loads('{"name":"like"' + common))
        )
        self._like_allocation = cached(lambda common: reader.read_allocation(_like_document(common)))
        self._cells = cached(_read_cells)
        #: By the ids of a request's parts. Each entry keeps them alive, so that no id is used again.
        self._requests: dict[tuple[int, ...], tuple[Request, str]] = {}
        #: The entries of each list as it was last read, by their text.
        self._entries: dict[str, dict[str, Any]] = {kind: {} for kind in _READ_ENTRY}

    def encode_host(self, host: Host) -> str:
        """Encode the host's inventory."""
        document = dump(with_status(with_allocations(host, ()), True, EMPTY, EMPTY))
        try:
            own = _take_own(document, _OWN_HOST_KEYS)
            common = f",{to_json(document)[1:]}" if document else "}"
            self._like_host(common)
        except DAMAGE:
            self._reader.read_host(host)  # its error names the host
            raise
        return f"{own}\t{common}"

    def encode_allocation(self, allocation: Allocation) -> str:
        request = allocation.request
        document = dump(_copy_allocation(allocation, request=None))
        try:
            own = _take_own(document, _OWN_ALLOCATION_KEYS)
            cells = f',"cells":{to_json(document.pop("cells"))}' if allocation.cells else ""
            common = f",{to_json(document)[1:-1]}{self._request_json(request) if request else ''}}}"
            self._like_allocation(common)
        except DAMAGE:
            self._reader.read_allocation(dump(allocation))  # its error names the instance
            raise
        return f"{own}\t{cells}\t{common}"

    def _request_json(self, request: Request) -> str:
        """The requests of like guests are most of their documents, and often share all their parts."""
        key = tuple(map(id, _parts_of_request(request)))
        found = self._requests.get(key)
        if found is None:
            if len(self._requests) >= _MAX_REQUESTS:
                self._requests.clear()
            found = self._requests[key] = request, f',"request":{to_json(dump(request))}'
        return found[1]

    def encode_entry(self, kind: str, entry: Aggregate | DeviceProfile | SharedProvider) -> str:
        document = dump(entry)
        _READ_ENTRY[kind](document)
        return to_json(document)

    def host(self, text: str) -> Host:
        own, tab, common = text.partition("\t")
        if not tab:
            return self._reader.read_host(json.loads(text))
        return _copy_host(self._like_host(common), **_read_own(own, _OWN_HOST_KEYS))

    def allocation(self, text: str) -> Allocation:
        if "\t" not in text:
            return self._reader.read_allocation(json.loads(text))
        own, cells, common = text.split("\t")
        like = self._like_allocation(common)
        return _copy_allocation(like, cells=self._cells(cells), **_read_own(own, _OWN_ALLOCATION_KEYS))

    def entries(self, kind: str, texts: Iterable[str]) -> tuple[Any, ...]:
        """Read a whole list. An entry that has not changed is the same object as before."""
        before, read = self._entries[kind], _READ_ENTRY[kind]
        self._entries[kind] = now = {text: before.get(text) or read(json.loads(text)) for text in texts}
        return tuple(now.values())


def _like_document(common: str) -> dict[str, Any]:
    """Complete the common part of an allocation's document with stand-ins for the own keys that it needs."""
    document: dict[str, Any] = json.loads('{"instance":"like"' + common)
    return {**document, "slot": "like"} if "reservation" in document else document


def _take_own(document: dict[str, Any], readers: dict[str, Callable[[Any], Any]]) -> str:
    """Check and remove the document's own keys, and return them as JSON without its closing brace."""
    own = {key: document.pop(key) for key in readers if key in document}
    for key, value in own.items():
        readers[key](value)
    return to_json(own)[:-1]


def _read_own(text: str, readers: dict[str, Callable[[Any], Any]]) -> dict[str, Any]:
    own: dict[str, Any] = _parse(text + "}")[0]
    for key, value in own.items():
        own[key] = readers[key](value)
    return own


def _read_cells(text: str) -> tuple[AllocatedCell, ...]:
    """Read cells without the checks of a document. They came from the fit, or an import has checked them."""
    cells = []
    for cell in _parse(text, len(',"cells":'))[0] if text else ():
        cell["vcpus"], cell["reserved_cpus"] = _cpus(*cell["vcpus"]), _cpus(*cell["reserved_cpus"])
        if pins := cell.get("pins"):
            cell["pins"] = FrozenDict(zip(map(int, pins), pins.values(), strict=True))
        cells.append(_new_cell(**cell))
    return tuple(cells)


@lru_cache(_MAX_CACHED)
def _cpus(*cpus: int) -> CpuSet:
    return fields.cpu_set(cpus)


def index_row(allocation: Allocation) -> dict[str, str | None]:
    """Return the columns by which an allocation is looked up and counted."""
    group, project, amounts = allocation.server_group, allocation.project_id, None
    if project and not allocation.role and not allocation.is_unused_slot:
        amounts = to_json(total_resources(allocation) if allocation.providers else allocation.resources)
    return {
        "server_group": group and key_of(group),
        "project_id": project and key_of(project),
        "amounts": amounts if amounts and len(amounts) <= _MAX_INDEXED else None,
    }


def read_amounts(text: str, count: int) -> dict[str, int]:
    return {name: amount * count for name, amount in json.loads(text).items()}


def status_row(name: str, status: Status) -> dict[str, Any]:
    up, metrics, stats, reported_at = status
    return {
        "name": key_of(name),
        "up": up,
        "metrics": None if metrics is None else to_json(metrics),
        "stats": None if stats is None else to_json(stats),
        "reported_at": reported_at and (reported_at - _EPOCH) // _MICROSECOND,
    }


def read_status(up: object, metrics: str, stats: str, reported_at: int) -> Status:
    time = _EPOCH + reported_at * _MICROSECOND
    return Status(bool(up), _read_report("metrics", metrics), _read_report("stats", stats), time)


@lru_cache(256)
def _read_report(part: str, text: str) -> Any:
    return read_reports({"host": {part: json.loads(text)}})["host"][part]
