"""For each rule about devices: an allocation that keeps it, and a change that breaks it."""

import pytest

from numasched.model import AllocatedDevice, Allocation
from numasched.testing import (
    assert_valid_allocation,
    make_fpga,
    make_gpus,
    make_host,
    make_mig_gpus,
    make_nic,
    make_request,
)
from tests.kit.allocations import broken, cell, holding, other

# The devices of the first three cards.
A0, A1, A2, A3 = (f"0000:10:00.{n}" for n in range(4))
B0, B1 = (f"0000:11:00.{n}" for n in range(2))
C0 = "0000:12:00.0"

BIG = {"product_id": "2330", "traits": ["CUSTOM_GPU_BIG"]}
VF, PF = ({"vnic_type": kind, "physnet": "physnet0"} for kind in ("direct", "direct-physical"))
ON_CELL_0, ON_CELL_1 = cell(vcpus=[0]), cell(vcpus=[0], on=1)


def host(*cards, others=(), **keys):
    return make_host(devices=cards, allocations=others, **keys)


def asking(specs=None, *, alias=None, **keys):
    return make_request(1, 1024, (specs or {}) | ({"pci_passthrough:alias": alias} if alias else {}), **keys)


def share(address, function, guest_cell=None):
    return AllocatedDevice(address, guest_cell=guest_cell, function=function)


@pytest.mark.parametrize(
    "wrong",
    [[A0], [A0, A1, A2], [A0, A0], [A0, A3], [A0, C0], [A0, AllocatedDevice(A1, "nobody")]],
    ids=["too few", "too many", "twice", "held", "unknown", "unknown requester"],
)
def test_d1_each_unit_has_a_free_device_of_its_own(wrong):
    busy = host(make_gpus(4), others=[other(A3)])
    assert not broken(busy, asking(alias="gpu:2"), holding(A0, AllocatedDevice(A1, "gpu")))
    assert broken(busy, asking(alias="gpu:2"), holding(*wrong)) == {"D1"}


def test_d1_entries_without_a_requester_are_matched_and_those_with_one_are_believed():
    mixed, request = host(make_gpus(**BIG), make_gpus(2)), asking(alias="gpu:1,big-gpu:1")
    assert not broken(mixed, request, holding(A0, B0))
    assert broken(mixed, request, holding(B0, B1)) == {"D1"}
    assert broken(mixed, request, holding(AllocatedDevice(A0, "gpu"), AllocatedDevice(B0, "big-gpu"))) == {
        "D3"
    }


def test_many_like_ports_without_requesters_are_judged_without_trying_every_order():
    nic = host(make_nic(vfs=40))
    vfs = [device.address for device in nic.devices[1:]]
    request = asking({"locality:distinct_pfs": "true"}, ports=[VF] * 40)
    assert broken(nic, request, holding(*vfs)) == {"locality:distinct_pfs"}


def test_d2_a_pf_and_its_child_are_never_both_held():
    cards = make_nic(vfs=1), make_nic(vfs=1)
    assert not broken(host(*cards), asking(ports=[PF, VF]), holding(A0, B1))
    assert broken(host(*cards), asking(ports=[PF, VF]), holding(A0, A1)) == {"D2"}
    assert broken(host(*cards, others=[other(A1)]), asking(ports=[PF]), holding(A0)) == {"D2"}
    assert broken(host(*cards, others=[other(A0)]), asking(ports=[VF]), holding(A1)) == {"D2"}


def test_d2_holds_for_shares_too():
    cards = make_fpga({"A": 2}, type="type-PF"), make_nic(vfs=0, type="type-VF", parent=A0)
    assert broken(host(*cards, others=[other(share(A0, "A"))]), asking(ports=[VF]), holding(B0)) == {"D2"}
    request = asking({"accel:functions": "A"})
    assert broken(host(*cards, others=[other(B0)]), request, holding(share(A0, "A"))) == {"D2"}


def test_d3_an_alias_takes_only_its_kind():
    cards = make_nic(vfs=1), make_nic(vfs=1, tags={"remote_managed": "true"})
    assert not broken(host(*cards), asking(alias="vf:1"), holding(A1))
    assert broken(host(*cards), asking(alias="vf:1"), holding(A0)) == {"D3"}
    assert broken(host(*cards), asking(alias="vf:1"), holding(B1)) == {"D3"}


@pytest.mark.parametrize("wrong", [A0, B1])
def test_d4_a_port_takes_its_type_on_its_network(wrong):
    nics = host(make_nic(), make_nic("blue"))
    assert not broken(nics, asking(ports=[VF]), holding(AllocatedDevice(A1, "port-0")))
    assert broken(nics, asking(ports=[VF]), holding(wrong)) == {"D4"}


