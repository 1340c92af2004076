"""An exhaustive search for an allocation, as an oracle for the fit.

It proposes everything and lets the rules in numasched.testing judge. It saves work in three ways only: parts
that cannot affect each other are searched apart, of orders that no rule can tell apart one is tried, and
a choice of devices that already breaks a rule is not completed.
"""

import math
from collections import defaultdict
from functools import cache, partial
from itertools import combinations, combinations_with_replacement, product

from numasched.model import AllocatedCell, AllocatedDevice, Allocation, CpuSet, ThreadPolicy
from numasched.model._guest import DeviceSource
from numasched.testing._rules import providers
from numasched.testing._rules.cells import memory_violations, network_violations
from numasched.testing._rules.cpus import floating_violations, pin_violations
from numasched.testing._rules.devices import holding_violations, serving_violations
from numasched.testing._rules.functions import function_violations
from numasched.testing._rules.locality import locality_violations
from numasched.testing._rules.slices import slot_violations
from numasched.testing._rules.totals import expected_resources, host_violations
from numasched.testing._validity import allocation_violations, case_of


def find(host, request, conf=None, device_profiles=(), fleet=None, host_cells=None):
    """Some valid allocation, or None if there is none. ``fleet`` has the shared providers."""
    for allocation in _allocations(case_of(host, request, conf, device_profiles, fleet), request):
        if host_cells is None or {cell.host_cell for cell in allocation.cells} == set(host_cells):
            return allocation
    return None


def fewest_changes(host, request, conf=None, device_profiles=()):
    """The least `changes` of any valid allocation, or None if there is none."""
    least = None
    for allocation in _allocations(case_of(host, request, conf, device_profiles), request):
        least = min(changes(host, allocation), math.inf if least is None else least)
        if not least:
            break
    return least


def changes(host, allocation):
    """How many functions must be programmed before the host can run this allocation."""
    ready = {(device.address, name) for device in host.devices for name in device.configured}
    ready |= {(entry.address, entry.function) for other in host.allocations for entry in other.devices}
    return len({(entry.address, entry.function) for entry in allocation.devices if entry.function} - ready)


def _allocations(case, request):
    """A valid allocation for each choice of host cells, shared devices and providers that has one."""
    if any(host_violations(case)):
        return
    served = [()]
    if case.by_providers:
        served = [
            serving
            for serving in providers.servings(case)
            if not any(providers.serving_violations(case, serving))
        ]
    options = [
        [given for cell in case.host.cells if (given := _on_cell(case, asked, cell))]
        for asked in case.guest.cells
    ]
    with_whole_devices = cache(partial(_with_whole_devices, case))
    slice_choices = partial(_slice_choices, case, cache(partial(_cut, case)))
    for cells in _placements(case, options):
        host_cell_of = {cell.guest_cell: cell.host_cell for cell in cells}
        if any(network_violations(case, set(host_cell_of.values()))):
            continue
        used = set(host_cell_of.values())
        near = [serving for serving in served if not any(providers.distance_violations(case, serving, used))]
        choices = product(_share_choices(case, host_cell_of), slice_choices(host_cell_of), near)
        for shares, slices, serving in choices:
            devices = with_whole_devices(_menus(case, host_cell_of, serving), shares + slices)
            if devices is not None:
                own, held = providers.holdings(case, serving) if serving else (expected_resources(case), ())
                allocation = Allocation(request.instance or "found", own, cells, devices, providers=held)
                if violations := list(allocation_violations(case, allocation)):
                    raise AssertionError(f"valid parts made an invalid whole: {violations}")
                yield allocation


def _placements(case, options):
    """One option for each guest cell, on distinct host cells.

    The rules for networks and devices see only which host cells are used, and where the guest cells are
    that something is attached to. Of orders that agree in both, one is enough.
    """
    attached = {want.guest_cell for want in (*case.guest.devices, *case.guest.functions, *case.guest.slices)}
    seen = set()

    def extend(chosen):
        state = frozenset((c.host_cell, c.guest_cell if c.guest_cell in attached else None) for c in chosen)
        if state in seen:
            return
        seen.add(state)
        if len(chosen) == len(options):
            yield chosen
            return
        for option in options[len(chosen)]:
            if all(option.host_cell != other.host_cell for other in chosen):
                yield from extend((*chosen, option))

    return extend(())


def _on_cell(case, asked, cell):
    """Some valid way to put a guest cell on a host cell, or None."""
    sizes = [None, cell.small_page_kb, *cell.hugepages]
    sizes = [size for size in sizes if not any(memory_violations(case, asked, cell, size))]
    if not sizes or any(floating_violations(case, asked, cell)):
        return None
    for cpus in _pin_choices(_like_cores(case, cell), len(asked.pinned)):
        pins = dict(zip(asked.pinned, cpus, strict=True))
        for reserved in _reserve_choices(case, cell, set(cpus)):
            if not any(pin_violations(case, asked, cell, pins, reserved)):
                return AllocatedCell(
                    asked.id, cell.id, asked.vcpus, asked.memory_mb, pins, CpuSet(reserved), sizes[0]
                )
    return None


