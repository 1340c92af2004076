"""Unlike requests in one commit."""

import itertools
import json
import pickle

import attrs
import pytest

from numasched import InvalidRequest, Scheduler, dump
from numasched.filters import Filter
from numasched.model import SharedProvider
from numasched.operations import audit
from numasched.testing import make_fleet, make_host, make_request
from tests.gangs.support import guests, hosts, refusal, where

GIB_KB = 1024 * 1024


@pytest.mark.parametrize("sizes", sorted(set(itertools.permutations([4, 3, 3]))), ids=str)
def test_guests_that_fit_together_are_placed_in_any_order(sizes):
    selections = Scheduler(hosts(6, 4)).schedule_all(guests(*sizes))
    assert [selection.instance for selection in selections] == ["vm-0", "vm-1", "vm-2"]
    assert where(selections) == ["b" if size == 4 else "a" for size in sizes]


def test_where_the_weighers_succeed_a_gang_equals_one_call_for_each_request():
    requests = guests(2, 1, 3, 1)
    requests[1]["num_instances"] = 3
    singly = Scheduler(hosts(8, 12, 8))
    expected = [selection for request in requests for selection in singly.schedule(request)]
    assert Scheduler(hosts(8, 12, 8)).schedule_all(requests) == expected


@pytest.mark.parametrize("sizes", [(3, 3, 4, 2), (2, 3, 3, 4), (3, 2, 4, 3)], ids=str)
def test_the_cells_of_one_host_are_searched(sizes):
    host = make_host(cores=7, threads=1, shared_cores=1)
    scheduler = Scheduler(make_fleet(host))
    requests = [make_request(size, 64, pinned=True, instance=f"vm-{n}") for n, size in enumerate(sizes)]
    cells = [selection.allocation.cells[0].host_cell for selection in scheduler.schedule_all(requests)]
    assert len({cell for cell, size in zip(cells, sizes, strict=True) if size == 3}) == 1


def test_a_guest_that_takes_any_device_leaves_the_one_that_another_needs():
    models = [("any", "0001"), ("any", "0002"), ("big", "0001")]
    aliases = [json.dumps({"name": name, "vendor_id": "10de", "product_id": model}) for name, model in models]
    devices = [
        {"address": f"0000:0{n}:00.0", "vendor_id": "10de", "product_id": f"000{n}", "cell": 0}
        for n in (1, 2)
    ]
    scheduler = Scheduler(make_fleet(make_host(devices=devices)), {"pci": {"alias": aliases}})
    requests = [make_request(1, 64, {"pci_passthrough:alias": f"{name}:1"}) for name in ("any", "big")]
    selections = scheduler.schedule_all(requests)
    assert [s.allocation.devices[0].address for s in selections] == ["0000:02:00.0", "0000:01:00.0"]


def test_a_guest_that_takes_any_large_pages_leaves_the_size_that_another_needs():
    host = make_host(sockets=1, hugepages={GIB_KB: 1, 2048: 512})
    requests = [make_request(1, 1024, page_size=size) for size in ("large", "1GB")]
    selections = Scheduler(make_fleet(host)).schedule_all(requests)
    assert [s.allocation.cells[0].page_size_kb for s in selections] == [2048, GIB_KB]


def test_a_tight_packing_is_found():
    sizes = [11, 10, 9, 9, 8, 8, 7, 7, 7, 6, 6, 6, 5, 5, 4, 4, 4, 4]
    assert sum(sizes) == 6 * 20
    scheduler = Scheduler(hosts(*[20] * 6))
    scheduler.schedule_all(guests(*reversed(sizes)))
    assert {sum(held.resources["VCPU"] for held in host.allocations) for host in scheduler.fleet.hosts} == {
        20
    }


def test_a_hint_may_name_a_later_member():
    conf = {"filter_scheduler": {"enabled_filters": ["SameHostFilter"]}}
    requests = guests(3, 4, 3)
    requests[0]["scheduler_hints"] = {"same_host": ["vm-2"]}
    assert where(Scheduler(hosts(6, 4), conf).schedule_all(requests)) == ["a", "b", "a"]


def test_hosts_are_not_taken_for_equal_if_a_plugin_may_tell_them_apart():
    class OneOnA(Filter):
        def host_passes(self, host, request):
            return host.name != "a" or not host.allocations

    assert where(Scheduler(hosts(6, 6), filters=[OneOnA]).schedule_all(guests(3, 3, 4))) == ["b", "b", "a"]


def test_a_refusal_names_the_member_and_claims_nothing():
    explanation = refusal(Scheduler(hosts(6, 4)), guests(2, 7, 1))
    assert (explanation.instance, explanation.reason) == ("vm-1", None)
    assert explanation.summary().startswith("No valid host for vm-1, instance 2 of 3: 0 of 2 fit.")


def test_guests_that_fit_only_alone_are_refused_as_such():
    explanation = refusal(Scheduler(hosts(6, 4)), guests(4, 4, 3))
    assert explanation.reason.code == "no-room-together"
    assert dump(explanation)["reason"]["code"] == "no-room-together"
    assert pickle.loads(pickle.dumps(explanation)).summary() == explanation.summary()


def test_a_search_that_gives_up_says_so():
    explanation = refusal(Scheduler(hosts(6, 4), {"numasched": {"search_limit": 5}}), guests(3, 3, 4))
    assert explanation.reason.code == "search-limit"
    assert "search-limit" in [line.code for line in explanation.tally]
    assert "No valid host" not in explanation.summary()


