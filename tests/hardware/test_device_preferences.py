"""Which of the valid devices a guest gets. A preference is met whenever its requirement could be."""

from itertools import combinations

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from numasched.model._frozen import freeze
from numasched.testing import (
    DEVICE_PROFILES,
    assert_valid_allocation,
    make_fpga,
    make_gpus,
    make_host,
    make_nic,
    make_request,
)
from numasched.testing.strategies import hosts, requests
from tests import brute_force
from tests.hardware.support import CONF, cells_of, devices_of, fit, gpus, pinned, taken, with_specs

PREFERRED = {"hw:pci_numa_affinity_policy": "preferred"}
NO_DEMANDS = dict.fromkeys(["locality:pcie", "locality:links"])


def assert_met_if_possible(host, request, strict):
    """The allocation for ``request`` serves ``strict`` too, if any does that programs no more."""
    found = fit(host, request)
    least = brute_force.fewest_changes(host, strict, CONF, DEVICE_PROFILES)
    if least is not None and least == brute_force.changes(host, found):
        assert_valid_allocation(host, strict, found, CONF, DEVICE_PROFILES)
    return least is not None


@st.composite
def cases(draw, features, with_cells):
    host = draw(hosts(features=features, max_cards=5, max_guests=1))
    request = with_specs(draw(requests(host, features=features)), NO_DEMANDS)
    if not with_cells:
        tied = [key for key in request.flavor.extra_specs if key.startswith("hw:") or "." in key]
        request = attrs.evolve(with_specs(request, dict.fromkeys(tied)), image=make_request().image)
    return host, request


@given(cases({"pci", "cells"}, with_cells=True))
def test_devices_are_all_local_whenever_they_can_be(case):
    host, request = case
    ports = tuple(attrs.evolve(port, numa_affinity_policy=None) for port in request.ports)
    properties = {k: v for k, v in request.image.properties.items() if "affinity" not in k}
    request = attrs.evolve(request, ports=ports, image=attrs.evolve(request.image, properties=properties))
    strict = with_specs(request, {"hw:pci_numa_affinity_policy": "required"})
    assert_met_if_possible(host, with_specs(request, PREFERRED), strict)


@given(cases({"pci", "locality", "functions", "profiles"}, with_cells=False))
def test_devices_share_one_switch_or_else_form_pairs_whenever_they_can(case):
    host, request = attrs.evolve(case[0], link_groups=()), case[1]
    found = fit(host, request)
    if not found or len({entry.address for entry in found.devices}) < 2:
        return
    if not assert_met_if_possible(host, request, with_specs(request, {"locality:pcie": "required"})):
        assert_met_if_possible(host, request, with_specs(request, {"locality:pcie": "paired"}))


@given(cases({"pci", "locality", "profiles"}, with_cells=True))
def test_devices_are_linked_whenever_they_can_be(case):
    host, request = case
    assert_met_if_possible(host, request, with_specs(request, {"locality:links": "required"}))


def test_a_remote_device_is_the_nearest_there_is():
    host = make_host(cells_per_socket=2, devices=[make_nic(cell=2), make_nic(cell=1)])
    only_cell_0 = taken(host, ",".join(str(cell.cpus) for cell in host.cells[1:]))
    request = pinned(2, PREFERRED, sriov="physnet0")
    assert [device.cell for device in devices_of(host, fit(only_cell_0, request))] == [1]
    odd = attrs.evolve(host.cells[0], distances=freeze({1: 32, 2: 21, 3: 32}))
    unknown_sockets = [attrs.evolve(cell, socket=None) for cell in (odd, *host.cells[1:])]
    by_distance = attrs.evolve(only_cell_0, cells=tuple(unknown_sockets))
    assert [device.cell for device in devices_of(host, fit(by_distance, request))] == [2]


@pytest.mark.parametrize("specs", [{"accel:device_profile": "one-gpu"}, {"accel:functions": "A"}])
def test_a_guest_goes_to_the_cell_of_an_accelerator_that_could_be_anywhere(specs):
    host = make_host(devices=[make_gpus(cell=1), make_fpga({"A": 1}, cell=1)])
    assert cells_of(fit(host, pinned(2, specs))) == [1]


