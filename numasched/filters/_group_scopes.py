"""The hard scopes of a server group: affinity and anti-affinity over the domains of a label."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from numasched.errors import some_of
from numasched.filters._base import ArrayFilter, Check
from numasched.fleet import Columns, HostState
from numasched.fleet._internal import replaced_members, row_of, scope_of_label, unsettled_members
from numasched.hardware._internal import Mask
from numasched.model import Code, GroupPolicy, GroupScope, Operation, Reason
from numasched.model._internal import hard_scopes
from numasched.plugins import RequestContext
from numasched.plugins._internal import affinity_hosts, companions_of, source_of

NO_LABEL = Code("no-label", "without the label {needed}, which the server group {subject} needs")
OUTSIDE_DOMAIN = Code(
    "scope-affinity",
    "not in {needed}, where the affinity group {subject} is",
    "is in {found}, but the affinity group {subject} is in {needed}",
)
DOMAIN_MOVING = Code(
    "scope-moving",
    "in {needed}, where every member of the affinity group {subject} is being moved",
    "every member of the affinity group {subject} in {found} is being moved; confirm or revert that first",
)
#: A refusal gets wording of its own that names the domains, since a reason has no field for them.
DOMAIN_FULL = Code(
    "scope-anti-affinity",
    "in a domain at the limit of {needed} for the anti-affinity group {subject}",
    "its domain runs {found} of the anti-affinity group {subject}, where the limit is {needed}",
)


class GroupScopes(ArrayFilter):
    """Keep the hosts that a server group's hard scopes allow. It always runs, even for a forced host.

    A member that is being moved may end on either of its hosts. So it counts in both domains, and nobody
    can join it in one that it may leave. For affinity, members that move in one commit have arrived.
    """

    reads_usage = "group"

    def applies(self, request: RequestContext) -> bool:
        return request.server_group is not None and bool(hard_scopes(request.server_group))

    def scopes(self, request: RequestContext) -> Iterable[str]:
        group = request.server_group
        if group is None or not group.scopes:
            return ()
        # A host's own labels are guarded with the host, but an aggregate has no generation.
        labels = {scope.label for scope in hard_scopes(group)}
        shared = [label for label in labels if any(label in entry.metadata for entry in request.aggregates)]
        return group.name, *map(scope_of_label, shared)

    def checks(self, fleet: Columns, request: RequestContext, candidates: Mask) -> Iterator[Check]:
        assert request.server_group is not None
        rows = [row for name in request.group_hosts if (row := row_of(fleet, name)) is not None]
        members = list(map(fleet.hosts.__getitem__, rows))
        open_moves, staying = _open_moves(fleet, rows, request), _row_to_stay_on(fleet, request)
        companions = companions_of(request)
        for scope in hard_scopes(request.server_group):
            hosts, moves, may_stay = request.group_hosts, open_moves, staying
            if companions and scope.policy is GroupPolicy.AFFINITY:
                hosts, moves = (
                    affinity_hosts(request),
                    {name: open_moves[name] for name in open_moves.keys() - companions},
                )
                # It must not stay behind while the others leave.
                may_stay = [] if companions.keys() - {request.instance} else staying
            counts, leaving = _count_by_domain(scope.label, members, hosts, moves)
            _allow_for_victims(fleet, scope, members, request, counts, leaving)
            for check in _checks(fleet, scope, request.server_group.name, counts, leaving):
                if may_stay:
                    check.passes[may_stay] = True
                yield check


def _has_open_move(host: HostState) -> bool:
    return any(held.role is not None for held in host.allocations)


def _open_moves(fleet: Columns, rows: Sequence[int], request: RequestContext) -> dict[str, list[HostState]]:
    """Return the hosts of each other member that is being moved. A resize on one host has it twice."""
    assert request.server_group is not None
    group, open_moves = request.server_group.name, dict[str, list[HostState]]()
    moving = fleet.column(_has_open_move, dtype=np.bool_)
    for row in rows:
        if moving.item(row):
            host = fleet.hosts[row]
            for held in host.allocations:
                if held.role is not None and held.server_group == group and held.instance != request.instance:
                    open_moves.setdefault(held.instance, []).append(host)
    return open_moves


def _row_to_stay_on(fleet: Columns, request: RequestContext) -> list[int]:
    """A member that is resized may stay on its host, even if a change of labels has broken its scopes."""
    source = source_of(request) if request.operation is Operation.RESIZE else None
    row = None if source is None else row_of(fleet, source)
    if row is None:
        return []
    stored = [held.request for held in fleet.hosts[row].allocations if held.instance == request.instance]
    return [row] if any(known and known.server_group == request.server_group for known in stored) else []


def _count_by_domain(
    label: str,
    members: Sequence[HostState],
    group_hosts: Mapping[str, int],
    open_moves: Mapping[str, Sequence[HostState]],
) -> tuple[Counter[str], Counter[str]]:
    """Count the members in each domain, and those of them that an open move may take out of it."""
    counts, leaving = Counter[str](), Counter[str]()
    for host in members:
        if host.name in group_hosts and (domain := host.domain(label)) is not None:
            counts[domain] += group_hosts[host.name]
    for hosts in open_moves.values():
        domains = [host.domain(label) for host in hosts]
        if len(domains) == 1 or domains[0] != domains[1]:
            leaving.update(filter(None, domains))
        elif domains[0] is not None and hosts[0] is not hosts[1]:
            counts[domains[0]] -= 1  # one member, on two hosts of this domain
    return counts, leaving


def _is_preempting(host: HostState) -> bool:
    return any(held.waits_for or held.preempted_by for held in host.allocations)


def _allow_for_victims(
    fleet: Columns,
    scope: GroupScope,
    members: Sequence[HostState],
    request: RequestContext,
    counts: Counter[str],
    leaving: Counter[str],
) -> None:
    """Correct the counts for members that wait for victims on other hosts, and for those victims."""
    assert request.server_group is not None
    group, own = request.server_group.name, request.instance
    spreads = scope.policy is GroupPolicy.ANTI_AFFINITY
    if (spreads and scope.max_per_domain == 1) or (not spreads and len(counts) <= 1):
        return
    preempting, inside = fleet.column(_is_preempting, dtype=np.bool_), dict[str, list[HostState]]()
    for host in members:
        if preempting[row_of(fleet, host.name)] and (domain := host.domain(scope.label)) in counts:
            inside.setdefault(domain or "", []).append(host)
    for domain, hosts in inside.items():
        if spreads:  # ``group_hosts`` already leaves out the victims of a member on their own host
            counted = sum([replaced_members([host], group, own) for host in hosts])
            counts[domain] -= replaced_members(hosts, group, own) - counted
        else:
            leaving[domain] += sum([unsettled_members(host, group, own) for host in hosts])


def _checks(
    fleet: Columns, scope: GroupScope, group: str, counts: Counter[str], leaving: Counter[str]
) -> Iterator[Check]:
    domains, label = fleet.domains(scope.label), scope.label
    yield Check(NO_LABEL, domains.labelled, label, subject=group)
    if not counts:
        return
    found = domains.by_name(counts)
    if scope.policy is GroupPolicy.ANTI_AFFINITY:
        limit = scope.max_per_domain
        yield Check(
            DOMAIN_FULL, found < limit, limit, found, group, partial(_domain_full, scope, group, counts)
        )
        return
    yield Check(
        OUTSIDE_DOMAIN, found > 0, explain=partial(_wrong_domain, OUTSIDE_DOMAIN, label, group, counts)
    )
    if unsettled := [domain for domain in leaving if leaving[domain] >= counts[domain]]:
        settled = domains.by_name(dict.fromkeys(unsettled, 1)) == 0
        yield Check(
            DOMAIN_MOVING, settled, explain=partial(_wrong_domain, DOMAIN_MOVING, label, group, unsettled)
        )


def _wrong_domain(code: Code, label: str, group: str, domains: Iterable[str], host: HostState) -> Reason:
    return Reason(code, f"{label} {some_of(sorted(domains))}", f"{label} {host.domain(label)}", group)


def _domain_full(scope: GroupScope, group: str, counts: Counter[str], host: HostState) -> Reason:
    label, limit, own = scope.label, scope.max_per_domain, host.domain(scope.label) or ""
    full = some_of(sorted(domain for domain, count in counts.items() if count >= limit))
    code = Code(
        str(DOMAIN_FULL),
        _escape_braces(f"in {label} {full}")
        + ", at the limit of {needed} for the anti-affinity group {subject}",
        _escape_braces(f"{label} {own}")
        + " runs {found} of the anti-affinity group {subject}, where the limit is {needed}",
    )
    return Reason(code, limit, counts[own], group)


def _escape_braces(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
