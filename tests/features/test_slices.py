"""Devices that are cut into slices, from the fleet document to the planners."""

import re
from collections import Counter
from itertools import product

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from numasched import (
    InvalidFleet,
    InvalidRequest,
    NoValidHost,
    NumaschedWarning,
    Scheduler,
    dump,
    hardware,
    load_fleet,
    open_store,
    operations,
    planning,
)
from numasched.formats import host_picture, host_text
from numasched.model import AllocatedDevice, Allocation, Device, Flavor, Host, SliceProfile
from numasched.testing import (
    assert_valid_allocation,
    assert_valid_move,
    make_host,
    make_mig_gpus,
    make_nic,
    make_request,
)
from tests.features.support import devices_of, fill, placed, ranked, refusals, scheduler_of, together

GPU = "0000:10:00.0"


def gpu_host(name="a", *cards, held=(), **keys):
    """A host with an A100 on cell 0, and a guest for each ``held`` pair of a profile and a start."""
    host = make_host(name, devices=cards or [make_mig_gpus()], **keys)
    guests = [
        Allocation(
            f"{name}-{start}",
            {"VCPU": 1, "MEMORY_MB": 512},
            devices=[AllocatedDevice(GPU, slice=profile, start=start)],
        )
        for profile, start in held
    ]
    return attrs.evolve(host, allocations=guests)


def asking(slices, suffix="", specs=None, **keys):
    return make_request(1, 512, extra_specs={f"accel:slices{suffix}": slices, **(specs or {})}, **keys)


def cuts(allocation):
    return [(entry.slice, entry.start) for entry in allocation.devices if entry.slice]


def geometry(name):
    return make_host(devices=[make_mig_gpus(slices=name)]).devices[0]


# The counts are the "Number of Instances Available" of NVIDIA's MIG user guide.
@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("A30-24GB", "1g.6gb=4 1g.6gb+me=1 2g.12gb=2 2g.12gb+me=1 4g.24gb=1"),
        ("A100-40GB", "1g.5gb=7 1g.5gb+me=1 1g.10gb=4 2g.10gb=3 3g.20gb=2 4g.20gb=1 7g.40gb=1"),
        ("a100-80gb", "1g.10gb=7 1g.10gb+me=1 1g.20gb=4 2g.20gb=3 3g.40gb=2 4g.40gb=1 7g.80gb=1"),
        ("H100-80GB", "1g.10gb=7 1g.10gb+me=1 1g.20gb=4 2g.20gb=3 3g.40gb=2 4g.40gb=1 7g.80gb=1"),
        ("H100-94GB", "1g.12gb=7 1g.12gb+me=1 1g.24gb=4 2g.24gb=3 3g.47gb=2 4g.47gb=1 7g.94gb=1"),
        ("H100-96GB", "1g.12gb=7 1g.12gb+me=1 1g.24gb=4 2g.24gb=3 3g.48gb=2 4g.48gb=1 7g.96gb=1"),
    ],
)
def test_a_named_geometry_takes_as_many_of_each_profile_as_nvidia_says(name, counts):
    host = gpu_host("a", make_mig_gpus(slices=name))
    found = [
        f"{profile}={len(fill(scheduler_of(host), asking(profile)))}" for profile in geometry(name).slices
    ]
    assert " ".join(found) == counts


def test_a_geometry_can_be_named_or_listed_in_python_and_is_stored_spelled_out(store):
    listed = {"half": {"size": 2}, "odd": SliceProfile(size=1, starts=[1, 3], max=1)}
    devices = [Device(GPU, slices="A30-24GB"), Device("b", slots=4, slices=listed, mixed_slices=False)]
    store.add_host(Host("a", vcpus=4, memory_mb=4096, devices=devices))
    selection = placed(Scheduler(store), asking("odd,4g.24gb"))
    exported = dump(store.export_fleet())
    named, own = exported["hosts"][0]["devices"]
    assert (named["slots"], named["slices"]["1g.6gb+me"]) == (4, {"size": 1, "max": 1})
    assert own["slices"] == {"half": {"size": 2}, "odd": {"size": 1, "starts": [1, 3], "max": 1}}
    assert load_fleet(exported).host("a").allocations[0].devices == selection.allocation.devices


