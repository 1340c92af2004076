"""Convert model objects and results to plain data, and format plain data as JSON or YAML."""

from __future__ import annotations

import dataclasses
import io
import json
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from datetime import UTC, date, datetime, timedelta
from enum import Enum
from functools import singledispatch
from itertools import chain
from typing import Any
from uuid import UUID

import attrs

from numasched.conf import Config
from numasched.conf._internal import values_of
from numasched.formats._documents.fields import VERSION
from numasched.model import (
    Aggregate,
    AllocatedCell,
    AllocatedDevice,
    AllocatedProvider,
    Allocation,
    Cell,
    CpuSet,
    Device,
    DeviceProfile,
    Flavor,
    Fleet,
    FormerHardware,
    GroupScope,
    GuestCpu,
    GuestDevice,
    GuestLayout,
    Host,
    Image,
    NestedProvider,
    Port,
    Reason,
    Reconfiguration,
    Request,
    Reservation,
    ResourceInventory,
    ServerGroup,
    SharedProvider,
    SliceProfile,
)

_ALREADY_PLAIN = frozenset({str, int, bool, type(None)})


def dump(value: object) -> Any:
    """Convert ``value`` to new dicts, lists, text and numbers, ready for JSON or YAML.

    A fleet, a request and their parts take the shape of their documents, without the keys that have their
    default, and load again as equal values. Any other result gives its public fields. Raises `TypeError`
    for an object that has no such form.
    """
    return value if type(value) in _ALREADY_PLAIN else _dump(value)


@singledispatch
def _dump(value: Any) -> Any:
    if attrs.has(type(value)):
        return _public(value, (field.name for field in attrs.fields(type(value))))
    if dataclasses.is_dataclass(type(value)):
        return _public(value, (field.name for field in dataclasses.fields(value)))
    if hasattr(value, "dtype") and hasattr(value, "tolist"):  # numpy's scalars and arrays
        return dump(value.tolist())
    raise TypeError(f"a {type(value).__name__} cannot be converted to plain data")


#: A decorator with which other packages register how their own types are dumped.
register = _dump.register


def _public(value: object, names: Iterable[str]) -> dict[str, Any]:
    return {name: dump(getattr(value, name)) for name in names if not name.startswith("_")}


register(str, str.__str__)
register(int, int)
register(float, lambda value: float(value) if math.isfinite(value) else None)  # JSON has no infinity
register(Enum, lambda member: dump(member.value))
register(CpuSet, str)
register(UUID, str)
register(date, date.isoformat)
register(timedelta, timedelta.total_seconds)
register(os.PathLike, os.fsdecode)
register(Config, lambda conf: dump(values_of(conf)))


@register(datetime)
def _moment(value: datetime) -> str:
    return (value.astimezone(UTC) if value.tzinfo else value).isoformat().replace("+00:00", "Z")


@register(Mapping)
def _mapping(value: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key if type(key) in _ALREADY_PLAIN else _key(key): dump(item) for key, item in value.items()}


def _key(key: object) -> object:
    plain = dump(key)
    return str(plain) if isinstance(plain, list | dict) else plain


@register(Sequence)
def _sequence(value: Any) -> Any:
    return _public(value, value._fields) if hasattr(value, "_fields") else [dump(item) for item in value]


@register(Set)
def _set(value: Set[Any]) -> list[Any]:
    items = [dump(item) for item in value]
    try:
        return sorted(items)
    except TypeError:
        return sorted(items, key=repr)


@register(Reason)
def _reason(reason: Reason) -> dict[str, Any]:
    facts = {name: _fact(getattr(reason, name)) for name in ("code", "needed", "found", "subject", "cell")}
    return {**facts, "message": str(reason)}


def _fact(value: object) -> Any:
    """Dump a field of a reason. A plugin may put any object there, so unknown types become text."""
    try:
        return dump(value)
    except TypeError:
        return str(value)


def _as_document(
    model: Any, first: str = "", last: str = "", always: str = ""
) -> Callable[[Any], dict[str, Any]]:
    """Build a function that dumps the fields of ``model``. Fields that a subclass adds are left out.

    The keys in ``first`` and ``last`` are moved there to make the document easier to read. The keys in
    ``always`` are written even if they have their default.
    """
    defaults = {field.name: field.default for field in attrs.fields(model) if field.init}
    defaults |= dict.fromkeys(always.split(), attrs.NOTHING)
    placed = first.split() + last.split()
    order = first.split() + [name for name in defaults if name not in placed] + last.split()
    fields = [(name, defaults[name]) for name in order]

    def dump_fields(value: Any) -> dict[str, Any]:
        return {
            name: dump(item)
            for name, default in fields
            if (item := getattr(value, name)) is not default and item != default
        }

    return dump_fields


for _model in (
    *(Aggregate, AllocatedDevice, AllocatedProvider, Device, DeviceProfile, GroupScope, GuestCpu),
    *(GuestDevice, Image, NestedProvider, Port, Reconfiguration, ResourceInventory, ServerGroup),
    *(SharedProvider, SliceProfile),
):
    register(_model, _as_document(_model))
