"""The step of every search for waves: a drain that prefers hosts which no guest has to leave again."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from enum import IntEnum
from typing import NamedTuple

import attrs
import numpy as np

from numasched.fleet import Columns
from numasched.hardware._internal import Array
from numasched.model import Operation
from numasched.model._internal import PCPU
from numasched.planning._drain.evacuation import Evacuation, evacuation_of
from numasched.planning._drain.search import PackingSearch
from numasched.planning._loose_groups import LooseGroups
from numasched.planning._plan import Move
from numasched.planning._waves.equipment import rarities
from numasched.plugins import RequestContext
from numasched.scheduler._internal import DryRun
from numasched.weighers import ArrayWeigher

_GROUP_WEIGHERS = ("ServerGroupSoftAffinityWeigher", "ServerGroupSoftAntiAffinityWeigher")


class HostProgress(IntEnum):
    """Where a host is in the maintenance. A later one is a better destination."""

    WAITING, NOT_NAMED, DONE = range(3)


class PlannedWave(NamedTuple):
    hosts: list[str]
    moves: list[Move]


class _ValueWeigher(ArrayWeigher):
    def __init__(self, values: Array, maxval: float, multiplier: float) -> None:
        self.values, self.minval, self.maxval, self._multiplier = values, 0, maxval, multiplier

    def multiplier(self, host: object) -> float:
        return self._multiplier

    def weigh_all(self, fleet: Columns, request: RequestContext) -> Array:
        return self.values


class WaveDrainer:
    """Empties hosts in ``run``, its own copy of the dry run ``start``.

    Destinations rank by their `HostProgress`, then by soft server groups, and then in a fixed order.
    That fills one host after another, where the usual weighers would leave a little room on all of them.
    """

    def __init__(
        self, start: DryRun, waiting: Sequence[str], operations: Sequence[Operation], staying: Collection[str]
    ) -> None:
        self._operations, self._staying = operations, staying
        self._hosts = hosts = dict(start.view.hosts)
        self._row = {name: row for row, name in enumerate(sorted(hosts))}
        equipment = rarities(hosts)

        def rarity(name: str) -> tuple[tuple[int, ...], int, int]:
            host = hosts[name]
            return equipment[name], start.view.usage(host).inventory.capacity.get(PCPU, 0), host.memory_mb

        # Small, plain hosts are filled first, since a guest that needs another kind may be yet to come.
        self._places = {name: place for place, name in enumerate(sorted(self._row, key=rarity)[::-1])}
        self._turns = {name: turn for turn, name in enumerate(waiting)}
        self._by_progress = _ValueWeigher(np.zeros(len(hosts)), HostProgress.DONE, 1e5)
        self._order = _ValueWeigher(np.zeros(len(hosts)), len(hosts), 1e-3)
        for name in hosts:
            self.set_progress(name, HostProgress.WAITING if name in self._turns else HostProgress.NOT_NAMED)
        for_groups = [weigher for weigher in start.plugins.weighers if weigher.name in _GROUP_WEIGHERS]
        self.run = start.restarted().weighed_by([self._by_progress, *for_groups, self._order])

    def _progress_of(self, name: str) -> float:
        return float(self._by_progress.values[self._row[name]])

    def set_progress(self, name: str, progress: HostProgress) -> None:
        """Of the hosts that are waiting, the one whose turn comes last is filled first."""
        self._by_progress.values[self._row[name]] = progress
        self._order.values[self._row[name]] = (self._places if progress else self._turns)[name]

    def evacuation(self, run: DryRun, names: Sequence[str], groups: LooseGroups | None = None) -> Evacuation:
        """Gather these hosts' guests, in a fork in which the hosts are disabled."""
        fork = run.fork(*[attrs.evolve(run.txn.host(name), enabled=False) for name in names])
        staying = self._staying
        if settled := self._settled_members(fork, names):
            staying = {*staying, *settled}
        return evacuation_of(
            PackingSearch(fork, groups, self._progress_of), tuple(names), self._operations, staying
        )

    def _settled_members(self, run: DryRun, names: Sequence[str]) -> list[str]:
        """Return the members of these hosts' groups that are on finished hosts. They must not move again."""
        groups = {held.server_group for name in names for held in run.txn.host(name).allocations}
        return [
            held.instance
            for group in filter(None, groups)
            for name in run.view.group_hosts(group, None)
            if self._progress_of(name) == HostProgress.DONE
            for held in run.txn.host(name).allocations
            if held.server_group == group
        ]

    def return_to_service(self, run: DryRun, names: Sequence[str]) -> None:
        for name in names:
            run.txn.put(attrs.evolve(run.txn.host(name), enabled=self._hosts[name].enabled))
            self.set_progress(name, HostProgress.DONE)
