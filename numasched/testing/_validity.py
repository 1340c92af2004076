"""Judge an allocation by the rules, whoever made it."""

from __future__ import annotations

from collections.abc import Iterable

import attrs

from numasched.conf import load_config
from numasched.conf._internal import ConfigSource
from numasched.formats._internal import read_host, read_request_shape
from numasched.model import Allocation, DeviceProfile, Host, Request
from numasched.specs import guest_of
from numasched.testing._rules.case import Case, Fault, Faults
from numasched.testing._rules.cells import layout_faults, memory_faults, network_faults
from numasched.testing._rules.cpus import floating_faults, pin_faults
from numasched.testing._rules.devices import device_faults
from numasched.testing._rules.totals import host_faults, resource_faults


def assert_valid_allocation(
    host: Host,
    request: Request,
    allocation: Allocation,
    conf: ConfigSource = None,
    device_profiles: Iterable[DeviceProfile] = (),
) -> None:
    """Raise `AssertionError`, with each broken rule and its facts, unless ``host`` may give out this.

    ``host`` is as it was before the claim; if it already holds this very allocation, the others count.
    Preferences are not judged, nor is whether the host is enabled and up. The check shares no code with
    the fit in `numasched.hardware`.
    """
    __tracebackhide__ = True
    if not isinstance(allocation, Allocation):
        raise AssertionError(f"there is no allocation on {host.name}: {allocation}")
    others = tuple(other for other in host.allocations if other != allocation)
    case = case_of(
        read_host(attrs.evolve(host, allocations=others)), read_request_shape(request), conf, device_profiles
    )
    if faults := list(allocation_faults(case, allocation)):
        lines = [f"the allocation of {allocation.instance} on {host.name} is not valid"]
        raise AssertionError("\n  ".join(lines + [f"{rule}: {facts}" for rule, facts in faults]))


def case_of(
    host: Host, request: Request, conf: ConfigSource, device_profiles: Iterable[DeviceProfile]
) -> Case:
    conf = load_config(conf)
    return Case(host, guest_of(request, conf, tuple(device_profiles)), conf)


def allocation_faults(case: Case, allocation: Allocation) -> Faults:
    yield from resource_faults(case, allocation.resources)
    yield from host_faults(case)
    if faults := list(layout_faults(case, allocation.cells)):
        yield from faults  # the other rules speak of cells that are not there
        return
    placement = {cell.guest_cell: cell.host_cell for cell in allocation.cells}
    yield from network_faults(case, set(placement.values()))
    guest_cells = {cell.id: cell for cell in case.guest.cells}
    for given in allocation.cells:
        asked, cell = guest_cells[given.guest_cell], case.cells[given.host_cell]
        for rule, facts in (
            *pin_faults(case, asked, cell, given.pins, given.reserved_cpus),
            *floating_faults(case, asked, cell),
            *memory_faults(case, asked, cell, given.page_size_kb),
        ):
            yield Fault(rule, f"{facts} (guest cell {asked.id} on host cell {cell.id})")
    yield from device_faults(case, placement, allocation.devices)