def _like_cores(case, cell):
    """The free dedicated threads of each core, in classes of cores that no rule can tell apart."""
    groups = cell.l3_groups if case.guest.locality.l3 else ()
    classes = defaultdict(list)
    for core in case.dedicated_cores(cell):
        free = sorted(core - case.held_cpus)
        classes[len(core), len(free), tuple(len(core & set(group)) for group in groups)].append(free)
    return list(classes.values())


def _pin_choices(classes, count):
    """Every way to take ``count`` threads: so many from each core."""
    if not 0 <= count <= sum(len(core) for cores in classes for core in cores):
        return
    if not classes:
        yield []
        return
    cores, *rest = classes
    for takes in combinations_with_replacement(range(len(cores[0]), -1, -1), len(cores)):
        here = [cpu for core, take in zip(cores, takes, strict=True) for cpu in core[:take]]
        for elsewhere in _pin_choices(rest, count - len(here)):
            yield here + elsewhere


def _reserve_choices(case, cell, pinned):
    """Nothing, or one more CPU; under isolate the siblings of the pins, alone or with one more core."""
    cores = case.dedicated_cores(cell)
    if case.guest.thread_policy is ThreadPolicy.ISOLATE:
        always = {cpu for core in cores if core & pinned for cpu in core} - pinned
        extras = [core for core in cores if not core & pinned]
    else:
        always = set()
        extras = [{cpu} for core in cores for cpu in core - pinned - case.held_cpus]
    return [always, *(always | extra for extra in extras if case.guest.isolates_emulator)]


def _share_choices(case, host_cell_of):
    """Every way to give each accel:functions key a reconfigurable device."""
    keys = case.guest.functions
    for devices in product([device for device in case.host.devices if device.functions], repeat=len(keys)):
        shares = tuple(
            AllocatedDevice(device.address, guest_cell=key.guest_cell, function=name)
            for key, device in zip(keys, devices, strict=True)
            for name in key.functions
        )
        if not any(function_violations(case, host_cell_of, shares)):
            yield shares


def _slice_choices(case, cut, host_cell_of):
    """Every way to give each slice a device, each with some valid starts. No other rule reads those."""
    wants = case.guest.slices
    menus = [
        [
            device.address
            for device in case.host.devices
            if want.name in device.slices
            and (want.guest_cell is None or device.cell == host_cell_of[want.guest_cell])
        ]
        for want in wants
    ]
    for addresses in product(*menus):
        chosen = list(zip(wants, addresses, strict=True))
        parts = [
            cut(address, tuple(w for w, at in chosen if at == address)) for address in sorted(set(addresses))
        ]
        if None not in parts:
            yield sum(parts, ())


def _cut(case, address, wants, entries=()):
    """Entries for these slices on one device, from trying every slot for each, or None."""
    if any(slot_violations(case, entries)):
        return None
    if not wants:
        return entries
    for start in range(case.devices[address].slots):
        entry = AllocatedDevice(address, guest_cell=wants[0].guest_cell, slice=wants[0].name, start=start)
        if found := _cut(case, address, wants[1:], (*entries, entry)):
            return found
    return None


def _menus(case, host_cell_of, serving):
    """For each request, the devices that could serve it.

    Ports come last. Then a selection that breaks a rule is never mended by adding to it, even if it must be
    paired, and so need not be completed.
    """

    def usable(want, device):
        alone = [AllocatedDevice(device.address)]
        if not providers.may_serve_port(case, serving, want.requester, device):
            return False
        return not any(serving_violations(case, host_cell_of, want, device)) and not any(
            holding_violations(case, alone)
        )

    wants = sorted(case.guest.devices, key=lambda want: want.source is DeviceSource.PORT)
    return tuple((want, tuple(d.address for d in case.host.devices if usable(want, d))) for want in wants)


def _with_whole_devices(case, menus, shares, served=()):
    """The shares and a valid choice from each menu, or None."""
    entries = (
        *shares,
        *(AllocatedDevice(address, want.requester, want.guest_cell) for want, address in served),
    )
    if any(holding_violations(case, entries)) or any(
        locality_violations(case, served, {s.address for s in shares})
    ):
        return None
    if not menus:
        return entries
    if any(len(addresses) < want.count for want, addresses in menus):
        return None
    (want, addresses), *rest = menus
    for chosen in combinations(addresses, want.count):
        left = [(other, [address for address in theirs if address not in chosen]) for other, theirs in rest]
        found = _with_whole_devices(case, left, shares, (*served, *((want, address) for address in chosen)))
        if found:
            return found
    return None
