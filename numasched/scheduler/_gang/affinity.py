"""The members of a gang that affinity ties to one domain, and the domains that they could share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from numasched.filters import ArrayFilter, Check
from numasched.fleet import Columns
from numasched.fleet._internal import row_of
from numasched.hardware._internal import Array, Mask
from numasched.model import Code, GroupPolicy, Operation
from numasched.plugins import RequestContext
from numasched.plugins._internal import affinity_hosts
from numasched.scheduler._domain_room import affinity_labels, joint_domains
from numasched.scheduler._gang.members import Draft, group_of, keeps_host_policy
from numasched.scheduler._prepared import PreparedRequest

NOT_TRIED = Code("other-domain", "not in {needed}, which came nearest to holding the group {subject}")


class AffinityMembers(NamedTuple):
    """The members of one affinity group in a gang. They must share a domain."""

    group: str
    members: list[PreparedRequest]
    #: The labels whose values they must share, or none if they must share a host.
    labels: tuple[str, ...]
    #: For each host, the number of its domain.
    domains: Array

    def describe(self, columns: Columns, domain: int) -> str:
        host = columns.hosts[int((self.domains == domain).argmax())]
        return " and ".join(f"{label} {host.domain(label)}" for label in self.labels) or f"host {host.name}"


def affinity_groups(draft: Draft, members: Sequence[PreparedRequest]) -> list[AffinityMembers]:
    """Find the affinity groups that have several members in the gang."""
    groups: dict[str, list[PreparedRequest]] = {}
    for member in members:
        if (group := group_of(member)) is not None and member.request.operation is not Operation.REBUILD:
            groups.setdefault(group, []).append(member)
    affinities = [_affinity_group(draft, group, own) for group, own in groups.items() if len(own) > 1]
    return [affinity for affinity in affinities if affinity is not None]


def _affinity_group(draft: Draft, group: str, members: list[PreparedRequest]) -> AffinityMembers | None:
    labels = affinity_labels(members[0].request.server_group)
    on_one_host = all(keeps_host_policy(member, GroupPolicy.AFFINITY) for member in members)
    if not (labels or on_one_host):
        return None
    columns = draft.txn.view.columns
    if on_one_host:
        labels, domains = (), np.arange(len(columns))
    else:
        domains = joint_domains(columns, labels)
    group_hosts = affinity_hosts(draft.refresh(members[0]).request)
    # The members of a group that is split already may join any of its parts.
    is_split = len({domains[row_of(columns, name)] for name in group_hosts}) > 1
    return None if is_split else AffinityMembers(group, members, labels, domains)


@attrs.define(eq=False)
class DomainFilter(ArrayFilter):
    """Keeps a group to the domain that is being tried."""

    hosts: Mask
    words: str
    reads_usage = "none"

    def checks(self, fleet: Columns, request: RequestContext, candidates: Mask) -> Iterator[Check]:
        assert request.server_group is not None
        yield Check(NOT_TRIED, self.hosts, self.words, subject=request.server_group.name)

    def confine(self, member: PreparedRequest) -> PreparedRequest:
        chain = member.chain
        # It runs first, to spare the others work. It explains last, since their reasons say more.
        whole = [plugin for plugin in chain.filters if plugin not in chain.per_host]
        filters = (*whole, self, *chain.per_host)
        return member._replace(chain=chain._replace(filters=filters, uncached=(self, *chain.uncached)))
