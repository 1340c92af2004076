"""The scheduling cycle: from a prepared request to an allocation in a transaction. It does no I/O."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple

from numasched.fleet._internal import names_of
from numasched.model import Allocation, Operation, Reason, Role
from numasched.model._internal import EMPTY, builder, copy_allocation
from numasched.scheduler._explain.diagnosis import Diagnosis, diagnose
from numasched.scheduler._filtering import find_feasible, refusal_on, scopes_of
from numasched.scheduler._pipeline import Pipeline
from numasched.scheduler._prepared import PreparedRequest
from numasched.scheduler._ranking import Ranking
from numasched.scheduler._results import Alternates, Grounds, Selection
from numasched.stores._internal import Transaction

# If this many of the best hosts no longer fit after a conflict, filtering the fleet again is quicker.
_MAX_RECHECKED = 8
_new_selection = builder(Selection)


class Outcome(NamedTuple):
    """The record of one decision. Explanations and the `Decision` event are read from it."""

    #: One for each instance, or none if the request was refused.
    selections: list[Selection]
    #: The last instance that was considered and the hosts that could take it; None for a repeated call.
    #: For a gang that is placed, ``prepared`` is its first member.
    prepared: PreparedRequest | None = None
    ranking: Ranking | None = None
    #: Why the other hosts could not. It is worked out only for a refusal or an explanation.
    diagnosis: Diagnosis | None = None
    #: For a gang that is placed, why some instance of each request went where it did.
    grounds: Mapping[str, Grounds] = EMPTY


def place(
    txn: Transaction,
    prepared: PreparedRequest,
    pipeline: Pipeline,
    now: datetime | None,
    explains: bool = True,
) -> Outcome:
    """Choose a host for one instance, and add its allocation to the transaction."""
    view = txn.view
    feasible = find_feasible(prepared, view)
    ranking = pipeline.score(prepared, feasible, view)
    if not ranking:
        return Outcome([], prepared, ranking, diagnose(prepared, feasible, view) if explains else None)
    best, *alternates = pipeline.choose(ranking, pipeline.alternates)
    selection = _select(txn, prepared, ranking, best, alternates, now)
    if isinstance(selection, Reason):  # choosing among valid pins can run into the search limit
        return place(txn, prepared.vetoing(ranking.name(best), selection), pipeline, now, explains)
    return Outcome([selection], prepared, ranking)


def place_again(
    txn: Transaction, prepared: PreparedRequest, pipeline: Pipeline, now: datetime | None, lost: Outcome
) -> Outcome:
    """Place after a conflict: on the same host if it still fits, or else on the next of the old ranking."""
    view, ranking = txn.view, lost.ranking
    assert ranking is not None and lost.prepared is not None
    # The old order is no guide once hosts or group members have come or gone, or if functions decided it.
    same_members = lost.prepared.request.group_hosts == prepared.request.group_hosts
    if ranking.names is names_of(view.columns) and same_members and ranking.changes is None:
        tried = ranking.position_of(lost.selections[0].host)
        order = [tried, *[position for position in ranking.best(_MAX_RECHECKED) if position != tried]]
        for number, position in enumerate(order, 1):
            if refusal_on(prepared, view, ranking.name(position)) is None:
                alternates = order[number : number + pipeline.alternates]
                if selection := _select(txn, prepared, ranking, position, alternates, now):
                    return Outcome([selection], prepared, ranking)
    return place(txn, prepared, pipeline, now)


def place_on(
    txn: Transaction, prepared: PreparedRequest, host: str, now: datetime | None
) -> Allocation | Reason:
    """Run the cycle for a host that was chosen elsewhere: filter it, and add the allocation."""
    refusal = refusal_on(prepared, txn.view, host)
    return assume(txn, prepared, host, now) if refusal is None else refusal


def assume(
    txn: Transaction, prepared: PreparedRequest, host: str, now: datetime | None
) -> Allocation | Reason:
    """Fit the instance on a host that has passed the filters, and put the allocation in the transaction."""
    allocation = prepared.allocate(txn.host(host), now)
    if not isinstance(allocation, Reason):
        hold(txn, prepared, host, allocation, now)
    return allocation


def hold(
    txn: Transaction, prepared: PreparedRequest, host: str, allocation: Allocation, now: datetime | None
) -> None:
    """Put the claim in the transaction, mark the source of a move, and guard what the filters read."""
    add_claim(txn, prepared, host, allocation)
    if (move := prepared.move) is not None and prepared.request.operation is not Operation.REBUILD:
        txn.replace(move.host, move.held, copy_allocation(move.held, role=Role.SOURCE, claimed_at=now))
    txn.guard(scopes_of(prepared))


def add_claim(txn: Transaction, prepared: PreparedRequest, host: str, allocation: Allocation) -> None:
    if prepared.move is not None and prepared.request.operation is Operation.REBUILD:
        txn.replace(host, prepared.move.held, allocation)
    else:
        txn.add(host, allocation)


def _select(
    txn: Transaction,
    prepared: PreparedRequest,
    ranking: Ranking,
    position: int,
    alternates: Sequence[int],
    now: datetime | None,
) -> Selection | Reason:
    hosts = txn.view.hosts
    others = [(hosts[ranking.name(other)], ranking.weight(other)) for other in alternates]
    host = ranking.name(position)
    allocation = assume(txn, prepared, host, now)
    if isinstance(allocation, Reason):
        return allocation
    return _new_selection(
        instance=allocation.instance,
        host=host,
        weight=ranking.weight(position),
        allocation=allocation,
        alternates=Alternates(partial(prepared.selections, others)),
        _request=prepared.given,
    )
