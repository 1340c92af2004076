"""The scheduling cycle for a batch of equal instances. Each decision sees the earlier ones."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from functools import partial

from numasched.hardware._internal import claim_on
from numasched.model import Allocation, GroupPolicy, Host, Reason
from numasched.scheduler._cycle import Outcome
from numasched.scheduler._explain.diagnosis import diagnose
from numasched.scheduler._filtering import find_feasible, refusal_on, scopes_of
from numasched.scheduler._incremental import IncrementalRanking, can_update
from numasched.scheduler._pipeline import Pipeline
from numasched.scheduler._prepared import PreparedRequest
from numasched.scheduler._ranking import Ranking
from numasched.scheduler._results import Alternates, Selection
from numasched.stores._internal import Transaction


def place_batch(
    txn: Transaction,
    prepared: PreparedRequest,
    pipeline: Pipeline,
    now: datetime | None,
    instances: Sequence[str],
) -> Outcome:
    """Add the instances to the transaction. After a refusal it holds some of them, so drop it."""
    view = txn.view
    feasible = find_feasible(prepared, view)
    ranking, incremental = pipeline.score(prepared, feasible, view), None
    first = _host_for_all(txn, prepared, pipeline, ranking, instances)
    before: dict[str, Host] = {}
    placed: list[tuple[str, float, Allocation]] = []
    while len(placed) < len(instances):
        if not ranking:
            return Outcome([], prepared, ranking, diagnose(prepared, feasible, txn.view, before))
        txn.guard(scopes_of(prepared))
        position = pipeline.choose(ranking)[0] if first is None else first
        name, first = ranking.name(position), None
        allocation = prepared.allocate(before_pick := txn.host(name), now)
        if isinstance(allocation, Reason):  # choosing among valid pins can run into the search limit
            prepared = prepared.vetoing(name, allocation)
        else:
            before.setdefault(name, before_pick)
            placed.append((name, ranking.weight(position), allocation))
            earlier = prepared
            prepared = prepared.next_in_batch(name, instances[min(len(placed), len(instances) - 1)])
            building = prepared.request.picks[name]
            after = txn.add(name, allocation, building)
            pipeline.lap("fit")
            if can_update(ranking, earlier, prepared, pipeline.scorer):
                incremental = incremental or IncrementalRanking(ranking)
                depth = pipeline.depth if len(placed) < len(instances) else pipeline.alternates + 1
                incremental.update(prepared, position, view.state_if(after, building), depth)
                pipeline.lap("weigh")
                continue
        view = txn.view
        feasible = find_feasible(prepared, view)
        ranking, incremental = pipeline.score(prepared, feasible, view), None
    for name in before:  # the batch is over, so its guests no longer count as being built
        txn.put(txn.host(name))
    return Outcome(_selections(txn, prepared, pipeline, ranking, placed), prepared, ranking)


def _selections(
    txn: Transaction,
    prepared: PreparedRequest,
    pipeline: Pipeline,
    ranking: Ranking,
    placed: list[tuple[str, float, Allocation]],
) -> list[Selection]:
    """Make the batch's selections. As in Nova, an alternate must have room after the whole batch."""
    count = pipeline.alternates
    spare = [(txn.host(ranking.name(at)), ranking.weight(at)) for at in ranking.best(count + 1)]

    def alternates(instance: str, own_host: str) -> list[Selection]:
        others = [(host, weight) for host, weight in spare if host.name != own_host]
        return prepared.changed(instance=instance).selections(others[:count])

    return [
        Selection(
            held.instance,
            name,
            weight,
            held,
            Alternates(partial(alternates, held.instance, name)),
            prepared.given,
        )
        for name, weight, held in placed
    ]


def _host_for_all(
    txn: Transaction,
    prepared: PreparedRequest,
    pipeline: Pipeline,
    ranking: Ranking,
    instances: Sequence[str],
) -> int | None:
    """For a new affinity group, find the best host that has room for the whole batch."""
    group = prepared.request.server_group
    if (
        group is None
        or group.policy is not GroupPolicy.AFFINITY
        or prepared.request.group_hosts
        or not ranking
    ):
        return None
    order = [*pipeline.choose(ranking), *ranking.order().tolist()]
    return next((at for at in order if _takes_all(txn.fork(), prepared, ranking.name(at), instances)), None)


def _takes_all(txn: Transaction, prepared: PreparedRequest, name: str, instances: Sequence[str]) -> bool:
    usage = txn.view.usage(txn.host(name))
    # A guest that takes a slot needs no free room.
    claim = {} if prepared.given.reservation else claim_on(usage.inventory, prepared.request.guest)
    for resource, amount in claim.items():
        if usage.used.get(resource, 0) + len(instances) * amount > usage.inventory.capacity[resource]:
            return False
    for placed, instance in enumerate(instances):
        if placed:
            prepared = prepared.next_in_batch(name, instance)
            if refusal_on(prepared, txn.view, name) is not None:
                return False
        allocation = prepared.allocate(txn.host(name), None)
        if isinstance(allocation, Reason):
            return False
        txn.add(name, allocation, placed + 1)
    return True
