import json
from importlib.util import find_spec

import attrs
import pytest

from numasched import InvalidInput, MissingExtra, Scheduler, dump
from numasched.filters import ArrayFilter, Check, Filter
from numasched.model import Operation
from numasched.planning import RoomOutcome, apply_plan, make_room
from numasched.planning._make_room import solver as _solver
from numasched.prefilters import Prefilter
from numasched.testing import CONFIG, make_fleet, make_gpus, make_host, make_nic, make_request
from tests.command import run
from tests.planning.fleets import boot, guests_by_host, replay, scheduler_of, with_filters, with_stored_specs
from tests.planning.fleets import pinning_host as two_cells
from tests.planning.rooms import fits, occupied, pinned
from tests.shared import require

APART = {"name": "g", "policy": "anti-affinity"}
TOGETHER = {"name": "g", "policy": "affinity"}


def host(name, cpus, **keys):
    return two_cells(name, cpus, cells=1, **keys)


def moves(scheduler, request, **options):
    """The moves of a plan that is proven smallest, and that works."""
    room = make_room(scheduler, request, solver=False, **options)
    assert (room.outcome, room.proven_smallest) == (RoomOutcome.FOUND, True)
    assert fits(replay(scheduler, room.plan), request)
    return [(move.instance, move.destination) for move in room.plan.moves]


def why_impossible(scheduler, request, **options):
    room = make_room(scheduler, request, solver=False, **options)
    assert (room.outcome, room.plan, bool(room)) == (RoomOutcome.IMPOSSIBLE, None, False)
    return room.reason


def chain():
    """Only a can take 8 CPUs; its guest fits only on b, once b's guest has gone to c."""
    return occupied((host("a", 8), [4]), (host("b", 5), [2]), (host("c", 3), []))


def test_a_request_that_fits_needs_no_moves():
    room = make_room(chain(), pinned(4))
    assert (room.outcome, room.plan.moves, room.hosts, bool(room)) == (RoomOutcome.FITS, (), ("a",), True)


def test_one_large_guest_moves_rather_than_several_small_ones():
    scheduler = occupied((host("a", 8), [1, 1, 1, 3]), (host("b", 4), []))
    assert moves(scheduler, pinned(5)) == [("a4", "b")]


def test_a_guest_makes_way_for_another_guests_move_and_the_scheduler_is_left_alone():
    scheduler = chain()
    before = scheduler.fleet
    assert moves(scheduler, pinned(8)) == [("b1", "c"), ("a1", "b")]
    assert scheduler.fleet == before


def test_two_guests_cannot_swap_since_a_move_holds_both_ends():
    scheduler = occupied((host("a", 6), [4]), (host("b", 4), [3]))
    assert "no guest that can move fits" in why_impossible(scheduler, pinned(3))


def test_a_guest_changes_its_cell_by_leaving_and_coming_back():
    spread = occupied((two_cells("a", 4), [1, 1, 1, 1]), (host("b", 1), []))
    packing = Scheduler(spread.fleet, {"compute": {"packing_host_numa_cells_allocation_strategy": True}})
    (guest, away), (again, back), _ = moves(packing, pinned(4))
    assert (again, away, back) == (guest, "b", "a")


def test_the_guests_on_the_cell_of_the_device_are_the_ones_to_move():
    scheduler = occupied((two_cells("a", 4, devices=[make_nic(cell=1)]), [3, 3]), (host("b", 3), []))
    beside_nic = [h.instance for h in scheduler.fleet.host("a").allocations if h.cells[0].host_cell == 1]
    assert moves(scheduler, pinned(2, sriov="physnet0")) == [(beside_nic[0], "b")]


