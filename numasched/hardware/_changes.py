"""What a change to a host's hardware means for its guests, and a guest's leaving for its devices."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from operator import attrgetter

import attrs

from numasched.conf import load_config
from numasched.hardware._config import fit_config
from numasched.hardware._overlap import overlapped_by
from numasched.hardware._resources.base import MISSING, Violation
from numasched.hardware._resources.cpus import exposed_siblings, held_by
from numasched.hardware._resources.devices import changed_devices, is_one_time
from numasched.hardware._resources.functions import configure
from numasched.hardware._resources.provider_changes import displaced
from numasched.hardware._usage import charge, empty_usage
from numasched.hardware._violations import guest_behind, violations_of
from numasched.model import Allocation, CpuSet, Device, FormerHardware, Host, ThreadPolicy
from numasched.model._internal import (
    HOST_FIELDS,
    MAX_DEVICES,
    NO_CPUS,
    STATUS_FIELDS,
    DeviceKind,
    as_claimed,
    copy_allocation,
    field_names,
    with_allocations,
)

# No violation depends on these fields of a host, so a change to them alone needs no check.
_DESCRIPTIVE_FIELDS = {
    *STATUS_FIELDS, "enabled", "host_ip", "hypervisor_type", "hypervisor_version", "supported_instances",
    "cpu_info", "cpu_mode", "cpu_models", "metadata", "labels",
}  # fmt: skip
_checked_fields = attrgetter(*[name for name in HOST_FIELDS if name not in _DESCRIPTIVE_FIELDS])
# These fields of an allocation change as a move begins and ends. A host's usage does not depend on them.
_MOVE_FIELDS = {"role", "claimed_at", "request", "earlier_request_ids", "started_cpu"}
_charged_for = attrgetter(*[name for name in field_names(Allocation) if name not in _MOVE_FIELDS])
_hardware_held = attrgetter("resources", "cells", "devices", "providers", "former_hardware")


def new_violations(before: Host, after: Host, by_ratio: bool = False) -> list[Violation]:
    """Return the violations that a change to a host adds or makes worse, for the instances that it affects.

    ``by_ratio`` selects either the limits that depend on an allocation ratio or a reserve, or the others.
    """
    if _checked_fields(before) == _checked_fields(after):
        return []
    if by_ratio:  # these do not depend on what the claims were made on
        return _worse(
            before, [violation for violation in violations_of(after) if violation.by_ratio], by_ratio
        )
    return _worse(before, _violations(before, after))


def _violations(before: Host, after: Host, by_ratio: bool = False) -> list[Violation]:
    """Return the violations of ``after``, whose claims were made on the hardware of ``before``."""
    claims = tuple([_with_former_hardware(before, held) for held in after.allocations])
    # A store has no configuration, so the ratios that a host does not state are taken at their defaults.
    found = violations_of(with_allocations(after, claims)) if claims else []
    return [violation for violation in found if violation.by_ratio is by_ratio]


def _worse(before: Host, found: list[Violation], by_ratio: bool = False) -> list[Violation]:
    known = {
        (instance, limit): amount
        for violation in (_violations(before, before, by_ratio) if found else ())
        for instance in violation.instances
        for limit, amount in violation.excess.items()
    }
    worse = []
    for violation in found:
        affected = [
            instance
            for instance in violation.instances
            if any(amount > known.get((instance, limit), 0) for limit, amount in violation.excess.items())
        ]
        if affected:
            worse.append(attrs.evolve(violation, instances=affected))
    return worse


def _with_former_hardware(host: Host, held: Allocation) -> Allocation:
    """Return the allocation with a record of the hardware that it was made on."""
    claimed = as_claimed(host, held)
    cell_ids, addresses = {cell.host_cell for cell in held.cells}, {entry.address for entry in held.devices}
    provider_names = {entry.name for entry in held.providers}
    former = FormerHardware(
        cells=tuple([cell for cell in claimed.cells if cell.id in cell_ids]),
        devices=tuple([device for device in claimed.devices if device.address in addresses]),
        providers=tuple([provider for provider in claimed.providers if provider.name in provider_names]),
        cpu_dedicated_set=claimed.cpu_dedicated_set,
        cpu_shared_set=claimed.cpu_shared_set,
        vcpu_pin_set=claimed.vcpu_pin_set,
        withheld_devices=held.former_hardware.withheld_devices if held.former_hardware else (),
        withheld_providers=held.former_hardware.withheld_providers if held.former_hardware else (),
    )
    return copy_allocation(held, former_hardware=former)


def mark_broken_claims(before: Host, after: Host) -> Host:
    """Return ``after`` with ``former_hardware`` on exactly those claims that changes have broken."""
    found = _violations(before, after)
    marked = {held.instance for held in after.allocations if held.former_hardware}
    broken = {instance for violation in _worse(before, found) for instance in violation.instances}
    for violation in found:
        broken.update(violation.instances if violation.kind == MISSING else marked & {*violation.instances})
    if not (broken or marked):
        return after
    claims = [
        _marked(before, after, held) if held.instance in broken else attrs.evolve(held, former_hardware=None)
        for held in after.allocations
    ]
    return with_allocations(after, tuple(claims))


def _marked(before: Host, after: Host, held: Allocation) -> Allocation:
    held = _with_former_hardware(before, held)
    former, guest = held.former_hardware, guest_behind(after, held, load_config())
    assert former is not None
    changed = changed_devices(held, after.devices)
    lost = [device for device in former.devices if device.address in changed]
    elsewhere = [*former.withheld_devices, *renumbered(lost, before.devices, after.devices)] if lost else []
    isolated = guest is not None and guest.thread_policy is ThreadPolicy.ISOLATE
    former = attrs.evolve(
        former,
        withheld_cpus=exposed_siblings(after, held) if isolated else NO_CPUS,
        withheld_devices=tuple(dict.fromkeys(elsewhere))[-MAX_DEVICES:],
        withheld_providers=_possible_successors(before, after, held),
    )
    return attrs.evolve(held, former_hardware=former)


def _possible_successors(before: Host, after: Host, held: Allocation) -> tuple[str, ...]:
    """Name the providers that appeared when the guest's own vanished, and that may be those renamed."""
    if not (lost := displaced(held, after.providers)) or held.former_hardware is None:
        return ()
    just_lost = set(lost) - set(displaced(held, before.providers))
    known = {(provider.name, provider.device) for provider in before.providers}
    return tuple(
        new.name
        for new in after.providers
        if new.name in held.former_hardware.withheld_providers
        or (
            (new.name, new.device) not in known
            and any(
                old.mdev_type == new.mdev_type and old.resources.keys() & new.resources.keys()
                for old in just_lost
            )
        )
    )


