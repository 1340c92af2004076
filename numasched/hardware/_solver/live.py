"""The fit of a guest that migrates live, and so keeps its CPU topology and its devices' guest cells."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import attrs

from numasched.hardware._config import FitConfig
from numasched.hardware._demand import GuestDemand
from numasched.hardware._layout import is_true_to_host, layout_of, same_cells, with_layout_of
from numasched.hardware._solver.fit import allocate
from numasched.hardware._solver.preferences import best_assignment
from numasched.hardware._solver.problem import Assignment, BudgetSpent
from numasched.hardware._usage import Usage
from numasched.model import Allocation, Guest, Host


def keep_layout(
    source: Allocation,
    source_host: Host,
    fitted: Allocation,
    host: Host,
    usage: Usage,
    demand: GuestDemand,
    assignment: Assignment,
    config: FitConfig,
    keeps_assignment: bool = False,
) -> Allocation:
    """Give the source's layout to ``fitted``, which is the ordinary fit of ``demand`` with this assignment.

    If the layout would mislead the guest there, other cells, pins and devices are used where possible.
    With ``keeps_assignment``, only the pins may change.
    """
    if not same_cells(source, fitted):  # an imported allocation may not list its cells or their vCPUs
        return fitted
    if not (source.cells or source.devices or source.layout):
        return fitted
    moved = with_layout_of(source, source_host, fitted, host)
    if is_true_to_host(moved, host):
        return moved
    threads = layout_of(moved, host).threads
    tied = _with_devices_tied(demand.guest, moved, host)
    for stricter in () if keeps_assignment else _stricter_demands(demand.guest, tied, threads):
        with contextlib.suppress(BudgetSpent):
            if better := best_assignment(usage, stricter, config):
                assignment = better
                break
    assert fitted.request is not None
    refitted = allocate(
        usage, demand, assignment, fitted.instance, fitted.request, fitted.role, fitted.claimed_at, threads
    )
    return with_layout_of(source, source_host, refitted, host)


def _stricter_demands(guest: Guest, tied: Guest, threads: int) -> Iterator[GuestDemand]:
    """Yield the demands that would suit the layout, the best first. Siblings matter more than devices."""
    for wanted, siblings in dict.fromkeys([(tied, threads), (guest, threads), (tied, 1)]):
        if (wanted, siblings) != (guest, 1):
            yield GuestDemand(wanted, siblings)


def _with_devices_tied(guest: Guest, moved: Allocation, host: Host) -> Guest:
    """Tie each request for devices to the guest cell where the guest sees all of them, if there is one."""
    seen: dict[str | None, set[int | None]] = {}
    for entry, place in zip(moved.devices, layout_of(moved, host).devices, strict=True):
        seen.setdefault(entry.requester, set()).add(place.cell)
    cells = {requester: found.pop() for requester, found in seen.items() if len(found) == 1}
    devices = [
        attrs.evolve(wanted, guest_cell=cells.get(wanted.requester)) if wanted.guest_cell is None else wanted
        for wanted in guest.devices
    ]
    return attrs.evolve(guest, devices=tuple(devices))
