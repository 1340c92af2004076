"""Resizes in place and attached devices, together with preemption, reports and reservations."""

from itertools import combinations
from random import Random

import pytest

from numasched import InvalidRequest, NoValidHost, Scheduler, dump, unshelve_request
from numasched.operations import Agent, audit
from numasched.testing import (
    CONFIG,
    assert_valid_allocation,
    assert_valid_preemption,
    make_fleet,
    make_fpga,
    make_gpus,
    make_host,
    make_request,
)
from tests.scheduler.test_in_place import PINNED, eight_cpus, fits_on_a, flavor, resize, running

pytestmark = pytest.mark.filterwarnings("ignore::numasched.NumaschedWarning")


def spot(scheduler, instance, size, priority=-1, host="a"):
    keys = {"preemptible": True, "priority": priority, "force_hosts": [host]}
    scheduler.schedule({"instance": instance, "flavor": size, **keys})


@pytest.mark.parametrize("ending", ["confirm", "revert"])
def test_it_preempts_for_its_growth_alone(ending):
    scheduler, _ = running(flavor(4))
    spot(scheduler, "low", flavor(2), -2)
    spot(scheduler, "high", flavor(2), -1)
    before, request = scheduler.fleet, resize(flavor(6), preempt=True)
    (selection,) = scheduler.schedule(request)
    assert selection.victims == ("low",)
    assert_valid_preemption(before, request, selection)
    agent = Agent(scheduler.store, "a")
    assert (agent.fetch("vm"), audit(scheduler.store).findings) == (None, ())
    assert not fits_on_a(scheduler, flavor(1))
    if ending == "confirm":
        scheduler.release("low")
    getattr(scheduler, ending)("vm")
    assert agent.fetch("vm").resources["PCPU"] == {"confirm": 6, "revert": 4}[ending]
    assert audit(scheduler.store).findings == ()


@pytest.mark.parametrize("seed", range(25))
def test_its_victims_are_the_lowest_and_then_the_fewest(seed):
    dice = Random(seed)
    scheduler, _ = running(flavor(2), eight_cpus(cores=6))
    spots = {f"s{number}": (dice.randint(1, 2), dice.randint(-2, 0)) for number in range(5)}
    for instance, (vcpus, priority) in spots.items():
        spot(scheduler, instance, flavor(vcpus, 256), priority)
    wanted = dice.randint(6, 12)
    gap = wanted - 12 + sum(vcpus for vcpus, _ in spots.values())

    def cost(victims):
        return max([spots[name][1] for name in victims], default=-9), len(victims)

    lower = [name for name in spots if spots[name][1] < 0]
    sets = [names for size in range(6) for names in combinations(lower, size)]
    least = min([cost(names) for names in sets if sum(spots[name][0] for name in names) >= gap], default=None)
    try:
        found = cost(scheduler.schedule(resize(flavor(wanted), preempt=True))[0].victims)
    except NoValidHost:
        found = None
    assert found == least


def test_it_preempts_on_another_host_for_a_shared_disk():
    ceph = {"name": "ceph", "resources": {"DISK_GB": 100}, "hosts": ["a", "b"]}
    hosts = [eight_cpus(disk_gb=0), make_host("b", disk_gb=0)]
    scheduler = Scheduler(make_fleet(hosts, shared_providers=[ceph]))
    scheduler.schedule({"instance": "vm", "flavor": flavor(2, root_gb=60), "force_hosts": ["a"]})
    spot(scheduler, "low", flavor(2, root_gb=20), -2, "b")
    spot(scheduler, "high", flavor(2, root_gb=20), -1, "b")
    assert scheduler.schedule(resize(flavor(2, root_gb=80), preempt=True))[0].victims == ("low",)
    assert audit(scheduler.store).findings == ()
    assert not scheduler.rank({"flavor": flavor(1, root_gb=1)})


def test_it_preempts_in_a_gang():
    scheduler, _ = running(flavor(4))
    spot(scheduler, "spot", flavor(4))
    resized, new = scheduler.schedule_all([resize(flavor(8), preempt=True), {"flavor": flavor(2)}])
    assert (resized.victims, new.host, audit(scheduler.store).findings) == (("spot",), "b", ())


