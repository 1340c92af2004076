"""The shared scenarios and real configuration files, through the public door."""

import json

import pytest

import numasched
from numasched import InvalidRequest, NoValidHost, Scheduler
from numasched.model import CpuSet
from numasched.testing import assert_valid_allocation, make_fleet, make_host, make_request
from tests.shared import SHARED, needs_shared

pytestmark = [needs_shared, pytest.mark.filterwarnings("ignore::numasched.NumaschedWarning")]

SCENARIOS = {
    f"{path.stem}:{scenario['name'].removeprefix(f'{path.stem}/')}": scenario
    for path in sorted(SHARED.glob("conformance/*.json"))
    for scenario in json.loads(path.read_text())
}
every_scenario = pytest.mark.parametrize("scenario", SCENARIOS.values(), ids=SCENARIOS)

# The generated families are long, and their cases alike.
SAMPLE_SIZE = 10


def scheduler_for(scenario):
    return Scheduler(numasched.load_fleet(scenario["fleet"]), numasched.load_config(scenario["config"]))


def sample_of(scenario):
    valid = [case for case in scenario["cases"] if "hosts" in case]
    return valid[:: 1 + len(valid) // SAMPLE_SIZE]


def schedule_validly(scheduler, request):
    """The selections, each judged against its host as it was just before."""
    selections, fleet = scheduler.schedule(request), scheduler.fleet
    for selection in selections:
        host = fleet.host(selection.host)
        assert selection.allocation in host.allocations
        assert_valid_allocation(host, request, selection.allocation, scheduler.conf, fleet.device_profiles)
    return selections


def test_every_family_is_there():
    assert len({name.partition(":")[0] for name in SCENARIOS}) >= 14


@every_scenario
def test_rank_gives_the_known_hosts_and_weights(scenario):
    scheduler = scheduler_for(scenario)
    for number, case in enumerate(scenario["cases"]):
        try:
            ranked = [
                (one.host, one.weight) for one in scheduler.rank(numasched.load_request(case["request"]))
            ]
        except InvalidRequest as error:
            assert case.get("invalid"), f"case {number}: {error}"
            continue
        assert not case.get("invalid"), f"case {number}"
        if "placed" not in case or "hosts" in case:
            assert sorted(dict(ranked)) == case["hosts"], f"case {number}"
        assert ranked == sorted(ranked, key=lambda pair: (-pair[1], pair[0])), f"case {number}"
        if "weights" in case:
            assert dict(ranked) == pytest.approx(case["weights"], rel=0, abs=1e-6), f"case {number}"


@every_scenario
def test_schedule_gives_the_best_host_a_valid_allocation(scenario):
    scheduler = scheduler_for(scenario)
    for case in sample_of(scenario):
        request = numasched.load_request(case["request"])
        if request.num_instances > 1:
            continue
        if not case["hosts"]:
            with pytest.raises(NoValidHost):
                scheduler.schedule(request)
            continue
        best = scheduler.rank(request)[0]
        (selection,) = schedule_validly(scheduler, request)
        assert (selection.host, selection.weight) == (best.host, best.weight)
        assert {alternate.host for alternate in selection.alternates} < set(case["hosts"])
        assert scheduler.release(selection.instance)


@every_scenario
def test_explain_agrees_with_rank(scenario):
    scheduler = scheduler_for(scenario)
    for case in sample_of(scenario):
        request = {**case["request"], "num_instances": 1}
        verdicts = scheduler.explain(request).hosts
        assert len(verdicts) == len(scenario["fleet"]["hosts"])
        weights = {host: verdict.weight for host, verdict in verdicts.items() if verdict.fits}
        assert weights == {one.host: one.weight for one in scheduler.rank(request)}
        for verdict in verdicts.values():
            assert verdict.fits != any(str(reason) for reason in verdict.reasons)
            assert sum(verdict.shares.values()) == pytest.approx(verdict.weight or 0, abs=1e-6)


def in_disguise(value, key=None):
    """The same fleet with its lists backwards, its cells numbered downwards and its CPUs past one word."""
    if key in ("cpu_dedicated_set", "cpu_shared_set", "vcpu_pin_set", "reserved_cpus"):
        return [100 + 3 * cpu for cpu in (CpuSet.parse(value) if isinstance(value, str) else value)]
    if key == "cores":
        return [[100 + 3 * cpu for cpu in core] for core in reversed(value)]
    if key == "pins":
        return {vcpu: 100 + 3 * cpu for vcpu, cpu in value.items()}
    if key in ("id", "cell", "host_cell"):
        return 60 - 2 * value
    if isinstance(value, dict):
        return {key: in_disguise(item, key) for key, item in value.items()}
    return [in_disguise(item) for item in reversed(value)] if isinstance(value, list) else value


FAULTS = [name for name in SCENARIOS if name.startswith(("reported:", "beyond-nova:"))]


@pytest.mark.parametrize("name", FAULTS)
def test_a_known_fault_stays_mended_however_things_are_ordered_and_numbered(name):
    scenario = SCENARIOS[name]
    fleet = in_disguise(numasched.dump(numasched.load_fleet(scenario["fleet"])))
    scheduler = Scheduler(fleet, scenario["config"])
    for case in sample_of(scenario):
        request = numasched.load_request({**case["request"], "ports": case["request"].get("ports", [])[::-1]})
        assert sorted(one.host for one in scheduler.rank(request)) == case["hosts"], case["why"]
        if case["hosts"]:
            scheduler.release(schedule_validly(scheduler, request)[0].instance)


COUNTED = {
    f"{name}-{number}": (scenario, case)
    for name, scenario in SCENARIOS.items()
    for number, case in enumerate(scenario["cases"])
    if "placed" in case
}


@pytest.mark.parametrize("preset", ["spread", "pack"])
@pytest.mark.parametrize(("scenario", "case"), COUNTED.values(), ids=COUNTED)
def test_a_request_is_placed_as_often_as_there_is_room(scenario, case, preset):
    scheduler = Scheduler(scenario["fleet"], {**scenario["config"], "numasched": {"preset": preset}})
    request = numasched.load_request(case["request"])
    for _ in range(case["placed"]):
        assert len(schedule_validly(scheduler, request)) == request.num_instances
    full = scheduler.fleet
    with pytest.raises(NoValidHost):
        scheduler.schedule(request)
    assert scheduler.fleet == full


@pytest.mark.parametrize("path", sorted(SHARED.glob("hosts/conf/*")), ids=lambda path: path.name)
def test_a_real_configuration_gives_a_working_scheduler(path):
    fleet = make_fleet(make_host("down", up=False), make_host("small", memory_mb=16384), make_host("large"))
    scheduler, request = Scheduler(fleet, numasched.load_config(path)), make_request(pinned=True)
    assert [one.host for one in scheduler.rank(request)] == ["large", "small"]
    assert [one.host for one in schedule_validly(scheduler, request)] == ["large"]
