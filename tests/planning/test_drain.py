import attrs
import pytest

from numasched import InvalidConfig, InvalidFleet, InvalidRequest, Scheduler
from numasched.filters import Filter
from numasched.planning import drain, unabsorbed_failures
from numasched.planning._drain import drain as _drain
from numasched.testing import DEVICE_PROFILES, make_fpga, make_gpus, make_host, make_nic
from tests.command import run
from tests.planning.fleets import (
    boot,
    flat_host,
    guests_by_host,
    pinning_host,
    replay,
    scheduler_of,
    with_filters,
    with_stored_specs,
)
from tests.shared import ROOT

FLEET = ROOT / "examples/fleet.yaml"
APART = {"name": "g", "policy": "anti-affinity"}
TOGETHER = {"name": "g", "policy": "affinity"}


def with_guests(sizes, *others, pinned=False, **keys):
    source = pinning_host("source", sum(sizes), cells=1) if pinned else flat_host("source", sum(sizes))
    scheduler = scheduler_of(source, *others, **keys)
    for number, size in enumerate(sizes):
        boot(scheduler, f"vm{number}", "source", size, pinned=pinned)
    return scheduler


def codes(result):
    return {each.instance: each.reason.code for each in result.stuck}


def assert_empties(scheduler, hosts, **plugins):
    before = scheduler.fleet
    result = drain(scheduler, hosts)
    assert scheduler.fleet == before
    assert (result.outcome, result.stuck) == ("possible", ())
    after = guests_by_host(replay(scheduler, result.plan, **plugins))
    assert not any(after[name] for name in result.hosts)
    return after


def test_guests_go_where_the_weighers_would_send_them():
    after = assert_empties(with_guests([2, 2], flat_host("a", 8), flat_host("b", 8)), "source")
    assert len(after["a"]) == len(after["b"]) == 1


def test_an_empty_host_needs_no_move():
    assert drain(scheduler_of(flat_host("a", 8)), "a").plan.moves == ()


def test_a_packing_that_largest_first_misses_is_found():
    scheduler = with_guests([5, 4, 3, 3, 3, 2], flat_host("a", 10), flat_host("b", 10))
    assert_empties(scheduler, "source")
    assert unabsorbed_failures(scheduler, "source") == ()


def test_guests_arrive_in_the_order_that_lets_all_fit():
    # Largest first, the 4 and the first 3 take a cell each, and the second 3 then fits on neither.
    host = make_host("a", sockets=2, cores=6, threads=1, cpu_dedicated_set="0-9")
    assert_empties(with_guests([4, 3, 3], host, pinned=True), "source")


def test_drained_hosts_take_no_guests_from_each_other():
    scheduler = with_guests([2], flat_host("a", 64), flat_host("b", 4))
    boot(scheduler, "other", "a")
    assert assert_empties(scheduler, ["source", "a"])["b"] == ["other", "vm0"]


@pytest.mark.parametrize(
    ("sizes", "hosts", "code"),
    [
        ([9, 1], [8, 8], "no-destination"),
        ([4, 4, 4], [5, 5], "too-little-room"),
        ([4] * 41, [11] * 20, "room-too-scattered"),
        ([6, 6, 3], [8, 8], "no-arrangement"),
    ],
)
def test_what_is_impossible_is_proven(sizes, hosts, code):
    scheduler = with_guests(sizes, *[flat_host(f"h{n}", vcpus) for n, vcpus in enumerate(hosts)])
    result = drain(scheduler, "source")
    assert (result.outcome, set(codes(result).values())) == ("impossible", {code})
    assert guests_by_host(replay(scheduler, result.plan))["source"] == sorted(codes(result))


def test_cells_can_make_it_impossible_where_totals_would_do():
    result = drain(with_guests([6, 6, 3], pinning_host("a", 8), pinned=True), "source")
    assert (result.outcome, codes(result)) == ("impossible", {"vm2": "no-arrangement"})


def test_guests_that_all_need_the_cell_of_the_nic_are_proven_not_to_fit():
    scheduler = scheduler_of(
        *[pinning_host(name, cpus, devices=[make_nic()]) for name, cpus in (("a", 8), ("b", 4))]
    )
    for instance in ("vm0", "vm1"):
        boot(scheduler, instance, "a", 3, pinned=True, sriov="physnet0")
    assert drain(scheduler, "a").outcome == "impossible"


