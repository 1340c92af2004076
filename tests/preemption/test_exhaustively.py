"""The chosen victims against a search of every set of guests, each really released."""

from itertools import combinations
from random import Random

import attrs
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from numasched import InvalidRequest, NoValidHost, Scheduler, load_request
from numasched.scheduler._internal import dry_run
from numasched.testing import CONFIG, assert_valid_preemption, make_gpus, make_host, make_request, strategies
from tests.preemption.support import cloud, findings

MAX_CANDIDATES = 7
GROUPS = [
    {"name": "apart", "policy": "anti-affinity"},
    {"name": "pairs", "policy": "anti-affinity", "max_server_per_host": 2},
    {"name": "together", "policy": "affinity"},
    {"name": "racks", "scopes": [{"label": "rack", "policy": "anti-affinity"}]},
    {"name": "rack", "scopes": [{"label": "rack", "policy": "affinity"}]},
]


def candidates(fleet, request):
    guests = [held for host in fleet.hosts for held in host.allocations]
    taken = {name for held in guests for name in held.waits_for} | {h.instance for h in guests if h.waits_for}
    lower = [held for held in guests if held.preemptible and held.priority < request.priority]
    return {held.instance: held.priority for held in lower if held.instance not in taken}


def without(run, victims):
    fork = run.fork()
    for victim in victims:
        fork.release(victim)
    return fork


def cheapest(scheduler, request):
    """Return the least (highest priority, number) of any victims, and the hosts where it is to be had."""
    run, priorities = dry_run(scheduler), candidates(scheduler.fleet, request)
    sets = [victims for size in range(len(priorities) + 1) for victims in combinations(priorities, size)]
    by_cost = {}
    for victims in sets:
        by_cost.setdefault(cost(victims, priorities), []).append(victims)
    for least in sorted(by_cost):
        if hosts := {
            ranked.host for victims in by_cost[least] for ranked in without(run, victims).rank(request)
        }:
            return least, hosts
    return None, set()


def cost(victims, priorities):
    return max([priorities[victim] for victim in victims], default=-99), len(victims)


def check_one(scheduler, request):
    before, (least, hosts) = scheduler.fleet, cheapest(scheduler, request)
    try:
        (selection,) = scheduler.schedule(request)
    except NoValidHost as refusal:
        assert least is None
        if (needed := refusal.explanation.preemption.priority) is not None:
            assert scheduler.select(attrs.evolve(request, priority=needed))
            assert not scheduler.explain(attrs.evolve(request, priority=needed - 1)).placed
        else:
            assert not scheduler.explain(attrs.evolve(request, priority=99)).placed
        return None
    assert cost(selection.victims, candidates(before, request)) == least
    assert selection.host in hosts
    assert_valid_preemption(before, request, selection, CONFIG)
    return selection


def draw_request(dice, name, group, **keys):
    pinned = dice.random() < 0.8
    specs = dice.choice([{}, {}, {"pci_passthrough:alias": "gpu:1"}, {"hw:mem_page_size": "2048"}])
    if pinned and dice.random() < 0.25:
        specs |= {"hw:cpu_thread_policy": "require"}
    cells = dice.choice([1, 1, 1, 2])
    request = make_request(
        cells * dice.choice([1, 2, 2, 3, 4]),
        dice.choice([1024, 2048, 3072]),
        specs,
        pinned=pinned,
        cells=cells,
        root_gb=dice.choice([0, 10, 20, 30]),
        instance=name,
        server_group=dice.choice([None, group]),
        **keys,
    )
    return load_request(request)


def draw_cloud(dice):
    hosts = [
        make_host(
            name,
            cores=3,
            memory_mb=12288,
            hugepages={2048: 1536},
            devices=[make_gpus(1, cell=dice.randrange(2))],
            labels={"rack": dice.choice(["r1", "r2"])},
            **dice.choice([{}, {}, {"disk_gb": 30}]),
        )
        for name in "abc"[: dice.choice([1, 2, 3])]
    ]
    pool = {"name": "ceph", "resources": {"DISK_GB": 90}, "hosts": [host.name for host in hosts]}
    scheduler, group = cloud(hosts, shared_providers=dice.choice([[], [pool]])), dice.choice(GROUPS)
    for number in range(14):
        room = len(candidates(scheduler.fleet, make_request(priority=99))) < MAX_CANDIDATES
        keys = {"priority": dice.randrange(-1, 3), "preemptible": room and dice.random() < 0.85}
        if (request := draw_request(dice, f"g{number}", group, **keys)) and scheduler.rank(request):
            scheduler.schedule(request)
    return scheduler, group


@pytest.mark.parametrize("seed", range(24))
def test_the_victims_are_the_cheapest_of_all_sets(seed):
    dice = Random(seed)
    scheduler, group = draw_cloud(dice)
    for number in range(5):
        request = draw_request(dice, f"new{number}", group, priority=dice.choice([1, 2, 9, 9]), preempt=True)
        selection = check_one(scheduler, request)
        assert set(findings(scheduler)) == set()
        if selection and dice.random() < 0.4:
            scheduler.release(dice.choice([selection.instance, *selection.victims]))


@pytest.mark.parametrize("seed", range(14))
def test_a_gang_is_placed_if_any_set_would_do_and_none_can_be_spared(seed):
    dice = Random(seed)
    scheduler, group = draw_cloud(dice)
    gang = [
        draw_request(dice, f"new{n}", group, priority=9, preempt=True) for n in range(dice.choice([1, 2, 3]))
    ]
    if len(gang) == 1:
        gang = [attrs.evolve(gang[0], num_instances=dice.choice([2, 3]))]
    run, everyone = dry_run(scheduler), candidates(scheduler.fleet, gang[0])

    def suffice(victims):
        try:
            return bool(
                without(run, victims).schedule_all([attrs.evolve(one, preempt=False) for one in gang])
            )
        except NoValidHost:
            return False

    try:
        selections = scheduler.schedule_all(gang) if len(gang) > 1 else scheduler.schedule(gang[0])
    except NoValidHost:
        assert not suffice(everyone)
        return
    victims = {victim for selection in selections for victim in selection.victims}
    assert victims <= everyone.keys() and not any(suffice(victims - {spared}) for spared in victims)
    for victim in [None, *dice.sample(sorted(victims), len(victims))]:
        assert victim is None or scheduler.release(victim)
        assert findings(scheduler) == []


@settings(max_examples=12)
@given(st.data())
def test_it_is_exact_on_any_hardware(data):
    fleet = data.draw(strategies.fleets(priorities=True))
    assume(fleet.hosts)
    request = attrs.evolve(data.draw(strategies.requests(fleet.hosts[0])), priority=9, preempt=True)
    assume(len(candidates(fleet, request)) <= MAX_CANDIDATES)
    try:
        check_one(Scheduler(fleet, CONFIG), request)
    except InvalidRequest:  # a slice that no host of this fleet offers
        assume(False)
