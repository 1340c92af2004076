import warnings

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numasched import InvalidFleet, NumaschedWarning, load_config
from numasched.hardware import claim, release
from numasched.model import AllocatedCell, AllocatedDevice, Allocation, CpuSet, Fleet
from numasched.operations import audit
from numasched.testing import make_fpga, make_gpus, make_host, make_nic, make_request
from numasched.testing.strategies import hosts, requests
from tests.hardware.support import fit, gpus, pinned

HOST = make_host(
    sockets=1,
    hugepages={2048: 512},
    devices=[make_nic(vfs=1), make_gpus(2, iommu_group=7), make_fpga({"A": 1, "B": 2})],
)
PF, VF, GPU, AUDIO, FPGA = (device.address for device in HOST.devices)


def holding(name, *devices, resources=None, **cell):
    """An allocation of whole devices or (device, function) pairs, and of one cell if it has any keys."""
    entries = [
        AllocatedDevice(d) if isinstance(d, str) else AllocatedDevice(d[0], function=d[1]) for d in devices
    ]
    cells = (
        (AllocatedCell(**{"guest_cell": 0, "host_cell": 0, "vcpus": CpuSet([0]), **cell}),) if cell else ()
    )
    return Allocation(name, resources or {}, cells, tuple(entries))


def violations_of(host, conf=None):
    with warnings.catch_warnings(action="ignore", category=NumaschedWarning):
        return list(audit(Fleet(hosts=[host]), conf=conf).findings)


def unconfigured(host):
    return attrs.evolve(host, devices=tuple(attrs.evolve(device, configured=()) for device in host.devices))


