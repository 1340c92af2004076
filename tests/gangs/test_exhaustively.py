"""`schedule_all` against a search that tries everything."""

import os
import random
from collections import Counter

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numasched import NoValidHost, Scheduler
from numasched.model import NestedProvider, Request
from numasched.operations import audit
from numasched.testing import (
    CONFIG,
    DEVICE_PROFILES,
    assert_valid_allocation,
    assert_valid_scopes,
    make_fleet,
    make_fpga,
    make_gpus,
    make_host,
    make_mig_gpus,
    make_nic,
    make_request,
    strategies,
)
from tests.gangs import exhaustive

GIB_KB = 1024 * 1024


def cells(dice):
    def host(name):
        return make_host(
            name, sockets=dice.choice([2, 2, 3]), cores=dice.choice([4, 5]), threads=1, shared_cores=0
        )

    sizes = [(1, 1), (2, 1), (2, 1), (3, 1), (3, 1), (4, 1), (2, 2), (4, 2)]
    drawn = dice.choices(sizes, k=4)
    return [host("a")], [make_request(vcpus, 512, pinned=True, cells=count) for vcpus, count in drawn]


def threads(dice):
    def request():
        specs = {"hw:cpu_thread_policy": dice.choice(["prefer", "require", "isolate"])}
        return make_request(dice.choice([1, 2, 3]), 512, specs, pinned=True)

    return [make_host("a", cores=dice.choice([2, 3]), legacy=True)], [request() for _ in range(3)]


def pages(dice):
    def request():
        size = dice.choice(["large", "any", "1GB", "2MB", None])
        return make_request(1, dice.choice([1024, 2048]), page_size=size, cells=1, pinned=dice.random() < 0.5)

    pools = {GIB_KB: dice.choice([1, 2]), 2048: dice.choice([512, 1024])}
    keys = {"hugepages": pools, "reserved_host_memory_mb": 0, "ram_allocation_ratio": dice.choice([1, 1.5])}
    return [make_host("a", sockets=1, cores=4, threads=1, memory_mb=5120, **keys)], [
        request() for _ in range(3)
    ]


def devices(dice):
    def request():
        specs = {"hw:pci_numa_affinity_policy": dice.choice(["required", "preferred"])}
        specs |= dice.choice([{}, {"pci_passthrough:alias": "gpu:1"}, {"pci_passthrough:alias": "gpu:2"}])
        return make_request(
            dice.choice([1, 2, 3]), 512, specs, pinned=True, sriov=["physnet0"] * dice.choice([0, 0, 1])
        )

    cards = [
        make_gpus(2, cell=0),
        make_gpus(dice.choice([1, 2]), cell=1),
        make_nic(vfs=2, cell=dice.randrange(2)),
    ]
    return [make_host("a", cores=4, threads=1, shared_cores=0, devices=cards)], [request() for _ in range(3)]


def shared_devices(dice):
    specs = [{f"accel:slices{cell}": name} for name in ("1g.6gb", "2g.12gb") for cell in ("", ".0")]
    specs += [
        {"accel:slices": "4g.24gb"},
        *[{f"accel:functions{c}": f} for f in ("gzip", "aes") for c in ("", ".0")],
    ]
    cards = [make_mig_gpus(slices="A30-24GB", cell=cell) for cell in (0, 1)]
    cards += [make_fpga({"gzip": 2, "aes": 2}, cell=cell) for cell in (0, 1)]
    requests = [make_request(dice.choice([1, 2]), 512, dice.choice(specs), pinned=True) for _ in range(3)]
    return [make_host("a", cores=dice.choice([2, 3]), threads=1, shared_cores=0, devices=cards)], requests


def nested_providers(dice):
    gpus = [NestedProvider(f"gpu{n}", {"VGPU": dice.choice([4, 5, 6])}) for n in range(2)]
    requests = [make_request(1, 512, {"resources1:VGPU": dice.choice([1, 2, 2, 3, 4])}) for _ in range(4)]
    return [make_host("a", providers=gpus)], requests


def several_hosts(dice):
    group = dice.choice([None, None, {"name": "g", "policy": "anti-affinity", "max_server_per_host": 2}])
    hosts = [
        make_host(name, sockets=sockets, cores=dice.choice([3, 4]), threads=1, shared_cores=0)
        for name, sockets in zip("abc", (2, 1, 1), strict=True)
    ]
    return hosts, [
        make_request(size, 512, pinned=True, server_group=group) for size in dice.choices([2, 2, 3, 4], k=5)
    ]