@pytest.mark.parametrize("migratable", [True, False])
def test_a_guest_with_a_passthrough_device_moves_only_if_the_device_can(migratable):
    gpu = [make_gpus(tags={"live_migratable": str(migratable).lower()})]
    guest = pinned(2, "gpu-user", extra_specs={"pci_passthrough:alias": "gpu:1"})
    scheduler = occupied((host("a", 4, devices=gpu), [guest]), (host("b", 2, devices=gpu), []), conf=CONFIG)
    if migratable:
        assert moves(scheduler, pinned(4)) == [("gpu-user", "b")]
    else:
        assert "even if every guest that can move had left" in why_impossible(scheduler, pinned(4))


def test_named_guests_stay():
    scheduler = occupied((host("a", 6), [2, 1, 1]), (host("b", 2), []))
    assert moves(scheduler, pinned(4)) == [("a1", "b")]
    assert sorted(moves(scheduler, pinned(4), immovable=["a1"])) == [("a2", "b"), ("a3", "b")]


def test_a_guest_whose_stored_request_is_invalid_stays():
    scheduler = occupied((host("a", 6), [2, 1, 1]), (host("b", 2), []))
    scheduler = with_stored_specs(scheduler, "a1", {"hw:cpu_policy": "dedicated", "hw:tpm_version": "3"})
    assert sorted(moves(scheduler, pinned(4))) == [("a2", "b"), ("a3", "b")]


def test_a_member_of_an_anti_affinity_group_does_not_join_another():
    first, second = pinned(2, "m1", server_group=APART), pinned(1, "m2", server_group=APART)
    scheduler = occupied((host("a", 4), [first]), (host("b", 3), [second]), (host("c", 1), []))
    assert moves(scheduler, pinned(4)) == [("m2", "c"), ("m1", "b")]


def test_the_requests_policy_holds_for_members_whose_own_is_unknown():
    members = [pinned(1, name, server_group={"name": "g"}) for name in ("m1", "m2")]
    scheduler = occupied((host("a", 2), members[:1]), (host("b", 2), members[1:]))
    why_impossible(scheduler, pinned(1, server_group=APART))


def test_members_of_an_affinity_group_are_not_parted_but_a_lone_one_leads_the_way():
    first, second = (pinned(1, name, server_group=TOGETHER) for name in ("m1", "m2"))
    others = (host("b", 1), []), (host("c", 1), [])
    why_impossible(occupied((host("a", 4), [first, second]), *others), pinned(4))
    scheduler = occupied((host("a", 2), [first]), (host("b", 4), []))
    assert moves(scheduler, pinned(3, server_group=TOGETHER)) == [("m1", "b")]


def test_a_hint_follows_the_guest_that_it_names():
    scheduler = occupied((host("a", 2), [1]), (host("b", 4), []), conf=with_filters("SameHostFilter"))
    assert moves(scheduler, pinned(3, scheduler_hints={"same_host": ["a1"]})) == [("a1", "b")]


def test_a_filter_that_knows_guests_by_name_is_asked_about_each():
    class KeepA1(Filter):
        def host_passes(self, host, request):
            return request.instance != "a1" or host.name == "a"

    scheduler = occupied((host("a", 5), [2, 2]), (host("b", 2), []), filters=[KeepA1()])
    assert moves(scheduler, pinned(3)) == [("a2", "b")]


def test_a_prefilter_that_knows_guests_by_name_is_asked_about_each():
    class KeepA1(Prefilter):
        def rewrite(self, request):
            return request.with_traits(["CUSTOM_HOME"]) if request.instance == "a1" else request

    home = host("a", 5, traits=["CUSTOM_HOME"])
    scheduler = occupied((home, [2, 2]), (host("b", 2), []), prefilters=[KeepA1()])
    assert moves(scheduler, pinned(3)) == [("a2", "b")]


def racks(**plugins):
    """Only a1 is large enough for four CPUs, and a member of the group is in its rack."""
    member = pinned(2, "member", server_group=APART)
    return occupied(
        (host("a1", 4, traits=["CUSTOM_RACK_A"]), []),
        (host("a2", 2, traits=["CUSTOM_RACK_A"]), [member]),
        (host("b1", 2, traits=["CUSTOM_RACK_B"]), []),
        **plugins,
    )


