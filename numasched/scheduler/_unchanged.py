"""Refusing a move that would change its guest, and is not a resize."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from numasched.errors import InvalidRequest
from numasched.model import Allocation, Guest, GuestCell, Host, Operation, Request
from numasched.model._resources import MEMORY_MB, PCPU, VCPU
from numasched.scheduler._inference import held_cells, unasked


def check_same_guest(
    operation: Operation, before: Request, after: Request, read: Callable[[Request], Guest]
) -> None:
    """For a guest with a stored request."""
    assert before.flavor is not None and after.flavor is not None
    for size in ("vcpus", "memory_mb"):
        _check_amount(operation, size, getattr(before.flavor, size), getattr(after.flavor, size))
    old, new = _holdings(read(before)), _holdings(read(after))
    for what in old:
        if old[what] != new[what]:
            key = next(
                part for part in ("flavor", "image", "ports") if getattr(before, part) != getattr(after, part)
            )
            raise _refusal(operation, what, key)


def _holdings(guest: Guest) -> dict[str, object]:
    return {
        "CPU policy": (guest.cpu_policy, guest.thread_policy, guest.isolates_emulator),
        "cells": guest.cells,
        "devices": (Counter(guest.devices), Counter(guest.functions)),
        "resources": guest.resources,
    }


def check_size(request: Request, held: Allocation) -> None:
    """For an imported guest. Without cells, a PCPU may be an emulator's, so it tells no count."""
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


def check_running_guest(operation: Operation, guest: Guest, held: Allocation, host: Host) -> None:
    """For an imported guest that goes on running, or keeps its allocation."""
    if operation not in (Operation.LIVE_MIGRATE, Operation.REBUILD):
        return
    cells = held_cells(held)
    # An allocation that lists no cells may still be a pinned guest's.
    told = cells or not (host.legacy or PCPU in held.resources)
    if told and _pins(guest.cells) != _pins(cells):
        raise _refusal(operation, "CPU policy")
    if operation is Operation.REBUILD:
        if told and not _alike(guest.cells, cells):
            raise _refusal(operation, "cells")
        asked = sum(one.count for one in guest.devices) + sum(len(one.functions) for one in guest.functions)
        if asked > len(held.devices) - len(unasked(held, guest, host).devices):
            raise _refusal(operation, "devices")


def check_same_pins(guest: Guest, held: Allocation, host: Host) -> None:
    """For a live migration. The pre-filters may have changed since the stored request was placed."""
    differ = _pins(guest.cells) != sum(len(cell.pins) for cell in held.cells)
    if differ and all(cell.vcpus for cell in held.cells):
        check_running_guest(Operation.LIVE_MIGRATE, guest, held, host)


def _pins(cells: Sequence[GuestCell]) -> int:
    return sum(len(cell.pinned) for cell in cells)


def _alike(asked: Sequence[GuestCell], held: Sequence[GuestCell]) -> bool:
    return len(asked) == len(held) and all(
        one.page_size == other.page_size or not (isinstance(one.page_size, int) or other.page_size is None)
        for one, other in zip(asked, held, strict=True)
    )


def _check_amount(operation: Operation, size: str, held: int, asked: int) -> None:
    if held != asked:
        problem = f"the instance has {held}, which the operation {operation} cannot change"
        raise InvalidRequest(problem, key=f"flavor.{size}", value=asked, hint="use resize")


def _refusal(operation: Operation, what: str, key: str = "flavor or image") -> InvalidRequest:
    problem = f"would change the guest's {what}, which the operation {operation} cannot"
    return InvalidRequest(problem, key=key, hint="use resize")
