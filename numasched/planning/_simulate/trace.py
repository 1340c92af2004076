"""Traces of arrivals and departures: numasched's own columns, Huawei's and Alibaba's."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

import attrs

from numasched._io import FilePath
from numasched.errors import InvalidInput, did_you_mean, refuse, warn
from numasched.formats._internal import fields
from numasched.model import Flavor
from numasched.model._internal import (
    MAX_AMOUNT,
    MAX_GUEST_DEVICES,
    MAX_GUEST_VCPUS,
    MAX_PRIORITY,
    MIN_PRIORITY,
)
from numasched.planning._simulate.csv_table import CsvRow, CsvTable

_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_OTHER_DATE = re.compile(r"[0-9]{1,4}([/.-])\w{1,3}\1[0-9]{2,4}(?![0-9.])|[0-9]+:[0-9]")
_vcpus = fields.integer(1, MAX_GUEST_VCPUS)
_priority = fields.integer(MIN_PRIORITY, MAX_PRIORITY)
_gpus = fields.integer(0, MAX_GUEST_DEVICES)


@attrs.frozen(weakref_slot=False)
class Arrival:
    """One guest of a trace. ``time`` and ``departure`` are in seconds; without the latter it stays for ever.

    It takes ``gpus`` whole GPUs, each of one of the ``gpu_models`` if any are named. If it fits nowhere, it
    preempts ``preemptible`` guests of a lower ``priority``.
    """

    time: float
    departure: float | None
    flavor: Flavor
    gpus: int = 0
    gpu_models: frozenset[str] = frozenset()
    priority: int = attrs.field(default=0, kw_only=True)
    preemptible: bool = attrs.field(default=False, kw_only=True)


class _TraceRow(NamedTuple):
    time: float
    departure: float | None
    vcpus: int
    memory_mb: int
    root_gb: int = 0
    gpus: int = 0
    gpu_models: str = ""
    rounded: bool = False


def _own_entry(row: CsvRow) -> _TraceRow:
    time, departure = _seconds(row, "arrival"), None
    if row.has("departure"):
        if _is_date(row, "departure") != _is_date(row, "arrival"):
            raise refuse(row.text("departure"), "must be written as the arrival is", key="departure")
        departure = _end(row, "departure", time)
    elif row.has("lifetime"):
        departure = time + row.number("lifetime")
    return _TraceRow(
        time,
        departure,
        row.whole("vcpus", _vcpus),
        row.whole("memory_mb", fields.positive),
        row.whole("root_gb") if row.has("root_gb") else 0,
        row.whole("gpus", _gpus) if row.has("gpus") else 0,
        row.text("gpu_models") if row.has("gpu_models") else "",
    )


def _huawei_entry(row: CsvRow) -> _TraceRow:
    time, memory_mb = row.number("at"), row.number("mem") * 1024
    if not 0 < memory_mb <= MAX_AMOUNT:
        raise refuse(row.text("mem"), f"must be above 0, and at most {MAX_AMOUNT // 1024}", key="mem")
    departure = time + row.number("lt") if row.has("lt") else None
    return _TraceRow(time, departure, row.whole("cpu", _vcpus), math.ceil(memory_mb))


def _openb_entry(row: CsvRow) -> _TraceRow:
    time = row.number("creation_time")
    milli = row.whole("cpu_milli", fields.integer(0, MAX_GUEST_VCPUS * 1000))
    gpus = row.whole("num_gpu", _gpus)
    shares_a_gpu = gpus == 1 and row.has("gpu_milli") and row.whole("gpu_milli") < 1000
    return _TraceRow(
        time,
        _end(row, "deletion_time", time) if row.has("deletion_time") else None,
        max(math.ceil(milli / 1000), 1),
        max(row.whole("memory_mib"), 1),
        gpus=gpus,
        gpu_models=row.text("gpu_spec") if row.has("gpu_spec") else "",
        rounded=shares_a_gpu or milli % 1000 > 0,
    )


def _is_date(row: CsvRow, column: str) -> bool:
    return _ISO_DATE.match(row.text(column)) is not None


def _seconds(row: CsvRow, column: str) -> float:
    if _is_date(row, column):
        return row.value(column, fields.moment).timestamp()
    if _OTHER_DATE.match(row.text(column)):
        raise refuse(row.text(column), "must be seconds, or a time such as 2026-01-31T12:00:00Z", key=column)
    return row.number(column)


def _end(row: CsvRow, column: str, start: float) -> float:
    end = _seconds(row, column)
    if end < start:
        raise refuse(row.text(column), "is before the guest arrives", key=column)
    return end


class _TraceFormat(NamedTuple):
    required: tuple[str, ...]
    optional: tuple[str, ...]
    entry: Callable[[CsvRow], _TraceRow]
    split_above_mb: int


_FORMATS = (
    _TraceFormat(
        ("arrival", "vcpus", "memory_mb"),
        ("departure", "lifetime", "root_gb", "gpus", "gpu_models", "priority", "preemptible"),
        _own_entry,
        0,
    ),
    _TraceFormat(("cpu", "mem", "at", "lt"), (), _huawei_entry, 10 * 1024),
    _TraceFormat(
        ("cpu_milli", "memory_mib", "num_gpu", "creation_time", "deletion_time"),
        ("gpu_milli", "gpu_spec"),
        _openb_entry,
        32 * 1024,
    ),
)
_KNOWN = frozenset(column for layout in _FORMATS for column in layout.required + layout.optional)


def load_trace(
    path: FilePath, *, pinned: bool = True, split_above_mb: int | None = None
) -> tuple[Arrival, ...]:
    """Read a trace from a CSV file, which may be gzipped, and return its guests in order of arrival.

    The header tells numasched's own columns from Huawei's and Alibaba's. Raises `InvalidInput`, which
    names the file, the line and the column.

    :param pinned: whether guests get ``hw:cpu_policy=dedicated``, unless their row names a policy.
    :param split_above_mb: a guest with more memory spans two cells, unless its row has ``hw:numa_nodes``.
        Zero splits none. The default is 10 GB for Huawei's columns, 32 GB for Alibaba's, and else zero.
    """
    if split_above_mb is not None and split_above_mb < 0:
        raise refuse(split_above_mb, "must not be negative", key="split_above_mb")
    file = os.fsdecode(path)
    try:
        table = CsvTable(path, _KNOWN, "arrival, departure, vcpus and memory_mb")
        layout = _format_of(table.columns, file)
        threshold = layout.split_above_mb if split_above_mb is None else split_above_mb
        maker = _ArrivalMaker(layout, table.columns, pinned, threshold)
        arrivals = table.read(maker.arrival)
    except InvalidInput as error:
        raise error.in_file(file) from None
    if maker.rounded:
        warn(f"{file}: {maker.rounded} tasks ask for part of a CPU or a GPU, and get a whole one")
    return tuple(sorted(arrivals, key=attrgetter("time")))


def _format_of(columns: list[str], file: str) -> _TraceFormat:
    if "sn" in columns and "creation_time" not in columns:
        raise InvalidInput("lists hosts, not guests", hint="read it with --nodes, or with load_nodes")
    layout = max(_FORMATS, key=lambda known: sum(name in columns for name in known.required + known.optional))
    others = [name for name in columns if name not in layout.required + layout.optional]
    for name in layout.required:
        if name not in columns:
            raise InvalidInput(f"has no column {name}", hint=f"its columns are {', '.join(columns)[:200]}")
    absent = [name for name in layout.optional if name not in columns]
    for name in others:
        if ":" not in name and (hint := did_you_mean(name, absent)):
            warn(f"{file}: the column {name} is ignored; {hint}")
    return layout


class _ArrivalMaker:
    """Turns rows into arrivals. Equal rows share one flavor, which keeps a long trace small in memory."""

    def __init__(self, layout: _TraceFormat, columns: list[str], pinned: bool, split_above_mb: int) -> None:
        self._entry = layout.entry
        self._spec_columns = [name for name in columns if ":" in name]
        self._has_priorities = "priority" in columns
        self._pinned = pinned
        self._split_above_mb = split_above_mb
        self._shapes: dict[object, tuple[Flavor, int, frozenset[str]]] = {}
        self._dated: bool | None = None
        self.rounded = 0

    def arrival(self, row: CsvRow) -> Arrival:
        entry = self._entry(row)
        dated = _is_date(row, "arrival")
        if self._dated not in (None, dated):
            raise refuse(row.text("arrival"), "must be written as the earlier arrivals are", key="arrival")
        self._dated = dated
        self.rounded += entry.rounded
        specs = tuple([(key, row.value(key, fields.text)) for key in self._spec_columns if row.has(key)])
        key = (entry[2:], specs)
        if key not in self._shapes:
            models = frozenset(filter(None, map(str.strip, entry.gpu_models.split("|"))))
            self._shapes[key] = (self._flavor(entry, dict(specs)), entry.gpus, models)
        return Arrival(
            entry.time,
            entry.departure,
            *self._shapes[key],
            priority=row.value("priority", _priority) if row.has("priority") else 0,
            preemptible=row.value("preemptible", fields.flag)
            if row.has("preemptible")
            else self._has_priorities,
        )

    def _flavor(self, entry: _TraceRow, specs: dict[str, str]) -> Flavor:
        vcpus, memory_mb = entry.vcpus, entry.memory_mb
        if self._pinned and "resources:PCPU" not in specs:
            specs.setdefault("hw:cpu_policy", "dedicated")
        if 0 < self._split_above_mb < memory_mb and vcpus > 1 and "hw:numa_nodes" not in specs:
            specs["hw:numa_nodes"] = "2"
            if vcpus % 2 or memory_mb % 2:
                specs["hw:numa_cpus.0"] = f"0-{vcpus // 2 - 1}"
                specs["hw:numa_cpus.1"] = f"{vcpus // 2}-{vcpus - 1}"
                specs["hw:numa_mem.0"] = str(memory_mb // 2)
                specs["hw:numa_mem.1"] = str(memory_mb - memory_mb // 2)
        return Flavor(vcpus, memory_mb, root_gb=entry.root_gb, extra_specs=specs)
