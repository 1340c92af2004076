"""The code, the numbers and the words of each refusal, from one host and from the scheduler alike."""

import sys

import attrs
import pytest

from numasched import NoValidHost, Scheduler, dump
from numasched.hardware import claim
from numasched.model import Code
from numasched.testing import (
    DEVICE_PROFILES,
    make_fleet,
    make_fpga,
    make_gpus,
    make_host,
    make_mig_gpus,
    make_nic,
    make_request,
)
from tests.hardware.support import CONF, fit, gpus, pinned, taken

HOST = make_host()  # cell 0 has the dedicated CPUs 2-7,18-23, and cell 1 has 10-15,26-31
REQUIRE, ISOLATE = ({"hw:cpu_thread_policy": policy} for policy in ("require", "isolate"))
UNLIKE = {"hw:numa_cpus.0": "0-3", "hw:numa_cpus.1": "4-8", "hw:numa_mem.0": 512, "hw:numa_mem.1": 512}
BONDED = {"locality:distinct_pfs": "true"}
TWO_PORTS = ["physnet0"] * 2


def with_devices(*cards):
    return make_host(devices=cards)


def floating(specs, **keys):
    return make_request(2, 1024, specs, **keys)


def wired(host, *physnets):
    cells = [
        attrs.evolve(cell, physnets=frozenset([n])) for cell, n in zip(host.cells, physnets, strict=True)
    ]
    return attrs.evolve(host, cells=tuple(cells))


def after(host, *requests):
    for request in requests:
        host = claim(host, fit(host, request))
    return host


FPGA = with_devices(make_fpga({"A": 1, "B": 1, "C": 1}, regions=2, cell=1))
MIG, ONE_SIZE = (with_devices(make_mig_gpus(cell=1, mixed_slices=mixed)) for mixed in (True, False))


def sliced(names):
    return floating({"accel:slices": names})


EGRESS = "NET_BW_EGR_KILOBIT_PER_SEC"
VGPUS = make_host(
    providers=[
        {"name": "gpu", "cell": 1, "resources": {"VGPU": {"total": 4, "max_unit": 3}}},
        {"name": "link", "device": "0000:ff:00.0", "resources": {EGRESS: 1000}, "traits": ["CUSTOM_LARGE"]},
    ],
    devices=[make_nic()],
)
TWO_GROUPS = {"resources1:VGPU": 1, "resources2:VGPU": 1}
WITH_BANDWIDTH = {
    "vnic_type": "direct",
    "physnet": "physnet0",
    "resource_request": {"resources": {EGRESS: 1}},
}