def test_a_member_leaves_another_host_for_a_filter_that_looks_at_the_whole_group():
    class OnePerRack(Filter):
        def host_passes(self, host, request):
            return all(name[0] != host.name[0] for name in request.group_hosts)

    assert moves(racks(filters=[OnePerRack()]), pinned(4, server_group=APART)) == [("member", "b1")]


def test_a_member_leaves_another_host_for_a_filter_that_reads_the_other_hosts_guests():
    class OnePerRack(ArrayFilter):
        def checks(self, fleet, request, candidates):
            taken = {
                host.name[0]
                for host in fleet.hosts
                if any(held.server_group and held.instance != request.instance for held in host.allocations)
            }
            yield Check("rack-taken", fleet.by_name({h.name: h.name[0] in taken for h in fleet.hosts}) == 0)

    assert moves(racks(filters=[OnePerRack()]), pinned(4, server_group=APART)) == [("member", "b1")]


def test_a_filter_sees_the_whole_fleet_with_the_moves_so_far():
    class TwoHostsInUse(ArrayFilter):
        """An empty host passes only while at most one other is in use."""

        def checks(self, fleet, request, candidates):
            used = fleet.by_name({host.name: len(host.allocations) for host in fleet.hosts}) > 0
            yield Check("empty-host", used | (used.sum() <= 1))

    pairs = (host("a", 8), [2]), (host("b", 2), []), (host("c", 5), [1])
    assert moves(occupied(*pairs), pinned(8)) == [("a1", "b")]
    assert moves(occupied(*pairs, filters=[TwoHostsInUse()]), pinned(8)) == [("a1", "c")]


def test_a_prefilter_that_looks_at_the_group_rules_out_a_proof():
    class OnePerRack(Prefilter):
        def rewrite(self, request):
            taken = [f"CUSTOM_RACK_{name[0].upper()}" for name in request.group_hosts]
            return request.with_traits(forbidden=taken)

    room = make_room(racks(prefilters=[OnePerRack()]), pinned(4, server_group=APART), solver=False)
    assert (room.outcome, room.lower_bound) == (RoomOutcome.NOT_FOUND, 1)
    assert "looks across hosts" in room.reason


def test_no_plan_has_a_move_that_a_filter_refuses_in_view_of_the_whole_fleet():
    class SpareTheLastEmptyHost(ArrayFilter):
        def checks(self, fleet, request, candidates):
            used = fleet.by_name({each.name: len(each.allocations) for each in fleet.hosts}) > 0
            yield Check("last-empty-host", used | (len(used) == 1) | ((~used).sum() > 1))

    scheduler = occupied((host("a", 5), [2, 1]), (host("b", 2), []), filters=[SpareTheLastEmptyHost()])
    assert make_room(scheduler, pinned(4), solver=False).outcome is RoomOutcome.NOT_FOUND


def test_a_refusal_that_no_amount_explains_is_mended_too():
    conf = with_filters("NumInstancesFilter", max_instances_per_host=2)
    scheduler = occupied((host("a", 8), [1, 1]), (host("b", 2), []), conf=conf)
    assert len(moves(scheduler, pinned(4))) == 1


def test_room_is_made_for_a_resize_without_moving_its_guest():
    scheduler = occupied((host("a", 2), [2]), (host("b", 4), [1]), (host("c", 1), []))
    assert moves(scheduler, attrs.evolve(pinned(4, "a1"), operation=Operation.RESIZE)) == [("b1", "c")]


def test_room_is_made_for_every_instance_of_a_batch():
    scheduler = occupied((host("a", 4), [1]), (host("b", 4), [1]), (host("c", 2), []))
    request = pinned(4, num_instances=2)
    room = make_room(scheduler, request)
    assert (len(room.plan.moves), sorted(room.hosts)) == (2, ["a", "b"])
    assert fits(replay(scheduler, room.plan), request)
    assert "the whole fleet has 8 free" in why_impossible(scheduler, pinned(4, num_instances=3))


