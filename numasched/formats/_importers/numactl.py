"""Read ``numactl --hardware``."""

from __future__ import annotations

import re

from numasched.errors import InvalidFleet
from numasched.formats._importers.facts import CellFacts, Facts
from numasched.formats._importers.values import cpu_id, cpu_list, number
from numasched.model import CpuSet

_FACT = re.compile(
    r"^[ \t]*node[ \t]+([0-9]+)[ \t]+(cpus|size):(.*(?:\n[ \t]*[0-9][0-9 \t]*$)*)", re.MULTILINE
)
_AVAILABLE = re.compile(r"available:[ \t]*[0-9]+[ \t]+nodes?[ \t]+\(([0-9,-]+)\)")
_DISTANCES = re.compile(r"^[ \t]*(node|[0-9]+:)[ \t]+([0-9][0-9 \t]*)$", re.MULTILINE)


def is_numactl(text: str) -> bool:
    return _FACT.search(text) is not None


def read_numactl(text: str, facts: Facts) -> None:
    sizes = {}
    for node, fact, value in _FACT.findall(text):
        cell_id, key = number(node, "node"), f"node {node} {fact}"
        if fact == "cpus":
            facts.add_cell(cell_id, CellFacts(_cpus(value, key)))
        elif value.strip() != "<not available>":
            sizes[cell_id] = _megabytes(value, key)
        else:
            sizes[cell_id] = 0
    available = _AVAILABLE.search(text)
    announced = set(cpu_list(available[1], "available")) if available else set()
    for cell_id in sorted(announced | sizes.keys() | facts.cells.keys()):
        if cell_id not in facts.cells or cell_id not in sizes:
            fact = "size" if cell_id in facts.cells else "cpus"
            raise InvalidFleet(f"the line 'node {cell_id} {fact}:' is missing", hint="is the file cut short?")
        facts.cells[cell_id].memory_mb = sizes[cell_id]
    _read_distances(text, facts)


def _cpus(text: str, key: str) -> CpuSet:
    if ranges := re.fullmatch(r"\s*([0-9][0-9, -]*?)\s\([0-9]+\)\s*", text):  # --cpu-compress
        return cpu_list(ranges[1], key)
    return CpuSet(cpu_id(word, key) for word in text.split())


def _megabytes(text: str, key: str) -> int:
    if not text.rstrip().endswith("MB"):
        raise InvalidFleet("is not a size like 65536 MB", key=key, value=text.strip())
    return number(text.rstrip().removesuffix("MB").strip(), key)


def _read_distances(text: str, facts: Facts) -> None:
    columns: list[int] = []
    for label, words in _DISTANCES.findall(text):
        values = [number(word, "node distances") for word in words.split()]
        if label == "node":
            columns = values
            continue
        cell = facts.cells.get(number(label[:-1], "node distances"))
        if cell is None or len(values) != len(columns) or sorted(columns) != sorted(facts.cells):
            raise InvalidFleet(f"row {label[:-1]} does not match the nodes listed", key="node distances")
        cell.distances = dict(zip(columns, values, strict=True))