CASES = [
    (
        VGPUS,
        floating({"resources1:VGPU": 1, "trait1:CUSTOM_LARGE": "required"}),
        "provider-traits",
        "no provider of VGPU has the right traits (CUSTOM_LARGE)",
    ),
    (
        VGPUS,
        floating({"resources:VGPU": 4}),
        "provider-units",
        "no provider gives out VGPU in an amount of 4",
    ),
    (
        VGPUS,
        floating({"resources1:VGPU": 1, f"resources1:{EGRESS}": 1}),
        "no-suitable-provider",
        f"no single provider can give this guest VGPU and {EGRESS}",
    ),
    (
        make_host(providers=[{"name": f"gpu{n}", "resources": {"VGPU": n}} for n in (1, 4)]),
        floating({"resources1:VGPU": 2, "resources2:VGPU": 3}),
        "provider-conflict",
        "the providers have room for each request group, but not for all of them together",
    ),
    (
        VGPUS,
        floating({**TWO_GROUPS, "group_policy": "isolate"}),
        "groups-not-isolated",
        "too few providers to give each request group its own, as group_policy asks",
    ),
    (
        VGPUS,
        floating({}, ports=[WITH_BANDWIDTH]),
        "provider-lacks-device",
        "the providers with room for the ports have too few free devices for them",
    ),
    (
        taken(VGPUS, "10-15,26-31"),
        pinned(2, {"resources:VGPU": 1, "hw:pci_numa_affinity_policy": "required"}),
        "provider-not-local",
        "no room on the cells that are near the providers with room",
    ),
    (HOST, sliced("1g.10gb"), "slice-not-offered", "no available device offers the slice 1g.10gb"),
    (MIG, sliced("4g.40gb," * 3), "no-free-slots", "no slots left for 3 x 4g.40gb (room for 1)"),
    (
        after(MIG, sliced("4g.40gb")),
        sliced("4g.40gb"),
        "slots-fragmented",
        "slots are left, but not where 4g.40gb can start (room for 0 of 1)",
    ),
    (
        MIG,
        sliced("1g.10gb+me," * 2),
        "slice-max-reached",
        "slots are left, but the devices allow no more of 1g.10gb+me (room for 1 of 2)",
    ),
    (
        after(ONE_SIZE, sliced("1g.10gb")),
        sliced("3g.40gb"),
        "other-slice-size",
        "slots are left for 3g.40gb, but on devices that are cut to another size",
    ),
    (
        MIG,
        sliced("7g.80gb,1g.10gb"),
        "slice-conflict",
        "the slices 7g.80gb, 1g.10gb each fit alone, but not together",
    ),
    (
        taken(MIG, "10-15,26-30"),
        pinned(2, {"accel:slices.0": "1g.10gb"}),
        "slice-not-local",
        "cell 1 has room for 1g.10gb but 1 free dedicated CPU, 2 needed",
    ),
    (HOST, pinned(25), "insufficient-resource", "24 PCPU free, 25 needed"),
    (HOST, make_request(9), "larger-than-host", "8 VCPU in all, 9 needed; no ratio lets one guest have more"),
    (
        make_host(hugepages={1048576: 4}),
        make_request(2, 1536, page_size="1GB"),
        "partial-page",
        "1536 MB is not a whole number of the 1 GB pages of cell 0",
    ),
    (
        make_host(legacy=True),
        floating({"resources:PCPU": 2}),
        "legacy-host",
        "a legacy host has no PCPU, 2 needed; it has vcpu_pin_set or no CPU set",
    ),
    (HOST, floating({"trait:CUSTOM_A": "required"}), "missing-trait", "lacks the trait CUSTOM_A"),
    (
        make_host(traits=["CUSTOM_A"]),
        floating({"trait:CUSTOM_A": "forbidden"}),
        "forbidden-trait",
        "has the forbidden trait CUSTOM_A",
    ),
    (make_host(threads=1), pinned(2, REQUIRE), "no-smt", "no SMT, which the thread policy require needs"),
    (HOST, pinned(2, ISOLATE), "has-smt", "SMT, which the thread policy isolate rules out"),
    (HOST, pinned(4, cells=4), "too-few-cells", "2 NUMA cells, 4 needed"),
    (
        taken(HOST, "2-4,10"),
        pinned(12),
        "cell-dedicated-cpus",
        "cell 1 has 11 free dedicated CPUs, 12 needed",
    ),
    (
        HOST,
        pinned(12, {"hw:emulator_threads_policy": "isolate"}),
        "cell-dedicated-cpus",
        "cell 0 has 12 free dedicated CPUs, 13 needed",
    ),
    (
        taken(HOST, "2-6"),
        pinned(16, cells=2),
        "cell-dedicated-cpus",
        "room for 1 of 2 equal guest cells: cell 0 has 7 free dedicated CPUs, 8 needed",
    ),
    (
        taken(HOST, "2-6,10-15"),
        pinned(4, REQUIRE),
        "cell-sibling-threads",
        "cell 0 has 2 free threads that have a free sibling, 4 needed",
    ),
    (
        taken(make_host(legacy=True), "0-5,8-14"),
        pinned(3, ISOLATE),
        "cell-whole-cores",
        "cell 0 has 2 whole free cores, 3 needed",
    ),
    (HOST, make_request(5, cells=1), "cell-shared-cpus", "cell 0 has 4 shared CPUs, 5 needed"),
    (
        make_host(hugepages={2048: 256}),
        pinned(page_size="2MB"),
        "cell-pages",
        "cell 0 has 512 MB free in 2 MB pages, 1024 needed",
    ),
    (HOST, pinned(page_size="1GB"), "cell-pages", "cell 0 has 0 MB free in 1 GB pages, 1024 needed"),
    (
        HOST,
        make_request(2, 40000, cells=1),
        "cell-memory",
        "cell 0 has 32768 MB in small pages, 40000 needed",
    ),
    (
        taken(HOST, "2-7,18-20"),
        pinned(9, UNLIKE, cells=2),
        "cell-conflict",
        "only 1 of the guest's 2 cells can each have a host cell of their own",
    ),
    (
        taken(make_host(sockets=1, shared_cores=0, l3_groups=2), "0,4"),
        pinned(8, {"locality:l3": "required"}),
        "l3-split",
        "on cell 0 the pins would spread over 2 L3 groups, 1 allowed",
    ),
    (
        taken(wired(HOST, "a", "b"), "10-15,26-28"),
        pinned(4, ports=[{"physnet": "b"}]),
        "network-not-local",
        "cell 1 has b but 3 free dedicated CPUs, 4 needed",
    ),
    (
        wired(HOST, "a", "b"),
        pinned(ports=[{"physnet": "a"}, {"physnet": "b"}]),
        "network-not-local",
        "no set of cells with room reaches a and b",
    ),
    (
        with_devices(make_gpus(2)),
        pinned(2, gpus(3)),
        "no-free-device",
        "2 free devices for alias gpu, 3 needed",
    ),
    (
        with_devices(make_nic()),
        pinned(2, {"pci_passthrough:alias": "pf:1"}, sriov="physnet0"),
        "device-conflict",
        "the guest's requests compete for the same devices, or for a PF and its own VFs",
    ),
    (
        taken(with_devices(make_nic(cell=1)), "10-15,26-28"),
        pinned(4, sriov="physnet0"),
        "device-not-local",
        "cell 1 has the VF but 3 free dedicated CPUs, 4 needed",
    ),
    (
        taken(with_devices(make_gpus(cell=1)), "10-15,26-28"),
        pinned(4, {"accel:device_profile.0": "one-gpu"}),
        "device-not-local",
        "cell 1 has the device for profile one-gpu but 3 free dedicated CPUs, 4 needed",
    ),
    (
        with_devices(make_nic(), make_gpus(cell=1)),
        pinned(2, gpus(1), sriov="physnet0"),
        "device-not-local",
        "no set of cells with room has all the devices for SR-IOV ports on physnet0 and alias gpu "
        "near enough",
    ),
    (
        after(FPGA, floating({"accel:functions": "A"})),
        floating({"accel:functions": "A,B"}),
        "function-unavailable",
        "no single device can provide A, B (available alone: B)",
    ),
    (
        taken(FPGA, "10-15,26-28"),
        pinned(4, {"accel:functions.0": "A"}),
        "function-not-local",
        "cell 1 has the device for A but 3 free dedicated CPUs, 4 needed",
    ),
    (
        FPGA,
        pinned(2, {"accel:functions.0": "A", "accel:functions.1": "B"}, cells=2),
        "function-not-local",
        "the devices near cells with room for the guest cannot provide A, B",
    ),
    (
        with_devices(make_nic(), make_nic()),
        pinned(2, BONDED, sriov=["physnet0"] * 3),
        "shared-pf",
        "2 physical ports have a free VF for the guest, 3 needed",
    ),
    (
        with_devices(make_nic(), make_nic(cell=1)),
        pinned(2, BONDED, sriov=TWO_PORTS),
        "shared-pf",
        "too few physical ports with a free VF where the guest fits",
    ),
    (
        with_devices(make_gpus(2, linked=True), make_gpus(2, linked=True)),
        pinned(2, gpus(3, links="required")),
        "not-linked",
        "the best link group has 2 free devices for alias gpu, 3 needed",
    ),
    (
        with_devices(make_gpus(2, pcie_switch="a"), make_nic(pcie_switch="b")),
        pinned(2, gpus(2, pcie="required"), sriov="physnet0"),
        "no-common-switch",
        "the best PCIe switch has 2 of the guest's 3 devices",
    ),
    (
        with_devices(make_gpus(pcie_switch="a"), make_gpus(pcie_switch="b"), make_nic(pcie_switch="b")),
        pinned(2, gpus(2, pcie="paired"), sriov=TWO_PORTS),
        "not-paired",
        "at most 1 of 2 ports can each share a PCIe switch with a device of its own",
    ),
]


