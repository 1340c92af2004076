"""What a guest would take of a host's pools. A fit needs room for one footprint, and may need more."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

from numasched.hardware._demand import GuestDemand, cell_demand, device_demand
from numasched.hardware._resources.base import Pool
from numasched.hardware._resources.totals import host_demand, host_refusal
from numasched.hardware._solver.problem import allowed_cells
from numasched.hardware._usage import Usage, free
from numasched.model._internal import bits_of, positions

#: How much of each pool a guest takes.
Amounts = Mapping[Pool, int]

_MAX_FOOTPRINTS = 128


def footprints(usage: Usage, demand: GuestDemand, cells: Sequence[int] = ()) -> list[Amounts]:
    """Return what the guest would take of the host's pools, for each choice of cells and page sizes.

    ``cells`` may give each guest cell a bitmask of the host cells to consider.
    """
    if host_refusal(usage, demand.guest) is not None:
        return []
    totals = host_demand(usage, demand.guest)
    cells = cells or allowed_cells(usage, demand, l3=False)
    choices = list(itertools.islice(_cell_choices(usage, demand, cells), _MAX_FOOTPRINTS + 1))
    if len(choices) > _MAX_FOOTPRINTS:  # leaving out the cells gives a weaker bound, but still a true one
        choices = [device_demand(usage, demand)]
    return [{**totals, **amounts} for amounts in choices if amounts is not None]


def _cell_choices(usage: Usage, demand: GuestDemand, cells: Sequence[int]) -> Iterator[Amounts | None]:
    """Yield None for a choice that fails, so that the caller can limit the work as well as the results."""
    guest, networks = demand.guest, usage.inventory.topology.networks
    options = [
        {
            index: [a for a in cell_demand(usage, guest, cell, index) if has_room(usage, a)]
            for index in positions(allowed)
        }
        for cell, allowed in zip(guest.cells, cells, strict=True)
    ]
    symmetric = all(option == options[0] for option in options) and all(
        [part.guest_cell is None for part in demand.device_slots]
        + [part.guest_cell is None for part in demand.slices]
    )
    arrange = itertools.combinations if symmetric else itertools.permutations
    for host_cells in arrange(sorted(set[int]().union(*options)), len(options)):
        per_cell = [option.get(index, []) for option, index in zip(options, host_cells, strict=True)]
        reachable = all(networks[name] & bits_of(host_cells) for name in demand.networks if name in networks)
        devices = device_demand(usage, demand, host_cells)
        if not (reachable and all(per_cell) and has_room(usage, devices)):
            yield None
            continue
        for parts in itertools.product(*per_cell):
            yield {**devices, **{pool: amount for part in parts for pool, amount in part.items()}}


def has_room(usage: Usage, amounts: Amounts) -> bool:
    return all(amount <= free(usage, pool) for pool, amount in amounts.items())
