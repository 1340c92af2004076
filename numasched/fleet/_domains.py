"""The hosts, grouped by their value of one label."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from numasched.hardware._internal import Array, Mask


class Domains:
    """The domains of one label, such as the racks. Like any column, it is good for the current call only.

    Each domain has a number, in no particular order. The hosts without the label share a number too, whose
    name is None. A domain whose last host has left may keep its number for a while.
    """

    __slots__ = ("_number_of", "_numbers")

    def __init__(self, number_of: Mapping[str | None, int], numbers: Array) -> None:
        self._number_of = number_of
        self._numbers = numbers.view()
        self._numbers.flags.writeable = False

    @property
    def numbers(self) -> Array:
        """For each host, the number of its domain."""
        return self._numbers

    @property
    def names(self) -> Sequence[str | None]:
        """For each number, the name of its domain."""
        return list(self._number_of)

    @property
    def labelled(self) -> Mask:
        """For each host, whether it has the label."""
        return ~self.hosts_in(None)

    def hosts_in(self, domain: str | None) -> Mask:
        """For each host, whether it is in this domain."""
        found: Mask = self._numbers == self._number_of.get(domain, -1)
        return found

    def totals(self, per_host: Array) -> Array:
        """Add up an array over the hosts. The result has a float for each number."""
        return np.bincount(self._numbers, per_host, len(self._number_of))

    def by_name(self, values: Mapping[str, int]) -> Array:
        """Return an array over the hosts with the value of each one's domain, or zero if it is not named."""
        per_domain = np.zeros(len(self._number_of), np.int32)
        for name, value in values.items():
            if (number := self._number_of.get(name)) is not None:
                per_domain[number] = value
        return per_domain.take(self._numbers)
