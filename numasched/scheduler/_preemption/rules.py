"""The victims that a request needs for its server group or a shared provider. They may be on other hosts."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from numasched.filters._internal import ServerGroupAffinityFilter
from numasched.fleet._internal import members_of, row_of
from numasched.hardware._internal import Array, Pool, shared_amounts
from numasched.model import GroupPolicy, Operation
from numasched.model._internal import hard_scopes
from numasched.plugins._internal import uses_shared_providers
from numasched.scheduler._preemption.on_host import Condition
from numasched.scheduler._preemption.shared import ShortPool, suppliers
from numasched.scheduler._preemption.table import VictimTable
from numasched.scheduler._preemption.victims import NEVER, NO_LEVEL, Victim, as_victim
from numasched.scheduler._prepared import PreparedRequest
from numasched.stores._internal import Transaction


class RuleDemand(NamedTuple):
    """What a rule asks for on one host: its candidates and, if that is certain, how many must go."""

    victims: list[Victim]
    condition: Condition | None = None


class VictimRules:
    """Bounds over all hosts, and the demands on one.

    ``levels`` is the priority that each host's victims must reach. ``counts`` is how many they must be, and
    ``elsewhere`` how many of them are surely on other hosts.
    """

    def __init__(
        self, txn: Transaction, prepared: PreparedRequest, table: VictimTable, spared: Collection[str]
    ) -> None:
        self._txn, self._prepared, self._table, self._spared = txn, prepared, table, spared
        hosts = len(table.rows)
        self.levels = np.full(hosts, NO_LEVEL, np.int64)
        self.counts, self.elsewhere = np.zeros((2, hosts), np.int64)
        #: The lowest priority of any candidate, or `NEVER`.
        self.lowest = NEVER
        self._demands: list[Callable[[int, int], RuleDemand | None]] = []
        self._pools: list[ShortPool] = []
        self._victim = cache(self._find_victim)
        if prepared.request.server_group is not None:
            self._add_group()
        if uses_shared_providers(prepared.request):
            self._add_shared_providers()

    def __bool__(self) -> bool:
        return bool(self._demands)

    def demands(self, row: int, level: int) -> list[RuleDemand]:
        """Return the demands on a host. Their candidates may be above the level."""
        return [demand for rule in self._demands if (demand := rule(row, level))]

    def _find_victim(self, instance: str) -> Victim | None:
        return None if instance in self._spared else as_victim(self._txn, instance)

    def _add_group(self) -> None:
        request, view = self._prepared.request, self._txn.view
        group, columns = request.server_group, view.columns
        assert group is not None
        rules: list[tuple[Array, GroupPolicy | None, int]] = [
            (columns.domains(scope.label).numbers.copy(), scope.policy, scope.max_per_domain)
            for scope in hard_scopes(group)
        ]
        if any(isinstance(plugin, ServerGroupAffinityFilter) for plugin in self._prepared.chain.filters):
            rules.append((np.arange(len(columns)), group.policy, group.max_server_per_host))
        members = [
            (row_of(columns, name) or 0, held.instance)
            for name in request.group_hosts
            for held in view.hosts[name].allocations
            if held.server_group == group.name and held.instance != request.instance
        ]
        for domains, policy, limit in rules if members else ():
            inside: dict[int, set[str]] = {}
            for row, instance in members:
                inside.setdefault(domains.item(row), set()).add(instance)
            if policy is GroupPolicy.AFFINITY:
                self._add_affinity(domains, inside)
            elif policy is GroupPolicy.ANTI_AFFINITY:
                self._add_anti_affinity(domains, inside, limit)

    def _victims_among(self, instances: Collection[str]) -> list[Victim]:
        victims = [victim for instance in sorted(instances) if (victim := self._victim(instance))]
        victims.sort(key=lambda victim: victim.priority)
        self.lowest = min([self.lowest, *[victim.priority for victim in victims[:1]]])
        return victims

    def _add_affinity(self, domains: Array, inside: dict[int, set[str]]) -> None:
        """A host away from the group can take the guest only if the whole group ends."""
        members = set[str]().union(*inside.values())
        victims, away = self._victims_among(members), ~np.isin(domains, list(inside))
        level = victims[-1].priority if len(victims) == len(members) else NEVER
        self.levels[away] = np.maximum(self.levels[away], level)
        self.elsewhere[away] = len(members)
        everyone = Condition(dict.fromkeys(members, 1), len(members))
        # In a group that is split or moving, the members elsewhere may be in the way of any host.
        self._demands.append(
            lambda row, _: (
                RuleDemand(victims, everyone)
                if away[row]
                else RuleDemand(victims)
                if len(inside) > 1
                else None
            )
        )

    def _add_anti_affinity(self, domains: Array, inside: dict[int, set[str]], limit: int) -> None:
        view, move = self._txn.view, self._prepared.move
        if move is not None and self._prepared.request.operation is Operation.RESIZE:
            stays_in = domains.item(row_of(view.columns, move.host) or 0)
        else:
            stays_in = -1
        levels, counts = np.full(domains.max() + 1, NO_LEVEL, np.int64), np.zeros(domains.max() + 1, np.int64)
        full: dict[int, RuleDemand] = {}
        for domain, members in inside.items():
            if len(members) < limit:
                continue
            victims = self._victims_among(members)
            ends = [held for instance in members for _, held in view.holdings(instance)]
            if domain == stays_in or any(held.waits_for or held.role for held in ends):
                full[domain] = RuleDemand(victims)  # the filter counts these in its own way
                continue
            counts[domain] = excess = len(members) - limit + 1
            levels[domain] = victims[excess - 1].priority if len(victims) >= excess else NEVER
            full[domain] = RuleDemand(victims, Condition(dict.fromkeys(members, 1), excess))
        if full:
            self.levels = np.maximum(self.levels, levels[domains])
            self.counts = np.maximum(self.counts, counts[domains])
            self._demands.append(lambda row, _: full.get(domains.item(row)))

    def _add_shared_providers(self) -> None:
        view, guest = self._txn.view, self._prepared.request.guest
        for resource in sorted(view.shared.classes & guest.resources.keys()):
            examples, groups = members_of(view.columns.groups(suppliers, resource, fixed=True))
            short: dict[str, ShortPool] = {}
            for number, example in enumerate(list(examples)):
                names, has_own = suppliers(example, resource)
                for name in names:
                    gap = guest.resources[resource] - view.shared.room(name, resource)
                    if gap > 0 and name not in short:
                        short[name] = ShortPool(self._table, Pool(resource, name), gap)
                        self.lowest = min(self.lowest, int(short[name].levels.min(initial=NEVER)))
                        self._pools.append(short[name])
                if pools := [short[name] for name in names if name in short]:
                    split = len(names) > 1 and any(resource in group.resources for group in guest.groups[1:])
                    certain = not (has_own or split) and len(pools) == len(names)
                    self._add_pools(groups == number, pools, certain)

    def _add_pools(self, hosts: Array, pools: list[ShortPool], certain: bool) -> None:
        """These hosts draw on pools that are short. If it is ``certain``, one of them must give way."""
        if certain:
            self.levels[hosts] = np.maximum(self.levels[hosts], min(pool.level for pool in pools))
            below = self._prepared.request.priority - 1
            self.counts[hosts] = np.maximum(self.counts[hosts], min(pool.count(below) for pool in pools))

        def demand_of(pool: ShortPool, row: int, level: int) -> RuleDemand | None:
            if not hosts[row]:
                return None
            amounts = dict(self._holders(pool, row, level))
            victims = [victim for instance in amounts if (victim := self._victim(instance))]
            return RuleDemand(victims, Condition(amounts, pool.gap) if certain and len(pools) == 1 else None)

        self._demands += [partial(demand_of, pool) for pool in pools]

    def _holders(self, pool: ShortPool, row: int, level: int) -> Iterator[tuple[str, int]]:
        """Yield the host's own holders, and as many of the largest elsewhere as close the gap."""
        view, table, gap = self._txn.view, self._table, pool.gap

        def amount(instance: str) -> int:
            ends = view.holdings(instance)
            return sum([shared_amounts(view.hosts[name], held)[pool.pool] for name, held in ends])

        seen = {victim.instance for victim in table.rows[row].victims}
        yield from [(instance, amount(instance)) for instance in sorted(seen)]
        for holder in pool.largest(level):
            if gap <= 0:
                break
            victim = None if holder.instance in seen else self._victim(holder.instance)
            if victim is not None and victim.priority <= level:
                seen.add(victim.instance)
                gap -= (own := amount(victim.instance))
                yield victim.instance, own

    def next_level(self, level: int) -> int:
        """Return the next priority at which `demands` may have other candidates."""
        return min(
            [int(pool.levels[pool.levels > level].min(initial=NEVER)) for pool in self._pools], default=NEVER
        )
