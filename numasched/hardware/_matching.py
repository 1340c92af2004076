"""Bipartite matching by augmenting paths, on sets held as integers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence


def _lowest(free: int, taken: int) -> int:
    return free & -free


class Matching:
    """Gives each seeker one bit of its ``options``, moving earlier seekers aside where that helps.

    ``choose(free, taken)`` picks among bits that are all free. With ``slots``, bit i takes all of
    ``slots[i]`` out of use; any two slots are equal or disjoint.
    """

    __slots__ = ("_choose", "_options", "_owners", "_seen", "_slots", "picks", "taken")

    def __init__(
        self,
        options: Sequence[int],
        choose: Callable[[int, int], int] = _lowest,
        slots: Sequence[int] | None = None,
    ) -> None:
        self._options = options
        self._choose = choose
        self._slots = slots
        self._owners: dict[int, int] = {}
        self._seen = 0
        self.picks = [0] * len(options)
        self.taken = 0

    def add(self, seeker: int) -> bool:
        """Whether this seeker can be served beside those that are. If not, nothing changes."""
        self._seen = 0
        return self._serve(seeker)

    def add_all(self) -> bool:
        return all(map(self.add, range(len(self._options))))

    def add_most(self) -> int:
        """Serve as many as can be, and count them."""
        return sum(map(self.add, range(len(self._options))))

    def _serve(self, seeker: int) -> bool:
        options = self._options[seeker] & ~self._seen
        free = options & ~self.taken
        if free:
            self._give(seeker, self._choose(free, self.taken))
            return True
        while options:
            bit = options & -options
            slot = self._slot(bit)
            self._seen |= slot
            if self._serve(self._owners[slot]):
                self._give(seeker, bit)
                return True
            options &= ~self._seen
        return False

    def _slot(self, bit: int) -> int:
        return bit if self._slots is None else self._slots[bit.bit_length() - 1]

    def _give(self, seeker: int, bit: int) -> None:
        slot = self._slot(bit)
        self.picks[seeker] = bit
        self._owners[slot] = seeker
        self.taken |= slot


def takers_of(edges: Sequence[int], host_cell: int) -> int:
    """The guest cells that can sit on this host cell."""
    return sum([1 << guest_cell for guest_cell, edge in enumerate(edges) if edge >> host_cell & 1])


def seat(edges: Sequence[int], order: Iterable[int]) -> list[int] | None:
    """A host cell of its own for each guest cell, from its set in ``edges``, as early in ``order`` as can be.

    The sets of host cells that can be seated together form a matroid. So keeping each cell that still can
    be gives the best set for any value that falls along ``order``.
    """
    wanted = len(edges)
    if edges.count(edges[0]) == wanted:
        seats = [cell for cell in order if edges[0] >> cell & 1][:wanted]
        return seats if len(seats) == wanted else None
    by_edge: dict[int, int] = {}
    for guest_cell, edge in enumerate(edges):
        by_edge[edge] = by_edge.get(edge, 0) | 1 << guest_cell
    cells = list(order)
    matching = Matching([sum([g for edge, g in by_edge.items() if edge >> cell & 1]) for cell in cells])
    everyone = (1 << wanted) - 1
    for position in range(len(cells)):
        if matching.add(position) and matching.taken == everyone:
            seats = [0] * wanted
            for cell, pick in zip(cells, matching.picks, strict=True):
                if pick:
                    seats[pick.bit_length() - 1] = cell
            return seats
    return None