@pytest.mark.parametrize(
    ("device", "key", "value"),
    [
        ({"slices": "A101"}, "slices", "A101"),
        ({"slices": "A30-24GB", "slots": 8}, "slots", 8),
        ({"slots": 8}, "slots", 8),
        ({"slots": 300, "slices": {"x": {"size": 1}}}, "slots", 300),
        ({"slices": {"x": {"size": 1}}}, "slots", 0),
        ({"slots": 4, "slices": {"x": {"size": 5}}}, "slices.x.size", 5),
        ({"slots": 4, "slices": {"x": {"size": 0}}}, "slices.x.size", 0),
        ({"slots": 4, "slices": {"x": {"size": 2, "starts": [0, 3]}}}, "slices.x.starts", 3),
        ({"slots": 4, "slices": {"x": {"size": 2, "starts": [1, 1]}}}, "slices.x.starts", 1),
        ({"slots": 4, "slices": {"x": {"size": 2, "starts": [-1]}}}, "slices.x.starts[0]", -1),
        ({"slots": 4, "slices": {"x": {"size": 2, "starts": []}}}, "slices.x.starts", []),
        ({"slots": 4, "slices": {"x": {"size": 2, "max": 0}}}, "slices.x.max", 0),
        ({"slots": 4, "slices": {"x,y": {"size": 2}}}, "slices.x,y", "x,y"),
        ({"slices": "A30-24GB", "functions": {"aes": 1}}, "functions", {"aes": 1}),
    ],
)
def test_an_impossible_geometry_is_refused_with_its_key_and_value(device, key, value):
    with pytest.raises(InvalidFleet) as raised:
        load_fleet({"hosts": [{"name": "a", "devices": [{"address": GPU, **device}]}]})
    assert (raised.value.key, raised.value.value) == (f"hosts[a].devices[{GPU}].{key}", value)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({}, "slice: is required"),
        ({"slice": "3g.4gb", "start": 0}, "slice = '3g.4gb'.*did you mean 3g.40gb"),
        ({"slice": "3g.40gb"}, "start: is required"),
        ({"slice": "3g.40gb", "start": 2}, "start = 2.*its starts are 0, 4"),
    ],
)
def test_an_allocation_must_name_a_slice_that_the_device_has(entry, message):
    host = gpu_host()
    held = Allocation("vm", devices=[AllocatedDevice(GPU, **entry)])
    with pytest.raises(InvalidFleet, match=message):
        load_fleet({"hosts": [{**dump(host), "allocations": [dump(held)]}]})
    with pytest.raises(InvalidFleet, match="slice"):
        hardware.claim(host, held)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("accel:slices", "1g.10gb,3g.4gb", "no device has the slice 3g.4gb.*did you mean 3g.40gb"),
        ("accel:slices", ",", "names no slice"),
        ("accel:slices.1", "1g.10gb", "no NUMA cells"),
        ("accel:slice", "1g.10gb", "did you mean accel:slices"),
    ],
)
def test_a_wrong_request_is_refused_with_its_key_and_value(key, value, message):
    flavor = Flavor(1, 512, extra_specs={key: value})
    with pytest.raises(InvalidRequest, match=message) as raised:
        scheduler_of(gpu_host()).schedule({"flavor": flavor})
    assert (raised.value.key, raised.value.value) == (key, value)
    assert [(f.severity, f.key) for f in planning.lint(scheduler_of(gpu_host()), [flavor])] == [
        ("error", key)
    ]


def test_a_real_profile_that_the_fleet_lacks_fits_no_host():
    with pytest.raises(NoValidHost, match="no available device offers the slice 4g"):
        scheduler_of(gpu_host()).schedule(asking("4g.24gb"))


