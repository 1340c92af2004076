"""Claiming on one host, by running the scheduler on a copy of just the hosts that the claim touches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime

import attrs

from numasched.conf import Config
from numasched.errors import InvalidRequest, NoValidHost
from numasched.filters._server_group import APART_FROM_GROUP
from numasched.model import (
    Allocation,
    Code,
    Fleet,
    GroupPolicy,
    Host,
    Operation,
    Reason,
    Request,
    Role,
    ServerGroup,
)
from numasched.model._host import with_allocations
from numasched.model._request import BOOTS
from numasched.scheduler import Scheduler
from numasched.scheduler._placing import VETOED
from numasched.scheduler._trial import copy_of
from numasched.specs._pinning import name_pcpu
from numasched.stores._contract import Backend, StoredHost, Vetoed, Write
from numasched.stores._edits import change_of, changes_anything, existing_host

CLAIMED_ELSEWHERE = Code("claimed-elsewhere", "not the host of the claim", "{subject} is claimed on {found}")

Holdings = Sequence[tuple[str, Allocation]]


def local_scheduler(conf: Config) -> Scheduler:
    """The controller has chosen the host, and its plugins need not be installed there."""
    overrides: dict[str, dict[str, object]] = {
        "DEFAULT": {"allow_resize_to_same_host": True},
        "filter_scheduler": {"enabled_filters": [], "weight_classes": []},
        "numasched": {"enabled_prefilters": []},
    }
    return Scheduler(Fleet(), conf.with_overrides(overrides))


def claim_locally(backend: Backend, host: str, request: Request, model: Scheduler) -> Allocation | Reason:
    instance = _instance_of(request)
    # A boot's copy has no other host, and forcing one would skip its server group's rule.
    forced = () if request.operation in BOOTS else (host,)
    request = attrs.evolve(request, instance=instance, instances=(), force_hosts=forced)
    holdings = backend.holdings(instance)
    while True:
        if (answer := _standing_answer(holdings, host, request)) is not None:
            return answer
        answer = _attempt(backend, host, request, holdings, model)
        if isinstance(answer, Allocation):
            return answer
        # What left no room may be this very instance, claimed by another since it was fetched.
        before, holdings = holdings, backend.holdings(instance)
        if answer is not None and holdings == before:
            return answer


def _instance_of(request: Request) -> str:
    names = [request.instance] if request.instance else request.instances
    if len(names) > 1 or request.num_instances > 1:
        key = "instances" if request.instances else "num_instances"
        raise InvalidRequest("an agent claims for one instance at a time", key=key)
    if not names:
        raise InvalidRequest("is required, or the agent could claim twice", key="instance")
    return names[0]


def _standing_answer(holdings: Holdings, host: str, request: Request) -> Allocation | Reason | None:
    """The claim that the request has already got, here or elsewhere, if it has."""
    if not holdings:
        return None
    here = [allocation for name, allocation in holdings if name == host]
    last_host, last = holdings[-1]
    elsewhere = Reason(CLAIMED_ELSEWHERE, found=last_host, subject=last.instance)
    if request.operation in BOOTS:
        return here[-1] if here else elsewhere
    if request.operation is Operation.REBUILD:
        return None if here else elsewhere
    if last.role is Role.DESTINATION:
        return last if last_host == host else elsewhere
    # The move may be over, and confirmed.
    return last if here and (request.operation is not Operation.RESIZE or _has_size(last, request)) else None


def _has_size(held: Allocation, request: Request) -> bool:
    """The data migration may have rewritten the stored flavor since the resize."""
    stored = held.request and held.request.flavor
    return request.flavor in (None, stored) or name_pcpu(request).flavor == stored


def _attempt(
    backend: Backend, host: str, request: Request, holdings: Holdings, model: Scheduler
) -> Allocation | Reason | None:
    """None is a lost race."""
    names = dict.fromkeys([host, *(name for name, _ in holdings)])
    stored = {name: existing_host(backend, name) for name in names}
    if not _still_hold(stored, holdings, request):
        return None
    rebuild = request.operation is Operation.REBUILD
    group = None if rebuild else _group_of(backend, request, holdings)
    generations = {}
    if group is not None and group.policy is GroupPolicy.AFFINITY:  # the one rule that looks past this host
        generations[group.name], places = backend.members(group.name)
        others = {name for name, member in places if member != request.instance}
        if others and host not in others:
            return Reason(APART_FROM_GROUP, subject=group.name)
    copy = copy_of(model, Fleet(tuple(each.host for each in stored.values()), *backend.catalogue()))
    try:
        (selection,) = copy.schedule(attrs.evolve(request, server_group=group or request.server_group))
    except NoValidHost as refusal:
        reason: Reason = refusal.explanation.hosts[host].reasons[0]
        return reason
    now = selection.allocation.claimed_at if rebuild else backend.now()
    changes = [
        change_of(stored[each.name], _stamped(each, selection.instance, now)) for each in copy.fleet.hosts
    ]
    write = Write(tuple(filter(changes_anything, changes)), generations)
    try:
        won = not write.hosts or backend.commit(write)
    except Vetoed as veto:
        return Reason(VETOED, subject=veto.detail)
    return attrs.evolve(selection.allocation, claimed_at=now) if won else None


def _still_hold(stored: Mapping[str, StoredHost], holdings: Holdings, request: Request) -> bool:
    now = [
        (name, allocation)
        for name, each in stored.items()
        for allocation in each.host.allocations
        if allocation.instance == request.instance
    ]
    return len(now) == len(holdings) and all(holding in now for holding in holdings)


def _group_of(backend: Backend, request: Request, holdings: Holdings) -> ServerGroup | None:
    """A moving guest stays in its group. If it was imported, only the other members know the policy."""
    if not holdings:
        return request.server_group
    held = holdings[0][1]
    group = request.server_group or _stored_group(held)
    name = group.name if group else held.server_group
    if name is None or (group and group.policy):
        return group
    for _, member in sorted(backend.members(name).places):
        for _, other in backend.holdings(member):
            if (known := _stored_group(other)) and known.policy:
                return known
    return group


def _stored_group(allocation: Allocation) -> ServerGroup | None:
    return allocation.request.server_group if allocation.request else None


def _stamped(host: Host, instance: str, now: datetime | None) -> Host:
    """The copy has no clock."""
    allocations = [
        attrs.evolve(each, claimed_at=now) if each.instance == instance else each for each in host.allocations
    ]
    return with_allocations(host, tuple(allocations))
