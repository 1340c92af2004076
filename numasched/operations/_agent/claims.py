"""An agent's claim: the scheduling cycle for one given host, without reading the whole fleet."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import attrs

from numasched.conf import Config
from numasched.errors import InvalidRequest
from numasched.filters._internal import NO_SLOT
from numasched.fleet._internal import Holding
from numasched.model import Allocation, Code, Operation, Reason, Request, Role
from numasched.model._internal import BOOTS, hard_scopes
from numasched.plugins._internal import uses_shared_providers
from numasched.scheduler._internal import (
    VETOED,
    WAITING,
    PluginSet,
    PreparedRequest,
    Preparer,
    claims_by_request_id,
    digest_of,
    existing_claim,
    is_resized_to,
    place_on,
    scopes_of,
)
from numasched.stores._internal import Backend, PartialSnapshot, Transaction, Vetoed, transact

CLAIMED_ELSEWHERE = Code("claimed-elsewhere", "not the host of the claim", "{subject} is claimed on {found}")


def local_plugins(conf: Config) -> PluginSet:
    """Return the plugins that always run. The controller's own may not be installed on a compute host."""
    overrides: dict[str, dict[str, object]] = {
        "DEFAULT": {"allow_resize_to_same_host": True},
        "filter_scheduler": {"enabled_filters": [], "weight_classes": []},
        "numasched": {"enabled_prefilters": []},
    }
    return PluginSet(conf.with_overrides(overrides), (), (), ())


def claim_locally(backend: Backend, host: str, request: Request, plugins: PluginSet) -> Allocation | Reason:
    request = attrs.evolve(request, instance=_instance_of(request), instances=())
    try:
        return transact(
            backend,
            partial(_claim, host, request, Preparer(plugins, whole_fleet=False)),
            plugins.policy.defaults,
        )
    except Vetoed as veto:
        return Reason(VETOED, subject=veto.detail)


def still_waiting(backend: Backend, held: Allocation) -> Reason | None:
    """Return why the guest may not start, if any of its victims still has a claim."""
    return Reason(WAITING) if any(map(backend.holdings, held.waits_for)) else None


def _instance_of(request: Request) -> str:
    names = [request.instance] if request.instance else request.instances
    if len(names) > 1 or request.num_instances > 1:
        key = "instances" if request.instances else "num_instances"
        raise InvalidRequest("an agent claims for one instance at a time", key=key)
    if not names:
        raise InvalidRequest("is required, or the agent could claim twice", key="instance")
    return names[0]


def _claim(host: str, request: Request, preparer: Preparer, txn: Transaction) -> Allocation | Reason:
    instance = request.instance or ""
    for claimed in claims_by_request_id(txn, request, [instance]):
        return claimed.allocation if claimed.host == host else _elsewhere(claimed.host, instance)
    if (answer := _existing_answer(txn.holdings(instance), host, request)) is not None:
        return answer
    txn.host(host)
    txn.free_expired()
    # The reservation may have slots on hosts that the agent does not read.
    unknown = request.reservation is not None and request.reservation not in txn.view.slots.hosts
    if unknown and request.operation in BOOTS:
        return Reason(NO_SLOT, subject=request.reservation)
    prepared = _prepare(txn, host, request, preparer)
    repeated = existing_claim(txn, prepared, instance, renew=False)
    answer = repeated.allocation if repeated else place_on(txn, prepared, host, txn.snapshot.now())
    if answer:
        txn.commit()
    else:
        txn.snapshot.check_claims(instance)  # the room may have gone to this very instance
    return answer


def _elsewhere(host: str, instance: str) -> Reason:
    return Reason(CLAIMED_ELSEWHERE, found=host, subject=instance)


def _existing_answer(holdings: Sequence[Holding], host: str, request: Request) -> Allocation | Reason | None:
    """Return the claim that the request already has, here or elsewhere, or None if it needs a new one."""
    if not holdings or holdings[0][1].is_unused_slot:
        return None
    last_host, last = holdings[-1]
    here = [allocation for name, allocation in holdings if name == host]
    if request.operation in BOOTS or request.operation is Operation.REBUILD:
        if not here:
            return _elsewhere(last_host, last.instance)
    elif last.role is Role.DESTINATION and last_host != host:
        return _elsewhere(last_host, last.instance)
    # A request whose id made no claim is a new one, however much it resembles the last. But a claim that
    # was made without an id may be this request's: the controller may not pass ids on to its scheduler.
    if not here or request.operation is Operation.REBUILD or (request.request_id and here[-1].request_id):
        return None
    is_open = last.role is Role.DESTINATION
    if request.operation is Operation.RESIZE and not is_resized_to(last, request):
        return None
    return here[-1] if is_open or request.operation in BOOTS or not request.request_id else None


def _prepare(txn: Transaction, host: str, request: Request, preparer: Preparer) -> PreparedRequest:
    """Prepare the request, after reading the catalogue, and the hosts of its group and shared providers."""
    snapshot, instance = txn.snapshot, request.instance or ""
    assert isinstance(snapshot, PartialSnapshot)
    snapshot.read_catalogue()
    # The host is given, and forcing it would skip a boot's server-group rule.
    unforced = attrs.evolve(request, force_hosts=())
    prepared = preparer.prepare(unforced, instance, txn.view)
    if (group := prepared.request.server_group) is not None:
        if group.policy is None and prepared.move is not None:
            snapshot.read_group_policy(group.name)
        if not group.scopes:
            snapshot.read_group_scopes(group.name)
        prepared = preparer.prepare(unforced, instance, txn.view)
        txn.guard(scopes_of(prepared))  # this reads the members' hosts
        txn.free_expired()
        if hard_scopes(prepared.request.server_group):
            snapshot.read_catalogue()  # the aggregates must be no older than the generations of their labels
        prepared = preparer.prepare(unforced, instance, txn.view)
    if uses_shared_providers(prepared.request):
        snapshot.read_shared_providers(host)
        txn.free_expired()
    return prepared._replace(digest=prepared.digest and digest_of(request))
