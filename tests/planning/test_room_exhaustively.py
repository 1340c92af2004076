"""make_room against a breadth-first search that knows nothing but the scheduler."""

import random
from collections import deque
from importlib.util import find_spec

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numasched import Scheduler
from numasched.hardware import release
from numasched.model import Operation, Request
from numasched.planning import RoomOutcome, make_room
from numasched.planning._make_room import solver as _solver
from numasched.planning._make_room.space import SearchSpace
from numasched.scheduler._internal import dry_run
from numasched.testing import CONFIG, make_fleet, make_host, make_nic, make_request, strategies
from tests.planning.fleets import replay
from tests.planning.rooms import fits
from tests.shared import require

# Seeds whose shortest plans have several moves, which few have.
LONG_PLANS = (42, 142, 143, 146, 151, 261, 400, 553, 582, 820, 847, 874)
FILTERS = ["NUMATopologyFilter", "PciPassthroughFilter", "SameHostFilter", "DifferentHostFilter"]
GROUPS = [
    {"name": "apart", "policy": "anti-affinity"},
    {"name": "pairs", "policy": "anti-affinity", "max_server_per_host": 2},
    {"name": "together", "policy": "affinity"},
]


def draw_request(dice, instance, sizes):
    vcpus, keys, specs = dice.choice(sizes), {}, {}
    style = dice.choice(
        ["plain"] * 5 + ["group", "group", "hint", "port", "pages", "wide", "threads", "floating"]
    )
    if style == "group":
        keys["server_group"] = dice.choice(GROUPS)
    elif style == "hint":
        keys["scheduler_hints"] = {dice.choice(["same_host", "different_host"]): [f"g{dice.randrange(3)}"]}
    elif style == "port":
        keys["sriov"] = "physnet0"
    elif style == "pages":
        keys["page_size"] = dice.choice(["large", "any"])
    elif style == "wide" and vcpus % 2 == 0:
        keys["cells"] = 2
    elif style == "threads":
        specs["hw:cpu_thread_policy"] = "require"
    memory_mb = dice.choice([1024, 1024, 2048])
    return make_request(vcpus, memory_mb, specs, pinned=style != "floating", instance=instance, **keys)


def draw_case(seed):
    """A small fleet, and a request that does not fit it."""
    dice = random.Random(seed)
    while True:
        conf = {
            "filter_scheduler": {"enabled_filters": FILTERS},
            "compute": {"packing_host_numa_cells_allocation_strategy": dice.random() < 0.5},
        }
        threads = dice.choice([1, 1, 2])
        hosts = [
            make_host(
                name,
                sockets=(sockets := dice.choice([1, 1, 2])),
                cores=dice.choice([4, 5, 6]) if threads == 1 else 3,
                threads=threads,
                shared_cores=1,
                memory_mb=sockets * dice.choice([5120, 8192]),
                hugepages={2048: 1024},
                reserved_host_memory_mb=0,
                devices=[make_nic(vfs=1, cell=0)] * dice.randrange(2),
            )
            for name in "abc"[: dice.choice([2, 3, 3])]
        ]
        scheduler = Scheduler(make_fleet(hosts), conf)
        for number in range(dice.randint(3, 6 if threads == 1 else 3)):
            request = draw_request(dice, f"g{number}", [1, 2, 2, 3, 3])
            if ranked := scheduler.rank(request):
                scheduler.schedule(attrs.evolve(request, force_hosts=(dice.choice(list(ranked)).host,)))
        guests = [held.instance for host in scheduler.fleet.hosts for held in host.allocations]
        for _ in range(4):
            request = draw_request(dice, "new", [2, 3, 3, 4])
            if not fits(scheduler, request) and fits(Scheduler(make_fleet(hosts), conf), request):
                return scheduler, request, [guest for guest in guests if dice.random() < 0.1]


