"""Checks that a move other than a resize leaves the guest as it is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from numasched.errors import InvalidRequest
from numasched.model import Allocation, Guest, GuestCell, Host, Operation, Request
from numasched.model._internal import GUEST_FIELDS, MEMORY_MB, PCPU, VCPU, as_claimed, is_whole
from numasched.scheduler._lifecycle.inferred import (
    grown_profiles,
    held_cells,
    unrequested_devices,
    without_profiles,
)
from numasched.specs._internal import feature_needs, flavor_first


def check_same_guest(
    operation: Operation, before: Request, after: Request, read: Callable[[Request], Guest]
) -> None:
    """Check a move of a guest that has a stored request."""
    assert before.flavor is not None and after.flavor is not None
    for size in ("vcpus", "memory_mb"):
        _check_amount(operation, size, getattr(before.flavor, size), getattr(after.flavor, size))
    old, new = _hardware(read(before)), _hardware(read(after))
    if operation is Operation.LIVE_MIGRATE:  # these are devices or CPU features of the running guest
        old["features"], new["features"] = _features(before), _features(after)
    for what in old:
        if old[what] != new[what]:
            key = next(part for part in GUEST_FIELDS if getattr(before, part) != getattr(after, part))
            raise _refusal(operation, what, key)


def _hardware(guest: Guest) -> dict[str, object]:
    return {
        "CPU policy": (guest.cpu_policy, guest.thread_policy, guest.isolates_emulator),
        "cells": guest.cells,
        "devices": (Counter(guest.devices), Counter(guest.functions), Counter(guest.slices)),
        "resources": guest.resources,
    }


def _features(request: Request) -> object:
    values = [flavor_first(key, request)[1] for key in ("hw:viommu_model", "hw:maxphysaddr_bits")]
    return feature_needs(request), values


def check_size(request: Request, held: Allocation) -> None:
    """Check an imported guest's size. Without cells, PCPU gives no vCPU count: it may include an emulator."""
    flavor, resources = request.flavor, held.resources
    if flavor is None:
        return
    cells = held_cells(held)
    vcpus = sum(len(cell.vcpus) for cell in cells) if cells or PCPU in resources else resources.get(VCPU)
    memory_mb = sum(cell.memory_mb for cell in cells) or resources.get(MEMORY_MB)
    if vcpus and "resources:VCPU" not in flavor.extra_specs:
        _check_amount(request.operation, "vcpus", vcpus, flavor.vcpus)
    if memory_mb and "resources:MEMORY_MB" not in flavor.extra_specs:
        _check_amount(request.operation, "memory_mb", memory_mb, flavor.memory_mb)


def check_imported_guest(operation: Operation, guest: Guest, held: Allocation, host: Host) -> None:
    """Check a move of a guest that has no stored flavor against its allocation."""
    if operation in (Operation.LIVE_MIGRATE, Operation.REBUILD):
        cells = held_cells(held)
        # An allocation that lists no cells may still be a pinned guest's.
        cells_known = cells or not (as_claimed(host, held).legacy or PCPU in held.resources)
        if cells_known and _pins(guest.cells) != _pins(cells):
            raise _refusal(operation, "CPU policy")
        if cells_known and operation is Operation.REBUILD and not _same_pages(guest.cells, cells):
            raise _refusal(operation, "cells")
    if not (guest.devices or guest.functions or guest.slices):
        return
    # A profile may ask for more devices than it did at the boot. The guest then keeps those that it has.
    guest = without_profiles(guest, grown_profiles(held, guest))
    asked = sum(wanted.count for wanted in guest.devices)
    shares = Counter(name for wanted in guest.functions for name in wanted.functions)
    whole = [entry for entry in held.devices if is_whole(entry)]
    spare = [entry for entry in unrequested_devices(held, guest, host).devices if is_whole(entry)]
    shares -= Counter(entry.function or "" for entry in held.devices)
    slices = Counter(wanted.name for wanted in guest.slices) - Counter(
        entry.slice or "" for entry in held.devices
    )
    if asked > len(whole) - len(spare) or shares or slices:
        raise _refusal(operation, "devices", "flavor, image or ports")


def check_same_pins(guest: Guest, held: Allocation, host: Host) -> None:
    """Check that a live migration keeps the number of pins, even if the pre-filters have changed."""
    differ = _pins(guest.cells) != sum(len(cell.pins) for cell in held.cells)
    if differ and all(cell.vcpus for cell in held.cells):
        check_imported_guest(Operation.LIVE_MIGRATE, guest, held, host)


def _pins(cells: Sequence[GuestCell]) -> int:
    return sum(len(cell.pinned) for cell in cells)


def _same_pages(asked: Sequence[GuestCell], held: Sequence[GuestCell]) -> bool:
    return len(asked) == len(held) and all(
        new.page_size == old.page_size or not (isinstance(new.page_size, int) or old.page_size is None)
        for new, old in zip(asked, held, strict=True)
    )


def _check_amount(operation: Operation, size: str, held: int, asked: int) -> None:
    if held != asked:
        problem = f"the instance has {held}, which the operation {operation} cannot change"
        raise InvalidRequest(problem, key=f"flavor.{size}", value=asked, hint="use resize")


def _refusal(operation: Operation, what: str, key: str = "flavor or image") -> InvalidRequest:
    problem = f"would change the guest's {what}, which the operation {operation} cannot"
    return InvalidRequest(problem, key=key, hint="use resize")
