"""The arrays of a whole fleet, kept in step as hosts change, come and go."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import partial
from typing import Any

import numpy as np

from numasched.hardware._arrays.cells import MAX_CELLS, Array, CellArrays, Resize, with_row, without_row
from numasched.hardware._arrays.devices import DeviceArrays
from numasched.hardware._resources.networks import Network
from numasched.hardware._usage import Usage

#: The answer for a host that has not been solved since it last changed.
UNKNOWN = -1

_MAX_CACHED_ANSWERS = 64


class FleetArrays:
    """The cells, devices and networks of all hosts. A host's row is its position in ``usages``."""

    def __init__(self, usages: list[Usage]) -> None:
        self.usages = usages
        self._changes = 0
        #: For each host, the number of changes that the fleet had seen when the host last changed.
        self._changed_at = np.zeros(len(usages), np.int64)
        self._answers: dict[Hashable, tuple[Array, int]] = {}
        self._build()

    def _build(self) -> None:
        try:
            self.cells = CellArrays(self.usages)
        except OverflowError:
            self.cells = CellArrays(self.usages, use_int64=True)
        self.devices = DeviceArrays(self.usages, self.cells)
        self._networks: dict[Network, Array] = {}
        for row, usage in enumerate(self.usages):
            self._write_networks(row, usage)

    def _write_networks(self, row: int, usage: Usage) -> None:
        for network, cells in usage.inventory.topology.networks.items():
            if network not in self._networks:
                self._networks[network] = np.zeros(len(self.usages), self.cells.word)
            if len(usage.cells) <= MAX_CELLS:
                self._networks[network][row] = cells

    def cells_of(self, networks: Iterable[Network]) -> list[Array]:
        """Return, for each of these networks that any cell declares, each host's cells that do."""
        return [self._networks[network] for network in networks if network in self._networks]

    @property
    def changes(self) -> int:
        """How many changes the fleet has seen."""
        return self._changes

    def changed_since(self, changes: int) -> Array:
        """Return the rows of the hosts that have changed since the fleet had seen this many changes."""
        return (self._changed_at > changes).nonzero()[0]

    def answers(self, question: Hashable, dtype: type[np.integer[Any]] = np.int16) -> Array:
        """Return an array in which to keep a number for each host. It is `UNKNOWN` once the host changes.

        Only the questions that were asked most recently are remembered.
        """
        if known := self._answers.pop(question, None):
            answers, asked_at = known
            answers[self._changed_at > asked_at] = UNKNOWN
        else:
            answers = np.full(len(self.usages), UNKNOWN, dtype)
            if len(self._answers) >= _MAX_CACHED_ANSWERS:
                del self._answers[next(iter(self._answers))]
        self._answers[question] = answers, self._changes
        return answers

    def update(self, row: int, after: Usage) -> None:
        before = self.usages[row]
        if len(after.cells) != len(before.cells):
            self.delete(row)
            return self.insert(row, after)
        self.usages[row] = after
        self._changed_at[row] = self._changes = self._changes + 1
        try:
            self.cells.update(row, before, after)
        except OverflowError:
            return self._build()
        self.devices.update(row, before, after)
        if after.inventory is not before.inventory:
            for network in before.inventory.topology.networks:
                self._networks[network][row] = 0
            self._write_networks(row, after)
        return None

    def insert(self, row: int, usage: Usage) -> None:
        self.usages.insert(row, usage)
        hosts = partial(with_row, row=row)
        self._resize(hosts)
        self._changed_at[row] = self._changes = self._changes + 1
        try:
            cells = self.cells.insert(row, usage)
        except OverflowError:
            return self._build()
        self.devices.resize(hosts, cells)
        self.devices.write(row, usage)
        return self._write_networks(row, usage)

    def delete(self, row: int) -> None:
        del self.usages[row]
        hosts = partial(without_row, row=row)
        self._resize(hosts)
        self.devices.resize(hosts, self.cells.delete(row))

    def _resize(self, hosts: Resize) -> None:
        self._changed_at = hosts(self._changed_at)
        self._answers = {question: (hosts(known), at) for question, (known, at) in self._answers.items()}
        self._networks = {network: hosts(cells) for network, cells in self._networks.items()}
