"""The steps from one `SearchState` to the next, and the rehearsal of a finished plan."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from numasched.errors import InvalidRequest, NoValidHost
from numasched.hardware._internal import SEARCH_LIMIT
from numasched.model import Host, Reason, Request
from numasched.planning._group_moves import MemberMove, in_commits, make_group_move
from numasched.planning._make_room.groups import shares_host
from numasched.planning._make_room.hosts import MovableGuest
from numasched.planning._make_room.kinds import GuestKind
from numasched.planning._make_room.space import Migration, SearchSpace, SearchState
from numasched.planning._plan import Move, make_gentlest_move
from numasched.scheduler._internal import STEPS_PER_TRY, DryRun

_STEPS_FOR_A_GROUP = 200 * STEPS_PER_TRY


def move_guest(
    space: SearchSpace, state: SearchState, guest: MovableGuest, source: str, destination: str
) -> SearchState | None:
    """Return the state after the guest's move, or None if the scheduler refuses it.

    A guest that its affinity group holds back takes the whole group along.
    """
    group = guest.allocation.server_group
    members = space.groups.members_to_move(group) if group else []
    if members and state.run.view.hosts_of(guest.instance) != [source]:  # it has gone with another
        return None
    after = _move_alone(space, state, guest, source, destination)
    if after is None and group and members:
        return _move_group(space, state, group, members, {guest.instance: destination})
    return after


def _move_alone(
    space: SearchSpace, state: SearchState, guest: MovableGuest, source: str, destination: str
) -> SearchState | None:
    origin, target, run = space.host(state, source), space.host(state, destination), state.run.fork()
    kind = space.kind_of(guest, origin)
    after = _place(space, run, kind, destination, guest.instance)
    if after is None:
        return None
    filled = space.snapshots.after_arrival(target, after, movable=True)
    vacated = origin.without(guest)
    run.txn.put(vacated.host)
    changed = {**state.changed, source: vacated, destination: filled}
    move = Migration(guest.allocation, source, destination, kind.request.operation)
    return SearchState(run, changed, (*state.moves, move))


def _move_group(
    space: SearchSpace,
    state: SearchState,
    group: str,
    members: Sequence[str],
    destinations: Mapping[str, str],
) -> SearchState | None:
    """Move the members together. The scheduler chooses the hosts that ``destinations`` leaves open."""
    space.budget.spend(2 * len(members))
    run, leaving = state.run.fork(), [state.run.txn.holdings(name)[0] for name in members]
    operations = [space.operation_of(held, run.txn.host(source)) for source, held in leaving]
    requests = [
        Request(instance=name, operation=operation)
        for name, operation in zip(members, operations, strict=True)
    ]
    try:
        selections = run.schedule_all(requests, _STEPS_FOR_A_GROUP, destinations)
    except InvalidRequest:
        return None
    except NoValidHost as error:
        why = error.explanation.reason
        space.undecided |= why is not None and why.code == SEARCH_LIMIT
        return None
    # Members that need not share a host could have gone to others, which this search never tries.
    space.undecided |= not all(map(shares_host, [held.request for _, held in leaving]))
    moves = [
        Migration(held, source, selection.host, operation, group)
        for (source, held), selection, operation in zip(leaving, selections, operations, strict=True)
    ]
    for name in members:
        run.confirm(name)
    touched = dict.fromkeys([name for move in moves for name in (move.source, move.destination)])
    changed = {
        name: space.snapshots.after_moves(space.host(state, name), run.txn.host(name), members)
        for name in touched
    }
    return SearchState(run, {**state.changed, **changed}, (*state.moves, *moves))


def _place(space: SearchSpace, run: DryRun, kind: GuestKind, name: str, instance: str) -> Host | None:
    space.budget.spend(1)
    after = run.place(run.refresh(kind.prepared, instance), name)
    if isinstance(after, Reason):
        space.note_refusal(kind, after)
        return None
    return after


def replay(space: SearchSpace, moves: Iterable[Migration]) -> SearchState | None:
    """Return the state after these moves from the start, or None if one is refused."""
    state = space.start
    for move, *others in in_commits(moves):
        if move.group is not None:
            hosts = {member.instance: member.destination for member in (move, *others)}
            after = _move_group(space, state, move.group, list(hosts), hosts)
        else:
            here = [g for g in space.host(state, move.source).movable if g.instance == move.instance]
            after = _move_alone(space, state, here[0], move.source, move.destination) if here else None
        if after is None:
            return None
        state = after
    return state


def with_request_placed(
    space: SearchSpace, state: SearchState, instance: str | None = None
) -> SearchState | None:
    """Return the state with one instance of the request added as an immovable guest, if it fits."""
    instance = instance or space.wanted.request.instance or "the request"
    for name in dict.fromkeys(c.host for c in space.candidates(state, space.wanted, vacant=True)):
        host = space.host(state, name)
        if space.admits(state, space.wanted, host, instance):
            run = state.run.fork()
            if after := _place(space, run, space.wanted, name, instance):
                filled = space.snapshots.after_arrival(host, after, movable=False)
                return SearchState(run, {**state.changed, name: filled}, state.moves)
    return None


def rehearse(space: SearchSpace, run: DryRun, state: SearchState, gentlest: bool) -> Iterator[list[Move]]:
    """Make the state's moves in the dry run, and yield those of each commit. It stops at a refusal."""

    def member_move(step: Migration) -> MemberMove:
        allowed = space.operations_for(step.allocation, run.txn.host(step.source)) if gentlest else ()
        operations = allowed if allowed and not isinstance(allowed, Reason) else [step.operation]
        requests = [Request(instance=step.instance, operation=operation) for operation in operations]
        return MemberMove(requests, step.source, step.destination)

    for commit in in_commits(state.moves):
        members, group = list(map(member_move, commit)), commit[0].group
        if group is not None:
            moves = make_group_move(run, group, members)
        else:
            move = make_gentlest_move(run, *members[0])
            moves = None if move is None else [move]
        if moves is None:
            return
        yield moves