def fewest_moves(scheduler, request, immovable):
    """None if no state that moves can reach has room."""
    start = {held.instance: seat(host, held) for host in scheduler.fleet.hosts for held in host.allocations}
    queue, seen = deque([(0, scheduler, start)]), {frozenset(start.items())}
    while queue:
        moves, before, seats = queue.popleft()
        fleet = before.fleet
        for instance in sorted(set(seats) - set(immovable)):
            move = Request(instance=instance, operation=Operation.LIVE_MIGRATE)
            for ranked in list(before.rank(move)):
                there = attrs.evolve(move, force_hosts=(ranked.host,))
                state = {**seats, instance: seat(fleet.host(ranked.host), before.select(there)[0].allocation)}
                if frozenset(state.items()) in seen:
                    continue
                seen.add(frozenset(state.items()))
                after = Scheduler(fleet, before.conf)
                after.schedule(there)
                after.confirm(instance)
                if after.rank(request):
                    return moves + 1
                queue.append((moves + 1, after, state))
    return None


def seat(host, held):
    smt = len(host.cells[0].cores[0]) > 1
    return host.name, *[(c.host_cell, c.page_size_kb, smt and frozenset(c.pins.values())) for c in held.cells]


def with_unlike_hosts(scheduler, dice):
    hosts = [
        attrs.evolve(
            host,
            hypervisor_version=dice.choice([6, 8, 8]),
            cpu_info={"features": dice.choice([["avx"], ["avx", "amx"]])},
        )
        for host in scheduler.fleet.hosts
    ]
    return Scheduler(make_fleet(hosts), scheduler.conf)


def check(seed, with_solver, platforms=None):
    scheduler, request, immovable = draw_case(seed)
    if platforms is not None:
        scheduler = with_unlike_hosts(scheduler, random.Random(platforms))
    expected = fewest_moves(scheduler, request, immovable)
    room = make_room(scheduler, request, immovable=immovable, solver=False, effort=20)
    if expected is None:
        assert room.outcome is RoomOutcome.IMPOSSIBLE
    else:
        assert (len(room.plan.moves), room.proven_smallest, room.lower_bound) == (expected, True, expected)
        assert not {move.instance for move in room.plan.moves} & set(immovable)
        assert fits(replay(scheduler, room.plan), request)

    hurried = make_room(scheduler, request, immovable=immovable, solver=False, effort=0.001)
    if hurried.outcome is RoomOutcome.IMPOSSIBLE:
        assert expected is None
    elif expected is not None:
        assert hurried.lower_bound <= expected
        assert not hurried.proven_smallest or len(hurried.plan.moves) == expected

    if with_solver and expected is not None:
        assert _solver.solver_bound(SearchSpace(dry_run(scheduler), request, immovable), 20, 1.0) <= expected
    return expected


def test_plans_and_proofs_hold_where_the_rules_for_moves_limit_each_step():
    lengths = {check(seed, False, seed + offset) for seed in LONG_PLANS for offset in range(3)}
    assert {None, 2} <= lengths


def test_plans_and_proofs_agree_with_trying_every_sequence_of_moves():
    answers = [check(seed, with_solver=False) for seed in (*range(40), *LONG_PLANS)]
    assert {None, 1, 2, 3, 4} <= set(answers)


@pytest.mark.parametrize("seed", LONG_PLANS)
def test_the_solvers_bound_is_never_above_the_truth(seed):
    require(find_spec("ortools"), "OR-Tools")
    check(seed, with_solver=True)


@settings(max_examples=settings.default.max_examples // 2)
@given(strategies.fleets(), st.data())
def test_on_any_hardware_plans_hold_and_the_bound_never_overstates(fleet, data):
    request = data.draw(strategies.requests(fleet.hosts[0]))
    scheduler = Scheduler(fleet, CONFIG)
    space = SearchSpace(dry_run(scheduler), request, ())
    for snapshot in space.hosts(space.start):
        host = snapshot.host
        for gone, guest in enumerate([None, *snapshot.movable]):
            host = host if guest is None else release(host, guest.instance)
            if any(ranked.host == host.name for ranked in dry_run(scheduler).fork(host).rank(request)):
                assert space.min_moves_on(space.start, snapshot) <= gone
                break
    if room := make_room(scheduler, request, solver=False, effort=0.05):
        assert fits(replay(scheduler, room.plan), request)