def test_the_one_order_in_several_that_fills_both_cells_is_found():
    assert_empties(with_guests([3, 3, 2, 2, 2], pinning_host("a", 6), pinned=True), "source")


class OneGuestOnly(Filter):
    def host_passes(self, host, request):
        return not host.allocations


def test_a_refusal_that_might_depend_on_the_order_proves_nothing():
    scheduler = with_guests([2, 2], flat_host("a", 8), filters=[OneGuestOnly()])
    assert drain(scheduler, "source").outcome == "not-found"
    limited = with_filters("NumInstancesFilter", max_instances_per_host=1)
    assert drain(Scheduler(scheduler.fleet, limited), "source").outcome == "impossible"


class CountingOneGuestOnly(OneGuestOnly):
    local = True
    reads_usage = "counts"


class Subclass(CountingOneGuestOnly):
    pass


class NotLocal(OneGuestOnly):
    reads_usage = "counts"


class Scoped(CountingOneGuestOnly):
    reads_usage = "counts"

    def scopes(self, request):
        return ["racks"]


@pytest.mark.parametrize(
    ("plugin", "outcome"),
    [
        (CountingOneGuestOnly, "impossible"),
        (Subclass, "not-found"),
        (NotLocal, "not-found"),
        (Scoped, "not-found"),
    ],
)
def test_only_a_local_filter_that_itself_declares_counts_gives_a_proof(plugin, outcome):
    scheduler = with_guests([2, 2], flat_host("a", 8), filters=[plugin()])
    assert drain(scheduler, "source").outcome == outcome


def test_a_guest_may_join_an_affinity_group_that_has_a_member_elsewhere():
    scheduler = scheduler_of(flat_host("source", 4), flat_host("a", 6), flat_host("b", 64))
    for instance, name in (("m1", "source"), ("m2", "source"), ("m3", "a")):
        boot(scheduler, instance, name, server_group=TOGETHER)
    assert unabsorbed_failures(scheduler, "source") == ()


def test_a_search_that_is_cut_short_proves_nothing(monkeypatch):
    monkeypatch.setattr(_drain, "_STEPS_FOR_A_DRAIN", 2)
    result = drain(with_guests([6, 6, 3], flat_host("a", 8), flat_host("b", 8)), "source")
    assert (result.outcome, codes(result)) == ("not-found", {"vm2": "none-found"})


def test_an_anti_affinity_group_stays_apart():
    scheduler = scheduler_of(*[flat_host(name, 8) for name in "abcd"])
    for host in "abc":
        boot(scheduler, f"vm-{host}", host, server_group=APART)
    assert assert_empties(scheduler, "a")["d"] == ["vm-a"]
    assert drain(scheduler, ["a", "b"]).outcome == "impossible"


def test_an_affinity_group_is_held_only_by_a_member_that_must_stay():
    scheduler = scheduler_of(flat_host("a", 8), flat_host("b", 8))
    boot(scheduler, "first", "a", server_group=TOGETHER)
    assert_empties(scheduler, "a")
    boot(scheduler, "second", "a", server_group=TOGETHER)
    assert assert_empties(scheduler, "a")["b"] == ["first", "second"]
    result = drain(scheduler, "a", immovable=["second"])
    assert result.outcome == "impossible"
    assert codes(result) == {"first": "held-by-affinity", "second": "named-immovable"}


def test_hints_about_other_guests_hold_after_those_have_moved():
    conf = with_filters("SameHostFilter", "DifferentHostFilter")
    scheduler = scheduler_of(flat_host("source", 16), flat_host("a", 64), flat_host("b", 8), conf=conf)
    boot(scheduler, "leader", "source", 2)
    boot(scheduler, "friend", "source", 4, scheduler_hints={"same_host": ["leader"]})
    boot(scheduler, "rival", "source", 1, scheduler_hints={"different_host": ["leader"]})
    after = assert_empties(scheduler, "source")
    assert (after["a"], after["b"]) == (["friend", "leader"], ["rival"])
    assert unabsorbed_failures(scheduler, "source") == ()