def without_withheld_cpus(host: Host) -> Host:
    """Take the CPUs that broken claims hold out of the shared set, unless that leaves a cell none."""
    taken = NO_CPUS
    for held in host.allocations:
        if held.former_hardware:
            taken |= CpuSet.from_bits(held_by(held)) | held.former_hardware.withheld_cpus
    if not (taken and host.cpu_shared_set):
        return host
    left = host.cpu_shared_set - taken
    for cell in host.cells:
        if not left & cell.cpus:
            left |= host.cpu_shared_set & cell.cpus
    return attrs.evolve(host, cpu_shared_set=left)


def renumbered(devices: Iterable[Device], before: Iterable[Device], after: Iterable[Device]) -> list[str]:
    """Return the addresses that these devices may have been given, when a host's devices changed.

    Nothing identifies a card but its address. So a card that vanishes may be any of its kind that appears.
    """
    old, new = ({(d.address, DeviceKind.of(d)): None for d in listed} for listed in (before, after))
    vanished = old.keys() - new.keys()
    kinds = {kind for device in devices if (device.address, kind := DeviceKind.of(device)) in vanished}
    return [address for address, kind in new if kind in kinds and (address, kind) not in old]


def switch_devices(host: Host, addresses: Collection[str], *, enabled: bool) -> Host:
    """Return the host with these devices enabled or disabled, even those that a guest holds and it lacks."""

    def switched(devices: Iterable[Device]) -> list[Device]:
        return [attrs.evolve(d, enabled=enabled) if d.address in addresses else d for d in devices]

    lost = [
        device
        for held in host.allocations
        for device in (held.former_hardware.devices if held.former_hardware else ())
        if device.address in addresses
    ]
    absent = absent_devices(switched([*lost, *host.absent_devices]), host.devices)
    return attrs.evolve(host, devices=tuple(switched(host.devices)), absent_devices=absent)


