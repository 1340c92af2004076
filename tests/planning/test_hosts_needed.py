import attrs
import pytest

from numasched import InvalidFleet, InvalidRequest, Scheduler, dump
from numasched.planning import hosts_needed
from numasched.testing import CONFIG, make_fleet, make_gpus, make_host, make_request
from tests.command import run
from tests.planning.fleets import boot, flat_host, pinning_host, scheduler_of
from tests.shared import ROOT


def test_the_placements_hold_on_a_fleet_with_those_hosts():
    scheduler = scheduler_of(pinning_host("a", 16), pinning_host("b", 8))
    boot(scheduler, "old", "a", 5, pinned=True)
    demand = [(make_request(6, pinned=True), 40), (make_request(5, pinned=True), 70)]
    result = hosts_needed(scheduler, demand, like="a")
    assert result.count == result.lower_bound == 18
    new = [pinning_host(f"a-new-{number + 1}", 16) for number in range(result.count)]
    larger = Scheduler(make_fleet([*scheduler.fleet.hosts, *new]))
    for host, arrivals in result.placements.items():
        for kind in arrivals:
            larger.schedule(attrs.evolve(demand[kind][0], force_hosts=(host,)))
    assert sum(len(host.allocations) for host in larger.fleet.hosts) == 111


def test_guests_that_need_different_things_share_hosts():
    scheduler = scheduler_of(flat_host("a", 32, ram_allocation_ratio=1.0, reserved_host_memory_mb=0))
    result = hosts_needed(scheduler, [(make_request(7, 2048), 400), (make_request(1, 14336), 400)], like="a")
    assert result.count == result.lower_bound == 99


def test_devices_can_run_out_first():
    scheduler = scheduler_of(make_host("a", devices=[make_gpus(4)]))
    demand = [(make_request(1, 512, {"pci_passthrough:alias": f"gpu:{n}"}, conf=CONFIG), 8) for n in (1, 2)]
    result = hosts_needed(scheduler, demand, like="a")
    assert (result.count, result.lower_bound, result.runs_out) == (5, 5, "devices for gpu")


def test_a_new_host_is_in_the_aggregates_of_its_model_and_works():
    zone = {"name": "east", "hosts": ["a"], "metadata": {"availability_zone": "az1"}}
    scheduler = scheduler_of(
        flat_host("a", 8, enabled=False, up=False), flat_host("b", 64), aggregates=[zone]
    )
    demand = [(make_request(4, availability_zone="az1"), 5)]
    assert hosts_needed(scheduler, demand, like="a").count == 3
    refused = hosts_needed(scheduler, demand, like="b")
    assert (refused.count, "az1" in refused.reason) == (None, True)


@pytest.mark.parametrize(("policy", "count"), [("anti-affinity", 3), ("affinity", 1)])
def test_a_group_keeps_its_policy(policy, count):
    scheduler = scheduler_of(flat_host("a", 8))
    boot(scheduler, "old", "a")
    request = make_request(server_group={"name": "g", "policy": policy})
    assert hosts_needed(scheduler, [(request, 4)], like="a").count == count


def test_surviving_a_failure_takes_a_spare_for_the_largest_host():
    scheduler = scheduler_of(flat_host("small", 4), flat_host("large", 8))
    plain, safe = [
        hosts_needed(scheduler, [(make_request(), 8)], like="small", survive_failure=f) for f in (0, 1)
    ]
    assert (plain.count, safe.count, safe.lower_bound, safe.failures) == (1, 3, 2, ())


def test_a_failure_that_no_such_host_absorbs_is_named():
    scheduler = scheduler_of(flat_host("small", 4), flat_host("large", 8))
    boot(scheduler, "huge", "large", 8)
    result = hosts_needed(scheduler, [], like="small", survive_failure=True)
    assert (result.count, [guest.instance for guest in result.failures[0].stuck]) == (0, ["huge"])


@pytest.mark.parametrize(
    ("demand", "like", "error", "words"),
    [
        ([(make_request(), 1)], "b", InvalidFleet, "'b'"),
        ([(make_request(), -1)], "a", InvalidRequest, r"demand\[0\]"),
        ([make_request()], "a", InvalidRequest, "must be a pair"),
        ([(make_request(), 10**9)], "a", InvalidRequest, "limit of 100000"),
    ],
)
def test_bad_arguments_are_refused(demand, like, error, words):
    with pytest.raises(error, match=words):
        hosts_needed(scheduler_of(flat_host("a", 8)), demand, like=like)


def test_the_command_prints_what_the_call_returns():
    fleet, request = ROOT / "examples/fleet.yaml", ROOT / "examples/request.yaml"
    printed = run("hosts-needed", f"{request}=9", "--like", "nfv-1", "--fleet", fleet, "--format", "json")
    assert printed.json == dump(hosts_needed(Scheduler(fleet), [(request, 9)], like="nfv-1"))
    assert run("hosts-needed", request, "--like", "nfv-1", "--fleet", fleet).status == 2


def test_a_failure_that_more_hosts_would_not_help_names_what_else_is_in_the_way():
    pool = {"name": "ceph", "resources": {"DISK_GB": 10}, "hosts": ["a"]}
    scheduler = Scheduler(make_fleet(flat_host("a", 8), shared_providers=[pool]))
    request = {"flavor": {"vcpus": 8, "memory_mb": 1024, "root_gb": 10}}
    (failure,) = hosts_needed(scheduler, [(request, 1)], like="a", survive_failure=True).failures
    assert "DISK_GB" in str(failure.stuck[0].reason)
