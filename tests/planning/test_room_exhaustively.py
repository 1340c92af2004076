"""make_room against a search for the shortest path that knows nothing but the scheduler."""

import heapq
import itertools
import math
import random
from importlib.util import find_spec

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numasched import NoValidHost, Scheduler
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
    queue, order, seen = [(0, 0, scheduler, start)], itertools.count(1), {frozenset(start.items()): 0}
    while queue:
        moves, _, before, seats = heapq.heappop(queue)
        if before.rank(request):
            return moves
        fleet = before.fleet
        for party in parties(fleet, immovable):
            for host in fleet.hosts:
                others = tuple(other.name for other in fleet.hosts if other is not host)
                there = [
                    Request(instance=name, operation=Operation.LIVE_MIGRATE, ignore_hosts=others)
                    for name in party
                ]
                try:
                    state = seats | {s.instance: seat(host, s.allocation) for s in before.select_all(there)}
                except NoValidHost:
                    continue
                if seen.get(frozenset(state.items()), math.inf) > moves + len(party):
                    seen[frozenset(state.items())] = moves + len(party)
                    after = Scheduler(fleet, before.conf)
                    for selection in after.schedule_all(there):
                        after.confirm(selection.instance)
                    heapq.heappush(queue, (moves + len(party), next(order), after, state))
    return None


def parties(fleet, immovable):
    """Each guest alone, and the affinity group as one."""
    guests = sorted((held.instance, held.server_group) for host in fleet.hosts for held in host.allocations)
    together = [name for name, group in guests if group == "together"]
    found = [[name] for name, _ in guests] + [together] * (len(together) > 1)
    return [party for party in found if not set(party) & set(immovable)]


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