def test_a_device_with_slices_is_never_given_out_whole():
    request = make_request(extra_specs={"pci_passthrough:alias": "gpu:1"})
    assert refusals(scheduler_of(gpu_host()), request) == {"a": "no-free-device"}


@pytest.mark.parametrize(
    ("host", "slices", "code"),
    [
        (make_host("a"), "1g.10gb", "slice-not-offered"),
        (gpu_host("a", make_mig_gpus(enabled=False)), "1g.10gb", "slice-not-offered"),
        (gpu_host(held=[("4g.40gb", 0), ("1g.10gb", 4)]), "3g.40gb", "no-free-slots"),
        (gpu_host(held=[("1g.10gb", 0), ("1g.10gb", 4)]), "3g.40gb", "slots-fragmented"),
        (gpu_host(held=[("3g.40gb", 0)]), "4g.40gb", "slots-fragmented"),
        (gpu_host(held=[("1g.10gb+me", 0)]), "1g.10gb+me", "slice-max-reached"),
        (
            gpu_host("a", make_mig_gpus(mixed_slices=False), held=[("1g.10gb", 0)]),
            "3g.40gb",
            "other-slice-size",
        ),
        (gpu_host(), "4g.40gb,2g.20gb,2g.20gb", "slice-conflict"),
    ],
)
@pytest.mark.parametrize("hosts", [1, 12])
def test_a_refusal_says_which_rule_leaves_no_room(host, slices, code, hosts):
    def copy(name):
        guests = [attrs.evolve(held, instance=name + held.instance) for held in host.allocations]
        return attrs.evolve(host, name=name, allocations=guests)

    assert hardware.fit(host, asking(slices)).code == code
    explanation = scheduler_of(*map(copy, map(str, range(hosts)))).explain(asking(slices))
    assert [(line.code, line.count) for line in explanation.tally] == [(code, hosts)]


def test_a_tied_slice_needs_room_for_the_guest_beside_its_device():
    scheduler = scheduler_of(gpu_host("a", make_mig_gpus(cell=1), cores=3))
    request = make_request(4, pinned=True, extra_specs={"accel:slices.0": "1g.10gb"})
    assert placed(scheduler, request).allocation.cells[0].host_cell == 1
    explanation = scheduler.explain(request)
    assert re.match("cell 1 has room for 1g.10gb but 0 ", str(explanation.hosts["a"].reasons[0]))
    assert "move accel:slices.0 to accel:slices" in str(explanation)
    assert planning.capacity(scheduler, request).hosts["a"].stranded == 1


def test_a_smaller_slice_is_suggested():
    explanation = scheduler_of(gpu_host(held=[("1g.10gb", 0)])).explain(asking("4g.40gb"))
    assert str(explanation.suggestions[0].request.flavor.extra_specs["accel:slices"]) == "3g.40gb"


@pytest.mark.parametrize("order", ["1g.10gb 2g.20gb 4g.40gb", "3g.40gb 4g.40gb", "1g.10gb " * 3 + "4g.40gb"])
def test_small_slices_leave_room_for_the_largest(order):
    scheduler = scheduler_of(gpu_host())
    starts = [cuts(placed(scheduler, asking(name)).allocation)[0][1] for name in order.split()]
    assert starts[-1] == 0 and min(starts[:-1]) >= 4


def _room(host):
    """How many more slices fit, summed over the profiles of each size, largest first."""
    room = Counter()
    for name, count in host_picture(host).devices[0].slots.room.items():
        room[host.devices[0].slices[name].size] += count
    return [room[size] for size in (8, 4, 2, 1)]


@given(
    st.lists(
        st.lists(st.sampled_from(sorted(geometry("A100-80GB").slices)), min_size=1, max_size=2), max_size=3
    )
)
def test_no_other_starts_leave_more_room(guests):
    host = gpu_host()
    for names in guests:
        if not (found := hardware.fit(host, asking(",".join(names)))):
            continue
        after = hardware.claim(host, found)
        for starts in product(range(8), repeat=len(names)):
            entries = [attrs.evolve(e, start=start) for e, start in zip(found.devices, starts, strict=True)]
            try:
                other = hardware.claim(host, attrs.evolve(found, devices=entries))
            except InvalidFleet:
                continue
            assert _room(other) <= _room(after)
        host = after


