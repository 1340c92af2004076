"""From pairs of linked devices to the sets in which every pair is linked."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import islice

from numasched.errors import InvalidFleet

MAX_LINKED_DEVICES = 256
MAX_LINK_GROUPS = 1_024


def link_groups(links: set[frozenset[str]], among: Collection[str]) -> tuple[tuple[str, ...], ...]:
    """The largest such sets of the devices ``among``."""
    peers: dict[str, set[str]] = {}
    for one, other in links:
        if one in among and other in among:
            peers.setdefault(one, set()).add(other)
            peers.setdefault(other, set()).add(one)
    if len(peers) > MAX_LINKED_DEVICES:
        raise InvalidFleet(f"has more than the limit of {MAX_LINKED_DEVICES} linked devices")
    groups = list(islice(_cliques((), set(peers), set(), peers), MAX_LINK_GROUPS + 1)) if peers else []
    if len(groups) > MAX_LINK_GROUPS:
        raise InvalidFleet(f"its links form more than the limit of {MAX_LINK_GROUPS} groups")
    return tuple(sorted(groups))


def _cliques(
    members: tuple[str, ...], candidates: set[str], tried: set[str], peers: dict[str, set[str]]
) -> Iterator[tuple[str, ...]]:
    """Bron and Kerbosch's search, with a pivot."""
    if not candidates and not tried:
        yield tuple(sorted(members))
        return
    pivot = max(candidates | tried, key=lambda device: len(peers[device] & candidates))
    for device in candidates - peers[pivot]:
        yield from _cliques((*members, device), candidates & peers[device], tried & peers[device], peers)
        candidates.remove(device)
        tried.add(device)
