"""Taking the hosts of a plan's waves out of service and back, while `apply_plan` makes the moves.

The store keeps no record of plans. One wave's hosts are enabled in the same commit in which the next wave's
are disabled, so the disabled hosts and the places of the guests tell a later call where to resume.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping

import attrs

from numasched.errors import LOG, InvalidFleet, some_of
from numasched.model import Code, Reason
from numasched.planning._plan import Outage, Plan
from numasched.planning._target import Target, host_in
from numasched.scheduler._internal import DryRun
from numasched.stores._internal import Transaction, backend_of, transact

NOT_EMPTY = Code("host-not-empty", "a host of the wave has guests", "{subject} still has {found}")
HOST_GONE = Code("host-gone", "a host of the wave has been removed", "a host of the wave is gone: {found}")
MAINTENANCE_FAILED = Code("maintenance-failed", "the maintenance failed", "the maintenance failed: {found}")

Maintain = Callable[[tuple[str, ...]], object]


def wave_to_resume(run: DryRun, plan: Plan, made: int) -> int:
    """Return the index of the first wave that is not known to be finished, after ``made`` moves."""
    ends = _ends(plan)
    possible = [n for n, outage in enumerate(plan.outages) if ends[n] - outage.moves <= made <= ends[n]]
    for index in possible:
        if 0 < len(disabled_for(run, plan, index)) == len(_hosts_to_toggle(plan.outages[index])):
            return index
    unfinished = (n for n in possible if not made or made < ends[n] or not _hosts_to_toggle(plan.outages[n]))
    return next(unfinished, len(ends))


def disabled_for(run: DryRun, plan: Plan, wave: int) -> tuple[str, ...]:
    """Return the hosts that this wave disables and that are disabled now."""
    hosts, names = run.view.hosts, _hosts_to_toggle(plan.outages[wave]) if wave < len(plan.outages) else []
    return tuple([name for name in names if name in hosts and not hosts[name].enabled])


def _ends(plan: Plan) -> list[int]:
    return list(itertools.accumulate(outage.moves for outage in plan.outages))


def _hosts_to_toggle(outage: Outage) -> list[str]:
    staying = set(outage.stay_disabled)
    return [name for name in outage.hosts if name not in staying]


class Outages:
    """Follows a plan's waves in a store or a dry run, from the wave ``current`` on."""

    def __init__(self, target: Target, plan: Plan, current: int, maintain: Maintain | None = None) -> None:
        self._target = target
        self._outages, self._ends = plan.outages, _ends(plan)
        self._current = current
        self._maintain = maintain
        self._started = False
        #: The hosts that have been maintained, and those that are now disabled for the plan.
        self.maintained: tuple[str, ...] = ()
        self.disabled: tuple[str, ...] = ()

    def advance_to(self, made: int) -> Reason | None:
        """Finish the waves that need only ``made`` moves, and disable the hosts of the one that follows."""
        try:
            if self._outages and not self._started:
                self._started = True
                self._begin_wave(self._current)
            while self._current < len(self._ends) and self._ends[self._current] <= made:
                if (reason := self._do_maintenance(self._outages[self._current].hosts)) is not None:
                    return reason
                self._begin_wave(self._current + 1)
        except InvalidFleet as error:
            return Reason(HOST_GONE, found=str(error))
        return None

    def _do_maintenance(self, names: tuple[str, ...]) -> Reason | None:
        target = self._target
        for name in names:
            host = host_in(target, name)
            if host.allocations:
                guests = dict.fromkeys(held.instance for held in host.allocations)
                return Reason(NOT_EMPTY, found=some_of(guests), subject=host.name)
            if isinstance(target, DryRun) and not host.up:  # it may be rebooting right now
                target.txn.put(attrs.evolve(host, up=True))
        try:
            if self._maintain is not None:
                self._maintain(names)
        except Exception as error:
            LOG.exception("the maintenance of %s failed", some_of(names))
            return Reason(MAINTENANCE_FAILED, found=str(error) or type(error).__name__)
        self.maintained += names
        return None

    def _begin_wave(self, index: int) -> None:
        """Enable the hosts of the last wave, and disable those of this one."""
        out = _hosts_to_toggle(self._outages[index]) if index < len(self._outages) else []
        self._set_enabled(dict.fromkeys(self.disabled, True) | dict.fromkeys(out, False))
        self._current, self.disabled = index, tuple(out)

    def _set_enabled(self, wanted: Mapping[str, bool]) -> None:
        def change(txn: Transaction) -> None:
            for name, enabled in wanted.items():
                txn.put(attrs.evolve(txn.host(name), enabled=enabled))

        def attempt(txn: Transaction) -> None:
            change(txn)
            txn.commit()

        if isinstance(self._target, DryRun):
            change(self._target.txn)
        else:
            transact(backend_of(self._target.store), attempt)
