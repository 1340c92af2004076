"""The fit of one more port or device for a running guest, whose cells and devices stay as they are."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from operator import and_

import attrs

from numasched.hardware._demand import GuestDemand
from numasched.hardware._resources import providers, request_groups
from numasched.hardware._resources.devices import NO_FREE_DEVICE, assign, union, withheld
from numasched.hardware._resources.networks import Network
from numasched.hardware._resources.totals import claim_on, lacking_resource
from numasched.hardware._solver.constraints import required
from numasched.hardware._solver.diagnosis import lacking_device
from numasched.hardware._solver.locality import NO_COMMON_SWITCH, NOT_LINKED, NOT_PAIRED, SHARED_PF, solve
from numasched.hardware._solver.problem import SEARCH_LIMIT, Budget, BudgetSpent, Problem
from numasched.hardware._solver.provider_diagnosis import lacking_provider
from numasched.hardware._solver.search import CellSearch
from numasched.hardware._usage import Inventory, Usage, charge, on_present_hardware
from numasched.model import AllocatedDevice, Allocation, Code, Guest, NumaPolicy, Reason
from numasched.model._internal import DeviceRequest, DeviceSource, FrozenDict, RequestGroup, bits_of, is_whole

NOT_NEAR_GUEST = Code("not-near-guest", "the guest's cells are too far from {subject}")
_WITH_ROOM = "the providers with room for the port"


def host_cells_of(inventory: Inventory, held: Allocation) -> int:
    """Return the host cells that the guest is on and that still exist, as bits."""
    cells = on_present_hardware(inventory, held).cells
    return bits_of(inventory.topology.index[cell.host_cell] for cell in cells)


def why_network_is_far(usage: Usage, held: Allocation, network: Network) -> Reason | None:
    """Return a refusal if the guest's cells do not reach this network."""
    cells = host_cells_of(usage.inventory, held)
    if cells and not usage.inventory.topology.networks.get(network, cells) & cells:
        return Reason(NOT_NEAR_GUEST, subject=f"the network {network}" if network else "the tunnels")
    return None


def one_more_port(usage: Usage, held: Allocation, guest: Guest, port: str, limit: int) -> Allocation | Reason:
    """Return the allocation with the device and the providers that one port of the guest needs.

    ``usage`` must not include the ``held`` allocation.
    """
    ports = {wanted.requester: wanted for wanted in guest.devices if wanted.source is DeviceSource.PORT}
    refusal: Reason | None = None
    try:
        for served in _ways_to_serve_port(usage, held, guest, port, ports.get(port), limit):
            if isinstance(served, Reason):
                return served
            after, devices = served
            if port not in ports:
                return after
            narrowed = usage._replace(blocked=usage.blocked | usage.inventory.devices.whole & ~devices)
            added = more_devices(narrowed, held, guest, [ports[port]], limit)
            if not isinstance(added, Reason):
                return attrs.evolve(after, devices=held.devices + added)
            if refusal is None or refusal.code == NO_FREE_DEVICE:
                refusal = added
    except BudgetSpent:
        return Reason(SEARCH_LIMIT, limit)
    assert refusal is not None
    if not isinstance(more_devices(usage, held, guest, [ports[port]], limit), Reason):
        # A device alone could be had, so the providers are the cause.
        if refusal.code == NOT_NEAR_GUEST:
            return Reason(NOT_NEAR_GUEST, subject=_WITH_ROOM)
        if refusal.code == NO_FREE_DEVICE:
            return Reason(request_groups.PROVIDER_LACKS_DEVICE)
    return refusal


def _ways_to_serve_port(
    usage: Usage, held: Allocation, guest: Guest, port: str, slot: DeviceRequest | None, limit: int
) -> Iterator[tuple[Allocation, int] | Reason]:
    """Yield each way to serve the port's groups, with the devices that it allows; or else one refusal."""
    groups = [group for group in guest.groups if group.of_port and group.requester == port]
    if not groups:
        yield held, -1
        return
    alone = attrs.evolve(
        guest,
        resources=FrozenDict(sum([Counter(group.resources) for group in groups], Counter[str]())),
        legacy_resources=None,
        groups=(RequestGroup(requester=None), *groups),
    )
    usage, wanted = charge(usage, (held,)), request_groups.demand(alone, [slot] if slot else [])
    inventory, nodes = usage.inventory, usage.inventory.providers.nodes
    if guest.isolates_groups:
        served_by = {entry.requester: entry.name for entry in held.providers}
        taken = [served_by.get(group.requester, "") for group in guest.groups[1:] if group not in groups]
        wanted = wanted._replace(taken=frozenset(taken) | {served_by[key] for key in served_by if key})
    for reason in (lacking_resource(usage, alone), lacking_provider(usage, wanted, limit)):
        if reason is not None:
            yield reason
            return
    cells = host_cells_of(inventory, held)
    found = list(request_groups.near_arrangements(usage, wanted, cells, Budget(limit).spend))
    if not found:
        yield Reason(NOT_NEAR_GUEST, subject=_WITH_ROOM)

    def count_remote(picks: Sequence[int]) -> int:
        return sum(
            [not providers.is_near(inventory, nodes[pick], NumaPolicy.REQUIRED, cells) for pick in picks]
        )

    for picks in sorted(found, key=count_remote):
        own, entries = request_groups.assign(
            inventory.providers, alone, wanted, picks, claim_on(inventory, alone)
        )
        resources = FrozenDict(Counter(held.resources) + Counter(own))
        after = attrs.evolve(held, resources=resources, providers=held.providers + entries)
        yield after, reduce(and_, [nodes[pick].devices for pick in picks])