def test_a_local_device_comes_first_and_then_one_that_is_cut_already():
    scheduler = scheduler_of(gpu_host("a", make_mig_gpus(2, cell=0), make_mig_gpus(cell=1), cores=3))
    request = make_request(2, pinned=True, extra_specs={"accel:slices": "1g.10gb"})
    selections = fill(scheduler, request)
    assert all(devices_of(scheduler, s)[0].cell == s.allocation.cells[0].host_cell for s in selections)
    assert sorted(Counter(s.allocation.devices[0].address for s in selections).values()) == [2, 2]


def test_as_many_slices_as_possible_are_local():
    host = gpu_host("a", make_mig_gpus(cell=0), make_mig_gpus(cell=None))
    found = hardware.fit(host, asking("7g.80gb,7g.80gb", pinned=True))
    assert (found.cells[0].host_cell, len({entry.address for entry in found.devices})) == (0, 2)


def test_a_port_is_paired_with_the_device_of_a_slice_even_when_attached_later():
    cards = [make_nic(pcie_switch="s0"), make_nic(pcie_switch="s1"), make_mig_gpus(pcie_switch="s1")]
    scheduler = scheduler_of(gpu_host("a", *cards))
    first = placed(scheduler, asking("1g.10gb,1g.10gb", specs={"locality:pcie": "paired"}))
    after = scheduler.attach_port(first.instance, {"id": "p", "vnic_type": "direct", "physnet": "physnet0"})
    assert [device.pcie_switch for device in devices_of(scheduler, after)] == ["s1"] * 3
    assert cuts(after.allocation) == cuts(first.allocation)


@pytest.mark.parametrize(
    ("slices", "fits"),
    [
        (["1g.10gb"] * 56, True),
        (["1g.10gb"] * 57, False),
        (["1g.10gb"] * 24 + ["4g.40gb"] * 8, True),
        (["1g.10gb"] * 25 + ["4g.40gb"] * 8, False),
        (["1g.10gb", "2g.20gb", "3g.40gb"] * 8, True),
        (["2g.20gb"] * 9 + ["4g.40gb"] * 8, False),
        (["1g.10gb"] * 9 + ["2g.20gb"] * 9 + ["3g.40gb"] * 9, True),
        (["1g.10gb"] * 11 + ["2g.20gb"] * 9 + ["3g.40gb"] * 9, False),
        (["1g.10gb"] * 9 + ["2g.20gb"] * 16 + ["3g.40gb"] * 3 + ["4g.40gb"] * 2, False),
    ],
)
def test_many_slices_on_eight_gpus_are_decided_within_the_search_limit(slices, fits):
    host, request = gpu_host("a", make_mig_gpus(4), make_mig_gpus(4, cell=1)), asking(",".join(slices))
    found = hardware.fit(host, request)
    if fits:
        assert_valid_allocation(host, request, found)
    else:
        assert found.code in ("slots-fragmented", "slice-conflict")


def test_racing_schedulers_never_overlap(store):
    store.add_host(gpu_host())
    rivals = [(Scheduler(store), name) for name in ("1g.10gb", "1g.10gb", "2g.20gb", "3g.40gb")]
    together(*[lambda rival=rival, name=name: fill(rival, asking(name)) for rival, name in rivals])
    host = store.host("a")
    for held in host.allocations:
        assert_valid_allocation(host, held.request, held)
    assert not ranked(Scheduler(store), asking("1g.10gb"))


