"""Filling one wave after another with the hosts whose guests still find room."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from numasched.planning._loose_groups import LooseGroups
from numasched.planning._plan import no_progress
from numasched.planning._waves.emptying import PlannedWave, WaveDrainer
from numasched.planning._waves.equipment import equipment_of
from numasched.planning._waves.limits import WaveLimits

# A wave is full for a kind of host once so many of them in a row could not be emptied.
_FAILURES_IN_A_ROW = 12
_STEPS_FOR_A_HOST = 500
_MANY_WAVES = 50


class GreedyWaves:
    """Takes the hosts in the given order. A wave has at most ``max_busy`` hosts that need moves.

    With ``direct``, a host waits for a later wave if one of its guests would have to move twice.
    """

    def __init__(
        self,
        drainer: WaveDrainer,
        order: Sequence[str],
        limits: WaveLimits,
        on_emptied: Callable[[], None],
        max_busy: int,
        direct: bool = False,
    ) -> None:
        self._drainer, self._run = drainer, drainer.run
        self._limits = limits
        self._on_emptied = on_emptied
        self._max_busy = max_busy
        self._direct = direct
        self._groups = LooseGroups(self._run.fleet)
        self._waiting = dict.fromkeys(order)
        self._kinds = {name: self._kind_of(name) for name in order}

    def _kind_of(self, name: str) -> Hashable:
        state, equipment = self._run.view.state(name), equipment_of(self._run.txn.host(name))
        return state.vcpus, state.memory_mb, equipment, *[group.name for group in state.aggregates]

    def plan(self, max_waves: int) -> list[PlannedWave]:
        """Return waves for as many hosts as possible. It stops once more than ``max_waves`` are certain."""
        waves: list[PlannedWave] = []
        while self._waiting and self._may_finish_in(max_waves - len(waves)):
            wave = self._next_wave(0, self._direct)
            if not wave.hosts and self._direct:
                wave = self._next_wave(0, False)
            if not wave.hosts:
                wave = self._next_wave(_STEPS_FOR_A_HOST, False)
            if not wave.hosts:
                break
            for name in wave.hosts:
                del self._waiting[name]
            self._drainer.return_to_service(self._run, wave.hosts)
            waves.append(wave)
        return waves

    def _may_finish_in(self, waves: int) -> bool:
        """With many waves to go the bound is not worth its cost, which grows with the hosts."""
        return (
            waves >= min(len(self._waiting), _MANY_WAVES) or self._limits.fewest_waves(self._waiting) <= waves
        )

    def _next_wave(self, steps: int, direct: bool) -> PlannedWave:
        wave, limits, busy = PlannedWave([], []), self._limits, 0
        domains: set[Hashable] = set()
        receivers: set[str] = set()
        failures: Counter[Hashable] = Counter()
        for name in self._waiting:
            if len(wave.hosts) == limits.max_hosts:
                break
            has_guests, kind = bool(self._run.txn.host(name).allocations), self._kinds[name]
            if (
                name in receivers
                or (len(domains) == limits.max_domains and limits.domain[name] not in domains)
                or (has_guests and (busy == self._max_busy or failures[kind] == _FAILURES_IN_A_ROW))
            ):
                continue
            evacuation = self._drainer.evacuation(self._run, [name], self._groups)
            evacuation.unwanted = self._waiting if direct else ()
            moves = evacuation.plan(steps, no_progress, self._groups)
            if not evacuation.is_complete or (direct and any(m.destination in self._waiting for m in moves)):
                failures[kind] += bool(wave.hosts) or direct  # the first host of a wave is always looked for
                continue
            self._run = evacuation.after
            self._run.settle()
            self._groups.record(moves)
            wave.hosts.append(name)
            wave.moves.extend(moves)
            receivers.update(move.destination for move in moves)
            domains.add(limits.domain[name])
            busy, failures[kind] = busy + has_guests, 0
            self._on_emptied()
        return wave
