"""Build link groups (sets of devices in which every pair is linked) from pairs of linked devices."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import islice

from numasched.errors import InvalidFleet

MAX_LINKED_DEVICES = 256
MAX_LINK_GROUPS = 1_024


def link_groups(links: set[frozenset[str]], among: Collection[str]) -> tuple[tuple[str, ...], ...]:
    """Return the maximal link groups of the devices in ``among``."""
    peers: dict[str, set[str]] = {}
    for source, target in links:
        if source in among and target in among:
            peers.setdefault(source, set()).add(target)
            peers.setdefault(target, set()).add(source)
    if len(peers) > MAX_LINKED_DEVICES:
        raise InvalidFleet(f"has more than the limit of {MAX_LINKED_DEVICES} linked devices")
    groups = list(islice(_cliques((), set(peers), set(), peers), MAX_LINK_GROUPS + 1)) if peers else []
    if len(groups) > MAX_LINK_GROUPS:
        raise InvalidFleet(f"its links form more than the limit of {MAX_LINK_GROUPS} groups")
    return tuple(sorted(groups))


def _cliques(
    members: tuple[str, ...], candidates: set[str], tried: set[str], peers: dict[str, set[str]]
) -> Iterator[tuple[str, ...]]:
    """Yield the maximal cliques, using the Bron-Kerbosch algorithm with a pivot."""
    if not candidates and not tried:
        yield tuple(sorted(members))
        return
    pivot = max(candidates | tried, key=lambda device: len(peers[device] & candidates))
    for device in candidates - peers[pivot]:
        yield from _cliques((*members, device), candidates & peers[device], tried & peers[device], peers)
        candidates.remove(device)
        tried.add(device)
