import json
import subprocess
import sys
import threading
from datetime import timedelta

import attrs
import pytest

from numasched import InvalidRequest, NoValidHost, Scheduler, dump, load_fleet, open_store
from numasched.operations import Agent
from numasched.planning import capacity, drain, load_trace, simulate, unabsorbed_failures, uniform_fleet
from numasched.testing import CONFIG, assert_valid_allocation, assert_valid_preemption, make_fleet, make_fpga
from tests.preemption.support import cloud, findings, guest, held, host, outcome, pins, spot, urgent

POOL = {"name": "ceph", "resources": {"DISK_GB": 10}, "hosts": ["a", "b"]}


def across_hosts():
    """``new`` on b waits for ``s`` on a, which has all of a shared pool."""
    scheduler = cloud([host("a", 2), host("b")], spot("s", 2, on="a", root_gb=10), shared_providers=[POOL])
    assert outcome(scheduler.schedule(urgent(root_gb=10))) == [("b", "s")]
    return scheduler


@pytest.mark.parametrize("first", ["s", "new"])
def test_nobody_gets_what_either_side_holds_but_the_rest_is_free(first):
    scheduler = cloud([host("a")], spot("s"))
    (selection,) = scheduler.schedule(urgent(cpus=6))
    taken = pins(selection.allocation) | pins(held(scheduler, "s"))
    assert len(taken) == 6
    assert not scheduler.rank(guest("third", 3))
    assert pins(scheduler.schedule(guest("third", 2))[0].allocation).isdisjoint(taken)
    scheduler.release(first)
    assert bool(scheduler.rank(guest("fourth", 2))) == (first == "new")
    assert findings(scheduler) == []


def test_a_victim_released_early_leaves_its_share_to_the_claim():
    scheduler = cloud([host("a")], spot("s1"), spot("s2"))
    scheduler.schedule(urgent(cpus=8))
    scheduler.release("s1")
    assert held(scheduler, "new").waits_for == ("s2",)
    assert not scheduler.rank(guest("third", 1))


def test_a_second_preemptor_needs_no_more_victims_and_takes_other_ones():
    scheduler = cloud([host("a")], spot("s1"), spot("s2"))
    assert [scheduler.schedule(urgent(name, preemptible=True))[0].victims for name in "xy"] == [
        ("s1",),
        ("s2",),
    ]
    with pytest.raises(NoValidHost, match="part of another preemption"):
        scheduler.schedule(urgent("z", priority=99))


def test_the_agent_waits_until_the_last_victim_is_released_even_if_its_name_returns():
    scheduler = cloud([host("a"), host("b", 4)], spot("s1", on="a"), spot("s2", on="a"))
    request, agent = urgent(cpus=8), Agent(scheduler.store, "a", CONFIG)
    assert not agent.claim(request) and not scheduler.store.find("new")
    scheduler.schedule(request)
    for victim in ("s1", "s2"):
        assert agent.fetch("new") is None and agent.claim(request).code == "waiting-for-victims"
        assert agent.fetch(victim)
        scheduler.release(victim)
    scheduler.schedule(spot("s1"))
    assert agent.fetch("new") == agent.claim(request) == held(scheduler, "new")


def test_releasing_the_claim_calls_it_off():
    scheduler = across_hosts()
    assert held(scheduler, "s").preempted_by == ("new",)
    scheduler.release("new")
    assert held(scheduler, "s").preempted_by == ()
    assert outcome(scheduler.schedule(urgent("other", root_gb=10))) == [("b", "s")]


@pytest.mark.parametrize("by_hand", [False, True])
def test_it_survives_export_and_load(by_hand):
    document = json.loads(json.dumps(dump(across_hosts().fleet)))
    if by_hand:
        del document["hosts"][0]["allocations"][0]["preempted_by"]
    scheduler = Scheduler(load_fleet(document), CONFIG)
    with pytest.raises(NoValidHost):
        scheduler.schedule(urgent("other", root_gb=10))
    scheduler.release("s")
    assert held(scheduler, "new").waits_for == ()


