"""A running guest changes its size without moving."""

import attrs
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from numasched import InvalidRequest, NoValidHost, Scheduler, domain_xml, dump, load_fleet
from numasched.hardware import fit
from numasched.operations import Agent, audit
from numasched.testing import CONFIG, assert_valid_allocation, make_fleet, make_gpus, make_host, make_request

PINNED = {"hw:cpu_policy": "dedicated"}


def flavor(vcpus, memory_mb=1024, specs=PINNED, **keys):
    return {"vcpus": vcpus, "memory_mb": memory_mb, "extra_specs": specs, **keys}


def resize(new, **keys):
    return {"instance": "vm", "operation": "resize", "flavor": new, "in_place": True, **keys}


def eight_cpus(name="a", **keys):
    return make_host(name, **{"sockets": 1, "cores": 4, "shared_cores": 0, "memory_mb": 8704, **keys})


def running(old, host=None, conf=CONFIG, **fleet):
    scheduler = Scheduler(make_fleet([host or eight_cpus(), make_host("b")], **fleet), conf)
    (placed,) = scheduler.schedule({"instance": "vm", "flavor": old, "force_hosts": ["a"]})
    return scheduler, placed.allocation


def fits_on_a(scheduler, other):
    return bool(scheduler.rank({"flavor": other, "force_hosts": ["a"]}))


def pins(allocation):
    return {vcpu: cpu for cell in allocation.cells for vcpu, cpu in cell.pins.items()}


@pytest.mark.parametrize("ending, vcpus", [("confirm", 4), ("revert", 6)])
def test_a_guest_shrinks_from_six_to_four_on_a_host_of_eight(store, ending, vcpus):
    store.import_fleet(make_fleet([eight_cpus()]))
    scheduler = Scheduler(store)
    (old,) = scheduler.schedule({"instance": "vm", "flavor": flavor(6), "project_id": "p"})
    (new,) = scheduler.schedule(resize(flavor(4)))
    assert pins(new.allocation) == {vcpu: pins(old.allocation)[vcpu] for vcpu in range(4)}
    assert Agent(store, "a").fetch("vm") == new.allocation
    assert Scheduler(store).schedule(resize(flavor(4))) == [new]
    assert fits_on_a(Scheduler(store), flavor(2)) and not fits_on_a(scheduler, flavor(3))
    assert not audit(load_fleet(dump(scheduler.fleet))).findings
    assert getattr(scheduler, ending)("vm")
    (held,) = scheduler.fleet.host("a").allocations
    assert (len(pins(held)), held.role, held.request.in_place) == (vcpus, None, False)
    assert fits_on_a(scheduler, flavor(8 - vcpus)) and not fits_on_a(scheduler, flavor(9 - vcpus))


def test_it_holds_the_larger_of_each_amount():
    scheduler, _ = running(flavor(2, 6144))
    scheduler.schedule(resize(flavor(6, 1024)))
    assert fits_on_a(scheduler, flavor(2, 2048))
    assert not fits_on_a(scheduler, flavor(3, 2048)) and not fits_on_a(scheduler, flavor(2, 2049))


def test_it_is_refused_if_its_own_cell_is_full_although_another_has_room():
    scheduler, old = running(flavor(2), eight_cpus(sockets=2))
    for name in "xy":
        scheduler.schedule({"instance": name, "flavor": flavor(6), "force_hosts": ["a"]})
    scheduler.release(next(h.instance for h in scheduler.fleet.host("a").allocations if h.cells[0].host_cell))
    assert old.cells[0].host_cell == 0
    with pytest.raises(NoValidHost) as refusal:
        scheduler.schedule(resize(flavor(3)))
    assert "cell 0 has 2 free dedicated CPUs, 3 needed" in refusal.value.explanation.describe("a")
    assert not scheduler.rank(resize(flavor(3))) and not scheduler.explain(resize(flavor(3))).placed


def test_a_guest_shrinks_on_a_host_that_has_become_overfull():
    scheduler, _ = running(flavor(8, specs={}), make_host("a", vcpus=8))
    scheduler.schedule({"flavor": flavor(8, specs={}), "force_hosts": ["a"]})
    overfull = attrs.evolve(scheduler.fleet.host("a"), cpu_allocation_ratio=1.0)
    with pytest.warns(match="overfull"):
        scheduler = Scheduler(dump(make_fleet([overfull])))
    assert scheduler.schedule(resize(flavor(4, specs={})))[0].allocation.resources["VCPU"] == 4


def test_the_filters_still_judge_the_new_flavor_but_do_not_count_the_guest_again():
    filters = ["NumInstancesFilter", "AggregateInstanceExtraSpecsFilter"]
    conf = {"filter_scheduler": {"enabled_filters": filters, "max_instances_per_host": 1}}
    scheduler, _ = running(flavor(2), conf=conf)
    assert scheduler.rank(resize(flavor(4)))
    assert not scheduler.rank(resize(flavor(4, specs={**PINNED, "aggregate_instance_extra_specs:ssd": "1"})))


