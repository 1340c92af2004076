"""Releasing an instance, and confirming or reverting its move."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import attrs

from numasched.errors import InvalidRequest, some_of
from numasched.fleet._internal import Holding
from numasched.formats._internal import read_instance
from numasched.hardware._internal import mark_broken_claims, reassign_programming
from numasched.model import Allocation, Operation, Role
from numasched.model._internal import at_rest
from numasched.scheduler._lifecycle.request_ids import read_request_id
from numasched.scheduler._lifecycle.waiting import end_waits
from numasched.scheduler._reservations.slots import hold_again
from numasched.stores import Store
from numasched.stores._internal import Transaction, backend_of, request_ids, transact


def release(txn: Transaction, instance: str, request_id: str | None = None) -> bool:
    """Remove the instance's allocations. An id must be that of its boot or of a later move."""
    holdings = txn.holdings(instance)
    if not any(request_id is None or request_id in request_ids(held) for _, held in holdings):
        return False
    keep_only(txn, holdings, None)
    return True


def end_move(txn: Transaction, instance: str, request_id: str | None = None, *, keep: Role) -> bool:
    """Keep one end of the open move, whose id any given one must be. An imported lone end is kept."""
    holdings = txn.holdings(instance)
    ends = [held for _, held in holdings]
    if all(held.role is None for held in ends):
        return False
    if request_id is not None and (ends[-1].role, ends[-1].request_id) != (Role.DESTINATION, request_id):
        return False
    if keep is Role.DESTINATION and ends[-1].waits_for:
        problem = "its move cannot be confirmed before its victims are released"
        hint = f"release {some_of(ends[-1].waits_for)}, or revert the move"
        raise InvalidRequest(problem, key="instance", value=instance, hint=hint)
    keep_only(txn, holdings, ends[-1] if keep is Role.DESTINATION else ends[0])
    return True


ENDINGS: dict[str, Callable[..., bool]] = {
    "released": release,
    "move confirmed": partial(end_move, keep=Role.DESTINATION),
    "move reverted": partial(end_move, keep=Role.SOURCE),
}


def end_claim(store: Store, ending: str, instance: str, request_id: str | None) -> bool:
    """Carry out one of `ENDINGS` without a scheduler. Only the instance's hosts are read."""
    instance, request_id, backend = read_instance(instance), read_request_id(request_id), backend_of(store)

    def attempt(txn: Transaction) -> bool:
        changed = ENDINGS[ending](txn, instance, request_id)
        txn.commit()
        return changed

    backend.resume(instance)
    return transact(backend, attempt)


def keep_only(txn: Transaction, holdings: list[Holding], kept: Allocation | None) -> None:
    """Remove an instance's other allocations. ``kept`` is then no longer an end of a move."""
    dropped = [(host, held) for host, held in holdings if held is not kept]
    others = [other for _, other in dropped]
    now_unused = hold_again(txn, dropped) if kept is None or kept.slot is None else None
    for host, held in holdings:
        if held is kept:
            rested = at_rest(held)
            if held.started_cpu and any(map(_is_cold_destination, others)):
                rested = attrs.evolve(rested, started_cpu=None)  # the revert starts it afresh on this host
            txn.replace(host, held, _with_ids_of(rested, others))
        elif held is not now_unused:
            txn.remove(host, held)
    end_waits(txn, dropped, released=kept is None)
    for host, held in dropped:
        if held.reconfigurations:  # guests that share a function take over its programming
            for old, new in reassign_programming(held, txn.host(host).allocations):
                txn.replace(host, old, new)
    if kept is not None and kept.former_hardware and len({host for host, _ in holdings}) == 1:
        shared = txn.host(holdings[0][0])  # the other end may have been what broke the claim
        txn.put(mark_broken_claims(shared, shared))


def _is_cold_destination(held: Allocation) -> bool:
    cold = (Operation.MIGRATE, Operation.RESIZE, Operation.EVACUATE)
    made_by = held.request if held.role is Role.DESTINATION else None
    return made_by is not None and made_by.operation in cold and not made_by.in_place


def _with_ids_of(kept: Allocation, dropped: list[Allocation]) -> Allocation:
    """Record the id of a reverted move, so that a late repeat does not start it again."""
    known = request_ids(kept)
    new = [request_id for held in dropped for request_id in request_ids(held) if request_id not in known]
    return attrs.evolve(kept, earlier_request_ids=(*kept.earlier_request_ids, *new)) if new else kept
