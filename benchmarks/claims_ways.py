"""Three ways from a request to pinned CPUs. Each places one guest and counts what went wrong on the way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from numasched import Allocation, Host, Reason, Request, Scheduler, hardware
from numasched.hardware._internal import fit_config, usage_of
from numasched.model._host import with_allocations
from numasched.stores._edits import edit_host
from numasched.stores._store import backend_of

Way = Callable[[Scheduler, Request, Counter[str]], None]


def in_the_scheduler(scheduler: Scheduler, request: Request, counts: Counter[str]) -> None:
    scheduler.schedule(request)


def in_the_conductor(scheduler: Scheduler, request: Request, counts: Counter[str]) -> None:
    while not scheduler.claim(scheduler.select(request)[0]):
        counts["conflicts"] += 1


def counts_first(scheduler: Scheduler, request: Request, counts: Counter[str]) -> None:
    """Nova's order of work, on our store and our fit. The compute node's turn comes with no delay."""
    while (name := _claim_totals(scheduler, request)) is None:
        counts["conflicts"] += 1

    def pin(host: Host) -> Host:
        host = hardware.release(host, str(request.instance))
        allocation = hardware.fit(host, request, scheduler.conf)
        return host if isinstance(allocation, Reason) else hardware.claim(host, allocation)

    edit_host(backend_of(scheduler.store), name, pin)


def _claim_totals(scheduler: Scheduler, request: Request) -> str | None:
    """What Placement does: check and keep the amounts, and know nothing of cells."""
    (selection,) = scheduler.select(request)
    totals = Allocation(selection.instance, selection.allocation.resources)

    def add(host: Host) -> Host:
        usage = usage_of(host, fit_config(scheduler.conf).defaults)
        fits = all(usage.room(name) >= amount for name, amount in totals.resources.items())
        return with_allocations(host, (*host.allocations, totals)) if fits else host

    after = edit_host(backend_of(scheduler.store), selection.host, add)
    return selection.host if totals in after.allocations else None


WAYS: dict[str, Way] = {
    "In the scheduler": in_the_scheduler,
    "In the conductor": in_the_conductor,
    "Counts first": counts_first,
}
