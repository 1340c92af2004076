"""The counts of the fleet's planners, against searches that know only arithmetic, and on any hardware."""

import functools
import itertools
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numasched import Scheduler, load_fleet
from numasched.planning import apply_plan, capacity, hosts_needed, maintenance_waves, rebalance
from numasched.testing import CONFIG, make_request, strategies

SEEDS = range(20)
RATIOS = {"cpu_allocation_ratio": 1.0, "ram_allocation_ratio": 1.0, "reserved_host_memory_mb": 0}


def random_hosts(random, count, fill):
    """Pairs of a host's vCPUs and those of its guests."""
    hosts = []
    for _ in range(count):
        size, guests = random.choice([8, 8, 10, 12]), []
        while sum(guests) + (guest := random.choice([2, 3, 4, 5])) <= size * random.uniform(fill, 1):
            guests.append(guest)
        hosts.append((size, tuple(sorted(guests[:2]))))
    return tuple(hosts)


def scheduler_for(hosts):
    documents = [
        {
            "name": f"h{number}",
            "vcpus": size,
            "memory_mb": 8192,
            **RATIOS,
            "allocations": [
                {"instance": f"vm{number}-{index}", "resources": {"VCPU": vcpus, "MEMORY_MB": 512}}
                for index, vcpus in enumerate(guests)
            ],
        }
        for number, (size, guests) in enumerate(hosts)
    ]
    return Scheduler(load_fleet({"hosts": documents}))


def with_guest(hosts, index, guest):
    size, guests = hosts[index]
    return (*hosts[:index], (size, tuple(sorted([*guests, guest]))), *hosts[index + 1 :])


def ways_to_add(hosts, guests, closed):
    states = {hosts}
    for guest in guests:
        states = {
            with_guest(state, index, guest)
            for state in states
            for index, (size, held) in enumerate(state)
            if index not in closed and sum(held) + guest <= size
        }
    return states


def fewest_waves(hosts):
    states = {(hosts, frozenset(range(len(hosts))))}
    for waves in range(1, len(hosts) + 1):
        later = set()
        for state, waiting in states:
            for wave in (w for n in range(len(waiting)) for w in itertools.combinations(waiting, n + 1)):
                emptied = tuple((size, () if n in wave else held) for n, (size, held) in enumerate(state))
                guests = [guest for n in wave for guest in state[n][1]]
                later.update((after, waiting - set(wave)) for after in ways_to_add(emptied, guests, wave))
        if any(not waiting for _, waiting in later):
            return waves
        states = later
    return None


@pytest.mark.parametrize("seed", SEEDS)
def test_the_waves_are_as_few_as_possible(seed):
    hosts = random_hosts(Random(seed), 4, 0.4)
    scheduler, fewest = scheduler_for(hosts), fewest_waves(hosts)
    result = maintenance_waves(scheduler)
    assert bool(result.blocked) == (fewest is None)
    if fewest is not None:
        assert result.lower_bound <= fewest == len(result.waves)
    assert apply_plan(scheduler, result.plan).outcome == "done"


def most_room(hosts, vcpus, moves):
    states = {hosts}
    for _ in range(moves):
        for state in list(states):
            for index, (size, held) in enumerate(state):
                for position, guest in enumerate(held):
                    rest = (
                        *state[:index],
                        (size, held[:position] + held[position + 1 :]),
                        *state[index + 1 :],
                    )
                    states |= ways_to_add(rest, [guest], {index})
    return max(sum((size - sum(held)) // vcpus for size, held in state) for state in states)


@pytest.mark.parametrize("seed", SEEDS)
def test_rebalancing_makes_as_much_room_as_possible(seed):
    random = Random(seed)
    hosts, vcpus, moves = random_hosts(random, 4, 0.4), random.choice([5, 6, 7, 8]), random.choice([1, 2, 3])
    scheduler, request = scheduler_for(hosts), make_request(vcpus, 512)
    result = rebalance(scheduler, request, max_moves=moves)
    assert (result.before, result.after) == (most_room(hosts, vcpus, 0), most_room(hosts, vcpus, moves))
    if result.plan.moves:
        assert most_room(hosts, vcpus, len(result.plan.moves) - 1) < result.after
    for gain in result.gains:
        apply_plan(scheduler, result.plan, steps=1)
        assert capacity(scheduler, request).total == result.before + gain


def fewest_hosts(rooms, new, guests):
    @functools.cache
    def fit(rooms, placed):
        if placed == len(guests):
            return True
        vcpus, memory = guests[placed]
        return any(
            fit(tuple(sorted([*rooms[:n], (room[0] - vcpus, room[1] - memory), *rooms[n + 1 :]])), placed + 1)
            for n, room in enumerate(rooms)
            if room[0] >= vcpus and room[1] >= memory
        )

    return next(added for added in itertools.count() if fit((*rooms, *[new] * added), 0))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_hosts_to_add_are_as_few_as_possible(seed):
    random = Random(seed)
    hosts = random_hosts(random, 2, 0.3)
    demand = [((random.randint(1, 6), 1024 * random.randint(1, 5)), random.randint(1, 4)) for _ in range(3)]
    rooms = [(size - sum(held), 8192 - 512 * len(held)) for size, held in hosts]
    fewest = fewest_hosts(rooms, (hosts[0][0], 8192), [size for size, count in demand for _ in range(count)])
    result = hosts_needed(scheduler_for(hosts), [(make_request(*size), n) for size, n in demand], like="h0")
    assert result.lower_bound <= fewest == result.count


@pytest.mark.filterwarnings("ignore::numasched.NumaschedWarning")
@settings(max_examples=max(settings.default.max_examples // 10, 10))
@given(strategies.fleets(), st.data())
def test_on_any_hardware_the_plans_hold(fleet, data):
    request, either = data.draw(strategies.requests(fleet.hosts[0])), ["live-migrate", "migrate"]
    scheduler = Scheduler(fleet, CONFIG)
    room = rebalance(scheduler, request, max_moves=2, operation=either)
    needed = hosts_needed(scheduler, [(request, room.before + 1)], like=fleet.hosts[0].name)
    assert needed.count in (None, 1) and needed.lower_bound <= 1
    assert apply_plan(scheduler, room.plan).outcome == "done"
    assert capacity(scheduler, request).total == room.after
    waves = maintenance_waves(scheduler, operation=either)
    applied = apply_plan(scheduler, waves.plan)
    assert applied.outcome == "done"
    assert sorted(applied.maintained + waves.blocked) == sorted(host.name for host in fleet.hosts)
    assert {guest.host for guest in waves.stuck} == set(waves.blocked)