@settings(max_examples=settings().max_examples // 2)
@given(st.data())
def test_claims_make_no_violation_and_releases_in_any_order_return_to_the_start(data):
    start = host = data.draw(hosts())
    names = []
    for number in range(3):
        request = data.draw(requests(start))
        if found := fit(host, attrs.evolve(request, instance=f"new{number}")):
            host = claim(host, found)
            names.append(found.instance)
            assert violations_of(host) == []
            derived_afresh = attrs.evolve(host)
            again = attrs.evolve(request, instance="again")
            assert fit(host, again) == fit(derived_afresh, again)
    for name in data.draw(st.permutations(names)):
        host = release(host, name)
    assert unconfigured(host) == unconfigured(start)


def test_a_device_keeps_its_function_after_a_release():
    host = claim(HOST, fit(HOST, make_request(2, 1024, {"accel:functions": "B"}, instance="vm")))
    assert release(host, "vm").devices[-1].configured == ("B",)
    assert release(host, "unknown") == host
    assert (HOST.allocations, HOST.devices[-1].configured) == ((), ())


@pytest.mark.parametrize(
    ("first", "second", "problem"),
    [
        (pinned(2), pinned(2), "CPUs 2,10 are given out twice"),
        (
            make_request(1, 1024, page_size="2MB"),
            make_request(1, 512, page_size="2MB"),
            "1536 MB in use of 1024",
        ),
        (make_request(sriov="physnet0"), make_request(sriov="physnet0"), f"{VF} is given out twice"),
        (
            make_request(sriov="physnet0"),
            make_request(2, 512, {"pci_passthrough:alias": "pf:1"}),
            "both held",
        ),
        (make_request(2, 512, gpus(2)), make_request(2, 512, gpus(1)), "given out twice"),
        (*[make_request(2, 512, {"accel:functions": "A"})] * 2, "2 shares of A in use of 1"),
        (
            *[make_request(2, 512, {"accel:functions": name}) for name in "AB"],
            "2 functions in use in 1 regions",
        ),
    ],
)
def test_an_allocation_from_before_a_rivals_claim_is_refused(first, second, problem):
    winner, stale = fit(HOST, first), fit(HOST, attrs.evolve(second, instance="late"))
    with pytest.raises(InvalidFleet, match=f"instance = 'late': .*{problem}"):
        claim(claim(HOST, winner), stale)


@pytest.mark.parametrize(
    ("allocation", "problem"),
    [
        (holding("old"), "it is on host host already"),
        (holding("vm", host_cell=5), "has no cell 5"),
        (holding("vm", pins={0: 0}), "CPUs 0 are held, but are not dedicated CPUs of cell 0"),
        (holding("vm", page_size_kb=64), "cell 0 has no pages of 64 KiB"),
        (holding("vm", "0000:99:00.0"), "has no device 0000:99:00.0"),
        (holding("vm", FPGA), "is given out by shares, not whole"),
        (holding("vm", (FPGA, "Z")), "has no function Z"),
    ],
)
def test_what_is_not_the_hosts_to_give_is_refused(allocation, problem):
    with pytest.raises(InvalidFleet, match=problem):
        claim(claim(HOST, holding("old")), allocation)


def test_a_violation_of_other_guests_stops_no_claim():
    host = attrs.evolve(
        HOST, allocations=(holding("a", (FPGA, "A"), pins={0: 2}), holding("b", (FPGA, "A"), pins={0: 2}))
    )
    roomier = attrs.evolve(host, devices=(*host.devices[:-1], attrs.evolve(host.devices[-1], regions=2)))
    assert len(claim(roomier, fit(roomier, pinned(2, {"accel:functions": "B"}))).allocations) == 3


PAGES = {"memory_mb": 768, "page_size_kb": 2048}


@pytest.mark.parametrize(
    ("a", "b", "kind", "problem"),
    [
        ({"pins": {0: 2}}, {"reserved_cpus": CpuSet([2, 3])}, "given-twice", "CPUs 2 are given out twice"),
        ([GPU], [GPU], "given-twice", f"device {GPU} is given out twice"),
        ([PF], [VF], "given-twice", f"device {PF} and its VF {VF} are both held"),
        (
            [GPU],
            [AUDIO],
            "given-twice",
            f"devices {GPU} and {AUDIO} are in one IOMMU group, but different guests hold them",
        ),
        (
            [(FPGA, "A")],
            [(FPGA, "A")],
            "overfull",
            f"device {FPGA} is overfull, with 2 shares of A in use of 1",
        ),
        (PAGES, PAGES, "overfull", "cell 0 is overfull, with 1536 MB in use of 1024 in 2 MB pages"),
        (
            *[{"memory_mb": 40000}] * 2,
            "overfull",
            "cell 0 is overfull, with 80000 MB in use of 65536",
        ),
        (*[{"resources": {"PCPU": 7}}] * 2, "overfull", "overfull, with 14 PCPU in use of 12"),
    ],
)
def test_a_violation_names_its_guests_and_no_others(a, b, kind, problem):
    pair = [holding(n, **x) if isinstance(x, dict) else holding(n, *x) for n, x in (("a", a), ("b", b))]
    bystander = holding("c", pins={0: 7}, memory_mb=512)
    assert violations_of(attrs.evolve(HOST, allocations=(pair[0], bystander))) == []
    (violation,) = violations_of(attrs.evolve(HOST, allocations=(*pair, bystander)))
    assert (violation.kind, violation.problem, violation.instances) == (kind, problem, ("a", "b"))


def test_overcommitment_that_the_rules_allow_is_no_violation():
    guests = [holding(name, (FPGA, "B"), resources={"MEMORY_MB": 40000}) for name in "ab"]
    host = attrs.evolve(HOST, allocations=(*guests, holding("c", GPU, AUDIO)))
    assert [violation.problem for violation in violations_of(host)] == [
        "overfull, with 80000 MEMORY_MB in use of 65024"
    ]
    assert violations_of(host, load_config({"DEFAULT": {"ram_allocation_ratio": 1.5}})) == []


def test_a_violation_of_many_guests_is_cut_short():
    host = attrs.evolve(HOST, allocations=tuple(holding(f"vm{number}", GPU) for number in range(8)))
    with pytest.raises(InvalidFleet, match=r"\(vm0, vm1, vm2, vm3, vm4 and 4 more\)"):
        claim(host, holding("late", GPU))
