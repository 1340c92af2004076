"""One more port for a running guest, whose cells and devices stay as they are."""

from __future__ import annotations

from collections.abc import Collection

import attrs

from numasched.hardware import _codes as codes
from numasched.hardware._demand import Needs
from numasched.hardware._device_table import union
from numasched.hardware._diagnose import lacking_device
from numasched.hardware._locality import Choice, one_switch, pair_choices, solve
from numasched.hardware._problem import Budget, BudgetSpent, Problem
from numasched.hardware._search import Search
from numasched.hardware._usage import Usage
from numasched.model import AllocatedDevice, Allocation, Guest, NumaPolicy, Reason
from numasched.model._internal import DeviceRequest, DeviceSource, PciePolicy, bits_of


def why_network_is_far(usage: Usage, held: Allocation, network: str | None) -> Reason | None:
    """A refusal, unless the guest's cells reach this physnet, or for None the tunnels."""
    topology = usage.inventory.topology
    cells = bits_of(topology.index[cell.host_cell] for cell in held.cells)
    if cells and not topology.networks.get(network, cells) & cells:
        return Reason(codes.NOT_NEAR_GUEST, subject=f"the network {network}" if network else "the tunnels")
    return None


def one_more_device(
    usage: Usage, held: Allocation, ports: Collection[str], guest: Guest, wanted: DeviceRequest, limit: int
) -> AllocatedDevice | Reason:
    """``usage`` leaves out the ``held`` allocation. ``ports`` are those of its requesters that are ports."""
    table, topology = usage.inventory.devices, usage.inventory.topology
    whole = [entry for entry in held.devices if entry.function is None]
    own = bits_of(table.index[entry.address] for entry in held.devices)
    taken = own | union(table.relatives, own)
    alone = Needs(attrs.evolve(guest, devices=(wanted,), functions=()))
    if (reason := lacking_device(usage._replace(blocked=usage.blocked | taken), alone)) is not None:
        return reason
    seats = [topology.index[cell.host_cell] for cell in held.cells]
    needs = Needs(
        attrs.evolve(guest, devices=(*[_fixed(entry, ports) for entry in whole], wanted), functions=())
    )
    problem = Problem(
        tuple([1 << seat for seat in seats]),
        (),
        (
            *[1 << table.index[entry.address] for entry in whole],
            table.accepted_by(wanted) & usage.free_devices & ~taken,
        ),
        (*[NumaPolicy.PREFERRED] * len(whole), wanted.policy if seats else NumaPolicy.PREFERRED),
        tuple(dict.fromkeys(table.index[entry.address] for entry in held.devices if entry.function)),
    )
    locality = guest.locality
    switches: tuple[Choice, ...] = (one_switch,) if locality.pcie is PciePolicy.REQUIRED else ()
    if locality.pcie is PciePolicy.PAIRED:
        switches = pair_choices(needs.units)
    # Each step adds a rule, so the first that fails gives the reason.
    near = f"the free devices for {alone.demands[0].subject}"
    unswitched = codes.NOT_PAIRED if locality.pcie is PciePolicy.PAIRED else codes.NO_COMMON_SWITCH
    steps = [
        (False, (), Reason(codes.NOT_NEAR_GUEST, subject=near)),
        (locality.distinct_pfs, (), Reason(codes.SHARED_PF)),
        (locality.distinct_pfs, switches, Reason(unswitched)),
    ]
    for distinct, choices, refusal in steps:
        search = Search(usage, needs, seats, Budget(limit), distinct)
        try:
            solved = solve(search, problem, choices)
        except BudgetSpent:
            return Reason(codes.SEARCH_LIMIT, limit)
        if solved is None:
            return refusal
    assert solved is not None
    pick = search.refine(*solved).picks[-1]
    return AllocatedDevice(table.devices[pick.bit_length() - 1].address, wanted.requester)


def _fixed(entry: AllocatedDevice, ports: Collection[str]) -> DeviceRequest:
    """A stand-in for a held device."""
    source = DeviceSource.PORT if entry.requester in ports else DeviceSource.ALIAS
    return DeviceRequest(source, entry.address, ())
