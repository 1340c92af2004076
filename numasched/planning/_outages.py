"""Taking the hosts of a plan's waves out of service and back, while `apply_plan` makes the moves.

The store keeps no record of plans. One wave's hosts are enabled in the same commit in which the next wave's
are disabled, so the disabled hosts and the places of the guests tell a later call where to resume.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import attrs

from numasched.errors import LOG, InvalidFleet, some_of
from numasched.model import Code, Reason
from numasched.planning._plan import Outage, Plan
from numasched.planning._target import Target, host_in
from numasched.scheduler._internal import DryRun
from numasched.stores._internal import Transaction, backend_of, transact

NOT_EMPTY = Code("host-not-empty", "a host of the wave has guests", "{subject} still has {found}")
HOST_GONE = Code("host-gone", "a host of the wave has been removed", "a host of the wave is gone: {found}")
DISABLED_SINCE = Code(
    "host-disabled-since", "someone else has disabled a host", "someone else has disabled {found}"
)
MAINTENANCE_FAILED = Code("maintenance-failed", "the maintenance failed", "the maintenance failed: {found}")

Maintain = Callable[[tuple[str, ...]], object]


class Position(NamedTuple):
    """The moves ``made``, the first ``wave`` that is not finished, and the hosts ``disabled`` for it."""

    made: int
    wave: int
    disabled: tuple[str, ...] = ()


def where_to_resume(run: DryRun, plan: Plan, least: int, most: int) -> Position:
    """Find the wave that is under way, given that ``least`` to ``most`` moves have been made."""
    hosts, ends = run.view.hosts, _ends(plan)
    starts = [0, *ends]

    def disabled(wave: int) -> tuple[str, ...]:
        return tuple([n for n in _hosts_to_toggle(plan.outages[wave]) if n in hosts and not hosts[n].enabled])

    possible = [wave for wave, end in enumerate(ends) if starts[wave] <= most and least <= end]
    for wave in possible:
        if 0 < len(disabled(wave)) == len(_hosts_to_toggle(plan.outages[wave])):
            return Position(max(least, starts[wave]), wave, disabled(wave))
    for wave in possible:
        if not least or least < ends[wave] or not _hosts_to_toggle(plan.outages[wave]):
            # If the wave has not begun, then someone else has disabled these hosts.
            return Position(least, wave, disabled(wave) if least > starts[wave] else ())
    return Position(least, len(ends))


def hosts_from(plan: Plan, wave: int) -> tuple[str, ...]:
    return tuple([name for outage in plan.outages[wave:] for name in outage.hosts])


def _ends(plan: Plan) -> list[int]:
    return list(itertools.accumulate(outage.moves for outage in plan.outages))


def _hosts_to_toggle(outage: Outage) -> list[str]:
    staying = set(outage.stay_disabled)
    return [name for name in outage.hosts if name not in staying]


class Outages:
    """Follows a plan's waves in a store or a dry run, from a position on."""

    def __init__(self, target: Target, plan: Plan, start: Position, maintain: Maintain | None = None) -> None:
        self._target = target
        self._outages, self._ends = plan.outages, _ends(plan)
        self.current = start.wave
        self._maintain = maintain
        self._started = False
        #: The hosts that have been maintained, and those that are now disabled for the plan.
        self.maintained: tuple[str, ...] = ()
        self.disabled = start.disabled

    def advance_to(self, made: int) -> Reason | None:
        """Finish the waves that need only ``made`` moves, and disable the hosts of the one that follows."""
        reason = None
        try:
            if self._outages and not self._started:
                self._started = True
                reason = self._begin_wave(self.current)
            while reason is None and self.current < len(self._ends) and self._ends[self.current] <= made:
                reason = self._do_maintenance(self._outages[self.current].hosts)
                if reason is None:
                    reason = self._begin_wave(self.current + 1)
        except InvalidFleet as error:
            return Reason(HOST_GONE, found=str(error))
        return reason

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

    def _begin_wave(self, index: int) -> Reason | None:
        """Enable the hosts of the last wave, and disable those of this one.

        A wave does not begin if someone else has disabled one of its hosts, which would end up enabled.
        """
        out, ours = (
            _hosts_to_toggle(self._outages[index]) if index < len(self._outages) else [],
            set(self.disabled),
        )
        if others := [name for name in out if name not in ours and not host_in(self._target, name).enabled]:
            out = []
        self._set_enabled(dict.fromkeys(self.disabled, True) | dict.fromkeys(out, False))
        self.current, self.disabled = index, tuple(out)
        return Reason(DISABLED_SINCE, found=some_of(others)) if others else None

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