def test_it_survives_a_killed_process(tmp_path):
    url = f"sqlite:///{tmp_path}/store.db"
    with open_store(url) as store:
        store.import_fleet(cloud([host("a", 4)], spot("s")).fleet)
        program = (
            "import json, os, sys, numasched;"
            "numasched.Scheduler(numasched.open_store(sys.argv[1])).schedule(json.loads(sys.argv[2]));"
            "os.kill(os.getpid(), 9)"
        )
        assert (
            subprocess.run([sys.executable, "-c", program, url, json.dumps(dump(urgent()))]).returncode == -9
        )
        scheduler = Scheduler(store)
        assert outcome(scheduler.schedule(urgent())) == [("a", "s")]
        scheduler.release("s")
        assert Agent(store, "a").fetch("new")


def test_racing_preemptors_never_count_on_one_victim(tmp_path):
    url, placed = f"sqlite:///{tmp_path}/store.db", []
    with open_store(url) as store:
        store.import_fleet(cloud([host("a"), host("b")], *[spot(f"s{n}", 2) for n in range(8)]).fleet)

    def preempt(prefix):
        with open_store(url) as own:
            scheduler = Scheduler(own)
            placed.extend(scheduler.schedule(urgent(f"{prefix}{n}", 2))[0].victims for n in range(2))

    threads = [threading.Thread(target=preempt, args=[prefix]) for prefix in "wxyz"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(placed) == [(f"s{n}",) for n in range(8)]


@pytest.mark.parametrize("instance", ["s", "new"])
def test_neither_side_can_start_a_move(instance):
    scheduler = across_hosts()
    with pytest.raises(InvalidRequest, match="preempted"):
        scheduler.schedule({"instance": instance, "operation": "migrate"})
    (stuck,) = drain(scheduler, [scheduler.store.find(instance)[0][0]]).stuck
    assert stuck.reason.code == {"s": "preempted", "new": "waiting-for-victims"}[instance]


def test_a_move_keeps_its_priority_can_preempt_and_is_called_off_by_a_revert():
    scheduler = cloud([host("a", 4), host("b", 4)], guest("vm", 4, 5, "a"), spot("s", on="b"))
    move = {"instance": "vm", "operation": "migrate", "preempt": True}
    assert outcome(scheduler.schedule(move)) == outcome(scheduler.schedule(move)) == [("b", "s")]
    assert held(scheduler, "vm").priority == 5
    assert Agent(scheduler.store, "a").fetch("vm") and not Agent(scheduler.store, "b").fetch("vm")
    scheduler.revert("vm")
    assert scheduler.explain(urgent()).victims == ("s",)


def test_an_imported_guest_keeps_its_priority_through_a_move():
    imported = {
        "instance": "s",
        "resources": {"VCPU": 1, "MEMORY_MB": 512},
        "priority": -3,
        "preemptible": True,
    }
    scheduler = cloud([host("a", shared_cores=2, allocations=[imported]), host("b", shared_cores=2)])
    moved = scheduler.schedule({"instance": "s", "operation": "migrate"})[0].allocation
    assert (moved.priority, moved.preemptible) == (-3, True)


@pytest.mark.parametrize("ending", ["confirm", "revert"])
def test_a_victim_in_the_middle_of_a_move_is_waited_for_at_either_end(ending):
    scheduler = cloud(
        [host("a", 4), host("b", 4)], spot("s", on="a"), {"instance": "s", "operation": "migrate"}
    )
    assert scheduler.schedule(urgent())[0].victims == ("s",)
    getattr(scheduler, ending)("s")
    assert held(scheduler, "new").waits_for == ("s",)
    scheduler.release("s")
    assert held(scheduler, "new").waits_for == ()


@pytest.mark.parametrize("in_place", [False, True])
def test_a_move_is_confirmed_only_once_its_victims_are_gone(in_place):
    hosts = [host("a", 6 if in_place else 2), host("b", 2 if in_place else 6)]
    scheduler = cloud(hosts, guest("vm", 2, on="a"), spot("s", 4))
    resize = urgent("vm", operation="resize", in_place=in_place, request_id="r")
    assert scheduler.schedule(resize)[0].victims == ("s",)
    before = scheduler.fleet
    with pytest.raises(InvalidRequest, match="before its victims are released; release s"):
        scheduler.confirm("vm")
    assert not scheduler.confirm("vm", request_id="stale")
    assert unabsorbed_failures(scheduler)  # the N+1 check copes with the open move
    assert scheduler.fleet == before
    assert scheduler.release("s") and scheduler.confirm("vm", request_id="r")


def test_a_function_is_programmed_only_once_its_region_is_free():
    fpga = make_fpga(regions=1, functions={"gzip": 2, "regex": 2})
    scheduler = cloud([host("a", devices=[fpga])], spot("s", 1, specs={"accel:functions": "gzip"}))
    (selection,) = scheduler.schedule(urgent(cpus=1, specs={"accel:functions": "regex"}))
    assert selection.reconfigurations[0].replaces == ("gzip",)
    assert load_fleet(dump(scheduler.fleet)).hosts[0].devices[0].configured == ("gzip",)
    scheduler.release("s")
    assert scheduler.fleet.hosts[0].devices[0].configured == ("regex",)


def test_the_audit_reports_a_long_wait_and_a_real_clash():
    scheduler = cloud([host("a", 4)], spot("s"), urgent())
    assert findings(scheduler) == []
    assert findings(scheduler, grace=timedelta(0)) == ["waiting"]
    (full,) = scheduler.fleet.hosts
    intruder = attrs.evolve(held(scheduler, "s"), instance="intruder")
    with pytest.warns(match="given out twice"):
        make_fleet(attrs.evolve(full, allocations=(*full.allocations, intruder)))


def test_capacity_counts_only_free_room():
    assert capacity(cloud([host("a")], spot("s")), urgent()).total == 1


def test_the_test_kit_judges_victims_and_the_guests_beside_them():
    scheduler = cloud([host("a")], spot("s"), guest("fixed"))
    before, (selection,) = scheduler.fleet, scheduler.schedule(urgent())
    assert_valid_preemption(before, urgent(), selection)
    with pytest.raises(AssertionError, match="priority-too-high"):
        assert_valid_preemption(before, urgent(priority=0), selection)
    with pytest.raises(AssertionError, match="already-preempted"):
        assert_valid_preemption(scheduler.fleet, urgent(), selection)
    with pytest.raises(AssertionError, match="is not valid"):
        assert_valid_allocation(before.hosts[0], urgent(), attrs.evolve(selection.allocation, waits_for=()))


def test_a_simulation_reads_priorities_and_counts_the_preempted(tmp_path):
    trace = tmp_path / "trace.csv"
    rows = ["0,4,1024,-1,", "1,4,1024,0,no", "2,4,1024,-1,", "3,4,1024,5,", "4,4,1024,5,"]
    trace.write_text("\n".join(["arrival,vcpus,memory_mb,priority,preemptible", *rows]))
    result = simulate(Scheduler(uniform_fleet(1, cells=1, cpus=8)), load_trace(trace))
    assert (result.preempted, result.refused) == (1, 2)


def test_a_scheduler_survives_the_removal_of_a_host_on_which_it_last_saw_a_waiting_claim():
    scheduler = cloud([host("a"), host("b", 2)], spot("s", 8))
    scheduler.schedule(urgent())
    other = Scheduler(scheduler.store, CONFIG)
    scheduler.release("s")
    scheduler.release("new")
    scheduler.store.remove_host("a")
    assert [ranked.host for ranked in other.rank(guest("next", 1))] == ["b"]
