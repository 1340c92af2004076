"""Sets of CPU ids, and the bit tricks behind them."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Iterator, Set
from numbers import Integral
from typing import Any

from numasched.model._limits import MAX_CPU_ID

_RULE = re.compile(r"(\^?)\s*([0-9]+)\s*(?:-\s*([0-9]+))?")


def positions(bits: int) -> list[int]:
    """Return the positions of the set bits, lowest first."""
    found = []
    while bits:
        lowest = bits & -bits
        found.append(lowest.bit_length() - 1)
        bits ^= lowest
    return found


def bits_of(members: Iterable[int]) -> int:
    """Return the integer that has these bits set."""
    bits = 0
    for member in members:
        bits |= 1 << member
    return bits


class CpuSet(Set[int]):
    """An immutable set of CPU ids. It iterates in order and prints as ``0-3,8``."""

    __slots__ = ("_bits",)

    def __init__(self, cpus: Iterable[int] = ()) -> None:
        self._bits = bits_of(map(operator.index, cpus))  # numpy's integers would overflow at CPU 63

    @classmethod
    def from_bits(cls, bits: int) -> CpuSet:
        """Make the set that has CPU n where ``bits`` has bit n."""
        cpus = cls.__new__(cls)
        cpus._bits = bits
        return cpus

    @classmethod
    def parse(cls, text: str) -> CpuSet:
        """Read Nova's spelling, such as ``0-7,^3``. Raises `ValueError` with the cause."""
        included = excluded = 0
        for rule in filter(None, map(str.strip, text.split(","))):
            match = _RULE.fullmatch(rule)
            if not match:
                raise ValueError(f"{rule[:40]!r} is not a CPU id, a range like 0-7 or an exclusion like ^3")
            first, last = _cpu_id(match[2]), _cpu_id(match[3] or match[2])
            if first > last:
                raise ValueError(f"the range {first}-{last} runs backwards")
            span = (2 << last) - (1 << first)
            if match[1]:
                excluded |= span
            else:
                included |= span
        return cls.from_bits(included & ~excluded)

    @property
    def bits(self) -> int:
        """The set as an integer, with bit n for CPU n."""
        return self._bits

    def __contains__(self, cpu: object) -> bool:
        if isinstance(cpu, int):
            return cpu >= 0 and bool(self._bits >> cpu & 1)
        return isinstance(cpu, Integral) and int(cpu) in self

    def __iter__(self) -> Iterator[int]:
        return iter(positions(self._bits))

    def __len__(self) -> int:
        return self._bits.bit_count()

    def __eq__(self, other: object) -> bool:
        return self._bits == other._bits if isinstance(other, CpuSet) else super().__eq__(other)

    def __hash__(self) -> int:
        return hash(self._bits)

    def __and__(self, other: Set[Any]) -> CpuSet:
        return CpuSet.from_bits(self._bits & _bits_in(other))

    def __or__(self, other: Set[Any]) -> CpuSet:
        return CpuSet.from_bits(self._bits | _bits_in(other))

    def __sub__(self, other: Set[Any]) -> CpuSet:
        return CpuSet.from_bits(self._bits & ~_bits_in(other))

    def __str__(self) -> str:
        starts = positions(self._bits & ~(self._bits << 1))
        ends = positions(self._bits & ~(self._bits >> 1))
        return ",".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(starts, ends, strict=True))

    def __repr__(self) -> str:
        return f"CpuSet.parse({str(self)!r})"


NO_CPUS = CpuSet()


def _bits_in(cpus: Set[int]) -> int:
    return cpus._bits if isinstance(cpus, CpuSet) else CpuSet(cpus)._bits


def _cpu_id(digits: str) -> int:
    if len(digits) > 20 or int(digits) > MAX_CPU_ID:
        raise ValueError(f"CPU id {digits[:20]} is above the limit of {MAX_CPU_ID}")
    return int(digits)