def scheduler_of(host, conf=CONF):
    return Scheduler(make_fleet([host], device_profiles=DEVICE_PROFILES), conf)


@pytest.mark.parametrize(("host", "guest", "code", "words"), CASES, ids=[case[2] for case in CASES])
def test_a_refusal_says_what_was_needed_and_what_was_there(host, guest, code, words):
    reason = fit(host, guest)
    assert (reason.code, str(reason)) == (code, words)
    explanation = scheduler_of(host).explain(guest)
    first = dump(explanation)["hosts"]["host"]["reasons"][0]
    assert (first["code"], first["message"]) == (code, words)
    (tally,) = explanation.tally
    assert tally.code == code
    assert "None" not in tally.text and "none" not in tally.text.split()


@pytest.mark.parametrize(
    ("host", "guest", "summary", "detail"),
    [
        (HOST, pinned(2, gpus(1)), "no free device for alias gpu", "0 free devices for alias gpu, 1 needed"),
        (with_devices(make_gpus()), pinned(2, gpus(2)), "fewer than 2 free devices", "1 free device for"),
        (make_host(vcpus=4, legacy=True), make_request(cells=1), "no NUMA cell", "0 NUMA cells, 1 needed"),
        (make_host(sockets=1), pinned(cells=2), "fewer than 2 NUMA cells", "1 NUMA cell, 2 needed"),
        (
            taken(HOST, "2-7,10-15,19-31"),
            pinned(2),
            "no cell has 2 free dedicated CPUs",
            "has 1 free dedicated CPU,",
        ),
        (
            taken(HOST, "2-15"),
            pinned(1, REQUIRE),
            "has 1 free thread that has a",
            "0 free threads that have a",
        ),
        (with_devices(make_nic()), pinned(2, BONDED, sriov=TWO_PORTS), "too few", "1 physical port has a"),
    ],
)
def test_one_of_a_thing_is_in_the_singular(host, guest, summary, detail):
    reason = fit(host, guest)
    assert summary in reason.summary()
    assert detail in str(reason)


