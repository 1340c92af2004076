"""The fit on a whole fleet, where hosts share their searches, beside the fit on each host alone."""

from collections import Counter

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numasched import Scheduler
from numasched.hardware import claim, fit
from numasched.model import Allocation, CpuSet, Fleet
from numasched.testing import DEVICE_PROFILES, make_fpga, make_gpus, make_host, make_nic, make_request
from numasched.testing.strategies import hosts, requests
from tests.hardware.support import CONF, gpus, pinned, taken
from tests.hardware.test_against_brute_force import AREAS

# Without totals, every refusal comes from the cells or the devices.
FEATURES = {name: set(features) - {"totals"} for name, features in AREAS.items() if name != "totals"}
SEARCHED = ("l3-split", "shared-pf", "not-linked", "not-paired", "no-common-switch", "function-not-local")
SEARCHED += ("slice-conflict", "slice-not-local")


def variant(host, name, random):
    """The host with a few more of its free CPUs and devices in use."""
    held = {entry.address for allocation in host.allocations for entry in allocation.devices}
    plain = [
        d
        for d in host.devices
        if not (d.functions or d.slices) and d.iommu_group is None and d.address not in held
    ]
    parents = {device.parent for device in host.devices}
    leaves = [device for device in plain if device.address not in parents and device.parent not in held]
    cells = [cell for allocation in host.allocations for cell in allocation.cells]
    pinned = {cpu for cell in cells for cpu in (*cell.pins.values(), *cell.reserved_cpus)}
    free = sorted(set(host.cpu_dedicated_set or ()) - pinned)
    share = random.choice([0, 0.2, 0.5])
    cpus = CpuSet(cpu for cpu in free if random.random() < share)
    host = taken(host, str(cpus), [device for device in leaves if random.random() < 0.25])
    for number, device in enumerate([device for device in host.devices if device.slices]):
        specs = {"accel:slices": random.choice(sorted(device.slices))}
        if random.random() < 0.6 and (found := fit(host, make_request(1, 1, extra_specs=specs), CONF)):
            host = claim(host, Allocation(f"slice{number}", devices=found.devices))
    allocations = [attrs.evolve(a, instance=f"{name}-{a.instance}") for a in host.allocations]
    return attrs.evolve(host, name=name, allocations=tuple(allocations))


def check(scheduler, request):
    """Assert that the scheduler gives each host the answer that it gets alone."""
    alone = {host.name: fit(host, request, CONF, DEVICE_PROFILES) for host in scheduler.fleet.hosts}
    changes = {
        name: sum(len(change.program) for change in found.reconfigurations)
        for name, found in alone.items()
        if found
    }
    assert {ranked.host: ranked.changes for ranked in scheduler.rank(request)} == changes
    explanation = scheduler.explain(request)
    assert explanation.tally == Scheduler(scheduler.fleet, CONF).explain(request).tally
    counted = Counter()
    for line in explanation.tally:
        counted[line.code] += line.count
    own = Counter(verdict.reasons[0].code for verdict in explanation.hosts.values() if not verdict.fits)
    assert [counted[code] for code in SEARCHED] == [own[code] for code in SEARCHED]
    return changes


@pytest.mark.parametrize("area", FEATURES)
@settings(max_examples=settings().max_examples // 3)
@given(data=st.data(), random=st.randoms(use_true_random=True))
def test_every_host_gets_its_own_answer_as_hosts_fill_come_and_go(area, data, random):
    models = data.draw(st.lists(hosts(features=FEATURES[area], max_guests=2), min_size=2, max_size=2))
    request = data.draw(requests(models[0], features=FEATURES[area]))
    members = [variant(models[n % 6 == 0], f"host{n:02}", random) for n in range(30)]
    scheduler = Scheduler(Fleet(hosts=members, device_profiles=DEVICE_PROFILES), CONF)
    for turn in range(2):
        for _ in range(min(len(check(scheduler, request)), 3)):
            scheduler.schedule(request)
        scheduler.store.add_host(variant(models[turn], f"host{turn}5-new", random))
        leaving = scheduler.fleet.host(members[turn].name)
        for allocation in leaving.allocations:
            scheduler.release(allocation.instance)
        scheduler.store.remove_host(leaving.name)
    check(scheduler, request)


SHAPES = {
    "no cells": {"name": "odd", "vcpus": 8, "memory_mb": 8192},
    "a new number of cells": make_host("odd", sockets=3, devices=[make_gpus(2, cell=2, linked=True)]),
    "more cells than a byte has bits": make_host("odd", sockets=12, devices=[make_gpus(2, cell=11)]),
    "more cells than a word has bits": make_host("odd", sockets=66, devices=[make_gpus(2, cell=65)]),
    "too much memory for 32 bits": make_host(
        "odd", memory_mb=2**30, ram_allocation_ratio=8.0, devices=[make_gpus(2)]
    ),
    "more L3 groups": make_host("odd", cores=16, l3_groups=4),
    "more sets of devices": make_host("odd", devices=[make_nic(), make_nic(), make_gpus(2, cell=1)]),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_host_unlike_all_others_is_added_changed_and_removed(shape):
    def usual(name):
        return make_host(name, devices=[make_gpus(2, cell=1, linked=True)])

    scheduler = Scheduler(Fleet(hosts=[usual(f"{letter}-host") for letter in "aeimquwxyz"]), CONF)
    asked = [pinned(2, gpus(2, links="required")), pinned(2, gpus(1)), pinned(6, {"locality:l3": "required"})]
    store = scheduler.store
    for change in (
        lambda: scheduler.schedule(asked[1]),
        lambda: store.add_host(SHAPES[shape]),
        lambda: store.update_host(usual("odd")),
        lambda: store.update_host(SHAPES[shape]),
        lambda: store.remove_host("odd"),
    ):
        change()
        assert all(check(scheduler, request) for request in asked)


def test_answers_stay_right_after_thousands_of_devices_have_come_and_gone():
    def host(name, shares):
        cards = [make_fpga({"A": shares + card}, configured=["A"][: shares % 2]) for card in range(0, 200, 2)]
        return make_host(name, devices=cards[: 100 if shares > 9 else 1])

    scheduler = Scheduler(Fleet(hosts=[host(f"host{n}", n) for n in range(1, 10)]), CONF)
    request = pinned(2, {"accel:functions": "A"})
    before = check(scheduler, request)
    for turn in range(1, 46):
        scheduler.store.update_host(host("host1", 200 * turn + 1))
        assert {ranked.host: ranked.changes for ranked in scheduler.rank(request)} == before
    assert check(scheduler, request) == before
