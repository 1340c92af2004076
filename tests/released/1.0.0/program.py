"""A program written against release 1.0.0. It runs in a folder with copies of that release's stored data."""

import numasched
from numasched import hardware, planning
from numasched.filters import Filter
from numasched.operations import Agent, audit
from numasched.testing import CONFIG, assert_valid_allocation, check_filter, make_host, make_request


class NotB(Filter):
    def host_passes(self, host, request):
        return host.name != "b" or numasched.Reason("is-b")


check_filter(NotB(), hosts=[make_host("a"), make_host("b")])
request, decisions = make_request(2, pinned=True, instance="new"), []
assert_valid_allocation(make_host(), request, hardware.fit(make_host(), request))

with numasched.open_store("sqlite:///sqlite.db", create=False) as store:
    assert store.export_fleet() == numasched.load_fleet("sqlite.yaml")
    scheduler = numasched.Scheduler(store, CONFIG, filters=[NotB()], on_decision=decisions.append)
    assert scheduler.revert("mover")
    (placed,) = scheduler.schedule(request)
    assert (placed.host, decisions[0].outcome) == ("a", "placed")
    assert Agent(store, "a").fetch("new") == placed.allocation
    assert "<vcpupin" in numasched.domain_xml(placed.allocation, store.host("a"))
    assert numasched.dump(scheduler.explain(make_request()))["hosts"]["b"]["reasons"][0]["code"] == "is-b"
    assert planning.capacity(scheduler, make_request(2, pinned=True)).total == 2
    assert scheduler.release("new") and not audit(store).findings
