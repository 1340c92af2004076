"""What becomes of an order to program a device."""

from datetime import timedelta

import pytest

from numasched import Scheduler
from numasched.model import Reconfiguration
from numasched.operations import Agent, audit
from numasched.testing import make_fleet, make_fpga, make_host, make_request

FPGA = "0000:10:00.0"
ORDER = (Reconfiguration(FPGA, ("A",), ("B",)),)


def host(name, configured, **keys):
    return make_host(name, devices=[make_fpga({"A": 4, "B": 4}, configured=[configured])], **keys)


def wanting_a(instance, **keys):
    return make_request(extra_specs={"accel:functions": "A"}, instance=instance, **keys)


@pytest.mark.parametrize("ending", ["release", "revert"])
@pytest.mark.parametrize("by_audit", [False, True])
def test_a_sharer_takes_over_the_order_of_a_guest_that_leaves(store, ending, by_audit):
    store.import_fleet(make_fleet([host("a", "B"), host("origin", "A")]))
    scheduler, agent = Scheduler(store), Agent(store, "a")
    scheduler.schedule(wanting_a("first"))
    assert scheduler.schedule({"instance": "first", "operation": "migrate"})[0].reconfigurations == ORDER
    assert scheduler.schedule(wanting_a("second", force_hosts=["a"]))[0].reconfigurations == ()
    if by_audit:
        first = "deleted" if ending == "release" else {"state": "active", "host": "origin"}
        audit(store, {"first": first, "second": "building"}, release=True, grace=timedelta(0))
    else:
        getattr(scheduler, ending)("first")
    assert agent.fetch("second").reconfigurations == ORDER


def test_a_guest_resized_in_place_takes_over_its_own_order(store):
    store.import_fleet(make_fleet([host("a", "B")]))
    scheduler = Scheduler(store, {"DEFAULT": {"allow_resize_to_same_host": True}})
    scheduler.schedule(wanting_a("vm"))
    scheduler.schedule({"instance": "vm", "operation": "resize"})
    scheduler.confirm("vm")
    assert [(held.role, held.reconfigurations) for held in store.host("a").allocations] == [(None, ORDER)]


def test_an_order_that_was_reported_done_is_given_to_nobody_again(store):
    store.import_fleet(make_fleet([host("a", "B")]))
    scheduler, agent = Scheduler(store), Agent(store, "a")
    scheduler.schedule(wanting_a("first"))
    scheduler.schedule(wanting_a("second"))
    agent.report_configured(FPGA, ["A"])
    assert agent.fetch("first").reconfigurations == ()
    scheduler.release("first")
    assert agent.fetch("second").reconfigurations == ()


def test_an_explanation_says_why_a_lighter_host_wins():
    explanation = Scheduler(make_fleet([host("big", "B", memory_mb=262144), host("ready", "A")])).explain(
        wanting_a("vm")
    )
    assert (explanation.best, explanation.hosts["big"].changes) == (("ready", "big"), 1)
    assert explanation.describe("big").startswith("big fits once it programs 1 function, with weight")