def test_a_refusal_tells_what_is_in_the_way_and_names_no_key_that_was_not_given():
    scheduler, _ = running(flavor(4))
    scheduler.schedule({"instance": "neighbour", "flavor": flavor(4), "force_hosts": ["a"]})
    with pytest.raises(NoValidHost, match="In the way on a: 1 guest") as refusal:
        scheduler.schedule(resize(flavor(8), preempt=True))
    assert refusal.value.explanation.hosts["b"].reasons[0].code == "not-own-host"


def test_a_victim_that_is_being_resized_counts_once():
    scheduler = Scheduler(make_fleet([eight_cpus()]))
    spot(scheduler, "vm", flavor(4, 4096))
    scheduler.schedule(resize(flavor(2, 3072)))
    assert scheduler.schedule({"flavor": flavor(6, 5120), "preempt": True})[0].victims == ("vm",)
    assert fits_on_a(scheduler, flavor(2, 3072))
    assert not fits_on_a(scheduler, flavor(2, 3073))


def test_the_kit_judges_a_neighbour_by_either_size():
    scheduler, _ = running(flavor(4))
    request = {"instance": "new", "flavor": flavor(2), "force_hosts": ["a"]}
    (too_early,) = scheduler.select(request)
    scheduler.schedule(resize(flavor(6)))
    host = scheduler.fleet.host("a")
    assert_valid_allocation(host, request, scheduler.schedule(request)[0].allocation)
    with pytest.raises(AssertionError):
        assert_valid_allocation(host, request, too_early.allocation)


def test_a_revert_mends_a_claim_that_only_the_new_size_had_broken():
    scheduler, _ = running(flavor(4))
    scheduler.schedule(resize(flavor(8)))
    assert scheduler.store.report("a", hardware=eight_cpus(cpu_dedicated_set="0-2,4-6")) == ["vm"]
    scheduler.revert("vm")
    assert "former_hardware" not in dump(scheduler.store.find("vm")[0][1])
    assert scheduler.schedule(resize(flavor(2)))


def test_the_audit_names_once_a_device_that_both_sizes_have_lost():
    specs = {**PINNED, "pci_passthrough:alias": "gpu:1"}
    scheduler, _ = running(flavor(4, specs=specs), eight_cpus(devices=[make_gpus()]))
    scheduler.schedule(resize(flavor(2, specs=specs)))
    scheduler.store.report("a", hardware=eight_cpus())
    assert [finding.kind for finding in audit(scheduler.store).findings] == ["hardware-missing"]


def test_a_repeated_attach_gets_its_device_although_a_move_has_begun():
    scheduler, _ = running(flavor(4), eight_cpus(devices=[make_gpus(2)]))
    first = scheduler.attach_device("vm", "gpu", "req")
    scheduler.schedule(resize(flavor(2)))
    assert scheduler.attach_device("vm", "gpu", "req").allocation.devices == first.allocation.devices
    with pytest.raises(InvalidRequest, match="being moved"):
        scheduler.attach_device("vm", "gpu", "other")


def test_an_unused_slot_is_not_a_guest():
    scheduler = Scheduler(make_fleet(1), CONFIG)
    (slot,) = scheduler.reserve("acme", {"flavor": flavor(2), "project_id": "p"})
    with pytest.raises(InvalidRequest, match="unused slot"):
        scheduler.set_metadata(slot.instance, {"owner": "ops"})
    with pytest.raises(InvalidRequest, match="unused slot"):
        unshelve_request(slot.allocation)


def test_others_may_share_its_function_during_the_resize():
    gzip = {**PINNED, "accel:functions": "gzip"}
    scheduler, held = running(flavor(4, specs=gzip), eight_cpus(devices=[make_fpga({"gzip": 2})]))
    scheduler.schedule(resize(flavor(2, specs=gzip)))
    assert held.reconfigurations and fits_on_a(scheduler, flavor(2, specs=gzip))


def test_a_guest_is_unshelved_with_the_priority_that_only_its_allocation_states():
    (placed,) = Scheduler(make_fleet([make_host("a")]), CONFIG).schedule(make_request())
    request = unshelve_request({**dump(placed.allocation), "priority": 7, "preemptible": True})
    assert (request.priority, request.preemptible) == (7, True)
