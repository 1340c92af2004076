"""The public functions, for a caller that has one host and no scheduler."""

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
from numasched.hardware._changes import replace_allocation, without_victim
from numasched.hardware._config import fit_config
from numasched.hardware._demand import GuestDemand
from numasched.hardware._layout import with_topology
from numasched.hardware._resources.base import MISSING
from numasched.hardware._resources.cpus import held_by
from numasched.hardware._resources.devices import withheld
from numasched.hardware._solver.fit import allocate, find_assignment
from numasched.hardware._usage import (
    Usage,
    add_allocation,
    on_present_hardware,
    usage_of,
)
from numasched.hardware._violations import check_allocation, violations_in
from numasched.model import Allocation, DeviceProfile, Host, Reason, Request
from numasched.model._internal import (
    as_stored,
    copy_allocation,
    new_instance_id,
    positions,
    trusted,
    with_allocations,
)
from numasched.specs import guest_of
from numasched.specs._internal import allowed_topologies


def fit(
    host: Host, request: Request, conf: Config | None = None, device_profiles: Iterable[DeviceProfile] = ()
) -> Allocation | Reason:
    """Return the best allocation for one instance on this host, or a falsy `Reason` why there is none.

    It checks totals, traits, cells, CPUs, pages, networks, devices and nested providers. It runs no filter
    and claims nothing. One host does not know what is left of a shared provider, so it uses none.
    """
    host, request, conf = read_host(host), load_request(request), load_config(conf)
    config = fit_config(conf)
    demand = GuestDemand(
        guest_of(request, conf, [read_device_profile(profile) for profile in device_profiles])
    )
    usage = usage_of(host, config.defaults)
    assignment = find_assignment(usage, demand, config)
    if isinstance(assignment, Reason):
        return assignment
    allocation = allocate(
        usage, demand, assignment, request.instance or new_instance_id(), as_stored(request)
    )
    allocation = copy_allocation(allocation, metadata=request.metadata)
    topologies = allowed_topologies(request)
    return trusted(with_topology(allocation, host, topologies) if topologies else allocation)


def claim(host: Host, allocation: Allocation, *, conf: Config | None = None) -> Host:
    """Return the host with this allocation added, and with its devices configured for it.

    Raises `InvalidFleet` if a CPU, a page, a device or a share of the allocation is taken, or if the host
    does not have it. Limits that depend on an allocation ratio or a reserve are checked only if ``conf`` is
    given.
    """
    host, allocation = read_host(host), read_allocation(allocation)
    # Without ``conf`` no ratio matters, so a usage that was derived with other ratios will do.
    usage = (conf is None and host._usage) or usage_of(host, fit_config(load_config(conf)).defaults)
    for violation in check_allocation(host, usage.inventory, allocation):
        if violation.kind == MISSING:
            raise _refusal(allocation, violation.problem)
    table = usage.inventory.devices
    for index in positions(table.unavailable & table.at(entry.address for entry in allocation.devices)):
        device = table.devices[index]
        problem = "is the PF or a VF of a disabled one-time device" if device.enabled else "is disabled"
        raise _refusal(allocation, f"device {device.address} {problem}")
    if any(
        held.instance == allocation.instance and held.role is allocation.role for held in host.allocations
    ):
        raise _refusal(allocation, f"it is on host {host.name} already")
    after = add_allocation(host, usage, allocation)
    present = after
    if any(held.former_hardware for held in host.allocations):
        present = with_allocations(
            after, tuple([on_present_hardware(usage.inventory, held) for held in after.allocations])
        )
        _refuse_withheld(host, usage, allocation)
    for violation in violations_in(present, usage_of(present, usage.inventory.defaults), newest=allocation):
        if allocation.instance in violation.instances and (conf is not None or not violation.by_ratio):
            raise _refusal(allocation, str(violation))
    # The other instances' allocations were checked when the host was read.
    own = [held for held in after.allocations if held.instance == allocation.instance]
    check_host(with_allocations(after, tuple(own)), parts=False)
    return trusted(after)


def release(host: Host, instance: str) -> Host:
    """Return the host without this instance. Its reconfigurable devices keep their functions.

    The devices that it held are disabled if they have the tag ``one_time_use``.
    """
    host, instance = read_host(host), read_instance(instance)
    for held in host.allocations:
        if held.instance == instance:
            host = replace_allocation(host, held, None)
    return trusted(without_victim(host, instance))


def _refuse_withheld(host: Host, usage: Usage, allocation: Allocation) -> None:
    table = usage.inventory.devices
    devices, cpus = table.at(entry.address for entry in allocation.devices), held_by(allocation)
    for held in host.allocations:
        if (former := held.former_hardware) and (
            devices & withheld(table, held) or cpus & (held_by(held) | former.withheld_cpus.bits)
        ):
            raise _refusal(allocation, f"{held.instance} may still use its CPUs or devices")


def _refusal(allocation: Allocation, problem: str) -> InvalidFleet:
    return InvalidFleet(problem, key="instance", value=allocation.instance)
