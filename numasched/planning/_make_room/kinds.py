"""Guests that ask for the same, so that one trial and one set of amounts serve them all."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

import attrs

from numasched.errors import InvalidRequest
from numasched.filters._internal import ServerGroupAntiAffinityFilter
from numasched.hardware._internal import Needs, Usage
from numasched.model import Allocation, Host, Operation, Request, ServerGroup
from numasched.model._internal import DIFFERENT_HOST, EMPTY, SAME_HOST
from numasched.planning._make_room.amounts import MEMBERS, Amounts, Measure, seatings
from numasched.scheduler import Scheduler
from numasched.scheduler._internal import Trial, request_of, retained_devices, trial_of


class Whereabouts(NamedTuple):
    """Where a guest's group and the instances of its hints are, in an imagined state."""

    group_hosts: Mapping[str, int] = EMPTY
    hinted_hosts: Mapping[str, frozenset[str]] = EMPTY


def hinted(request: Request, hint: str) -> frozenset[str]:
    """The instances that a hint names."""
    return frozenset(request.scheduler_hints.get(hint) or ())


def likeness(allocation: Allocation, host: Host) -> Hashable:
    """Equal for guests whose live migrations ask the same of a host."""
    request = request_of(allocation, host)
    if request.ports:
        request = attrs.evolve(request, ports=tuple([attrs.evolve(port, id=None) for port in request.ports]))
    cells = [
        (cell.vcpus.bits, tuple(cell.pins), cell.memory_mb, cell.page_size_kb) for cell in allocation.cells
    ]
    return request, tuple(cells), retained_devices(allocation, host) if allocation.devices else None


def migration_trial(scheduler: Scheduler, instance: str, known_group: ServerGroup | None) -> Trial:
    """It bars no host, since it stands for like guests on others too, and a guest may come back."""
    trial = trial_of(scheduler, Request(instance=instance, operation=Operation.LIVE_MIGRATE))
    group = trial.request.server_group
    # Imported guests know only their group's name. The request may be the one place that has its policy.
    if group and known_group and group.policy is None and group.name == known_group.name:
        group = known_group
    return trial.changed(ignore_hosts=(), server_group=group)


class Kind:
    def __init__(self, make_trial: Callable[[], Trial]) -> None:
        self._make_trial = make_trial
        self._seatings: dict[int, tuple[Usage, list[Amounts]]] = {}

    @functools.cached_property
    def _trial(self) -> Trial | None:
        """None if the stored request is no longer valid, as when its alias has left the configuration."""
        try:
            return self._make_trial()
        except InvalidRequest:
            return None

    @functools.cached_property
    def needs(self) -> Needs | None:
        return None if self._trial is None else Needs(self._trial.request.guest)

    @functools.cached_property
    def request(self) -> Request:
        return Request() if self._trial is None else self._trial.request

    @functools.cached_property
    def hints(self) -> dict[str, frozenset[str]]:
        return {hint: names for hint in (SAME_HOST, DIFFERENT_HOST) if (names := hinted(self.request, hint))}

    @property
    def size(self) -> tuple[int, int]:
        return (0, 0) if self.needs is None else (self.needs.guest.memory_mb, self.needs.guest.vcpus)

    def trial(self, company: Whereabouts) -> Trial:
        """Only for a kind that has seatings."""
        assert self._trial is not None
        if self.request.server_group is None and not self.hints:
            return self._trial
        return self._trial.changed(**company._asdict())

    def seatings(self, blank: Usage) -> list[Amounts]:
        # Like hosts share one blank usage. It is kept, so that its id stays its own.
        if id(blank) not in self._seatings:
            found = [] if self.needs is None else seatings(self.needs, blank, self._place_in_group)
            self._seatings[id(blank)] = (blank, found)
        return self._seatings[id(blank)][1]

    @functools.cached_property
    def _place_in_group(self) -> dict[Measure, int]:
        group, filters = self.request.server_group, self._trial.filters if self._trial else ()
        kept_apart = any(isinstance(each, ServerGroupAntiAffinityFilter) for each in filters)
        # A guest that is resized is a member already, and may stay where it is.
        if group and kept_apart and self.request.operation is not Operation.RESIZE:
            return {(MEMBERS, (group.name, group.max_server_per_host)): 1}
        return {}