def absent_devices(known: Iterable[Device], present: Iterable[Device]) -> tuple[Device, ...]:
    """Return the known devices that are not present, and that have settings of the operator's to keep."""
    addresses = {device.address for device in present}
    absent = {device.address: device for device in known if device.address not in addresses}
    return tuple([device for device in absent.values() if not device.enabled or device.metadata])[
        -MAX_DEVICES:
    ]


def replace_allocation(host: Host, old: Allocation, new: Allocation | None) -> Host:
    """Put ``new``, or nothing, in place of ``old``. One-time devices that the guest gives up are disabled."""
    if new is None:
        claims = tuple([held for held in host.allocations if held is not old])
    elif new.instance != old.instance:  # a slot changes hands, and a database lists the new row last
        claims = (*[held for held in host.allocations if held is not old], new)
    else:
        claims = tuple([new if held is old else held for held in host.allocations])
    if old.is_unused_slot:  # no guest has used its devices, or programmed them
        if new is None:
            return with_allocations(_without_unused_functions(host, old, claims), claims)
        return with_allocations(
            host, claims, host._usage if _hardware_held(new) == _hardware_held(old) else None
        )
    if new is not None and _charged_for(new) == _charged_for(old):
        return with_allocations(host, claims, host._usage)
    if old.devices and (new is None or new.devices is not old.devices or new.instance != old.instance):
        kept = {entry.address for held in claims if held.instance == old.instance for entry in held.devices}
        if used := _one_time_devices(host, old, {entry.address for entry in old.devices} - kept):
            host = switch_devices(host, used, enabled=False)
    return with_allocations(host, claims)


def without_victim(host: Host, victim: str) -> Host:
    """Return the host with no claim waiting for this instance, which has been released."""
    for claim in [held for held in host.allocations if victim in held.waits_for]:
        left = copy_allocation(claim, waits_for=tuple([name for name in claim.waits_for if name != victim]))
        host = replace_allocation(host, claim, left)
        is_ready = not (left.former_hardware or overlapped_by(left, host.allocations))
        if is_ready and any(entry.function for entry in left.devices):  # they can be programmed at last
            settled = [held for held in host.allocations if not overlapped_by(held, host.allocations)]
            usage = charge(empty_usage(host, fit_config(load_config()).defaults), settled)
            host = attrs.evolve(host, devices=configure(usage, host.devices, left))
    return host


def _without_unused_functions(host: Host, slot: Allocation, others: Iterable[Allocation]) -> Host:
    """Forget the functions that only this slot was to program, or the next guest would rely on them."""
    unused = {(change.address, name) for change in slot.reconfigurations for name in change.program}
    if unused:
        unused -= {(entry.address, entry.function) for held in others for entry in held.devices}
    if not unused:
        return host
    devices = [
        attrs.evolve(
            device, configured=[name for name in device.configured if (device.address, name) not in unused]
        )
        for device in host.devices
    ]
    return attrs.evolve(host, devices=tuple(devices))


def _one_time_devices(host: Host, held: Allocation, addresses: set[str]) -> set[str]:
    devices = host.devices
    if held.former_hardware and addresses:
        addresses = {*addresses, *held.former_hardware.withheld_devices}
        devices += held.former_hardware.devices
    return {device.address for device in devices if device.address in addresses and is_one_time(device)}
