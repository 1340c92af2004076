"""`drain` and `unabsorbed_failures`: whether hosts can be emptied, and by which moves."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import attrs

from numasched.formats._internal import fields
from numasched.model import Host, Operation, Reason
from numasched.planning._drain.evacuation import Evacuation, Outcome, evacuation_of
from numasched.planning._drain.search import PackingSearch
from numasched.planning._loose_groups import LooseGroups
from numasched.planning._movable import Permitted, Stuck, gentlest_first, immovable_among, operations_for
from numasched.planning._plan import Plan, Progress, no_progress
from numasched.scheduler import Scheduler
from numasched.scheduler._internal import dry_run

# Each step is one exact fit. A fleet has many failures to try, so each gets a shorter search.
_STEPS_FOR_A_DRAIN = 20_000
_STEPS_FOR_A_FAILURE = 1_000


@attrs.frozen
class Drain:
    """Whether ``hosts`` can be emptied. ``impossible`` is proven, and ``not-found`` is not.

    ``plan`` moves every guest that is not ``stuck``, so it is useful whatever the ``outcome``.
    """

    hosts: tuple[str, ...]
    outcome: Outcome
    plan: Plan
    stuck: tuple[Stuck, ...]


@attrs.frozen
class Failure:
    """A host whose loss would leave guests ``stuck``. The ``outcome`` is as in `Drain`."""

    host: str
    outcome: Outcome
    stuck: tuple[Stuck, ...]


def drain(
    scheduler: Scheduler,
    hosts: str | Iterable[str],
    *,
    operation: Permitted = Operation.LIVE_MIGRATE,
    immovable: Collection[str] = (),
    progress: Progress | None = None,
) -> Drain:
    """Plan one move for each guest of these hosts, to the rest of the fleet. Nothing is changed.

    ``operation`` is ``live-migrate``, ``migrate`` or ``evacuate``, or a list of them from which each guest
    gets the first, in that order, that works for it. ``immovable`` names guests that must stay. Raises
    `InvalidFleet` for a host or a guest that the fleet does not have.

    An affinity group that cannot move one guest at a time moves as one, with its members on other hosts.
    """
    operations = gentlest_first(operation)
    run, names = dry_run(scheduler), fields.names_argument("hosts", hosts)
    groups = LooseGroups(run.fleet)
    evacuation = evacuation_of(
        PackingSearch(run, groups), names, operations, immovable_among(run.view, immovable)
    )
    moves = evacuation.plan(_STEPS_FOR_A_DRAIN, progress or no_progress, groups)
    groups.warn_of(moves)
    return Drain(names, evacuation.outcome, Plan(tuple(moves), names), evacuation.stuck)


def unabsorbed_failures(
    scheduler: Scheduler, hosts: str | Iterable[str] | None = None, *, progress: Progress | None = None
) -> tuple[Failure, ...]:
    """Fail each of these hosts alone, or each of the fleet, and return those that could not be evacuated.

    An evacuated guest is rebuilt, so devices do not hold it back. A guest in the middle of a move is left
    out, since it has room on another host; one that is being resized in place counts at its new size.
    Nothing is changed.
    """
    search = PackingSearch(dry_run(scheduler))
    names = fields.names_argument("hosts", sorted(search.run.view.hosts) if hosts is None else hosts)
    return failures_among(search, names, progress or no_progress)


def failures_among(search: PackingSearch, names: Sequence[str], progress: Progress) -> tuple[Failure, ...]:
    failures = []
    for done, name in enumerate(names, 1):
        evacuation = _after_failure_of(name, search)
        evacuation.decide(_STEPS_FOR_A_FAILURE)
        if evacuation.stuck:
            failures.append(Failure(name, evacuation.outcome, evacuation.stuck))
        progress(done, len(names))
    return tuple(failures)


def _after_failure_of(name: str, search: PackingSearch) -> Evacuation:
    host, conf = search.run.txn.host(name), search.run.conf

    def verdicts(host: Host) -> list[tuple[Operation, ...] | Reason]:
        return [operations_for(held, host, conf, (), [Operation.EVACUATE]) for held in host.allocations]

    # For most hosts it makes no difference that they are still up, and their searches share a cache.
    if not all(movable := verdicts(host)):
        run = search.run.fork(attrs.evolve(host, up=False))
        ends = Counter(held.instance for held in host.allocations if held.role is not None)
        waiting = {held.instance for held in host.allocations if held.waits_for}
        for resized in [instance for instance, count in ends.items() if count > 1]:
            (run.revert if resized in waiting else run.confirm)(resized)
        search, host = PackingSearch(run), run.txn.host(name)
        movable = verdicts(host)
    evacuation = Evacuation(search, (name,), (Operation.LIVE_MIGRATE, Operation.MIGRATE))
    for allocation, verdict in zip(host.allocations, movable, strict=True):
        if allocation.role is None:
            evacuation.add(allocation, host, verdict)
    return evacuation
