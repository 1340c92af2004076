"""The states that moves can reach, what fits in each, and lower bounds on the moves left."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from numasched.hardware._internal import SEARCH_LIMIT, Budget
from numasched.model import Allocation, Host, Operation, Reason, Request
from numasched.model._internal import bits_of
from numasched.planning._drain.evacuees import HELD_BY_GROUP
from numasched.planning._make_room.groups import GroupConstraints
from numasched.planning._make_room.hosts import NEVER, Candidate, CandidateIndex, HostSnapshot, MovableGuest
from numasched.planning._make_room.kinds import GuestKind, migration_key, prepare_migration
from numasched.planning._make_room.snapshots import SnapshotFactory
from numasched.planning._movable import LIVE_ONLY, Stuck, operations_for
from numasched.planning._plugins import plugins_of, usage_read_by, with_filters
from numasched.scheduler._internal import DryRun, needs_of_move

_HOSTS_INDEXED_PER_STEP = 20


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
    """What the searches for one request share. Each fit is charged to its ``budget``.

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
        # A plugin that declares nothing may treat otherwise equal guests differently, by their names.
        self._names_matter = any(usage_read_by(plugin) is None for plugin in plugins_of(run))
        self._own = request.instance or ""
        self.operations_for = partial(
            operations_for, conf=run.conf, immovable={*immovable, self._own}, permitted=operations
        )
        self._widest = widest
        #: The values of ``gentlest`` to try in `rehearse`. A gentler operation than the search's own may
        #: give a guest other cells, and so spoil the plan.
        self.rehearsals = (True, False) if widest else (False,)
        self.groups = GroupConstraints(
            run, request, lambda held, host: bool(self.operations_for(held, host)), self._names_matter
        )
        self.snapshots = SnapshotFactory(run.view, self.groups.is_movable)
        self._base = {name: self.snapshots.at_start(host) for name, host in sorted(run.view.hosts.items())}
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

    def stuck_on(self, host: HostSnapshot) -> list[Stuck]:
        """Return the guests that no plan may move, except the one that the request itself is about."""
        stuck = {}
        for held in host.emptied.host.allocations:
            allowed = self.operations_for(held, host.host)
            reason = (
                allowed if isinstance(allowed, Reason) else Reason(HELD_BY_GROUP, subject=held.server_group)
            )
            stuck[held.instance] = Stuck(held.instance, host.name, reason)
        return [guest for guest in stuck.values() if guest.instance != self._own]

    def operation_of(self, allocation: Allocation, host: Host) -> Operation:
        allowed = self.operations_for(allocation, host)
        if isinstance(allowed, Reason):  # it has come to a host that it cannot leave; the filters will refuse
            return Operation.LIVE_MIGRATE
        cold = [operation for operation in allowed if operation is not Operation.LIVE_MIGRATE]
        return cold[0] if self._widest and cold else allowed[0]

    def host(self, state: SearchState, name: str) -> HostSnapshot:
        return state.changed.get(name) or self._base[name]

    def hosts(self, state: SearchState) -> Iterator[HostSnapshot]:
        return (self.host(state, name) for name in self._base)

    def kind_of(self, guest: MovableGuest, host: HostSnapshot) -> GuestKind:
        """Return the guest's kind on this host. Its host limits where it may go next."""
        kind = self._kind_of.get((guest.instance, host.name))
        if kind is None:
            unique = self._names_matter or guest.instance in self.groups.hinted
            operation = self.operation_of(guest.allocation, host.host)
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
        prepared = self.groups.relaxed(run.refresh(kind.prepared, kind.request.instance), name)
        if kind.reads_whole_fleet:  # moves on other hosts might satisfy the filters that declare nothing
            prepared = with_filters(prepared, "none", "counts", "all", "fit", "group")
        return self.note_refusal(kind, run.refusal(prepared, name))

    def note_refusal(self, kind: GuestKind, reason: Reason | None) -> Reason | None:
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
            verdict = self.note_refusal(kind, run.refusal(prepared, host.name)) is None
            if not kind.reads_whole_fleet:
                host.verdicts[key] = verdict
        return verdict

    def min_moves_on(self, state: SearchState, host: HostSnapshot) -> int:
        """Return a lower bound on the guests that must leave this host before the request fits there."""
        candidates = host.candidates(self.wanted)
        if not candidates:
            return NEVER
        if candidates[0].min_moves or self.groups.other_moves_can_help(self.wanted.request):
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