def without_port(held: Allocation, port: str, asked: Counter[str], likely: Collection[str]) -> Allocation:
    """Return the allocation without what a port ``asked`` of providers. The host may have served some.

    An imported claim has no requesters. The port's entry is then one of its size on a ``likely`` provider.
    """
    own = [
        entry
        for entry in held.providers
        if entry.requester == port and entry.resources.keys() <= asked.keys()
    ]
    unnamed = [entry for entry in held.providers if entry.requester is None and entry.name in likely]
    own = own or [entry for entry in unnamed if Counter(entry.resources) <= asked][:1]
    of_host = asked - sum([Counter(entry.resources) for entry in own], Counter[str]())
    return attrs.evolve(
        held,
        resources=FrozenDict(Counter(held.resources) - of_host) if of_host else held.resources,
        providers=tuple([entry for entry in held.providers if entry not in own]),
    )


def more_devices(
    usage: Usage, held: Allocation, guest: Guest, wanted: Sequence[DeviceRequest], limit: int
) -> tuple[AllocatedDevice, ...] | Reason:
    """Return one device for each ``wanted`` request, or the reason why there are none.

    ``usage`` must not include the ``held`` allocation.
    """
    ports = {request.requester for request in guest.devices if request.source is DeviceSource.PORT}
    table, topology = usage.inventory.devices, usage.inventory.topology
    if held.former_hardware is not None:
        usage = usage._replace(blocked=usage.blocked | withheld(table, held))
        had_cells, held = bool(held.cells), on_present_hardware(usage.inventory, held)
        if had_cells and not held.cells and any(w.policy is not NumaPolicy.PREFERRED for w in wanted):
            return Reason(NOT_NEAR_GUEST, subject="every device, since they are gone")
    whole = [entry for entry in held.devices if is_whole(entry)]
    own = bits_of(table.index[entry.address] for entry in held.devices)
    taken = own | union(table.relatives, own)
    alone = GuestDemand(attrs.evolve(guest, devices=tuple(wanted), functions=(), slices=()))
    if (reason := lacking_device(usage._replace(blocked=usage.blocked | taken), alone)) is not None:
        return reason
    host_cells = [topology.index[cell.host_cell] for cell in held.cells]
    requests = (*[_placeholder(entry, ports, wanted) for entry in whole], *wanted)
    demand = GuestDemand(attrs.evolve(guest, devices=requests, functions=(), slices=()))
    problem = Problem(
        allowed=tuple([1 << cell for cell in host_cells]),
        networks=(),
        options=(
            *[1 << table.index[entry.address] for entry in whole],
            *[table.accepted_by(request) & usage.free_devices & ~taken for request in wanted],
        ),
        policies=(
            *[NumaPolicy.PREFERRED] * len(whole),
            *[request.policy if host_cells else NumaPolicy.PREFERRED for request in wanted],
        ),
        function_devices=tuple(dict.fromkeys(table.index[e.address] for e in held.devices if e.function)),
        slice_devices=tuple([table.index[entry.address] for entry in held.devices if entry.slice]),
    )
    distinct_pfs, constraints = guest.locality.distinct_pfs, required(demand, problem, guest.locality)
    links, pairs = constraints.links, constraints.pairs
    # Each step adds a rule, so the first step that fails gives the reason.
    steps = [
        (False, (), Reason(NOT_NEAR_GUEST, subject=f"the free devices for {alone.devices[0].subject}")),
        (distinct_pfs, (), Reason(SHARED_PF)),
        (distinct_pfs, links, Reason(NOT_LINKED)),
        (distinct_pfs, links + constraints.switch + pairs, Reason(NOT_PAIRED if pairs else NO_COMMON_SWITCH)),
    ]
    for distinct, choices, refusal in steps:
        search = CellSearch(usage, demand, host_cells, Budget(limit), distinct)
        try:
            solved = solve(search, problem, choices)
        except BudgetSpent:
            return Reason(SEARCH_LIMIT, limit)
        if solved is None:
            return refusal
    assert solved is not None
    return tuple(assign(table, wanted, search.refine(*solved).devices[len(whole) :]))


def _placeholder(
    entry: AllocatedDevice, ports: Collection[str], wanted: Sequence[DeviceRequest]
) -> DeviceRequest:
    """Return a request that stands for a device which the guest holds already.

    It has the name of a wanted alias that it serves, since those devices may have to be in one link group.
    """
    if any(entry.requester == request.requester not in ports for request in wanted):
        return DeviceRequest(source=DeviceSource.ALIAS, requester=entry.requester or "", selectors=())
    source = DeviceSource.PORT if entry.requester in ports else DeviceSource.ALIAS
    return DeviceRequest(source=source, requester=entry.address, selectors=())
