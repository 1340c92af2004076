"""Workers that start at the same moment, and a check of what they leave."""

import multiprocessing

import attrs

from numasched import NoValidHost
from numasched.operations import audit
from numasched.testing import assert_valid_allocation, make_fleet, make_host
from tests.stores.support import finish, start

PACK = {"filter_scheduler": {"ram_weight_multiplier": -1.0, "cpu_weight_multiplier": -1.0}}


def small_hosts(count, **keys):
    """Each has two cells of six dedicated CPUs."""
    return make_fleet([make_host(f"h{number}", cores=4, **keys) for number in range(count)])


def together(count, work):
    """What ``work(worker, meet)`` returns in each of ``count`` processes. ``meet()`` waits for them all."""
    context = multiprocessing.get_context("fork")
    barrier, pipes = context.Barrier(count, timeout=120), [context.Pipe(duplex=False) for _ in range(count)]

    def run(worker):
        try:
            result = work(worker, barrier.wait)
        except BaseException:
            barrier.abort()
            pipes[worker][1].send(None)
            raise
        pipes[worker][1].send(result)

    workers = [start(run, worker) for worker in range(count)]
    results = [receiver.recv() if receiver.poll(120) else None for receiver, _ in pipes]
    finish(*workers)
    return results


def placed(scheduler, request, **keys):
    """Each instance's host and allocation, or nothing if the request is refused."""
    try:
        selections = scheduler.schedule(attrs.evolve(request, **keys))
    except NoValidHost:
        return {}
    return {selection.instance: (selection.host, selection.allocation) for selection in selections}


def claims_in(store):
    """The same for all that the store holds, having checked that it is valid."""
    fleet = store.export_fleet()
    assert audit(fleet).findings == ()
    claims = {}
    for host in fleet.hosts:
        for allocation in host.allocations:
            assert_valid_allocation(host, allocation.request, allocation)
            assert allocation.instance not in claims
            claims[allocation.instance] = host.name, allocation
    return claims


def merged(results):
    return {instance: claim for result in results for instance, claim in result.items()}


def pins_in(claims):
    return [
        (host, cpu) for host, held in claims.values() for cell in held.cells for cpu in cell.pins.values()
    ]