@pytest.mark.parametrize(
    ("policy", "allowed"),
    [("required", {0}), ("socket", {0, 1}), ("legacy", {0, None}), ("preferred", {0, 1, 2, None})],
)
def test_d5_the_policy_says_how_far_a_device_may_be(policy, allowed):
    port = {**VF, "numa_affinity_policy": policy}
    for place in (0, 1, 2, None):
        nic = host(make_nic(cell=place), cells_per_socket=2)
        verdict = broken(nic, asking(ports=[port], cells=1), holding(ON_CELL_0, A1))
        assert verdict == (set() if place in allowed else {"D5"})
        assert not broken(nic, asking(ports=[port]), holding(A1))


def test_d5_two_unknown_sockets_are_not_the_same_socket():
    cells = [{"id": n, "cores": [[n]], "memory_mb": 4096} for n in range(2)]
    request = asking(ports=[{**VF, "numa_affinity_policy": "socket"}], cells=1)
    assert broken(host(make_nic(cell=1), cells=cells), request, holding(ON_CELL_0, A1)) == {"D5"}


def test_a1_each_group_of_a_profile_takes_its_class_and_traits_anywhere():
    cards = host(make_gpus(2, cell=1), make_gpus(**BIG), make_fpga())
    request = asking(
        {"accel:device_profile": "unlike-gpus", "hw:pci_numa_affinity_policy": "required"}, cells=1
    )
    assert not broken(cards, request, holding(ON_CELL_0, A0, B0))
    assert broken(cards, request, holding(ON_CELL_0, A0, C0)) == {"A1"}
    assert broken(cards, request, holding(ON_CELL_0, A0, A1)) == {"D1"}


@pytest.mark.parametrize(
    "wrong",
    [
        [share(A0, "A")],
        [share(A0, "A"), share(A0, "B")],
        [share(A0, "A"), share(B0, "A")],
        [share(A0, "A")] * 3,
    ],
)
def test_a2_a_key_takes_a_share_for_each_name_all_on_one_device(wrong):
    fpgas = host(*[make_fpga({"A": 3, "B": 1}, regions=2)] * 2)
    request = asking({"accel:functions": "A,A"})
    assert not broken(fpgas, request, holding(share(A0, "A"), share(A0, "A")))
    assert broken(fpgas, request, holding(*wrong)) == {"A2"}


def test_a3_a_reconfigurable_device_goes_by_shares_and_no_more_than_it_has():
    cards, request = (make_fpga({"A": 1}), make_fpga({"A": 2}), make_fpga()), asking({"accel:functions": "A"})
    busy = host(*cards, others=[other(share(A0, "A"), share(B0, "A"))])
    assert not broken(busy, request, holding(share(B0, "A")))
    assert broken(busy, request, holding(share(A0, "A"))) == {"A3"}
    assert broken(busy, request, holding(share(C0, "A"))) == {"A3"}
    assert broken(host(*cards), asking({"accel:device_profile": "one-fpga"}), holding(A0)) == {"A3"}


def test_a4_a_function_is_replaced_only_if_it_is_not_in_use():
    fpga, request = make_fpga({"A": 2, "B": 2}, configured=["A"]), asking({"accel:functions": "B"})
    assert not broken(host(fpga), request, holding(share(A0, "B")))
    assert broken(host(fpga, others=[other(share(A0, "A"))]), request, holding(share(A0, "B"))) == {"A4"}


@pytest.mark.parametrize(
    ("specs", "card", "function"),
    [
        ({"accel:device_profile.0": "one-gpu"}, make_gpus, None),
        ({"accel:functions.0": "A"}, lambda cell: make_fpga({"A": 1}, cell=cell), "A"),
    ],
)
def test_a5_a_numbered_key_takes_a_device_on_that_guest_cell(specs, card, function):
    request, entry = asking(specs, cells=1), AllocatedDevice(A0, guest_cell=0, function=function)
    assert not broken(host(card(cell=1)), request, holding(ON_CELL_1, entry))
    assert broken(host(card(cell=1)), request, holding(ON_CELL_0, entry)) == {"A5"}
    assert broken(host(card(cell=None)), request, holding(ON_CELL_0, entry)) == {"A5"}


def test_a5_the_entry_records_the_guest_cell():
    request = asking({"accel:device_profile.0": "one-gpu"}, cells=1)
    assert broken(host(make_gpus()), request, holding(ON_CELL_0, A0)) == {"A5"}


def test_an_iommu_group_goes_to_one_guest():
    cards = make_gpus(2, iommu_group=0), make_gpus(2)
    assert not broken(host(*cards), asking(alias="gpu:2"), holding(A0, A1))
    assert not broken(host(*cards, others=[other(B0)]), asking(alias="gpu:1"), holding(B1))
    assert broken(host(*cards, others=[other(A0)]), asking(alias="gpu:1"), holding(A1)) == {"iommu_group"}


