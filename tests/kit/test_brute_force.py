"""The oracle's own proof: it gives the answers that are known from Nova and from the rules."""

import json

import attrs
import pytest

from numasched.conf import load_config
from numasched.errors import InvalidRequest
from numasched.formats import load_fleet, load_request
from numasched.model import AllocatedDevice
from numasched.testing import CONFIG, assert_valid_allocation, make_fpga, make_gpus, make_host, make_request
from tests.brute_force import fewest_changes, find
from tests.kit.allocations import broken, cell, other
from tests.shared import SHARED, needs_shared

FAMILIES = [
    "cpu-policy",
    "numa-layout",
    "hugepages",
    "pci",
    "networks",
    "capacity-traits",
    "upgrade",
    "invalid-requests",
    "beyond-nova",
    "reported",
]
BEYOND_HARDWARE = {"anti-affinity-within-a-batch", "aggregate-keys-with-several-values"}


def cases(family):
    """Each case of a file, after its scenario's name, fleet and configuration."""
    for scenario in json.loads((SHARED / "conformance" / f"{family}.json").read_text()):
        if scenario["name"] not in BEYOND_HARDWARE:
            fleet, conf = load_fleet(scenario["fleet"]), load_config(scenario["config"])
            yield from ((scenario["name"], fleet, conf, case) for case in scenario["cases"])


def answer(fleet, conf, case):
    """The oracle's verdict, in the shape of the case."""
    refuses_down = "ComputeFilter" in conf.filter_scheduler.enabled_filters
    hosts = [host for host in fleet.hosts if host.enabled and (host.up or not refuses_down)]
    try:
        request = load_request(case["request"])
        if "placed" in case:
            return {"placed": sum(times_placed(host, request, conf) for host in hosts)}
        return {"hosts": sorted(host.name for host in hosts if find(host, request, conf))}
    except InvalidRequest:
        return {"invalid": True}


def times_placed(host, request, conf):
    found = find(host, request, conf)
    if found is None:
        return 0
    return 1 + times_placed(attrs.evolve(host, allocations=(*host.allocations, found)), request, conf)


@needs_shared
@pytest.mark.parametrize("family", FAMILIES)
def test_it_gives_the_known_answers(family):
    checked = 0
    for name, fleet, conf, case in cases(family):
        known = {key: case[key] for key in ("hosts", "placed", "invalid") if key in case}
        assert answer(fleet, conf, case) == known, (name, case["request"])
        checked += 1
    assert checked


@needs_shared
def test_each_invalid_claim_of_nova_breaks_a_rule_that_its_case_names():
    checked = 0
    for _, fleet, conf, case in cases("beyond-nova"):
        for name, claim in case.get("nova_claims", {}).items():
            if claim is not None:
                rules = broken(fleet.host(name), load_request(case["request"]), as_allocation(claim), conf)
                assert any(rule in case["why"] for rule in rules), (rules, case["why"])
                checked += 1
    assert checked == 4


def as_allocation(claim):
    """Read a claim that a fleet would refuse to hold."""
    cells = [
        attrs.evolve(
            cell(vcpus=c["vcpus"], on=c["host_cell"], guest=c["guest_cell"], mb=c["memory_mb"]),
            pins={int(vcpu): cpu for vcpu, cpu in c.get("pins", {}).items()},
            reserved_cpus=set(c.get("reserved_cpus", ())),
        )
        for c in claim["cells"]
    ]
    return attrs.evolve(other(*cells), resources=claim["resources"])


@needs_shared
def test_it_answers_for_the_large_hosts_of_the_benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(SHARED / "peer")
    workloads = __import__("workloads")
    request, conf = load_request(workloads.requests()["asymmetric"]), load_config(workloads.CONFIG)
    hosts = load_fleet({"hosts": list(workloads.iter_hosts(150, seed=1))}, conf=conf).hosts
    found = [(host, find(host, request, conf)) for host in hosts if len(host.cells) >= 8]
    assert {(len(host.cells), allocation is None) for host, allocation in found} >= {(16, True), (8, False)}
    for host, allocation in found:
        if allocation:
            assert_valid_allocation(host, request, allocation, conf)


def test_it_finds_the_one_choice_of_pins_that_keeps_to_an_l3_group():
    busy = make_host(sockets=1, cores=6, l3_groups=3, shared_cores=0, allocations=[other(cell([0, 2]))])
    found = find(busy, make_request(4, extra_specs={"locality:l3": "required"}, pinned=True))
    assert set(found.cells[0].pins.values()) == {4, 5, 10, 11}


def test_it_finds_the_one_order_of_cells_that_suits_an_attached_device():
    host = make_host(sockets=3, devices=[make_fpga({"A": 1}, cell=0), make_gpus(cell=2)])
    specs = {"accel:functions.1": "A", "pci_passthrough:alias": "gpu:1"}
    assert [c.host_cell for c in find(host, make_request(extra_specs=specs, cells=2), CONFIG).cells] == [2, 0]


@pytest.mark.parametrize(("functions", "fewest"), [("A", 0), ("B", 0), ("C", 1), ("A,B", 1), ("A,B,C", None)])
def test_it_counts_the_functions_that_must_be_programmed(functions, fewest):
    shares = {"A": 2, "B": 2, "C": 2}
    host = make_host(
        devices=[make_fpga(shares, regions=2), make_fpga(shares, regions=2, configured=["A"])],
        allocations=[other(AllocatedDevice("0000:10:00.0", function="B"))],
    )
    assert fewest_changes(host, make_request(extra_specs={"accel:functions": functions})) == fewest
