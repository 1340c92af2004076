"""Finding the claim that an earlier call made, so that a repeated call claims nothing."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta

import attrs

from numasched.errors import InvalidRequest
from numasched.fleet._internal import Holding
from numasched.hardware._internal import claim_on
from numasched.model import Allocation, Host, Operation, Request, Role
from numasched.model._internal import BOOTS, total_resources
from numasched.scheduler._lifecycle.merging import EMPTY_REQUEST
from numasched.scheduler._lifecycle.moves import may_be_for, same_guest, still_moving
from numasched.scheduler._lifecycle.request_ids import digest_of, same_but_for_batch
from numasched.scheduler._prepared import PreparedRequest
from numasched.scheduler._reservations.slots import refuse_unused_slot
from numasched.scheduler._results import Selection
from numasched.stores._internal import Transaction

# An unshelve that finds an older claim is not a repeated call: the claim was never released.
_MAX_REPEAT_DELAY = timedelta(minutes=5)


def claims_by_request_id(txn: Transaction, request: Request, instances: Sequence[str]) -> list[Selection]:
    """Return the claims that the request has made already: none if it is new or has no id.

    A batch has only some of them while `Scheduler.claim` takes its selections one by one. Raises
    `InvalidRequest` if one of its claims has ended, or if its id is another request's.
    """
    if request.request_id is None:
        return []
    found = {name: holding for name in instances if (holding := _claim_by_request_id(txn, request, name))}
    if missing := [name for name in instances if name not in found]:
        for instance in txn.snapshot.spent_among(missing, request.request_id):
            raise _spent(request, instance)
    if not found:
        return []
    digest = digest_of(request)
    for instance, (_, held) in found.items():
        if held.request_digest and not same_but_for_batch(held.request_digest, digest):
            raise used_id(request.request_id, f"is the id of another request for {instance}")
        if missing and held.request_digest != digest:
            raise used_id(
                request.request_id, f"is the id of a request for {instance} that {missing[0]} was not in"
            )
    return [Selection(name, host, 0.0, held, (), request) for name, (host, held) in found.items()]


def _claim_by_request_id(txn: Transaction, request: Request, instance: str) -> Holding | None:
    holdings = txn.holdings(instance)
    if holdings:
        txn.snapshot.check_claims(instance)
    for host, held in holdings:
        if held.request_id == request.request_id:
            return host, held
    if any(request.request_id in held.attach_request_ids for _, held in holdings):
        raise used_id(request.request_id, f"is the id of another request for {instance}")
    if any(request.request_id in held.earlier_request_ids for _, held in holdings):
        raise _spent(request, instance)
    return None


def _spent(request: Request, instance: str) -> InvalidRequest:
    return used_id(
        request.request_id,
        f"was carried out for {instance}, and has since been reverted, released or replaced",
    )


def used_id(request_id: str | None, problem: str) -> InvalidRequest:
    return InvalidRequest(problem, key="request_id", value=request_id, hint="a new request needs a new id")


def existing_claim(
    txn: Transaction, prepared: PreparedRequest, instance: str, renew: bool
) -> Selection | None:
    """Find the claim that an equal call made, for a request without an id.

    Raises `InvalidRequest` if the instance is booted or is being moved for another request. That is always
    so for a request with an id, because `claims_by_request_id` would have found its own claim.
    """
    holdings, request = txn.holdings(instance), prepared.request
    if not holdings:
        return None
    txn.snapshot.check_claims(instance)
    may_repeat = prepared.given.request_id is None
    if request.operation in BOOTS:
        host, held = holdings[0]
        refuse_unused_slot(held, "a boot under its name")
        if not (may_repeat and _made_by_boot(held, txn.host(host), prepared)):
            problem = f"is on {host} already, for another request"
            raise InvalidRequest(problem, key="instance", value=instance, hint="release it, or move it")
        if request.operation is Operation.UNSHELVE and renew:
            held = _renewed(txn, host, held)
    else:
        host, held = holdings[-1]
        if held.role is not Role.DESTINATION:
            return None
        if not (may_repeat and _made_by_move(held, host, prepared)):
            raise still_moving(instance, host)
    return Selection(instance, host, 0.0, held, (), prepared.given)


def _made_by_boot(held: Allocation, host: Host, prepared: PreparedRequest) -> bool:
    if held.request is not None and held.request.flavor is not None:
        return same_guest(held.request, prepared.stored)
    inventory, guest = prepared.usage_of(host).inventory, prepared.request.guest
    provided = {name: guest.resources[name] for name in inventory.providers.classes & guest.resources.keys()}
    return dict(total_resources(held)) == {**claim_on(inventory, guest), **provided}


def _made_by_move(destination: Allocation, host: str, prepared: PreparedRequest) -> bool:
    """Tell whether this move made the destination. An imported one has the default operation, boot."""
    request, made_by = prepared.request, destination.request or EMPTY_REQUEST
    if request.operation is Operation.REBUILD or made_by.operation not in (request.operation, Operation.BOOT):
        return False
    if request.in_place != made_by.in_place:
        return False
    if host in request.ignore_hosts or host not in (request.force_hosts or [host]):
        return False
    if request.operation is not Operation.RESIZE:
        return True
    return same_guest(made_by, prepared.stored) if made_by.flavor else may_be_for(destination, prepared.given)


def _renewed(txn: Transaction, host: str, held: Allocation) -> Allocation:
    """Refresh the claim's time. Otherwise an audit that still sees a shelved instance would release it."""
    now = txn.snapshot.now()
    if now is None or (held.claimed_at is not None and now - held.claimed_at < _MAX_REPEAT_DELAY):
        return held
    renewed = attrs.evolve(held, claimed_at=now)
    txn.replace(host, held, renewed)
    return renewed
