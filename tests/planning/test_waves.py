import json
import shlex
import sys

import attrs
import pytest

from numasched import InvalidFleet, InvalidInput, Scheduler, dump, open_store
from numasched.planning import apply_plan, load_plan, maintenance_waves
from numasched.testing import CONFIG, make_fleet, make_gpus, make_host, make_request
from tests.command import run
from tests.planning.fleets import boot, flat_host, guests_by_host, scheduler_of


def loaded(*guests, vcpus=8, **keys):
    """Hosts h0, h1 and so on, two to a rack, each with this many guests of two vCPUs."""
    hosts = [
        flat_host(f"h{n}", vcpus, labels={"rack": f"r{n // 2}"}, hypervisor_version=1)
        for n in range(len(guests))
    ]
    scheduler = scheduler_of(*hosts, **keys)
    for number, count in enumerate(guests):
        for index in range(count):
            boot(scheduler, f"vm{number}-{index}", f"h{number}")
    return scheduler


def disabled(scheduler):
    return {host.name for host in scheduler.fleet.hosts if not host.enabled}


def hosts_of(result):
    return [wave.hosts for wave in result.waves]


@pytest.mark.parametrize(("guests", "waves"), [(0, 1), (1, 2), (2, 2), (3, 4)])
def test_an_even_fleet_takes_as_many_waves_as_the_bound(guests, waves):
    result = maintenance_waves(loaded(*[guests] * 16))
    assert (len(result.waves), result.lower_bound) == (waves, waves)
    assert sorted(name for hosts in hosts_of(result) for name in hosts) == sorted(f"h{n}" for n in range(16))


def test_an_upgrade_of_the_hypervisor_needs_no_move_backwards():
    scheduler, seen = loaded(3, 3, 3, 2, 3, 3, 2, 3), []

    def upgrade(hosts):
        assert disabled(scheduler) == set(hosts)
        assert not any(guests_by_host(scheduler)[name] for name in hosts)
        seen.append(hosts)
        for name in hosts:
            scheduler.store.update_host(attrs.evolve(scheduler.store.host(name), hypervisor_version=2))

    result = maintenance_waves(scheduler)
    for wave in result.waves:
        applied = apply_plan(scheduler, wave.plan, maintain=upgrade)
        assert (applied.outcome, applied.maintained, disabled(scheduler)) == ("done", wave.hosts, set())
    assert seen == hosts_of(result)


def test_each_guest_moves_once_if_empty_hosts_can_take_them():
    result = maintenance_waves(loaded(1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 1, 1, 1, 1, 0))
    assert (len(result.waves), len(result.plan.moves)) == (2, 12)


def test_a_wave_keeps_to_the_limits_on_hosts_and_domains():
    scheduler = loaded(*[1] * 8)
    assert hosts_of(maintenance_waves(scheduler, by="rack")) == [(f"h{n}", f"h{n + 1}") for n in (0, 2, 4, 6)]
    for limits, waves in [
        ({"max_hosts": "3"}, 3),
        ({"by": "rack", "max_domains": 2}, 2),
        ({"by": "rack", "max_hosts": 1}, 8),
    ]:
        result = maintenance_waves(scheduler, **limits)
        assert (len(result.waves), result.lower_bound) == (waves, waves)
        assert max(map(len, hosts_of(result))) <= int(limits.get("max_hosts", 4))


def test_hosts_are_chosen_by_name_aggregate_or_label():
    scheduler = loaded(*[1] * 8, aggregates=[{"name": "old", "hosts": ["h1"]}])
    result = maintenance_waves(scheduler, "h0", aggregates="old", labels={"rack": "r3"})
    assert hosts_of(result) == [("h0", "h1", "h6", "h7")]
    assert maintenance_waves(scheduler, []).waves == ()