@pytest.mark.parametrize("names", [{"instances": ["n-1", "n-2"]}, {"instance": "n", "num_instances": 2}])
def test_instances_of_a_batch_that_are_placed_already_need_no_room(names):
    scheduler = occupied((host("a", 4), [2]), (host("b", 4), [2]), (host("c", 4), [pinned(4, "n-1")]))
    assert len(moves(scheduler, make_request(4, 1024, pinned=True, **names))) == 1


def test_a_pinned_guest_that_was_never_reshaped_frees_shared_cpus_by_leaving():
    legacy = make_host("a", sockets=1, cores=4, threads=1, legacy=True, cpu_allocation_ratio=1.0)
    document = dump(occupied((legacy, [2]), (host("b", 2), [])).fleet)
    document["hosts"][0].update(cpu_dedicated_set="0-1", cpu_shared_set="2-3")
    assert moves(Scheduler(document), make_request(2, 512)) == [("a1", "b")]


def test_a_limit_that_is_reached_is_not_a_proof():
    room = make_room(chain(), pinned(8), max_moves=1, solver=False)
    assert (room.outcome, room.lower_bound) == (RoomOutcome.NOT_FOUND, 2)
    assert "limit of 1" in room.reason
    room = make_room(chain(), pinned(8), effort=1e-9, solver=False)
    assert (room.outcome, room.lower_bound) == (RoomOutcome.NOT_FOUND, 1)
    assert "effort" in room.reason


def test_the_solver_finds_what_the_other_searches_miss(monkeypatch):
    require(find_spec("ortools"), "OR-Tools")
    monkeypatch.setattr("numasched.planning._make_room.search._EXHAUSTIVE_STEPS", 1)
    scheduler = occupied((host("a", 22), [5, 5, 3, 3, 3, 3]), (host("b", 11), []), (host("c", 11), []))
    assert make_room(scheduler, pinned(22), solver=False).outcome is RoomOutcome.NOT_FOUND
    room = make_room(scheduler, pinned(22), solver=True)
    assert (len(room.plan.moves), room.proven_smallest) == (6, True)
    assert fits(replay(scheduler, room.plan), pinned(22))


def test_the_solver_proves_what_the_other_searches_leave_open(monkeypatch):
    require(find_spec("ortools"), "OR-Tools")
    monkeypatch.setattr("numasched.planning._make_room.search._EXHAUSTIVE_STEPS", 1)
    scheduler = occupied((host("a", 12), [4, 4, 4]), (host("b", 7), []), (host("c", 7), []))
    assert make_room(scheduler, pinned(12), solver=False).outcome is RoomOutcome.NOT_FOUND
    assert make_room(scheduler, pinned(12), solver=True).outcome is RoomOutcome.IMPOSSIBLE


def test_the_solver_is_optional_unless_it_is_asked_for(monkeypatch):
    monkeypatch.setattr(_solver, "is_installed", lambda: False)
    assert make_room(chain(), pinned(8))
    with pytest.raises(MissingExtra, match=r"numasched\[planning\]"):
        make_room(chain(), pinned(8), solver=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"immovable": ["a11"]}, "no guest has this name; did you mean a1"),
        ({"max_moves": -1}, "max_moves = -1"),
        ({"effort": 0}, "effort = 0"),
        ({"effort": float("nan")}, "effort = nan"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InvalidInput, match=message):
        make_room(chain(), pinned(8), **options)


def test_a_fleet_without_hosts_has_no_room():
    assert why_impossible(Scheduler(make_fleet([])), pinned(1)) == "the fleet has no hosts"


def test_progress_ends_complete():
    reports = []
    make_room(chain(), pinned(8), solver=False, progress=lambda *report: reports.append(report))
    assert reports == [(0, 2), (1, 2), (2, 2)]