class NotOnA(Filter):
    def host_passes(self, host, request):
        return host.name != "a"


def test_a_custom_filter_counts():
    scheduler = with_guests([2], flat_host("a", 64), flat_host("b", 2), filters=[NotOnA()])
    assert assert_empties(scheduler, "source", filters=[NotOnA()])["b"] == ["vm0"]


def _port(vnic_type):
    return {"ports": [{"vnic_type": vnic_type, "physnet": "physnet0"}]}


GPU = {"extra_specs": {"pci_passthrough:alias": "gpu:1"}}
TPM = {"hw:tpm_version": "2.0"}
TPM_TRAITS = [
    f"COMPUTE_SECURITY_TPM_{end}" for end in ("2_0", "TIS", "SECRET_SECURITY_USER", "SECRET_SECURITY_HOST")
]


@pytest.mark.parametrize(
    ("card", "asks", "code"),
    [
        (make_gpus(), GPU, "device-not-migratable"),
        (make_gpus(tags={"live_migratable": "true"}), GPU, None),
        (make_gpus(), {"extra_specs": {"accel:device_profile": "one-gpu"}}, "accelerator-not-migratable"),
        (make_fpga({"A": 2}), {"extra_specs": {"accel:functions": "A"}}, "accelerator-not-migratable"),
        (make_nic(), _port("direct"), None),
        (make_nic(), _port("direct-physical"), None),
        (make_nic(), {"extra_specs": {"pci_passthrough:alias": "vf:1"}}, "device-not-migratable"),
        (make_nic(), {"extra_specs": TPM}, "feature-not-migratable"),
        (make_nic(), {"extra_specs": {**TPM, "hw:tpm_secret_security": "host"}}, None),
    ],
)
def test_some_devices_rule_out_live_migration_but_not_a_cold_one(card, asks, code):
    hosts = [make_host(name, devices=[card], traits=TPM_TRAITS) for name in "ab"]
    scheduler = scheduler_of(*hosts, device_profiles=DEVICE_PROFILES)
    boot(scheduler, "vm", "a", **asks)
    assert codes(drain(scheduler, "a")) == ({"vm": code} if code else {})
    assert drain(scheduler, "a", operation="migrate").plan.moves[0].operation == "migrate"
    lost = [stuck.reason.code for failure in unabsorbed_failures(scheduler) for stuck in failure.stuck]
    assert lost == ["vtpm-not-rebuildable"] * ("hw:tpm_version" in asks.get("extra_specs", ()))


def test_named_marked_and_moving_guests_stay_and_the_rest_leave():
    marked = {"instance": "marked", "resources": {"VCPU": 1, "MEMORY_MB": 1}, "metadata": {"movable": False}}
    scheduler = scheduler_of(flat_host("a", 16, allocations=[marked]), flat_host("b", 16))
    for instance in ("named", "moving", "free"):
        boot(scheduler, instance, "a")
    scheduler.schedule({"instance": "moving", "operation": "migrate"})
    result = drain(scheduler, "a", immovable=["named"])
    assert codes(result) == {
        "marked": "marked-immovable",
        "moving": "already-moving",
        "named": "named-immovable",
    }
    assert (result.outcome, [move.instance for move in result.plan.moves]) == ("impossible", ["free"])
    assert unabsorbed_failures(scheduler) == ()


def test_a_host_that_is_down_can_only_be_evacuated():
    fleet = with_guests([2], flat_host("a", 8)).fleet
    hosts = tuple(attrs.evolve(host, up=host.name != "source") for host in fleet.hosts)
    scheduler = Scheduler(attrs.evolve(fleet, hosts=hosts))
    assert codes(drain(scheduler, "source")) == {"vm0": "source-down"}
    assert drain(scheduler, "source", operation="evacuate").outcome == "possible"


