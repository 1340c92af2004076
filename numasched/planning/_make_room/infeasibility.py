"""Quick proofs that no moves can help."""

from __future__ import annotations

import contextlib
from collections import Counter

from numasched.hardware._internal import BudgetSpent, claim_on
from numasched.model._internal import DISK_GB, MEMORY_MB, PCPU, VCPU, awaits_reshape
from numasched.planning._make_room.amounts import RESOURCE
from numasched.planning._make_room.board import Board

_REASONS_SHOWN = 3


def why_hopeless(board: Board, instances: int) -> str | None:
    if next(board.openings(board.start, board.wanted), None) is None:
        return _no_host_ever(board)
    if shortage := _too_little_in_all(board, instances):
        return shortage
    with contextlib.suppress(BudgetSpent):
        if not _anyone_has_somewhere_to_go(board):
            return "no guest that can move fits on any other host"
    return None


def _anyone_has_somewhere_to_go(board: Board) -> bool:
    start = board.start
    return any(
        opening.host != site.name
        for site in board.sites(start)
        for alike in board.classes(site)
        for opening in board.openings(start, board.kind_of(alike[0], site), vacant=True)
    )


def _no_host_ever(board: Board) -> str:
    reasons = [board.last_refusal(board.wanted, site.name) for site in board.sites(board.start)]
    tally = Counter(reason.summary() for reason in reasons if reason is not None).most_common(_REASONS_SHOWN)
    if not reasons:
        return "the fleet has no hosts"
    details = "; ".join(f"{count} {words}" for words, count in tally)
    return f"no host would take it even if every guest that can move had left ({details})"


def _too_little_in_all(board: Board, instances: int) -> str | None:
    """Moves change where resources are free, but not how much, provided that all hosts count them alike."""
    sites = list(board.sites(board.start))
    inventories = [site.blank.inventory for site in sites]
    conserved: list[tuple[str, ...]] = [(MEMORY_MB,), (PCPU,), (VCPU,)]
    if len({inventory.legacy for inventory in inventories}) > 1 or any(
        awaits_reshape(site.host, held) for site in sites for held in site.host.allocations
    ):
        conserved[1:] = [(PCPU, VCPU)]  # a pinned guest holds VCPU on a legacy host, and PCPU on the others
    if all(inventory.tracks_disk for inventory in inventories):
        conserved.append((DISK_GB,))
    assert board.wanted.needs is not None
    kinds = {(inventory.legacy, inventory.tracks_disk): inventory for inventory in inventories}
    claims = [claim_on(inventory, board.wanted.needs.guest) for inventory in kinds.values()]
    for resources in conserved:
        needed = min(sum(claim.get(name, 0) for name in resources) for claim in claims) * instances
        free = sum(max(site.room((RESOURCE, name)), 0) for site in sites for name in resources)
        if needed > free + (_emulator_cpus(board) if len(resources) > 1 else 0):
            return f"it needs {needed} {' or '.join(resources)}, and the whole fleet has {free} free"
    return None


def _emulator_cpus(board: Board) -> int:
    """At least as many as guests would cease to claim by moving to a legacy host, which counts only vCPUs."""
    held = (each for site in board.sites(board.start) for each in site.host.allocations)
    return sum(any(cell.reserved_cpus for cell in each.cells) for each in held)