@pytest.mark.parametrize("operation", ["live-migrate", "migrate", "evacuate"])
def test_an_imported_guest_gets_the_same_profile_after_a_move(operation):
    source = gpu_host("a", held=[("3g.40gb", 0)], up=operation != "evacuate")
    scheduler = scheduler_of(source, make_host("b"), gpu_host("c", held=[("1g.10gb", 1)]))
    moved = placed(scheduler, {"instance": "a-0", "operation": operation})
    assert (moved.host, cuts(moved.allocation)) == ("c", [("3g.40gb", 4)])


def test_only_a_resize_changes_the_slices():
    scheduler = scheduler_of(gpu_host("a", held=[("3g.40gb", 0)]), gpu_host("b"))
    booted = placed(scheduler, asking("3g.40gb", force_hosts=["a"]))
    smaller = asking("1g.10gb").flavor
    for instance in ("a-0", booted.instance):
        with pytest.raises(InvalidRequest, match="would change the guest's devices"):
            scheduler.schedule({"instance": instance, "operation": "migrate", "flavor": smaller})
        resized = placed(scheduler, {"instance": instance, "operation": "resize", "flavor": smaller})
        assert [name for name, _ in cuts(resized.allocation)] == ["1g.10gb"]


def test_an_imported_guest_keeps_the_slices_that_its_flavor_leaves_out():
    both = [AllocatedDevice(GPU, slice="3g.40gb", start=4), AllocatedDevice(GPU, slice="1g.10gb", start=0)]
    source = attrs.evolve(
        gpu_host(), allocations=[Allocation("vm", {"VCPU": 1, "MEMORY_MB": 512}, devices=both)]
    )
    move = {"instance": "vm", "operation": "migrate", "flavor": asking("1g.10gb").flavor}
    moved = placed(scheduler_of(source, gpu_host("b")), move)
    assert sorted(name for name, _ in cuts(moved.allocation)) == ["1g.10gb", "3g.40gb"]


def test_a_live_migration_needs_the_same_model_of_gpu():
    other = gpu_host("b", make_mig_gpus(slices="H100-80GB", product_id="2330"))
    scheduler = scheduler_of(gpu_host("a", held=[("3g.40gb", 0)]), other)
    assert ranked(scheduler, {"instance": "a-0", "operation": "migrate"}) == ["b"]
    assert (
        refusals(scheduler, {"instance": "a-0", "operation": "live-migrate"})["b"] == "missing-device-model"
    )
    both = gpu_host("c", make_mig_gpus(slices="H100-80GB", product_id="2330"), make_mig_gpus())
    scheduler.store.add_host(both)
    moved = placed(scheduler, {"instance": "a-0", "operation": "live-migrate"})
    assert [device.product_id for device in devices_of(scheduler, moved)] == ["20b5"]
    source = scheduler.fleet.host("a")
    assert_valid_move(source, source.allocations[0], both, moved.allocation, "live-migrate")
    on_h100 = attrs.evolve(moved.allocation, devices=[AllocatedDevice(GPU, slice="3g.40gb", start=0)])
    with pytest.raises(AssertionError, match="missing-device-model"):
        assert_valid_move(source, source.allocations[0], both, on_h100, "live-migrate")


def test_a_tag_forbids_live_migration():
    source = gpu_host("a", make_mig_gpus(tags={"live_migratable": "false"}), held=[("3g.40gb", 0)])
    move = {"instance": "a-0", "operation": "live-migrate"}
    assert refusals(scheduler_of(source, gpu_host("b")), move)["b"] == "device-not-migratable"
    back = {"instance": "b-0", "operation": "live-migrate"}
    assert (
        refusals(scheduler_of(source, gpu_host("b", held=[("1g.10gb", 0)])), back)["a"] == "slice-not-offered"
    )