@pytest.mark.parametrize("operation", ["live-migrate", "migrate"])
def test_a_missing_alias_is_an_error_of_the_configuration(operation):
    scheduler = scheduler_of(*[make_host(name, devices=[make_gpus()]) for name in "ab"])
    boot(scheduler, "vm", "a", **GPU)
    with pytest.raises(InvalidConfig, match=r"alias = 'gpu'.*guest vm.*--config-file"):
        drain(Scheduler(scheduler.fleet), "a", operation=operation)


@pytest.mark.parametrize(
    "specs", [{"hw:cpu_policy": "x"}, {"hw:tpm_version": "3"}, {"hw:locked_memory": "1"}]
)
def test_a_guest_whose_stored_request_is_invalid_holds_back_no_other(specs):
    answer = drain(with_stored_specs(with_guests([2, 2], flat_host("a", 8)), "vm0", specs), "source")
    assert codes(answer) == {"vm0": "invalid-move"}
    assert [move.instance for move in answer.plan.moves] == ["vm1"]


def test_imported_guests_keep_their_pins_pages_and_port():
    after = replay(Scheduler(FLEET), drain(Scheduler(FLEET), "nfv-1").plan)
    (router,) = [held for held in after.fleet.host("nfv-2").allocations if held.instance == "router-1"]
    assert (len(router.cells[0].pins), router.cells[0].page_size_kb, len(router.devices)) == (4, 1048576, 1)


def test_slips_in_names_are_refused():
    scheduler = with_guests([2], flat_host("a", 8))
    with pytest.raises(InvalidFleet, match="did you mean source"):
        drain(scheduler, "sourse")
    with pytest.raises(InvalidFleet, match="did you mean source"):
        unabsorbed_failures(scheduler, ["sourse"])
    with pytest.raises(InvalidFleet, match="did you mean vm0"):
        drain(scheduler, "source", immovable=["vm-0"])
    with pytest.raises(InvalidRequest, match="live-migrate, migrate, evacuate"):
        drain(scheduler, "source", operation="resize")


def test_each_failure_is_tried_alone():
    scheduler = scheduler_of(flat_host("a", 8), flat_host("b", 4), flat_host("c", 4))
    boot(scheduler, "large", "a", 5)
    for host in "bc":
        boot(scheduler, f"vm-{host}", host, 3)
    calls = []
    (failure,) = unabsorbed_failures(scheduler, progress=lambda *call: calls.append(call))
    assert (failure.host, failure.outcome, codes(failure)) == ("a", "impossible", {"large": "no-destination"})
    assert calls == [(1, 3), (2, 3), (3, 3)]


@pytest.mark.parametrize(("spare", "stuck"), [(3, []), (2, ["vm"])])
def test_a_guest_that_is_being_resized_in_place_is_lost_with_its_host(spare, stuck):
    conf = {"DEFAULT": {"allow_resize_to_same_host": True}}
    scheduler = scheduler_of(flat_host("a", 8), flat_host("b", spare), conf=conf)
    boot(scheduler, "vm", "a", 2)
    boot(scheduler, "vm", "a", 3, operation="resize")
    assert [each.instance for failure in unabsorbed_failures(scheduler) for each in failure.stuck] == stuck


def test_the_command_exits_by_the_answer():
    assert run("drain", "nfv-1", "--fleet", FLEET, "--format", "json").json["outcome"] == "possible"
    stuck = run("drain", "nfv-1", "nfv-2", "--fleet", FLEET)
    assert (stuck.status, stuck.out.splitlines()[0]) == (1, "nfv-1, nfv-2 cannot be emptied.")
    assert run("drain", "--failures", "--fleet", FLEET, "nfv-1").status == 0
    assert run("drain", "--fleet", FLEET).status == 2
    assert run("drain", "--failures", "--immovable", "db-1", "--fleet", FLEET).status == 2


def test_guests_that_all_need_the_cell_of_one_accelerator_are_proven_not_to_fit():
    source = pinning_host("source", 8, cells=1, devices=[make_fpga({"A": 4})])
    scheduler = scheduler_of(source, pinning_host("a", 4, devices=[make_fpga({"A": 4})]))
    for instance in ("vm0", "vm1"):
        boot(scheduler, instance, "source", 3, extra_specs={"accel:functions.0": "A"}, pinned=True)
    assert drain(scheduler, "source", operation="migrate").outcome == "impossible"
