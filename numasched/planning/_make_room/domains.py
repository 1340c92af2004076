"""The domains in which room could be made for a batch that affinity keeps together."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from numasched.fleet._internal import names_of
from numasched.model import GroupPolicy
from numasched.planning._make_room.space import SearchSpace
from numasched.scheduler._internal import affinity_labels, guests_per_host, joint_domains


def roomiest_domains(space: SearchSpace) -> Iterator[frozenset[str]]:
    """Yield each domain's hosts, those with most room first, if the request starts an affinity group."""
    prepared = space.wanted.prepared
    group, columns = prepared.request.server_group, space.start.run.view.columns
    if group is None or prepared.request.group_hosts:
        return
    if group.policy is GroupPolicy.AFFINITY and not prepared.request.force_hosts:
        domains = np.arange(len(columns))
    elif labels := affinity_labels(group):
        domains = joint_domains(columns, labels).copy()
    else:
        return
    most = guests_per_host(columns, prepared.demand, np.ones(len(columns), np.bool_)).clip(min=0)
    room, hosts = np.bincount(domains, most), dict[int, list[str]]()
    for name, domain in zip(names_of(columns), domains.tolist(), strict=True):
        hosts.setdefault(domain, []).append(name)
    for domain in sorted(hosts, key=lambda domain: (-room[domain], -len(hosts[domain]))):
        if any(space.could_take(space.wanted, name) for name in hosts[domain]):
            yield frozenset(hosts[domain])
