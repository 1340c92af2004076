"""Every write gives an event and a log line, once it is durable."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from numasched import InvalidFleet, Scheduler, dump, open_store
from numasched.operations import Agent
from numasched.testing import make_host
from tests.controller.support import FLEET, boot


def test_each_write_gives_its_event_and_its_log_line(store, caplog):
    scheduler, events = Scheduler(store), []
    caplog.set_level(logging.DEBUG, "numasched")
    store.subscribe(events.append)
    move = {"instance": "vm", "operation": "live-migrate"}
    for write, *expected in [
        (lambda: scheduler.schedule(boot("vm")), "claimed vm a"),
        (lambda: scheduler.schedule(boot("vm")),),
        (lambda: scheduler.schedule(move), "move-started vm b"),
        (lambda: scheduler.revert("vm"), "move-reverted vm a"),
        (lambda: scheduler.schedule(move), "move-started vm b"),
        (lambda: scheduler.confirm("vm"), "move-confirmed vm b"),
        (lambda: scheduler.attach_port("vm", {"id": "p0"}), "port-attached vm b"),
        (lambda: scheduler.detach_port("vm", "p0"), "port-detached vm b"),
        (lambda: scheduler.set_metadata("vm", {"owner": "ann"}), "changed vm b"),
        (lambda: scheduler.release("vm"), "released vm b"),
        (lambda: scheduler.release("vm"),),
        (lambda: Agent(store, "c").claim(boot("local")), "claimed local c"),
        (lambda: store.add_host(make_host("d")), "host-added d d"),
        (lambda: store.disable_host("d"), "host-changed d d"),
        (lambda: store.report("d", metrics={"inlet": 20}), "host-reported d d"),
        (lambda: store.report("d", up=False), "host-down d d"),
        (lambda: store.set_aggregate({"name": "zone", "hosts": ["d"]}), "aggregate-set zone None"),
        (lambda: store.remove_host("d"), "host-removed d d", "aggregate-set zone None"),
    ]:
        events.clear()
        caplog.clear()
        write()
        assert [f"{event.kind} {event.name} {event.host}" for event in events] == expected
        assert caplog.messages == [event.message for event in events]


@pytest.mark.parametrize("ending", ["confirm", "revert"])
@pytest.mark.parametrize("vcpus", [1, 2, 3])
def test_the_end_of_a_resize_in_place_says_which_size_stays(ending, vcpus):
    scheduler, events = Scheduler(FLEET), []
    scheduler.schedule(boot("vm", 2))
    flavor = {"vcpus": vcpus, "memory_mb": 256, "extra_specs": {"quota:cpu_shares": "10"}}
    scheduler.schedule({"instance": "vm", "operation": "resize", "flavor": flavor, "in_place": True})
    scheduler.store.subscribe(events.append)
    getattr(scheduler, ending)("vm")
    assert [event.kind for event in events] == [f"move-{ending}ed"]


def test_a_write_that_is_rolled_back_gives_no_event(store):
    scheduler, events = Scheduler(store), []
    scheduler.schedule(boot("vm"))
    store.subscribe(events.append)
    with pytest.raises(ZeroDivisionError):
        scheduler.release("vm", in_transaction=lambda *_: 1 / 0)
    with pytest.raises(InvalidFleet):
        store.remove_host("a")
    assert events == []


def test_a_listener_comes_after_the_commit(durable, durable_url):
    seen = []
    with open_store(durable_url) as other:
        durable.subscribe(lambda event: seen.append(other.export_fleet().aggregates))
        durable.set_aggregate({"name": "zone"})
    assert [[aggregate.name for aggregate in found] for found in seen] == [["zone"]]


def test_calls_that_share_a_commit_each_publish_their_own_events(durable):
    scheduler, threads = Scheduler(durable), {}
    durable.subscribe(lambda event: threads.setdefault(event.name, []).append(threading.get_ident()))

    def call(name):
        scheduler.schedule(boot(name))
        return name, [threading.get_ident()]

    with ThreadPoolExecutor(8) as pool:
        assert dict(pool.map(call, [f"vm{number}" for number in range(16)])) == threads


def test_a_listener_that_raises_loses_neither_the_claim_nor_the_other_listeners(caplog):
    scheduler, events = Scheduler(FLEET), []
    scheduler.store.subscribe(lambda event: 1 / 0)
    scheduler.store.subscribe(events.append)
    (placed,) = scheduler.schedule(boot("vm"))
    scheduler.store.unsubscribe(events.append)
    scheduler.release("vm")
    assert "ZeroDivisionError" in caplog.text
    assert [dump(event)["allocation"] for event in events] == [dump(placed.allocation)]
