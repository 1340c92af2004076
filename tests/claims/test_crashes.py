"""What a scheduler has acknowledged outlives it and the database's server."""

import itertools
import multiprocessing
import random
import time
from collections import Counter

import pytest

from numasched import Scheduler, StoreUnavailable, open_store
from numasched.operations import Agent
from numasched.testing import make_request
from tests.claims.support import claims_in, merged, placed, small_hosts
from tests.stores.support import finish, start

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

ONE = make_request(1, 64, pinned=True)
SIZES = (1, 3)
OUTAGE = "outage"


def batch(worker, step):
    size = SIZES[step % 2]
    return tuple(f"{worker}.{step}.{size}/{number}" for number in range(size))


def assert_whole(claims):
    batches = Counter(instance.partition("/")[0] for instance in claims)
    assert batches == {name: int(name.rpartition(".")[2]) for name in batches}


def started(work, *arguments):
    """The process, and the pipe on which it acknowledges."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = start(work, sender.send, *arguments)
    sender.close()
    return process, receiver


def rest_of(receiver):
    messages = []
    with receiver:
        while receiver.poll(60):
            try:
                messages.append(receiver.recv())
            except (EOFError, OSError):  # the second is for a sender that was killed in mid-message
                break
    return messages


def as_batch(scheduler, instances):
    return placed(scheduler, ONE, instances=instances)


def as_gang(scheduler, instances):
    requests = [make_request(1, 64 * n, pinned=True, instance=name) for n, name in enumerate(instances, 1)]
    return {made.instance: (made.host, made.allocation) for made in scheduler.schedule_all(requests)}


@pytest.mark.parametrize("place", [as_batch, as_gang])
def test_after_kill_9_every_acknowledged_claim_is_there_and_no_call_by_half(store, durable_url, place):
    def work(acknowledge, worker):
        for step in range(20):
            acknowledge(place(scheduler, batch(worker, step)))

    store.import_fleet(small_hosts(20, sockets=4))
    scheduler, rng, acknowledged, cut_short = Scheduler(store), random.Random(4), {}, []
    for life in range(5):
        workers = {name: started(work, name) for name in (f"{life}a", f"{life}b")}
        first = {name: receiver.recv() for name, (_, receiver) in workers.items()}
        for process, _ in workers.values():
            time.sleep(rng.uniform(0, 0.01))
            process.kill()
        for name, (process, receiver) in workers.items():
            process.join()
            answers = [first[name], *rest_of(receiver)]
            acknowledged |= merged(answers)
            cut_short.append(batch(name, len(answers)))
    with open_store(durable_url) as reopened:
        claims = claims_in(reopened)
        assert len(acknowledged) >= 10
        assert claims.items() >= acknowledged.items()
        assert_whole(claims)
        # A controller repeats the calls that it got no answer to.
        repeated = merged(place(Scheduler(reopened), names) for names in cut_short)
        assert claims_in(reopened) == acknowledged | repeated == claims | repeated


@pytest.mark.parametrize("crash", [False, True], ids=["clean", "crash"])
def test_schedulers_go_on_through_a_restart_of_the_database(postgres, crash):
    def work(acknowledge, worker):
        scheduler, outages, since = Scheduler(store), 0, 0
        for step in itertools.count():
            while True:
                try:
                    acknowledge(placed(scheduler, ONE, instances=batch(worker, step)))
                    break
                except StoreUnavailable:
                    if not outages:
                        acknowledge(OUTAGE)
                    outages += 1
                    time.sleep(0.05)
            since += bool(outages)
            if since == 4:
                return
            time.sleep(0.002 * step)  # so that a slow shutdown does not fill the fleet

    with postgres.database() as url, open_store(url) as store:
        store.import_fleet(small_hosts(40, sockets=4))
        agent = Agent(store, "h0")
        workers = [started(work, worker) for worker in range(3)]
        answers = [receiver.recv() for _, receiver in workers for _ in range(2)]
        postgres.halt(crash=crash)
        try:
            with pytest.raises(StoreUnavailable):
                agent.fetch("nobody")
            answers += [answer for _, receiver in workers for answer in iter(receiver.recv, OUTAGE)]
        finally:
            postgres.start()
        answers += [answer for _, receiver in workers for answer in rest_of(receiver)]
        finish(*(process for process, _ in workers))
        assert agent.fetch("nobody") is None
        assert all(answers)
        assert claims_in(store) == merged(answers)
        assert_whole(merged(answers))