@pytest.mark.parametrize("policy", ["required", "preferred"])
@pytest.mark.parametrize("cell", [0, 1])
def test_of_equally_ready_reconfigurable_devices_the_one_beside_the_port_is_taken(cell, policy):
    cards = [make_fpga({"A": 1}, cell=n, configured=["A"]) for n in (0, 1)]
    host = make_host(devices=[*cards, make_nic(cell=cell), make_gpus(cell=cell)])
    request = pinned(2, {"accel:functions": "A", "hw:pci_numa_affinity_policy": policy}, sriov="physnet0")
    assert [device.cell for device in devices_of(host, fit(host, request))] == [cell, cell]


def test_a_remote_device_that_is_ready_beats_a_local_one_that_must_be_programmed():
    host = make_host(devices=[make_fpga({"A": 1}), make_fpga({"A": 1}, cell=1, configured=["A"]), make_nic()])
    assert fit(host, pinned(2, {"accel:functions": "A"}, sriov="physnet0")).reconfigurations == ()


def test_an_empty_region_is_programmed_before_a_function_is_replaced():
    functions = {"A": 1, "B": 1}
    host = make_host(devices=[make_fpga(functions, configured=["B"]), make_fpga(functions)])
    (change,) = fit(host, make_request(2, 1024, {"accel:functions": "A"})).reconfigurations
    assert (change.address, change.replaces) == (host.devices[1].address, ())


def test_vfs_come_from_a_port_that_is_in_use_already_so_that_a_pf_stays_whole():
    host = make_host(devices=[make_nic(), make_nic()])
    found = fit(taken(host, devices=host.devices[-1:]), pinned(2, sriov=["physnet0"] * 3))
    assert {device.parent for device in devices_of(host, found)} == {host.devices[-1].parent}


def test_four_gpus_take_two_switches_and_not_four():
    cards = [make_gpus(1, pcie_switch=f"s{n % 4}") for n in range(8)]
    host = make_host(devices=cards)
    assert len({device.pcie_switch for device in devices_of(host, fit(host, pinned(2, gpus(4))))}) == 2


def nested_links(switches=False):
    """Eight GPUs, linked in pairs, fours and all together. Each four has a cell, and each pair a NIC."""
    cards = [make_gpus(2, cell=n // 2, pcie_switch=f"s{n}" if switches else None) for n in range(4)]
    nics = [make_nic(cell=n // 2, vfs=1, pcie_switch=f"s{n}" if switches else None) for n in range(4)]
    host = make_host(devices=cards + nics)
    names = [device.address for device in host.devices[:8]]
    groups = [tuple(names[first : first + size]) for size in (8, 4, 2) for first in range(0, 8, size)]
    return attrs.evolve(host, link_groups=tuple(groups))


BUSY_GPUS = st.sets(st.integers(0, 7), max_size=6)


@given(BUSY_GPUS, st.integers(2, 4), st.sampled_from(["preferred", "required"]))
def test_linked_gpus_come_from_the_smallest_set_that_serves(busy, count, links):
    host = nested_links()
    held = {host.devices[number].address for number in busy}
    found = fit(taken(host, devices=held), make_request(2, 1024, gpus(count, links=links)))

    def smallest_set(addresses):
        return min(len(group) for group in host.link_groups if set(addresses) <= set(group))

    possible = map(smallest_set, combinations(set(host.link_groups[0]) - held, count))
    assert (smallest_set([e.address for e in found.devices]) if found else None) == min(
        possible, default=None
    )


@pytest.mark.parametrize(
    "guest",
    [make_request(2, 1024, gpus(1)), pinned(2, gpus(1)), pinned(2, gpus(1), sriov="physnet0")],
    ids=["floating", "pinned", "with a port"],
)
@given(busy=BUSY_GPUS)
def test_one_gpu_breaks_no_more_whole_sets_than_it_must(guest, busy):
    host = nested_links(switches=True)
    held = {host.devices[number].address for number in busy}
    found = fit(taken(host, devices=held), guest)

    def whole_sets_broken(address):
        return sum(address in group and held.isdisjoint(group) for group in host.link_groups)

    least = min(map(whole_sets_broken, set(host.link_groups[0]) - held))
    assert whole_sets_broken(found.devices[-1].address) == least


def test_a_pair_comes_from_a_four_that_is_broken_already():
    host = nested_links()
    found = fit(taken(host, devices=host.devices[7:8]), pinned(2, gpus(2)))
    assert devices_of(host, found) == list(host.devices[4:6])
