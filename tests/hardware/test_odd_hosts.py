"""Hosts that are very wide, very narrow or numbered with gaps, alone and through the scheduler's arrays."""

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numasched import Scheduler, dump
from numasched.formats._documents.fleet import read_host
from numasched.hardware import claim
from numasched.model import CpuSet
from numasched.testing import make_fleet, make_gpus, make_host, make_nic, make_request
from numasched.testing.strategies import hosts, requests
from tests.hardware.support import CONF, cells_of, fit, gpus, pinned, taken


def copies_that_fit(host, request):
    """How many such guests the host takes. The scheduler must agree at every step, beside a small host."""
    tiny = make_host("tiny", sockets=1, cores=1, threads=1, memory_mb=1)
    scheduler = Scheduler(make_fleet([host, tiny]), CONF)
    before = len(host.allocations)
    while found := fit(host, request):
        (selection,) = scheduler.schedule(request)
        assert (selection.allocation.cells, selection.allocation.devices) == (found.cells, found.devices)
        host = claim(host, found)
    assert not scheduler.rank(request)
    return len(host.allocations) - before


@pytest.mark.parametrize("threads", range(1, 9))
def test_every_thread_of_any_smt_width_is_given_out_once(threads):
    host = make_host(cores=6, threads=threads, shared_cores=0)
    assert copies_that_fit(host, pinned(3)) == 4 * threads
    legacy = make_host(cores=6, threads=threads, legacy=True)
    assert copies_that_fit(legacy, pinned(2, {"hw:cpu_thread_policy": "isolate"})) == 6
    siblings = pinned(2, {"hw:cpu_thread_policy": "require"})
    assert copies_that_fit(host, siblings) == 12 * (threads // 2)


def test_a_host_of_a_thousand_cpus_is_filled_to_the_last():
    assert copies_that_fit(make_host(cores=256, shared_cores=0), pinned(128)) == 8


@pytest.mark.parametrize("cells", [63, 64, 65, 129])
def test_each_of_very_many_cells_is_used(cells):
    cards = [make_nic(cell=cells - 1, vfs=2), make_gpus(2, cell=cells - 2)]
    host = make_host(sockets=cells, cores=2, threads=1, shared_cores=0, memory_mb=4096 * cells, devices=cards)
    assert copies_that_fit(host, pinned(32, cells=16)) == cells // 16
    assert copies_that_fit(host, pinned(2, gpus(1), cells=2, sriov="physnet0")) == 2
    assert copies_that_fit(host, pinned(1, gpus(1), sriov="physnet0")) == 0
    assert copies_that_fit(taken(host, f"0-{2 * cells - 3}"), pinned(2)) == 1


def test_cells_without_cpus_or_without_memory_take_no_guest_but_their_devices_can():
    cells = [
        {"id": 0, "socket": 0, "cores": [[0, 1]], "memory_mb": 0},
        {"id": 8, "socket": 0, "cores": [[2, 3]], "memory_mb": 8192},
        {"id": 255, "cores": [], "memory_mb": 16384},
    ]
    host = make_host(cells=cells, legacy=True, devices=[make_nic(cell=0), make_gpus(cell=255)])
    assert cells_of(fit(host, pinned(2))) == cells_of(fit(host, make_request(2, cells=1))) == [8]
    assert (
        copies_that_fit(host, pinned(2, cells=2)) == copies_that_fit(host, pinned(1, sriov="physnet0")) == 0
    )
    assert copies_that_fit(host, pinned(1, {"hw:pci_numa_affinity_policy": "socket"}, sriov="physnet0")) == 2
    assert copies_that_fit(host, pinned(1, gpus(1))) == 0
    assert copies_that_fit(host, make_request(1, 512, gpus(1))) == 1


def renumbered(host, cpu, cell):
    """The same machine under other ids."""

    def cpus(text):
        return str(CpuSet(map(cpu, CpuSet.parse(text))))

    document = dump(
        attrs.evolve(host, allocations=tuple(attrs.evolve(a, request=None) for a in host.allocations))
    )
    for key in {"cpu_dedicated_set", "cpu_shared_set", "vcpu_pin_set"} & set(document):
        document[key] = cpus(document[key])
    for each in document["cells"]:
        each["id"] = cell(each["id"])
        each["cores"] = [list(map(cpu, core)) for core in each["cores"]]
        each["l3_groups"] = list(map(cpus, each.get("l3_groups", [])))
        each["distances"] = {cell(other): far for other, far in each.get("distances", {}).items()}
    for device in document.get("devices", []):
        if "cell" in device:
            device["cell"] = cell(device["cell"])
    for each in [
        each for allocation in document.get("allocations", []) for each in allocation.get("cells", [])
    ]:
        each["host_cell"] = cell(each["host_cell"])
        each["pins"] = {vcpu: cpu(pin) for vcpu, pin in each.get("pins", {}).items()}
        each["reserved_cpus"] = list(map(cpu, each["reserved_cpus"]))
    return read_host(document)


@settings(max_examples=settings().max_examples // 2)
@given(st.data(), st.sampled_from([3, 17]))
def test_ids_with_gaps_give_the_same_placement_under_those_ids(data, stride):
    host = data.draw(hosts(features={"cpus", "cells", "l3", "pci"}).filter(lambda host: host.cells))
    request = data.draw(requests(host, features={"cpus", "cells", "l3", "pci"}))
    sparse = renumbered(host, lambda cpu: cpu * stride + 63, lambda cell: cell * stride + 100)
    plain, found = fit(host, request), fit(sparse, request)
    assert bool(found) == bool(plain) == bool(Scheduler(make_fleet([sparse]), CONF).rank(request))
    if plain:
        assert found.devices == plain.devices
        assert [(c.host_cell, list(c.pins.values())) for c in found.cells] == [
            (c.host_cell * stride + 100, [cpu * stride + 63 for cpu in c.pins.values()]) for c in plain.cells
        ]
