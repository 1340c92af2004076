"""Helpers that find objects, CPU sets and matrices in hwloc's XML."""

from __future__ import annotations

from xml.etree.ElementTree import Element

from numasched.errors import InvalidFleet
from numasched.formats._importers.values import cpu_mask, number
from numasched.model import CpuSet


def objects(under: Element, *types: str) -> list[Element]:
    return [found for found in under.iter("object") if found.get("type") in types]


def cpus_of(element: Element) -> CpuSet:
    return cpu_mask(element.get("cpuset", ""), f"{element.get('type')} cpuset")


def info(under: Element, name: str) -> str | None:
    """Return the first ``info`` value of this name at any depth. Its location varies between versions."""
    values = (entry.get("value", "").strip() for entry in under.iter("info") if entry.get("name") == name)
    return next(values, None) or None


def matrix(table: Element) -> tuple[list[str], list[list[int]]]:
    """Return the indexes and the rows of a square matrix."""
    key = table.get("name", table.tag)
    indexes, values = (
        [word for part in table.findall(tag) for word in (part.text or "").split()]
        for tag in ("indexes", "u64values")
    )
    size = len(indexes)
    if len(values) != size * size:
        raise InvalidFleet(f"has {len(values)} values for {size} objects, not {size * size}", key=key)
    rows = [values[row * size : (row + 1) * size] for row in range(size)]
    return indexes, [[number(value, key) for value in row] for row in rows]
