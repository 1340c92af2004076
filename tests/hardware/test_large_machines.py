"""Big guests on big machines are decided within a small part of the search limit."""

import attrs
import pytest

from numasched.testing import make_fpga, make_gpus, make_host, make_nic
from tests.hardware.support import CONF, devices_of, fit, gpus, pinned, taken

FRUGAL = CONF.with_overrides({"numasched": {"search_limit": CONF.numasched.search_limit // 50}})
ANYWHERE = {"hw:pci_numa_affinity_policy": "preferred"}


def machine(cells, switches, gpus_each, nics_each=1, fpgas=False):
    """Like switches, spread evenly over the cells. All GPUs are linked."""
    cards = []
    for number in range(switches):
        place = {"cell": number * cells // switches, "pcie_switch": f"s{number}"}
        cards += [make_gpus(gpus_each, **place), *[make_nic(vfs=8, **place)] * nics_each]
        cards += [make_fpga({"A": 2, "B": 2}, configured=["AB"[number % 2]], **place)] * fpgas
    host = make_host(cells_per_socket=cells // 2, devices=cards)
    return attrs.evolve(host, link_groups=(tuple(d.address for d in host.devices if d.vendor_id == "10de"),))


def ports(count):
    return {"sriov": ["physnet0"] * count}


def tied(key, value, cells):
    return {f"accel:{key}.{cell}": value for cell in range(cells)}


def without(host, *switches, vendor):
    held = [
        d for d in host.devices if d.pcie_switch in switches and d.vendor_id == vendor and d.type != "type-PF"
    ]
    return taken(host, devices=held)


SIXTEEN_GPUS = machine(2, 8, 2)
ONE_PAIR_A_CELL = machine(16, 16, 1, fpgas=True)
LOPSIDED = without(without(SIXTEEN_GPUS, "s0", vendor="10de"), "s7", vendor="8086")
BONDED = {"locality:distinct_pfs": "true"}
CASES = {
    "16 pairs": (
        SIXTEEN_GPUS,
        pinned(16, gpus(16, pcie="paired", links="required"), cells=2, **ports(16)),
        None,
    ),
    "8 pairs on one cell": (SIXTEEN_GPUS, pinned(8, gpus(8, pcie="paired"), **ports(8)), None),
    "8 pairs on 8 NICs": (
        SIXTEEN_GPUS,
        pinned(8, gpus(8, pcie="paired") | BONDED, cells=2, **ports(8)),
        None,
    ),
    "a pair too many": (LOPSIDED, pinned(2, gpus(13, pcie="paired"), cells=2, **ports(13)), "not-paired"),
    "a NIC too many": (
        LOPSIDED,
        pinned(2, gpus(8, pcie="paired") | BONDED, cells=2, **ports(7)),
        "not-paired",
    ),
    "two NICs a switch": (
        machine(2, 8, 2, nics_each=2),
        pinned(2, gpus(16, pcie="paired") | ANYWHERE | BONDED, **ports(16)),
        None,
    ),
    "16 cells with a GPU and a port": (
        ONE_PAIR_A_CELL,
        pinned(
            32, tied("device_profile", "one-gpu", 16) | {"locality:pcie": "paired"}, cells=16, **ports(16)
        ),
        None,
    ),
    "16 cells with a function": (ONE_PAIR_A_CELL, pinned(32, tied("functions", "A", 16), cells=16), None),
    "16 cells for 15 GPUs": (
        attrs.evolve(
            ONE_PAIR_A_CELL,
            devices=(attrs.evolve(ONE_PAIR_A_CELL.devices[0], cell=1), *ONE_PAIR_A_CELL.devices[1:]),
        ),
        pinned(32, tied("device_profile", "one-gpu", 16), cells=16),
        "device-not-local",
    ),
    "more ports than partners": (
        ONE_PAIR_A_CELL,
        pinned(8, tied("functions", "A", 4) | gpus(2, pcie="paired") | ANYWHERE, cells=4, **ports(8)),
        "not-paired",
    ),
    "more NICs than cells": (ONE_PAIR_A_CELL, pinned(8, BONDED, cells=8, **ports(9)), "shared-pf"),
}


@pytest.mark.parametrize("name", CASES)
def test_it_is_decided(name):
    host, request, code = CASES[name]
    assert getattr(fit(host, request, FRUGAL), "code", None) == code


def test_sixteen_gpus_are_paired_with_their_ports_though_nothing_requires_it():
    found = devices_of(SIXTEEN_GPUS, fit(SIXTEEN_GPUS, pinned(16, gpus(16), cells=2, **ports(16))))
    assert sorted(device.pcie_switch for device in found[:16]) == sorted(d.pcie_switch for d in found[16:])