def test_an_iommu_group_does_not_stop_guests_from_sharing_one_device():
    busy = host(make_fpga({"A": 2}, iommu_group=1), others=[other(share(A0, "A"))])
    assert not broken(busy, asking({"accel:functions": "A"}), holding(share(A0, "A")))


@pytest.mark.parametrize(
    ("gpu", "fpga", "valid"), [("s", "s", True), ("s", "t", False), ("s", None, False), (None, None, False)]
)
def test_pcie_required_puts_every_device_under_one_known_switch(gpu, fpga, valid):
    cards = host(make_gpus(pcie_switch=gpu), make_fpga({"A": 1}, pcie_switch=fpga))
    request = asking({"locality:pcie": "required", "accel:functions": "A"}, alias="gpu:1")
    assert broken(cards, request, holding(A0, share(B0, "A"))) == (set() if valid else {"locality:pcie"})


def test_pcie_required_asks_nothing_of_a_guest_without_devices():
    assert not broken(host(), asking({"locality:pcie": "required"}), holding())


def test_a_vf_is_under_the_switch_of_its_parent():
    cards = make_nic(vfs=0, pcie_switch="s"), make_nic(vfs=0, type="type-VF", parent=A0)
    assert not broken(host(*cards), asking({"locality:pcie": "required"}, ports=[VF]), holding(B0))


@pytest.mark.parametrize(
    ("nic", "gpus", "valid"), [("s", "ss", True), ("s", "st", False), (None, [None, None], False)]
)
def test_pcie_paired_gives_each_port_a_device_of_its_own_under_its_switch(nic, gpus, valid):
    cards = host(make_nic(pcie_switch=nic), *(make_gpus(pcie_switch=switch) for switch in gpus))
    request = asking({"locality:pcie": "paired"}, alias="gpu:2", ports=[VF, VF])
    assert broken(cards, request, holding(A1, A2, B0, C0)) == (set() if valid else {"locality:pcie"})


def test_links_keep_the_devices_of_each_name_in_one_group():
    gpus, linked = host(make_gpus(2, linked=True), make_gpus(2, linked=True)), {"locality:links": "required"}
    assert not broken(gpus, asking(linked, alias="gpu:2"), holding(A0, A1))
    assert broken(gpus, asking(linked, alias="gpu:2"), holding(A0, B0)) == {"locality:links"}
    assert not broken(host(make_gpus()), asking(linked, alias="gpu:1"), holding(A0))


def test_links_are_judged_by_the_best_reading_of_entries_without_a_requester():
    gpus = host(make_gpus(4), link_groups=[[A0, A3], [A1, A2]])
    request = asking({"locality:links": "required", "accel:device_profile": "two-gpus"}, alias="gpu:2")
    assert not broken(gpus, request, holding(A0, A1, A2, A3))
    assert broken(gpus, request, holding(AllocatedDevice(A0, "gpu"), AllocatedDevice(A1, "gpu"), A2, A3))


def test_distinct_pfs_counts_all_unknown_parents_as_one():
    request, orphan = (
        asking({"locality:distinct_pfs": "true"}, ports=[VF, VF]),
        make_nic(vfs=0, type="type-VF"),
    )
    cards = host(make_nic(), orphan, orphan)
    assert not broken(cards, request, holding(A1, B0))
    assert broken(cards, request, holding(A1, A2)) == {"locality:distinct_pfs"}
    assert broken(cards, request, holding(B0, C0)) == {"locality:distinct_pfs"}


@pytest.mark.parametrize(
    ("keys", "cuts", "words"),
    [
        ({}, [("3g.40gb", 0), ("1g.10gb+me", 3)], "overlaps 3g.40gb"),
        ({}, [("3g.40gb", 0), ("1g.10gb+me", 7)], "there is no slice"),
        ({}, [("3g.40gb", 2), ("1g.10gb+me", 0)], "there is no slice"),
        ({}, [("3g.40gb", 0), ("1g.10gb", 4)], "the slices and their guest cells are"),
        ({}, [("3g.40gb", 0), ("1g.10gb+me", 4), (None, None)], "taken whole"),
        ({"mixed_slices": False}, [("3g.40gb", 0), ("1g.10gb+me", 4)], "mixed_slices is false"),
    ],
)
def test_slices_must_be_those_asked_for_and_fit_the_geometry(keys, cuts, words):
    host = make_host(devices=[make_mig_gpus(**keys)])
    request = make_request(extra_specs={"accel:slices": "3g.40gb,1g.10gb+me"})
    entries = [AllocatedDevice("0000:10:00.0", slice=name, start=start) for name, start in cuts]
    with pytest.raises(AssertionError, match=words):
        assert_valid_allocation(
            host, request, Allocation("vm", {"VCPU": 2, "MEMORY_MB": 2048}, devices=entries)
        )