@pytest.mark.parametrize(
    ("keys", "held", "problem"),
    [
        ({}, [("3g.40gb", 0), ("1g.10gb", 2)], f"slot 2 of device {GPU} is given out twice"),
        ({}, [("1g.10gb+me", 0), ("1g.10gb+me", 1)], "2 slices 1g.10gb+me of at most 1"),
        ({"mixed_slices": False}, [("3g.40gb", 0), ("1g.10gb", 4)], "slices of several sizes"),
    ],
)
def test_the_audit_and_a_claim_find_slices_that_cannot_be_held_together(keys, held, problem):
    host = gpu_host("a", make_mig_gpus(**keys), held=held)
    with pytest.raises(InvalidFleet, match=re.escape(problem)):
        hardware.claim(attrs.evolve(host, allocations=host.allocations[:1]), host.allocations[1])
    store = open_store("memory://")
    with pytest.warns(NumaschedWarning, match=re.escape(problem)):
        store.import_fleet({"hosts": [dump(host)]})
    assert problem in str(operations.audit(store))


@pytest.mark.parametrize(
    "card",
    [
        make_mig_gpus(slices="A30-24GB"),
        make_mig_gpus(slots=8, slices={"3g.40gb": {"size": 3, "starts": [0, 4]}, "1g.10gb": {"size": 1}}),
        make_mig_gpus(slots=8, slices={"3g.40gb": {"size": 4, "starts": [4]}, "1g.10gb": {"size": 1}}),
        make_mig_gpus(slices={}),
    ],
    ids=["another geometry", "another size", "another start", "MIG off"],
)
def test_a_new_geometry_under_a_guest_withholds_the_device(store, card):
    store.add_host(gpu_host(held=[("3g.40gb", 0)]))
    changed, scheduler = gpu_host("a", card), scheduler_of(gpu_host("b", make_mig_gpus()), store=store)
    with pytest.raises(InvalidFleet, match="would break the claims of a-0"):
        store.import_fleet({"hosts": [dump(changed)]})
    assert list(store.report("a", hardware=changed)) == ["a-0"]
    assert "a-0" in str(operations.audit(store))
    assert host_picture(store.host("a")).devices[0].state == "held"
    for specs in (
        {"accel:slices": "1g.10gb"},
        {"accel:slices": "1g.6gb"},
        {"pci_passthrough:alias": "gpu:1"},
    ):
        assert "a" not in ranked(scheduler, make_request(extra_specs=specs))
    with pytest.warns(NumaschedWarning):
        assert load_fleet(dump(store.export_fleet())).host("a") == store.host("a")
    assert cuts(placed(scheduler, {"instance": "a-0", "operation": "migrate"}).allocation) == [("3g.40gb", 4)]


def test_a_new_geometry_that_keeps_the_held_slices_breaks_nothing():
    scheduler = scheduler_of(gpu_host(held=[("3g.40gb", 0)]))
    card = make_mig_gpus(slots=8, slices={"3g.40gb": {"size": 4}})
    assert not scheduler.store.report("a", hardware=gpu_host("a", card))
    assert len(fill(scheduler, asking("3g.40gb"))) == 1


def test_a_one_time_device_is_disabled_when_a_holder_leaves():
    host = gpu_host("a", make_mig_gpus(tags={"one_time_use": "true"}), held=[("1g.10gb", 0), ("1g.10gb", 4)])
    scheduler = scheduler_of(host, gpu_host("b", held=[("4g.40gb", 0), ("2g.20gb", 4)]))
    assert not planning.make_room(scheduler, asking("7g.80gb")).plan
    scheduler.release("a-0")
    assert ranked(scheduler, asking("1g.10gb")) == ["b"]
    scheduler.store.enable_device("a", GPU)
    assert ranked(scheduler, asking("4g.40gb")) == ["a"]


@pytest.mark.parametrize("pinned", [False, True])
def test_capacity_counts_what_scheduling_would_place(pinned):
    hosts = [gpu_host("a"), gpu_host("b", held=[("1g.10gb", 1)]), gpu_host("c", held=[("1g.10gb", 6)])]
    found = planning.capacity(scheduler_of(*hosts), asking("2g.20gb", pinned=pinned))
    assert {name: host.count for name, host in found.hosts.items()} == {"a": 3, "b": 2, "c": 3}


