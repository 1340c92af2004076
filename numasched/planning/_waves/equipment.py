"""Hosts with scarce equipment, whose guests have few places to go."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from numasched.model import Host


def equipment_of(host: Host) -> frozenset[Hashable]:
    """Return its kinds of device, and the resource classes of its nested providers."""
    devices = [
        (device.vendor_id, device.product_id, device.tags.get("physical_network")) for device in host.devices
    ]
    return frozenset([*devices, *[name for provider in host.providers for name in provider.resources]])


def rarities(hosts: Mapping[str, Host]) -> dict[str, tuple[int, ...]]:
    """Return a key for each host that is greater if fewer hosts have the rarest of its equipment."""
    equipment = {name: equipment_of(host) for name, host in hosts.items()}
    hosts_with = Counter(kind for kinds in equipment.values() for kind in kinds)
    return {
        name: tuple(sorted([-hosts_with[kind] for kind in kinds], reverse=True))
        for name, kinds in equipment.items()
    }


def spread_over_waves(order: Sequence[str], rarity: Mapping[str, tuple[int, ...]], waves: int) -> list[str]:
    """Reorder hosts so that each wave has its share of each kind. Hosts of one kind keep their order.

    Within a wave the rarest come first, so that their guests move before others have filled such hosts.
    """
    totals, seen, position = Counter(rarity[name] for name in order), Counter[Hashable](), {}
    for name in order:
        position[name] = (seen[rarity[name]] + 0.5) / totals[rarity[name]]
        seen[rarity[name]] += 1
    mixed, size = sorted(order, key=position.__getitem__), math.ceil(len(order) / (waves or 1)) or 1
    shares = [mixed[start : start + size] for start in range(0, len(mixed), size)]
    return [name for share in shares for name in sorted(share, key=rarity.__getitem__, reverse=True)]
