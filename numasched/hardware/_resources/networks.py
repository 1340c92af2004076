"""Networks that only some cells of a host reach (rule N3). Guests do not use them up."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from numasched.model import Cell, Code, Guest

if TYPE_CHECKING:
    from numasched.hardware._topology import Topology

#: The name of a physnet, or None for tunnels.
Network = str | None

NETWORK_NOT_LOCAL = Code(
    "network-not-local",
    "no room on the cells of the guest's networks",
    "no set of cells with room reaches {subject}",
)


def capacity(cells: Sequence[Cell]) -> dict[Network, int]:
    """Return, for each network that any cell declares, the cells that declare it as a bitmask."""
    declared: dict[Network, int] = {}
    for index, cell in enumerate(cells):
        for network in [*cell.physnets, None] if cell.tunneled else cell.physnets:
            declared[network] = declared.get(network, 0) | 1 << index
    return declared


def demand(guest: Guest) -> tuple[Network, ...]:
    """Return the networks that the guest's cells must reach. A guest without cells may run anywhere."""
    return (*sorted(guest.physnets), *([None] if guest.tunneled else [])) if guest.cells else ()


def cells_of(topology: Topology, networks: Sequence[Network]) -> tuple[int, ...]:
    """Return the cells of each of these networks that the host declares. A guest needs one of each set."""
    declared = topology.networks
    return tuple([declared[network] for network in networks if network in declared])
