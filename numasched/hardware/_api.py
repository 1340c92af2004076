"""The public calls, for a caller that has just one host."""

from __future__ import annotations

from collections.abc import Iterable

from numasched.conf import Config, load_config
from numasched.errors import InvalidFleet
from numasched.formats import load_request
from numasched.formats._internal import (
    check_host,
    read_allocation,
    read_device_profile,
    read_host,
    read_instance,
)
from numasched.hardware._config import policy_of
from numasched.hardware._demand import Needs
from numasched.hardware._fit import allocate, find_placement
from numasched.hardware._ledger import add_allocation
from numasched.hardware._usage import Usage, usage_of
from numasched.hardware._violations import faults_in
from numasched.model import Allocation, DeviceProfile, Host, Reason, Request
from numasched.model._internal import as_stored, new_instance_id, trusted, with_allocations
from numasched.specs import guest_of


def fit(
    host: Host, request: Request, conf: Config | None = None, device_profiles: Iterable[DeviceProfile] = ()
) -> Allocation | Reason:
    """The best allocation for one instance on this host, or the reason, which is falsy, why there is none.

    It checks totals, traits, cells, CPUs, pages, networks and devices. It runs no filter and claims nothing.
    """
    host, request, conf = read_host(host), load_request(request), load_config(conf)
    policy = policy_of(conf)
    needs = Needs(guest_of(request, conf, [read_device_profile(profile) for profile in device_profiles]))
    usage = usage_of(host, policy.defaults)
    placement = find_placement(usage, needs, policy)
    if isinstance(placement, Reason):
        return placement
    return trusted(
        allocate(usage, needs, placement, request.instance or new_instance_id(), as_stored(request))
    )


def claim(host: Host, allocation: Allocation, *, conf: Config | None = None) -> Host:
    """The host that holds this allocation too, with its devices configured for it.

    Raises `InvalidFleet` if a CPU, a page, a device or a share of the allocation is taken, or is not the
    host's to give. Limits that depend on an allocation ratio or a reserve are checked only if ``conf`` is
    given.
    """
    host, allocation = read_host(host), read_allocation(allocation)
    usage = _usage_for(host, allocation)
    if any(
        held.instance == allocation.instance and held.role is allocation.role for held in host.allocations
    ):
        raise _refusal(allocation, f"it is on host {host.name} already")
    after = add_allocation(host, usage, allocation)
    defaults = usage.inventory.defaults if conf is None else policy_of(load_config(conf)).defaults
    known = {
        fault.problem
        for fault in faults_in(host, usage_of(host, defaults))
        if fault.problem.startswith("device") and fault.kind == "overfull"
    }
    for fault in faults_in(after, usage_of(after, defaults), conf is not None, allocation):
        if allocation.instance in fault.instances and fault.problem not in known:
            raise _refusal(allocation, str(fault))
    check_host(after, parts=False)
    return trusted(after)


def release(host: Host, instance: str) -> Host:
    """The host without this instance. Its reconfigurable devices keep what they hold."""
    host, instance = read_host(host), read_instance(instance)
    return trusted(
        with_allocations(host, tuple([held for held in host.allocations if held.instance != instance]))
    )


def _usage_for(host: Host, allocation: Allocation) -> Usage:
    usage = host._usage or usage_of(host, policy_of(load_config()).defaults)
    topology, table = usage.inventory.topology, usage.inventory.devices
    for cell in allocation.cells:
        if cell.host_cell not in topology.index:
            raise _refusal(allocation, f"host {host.name} has no cell {cell.host_cell}")
        if cell.page_size_kb not in topology.cells[topology.index[cell.host_cell]].pool_index:
            raise _refusal(allocation, f"cell {cell.host_cell} has no pages of {cell.page_size_kb} KiB")
    for entry in allocation.devices:
        if entry.address not in table.index:
            raise _refusal(allocation, f"host {host.name} has no device {entry.address}")
        if entry.function is None and table.devices[table.index[entry.address]].functions:
            raise _refusal(allocation, f"device {entry.address} is given out by shares, not whole")
    return usage


def _refusal(allocation: Allocation, problem: str) -> InvalidFleet:
    return InvalidFleet(problem, key="instance", value=allocation.instance)