@pytest.mark.parametrize(
    ("keys", "error", "words"),
    [
        ({"hosts": "h9"}, InvalidFleet, "h9"),
        ({"aggregates": ["olde"]}, InvalidFleet, "no aggregate"),
        ({"labels": {"rack": "r9"}}, InvalidFleet, "labels.rack = 'r9'"),
        ({"by": "row"}, InvalidFleet, "no host has this label"),
        ({"max_hosts": 0}, InvalidInput, "max_hosts"),
        ({"labels": ["rack"]}, InvalidFleet, "labels = .*must be a mapping"),
        ({"max_domains": 2}, InvalidInput, "needs the label"),
        ({"operation": []}, InvalidInput, "operation"),
    ],
)
def test_bad_arguments_are_refused(keys, error, words):
    with pytest.raises(error, match=words):
        maintenance_waves(loaded(1, 1), **keys)


def test_the_guests_that_block_a_host_are_named_and_the_rest_is_planned():
    scheduler = scheduler_of(flat_host("big", 32), *[flat_host(name, 8) for name in "abc"])
    for instance, host, vcpus in [("huge", "big", 12), ("fixed", "a", 2), ("free", "a", 2), ("vm", "b", 2)]:
        boot(scheduler, instance, host, vcpus)
    result = maintenance_waves(scheduler, immovable=["fixed"])
    stuck = {guest.instance: guest.reason.code for guest in result.stuck}
    assert (result.blocked, stuck) == (("a", "big"), {"fixed": "named-immovable", "huge": "no-destination"})
    assert (hosts_of(result), [move.instance for move in result.plan.moves]) == ([("b", "c")], ["vm"])


def test_members_under_a_scope_stay_in_racks_of_their_own():
    scheduler = loaded(*[0] * 8)
    group = {"name": "db", "scopes": [{"label": "rack", "policy": "anti-affinity"}]}
    scheduler.schedule(make_request(server_group=group, num_instances=3))
    result = maintenance_waves(scheduler)
    assert not result.blocked
    while apply_plan(scheduler, result.plan, steps=1).outcome == "paused":
        racks = [host.labels["rack"] for host in scheduler.fleet.hosts for _ in host.allocations]
        assert len(set(racks)) == 3
    assert not disabled(scheduler)


def test_an_affinity_group_and_a_reserved_slot_leave_their_hosts_too():
    scheduler = loaded(1, 1, 1)
    scheduler.schedule(make_request(server_group={"name": "pair", "policy": "affinity"}, num_instances=2))
    scheduler.reserve("acme", make_request(), count=1)
    result = maintenance_waves(scheduler)
    assert (result.blocked, apply_plan(scheduler, result.plan).maintained) == ((), sum(hosts_of(result), ()))


def test_a_host_that_was_disabled_stays_so():
    scheduler = loaded(1, 1, 1, 1)
    scheduler.store.disable_host("h1")
    assert sorted(apply_plan(scheduler, maintenance_waves(scheduler).plan).maintained) == [
        "h0",
        "h1",
        "h2",
        "h3",
    ]
    assert (disabled(scheduler), guests_by_host(scheduler)["h1"]) == ({"h1"}, [])


@pytest.mark.parametrize("guests", [(3, 2, 3, 3), (0, 0, 0, 1)], ids=["full", "waves without moves"])
def test_a_plan_resumes_after_a_failure_in_any_wave(guests):
    scheduler, calls = loaded(*guests), []
    result = maintenance_waves(scheduler, max_hosts=1)

    def fail_the_first_time(hosts):
        calls.append(hosts)
        scheduler.store.report(hosts[0], up=calls.count(hosts) > 1)
        if calls.count(hosts) == 1:
            raise OSError("it did not come back")

    for wave in result.waves:
        applied = apply_plan(scheduler, dump(result.plan), maintain=fail_the_first_time)
        assert (applied.outcome, applied.reason.code) == ("failed", "maintenance-failed")
        assert set(applied.disabled) == disabled(scheduler) == set(wave.hosts)
    for _ in range(2):
        assert apply_plan(scheduler, result.plan, maintain=fail_the_first_time).outcome == "done"
    assert calls == [hosts for hosts in hosts_of(result) for _ in range(2)]
    assert not disabled(scheduler)


