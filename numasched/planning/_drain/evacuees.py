"""The guests that must leave their hosts."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence

from numasched.filters._internal import IGNORED
from numasched.hardware._internal import Needs
from numasched.model import Allocation, Code, GroupPolicy, Operation, Reason, Request
from numasched.model._internal import HOST_HINTS, description_of
from numasched.planning._words import tally_in_words
from numasched.scheduler import RankedHost, Scheduler
from numasched.scheduler._internal import trial_of

NO_DESTINATION = Code("no-destination", "no other host can take it", "no other host can take it ({found})")
HELD_BY_GROUP = Code(
    "held-by-affinity",
    "moving it would split its affinity group",
    "moving it would split the affinity group {subject}",
)


class Leaver:
    """A guest of one of the ``closed`` hosts. Raises `InvalidRequest` if the scheduler refuses its move."""

    def __init__(
        self,
        scheduler: Scheduler,
        allocation: Allocation,
        source: str,
        closed: tuple[str, ...],
        operation: Operation,
    ) -> None:
        self._scheduler = scheduler
        self.instance = allocation.instance
        self.source = source
        self.group = allocation.server_group
        self.request = Request(instance=self.instance, operation=operation, ignore_hosts=closed)
        self.trial = trial_of(scheduler, self.request)
        guest = self.trial.request.guest
        pins = max([len(cell.pinned) for cell in guest.cells], default=0)
        #: Greater for guests that are harder to place.
        self.size = (len(guest.devices) + len(guest.functions), pins, guest.vcpus, guest.memory_mb)

    @functools.cached_property
    def needs(self) -> Needs:
        return Needs(self.trial.request.guest)

    @functools.cached_property
    def ranking(self) -> Sequence[RankedHost]:
        """The hosts that could take it before any other guest has moved."""
        return self._scheduler.rank(self.request)

    @property
    def minds_others(self) -> bool:
        """Whether it matters to it where other guests are."""
        return self.group is not None or bool(self.trial.request.hinted_hosts)

    def is_like(self, other: Leaver) -> bool:
        ours, theirs = self.trial.request, other.trial.request
        return ours.guest == theirs.guest and description_of(ours) == description_of(theirs)

    def why_homeless(self) -> Reason:
        group, members = self.trial.request.server_group, self.trial.request.group_hosts
        closed = set(self.request.ignore_hosts)
        if group and group.policy is GroupPolicy.AFFINITY and members and members.keys() <= closed:
            return Reason(HELD_BY_GROUP, subject=group.name)
        tally = [each for each in self._scheduler.explain(self.request).tally if each.code != IGNORED]
        return Reason(NO_DESTINATION, found=tally_in_words(tally) or "there is none")


def are_tangled(leavers: Collection[Leaver]) -> bool:
    """Whether one guest's move could open a host to another, which no search here allows for."""
    instances = {leaver.instance for leaver in leavers}
    groups: dict[str, object] = {}
    for leaver in leavers:
        request = leaver.trial.request
        for hint in HOST_HINTS:
            if not instances.isdisjoint(request.scheduler_hints.get(hint, ())):
                return True
        if leaver.group and groups.setdefault(leaver.group, request.server_group) != request.server_group:
            return True
    return False
