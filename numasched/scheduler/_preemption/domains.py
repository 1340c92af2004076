"""The hosts and domains in which preemption could make room for all the instances of a batch or a gang."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from numasched.fleet._internal import FleetView
from numasched.hardware._internal import Array, Mask
from numasched.model import GroupPolicy
from numasched.scheduler._domain_room import affinity_labels
from numasched.scheduler._gang.members import keeps_host_policy
from numasched.scheduler._preemption.choosing import may_preempt
from numasched.scheduler._preemption.table import table_of
from numasched.scheduler._prepared import PreparedRequest


def affinity_domains(member: PreparedRequest, view: FleetView) -> Array | None:
    """Number each host by the smallest domain that must have the member's whole group, if there is one."""
    if keeps_host_policy(member, GroupPolicy.AFFINITY):
        return np.arange(len(view.columns))
    labels = affinity_labels(member.request.server_group)
    domains = [view.columns.domains(label).numbers.copy() for label in labels]
    return max(domains, key=lambda numbers: len(np.unique(numbers)), default=None)


def roomy_hosts(members: Sequence[PreparedRequest], view: FleetView) -> dict[int, Mask]:
    """For each request, by its id: the hosts that could take an instance, in a domain that could take all."""
    table, everyone = table_of(view.columns), np.arange(len(view.columns))
    counts = Counter(id(member.given) for member in members)
    hosts = {}
    for key, member in {id(member.given): member for member in members}.items():
        if not may_preempt(member):
            hosts[key] = everyone >= 0
            continue
        needs, most = table.bounds(member.request_class.demand).needs, np.zeros(len(everyone), np.int64)
        for rows, shortage in table.shortages(needs, everyone):
            most[rows] = shortage.most_guests(member.request.priority).clip(max=counts[key])
        domains = affinity_domains(member, view)
        domains = np.zeros_like(everyone) if domains is None else domains
        hosts[key] = (most > 0) & (np.bincount(domains, most) >= counts[key])[domains]
    return hosts