def test_counting_refuses_a_hopeless_gang_without_any_search():
    scheduler = Scheduler(hosts(*range(20, 30)), {"numasched": {"search_limit": 1}})
    assert refusal(scheduler, guests(*[15, 16, 17] * 4)).reason.code == "no-room-together"


def test_counting_knows_what_a_shared_provider_has_left():
    fleet = hosts(*range(20, 40))
    pool = SharedProvider("ceph", {"DISK_GB": 100}, hosts=[host.name for host in fleet.hosts])
    request = {"flavor": {"vcpus": 1, "memory_mb": 64, "root_gb": 10}, "num_instances": 11}
    scheduler = Scheduler(attrs.evolve(fleet, shared_providers=[pool]), {"numasched": {"search_limit": 1000}})
    assert refusal(scheduler, [request]).reason.code == "no-room-together"


def test_a_resize_in_place_holds_only_its_larger_size_in_a_search():
    scheduler = Scheduler(hosts(9, 4))
    scheduler.schedule({**guests(2)[0], "instance": "old", "force_hosts": ["a"]})
    resize = {**guests(3)[0], "instance": "old", "operation": "resize", "in_place": True}
    assert where(scheduler.schedule_all([resize, *guests(3, 3, 4)])) == ["a", "a", "a", "b"]


def test_equal_hosts_and_guests_are_tried_once():
    # Counting passes these, and without symmetry there would be billions of arrangements to try.
    scheduler = Scheduler(hosts(*[10] * 12))
    assert refusal(scheduler, guests(*[7] * 11, *[4] * 3)).reason.code == "no-room-together"


@pytest.mark.parametrize("keys", [{}, {"request_id": "req-1"}], ids=["without ids", "with ids"])
def test_a_repeat_gets_the_same_claims(keys):
    scheduler, recorded = Scheduler(hosts(6, 4)), []
    calls = [
        scheduler.schedule_all(guests(3, 3, 4, **keys), in_transaction=lambda _, made: recorded.append(made))
        for _ in range(2)
    ]
    assert calls[0] == calls[1]
    assert recorded == [calls[0]]
    assert not audit(scheduler.store).findings


def test_selecting_and_explaining_claim_nothing():
    scheduler, requests = Scheduler(hosts(6, 4)), guests(3, 3, 4)
    assert where(scheduler.select_all(requests)) == ["a", "a", "b"]
    explanation = scheduler.explain_all(requests)
    assert explanation.placed
    assert explanation.placement == {"vm-0": "a", "vm-1": "a", "vm-2": "b"}
    assert not any(host.allocations for host in scheduler.fleet.hosts)


def test_each_request_of_a_gang_has_a_decision():
    decisions = []
    Scheduler(hosts(6, 4), on_decision=decisions.append).schedule_all(guests(3, 3, 4))
    assert [(d.instances, d.hosts) for d in decisions] == [
        (("vm-0",), ("a",)),
        (("vm-1",), ("a",)),
        (("vm-2",), ("b",)),
    ]


def test_a_guest_of_a_reservation_needs_no_free_room():
    scheduler, requests = Scheduler(hosts(6, 4, 2)), guests(3, 2, 3, 4)
    scheduler.reserve("held", {"flavor": requests[1]["flavor"], "force_hosts": ["c"]})
    requests[1]["reservation"] = "held"
    assert where(scheduler.schedule_all(requests)) == ["a", "c", "a", "b"]


def test_an_empty_gang_is_placed_at_once():
    assert Scheduler(hosts(4)).schedule_all([]) == []


@pytest.mark.parametrize(
    ("requests", "message"),
    [
        (guests(1) * 2, "vm-0.*more than one"),
        (
            [*guests(1), {"instance": "x", "flavor": {"vcpus": 0, "memory_mb": 1}}],
            r"requests\[x\].flavor.vcpus",
        ),
        (guests(1, 1, num_instances=600), "at most 1000 instances, not 1200"),
        (itertools.repeat(guests(1)[0]), "limit of 1000"),
        (7, "a path or a mapping"),
    ],
    ids=["twice", "malformed", "too large", "endless", "no list"],
)
def test_a_bad_gang_is_an_error(requests, message):
    with pytest.raises(InvalidRequest, match=message):
        Scheduler(hosts(4)).schedule_all(requests)


@pytest.mark.parametrize("sizes", [(1, 1, 3), (3, 3, 4)], ids=["in turn", "by the search"])
def test_each_request_has_its_own_grounds_in_its_decision(sizes):
    decisions = []
    Scheduler(hosts(6, 4, 2), on_decision=decisions.append).schedule_all(guests(*sizes))
    for decision in decisions:
        assert decision.hosts[0] in [scored.host for scored in decision.best]
    assert decisions[-1].tally[0].examples[0].reason.needed == sizes[-1]


def test_a_gang_that_preempts_says_what_was_short():
    decisions = []
    scheduler = Scheduler(hosts(8), on_decision=decisions.append)
    scheduler.schedule({**guests(8)[0], "instance": "spot", "preemptible": True})
    scheduler.schedule_all(guests(3, 4, priority=1, preempt=True))
    assert [decision.tally[0].examples[0].reason.needed for decision in decisions[1:]] == [3, 4]
