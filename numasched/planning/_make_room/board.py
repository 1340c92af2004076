"""The fleet as a search sees it: states that differ from the real one by some moves."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

from numasched.hardware._internal import Budget, codes, empty_usage, policy_of, usage_of
from numasched.model import Allocation, Host, Reason, Request
from numasched.model._internal import bits_of
from numasched.planning._make_room.amounts import Holding
from numasched.planning._make_room.company import Company
from numasched.planning._make_room.kinds import Kind, likeness, migration_trial
from numasched.planning._make_room.sites import NEVER, Opening, Ranking, Site, Tenant
from numasched.planning._movable import can_move
from numasched.planning._plugins import looks_across_hosts, unpredictable_plugins
from numasched.prefilters import Prefilter
from numasched.scheduler import Scheduler
from numasched.scheduler._internal import trial_of

_HOSTS_RANKED_IN_A_STEP = 20


class Step(NamedTuple):
    allocation: Allocation  # as it was before
    source: str
    destination: str

    @property
    def instance(self) -> str:
        return self.allocation.instance


class State(NamedTuple):
    changed: Mapping[str, Site]
    steps: tuple[Step, ...]

    @property
    def length(self) -> int:
        return len(self.steps)


class Board:
    def __init__(self, scheduler: Scheduler, request: Request, immovable: Collection[str]) -> None:
        self._scheduler = scheduler
        self._defaults = policy_of(scheduler.conf).defaults
        self._immovable = {*immovable, request.instance or ""}
        hosts = sorted(scheduler.fleet.hosts, key=lambda host: host.name)
        plugins = unpredictable_plugins(scheduler)
        self._company = Company(hosts, request, self._may_leave, any_rule=bool(plugins))
        self._base = {host.name: self._site_of(host) for host in hosts}
        self._kinds: dict[Hashable, Kind] = {}
        self._kind_of: dict[str, Kind] = {}
        self._rankings: dict[Kind, Ranking] = {}
        self._hopes: dict[tuple[Kind, str], bool] = {}
        # Someone else's plugin may treat like guests differently, by their names.
        self._all_unlike = bool(plugins)
        # A trial shows a filter one host, and runs the pre-filters once, with every group where it began.
        self._misjudges_all = looks_across_hosts(scheduler, in_a_group=False)
        self._misjudges_groups = any(isinstance(each, Prefilter) for each in plugins)
        self.wanted = Kind(functools.partial(trial_of, scheduler, request))
        self.start = State({}, ())
        self.budget = Budget(NEVER)
        #: Whether a fit ran out of its own steps, so that one of its refusals proves nothing.
        self.undecided = False
        #: Whether a refusal proves nothing because a plugin may have judged by what a trial does not show.
        self.misjudged = False

    def _site_of(self, host: Host) -> Site:
        def tenants() -> list[Tenant]:
            return [
                Tenant(held, Holding(held, blank))
                for held in host.allocations
                if self._may_leave(held, host) and not self._company.holds_fast(held, host)
            ]

        blank = empty_usage(host, self._defaults)
        return Site(host, usage_of(host, self._defaults), blank, tenants)

    def _may_leave(self, allocation: Allocation, host: Host) -> bool:
        return bool(can_move(allocation, host, self._immovable))

    def site(self, state: State, name: str) -> Site:
        return state.changed.get(name) or self._base[name]

    def sites(self, state: State) -> Iterator[Site]:
        return (self.site(state, name) for name in self._base)

    def kind_of(self, tenant: Tenant, site: Site) -> Kind:
        kind = self._kind_of.get(tenant.instance)
        if kind is None:
            unlike = self._all_unlike or self._company.singles_out(tenant.instance)
            key = tenant.instance if unlike else likeness(tenant.allocation, site.host)
            if key not in self._kinds:
                group = self.wanted.request.server_group
                self._kinds[key] = Kind(
                    functools.partial(migration_trial, self._scheduler, tenant.instance, group)
                )
            kind = self._kind_of[tenant.instance] = self._kinds[key]
        return kind

    def classes(self, site: Site) -> list[list[Tenant]]:
        """The tenants, grouped by their kind and the amounts that they hold."""
        if site.classes is None:
            found: dict[Hashable, list[Tenant]] = {}
            for tenant in site.tenants:
                found.setdefault((self.kind_of(tenant, site), tenant.holding.key), []).append(tenant)
            site.classes = list(found.values())
        return site.classes

    def distinct_tenants(self, site: Site) -> list[Tenant]:
        """One for all whose leaving would make no difference to any fit."""
        return list({self._role_of(tenant, site): tenant for tenant in site.tenants}.values())

    def identity(self, state: State) -> Hashable:
        """Equal for states that no fit can tell apart."""
        return frozenset(
            (name, roles)
            for name, site in state.changed.items()
            if (roles := self._roles(site)) != self._roles(self._base[name])
        )

    def _roles(self, site: Site) -> object:
        if site.roles is None:
            site.roles = frozenset(Counter(self._role_of(tenant, site) for tenant in site.tenants).items())
        return site.roles

    def _role_of(self, tenant: Tenant, site: Site) -> Hashable:
        topology, held = site.blank.inventory.topology, tenant.allocation
        cpus = 0
        if topology.smt or topology.split_l3:  # elsewhere one CPU of a cell is as good as another
            cpus = bits_of(cpu for cell in held.cells for cpu in (*cell.pins.values(), *cell.reserved_cpus))
        return self.kind_of(tenant, site), tenant.holding.key, cpus, held.devices

    def openings(self, state: State, kind: Kind, vacant: bool = False) -> Iterator[Opening]:
        """Where a guest could sit, best first. ``vacant`` keeps to places that nobody has to leave."""
        if kind not in self._rankings:
            self._spend(kind, len(self._base) // _HOSTS_RANKED_IN_A_STEP)
            self._rankings[kind] = Ranking(self._base, kind)
        for opening in self._rankings[kind].with_changes(state.changed, vacant):
            if self.could_take(kind, opening.host):
                yield opening

    def _spend(self, kind: Kind, steps: int) -> None:
        if kind is not self.wanted:  # one look at each host for the request itself is free
            self.budget.spend(steps)

    def could_take(self, kind: Kind, name: str) -> bool:
        """False if the host would refuse this kind of guest whoever moved."""
        if (kind, name) not in self._hopes:
            self._spend(kind, 1)
            self._hopes[kind, name] = self.last_refusal(kind, name) is None
        return self._hopes[kind, name]

    def last_refusal(self, kind: Kind, name: str) -> Reason | None:
        """Why the host would refuse even once every tenant had left."""
        host = self._base[name].stripped.host
        return self._noted(kind, kind.trial(self._company.at_best(kind, host)).refusal(host))

    def _noted(self, kind: Kind, reason: Reason | None) -> Reason | None:
        if reason is not None:
            self.undecided |= reason.code == codes.SEARCH_LIMIT
            in_a_group = kind.request.server_group is not None
            self.misjudged |= self._misjudges_all or (self._misjudges_groups and in_a_group)
        return reason

    def admits(self, state: State, kind: Kind, site: Site, instance: str | None = None) -> bool:
        """The scheduler's verdict, with ``site`` in the place of its host."""
        if not site.vacancies(kind):
            return False
        company = self._company.around(
            kind, instance, [*(each.host for each in state.changed.values()), site.host]
        )
        if (kind, company) not in site.answers:
            self.budget.spend(1)
            site.answers[kind, company] = self._noted(kind, kind.trial(company).refusal(site.host)) is None
        return site.answers[kind, company]

    def _place(self, state: State, kind: Kind, site: Site, instance: str) -> Host | None:
        self.budget.spend(1)
        company = self._company.around(kind, instance, [each.host for each in state.changed.values()])
        after = kind.trial(company).place(site.host, instance)
        if isinstance(after, Reason):
            self._noted(kind, after)
            return None
        return after

    def move(self, state: State, tenant: Tenant, source: str, destination: str) -> State | None:
        """The state after one live migration, if the scheduler allows it."""
        origin, site = self.site(state, source), self.site(state, destination)
        after = self._place(state, self.kind_of(tenant, origin), site, tenant.instance)
        if after is None:
            return None
        arrived = after.allocations[-1]
        tenants = [*site.tenants, Tenant(arrived, Holding(arrived, site.blank))]
        filled = Site(after, usage_of(after, self._defaults), site.blank, lambda: tenants)
        changed = {**state.changed, source: origin.without(tenant), destination: filled}
        return State(changed, (*state.steps, Step(tenant.allocation, source, destination)))

    def replay(self, steps: Iterable[Step]) -> State | None:
        state: State | None = self.start
        for step in steps:
            assert state is not None
            tenant = next(t for t in self.site(state, step.source).tenants if t.instance == step.instance)
            if (state := self.move(state, tenant, step.source, step.destination)) is None:
                break
        return state

    def seated(self, state: State, instance: str | None = None) -> State | None:
        """The state with the request placed too, for good, if it fits."""
        instance = instance or self.wanted.request.instance or "the request"
        for name in dict.fromkeys(each.host for each in self.openings(state, self.wanted, vacant=True)):
            site = self.site(state, name)
            if self.admits(state, self.wanted, site, instance):
                after = self._place(state, self.wanted, site, instance)
                assert after is not None
                filled = Site(after, usage_of(after, self._defaults), site.blank, site.tenants.copy)
                return State({**state.changed, name: filled}, state.steps)
        return None

    def distance(self, state: State, site: Site) -> int:
        """A lower bound on the tenants that must leave this host before the request fits there."""
        openings = site.openings(self.wanted)
        if not openings:
            return NEVER
        if openings[0].fewest or self._company.may_be_joined(self.wanted):
            return openings[0].fewest
        return 0 if self.admits(state, self.wanted, site) else 1

    def fewest(self, state: State) -> int:
        """A lower bound on the moves that are still needed."""
        fewest = NEVER
        for opening in self.openings(state, self.wanted):
            if opening.fewest >= fewest:
                break
            fewest = min(fewest, self.distance(state, self.site(state, opening.host)))
            if fewest == opening.fewest:
                break
        return fewest

    def nearest(self, state: State, distance: int) -> Iterator[Site]:
        """The hosts that are no further than this from taking the request."""
        seen = set()
        for opening in self.openings(state, self.wanted):
            if opening.fewest > distance:
                return
            if opening.host not in seen:
                seen.add(opening.host)
                yield self.site(state, opening.host)
