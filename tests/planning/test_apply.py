import json
import shlex
import sys

import attrs
import pytest

from numasched import InvalidInput, Scheduler, dump, open_store
from numasched.filters import Filter
from numasched.model import Operation, Request
from numasched.planning import Move, Plan, apply_plan, drain, load_plan
from numasched.planning._plan import make_move
from numasched.scheduler._internal import dry_run
from numasched.testing import make_fleet, make_host, make_request
from tests.command import run
from tests.planning.fleets import boot, guests_by_host, pinning_host, scheduler_of

EMPTIED = {"source": [], "a": ["vm0"], "b": ["vm1"], "c": ["vm2"]}


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/fleet.db"


@pytest.fixture
def scheduler(url):
    with open_store(url) as store:
        store.import_fleet(make_fleet([pinning_host("source", 8), *[pinning_host(n, 4, 1) for n in "abc"]]))
        scheduler = Scheduler(store)
        for number in range(3):
            boot(scheduler, f"vm{number}", "source", 3, pinned=True)
        yield scheduler


@pytest.fixture
def plan(scheduler):
    return drain(scheduler, "source").plan


def test_the_hook_runs_while_both_ends_are_held(scheduler, plan):
    seen = []

    def migrate(move, selection):
        held = guests_by_host(scheduler)
        assert move.instance in held[move.source] and move.instance in held[move.destination]
        seen.append((move, selection.host, len(selection.allocation.cells[0].pins)))

    result = apply_plan(scheduler, plan, migrate=migrate)
    assert (result.outcome, result.made, result.remaining) == ("done", plan.moves, ())
    assert seen == [(move, move.destination, 3) for move in plan.moves]
    assert guests_by_host(scheduler) == EMPTIED


def test_it_goes_on_from_where_it_paused(scheduler, plan):
    assert apply_plan(scheduler, plan, steps=1).outcome == "paused"
    second = apply_plan(scheduler, plan)
    assert (second.outcome, second.earlier, second.made) == ("done", plan.moves[:1], plan.moves[1:])
    again = apply_plan(scheduler, plan)
    assert (again.outcome, again.earlier, again.made) == ("done", plan.moves, ())


def test_a_failed_migration_is_reverted_and_can_be_retried(scheduler, plan, caplog):
    def migrate(move, selection):
        if move.instance == "vm1":
            raise TimeoutError("it did not converge")

    result = apply_plan(scheduler, plan, migrate=migrate)
    assert (result.outcome, result.made, result.stopped_at) == ("failed", plan.moves[:1], plan.moves[1])
    assert str(result.reason) == "the migration failed: it did not converge"
    assert "TimeoutError" in caplog.text
    assert guests_by_host(scheduler) == {"source": ["vm1", "vm2"], "a": ["vm0"], "b": [], "c": []}
    assert apply_plan(scheduler, plan).outcome == "done"


def test_an_interrupted_move_keeps_its_claim_and_is_finished_later(scheduler, plan):
    def interrupted(move, selection):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        apply_plan(scheduler, plan, migrate=interrupted)
    assert guests_by_host(scheduler)["a"] == ["vm0"] and "vm0" in guests_by_host(scheduler)["source"]
    calls = []
    apply_plan(Scheduler(scheduler.store), plan, migrate=lambda move, selection: calls.append(move))
    assert (tuple(calls), guests_by_host(scheduler)) == (plan.moves, EMPTIED)


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda s: boot(s, "new", "c", 1, pinned=True), "hosts-changed"),
        (lambda s: boot(s, "new", "source", 1, pinned=True), "hosts-changed"),
        (lambda s: s.release("vm0"), "instance-gone"),
        (lambda s: s.store.disable_host("c"), "move-refused"),
        (lambda s: s.store.remove_host("c"), "move-refused"),
        (
            lambda s: s.schedule({"instance": "vm0", "operation": "migrate", "force_hosts": ["b"]}),
            "already-moving",
        ),
    ],
)
def test_no_move_is_made_if_any_step_no_longer_holds(scheduler, plan, change, code):
    change(scheduler)
    before = scheduler.fleet
    result = apply_plan(scheduler, plan)
    assert (result.outcome, result.reason.code, result.remaining) == ("changed", code, plan.moves)
    assert scheduler.fleet == before


def test_a_change_on_the_way_stops_it_between_moves(scheduler, plan):
    result = apply_plan(scheduler, plan, migrate=lambda *_: boot(scheduler, "new", "b", 1, pinned=True))
    assert (result.outcome, result.made, result.reason.code) == ("changed", plan.moves[:1], "hosts-changed")
    assert guests_by_host(scheduler) == {"source": ["vm1", "vm2"], "a": ["vm0"], "b": ["new"], "c": []}