def outcome_of(fleet, gang):
    """Judge the scheduler's answer, and name it."""
    scheduler = Scheduler(fleet, CONFIG)
    try:
        selections = scheduler.schedule_all(gang)
    except NoValidHost as refusal:
        assert "search-limit" not in str(refusal)
        assert not exhaustive.fits(fleet, gang)
        return "refused"
    members, after = exhaustive.members_of(gang), scheduler.fleet
    assert exhaustive.keeps_groups(fleet, members, [after.host(selection.host) for selection in selections])
    assert_valid_claims(fleet, after, dict(zip([s.instance for s in selections], members, strict=True)))
    singly = Scheduler(fleet, CONFIG)
    try:
        for request in gang:
            singly.schedule(request)
    except NoValidHost:
        return "searched"
    return "placed"


def assert_valid_claims(before, after, requests):
    """Each new allocation must be valid after those that its host lists before it."""
    for host in before.hosts:
        for held in after.host(host.name).allocations[len(host.allocations) :]:
            assert_valid_allocation(
                host, requests[held.instance], held, CONFIG, DEVICE_PROFILES, fleet=before
            )
            host = attrs.evolve(host, allocations=(*host.allocations, held))


#: For each kind of case, seeds that the weighers place, that only the search does, and that do not fit.
SEEDS = {
    cells: (0, 3, 30, 39, 6, 8),
    threads: (0, 17, 41, 48, 2, 3, 5),
    pages: (8, 5, 7, 24, 33, 0, 1, 2),
    devices: (1, 0, 12, 16, 34, 2, 3, 4),
    shared_devices: (0, 3, 4, 14, 7, 12, 16),
    nested_providers: (1, 0, 3, 10, 11),
    several_hosts: (4, 3, 5, 6, 7, 0, 2),
}


@pytest.mark.parametrize("draw", SEEDS)
def test_a_gang_is_placed_exactly_if_some_arrangement_holds_it(draw):
    outcomes = Counter()
    for seed in range(100) if os.environ.get("HYPOTHESIS_PROFILE") == "thorough" else SEEDS[draw]:
        hosts, requests = draw(random.Random(seed))
        gang = [attrs.evolve(request, instance=f"vm-{number}") for number, request in enumerate(requests)]
        outcomes[outcome_of(make_fleet(hosts), gang)] += 1
    assert {"placed", "searched", "refused"} <= set(outcomes)


@settings(max_examples=settings.default.max_examples // 2)
@given(strategies.racked_fleets(max_racks=2), strategies.gangs(groups=strategies.server_groups()))
def test_so_is_a_gang_under_any_scopes(fleet, gang):
    outcome_of(fleet, gang)


@settings(max_examples=settings.default.max_examples // 4)
@given(strategies.fleets(), st.data())
def test_on_any_hardware_claims_are_valid_and_no_order_of_single_calls_does_better(fleet, data):
    gang = data.draw(strategies.gangs(strategies.requests(fleet.hosts[0]), max_instances=3))
    scheduler = Scheduler(fleet, CONFIG)
    try:
        selections = scheduler.schedule_all(gang)
    except NoValidHost:
        singly = Scheduler(fleet, CONFIG)
        with pytest.raises(NoValidHost):
            [singly.schedule(request) for request in reversed(gang)]
    else:
        requests = dict(zip([s.instance for s in selections], exhaustive.members_of(gang), strict=True))
        assert_valid_claims(fleet, scheduler.fleet, requests)


@settings(max_examples=settings.default.max_examples // 2)
@given(strategies.racked_fleets(), strategies.gangs(groups=strategies.server_groups(), max_instances=3))
def test_a_gang_that_moves_keeps_its_scopes_at_every_step(fleet, gang):
    scheduler = Scheduler(fleet)
    try:
        names = [selection.instance for selection in scheduler.schedule_all(gang)]
        scheduler.schedule_all(Request(instance=name, operation="migrate") for name in names)
    except NoValidHost:
        return
    for name in names:
        assert not audit(scheduler.store).findings
        scheduler.confirm(name)
    assert_valid_scopes(scheduler.fleet)