def command(tmp_path, vcpus, *arguments):
    (tmp_path / "fleet.json").write_text(json.dumps(dump(chain().fleet)))
    (tmp_path / "vm.json").write_text(json.dumps(dump(pinned(vcpus))))
    files = ("--fleet", tmp_path / "fleet.json", "--request", tmp_path / "vm.json")
    return run("make-room", *files, "--no-solver", *arguments)


def test_the_commands_json_is_a_plan_that_can_be_applied(tmp_path):
    outcome = command(tmp_path, 8, "--format", "json")
    assert (outcome.status, outcome.json["outcome"], outcome.json["proven_smallest"]) == (0, "found", True)
    scheduler = chain()
    apply_plan(scheduler, outcome.json)
    assert guests_by_host(scheduler) == {"a": [], "b": ["a1"], "c": ["b1"]}


@pytest.mark.parametrize(
    ("vcpus", "arguments", "status", "text"),
    [
        (4, [], 0, "The request fits on a without any move."),
        (8, [], 0, "After 2 moves the request fits on a. No plan is smaller."),
        (8, ["--max-moves", 1], 1, "No plan was found"),
        (8, ["--immovable", "a1"], 1, "No live migrations can make room"),
    ],
)
def test_the_command_says_how_the_search_ended(tmp_path, vcpus, arguments, status, text):
    outcome = command(tmp_path, vcpus, *arguments)
    assert outcome.status == status
    assert outcome.out.startswith(text)


@pytest.mark.parametrize("pins", [False, True])
@pytest.mark.parametrize(
    ("others", "words"),
    [([], "VCPU, and the whole fleet has 9"), ([host("d", 2)], "PCPU or VCPU, and the whole fleet has 11")],
)
def test_free_totals_rule_out_a_batch_on_legacy_hosts(others, words, pins):
    shape = {"sockets": 1, "cores": 4, "threads": 1, "legacy": True, "cpu_allocation_ratio": 1.0}
    scheduler = scheduler_of(*[make_host(name, **shape) for name in "abc"], *others)
    for name in "abc":
        boot(scheduler, f"{name}1", name, 1)
    request = make_request(4, 512, pinned=pins, num_instances=3)
    assert why_impossible(scheduler, request) == f"it needs 12 {words} free"


def test_the_solver_leaves_a_guest_whose_stored_request_is_invalid():
    require(find_spec("ortools"), "OR-Tools")
    scheduler = occupied((host("a", 12), [4, 4, 4]), (host("b", 7), []), (host("c", 7), []))
    scheduler = with_stored_specs(scheduler, "a1", {"hw:cpu_policy": "x"})
    assert not make_room(scheduler, pinned(12), solver=True, effort=0.001)


def test_a_host_keeps_its_shared_providers_when_a_one_time_device_is_given_up():
    card = {"address": "0000:3b:00.0", "vendor_id": "10de", "product_id": "beef", "cell": 0}
    hosts = [make_host(name, devices=[{**card, "tags": {"one_time_use": "true"}}]) for name in "ab"]
    pool = {"name": "pool", "resources": {"CUSTOM_LICENCE": 4}, "hosts": ["a", "b"]}
    conf = {"pci": {"alias": ['{"name": "card", "vendor_id": "10de", "product_id": "beef"}']}}
    scheduler = Scheduler({**dump(make_fleet(hosts)), "shared_providers": [pool]}, conf)
    scheduler.schedule(pinned(12, "x", force_hosts=["a"], extra_specs={"pci_passthrough:alias": "card:1"}))
    scheduler.schedule(pinned(12, "y", force_hosts=["a"]))
    request = pinned(12, force_hosts=["a"], extra_specs={"resources:CUSTOM_LICENCE": 1})
    room = make_room(scheduler, request, operation="migrate", immovable=["y"])
    assert [move.instance for move in room.plan.moves] == ["x"]