@pytest.mark.parametrize("gpus, kept", [(1, 1), (2, 2), (3, 2)])
def test_it_keeps_the_devices_that_the_new_flavor_still_asks_for(gpus, kept):
    def with_gpus(count):
        return flavor(2, specs={**PINNED, "pci_passthrough:alias": f"gpu:{count}"})

    scheduler, old = running(with_gpus(2), eight_cpus(devices=[make_gpus(3)]))
    (new,) = scheduler.schedule(resize(with_gpus(gpus)))
    assert len(new.allocation.devices) == gpus and new.allocation.devices[:kept] == old.devices[:kept]
    assert fits_on_a(scheduler, with_gpus(1)) is (gpus < 3)
    assert domain_xml(new.allocation, scheduler.fleet.host("a")).count("<hostdev") == gpus


def test_its_disk_and_vgpu_stay_on_their_providers():
    host = eight_cpus(providers=[{"name": name, "resources": {"VGPU": 2}} for name in ("gpu0", "gpu1")])
    pool = {"name": "ceph", "resources": {"DISK_GB": 100}, "hosts": ["a", "b"]}
    specs = {**PINNED, "resources:VGPU": "1"}
    scheduler, old = running(flavor(2, specs=specs, root_gb=60), host, shared_providers=[pool])
    assert not scheduler.rank(resize(flavor(2, specs=specs, root_gb=101)))
    (new,) = scheduler.schedule(resize(flavor(2, specs={**specs, "resources:VGPU": "2"}, root_gb=90)))
    assert {entry.name for entry in new.allocation.providers} == {entry.name for entry in old.providers}
    assert scheduler.rank({"flavor": flavor(1, root_gb=10)})
    assert not scheduler.rank({"flavor": flavor(1, root_gb=11)})


@pytest.mark.parametrize(
    "request_, key",
    [
        (resize(flavor(4, specs={**PINNED, "hw:numa_nodes": "2"})), "in_place"),
        (resize(flavor(4, specs={})), "in_place"),
        (resize(flavor(4), operation="migrate"), "in_place"),
        (resize(flavor(4), force_hosts=["b"]), "force_hosts"),
    ],
)
def test_what_cannot_be_done_in_place_is_invalid(request_, key):
    scheduler, _ = running(flavor(2))
    with pytest.raises(InvalidRequest) as error:
        scheduler.schedule(request_)
    assert error.value.key == key


def test_an_ordinary_resize_is_no_repeat_of_one_in_place():
    scheduler, _ = running(flavor(2), conf={"DEFAULT": {"allow_resize_to_same_host": True}})
    scheduler.schedule(resize(flavor(4)))
    with pytest.raises(InvalidRequest, match="is being moved"):
        scheduler.schedule(resize(flavor(4), in_place=False))


@given(
    threads=st.sampled_from([2, 4]),
    policy=st.sampled_from(["prefer", "require", "isolate"]),
    emulator=st.sampled_from([{}, {"hw:emulator_threads_policy": "isolate"}]),
    l3=st.sampled_from([{}, {"locality:l3": "required"}]),
    neighbours=st.lists(st.integers(1, 3), max_size=3),
    sizes=st.tuples(st.integers(1, 6), st.integers(1, 8)),
)
def test_it_fits_whenever_a_new_guest_would_in_its_place(threads, policy, emulator, l3, neighbours, sizes):
    host = make_host("a", sockets=1, cores=6, threads=threads, l3_groups=2, legacy=True)
    specs = {"hw:cpu_thread_policy": policy, **emulator, **l3}
    before, after = (make_request(size, 1024, specs, pinned=True, instance="vm") for size in sizes)
    scheduler = Scheduler(make_fleet([host]))
    for request in [*[make_request(size, pinned=True) for size in neighbours[:1]], before]:
        assume(scheduler.rank(request))
        old = scheduler.schedule(request)[0].allocation
    for request in [make_request(size, pinned=True) for size in neighbours[1:]]:
        if scheduler.rank(request):
            scheduler.schedule(request)
    host = scheduler.fleet.host("a")
    others = attrs.evolve(host, allocations=[held for held in host.allocations if held is not old])
    assert bool(scheduler.rank(resize(after.flavor))) is bool(fit(others, after))
    if fit(others, after):
        new = scheduler.schedule(resize(after.flavor))[0].allocation
        assert_valid_allocation(scheduler.fleet.host("a"), after, new)
        assert not audit(scheduler.fleet).findings
        if not l3:  # under require, a lone pin is given up if a neighbour has taken its sibling
            kept = pins(old).items() & pins(new).items()
            assert len(kept) >= min(sizes) - (policy == "require" and min(sizes) % 2)
