"""Whether a gang fits, by trying every host for each member, and every order and allocation on each host.

It shares no code with the scheduler: the rules in numasched.testing judge each allocation.
"""

from collections import Counter
from functools import cache
from itertools import combinations, product

import attrs

from numasched.model import AllocatedCell, AllocatedDevice, Allocation, CpuSet
from numasched.testing import CONFIG, DEVICE_PROFILES
from numasched.testing._rules import providers
from numasched.testing._rules.cells import memory_violations
from numasched.testing._rules.cpus import floating_violations, pin_violations
from numasched.testing._rules.totals import expected_resources, host_violations
from numasched.testing._validity import allocation_violations, case_of
from tests import brute_force


def members_of(gang):
    return [request for request in gang for _ in request.instances or [request.instance]]


def fits(fleet, gang):
    """The fleet must have no members of the gang's groups."""
    members = members_of(gang)

    # Each member stands for the first that has the same guest, so that like sets are searched once.
    guests = [(member.flavor, member.image, member.ports) for member in members]
    firsts = list(map(guests.index, guests))

    @cache
    def holds(host, numbers):
        requests = [members[number] for number in numbers]
        return not numbers or (holds(host, numbers[1:]) and _holds(fleet.hosts[host], requests, set()))

    return any(
        all(
            holds(host, tuple(sorted(firsts[n] for n, at in enumerate(choice) if at == host)))
            for host in set(choice)
        )
        for choice in product(range(len(fleet.hosts)), repeat=len(members))
        if keeps_groups(fleet, members, [fleet.hosts[at] for at in choice])
    )


def keeps_groups(fleet, members, hosts):
    for group in {member.server_group for member in members} - {None}:
        own = [host for member, host in zip(members, hosts, strict=True) if member.server_group == group]
        rules = [(group.policy, group.max_server_per_host, [host.name for host in own])]
        rules += [
            (s.policy, s.max_per_domain, [_domain(fleet, host, s.label) for host in own])
            for s in group.scopes
        ]
        for policy, limit, domains in rules:
            if policy == "affinity" and (None in domains or len(set(domains)) > 1):
                return False
            if policy == "anti-affinity" and (None in domains or max(Counter(domains).values()) > limit):
                return False
    return True


def _domain(fleet, host, label):
    shared = [entry.metadata.get(label) for entry in fleet.aggregates if host.name in entry.hosts]
    return host.labels.get(label) or next(filter(None, shared), None)


def _holds(host, requests, seen):
    if not requests:
        return True
    for index, request in enumerate(requests):
        rest = requests[:index] + requests[index + 1 :]
        for allocation in _allocations(host, request, f"member-{len(requests)}"):
            after = attrs.evolve(host, allocations=(*host.allocations, allocation))
            state = tuple(map(id, rest)), frozenset(Counter(map(_holding, after.allocations)).items())
            if state not in seen:
                seen.add(state)
                if _holds(after, rest, seen):
                    return True
    return False


def _holding(allocation):
    cells = [
        (c.host_cell, len(c.vcpus), c.memory_mb, c.page_size_kb, *c.pins.values()) for c in allocation.cells
    ]
    return allocation.resources, *cells, allocation.devices, allocation.providers


def _allocations(host, request, instance):
    case = case_of(host, request, CONFIG, DEVICE_PROFILES)
    if any(host_violations(case)):
        return
    servings = providers.servings(case) if case.by_providers else [()]
    holdings = [providers.holdings(case, s) if s else (expected_resources(case), ()) for s in servings]
    options = [
        [given for cell in host.cells for given in _on_cell(case, asked, cell)] for asked in case.guest.cells
    ]
    for cells in product(*options):
        if len({cell.host_cell for cell in cells}) == len(cells):
            for devices, (own, held) in product(_devices(case, cells), holdings):
                allocation = Allocation(instance, own, cells, devices, providers=held)
                if not any(allocation_violations(case, allocation)):
                    yield allocation


def _on_cell(case, asked, cell):
    sizes = [None, cell.small_page_kb, *cell.hugepages]
    sizes = [size for size in sizes if not any(memory_violations(case, asked, cell, size))]
    if any(floating_violations(case, asked, cell)):
        return
    for cpus in brute_force._pin_choices(brute_force._like_cores(case, cell), len(asked.pinned)):
        pins = dict(zip(asked.pinned, cpus, strict=True))
        for reserved, size in product(brute_force._reserve_choices(case, cell, set(cpus)), sizes):
            if not any(pin_violations(case, asked, cell, pins, reserved)):
                yield AllocatedCell(
                    asked.id, cell.id, asked.vcpus, asked.memory_mb, pins, CpuSet(reserved), size
                )


def _devices(case, cells):
    host_cell_of = {cell.guest_cell: cell.host_cell for cell in cells}
    whole = [
        [
            tuple(AllocatedDevice(at, want.requester, want.guest_cell) for at in chosen)
            for chosen in combinations(menu, want.count)
        ]
        for want, menu in brute_force._menus(case, host_cell_of, ())
    ]
    slices = [
        [
            (AllocatedDevice(device.address, guest_cell=want.guest_cell, slice=want.name, start=start),)
            for device in case.host.devices
            if want.name in device.slices
            for start in range(device.slots)
        ]
        for want in case.guest.slices
    ]
    return [
        sum(parts, ()) for parts in product(brute_force._share_choices(case, host_cell_of), *whole, *slices)
    ]
