"""Bipartite matching by augmenting paths, on sets held as integers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence


def _lowest(free: int, taken: int) -> int:
    return free & -free


class Matching:
    """Gives each item one bit of its ``options``, and moves earlier items to other bits where that helps.

    ``choose(free, taken)`` picks one of several free bits. With ``groups``, taking bit i takes all of
    ``groups[i]``. Any two groups must be equal or disjoint.
    """

    __slots__ = ("_choose", "_groups", "_options", "_owners", "_seen", "picks", "taken")

    def __init__(
        self,
        options: Sequence[int],
        choose: Callable[[int, int], int] = _lowest,
        groups: Sequence[int] | None = None,
    ) -> None:
        self._options = options
        self._choose = choose
        self._groups = groups
        self._owners: dict[int, int] = {}
        self._seen = 0
        #: The bit of each item, or 0 if it is unmatched.
        self.picks = [0] * len(options)
        self.taken = 0

    def add(self, item: int) -> bool:
        """Match this item as well, and return whether that worked. If it did not, nothing changes."""
        self._seen = 0
        return self._augment(item)

    def add_all(self) -> bool:
        return all(map(self.add, range(len(self._options))))

    def add_most(self) -> int:
        """Match as many items as possible, and return their number."""
        return sum(map(self.add, range(len(self._options))))

    def _augment(self, item: int) -> bool:
        options = self._options[item] & ~self._seen
        free = options & ~self.taken
        if free:
            self._give(item, self._choose(free, self.taken))
            return True
        while options:
            bit = options & -options
            group = self._group(bit)
            self._seen |= group
            if self._augment(self._owners[group]):
                self._give(item, bit)
                return True
            options &= ~self._seen
        return False

    def _group(self, bit: int) -> int:
        return bit if self._groups is None else self._groups[bit.bit_length() - 1]

    def _give(self, item: int, bit: int) -> None:
        group = self._group(bit)
        self.picks[item] = bit
        self._owners[group] = item
        self.taken |= group


def match_cells(allowed: Sequence[int], order: Iterable[int]) -> list[int] | None:
    """Return a different ``allowed`` host cell for each guest cell, using the earliest cells of ``order``.

    The sets of host cells that can be matched together form a matroid. So greedily keeping each cell that
    can still be matched gives the best set, by any measure that decreases along ``order``.
    """
    wanted = len(allowed)
    if allowed.count(allowed[0]) == wanted:
        host_cells = [cell for cell in order if allowed[0] >> cell & 1][:wanted]
        return host_cells if len(host_cells) == wanted else None
    guest_cells: dict[int, int] = {}  # by the host cells that they may use
    for guest_cell, usable in enumerate(allowed):
        guest_cells[usable] = guest_cells.get(usable, 0) | 1 << guest_cell
    cells = list(order)
    matching = Matching(
        [sum([members for usable, members in guest_cells.items() if usable >> cell & 1]) for cell in cells]
    )
    complete = (1 << wanted) - 1
    for position in range(len(cells)):
        if matching.add(position) and matching.taken == complete:
            host_cells = [0] * wanted
            for cell, pick in zip(cells, matching.picks, strict=True):
                if pick:
                    host_cells[pick.bit_length() - 1] = cell
            return host_cells
    return None
