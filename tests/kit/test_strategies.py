import subprocess
import sys
from collections import Counter

import attrs
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from numasched.conf import load_config
from numasched.formats import dump, load_fleet
from numasched.hardware import fit
from numasched.specs import guest_of
from numasched.testing import (
    CONFIG,
    DEVICE_PROFILES,
    assert_valid_allocation,
    make_host,
    make_nic,
    make_request,
)
from numasched.testing.strategies import FEATURES, fleets, hosts, requests

CONF = load_config(CONFIG)
pytestmark = pytest.mark.filterwarnings("error::numasched.errors.NumaschedWarning")


@st.composite
def cases(draw, features=FEATURES, **sizes):
    host = draw(hosts(features=features, **sizes))
    return host, draw(requests(host, features=features))


def sample(strategy, count):
    drawn = []

    @settings(max_examples=count, derandomize=True, phases=[Phase.generate])
    @given(strategy)
    def collect(value):
        drawn.append(value)

    collect()
    return drawn


def smallest(strategy, condition):
    return find(strategy, condition, settings=settings(max_examples=2000, derandomize=True))


@pytest.mark.parametrize("pinned", [False, True])
def test_the_default_request_fits_the_default_host(pinned):
    host, request = make_host(), make_request(pinned=pinned)
    assert_valid_allocation(host, request, fit(host, request))


@settings(max_examples=40)
@given(fleets())
def test_a_fleet_is_a_valid_document_and_not_overfull(fleet):
    assert load_fleet(dump(fleet)) == fleet


@given(requests())
def test_a_request_is_valid(asked):
    assert guest_of(asked, CONF, DEVICE_PROFILES).vcpus == asked.flavor.vcpus


@given(hosts(max_cells=2, max_cores=1, max_cards=1, max_guests=0), requests(max_cells=1, max_devices=0))
def test_sizes_are_limits(host, asked):
    assert len(host.cells) <= 2
    assert all(len(cell.cores) <= 1 for cell in host.cells)
    assert (len(host.devices) <= 4, host.allocations) == (True, ())
    guest = guest_of(asked, CONF, DEVICE_PROFILES)
    assert (len(guest.cells) <= 1, guest.devices) == (True, ())


@given(hosts(features={"pages"}), requests(features={"pages"}))
def test_features_that_are_not_named_are_absent(host, asked):
    assert not host.devices and not host.legacy and not any(cell.l3_groups for cell in host.cells)
    assert not asked.ports
    assert set(asked.flavor.extra_specs) <= {"hw:cpu_policy", "hw:numa_nodes", "hw:mem_page_size"}


@given(requests(make_host(sockets=1, devices=[make_nic("red")])))
def test_requests_for_a_host_keep_to_its_cells_and_devices(asked):
    guest = guest_of(asked, CONF, DEVICE_PROFILES)
    assert len(guest.cells) <= 1 and not guest.functions
    assert {port.physnet for port in asked.ports if port.vnic_type != "normal"} <= {"red"}


@pytest.mark.parametrize(
    ("strategy", "keys"),
    [(hosts, {"features": ["gpu"]}), (hosts, {"max_cells": 0}), (requests, {"max_devices": -1})],
)
def test_a_wrong_argument_is_refused_by_name(strategy, keys):
    with pytest.raises(InvalidArgument, match=next(iter(keys))):
        strategy(**keys)


def test_without_hypothesis_the_extra_is_named():
    script = "import sys; sys.modules['hypothesis'] = None; import numasched.testing.strategies"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "MissingExtra: numasched.testing.strategies needs the extra numasched[testing]" in result.stderr


ODDITIES = {
    "no cells": lambda host: not host.cells,
    "legacy": lambda host: host.vcpu_pin_set,
    "cell without CPUs": lambda host: any(not cell.cores for cell in host.cells),
    "cell without memory": lambda host: any(not cell.memory_mb for cell in host.cells),
    "CPU past 64": lambda host: any(cpu > 64 for cell in host.cells for cpu in cell.cpus),
    "sparse cell ids": lambda host: any(cell.id >= len(host.cells) for cell in host.cells),
    "wide cores": lambda host: any(len(core) > 2 for cell in host.cells for core in cell.cores),
    "uneven cores": lambda host: any(len(set(map(len, cell.cores))) > 1 for cell in host.cells),
    "reserved pages": lambda host: any(cell.reserved_hugepages for cell in host.cells),
    "L3 groups": lambda host: any(len(cell.l3_groups) > 1 for cell in host.cells),
    "link groups": lambda host: host.link_groups,
    "vDPA": lambda host: any(device.type == "vdpa" for device in host.devices),
    "pins": lambda host: any(cell.pins for held in host.allocations for cell in held.cells),
    "slices": lambda host: any(entry.slice for held in host.allocations for entry in held.devices),
    "shares": lambda host: any(entry.function for held in host.allocations for entry in held.devices),
}


def test_odd_hosts_fits_and_many_kinds_of_refusal_are_all_common():
    drawn = sample(cases(), 600)
    assert [name for name, is_odd in ODDITIES.items() if not any(is_odd(host) for host, _ in drawn)] == []
    verdicts = Counter(
        "fit" if (found := fit(*case, CONF, DEVICE_PROFILES)) else found.code for case in drawn
    )
    assert 0.25 < verdicts["fit"] / len(drawn) < 0.75
    assert len(verdicts) > 12


def test_a_host_shrinks_to_what_matters():
    host = smallest(
        hosts(max_cores=2, max_cards=1, max_guests=1),
        lambda host: any(cell.hugepages for cell in host.cells),
    )
    assert (len(host.cells), host.devices, host.allocations) == (1, (), ())
    assert host.cells[0].hugepages.keys() in ({2048}, {1048576})


def test_a_request_shrinks_to_what_matters():
    request = smallest(requests(), lambda request: len(request.ports) > 1)
    assert len(request.ports) == 2
    assert attrs.evolve(request, ports=()) == make_request(1, 512)


def test_a_refusal_shrinks_to_a_small_case():
    def only_the_place_is_wrong(case):
        return getattr(fit(*case, CONF, DEVICE_PROFILES), "code", None) == "device-not-local"

    host, request = smallest(
        cases({"pci"}, max_cells=2, max_cores=1, max_cards=1, max_guests=1), only_the_place_is_wrong
    )
    assert len(host.devices) <= 2 and not host.allocations
    assert len(request.ports) + len(request.flavor.extra_specs) <= 3
