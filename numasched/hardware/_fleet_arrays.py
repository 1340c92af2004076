"""The hardware of a whole fleet in arrays, kept up to date a host at a time."""

from __future__ import annotations

import numpy as np

from numasched.hardware._cell_arrays import WIDEST, Array, CellArrays
from numasched.hardware._device_arrays import DeviceArrays
from numasched.hardware._usage import Usage


class FleetArrays:
    def __init__(self, usages: list[Usage]) -> None:
        self.usages = usages
        #: For each host, a number that rises whenever it changes.
        self.versions = np.zeros(len(usages), np.int64)
        self._build()

    def _build(self) -> None:
        try:
            self.cells = CellArrays(self.usages)
        except OverflowError:
            self.cells = CellArrays(self.usages, roomy=True)
        self.devices = DeviceArrays(self.usages, self.cells)
        self.split_l3 = np.zeros(len(self.usages), np.bool_)
        self.reconfigurable = np.zeros(len(self.usages), np.bool_)
        #: For each network that any cell declares, the cells of each host that do, as a bitmask.
        self.networks: dict[str | None, Array] = {}
        for row, usage in enumerate(self.usages):
            self._describe(row, usage)

    def _describe(self, row: int, usage: Usage) -> None:
        topology = usage.inventory.topology
        self.split_l3[row] = topology.split_l3
        self.reconfigurable[row] = bool(usage.inventory.devices.reconfigurable)
        for network, cells in topology.networks.items():
            if network not in self.networks:
                self.networks[network] = np.zeros(len(self.usages), self.cells.word)
            if len(topology.cells) <= WIDEST:
                self.networks[network][row] = cells

    def update(self, row: int, after: Usage) -> None:
        before, self.usages[row] = self.usages[row], after
        self.versions[row] += 1
        if len(after.cells) != len(before.cells):
            return self._build()
        try:
            self.cells.update(row, before, after)
        except OverflowError:
            return self._build()
        self.devices.update(row, before, after)
        if after.inventory is not before.inventory:
            for network in before.inventory.topology.networks:
                self.networks[network][row] = 0
            self._describe(row, after)
        return None
