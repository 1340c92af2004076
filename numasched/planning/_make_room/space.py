"""The states that moves can reach, the moves between them, and lower bounds on the moves left."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from numasched.errors import InvalidRequest, NoValidHost
from numasched.hardware._internal import SEARCH_LIMIT, Budget, Holding, Usage, empty_usage
from numasched.model import Allocation, Host, Operation, Reason, Request
from numasched.model._internal import bits_of
from numasched.planning._drain.evacuees import HELD_BY_GROUP
from numasched.planning._group_moves import in_commits
from numasched.planning._make_room.groups import GroupConstraints, shares_host
from numasched.planning._make_room.hosts import NEVER, Candidate, CandidateIndex, HostSnapshot, MovableGuest
from numasched.planning._make_room.kinds import GuestKind, migration_key, prepare_migration
from numasched.planning._movable import LIVE_ONLY, Stuck, operations_for
from numasched.planning._plugins import plugins_of, usage_read_by, with_filters
from numasched.scheduler._internal import STEPS_PER_TRY, DryRun, needs_of_move

_HOSTS_INDEXED_PER_STEP = 20
_STEPS_FOR_A_GROUP = 200 * STEPS_PER_TRY


class Migration(NamedTuple):
    allocation: Allocation  # on the source
    source: str
    destination: str
    operation: Operation
    #: The affinity group that it moves together with, as in `Move`.
    group: str | None = None

    @property
    def instance(self) -> str:
        return self.allocation.instance


class SearchState(NamedTuple):
    """The fleet after some moves: as a dry run, and as snapshots of the hosts that have changed."""

    run: DryRun
    changed: Mapping[str, HostSnapshot]
    moves: tuple[Migration, ...]

    @property
    def length(self) -> int:
        return len(self.moves)


class SearchSpace:
    """It makes its moves in forks of the dry run, and charges each fit to its ``budget``.

    A guest moves by the gentlest of the ``operations`` that it allows. With ``widest`` it moves by the one
    that the most hosts accept.
    """

    def __init__(
        self,
        run: DryRun,
        request: Request,
        immovable: Collection[str],
        operations: Sequence[Operation] = LIVE_ONLY,
        widest: bool = False,
    ) -> None:
        self._view = run.view
        # A plugin that declares nothing may treat otherwise equal guests differently, by their names.
        self._names_matter = any(usage_read_by(plugin) is None for plugin in plugins_of(run))
        self._own = request.instance or ""
        self.operations_for = partial(
            operations_for, conf=run.conf, immovable={*immovable, self._own}, permitted=operations
        )
        self._widest = widest
        #: Whether to rehearse a plan with the gentlest operations, and then with the search's own. A gentler
        #: one may give a guest other cells, and so spoil the plan.
        self.rehearsals = (True, False) if widest else (False,)
        self._groups = GroupConstraints(
            run, request, lambda held, host: bool(self.operations_for(held, host)), self._names_matter
        )
        self._base = {name: self._snapshot(host) for name, host in sorted(run.view.hosts.items())}
        self._holdings: dict[Hashable, tuple[Holding, int]] = {}
        self._holding_keys: dict[Hashable, int] = {}  # small numbers, since they are hashed very often
        self._kinds: dict[Hashable, GuestKind] = {}
        self._kind_of: dict[tuple[str, str], GuestKind] = {}
        self._indexes: dict[GuestKind, CandidateIndex] = {}
        self._could_take: dict[tuple[GuestKind, str], bool] = {}
        #: The request that needs the room.
        self.wanted = GuestKind(run, partial(run.prepare, request))
        self.start = SearchState(run, {}, ())
        self.budget = Budget(NEVER)
        #: If set, the request is tried only on these hosts.
        self.within: Collection[str] | None = None
        #: Whether a fit reached its search limit, so that one of the refusals proves nothing.
        self.undecided = False
        #: Whether a plugin that reads the whole fleet may have refused. Any move might have changed that.
        self.refused_across_hosts = False

    def _snapshot(self, host: Host) -> HostSnapshot:
        def find_movable() -> list[MovableGuest]:
            movable = [held for held in host.allocations if self._groups.is_movable(held, host)]
            return [self._movable(held, empty) for held in movable]

        empty = self._view.shared.attach(host.name, empty_usage(host, self._view.defaults))
        return HostSnapshot(host, self._view.usage(host), empty, find_movable)

    def _movable(self, allocation: Allocation, empty: Usage) -> MovableGuest:
        """Describe a guest. Equal allocations on hosts of one model share a `Holding`, to save time."""
        cells = [
            (c.host_cell, c.vcpus.bits, c.reserved_cpus.bits, c.memory_mb, c.page_size_kb, *c.pins.values())
            for c in allocation.cells
        ]
        group = allocation.server_group
        # Further resources may read any field of the allocation, so nothing is shared on hosts that have any.
        unique = allocation.instance if empty.inventory.counted else None
        held = (id(empty), unique, group, allocation.devices, *allocation.resources.items(), *cells)
        if held not in self._holdings:
            holding = Holding(empty, allocation)
            key = self._holding_keys.setdefault((holding.key, group), len(self._holding_keys))
            self._holdings[held] = holding, key
        return MovableGuest(allocation, *self._holdings[held])

    def stuck_on(self, host: HostSnapshot) -> list[Stuck]:
        """Return the guests that no plan may move, except the one that the request itself is about."""
        stuck = {}
        for held in host.emptied.host.allocations:
            ways = self.operations_for(held, host.host)
            reason = ways if isinstance(ways, Reason) else Reason(HELD_BY_GROUP, subject=held.server_group)
            stuck[held.instance] = Stuck(held.instance, host.name, reason)
        return [guest for guest in stuck.values() if guest.instance != self._own]

    def _operation_of(self, allocation: Allocation, host: Host) -> Operation:
        ways = self.operations_for(allocation, host)
        if isinstance(ways, Reason):  # it could leave its first host but not this one, as its needs will say
            return Operation.LIVE_MIGRATE
        return (
            next((way for way in ways if way is not Operation.LIVE_MIGRATE), ways[0])
            if self._widest
            else ways[0]
        )

    def host(self, state: SearchState, name: str) -> HostSnapshot:
        return state.changed.get(name) or self._base[name]

    def hosts(self, state: SearchState) -> Iterator[HostSnapshot]:
        return (self.host(state, name) for name in self._base)

    def kind_of(self, guest: MovableGuest, host: HostSnapshot) -> GuestKind:
        """Return the guest's kind on this host. Its host limits where it may go next."""
        kind = self._kind_of.get((guest.instance, host.name))
        if kind is None:
            unique = self._names_matter or guest.instance in self._groups.hinted
            operation = self._operation_of(guest.allocation, host.host)
            needs = needs_of_move(operation, guest.allocation, host.host, self.start.run.conf)
            key = operation, needs, guest.instance if unique else migration_key(guest.allocation, host.host)
            if key not in self._kinds:
                run, group = self.start.run, self.wanted.request.server_group
                self._kinds[key] = GuestKind(
                    run,
                    partial(prepare_migration, run, guest.instance, operation, group, needs),
                    guest.instance,
                )
            kind = self._kind_of[guest.instance, host.name] = self._kinds[key]
        return kind

    def classes(self, host: HostSnapshot) -> list[list[MovableGuest]]:
        """Return the movable guests, grouped by their kind and the amounts that they hold."""
        if host.classes is None:
            found: dict[Hashable, list[MovableGuest]] = {}
            for guest in host.movable:
                found.setdefault((self.kind_of(guest, host), guest.key), []).append(guest)
            host.classes = list(found.values())
        return host.classes

    def distinct_guests(self, host: HostSnapshot) -> list[MovableGuest]:
        """Return one guest of each interchangeable set, so that the search tries each kind of move once."""
        return list({self._guest_signature(guest, host): guest for guest in host.movable}.values())

    def signature(self, state: SearchState) -> Hashable:
        """Return a key that is equal for states in which the same guests fit."""
        return frozenset(
            (name, signature)
            for name, host in state.changed.items()
            if (signature := self._host_signature(host)) != self._host_signature(self._base[name])
        )

    def _host_signature(self, host: HostSnapshot) -> Hashable:
        if host.signature is None:
            guests = Counter(self._guest_signature(guest, host) for guest in host.movable)
            host.signature = frozenset(guests.items())
        return host.signature

    def _guest_signature(self, guest: MovableGuest, host: HostSnapshot) -> Hashable:
        topology, held = host.empty.inventory.topology, guest.allocation
        cpus = 0
        if topology.smt or topology.split_l3:  # elsewhere one CPU of a cell is as good as another
            cpus = bits_of(cpu for cell in held.cells for cpu in (*cell.pins.values(), *cell.reserved_cpus))
        return self.kind_of(guest, host), guest.key, cpus, held.devices

    def candidates(self, state: SearchState, kind: GuestKind, vacant: bool = False) -> Iterator[Candidate]:
        """Yield where such a guest could fit, best first. With ``vacant``, only where none must leave."""
        if kind not in self._indexes:
            self._spend(kind, len(self._base) // _HOSTS_INDEXED_PER_STEP)
            self._indexes[kind] = CandidateIndex(self._base, kind)
        for candidate in self._indexes[kind].with_changes(state.changed, vacant):
            if kind is self.wanted and self.within is not None and candidate.host not in self.within:
                continue
            if self.could_take(kind, candidate.host):
                yield candidate

    def _spend(self, kind: GuestKind, steps: int) -> None:
        if kind is not self.wanted:  # one look at each host for the request itself is free
            self.budget.spend(steps)

    def could_take(self, kind: GuestKind, name: str) -> bool:
        """Return False if the host would refuse this kind of guest after any moves."""
        if (kind, name) not in self._could_take:
            self._spend(kind, 1)
            fits_empty = bool(kind.footprints(self._base[name].empty))
            self._could_take[kind, name] = fits_empty and self.best_case_refusal(kind, name) is None
        return self._could_take[kind, name]

    def best_case_refusal(self, kind: GuestKind, name: str, also_gone: Collection[str] = ()) -> Reason | None:
        """Return why the host would refuse even once every movable guest had left it, and these others."""
        emptied = self._base[name].emptied
        run = self.start.run.fork((emptied.without_all(set(also_gone)) if also_gone else emptied).host)
        prepared = self._groups.relaxed(run.refresh(kind.prepared, kind.request.instance), name)
        if kind.reads_whole_fleet:  # moves on other hosts might satisfy the filters that declare nothing
            prepared = with_filters(prepared, "none", "counts", "all", "fit", "group")
        return self._record(kind, run.refusal(prepared, name))

    def _record(self, kind: GuestKind, reason: Reason | None) -> Reason | None:
        """Note a refusal that cannot be part of a proof."""
        if reason is not None:
            self.undecided |= reason.code == SEARCH_LIMIT
            self.refused_across_hosts |= kind.reads_whole_fleet
        return reason

    def admits(
        self, state: SearchState, kind: GuestKind, host: HostSnapshot, instance: str | None = None
    ) -> bool:
        """Return the scheduler's verdict, with this snapshot in the place of the host of its name."""
        if not host.vacancies(kind):
            return False
        if kind in host.verdicts:
            return host.verdicts[kind]
        run = state.run.fork(host.host)
        prepared = run.refresh(kind.prepared, instance or kind.request.instance)
        request = prepared.request
        key: Hashable = kind
        if request.server_group or request.hinted_hosts:
            key = (kind, request.group_hosts, request.hinted_hosts)
        verdict = host.verdicts.get(key)
        if verdict is None:
            self.budget.spend(1)
            verdict = self._record(kind, run.refusal(prepared, host.name)) is None
            if not kind.reads_whole_fleet:
                host.verdicts[key] = verdict
        return verdict

    def _place(self, run: DryRun, kind: GuestKind, name: str, instance: str) -> Host | None:
        self.budget.spend(1)
        after = run.place(run.refresh(kind.prepared, instance), name)
        if isinstance(after, Reason):
            self._record(kind, after)
            return None
        return after

    def move(
        self, state: SearchState, guest: MovableGuest, source: str, destination: str
    ) -> SearchState | None:
        """Return the state after the guest's move, or None if the scheduler refuses it.

        A guest that its affinity group holds back takes the whole group along.
        """
        group = guest.allocation.server_group
        members = self._groups.members_to_move(group) if group else []
        if members and state.run.view.hosts_of(guest.instance) != [source]:  # it has gone with another
            return None
        after = self._move_alone(state, guest, source, destination)
        if after is None and group and members:
            return self._move_group(state, group, members, {guest.instance: destination})
        return after

    def _move_group(
        self, state: SearchState, group: str, members: Sequence[str], destinations: Mapping[str, str]
    ) -> SearchState | None:
        """Move the members together. The scheduler chooses the hosts that ``destinations`` leaves open."""
        self.budget.spend(2 * len(members))
        run, leaving = state.run.fork(), [state.run.txn.holdings(name)[0] for name in members]
        operations = [self._operation_of(held, run.txn.host(source)) for source, held in leaving]
        requests = [
            Request(instance=name, operation=way) for name, way in zip(members, operations, strict=True)
        ]
        try:
            selections = run.schedule_all(requests, _STEPS_FOR_A_GROUP, destinations)
        except InvalidRequest:
            return None
        except NoValidHost as error:
            why = error.explanation.reason
            self.undecided |= why is not None and why.code == SEARCH_LIMIT
            return None
        # Members that need not share a host could have gone to others, which this search never tries.
        self.undecided |= not all(map(shares_host, [held.request for _, held in leaving]))
        moves = [
            Migration(held, source, selection.host, operation, group)
            for (source, held), selection, operation in zip(leaving, selections, operations, strict=True)
        ]
        for name in members:
            run.confirm(name)
        touched = dict.fromkeys([name for move in moves for name in (move.source, move.destination)])
        changed = {name: self._after(self.host(state, name), run.txn.host(name), members) for name in touched}
        return SearchState(run, {**state.changed, **changed}, (*state.moves, *moves))

    def _after(self, before: HostSnapshot, host: Host, movers: Collection[str]) -> HostSnapshot:
        empty = self._snapshot(host).empty
        movable = [guest for guest in before.movable if guest.instance not in movers]
        movable += [self._movable(held, empty) for held in host.allocations if held.instance in movers]
        return HostSnapshot(host, self._view.usage(host), empty, lambda: movable)

    def _move_alone(
        self, state: SearchState, guest: MovableGuest, source: str, destination: str
    ) -> SearchState | None:
        origin, target, run = self.host(state, source), self.host(state, destination), state.run.fork()
        kind = self.kind_of(guest, origin)
        after = self._place(run, kind, destination, guest.instance)
        if after is None:
            return None
        arrived = after.allocations[-1]
        movable = [*target.movable, self._movable(arrived, target.empty)]
        filled = HostSnapshot(after, self._view.usage(after), target.empty, lambda: movable)
        vacated = origin.without(guest)
        run.txn.put(vacated.host)
        changed = {**state.changed, source: vacated, destination: filled}
        return SearchState(
            run,
            changed,
            (*state.moves, Migration(guest.allocation, source, destination, kind.request.operation)),
        )

    def replay(self, moves: Iterable[Migration]) -> SearchState | None:
        """Return the state after these moves from the start, or None if one is refused."""
        state = self.start
        for move, *others in in_commits(moves):
            if move.group is not None:
                hosts = {member.instance: member.destination for member in (move, *others)}
                after = self._move_group(state, move.group, list(hosts), hosts)
            else:
                here = [g for g in self.host(state, move.source).movable if g.instance == move.instance]
                after = self._move_alone(state, here[0], move.source, move.destination) if here else None
            if after is None:
                return None
            state = after
        return state

    def with_request_placed(self, state: SearchState, instance: str | None = None) -> SearchState | None:
        """Return the state with one instance of the request added as an immovable guest, if it fits."""
        instance = instance or self.wanted.request.instance or "the request"
        for name in dict.fromkeys(c.host for c in self.candidates(state, self.wanted, vacant=True)):
            host = self.host(state, name)
            if self.admits(state, self.wanted, host, instance):
                run = state.run.fork()
                if after := self._place(run, self.wanted, name, instance):
                    filled = HostSnapshot(after, self._view.usage(after), host.empty, host.movable.copy)
                    return SearchState(run, {**state.changed, name: filled}, state.moves)
        return None

    def min_moves_on(self, state: SearchState, host: HostSnapshot) -> int:
        """Return a lower bound on the guests that must leave this host before the request fits there."""
        candidates = host.candidates(self.wanted)
        if not candidates:
            return NEVER
        if candidates[0].min_moves or self._groups.other_moves_can_help(self.wanted.request):
            return candidates[0].min_moves
        return 0 if self.admits(state, self.wanted, host) else 1

    def min_moves(self, state: SearchState) -> int:
        """Return a lower bound on the moves that are still needed."""
        bound = NEVER
        for candidate in self.candidates(state, self.wanted):
            if candidate.min_moves >= bound:
                break
            bound = min(bound, self.min_moves_on(state, self.host(state, candidate.host)))
            if bound == candidate.min_moves:
                break
        return bound

    def hosts_within(self, state: SearchState, moves: int) -> Iterator[HostSnapshot]:
        """Yield the hosts that might take the request after at most this many moves."""
        seen = set()
        for candidate in self.candidates(state, self.wanted):
            if candidate.min_moves > moves:
                return
            if candidate.host not in seen:
                seen.add(candidate.host)
                yield self.host(state, candidate.host)
