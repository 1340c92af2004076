"""Quick proofs that no moves can help."""

from __future__ import annotations

import contextlib
from collections import Counter

from numasched.hardware._internal import BudgetSpent, Pool
from numasched.model._internal import DISK_GB, MEMORY_MB, PCPU, VCPU, awaits_reshape
from numasched.planning._bounds import claims_on
from numasched.planning._make_room.space import SearchSpace

_REASONS_SHOWN = 3


def why_infeasible(space: SearchSpace, instances: int) -> str | None:
    """Return why no plan can exist, or None if a search is needed to tell."""
    if next(space.candidates(space.start, space.wanted), None) is None:
        return _why_no_host_could(space)
    if shortage := _fleet_shortage(space, instances):
        return shortage
    with contextlib.suppress(BudgetSpent):
        if not _any_move_is_possible(space):
            return "no guest that can move fits on any other host"
    return None


def _any_move_is_possible(space: SearchSpace) -> bool:
    start = space.start
    return any(
        candidate.host != host.name
        for host in space.hosts(start)
        for alike in space.classes(host)
        for candidate in space.candidates(start, space.kind_of(alike[0], host), vacant=True)
    )


def _why_no_host_could(space: SearchSpace) -> str:
    reasons = [space.best_case_refusal(space.wanted, host.name) for host in space.hosts(space.start)]
    tally = Counter(reason.summary() for reason in reasons if reason is not None).most_common(_REASONS_SHOWN)
    if not reasons:
        return "the fleet has no hosts"
    details = "; ".join(f"{count} {words}" for words, count in tally)
    return f"no host would take it even if every guest that can move had left ({details})"


def _fleet_shortage(space: SearchSpace, instances: int) -> str | None:
    """Compare the request with the fleet's free totals, which moves do not change if hosts count alike."""
    hosts = list(space.hosts(space.start))
    inventories = [host.empty.inventory for host in hosts]
    conserved: list[tuple[str, ...]] = [(MEMORY_MB,), (PCPU,), (VCPU,)]
    if len({inventory.legacy for inventory in inventories}) > 1 or any(
        awaits_reshape(host.host, held) for host in hosts for held in host.host.allocations
    ):
        conserved[1:] = [(PCPU, VCPU)]  # a pinned guest holds VCPU on a legacy host, and PCPU on the others
    if all(inventory.tracks_disk for inventory in inventories):
        conserved.append((DISK_GB,))
    claims = claims_on([host.empty for host in hosts], space.wanted.request.guest)
    for resources in conserved:
        needed = min(sum(claim.get(Pool(name), 0) for name in resources) for claim in claims) * instances
        free = sum(max(host.free(Pool(name)), 0) for host in hosts for name in resources)
        if needed > free + (_emulator_cpus(space) if len(resources) > 1 else 0):
            return f"it needs {needed} {' or '.join(resources)}, and the whole fleet has {free} free"
    return None


def _emulator_cpus(space: SearchSpace) -> int:
    """Return the most emulator CPUs that moves could free, since a legacy host counts only vCPUs."""
    allocations = (held for host in space.hosts(space.start) for held in host.host.allocations)
    return sum(any(cell.reserved_cpus for cell in held.cells) for held in allocations)
