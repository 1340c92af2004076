"""`hosts_needed`: pack the demand in a few ways, and keep the one that adds the fewest hosts."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping, Sequence

import attrs

from numasched._collector import collector_paused
from numasched.errors import InvalidRequest
from numasched.formats._internal import Source, fields
from numasched.model import Flavor, Request
from numasched.model._internal import EMPTY, FrozenDict
from numasched.planning._capacity.capacity import one_new_guest
from numasched.planning._drain.drain import Failure, failures_among
from numasched.planning._drain.search import PackingSearch
from numasched.planning._hosts_needed.packing import (
    DemandEntry,
    NewHosts,
    Packing,
    by_what_is_free,
    in_proportion,
    largest_first,
)
from numasched.planning._hosts_needed.patterns import GaveUp, fewest_hosts
from numasched.planning._hosts_needed.supply import Supply
from numasched.planning._plan import Progress, no_progress
from numasched.planning._plugins import reads_other_hosts
from numasched.scheduler import Scheduler
from numasched.scheduler._internal import DryRun, dry_run, has_affinity

MAX_DEMAND = 100_000
_MAX_ENTRIES = 256
_MAX_SPARE_HOSTS = 64
_CHOOSERS = (largest_first, in_proportion, by_what_is_free)


@attrs.frozen
class HostsNeeded:
    """The ``count`` of hosts to add. Fewer than ``lower_bound`` cannot do, and ``runs_out`` is scarcest.

    ``placements`` has the guests that each host takes, in their order of arrival, as indexes into the demand.
    ``count`` is None if no number of such hosts was found to do, and ``reason`` then says why.
    ``failures`` are the hosts whose loss further hosts would not help to survive, if that was asked for.
    """

    count: int | None
    lower_bound: int
    runs_out: str | None
    placements: Mapping[str, tuple[int, ...]] = EMPTY
    failures: tuple[Failure, ...] = ()
    reason: str | None = None


@collector_paused()
def hosts_needed(
    scheduler: Scheduler,
    demand: Iterable[tuple[Request | Flavor | Source, int]],
    *,
    like: str,
    survive_failure: bool = False,
    progress: Progress | None = None,
) -> HostsNeeded:
    """Find how many empty copies of the host ``like`` the fleet needs for a demand. Nothing is changed.

    The ``demand`` is pairs of a request and a number of guests. No present guest moves. With
    ``survive_failure`` there must also be room to evacuate any one host.
    """
    run, report = dry_run(scheduler), progress or no_progress
    model, requests = run.txn.host(fields.name_argument("like", like)), _checked(demand)
    total = sum([number for _, number in requests])
    new = NewHosts(run, model, total + _MAX_SPARE_HOSTS + 1)
    entries = [DemandEntry(request, run.prepare(request), number) for request, number in requests]
    supply = Supply(run, entries, new.host(0))
    packing, bound = _pack(Packing(run, entries, new), supply, report)
    if any(packing.left):
        kind = next(kind for kind, left in enumerate(packing.left) if left)
        name = entries[kind].prepared.request.flavor.name or f"request {kind + 1}"
        reason = f"{packing.left[kind]} of {name} found no room, even on a new host: {packing.refusals[kind]}"
        return HostsNeeded(None, bound, supply.scarcest(len(packing.added)), reason=reason)
    scarcest = supply.scarcest(len(packing.added))
    failures: tuple[Failure, ...] = ()
    if survive_failure:
        failures = _add_spare_hosts(packing, sorted(run.view.hosts), report)
        if 0 < bound < len(packing.added):  # the demand must fit without one of the new hosts
            bound += 1
    return HostsNeeded(len(packing.added), bound, scarcest, FrozenDict(packing.arrivals), failures)


def _checked(demand: Iterable[tuple[Request | Flavor | Source, int]]) -> list[tuple[Request, int]]:
    requests = []
    for index, entry in enumerate(demand):
        key = f"demand[{index}]"
        if not isinstance(entry, tuple | list) or len(entry) != 2:
            raise InvalidRequest("must be a pair of a request and a number", key=key)
        if index == _MAX_ENTRIES:
            raise InvalidRequest(f"has more than the limit of {_MAX_ENTRIES} requests", key="demand")
        requests.append(
            (one_new_guest(entry[0]), fields.argument(key, entry[1], fields.amount, InvalidRequest))
        )
    if (total := sum([number for _, number in requests])) > MAX_DEMAND:
        raise InvalidRequest(f"is more than the limit of {MAX_DEMAND} guests", key="demand", value=total)
    return requests


def _pack(start: Packing, supply: Supply, progress: Progress) -> tuple[Packing, int]:
    """Return the best packing found, and a lower bound on the hosts that any packing adds."""
    entries, bound, total = start.entries, supply.lower_bound(), sum(start.left)
    kinds = sorted(
        [kind for kind, entry in enumerate(entries) if entry.number], key=supply.on_new_host.__getitem__
    )
    together = [kind for kind in kinds if has_affinity(entries[kind].prepared.request)]
    hosts_are_independent = not together and not any(
        reads_other_hosts(start.run, entries[kind].prepared) for kind in kinds
    )
    # The first member of an affinity group decides for all, so they cannot be placed host by host.
    for kind in together:
        start = start.with_batch(kind)
        kinds.remove(kind)
    hosts, found = [*supply.open_hosts, *start.added], []
    for done, choose in enumerate(_CHOOSERS):
        packing = start.fork()
        for group in ([kind for kind in kinds if not supply.on_new_host[kind]], kinds):
            for name in hosts:
                packing.fill(name, group, choose)
        without_new_hosts = packing.fork()
        for _ in packing.fill_new_hosts(kinds, choose):
            progress((done + 1) * total - sum(packing.left), len(_CHOOSERS) * total)
        found.append((packing, without_new_hosts))
        if _cost(packing) <= (0, bound) or len(kinds) < 2:
            break
    best, without_new_hosts = min(found, key=lambda pair: _cost(pair[0]))
    if _cost(best) > (0, bound) and not any(start.left[kind] for kind in together):
        most = sum(start.left) if any(best.left) else len(best.added) - len(start.added) - 1
        try:
            best = fewest_hosts(start, hosts, kinds, most) or best
            bound = len(best.added) if hosts_are_independent and not any(best.left) else bound
        except GaveUp:
            with contextlib.suppress(GaveUp):  # the new hosts alone are a far smaller problem
                best = fewest_hosts(without_new_hosts, (), kinds, most) or best
    progress(len(_CHOOSERS) * total, len(_CHOOSERS) * total)
    return best, bound


def _cost(packing: Packing) -> tuple[int, int]:
    return sum(packing.left), len(packing.added)


def _add_spare_hosts(packing: Packing, hosts: Sequence[str], progress: Progress) -> tuple[Failure, ...]:
    """Add empty hosts for as long as each leaves fewer guests without a host after some failure."""

    def failures_of(run: DryRun, names: Sequence[str]) -> tuple[Failure, ...]:
        return failures_among(PackingSearch(run.restarted()), names, progress)

    def stuck(failures: Sequence[Failure]) -> int:
        return sum([len(failure.stuck) for failure in failures])

    failures = failures_of(packing.run, [*hosts, *packing.added])
    for _ in range(_MAX_SPARE_HOSTS if failures else 0):
        packing.add_host()
        fewer = failures_of(packing.run, [failure.host for failure in failures])
        if stuck(fewer) >= stuck(failures):
            packing.added.pop()
            return fewer  # with a host to spare, their reasons say what else is in the way
        if not (failures := fewer):
            break
    return failures
