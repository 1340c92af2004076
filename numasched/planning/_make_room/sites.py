"""One host in one imagined state, and how far a guest is from fitting there."""

from __future__ import annotations

import copy
import functools
import heapq
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import NamedTuple

from numasched.hardware._internal import Usage, charge, remember
from numasched.model import Allocation, Host
from numasched.model._internal import with_allocations
from numasched.planning._make_room.amounts import RESOURCE, Amounts, Holding, Measure, room
from numasched.planning._make_room.kinds import Kind

#: More moves than any plan has.
NEVER = 1 << 30


class Tenant(NamedTuple):
    """A guest that may move."""

    allocation: Allocation
    holding: Holding

    @property
    def instance(self) -> str:
        return self.allocation.instance


class Opening(NamedTuple):
    """One way for a guest to sit on a host. At least ``fewest`` tenants must leave first."""

    fewest: int
    spare: float  # the share of the host that would stay free
    host: str
    amounts: Amounts


def promise(opening: Opening) -> tuple[int, float, str]:
    """Few moves come first, and then a tight fit, which keeps the large holes for large guests."""
    return opening[:3]


class Site:
    """A host that never changes, so that what is worked out about it can be kept."""

    def __init__(
        self, host: Host, usage: Usage, blank: Usage, find_tenants: Callable[[], list[Tenant]]
    ) -> None:
        self.name = host.name
        self.host = host
        self.usage = usage
        self.blank = blank
        self._find_tenants = find_tenants
        self._rooms: dict[Measure, int] = {}
        self._largest: dict[Measure, list[int]] = {}
        self._without: dict[str, Site] = {}
        self._glances: dict[Kind, list[Opening]] = {}
        self._openings: dict[Kind, list[Opening]] = {}
        # What the board has worked out.
        self.answers: dict[Hashable, bool] = {}
        self.classes: list[list[Tenant]] | None = None
        self.roles: Hashable = None

    @functools.cached_property
    def tenants(self) -> list[Tenant]:
        return self._find_tenants()

    @functools.cached_property
    def stripped(self) -> Site:
        """The host once every tenant has left."""
        return self.less({tenant.instance for tenant in self.tenants}) if self.tenants else self

    def less(self, instances: set[str]) -> Site:
        staying = tuple([held for held in self.host.allocations if held.instance not in instances])
        host, usage = with_allocations(self.host, staying), charge(self.blank, staying)
        remember(host, usage)
        tenants = [tenant for tenant in self.tenants if tenant.allocation.instance not in instances]
        return Site(host, usage, self.blank, lambda: tenants)

    def without(self, tenant: Tenant) -> Site:
        if tenant.instance not in self._without:
            self._without[tenant.instance] = self.less({tenant.instance})
        return self._without[tenant.instance]

    def room(self, measure: Measure) -> int:
        found = self._rooms.get(measure)
        if found is None:
            found = self._rooms[measure] = room(self.host, self.usage, measure)
        return found

    def gaps(self, amounts: Amounts) -> dict[Measure, int]:
        """By how much the host falls short."""
        return {measure: gap for measure, n in amounts.items() if (gap := n - self.room(measure)) > 0}

    def fewest(self, amounts: Amounts) -> int:
        """A lower bound on the tenants that must leave: for each gap, those that free most go first."""
        fewest = 0
        for measure, gap in self.gaps(amounts).items():
            if measure not in self._largest:
                freed = [tenant.holding.frees(measure) for tenant in self.tenants]
                self._largest[measure] = sorted(freed, reverse=True)
            for count, amount in enumerate(self._largest[measure], 1):
                gap -= amount
                if gap <= 0:
                    fewest = max(fewest, count)
                    break
            else:
                return NEVER
        return fewest

    def glance(self, kind: Kind) -> list[Opening]:
        """Without a look at the tenants: ``fewest`` is 0 if nobody has to leave, and else 1."""
        if kind not in self._glances:
            self._glances[kind] = [
                Opening(int(bool(self.gaps(amounts))), self._spare(amounts), self.name, amounts)
                for amounts in kind.seatings(self.blank)
            ]
        return self._glances[kind]

    def vacancies(self, kind: Kind) -> list[Opening]:
        return [opening for opening in self.glance(kind) if not opening.fewest]

    def openings(self, kind: Kind) -> list[Opening]:
        """The best comes first."""
        if kind not in self._openings:
            found = [each._replace(fewest=self.fewest(each.amounts)) for each in self.glance(kind)]
            self._openings[kind] = sorted([each for each in found if each.fewest < NEVER], key=promise)
        return self._openings[kind]

    def _spare(self, amounts: Amounts) -> float:
        capacity = self.usage.inventory.capacity
        return sum(
            abs(self.room(measure) - amount) / max(capacity.get(measure[1], 0), 1)
            for measure, amount in amounts.items()
            if measure[0] == RESOURCE
        )


class Ranking:
    """A fleet's openings for one kind of guest, best first. It looks at tenants only as far as it is read."""

    def __init__(self, sites: Mapping[str, Site], kind: Kind) -> None:
        self._kind = kind
        glances = sorted([each for site in sites.values() for each in site.glance(kind)], key=promise)
        self._vacancies = [each for each in glances if not each.fewest]
        # Each copy of a tee reads from the start, and all share what any has read.
        (self._others,) = itertools.tee(_looked_into(glances[len(self._vacancies) :], sites), 1)

    def with_changes(self, changed: Mapping[str, Site], vacant: bool) -> Iterator[Opening]:
        def merged(known: Iterator[Opening], fresh: list[Opening]) -> Iterator[Opening]:
            unchanged = (each for each in known if each.host not in changed)
            return heapq.merge(sorted(fresh, key=promise), unchanged, key=promise)

        kind, sites = self._kind, changed.values()
        yield from merged(iter(self._vacancies), [each for site in sites for each in site.vacancies(kind)])
        if not vacant:
            fresh = [each for site in sites for each in site.openings(kind) if each.fewest]
            yield from merged(copy.copy(self._others), fresh)


def _looked_into(glances: list[Opening], sites: Mapping[str, Site]) -> Iterator[Opening]:
    later = []
    for opening in glances:
        fewest = sites[opening.host].fewest(opening.amounts)
        if fewest == opening.fewest:
            yield opening
        elif fewest < NEVER:
            later.append(opening._replace(fewest=fewest))
    yield from sorted(later, key=promise)