def test_a_drain_finds_starts_for_every_guest_or_says_who_is_stuck():
    source = gpu_host("a", held=[("4g.40gb", 0), ("2g.20gb", 4), ("1g.10gb", 6)])
    scheduler = scheduler_of(source, gpu_host("b"))
    assert len(planning.drain(scheduler, ["a"]).plan.moves) == 3
    (stuck,) = planning.drain(scheduler_of(source, gpu_host("b", held=[("1g.10gb", 0)])), ["a"]).stuck
    assert stuck.instance == "a-0" and "not where 4g.40gb can start" in str(stuck.reason)


def test_making_room_moves_the_slice_that_blocks_the_start():
    hosts = [gpu_host(name, held=[("1g.10gb", 1), ("1g.10gb", 2), ("1g.10gb", 5)]) for name in "ab"]
    scheduler = scheduler_of(*hosts)
    plan = planning.make_room(scheduler, asking("3g.40gb")).plan
    assert [move.instance[1:] for move in plan.moves] == ["-5"]


def test_hosts_with_uncut_gpus_are_spared():
    scheduler = scheduler_of(
        gpu_host("a"), gpu_host("b"), conf={"filter_scheduler": {"pci_weight_multiplier": 9}}
    )
    assert len({placed(scheduler, asking("1g.10gb")).host for _ in range(7)}) == 1


def test_pictures_show_the_slices_and_the_room():
    host = gpu_host(held=[("3g.40gb", 4), ("1g.10gb", 0), ("1g.10gb+me", 2)])
    assert "slots 4-7 of 8: 3g.40gb for a-4" in host_text(host)
    assert "room for 2 x 1g.10gb" in host_text(host)


@pytest.mark.parametrize(("first", "second"), [("1g.6gb+me", "2g.12gb+me"), ("2g.12gb+me", "1g.6gb+me")])
def test_an_a30_holds_one_slice_with_media_engines(first, second):
    card = make_mig_gpus(slices="A30-24GB")
    assert hardware.fit(gpu_host("a", card), asking(f"{first},{second}")).code == "slice-conflict"
    host = gpu_host("a", card, held=[(first, 0)])
    assert hardware.fit(host, asking(second)).code == "slice-max-reached"
    plain = hardware.fit(host, asking(second.removesuffix("+me")))
    forbidden = attrs.evolve(plain, devices=[attrs.evolve(plain.devices[0], slice=second)])
    with pytest.raises(AssertionError, match="excludes"):
        assert_valid_allocation(host, asking(second), forbidden)
    with pytest.warns(NumaschedWarning, match="exclude each other"):
        load_fleet({"hosts": [dump(attrs.evolve(host, allocations=(*host.allocations, forbidden)))]})


@pytest.mark.parametrize("other", ["x", "y"])
def test_a_profile_excludes_only_other_profiles_of_its_device(other):
    device = {"address": GPU, "slots": 2, "slices": {"x": {"size": 1, "excludes": [other]}}}
    with pytest.raises(InvalidFleet, match=f"slices.x.excludes = '{other}'"):
        load_fleet({"hosts": [{"name": "a", "vcpus": 1, "memory_mb": 1024, "devices": [device]}]})


@pytest.mark.parametrize(
    ("held", "wanted", "total", "stranded"),
    [
        ([("1g.10gb", 0), ("1g.10gb", 4)], "3g.40gb", 0, 1),
        ([("1g.10gb", 1), ("1g.10gb", 3)], "2g.20gb", 1, 1),
        ([("3g.40gb", 0)], "1g.10gb", 3, 1),
        ([], "2g.20gb", 3, 0),  # no layout lets it use the last two slots
        ([("4g.40gb", 0)], "1g.10gb", 3, 0),
    ],
)
def test_slots_are_stranded_if_other_starts_would_make_room(held, wanted, total, stranded):
    result = planning.capacity(scheduler_of(gpu_host(held=held)), asking(wanted))
    assert (result.total, result.stranded) == (total, stranded)
    assert result.stranded_resources.get(wanted, 0) == stranded