def test_a_host_that_has_gained_a_guest_is_not_maintained():
    scheduler, calls = loaded(0, 1), []
    plan = maintenance_waves(scheduler, "h0").plan
    boot(scheduler, "late", "h0")
    applied = apply_plan(scheduler, plan, maintain=calls.append)
    assert (applied.outcome, str(applied.reason), calls) == ("changed", "h0 still has late", [])
    assert not disabled(scheduler)


@pytest.mark.parametrize("keys", [{"dry_run": True}, {"steps": 0}])
def test_a_trial_disables_and_maintains_nothing(keys):
    scheduler, calls = loaded(0, 1), []
    before = scheduler.fleet
    apply_plan(scheduler, maintenance_waves(scheduler).plan, maintain=calls.append, **keys)
    assert (scheduler.fleet, calls) == (before, [])


def test_outages_must_account_for_every_move():
    with pytest.raises(InvalidInput, match="outages: have 2 moves in all, but the plan has 0"):
        load_plan({"moves": [], "outages": [{"hosts": ["a"], "moves": 2}]})


def test_the_commands_plan_and_carry_out_waves(tmp_path):
    url, log, plan = f"sqlite:///{tmp_path}/fleet.db", tmp_path / "log", tmp_path / "plan.json"
    with open_store(url) as store:
        store.import_fleet(loaded(2, 2, 2, 2).fleet)
    plan.write_text(run("waves", "--by", "rack", "--store", url, "--format", "json").out)
    (tmp_path / "reboot.py").write_text(f"import sys\nprint(*sys.argv[1:], file=open({str(log)!r}, 'a'))")
    refused = run("apply", plan, "--store", url, "--migrate-with", "true")
    assert (refused.status, "--maintain-with: is required" in refused.err) == (2, True)
    failed = run("apply", plan, "--store", url, "--maintain-with", "false")
    assert (failed.status, "still disabled for their wave: h0, h1." in failed.out) == (1, True)
    done = run("apply", plan, "--store", url, "--maintain-with", f"{sys.executable} {tmp_path}/reboot.py")
    waves = [wave["hosts"] for wave in json.loads(plan.read_text())["waves"]]
    assert (done.status, [line.split() for line in log.read_text().splitlines()]) == (0, waves)
    with open_store(url) as store:
        assert not disabled(Scheduler(store))
    assert run("waves", "--label", "rack", "--store", url).status == 2


@pytest.mark.parametrize("event", ["deleted", "moved"])
@pytest.mark.parametrize("step", [0, 1])
def test_what_is_unfinished_is_known_whatever_became_of_the_guests_of_a_finished_wave(event, step):
    scheduler = loaded(1, 1, 1, 1, 0, 0)
    plan = maintenance_waves(scheduler, ["h0", "h1", "h2", "h3"], by="rack").plan
    assert apply_plan(scheduler, plan, steps=2).maintained == ("h0", "h1")
    guest = plan.moves[step].instance
    if event == "deleted":
        scheduler.release(guest)
    else:
        elsewhere = "h4" if plan.moves[step].destination == "h5" else "h5"
        scheduler.schedule({"instance": guest, "operation": "live-migrate", "force_hosts": [elsewhere]})
        scheduler.confirm(guest)
    boot(scheduler, "late", plan.moves[2].destination)
    applied = apply_plan(scheduler, plan)
    assert (applied.outcome, applied.earlier) == ("changed", plan.moves[:2])
    assert applied.disabled == applied.unfinished == ("h2", "h3")


@pytest.mark.parametrize("name", ["h0", "h2"])
def test_a_host_that_was_disabled_after_planning_is_not_enabled(name):
    scheduler = loaded(1, 1, 1, 1, 0, 0)
    plan = maintenance_waves(scheduler, ["h0", "h1", "h2", "h3"], by="rack").plan
    scheduler.store.disable_host(name)
    applied = apply_plan(scheduler, plan)
    assert (applied.outcome, applied.disabled, disabled(scheduler)) == ("changed", (), {name})