def test_overcommitted_small_pages_are_reported_as_full_and_not_as_the_wrong_size():
    conf = CONF.with_overrides({"DEFAULT": {"ram_allocation_ratio": 2.0}})
    host = make_host(sockets=1, memory_mb=8192, hugepages={1048576: 4})
    for _ in range(2):
        host = claim(host, fit(host, make_request(1, 3072, cells=1), conf))
    reason = fit(host, pinned(memory_mb=512, page_size="any"), conf)
    assert (reason.code, reason.needed, reason.found) == ("cell-pages", 512, 0)


def test_every_code_has_a_case():
    modules = [module for name, module in sys.modules.items() if name.startswith("numasched.hardware.")]
    codes = {code for module in modules for code in vars(module).values() if isinstance(code, Code)}
    of_reservations = {"slot-hardware-changed", "slot-device-disabled", "slot-host-closed"}
    assert codes - {case[2] for case in CASES} == {"search-limit", "not-near-guest", *of_reservations}


PAIRS = with_devices(*[make(pcie_switch=name) for name in "abcd" for make in (make_gpus, make_nic)])
PAIRED = pinned(2, gpus(4, pcie="paired"), sriov=["physnet0"] * 4)


def limited(steps):
    return CONF.with_overrides({"numasched": {"search_limit": steps}})


def test_a_search_that_runs_out_of_steps_says_so_and_is_no_plain_refusal():
    assert fit(PAIRS, PAIRED)
    reason = fit(PAIRS, PAIRED, limited(5))
    assert str(reason) == "undecided: the search gave up after 5 steps; raise [numasched] search_limit"
    with pytest.raises(NoValidHost, match="undecided") as caught:
        scheduler_of(PAIRS, limited(5)).schedule(PAIRED)
    assert [tally.code for tally in caught.value.explanation.tally] == ["search-limit"]


@pytest.mark.parametrize(("host", "guest"), [(PAIRS, PAIRED), *[case[:2] for case in CASES[-10:]]])
def test_under_any_limit_the_verdict_is_the_true_one_or_undecided(host, guest):
    fits, undecided = bool(fit(host, guest)), []
    for steps in [*range(1, 40), 80, 200]:
        found = fit(host, guest, limited(steps))
        undecided.append(not found and found.code == "search-limit")
        assert undecided[-1] or bool(found) == fits
    assert undecided == sorted(undecided, reverse=True)
    assert not undecided[-1]
