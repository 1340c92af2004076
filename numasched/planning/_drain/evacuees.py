"""The guests that must leave their hosts."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Iterator, Sequence

from numasched.errors import InvalidRequest
from numasched.filters._internal import IGNORED
from numasched.model import Allocation, Code, Operation, Reason, Request
from numasched.model._internal import HOST_HINTS, description_of
from numasched.planning._plugins import reads_other_hosts, with_filters
from numasched.planning._words import tally_in_words
from numasched.scheduler import RankedHost
from numasched.scheduler._internal import DryRun, PreparedRequest

NO_DESTINATION = Code("no-destination", "no other host can take it", "no other host can take it ({found})")
HELD_BY_GROUP = Code(
    "held-by-affinity",
    "moving it would split its affinity group",
    "moving it would split the affinity group {subject}",
)


class Evacuee:
    """A guest of one of the ``closed`` hosts, moved by the first of the ``operations``.

    Raises `InvalidRequest` if that move is not a valid request.
    """

    def __init__(
        self,
        run: DryRun,
        allocation: Allocation,
        source: str,
        closed: tuple[str, ...],
        operations: Sequence[Operation],
    ) -> None:
        self._run = run
        self._fallbacks = operations[1:]
        self.allocation = allocation
        self.instance = allocation.instance
        self.source = source
        self.request = Request(instance=self.instance, operation=operations[0], ignore_hosts=closed)
        self.prepared = run.prepare(self.request)
        self.guest = guest = self.prepared.request.guest
        pins = max([len(cell.pinned) for cell in guest.cells], default=0)
        parts = len(guest.devices + guest.functions + guest.slices + guest.groups)
        #: Greater for guests that are harder to place.
        self.size = (parts, pins, guest.vcpus, guest.memory_mb)
        #: Whether a custom plugin may let another guest's move change where this one can go.
        self.reads_other_hosts = reads_other_hosts(run, self.prepared)

    @functools.cached_property
    def variants(self) -> list[Evacuee]:
        """The guest as each of its operations would move it. The later ones ask less of a host."""
        variants = [self]
        for operation in self._fallbacks:
            with contextlib.suppress(InvalidRequest):
                variants.append(
                    Evacuee(self._run, self.allocation, self.source, self.request.ignore_hosts, [operation])
                )
        return variants

    def variants_lazily(self) -> Iterator[Evacuee]:
        """Yield the `variants`, and prepare the later ones only if the first will not do."""
        yield self
        yield from self.variants[1:]

    @functools.cached_property
    def ranking(self) -> Sequence[RankedHost]:
        """The hosts that could take it, by any of its operations, before any other guest has moved."""
        first, *others = [self._run.rank_prepared(variant.prepared) for variant in self.variants]
        if not others:
            return first
        return list({ranked.host: ranked for hosts in (first, *others) for ranked in hosts}.values())

    @functools.cached_property
    def counting_only(self) -> PreparedRequest:
        """Its request with only the filters that count guests, whose verdicts no order of arrival changes."""
        return with_filters(self.prepared, "counts", "group")

    @property
    def depends_on_others(self) -> bool:
        """Whether its destinations depend on where other guests are."""
        return bool(
            self.allocation.server_group or self.prepared.request.hinted_hosts or self.reads_other_hosts
        )

    def prepared_in(self, run: DryRun) -> PreparedRequest:
        """Return its request as it is after the moves of other guests in this run."""
        return run.prepare(self.request) if self.depends_on_others else self.prepared

    def is_like(self, other: Evacuee) -> bool:
        ours, theirs = self.prepared.request, other.prepared.request
        same_operations = (ours.operation, self._fallbacks) == (theirs.operation, other._fallbacks)
        return (
            same_operations and ours.guest == theirs.guest and description_of(ours) == description_of(theirs)
        )

    def why_no_destination(self) -> Reason:
        tally = [
            entry for entry in self._run.explain(self.variants[-1].request).tally if entry.code != IGNORED
        ]
        return Reason(NO_DESTINATION, found=tally_in_words(tally) or "there is none")


def are_interdependent(evacuees: Collection[Evacuee]) -> bool:
    """Whether one guest's move could open a host to another. A failed search then proves nothing."""
    instances = {evacuee.instance for evacuee in evacuees}
    groups: dict[str, object] = {}
    for evacuee in evacuees:
        request, group = evacuee.prepared.request, evacuee.allocation.server_group
        if (
            evacuee.reads_other_hosts
            or any(not instances.isdisjoint(request.scheduler_hints.get(hint, ())) for hint in HOST_HINTS)
            or (group and groups.setdefault(group, request.server_group) != request.server_group)
        ):
            return True
    return False