def test_a_write_between_the_check_and_the_claim_is_noticed(scheduler, plan):
    class Racing(Scheduler):
        def schedule(self, request):
            if self.store is scheduler.store:
                boot(scheduler, "new", "a", 1, pinned=True)
            return super().schedule(request)

    result = apply_plan(Racing(scheduler.store), plan)
    assert (result.outcome, result.made, guests_by_host(scheduler)["a"]) == ("changed", (), ["new"])


def test_disabling_the_source_or_using_another_host_is_no_change(scheduler, plan):
    scheduler.store.disable_host("source")
    scheduler.store.add_host(pinning_host("d", 4))
    boot(scheduler, "new", "d", pinned=True)
    assert apply_plan(scheduler, plan).outcome == "done"


def test_filters_hold_although_the_plan_names_its_hosts(scheduler, plan):
    class NotOnB(Filter):
        def host_passes(self, host, request):
            return host.name != "b"

    result = apply_plan(Scheduler(scheduler.store, filters=[NotOnB()]), plan)
    assert (result.reason.code, result.stopped_at.destination) == ("move-refused", "b")


def test_a_plan_written_by_hand_is_applied_if_it_fits(scheduler):
    moves = [{"instance": f"vm{n}", "source": "source", "destination": "c"} for n in range(2)]
    assert apply_plan(scheduler, {"moves": moves}).reason.code == "move-refused"
    assert apply_plan(scheduler, {"moves": [{**moves[0], "source": "a"}]}).reason.code == "not-at-source"
    assert apply_plan(scheduler, {"moves": moves[:1]}).outcome == "done"


@pytest.fixture
def round_trip():
    scheduler = scheduler_of(pinning_host("a", 4), pinning_host("b", 4))
    for instance in ("gone", "vm"):
        boot(scheduler, instance, "a", pinned=True)
    scheduler.release("gone")
    run, live = dry_run(scheduler), Request(instance="vm", operation=Operation.LIVE_MIGRATE)
    return scheduler, Plan(tuple(make_move(run, run.prepare(live), *ends) for ends in ("ab", "ba")))


def test_a_round_trip_is_not_taken_as_made_because_the_fleet_changed(round_trip):
    scheduler, plan = round_trip
    boot(scheduler, "new", "b", 1, pinned=True)
    result = apply_plan(scheduler, plan)
    assert (result.outcome, result.earlier, result.remaining) == ("changed", (), plan.moves)


def test_a_round_trip_stays_made_when_the_fleet_changes(round_trip):
    scheduler, plan = round_trip
    apply_plan(scheduler, plan)
    boot(scheduler, "new", "a", 1, pinned=True)
    result = apply_plan(scheduler, plan)
    assert (result.outcome, result.earlier, result.made) == ("done", plan.moves, ())


def test_a_round_trip_without_fingerprints_is_made(round_trip):
    scheduler, _ = round_trip
    plan = Plan((Move("vm", "a", "b"), Move("vm", "b", "a")))
    assert apply_plan(scheduler, plan).made == plan.moves
    assert [apply_plan(scheduler, plan, steps=1).made for _ in range(2)] == [plan.moves[:1], plan.moves[1:]]


def test_a_guest_that_leaves_and_returns_is_moved_twice_and_no_more(round_trip):
    scheduler, plan = round_trip
    results = [apply_plan(scheduler, plan, steps=1) for _ in range(3)]
    assert [each.made for each in results] == [plan.moves[:1], plan.moves[1:], ()]
    assert (results[2].outcome, results[2].earlier) == ("done", plan.moves)


def test_a_plan_loads_as_it_was_dumped(plan):
    assert dump(plan)["version"] == 1
    assert load_plan(dump(plan)) == load_plan({"outcome": "possible", "plan": dump(plan)}) == plan


MOVE = attrs.asdict(Move("vm", "a", "b"))


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"version": 2, "moves": []}, "version"),
        ({"plan": None}, "found no plan"),
        ({"movs": []}, "did you mean moves"),
        (
            {"plan": {"moves": [{"instance": "vm", "source": "a"}]}},
            r"plan.moves\[vm\].destination: is required",
        ),
        ({"moves": [{**MOVE, "destination": "a"}]}, "is the source too"),
        ({"moves": [{**MOVE, "operation": "resize"}]}, "must be one of live-migrate"),
        ([], "must be a mapping"),
    ],
)
def test_a_malformed_plan_is_refused_by_file_and_key(tmp_path, document, message):
    (tmp_path / "plan.json").write_text(json.dumps(document))
    with pytest.raises(InvalidInput, match=f"plan.json: .*{message}"):
        load_plan(tmp_path / "plan.json")


