"""The smallest set of victims whose amounts add up to every gap of at least one footprint."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

#: What is missing of each amount.
Gaps = tuple[int, ...]


class TooManySteps(Exception):
    """The search is cut short."""


class Cover:
    """``frees`` has a row for each victim. Among the smallest sets, the one of the earliest rows wins."""

    def __init__(self, frees: Sequence[Sequence[int]], ways: Sequence[Gaps], steps: int) -> None:
        self._frees = frees
        self._ways = frozenset(ways)
        #: How many more it may take.
        self.steps = steps
        self._best: dict[int, list[list[int]]] = {}
        #: For gaps and a number of victims, the first row from which they are known not to suffice.
        self._failed: dict[tuple[frozenset[Gaps], int], int] = {}

    def smallest(self, at_least: int) -> list[int] | None:
        for count in range(at_least, len(self._frees) + 1):
            if (rows := self._extend(self._ways, 0, count)) is not None:
                return rows
        return None

    def _extend(self, ways: frozenset[Gaps], start: int, count: int) -> list[int] | None:
        """Search depth first. The stack is its own, since a shared pool can need thousands of victims."""
        chosen: list[int] = []
        stack = [(ways, start, start)]
        while stack:
            ways, first, row = stack.pop()
            left = count - len(chosen)
            within_reach = self._within_reach(ways, row, left)
            if within_reach and not left:
                return chosen
            if within_reach:
                self.steps -= len(within_reach)
                if self.steps < 0:
                    raise TooManySteps
                amounts = self._frees[row]
                after = [
                    tuple([max(gap - own, 0) for gap, own in zip(gaps, amounts, strict=True)])
                    for gaps in within_reach
                ]
                stack += [(ways, first, row + 1), (frozenset(after), row + 1, row + 1)]
                chosen.append(row)
            else:
                self._failed[ways, left] = min(first, self._failed.get((ways, left), first))
                del chosen[-1:]
        return None

    def _within_reach(self, ways: frozenset[Gaps], row: int, count: int) -> list[Gaps]:
        """Keep the ways whose gaps the largest ``count`` victims from this row on could each close."""
        if not count:
            return [gaps for gaps in ways if not any(gaps)]
        if row + count > len(self._frees) or self._failed.get((ways, count), row + 1) <= row:
            return []
        if row not in self._best:
            columns = zip(*self._frees[row:], strict=True)
            self._best[row] = [list(accumulate(sorted(column, reverse=True))) for column in columns]
        most = [sums[count - 1] for sums in self._best[row]]
        return [gaps for gaps in ways if all(map(int.__le__, gaps, most))]
