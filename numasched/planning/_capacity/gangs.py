"""`gang_capacity`: how many times over a gang of unlike requests fits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import attrs

from numasched.errors import InvalidRequest, NoValidHost
from numasched.formats._internal import GangSource, load_requests
from numasched.model import Request
from numasched.model._internal import HOST_HINTS, FrozenDict, instances_of, trusted
from numasched.planning._capacity.capacity import by_label, one_new_guest
from numasched.planning._capacity.fill import check_count
from numasched.planning._plan import Progress, no_progress
from numasched.scheduler import Scheduler
from numasched.scheduler._internal import dry_run

_GANGS_PER_SETTLING = 64


@attrs.frozen
class GangCapacity:
    """How many more such gangs fit: the ``total``, and the ``limit`` that refuses the next one.

    ``hosts`` and ``labels`` count the guests of those gangs, by host and by each label's domains.
    """

    total: int
    limit: str
    hosts: Mapping[str, int]
    labels: Mapping[str, Mapping[str, int]]


def gang_capacity(
    scheduler: Scheduler, requests: GangSource, *, progress: Progress | None = None
) -> GangCapacity:
    """Count the gangs that calling ``schedule_all`` again and again would place. Nothing is claimed.

    Each gang has instances of its own, and its own copy of a server group that has no members yet. Raises
    `InvalidRequest` as `capacity` does.
    """
    gang, run = load_requests(requests), dry_run(scheduler)
    if not gang:
        raise InvalidRequest("must have at least one request", key="requests")
    groups = {request.server_group.name for request in gang if request.server_group}
    new_groups = {name for name in groups if not run.view.group_hosts(name, None)}
    placed, total, hosts = Counter[str](), 0, list(run.view.hosts)
    while True:
        try:
            selections = run.schedule_all(_copy_of(gang, total + 1, new_groups))
        except NoValidHost as refusal:
            counts = {name: placed[name] for name in sorted(hosts)}
            return GangCapacity(total, str(refusal), FrozenDict(counts), by_label(run.view, counts))
        total += 1
        for selection in selections:
            placed[selection.host] += 1
            check_count(placed[selection.host])
        (progress or no_progress)(len(placed), len(hosts))
        if total % _GANGS_PER_SETTLING == 0:
            run.settle()


def _copy_of(gang: Sequence[Request], number: int, new_groups: set[str]) -> list[Request]:
    """Rename the gang's instances and new groups, also where its hints name them."""
    own = [instances_of(request) for request in gang]
    names = {name: f"{name} (gang {number})" for instances in own for name in instances}
    copies = []
    for request, instances in zip(gang, own, strict=True):
        group, hints = request.server_group, request.scheduler_hints
        if group is not None and group.name in new_groups:
            group = attrs.evolve(group, name=f"{group.name} (gang {number})")
        renamed = {
            hint: [names.get(name, name) for name in hints[hint]] for hint in HOST_HINTS if hints.get(hint)
        }
        named = request.instance or request.instances
        copy = attrs.evolve(
            one_new_guest(request),
            instances=tuple([names[name] for name in instances]) if named else (),
            num_instances=len(instances),
            server_group=group,
            scheduler_hints={**hints, **renamed},
        )
        copies.append(trusted(copy))
    return copies
