"""Rebalancing, and the operations and immovable guests of every plan, mostly on hosts with GPUs."""

import attrs
import pytest

from numasched import InvalidConfig, InvalidInput, Scheduler
from numasched.planning import Plan, apply_plan, capacity, drain, make_room, rebalance
from numasched.testing import CONFIG, make_gpus, make_host, make_request
from tests.planning.fleets import boot, flat_host, pinning_host, replay, scheduler_of
from tests.planning.rooms import occupied, pinned

EITHER = ["migrate", "live-migrate"]


def gpus(count):
    return make_request(2, 2048, {"pci_passthrough:alias": f"gpu:{count}"}, conf=CONFIG)


def gpu_fleet(hosts):
    """Each host has eight GPUs, and one guest with two of them."""
    cards = [make_gpus(4, cell=0), make_gpus(4, cell=1)]
    scheduler = scheduler_of(*[make_host(f"h{number}", devices=cards) for number in range(hosts)])
    for number in range(hosts):
        scheduler.schedule(attrs.evolve(gpus(2), instance=f"gpu{number}", force_hosts=(f"h{number}",)))
    return scheduler


def operations(plan):
    return {move.instance: str(move.operation) for move in plan.moves}


def test_scattered_gpu_guests_are_gathered():
    scheduler = gpu_fleet(48)
    result = rebalance(scheduler, gpus(8), max_moves=100, operation=EITHER)
    assert (result.before, result.after, result.gains) == (0, 36, tuple(range(1, 37)))
    assert apply_plan(scheduler, result.plan).outcome == "done"
    assert capacity(scheduler, gpus(8)).total == 36


@pytest.mark.parametrize("moves", [0, 1, 5])
def test_the_budget_is_kept(moves):
    result = rebalance(gpu_fleet(40), gpus(8), max_moves=moves, operation="migrate")
    assert (len(result.plan.moves), result.after) == (moves, moves)


def test_a_long_plan_has_no_needless_move():
    guests = [[2, 4, 1], [3, 3], [1, 5, 2], [6, 2], [4, 4, 1]]
    scheduler = occupied(*[(pinning_host(f"h{n}-", 8), guests[n % 5]) for n in range(30)])
    result = rebalance(scheduler, pinned(8), max_moves=60)
    moves = [attrs.evolve(move, fingerprint=None) for move in result.plan.moves]
    assert len(moves) > 24 and capacity(replay(scheduler, result.plan), pinned(8)).total == result.after
    for index in range(0, len(moves), 4):
        after = Scheduler(scheduler.fleet)
        valid = apply_plan(after, Plan((*moves[:index], *moves[index + 1 :]))).outcome == "done"
        assert not valid or capacity(after, pinned(8)).total < result.after


def test_the_gain_for_a_group_is_what_its_rules_allow():
    scheduler = occupied(
        *[(pinning_host(f"h{n}-", 8, cells=1, labels={"rack": f"r{n // 4}"}), [2]) for n in range(8)]
    )
    group = {"name": "db", "scopes": [{"label": "rack", "policy": "anti-affinity"}]}
    result = rebalance(scheduler, request := pinned(8, server_group=group))
    assert (result.before, result.gains) == (0, (1, 2))
    assert capacity(replay(scheduler, result.plan), request).total == 2


def test_a_negative_budget_is_refused():
    with pytest.raises(InvalidInput, match="max_moves"):
        rebalance(gpu_fleet(1), gpus(8), max_moves=-1)


def test_only_the_guests_that_need_it_are_migrated_cold():
    scheduler = gpu_fleet(2)
    boot(scheduler, "plain", "h0")
    plan = drain(scheduler, "h0", operation=EITHER).plan
    assert operations(plan) == {"gpu0": "migrate", "plain": "live-migrate"}
    assert set(operations(drain(scheduler, "h0", operation="migrate").plan).values()) == {"migrate"}


def test_a_guest_is_migrated_cold_if_no_host_takes_it_live():
    scheduler = scheduler_of(
        flat_host("new", 8, hypervisor_version=2), flat_host("old", 4, hypervisor_version=1)
    )
    boot(scheduler, "vm", "new")
    request = make_request(8)
    assert not make_room(scheduler, request) and drain(scheduler, "new").stuck
    for result in (
        drain(scheduler, "new", operation=EITHER),
        make_room(scheduler, request, operation=EITHER),
        rebalance(scheduler, request, operation=EITHER),
    ):
        assert operations(result.plan) == {"vm": "migrate"}


def test_room_is_made_by_moving_a_gpu_guest():
    room = make_room(gpu_fleet(2), gpus(8), operation=EITHER)
    assert (list(operations(room.plan).values()), room.proven_smallest) == (["migrate"], True)


def test_an_impossible_answer_names_just_the_guests_in_the_way():
    scheduler = gpu_fleet(2)
    boot(scheduler, "bystander", "h0")
    room = make_room(scheduler, gpus(8), immovable=["bystander"])
    stuck = {guest.instance: guest.reason.code for guest in room.stuck}
    assert (room.outcome, stuck) == ("impossible", dict.fromkeys(["gpu0", "gpu1"], "device-not-migratable"))
    assert room.reason.endswith("gpu0, gpu1 cannot move")
    assert rebalance(scheduler, gpus(8), immovable=["bystander"]).stuck == room.stuck


@pytest.mark.parametrize("operation", ["live-migrate", EITHER])
@pytest.mark.parametrize("plan", [make_room, rebalance])
def test_a_forgotten_configuration_is_an_error(plan, operation):
    scheduler = scheduler_of(*[flat_host(name, 4, devices=[make_gpus(2)]) for name in "ab"])
    for name in "ab":
        boot(scheduler, f"vm-{name}", name, extra_specs={"pci_passthrough:alias": "gpu:1"}, conf=CONFIG)
    with pytest.raises(InvalidConfig, match=r"\[pci\] alias = 'gpu'"):
        plan(Scheduler(scheduler.fleet), make_request(4), operation=operation)


def test_a_random_choice_among_the_best_hosts_does_not_change_the_count():
    conf = {"filter_scheduler": {"host_subset_size": 4}}
    request = make_request(1, 512, server_group={"name": "new", "policy": "affinity"})
    for sizes in ((2, 3, 4, 5), (9, 7, 5, 3)):
        scheduler = scheduler_of(*[flat_host(f"h{size}", size) for size in sizes], conf=conf)
        for name in sizes:
            boot(scheduler, f"vm{name}", f"h{name}", 1)
        found = rebalance(scheduler, request, max_moves=2, operation=EITHER)
        assert found.before == capacity(scheduler, request).total
        assert found.after == capacity(replay(scheduler, found.plan), request).total