@pytest.fixture
def plan_file(scheduler, url, tmp_path):
    (tmp_path / "plan.json").write_text(run("drain", "source", "--store", url, "--format", "json").out)
    return tmp_path / "plan.json"


def test_the_command_runs_a_program_for_each_move(scheduler, url, plan_file, tmp_path):
    script = (
        "import json, os, sys; allocation = json.load(sys.stdin); "
        "print(allocation['instance'], os.environ['NUMASCHED_DESTINATION'], file=open(sys.argv[1], 'a'))"
    )
    program = shlex.join([sys.executable, "-c", script, str(tmp_path / "log")])
    arguments = ("apply", plan_file, "--store", url, "--migrate-with", program)
    assert run(*arguments, "--dry-run").out.startswith("Would make 3 moves")
    assert not (tmp_path / "log").exists()
    assert run(*arguments).status == 0
    assert (tmp_path / "log").read_text() == "vm0 a\nvm1 b\nvm2 c\n"
    assert guests_by_host(scheduler) == EMPTIED


def test_the_command_reports_a_program_that_fails_or_is_missing(scheduler, url, plan_file):
    before = guests_by_host(scheduler)
    failed = run("apply", plan_file, "--store", url, "--migrate-with", "false", "--format", "json")
    assert (failed.status, failed.json["outcome"]) == (1, "failed")
    missing = run("apply", plan_file, "--store", url, "--migrate-with", "no-such-program --password hunter2")
    assert (missing.status, "hunter2" in missing.err) == (2, False)
    assert guests_by_host(scheduler) == before


def send_to_b(scheduler):
    scheduler.revert("vm0")
    scheduler.schedule({"instance": "vm0", "operation": "migrate", "force_hosts": ["b"]})


@pytest.mark.parametrize("raises", [False, True])
@pytest.mark.parametrize(
    ("meddle", "outcome", "code", "hosts"),
    [
        (lambda s: s.revert("vm0"), "failed", "migration-failed", {"source"}),
        (lambda s: s.release("vm0"), "changed", "instance-gone", set()),
        (send_to_b, "changed", "move-overtaken", {"source", "b"}),
    ],
)
def test_a_move_that_another_ended_is_not_reported_as_made(
    scheduler, plan, meddle, outcome, code, hosts, raises
):
    def migrate(move, selection):
        meddle(scheduler)
        if raises:
            raise TimeoutError

    result = apply_plan(scheduler, plan, migrate=migrate)
    assert (result.outcome, result.reason.code, result.made) == (outcome, code, ())
    assert {host for host, guests in guests_by_host(scheduler).items() if "vm0" in guests} == hosts


def test_the_hook_may_confirm_the_move_itself(scheduler, plan):
    result = apply_plan(scheduler, plan, migrate=lambda move, _: scheduler.confirm(move.instance))
    assert (result.outcome, result.made, result.left_behind) == ("done", plan.moves, {})


def test_a_newcomer_on_a_drained_host_is_named(scheduler, plan):
    apply_plan(scheduler, plan, steps=2)
    result = apply_plan(scheduler, plan, migrate=lambda *_: boot(scheduler, "new", "source", 1, pinned=True))
    assert (result.outcome, result.left_behind) == ("done", {"source": ("new",)})
    scheduler.release("new")
    scheduler.store.remove_host("source")
    assert apply_plan(scheduler, plan).left_behind == {}


@pytest.mark.parametrize("options", [(), ("--dry-run",)])
def test_the_command_names_the_guests_that_were_stuck(scheduler, url, tmp_path, options):
    drained = run("drain", "source", "--immovable", "vm1", "--store", url, "--format", "json")
    (tmp_path / "plan.json").write_text(drained.out)
    out = run("apply", tmp_path / "plan.json", "--store", url, *options).out
    assert "2 moves, which leaves 1 guest on hosts" in out and "whole plan" not in out
    assert "left behind  on\nvm1          source\n\n" in out


def test_a_guest_that_now_holds_another_provider_is_a_change():
    gpus = [{"name": name, "resources": {"VGPU": 1}} for name in ("gpu0", "gpu1")]
    scheduler = Scheduler(make_fleet([make_host("a", providers=gpus), make_host("b", providers=gpus)]))

    def boot_on_a(*instances):
        for instance in instances:
            scheduler.release(instance)
        for instance in instances:
            specs = {"resources:VGPU": 1}
            scheduler.schedule(make_request(extra_specs=specs, instance=instance, force_hosts=["a"]))

    boot_on_a("x", "y")
    plan = drain(scheduler, "a").plan
    boot_on_a("y", "x")
    assert apply_plan(scheduler, plan, dry_run=True).reason.code == "hosts-changed"
    boot_on_a("x", "y")
    assert apply_plan(scheduler, plan).outcome == "done"