def test_a_host_that_is_disabled_during_an_earlier_wave_is_not_enabled():
    scheduler = loaded(1, 1, 1, 1, 0, 0)
    plan = maintenance_waves(scheduler, ["h0", "h1", "h2", "h3"], by="rack").plan
    applied = apply_plan(scheduler, plan, maintain=lambda hosts: scheduler.store.disable_host("h3"))
    assert (str(applied.reason), applied.unfinished) == ("someone else has disabled h3", ("h2", "h3"))
    assert disabled(scheduler) == {"h3"}


@pytest.fixture
def url(tmp_path):
    with open_store(url := f"sqlite:///{tmp_path}/fleet.db") as store:
        store.import_fleet(loaded(2, 2, 2, 1).fleet)
    return url


def test_the_commands_that_apply_prints_plan_the_rest(url, tmp_path):
    (plan := tmp_path / "plan.json").write_text(
        run("waves", "--by", "rack", "--store", url, "--format", "json").out
    )
    first, second = json.loads(plan.read_text())["plan"]["outages"]
    paused = run("apply", plan, "--store", url, "--steps", first["moves"])
    assert f"only emptied {', '.join(first['hosts'])}." in paused.out
    with open_store(url) as store:
        boot(Scheduler(store), "late", first["hosts"][0])
    stopped = run("apply", plan, "--store", url)
    enable, waves = [
        shlex.split(line)[1:] for line in stopped.out.splitlines() if line.startswith("  numasched")
    ]
    assert run(*enable, "--store", url).status == 0
    plan.write_text(run(*waves, "--store", url, "--format", "json").out)
    done = json.loads(run("apply", plan, "--store", url, "--format", "json").out)
    assert (done["outcome"], sorted(done["maintained"]), done["unfinished"]) == ("done", second["hosts"], [])


def test_a_program_for_maintenance_is_refused_if_it_would_never_run(url, tmp_path):
    (plan := tmp_path / "plan.json").write_text(run("drain", "h0", "--store", url, "--format", "json").out)
    refused = run("apply", plan, "--store", url, "--maintain-with", "true")
    assert (refused.status, "--maintain-with: would never run" in refused.err) == (2, True)


@pytest.mark.parametrize(
    ("words", "key"),
    [
        ("waves --aggregate old", "--aggregate = 'old'"),
        ("waves --label row=1", "--label = 'row'"),
        ("waves --label rack=r9", "--label rack = 'r9'"),
    ],
)
def test_the_commands_errors_name_its_flags(url, words, key):
    assert run(*words.split(), "--store", url).err.startswith(f"numasched: {key}:")


def test_a_plan_may_be_larger_than_a_request(tmp_path):
    result = maintenance_waves(loaded(1, 1))
    (tmp_path / "plan.json").write_text(json.dumps(dump(result)) + " " * (16 << 20))
    assert load_plan(tmp_path / "plan.json") == result.plan


def test_hosts_with_scarce_devices_are_spread_over_the_waves():
    keys = {"sockets": 1, "cores": 4, "shared_cores": 0}
    hosts = [make_host(f"gpu{n}", devices=[make_gpus(2)], **keys) for n in range(6)]
    scheduler = Scheduler(make_fleet(*hosts, *[make_host(f"h{n}", **keys) for n in range(12)]), CONFIG)
    for host in scheduler.fleet.hosts:
        specs = {"pci_passthrough:alias": "gpu:1"} if host.devices else {}
        scheduler.schedule(make_request(4, 1024, specs, pinned=True, force_hosts=[host.name]))
    result = maintenance_waves(scheduler, operation="migrate")
    assert [sum(name.startswith("gpu") for name in hosts) for hosts in hosts_of(result)] == [3, 3]