register(Reservation, _as_document(Reservation, always="count"))
register(GuestLayout, _as_document(GuestLayout, always="sockets threads"))
register(Cell, _as_document(Cell, first="id socket"))
register(FormerHardware, _as_document(FormerHardware, last="cells devices"))
register(Flavor, _as_document(Flavor, first="name"))
register(Request, _as_document(Request, first="instance instances num_instances operation request_id"))
register(
    Allocation,
    _as_document(
        Allocation,
        last="resources cells devices providers layout reconfigurations former_hardware metadata request "
        "reservation",
        always="resources",
    ),
)
_fleet_fields = _as_document(Fleet, last="hosts", always="hosts")
_host_fields = _as_document(Host, last="cells devices absent_devices link_groups providers allocations")


@register(Fleet)
def _fleet(fleet: Fleet) -> dict[str, Any]:
    return {"version": VERSION, **_fleet_fields(fleet)}


@register(Host)
def _host(host: Host) -> dict[str, Any]:
    data = _host_fields(host)
    if host.cells:  # these are then derived
        data.pop("vcpus", None)
        data.pop("memory_mb", None)
    return data


@register(AllocatedCell)
def _allocated_cell(cell: AllocatedCell) -> dict[str, Any]:
    data: dict[str, Any] = {
        "guest_cell": int(cell.guest_cell),
        "host_cell": int(cell.host_cell),
        "vcpus": list(cell.vcpus),
    }
    if cell.pins:
        data["pins"] = _mapping(cell.pins)
    data["reserved_cpus"] = list(cell.reserved_cpus)
    data["memory_mb"] = int(cell.memory_mb)
    if cell.page_size_kb is not None:
        data["page_size_kb"] = int(cell.page_size_kb)
    return data


_COLLECTIONS = (dict, list, tuple)
_WIDTH = 110
_MAX_INLINE_LENGTH = 90
# Text needs no quotes if it matches _BARE and is not in _WORDS. Other text could parse as another type.
_BARE = re.compile(r"[A-Za-z_][A-Za-z0-9_./-]*")
_WORDS = frozenset({"y", "n", "yes", "no", "on", "off", "true", "false", "null"})


def to_json(data: Any) -> str:
    """Format plain data as ASCII JSON that ends with a newline. Short collections stay on one line."""
    return _json(data, "") + "\n"


def _json(data: Any, indent: str) -> str:
    if _is_inline(data):
        return json.dumps(data)
    inner = indent + "  "
    if isinstance(data, dict):
        lines = [f"{inner}{_json_key(key)}: {_json(value, inner)}" for key, value in data.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    return "[\n" + ",\n".join(inner + _json(item, inner) for item in data) + f"\n{indent}]"


def _json_key(key: object) -> str:
    return json.dumps(key if isinstance(key, str) else json.dumps(key))


def to_yaml(data: Any) -> str:
    """Format plain data as YAML that parsers of versions 1.1 and 1.2 read the same way."""
    import yaml

    stream = io.StringIO()
    dumper: Any = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    emit = dumper(stream, width=_WIDTH, allow_unicode=True).emit

    # Emit events directly. PyYAML's representers are several times slower, and copy the whole document.
    def write(value: Any, inline: bool) -> None:
        if isinstance(value, str):
            emit(yaml.ScalarEvent(None, None, (True, True), str.__str__(value), style=_quote_for(value)))
        elif isinstance(value, dict):
            inline = inline or (value is not data and _is_inline(value))
            emit(yaml.MappingStartEvent(None, None, True, flow_style=inline))
            for key, item in value.items():
                write(key, inline)
                write(item, inline)
            emit(yaml.MappingEndEvent())
        elif isinstance(value, list | tuple):
            inline = inline or (value is not data and _is_inline(value))
            emit(yaml.SequenceStartEvent(None, None, True, flow_style=inline))
            for item in value:
                write(item, inline)
            emit(yaml.SequenceEndEvent())
        else:
            emit(yaml.ScalarEvent(None, None, (True, False), _yaml_word(value)))

    emit(yaml.StreamStartEvent())
    emit(yaml.DocumentStartEvent())
    write(data, inline=False)
    emit(yaml.DocumentEndEvent())
    emit(yaml.StreamEndEvent())
    return stream.getvalue()


def _quote_for(text: str) -> str | None:
    return None if _BARE.fullmatch(text) and text.lower() not in _WORDS else '"'


def _yaml_word(value: object) -> str:
    if type(value) is int:
        return str(value)
    if isinstance(value, float) and not math.isfinite(value):
        return repr(float(value)).replace("inf", ".inf").replace("nan", ".nan")
    word = json.dumps(value)
    # YAML 1.1 takes 1e+22 for text.
    return word.replace("e", ".0e") if isinstance(value, float) and "." not in word else word


def _is_inline(data: Any) -> bool:
    """Return whether to write data on one line: scalars, lists of numbers and short flat collections."""
    if not isinstance(data, _COLLECTIONS):
        return True
    if isinstance(data, dict):
        kinds = set(map(type, data.values()))
    else:
        kinds = set(map(type, data))
        if kinds == {list}:
            kinds = set(map(type, chain.from_iterable(data)))
        if kinds == {int}:
            return True
    if any(issubclass(kind, _COLLECTIONS) for kind in kinds):
        return False
    return len(repr(data)) <= _MAX_INLINE_LENGTH
