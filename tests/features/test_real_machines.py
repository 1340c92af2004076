"""Real servers as hwloc describes them, imported and filled."""

import json

import pytest

from numasched import Scheduler, import_hosts
from numasched.testing import make_request
from tests.features.support import devices_of, fill, placed, refusals
from tests.shared import SHARED, needs_shared

pytestmark = needs_shared


def machine(name, vendor_id, product_id, *other_specs, **options):
    gpu = {"vendor_id": vendor_id, "product_id": product_id}
    fleet = import_hosts(
        SHARED / "hosts/hwloc" / name, name="it", device_specs=[gpu, *other_specs], **options
    )
    aliases = [{"name": "gpu", **gpu}, *[{"name": "nic", **spec} for spec in other_specs]]
    return Scheduler(fleet, {"pci": {"alias": list(map(json.dumps, aliases))}})


def guest(aliases, vcpus=None, cells=1, page_size=None, **locality):
    """Floating and without cells, unless it has ``vcpus``."""
    specs = {"pci_passthrough:alias": aliases} | {f"locality:{key}": value for key, value in locality.items()}
    if vcpus is None:
        return make_request(1, 1024, specs)
    return make_request(vcpus, 4096, specs, pinned=True, cells=cells, page_size=page_size)


def dgx2():
    return machine("dgx2.v3.xml", "10de", "1db8")


def test_all_sixteen_gpus_of_a_dgx2_are_linked_and_eight_are_on_each_cell():
    scheduler = dgx2()
    assert refusals(scheduler, guest("gpu:9", 2, links="required")) == {"it": "device-not-local"}
    selection = placed(scheduler, guest("gpu:16", 4, cells=2, links="required"))
    assert len(set(devices_of(scheduler, selection))) == 16


def test_a_dgx2_has_two_gpus_under_each_switch_and_single_guests_do_not_scatter_over_them():
    scheduler = dgx2()
    assert refusals(scheduler, guest("gpu:3", pcie="required")) == {"it": "no-common-switch"}
    for _ in range(2):
        placed(scheduler, guest("gpu:1"))
    four = devices_of(scheduler, placed(scheduler, guest("gpu:4")))
    assert len({device.pcie_switch for device in four}) == 2
    assert len(fill(scheduler, guest("gpu:2", pcie="required"))) == 5


@pytest.mark.parametrize("l3", ["required", "preferred"])
def test_an_epyc_gives_each_of_eight_guests_a_cache_and_a_local_gpu(l3):
    scheduler = machine("epyc-7a53-nps4-8gpu.v2.xml", "1002", "7408", cpu_dedicated_set="0-127")
    selections = fill(scheduler, guest("gpu:1", 16, l3=l3))
    caches = {group for cell in scheduler.fleet.hosts[0].cells for group in cell.l3_groups}
    assert {frozenset(each.allocation.cells[0].pins.values()) for each in selections} == set(
        map(frozenset, caches)
    )
    assert all(
        devices_of(scheduler, each)[0].cell == each.allocation.cells[0].host_cell for each in selections
    )


def test_one_guest_takes_the_whole_epyc():
    nic = {"vendor_id": "17db", "product_id": "0501"}
    scheduler = machine("epyc-7a53-nps4-8gpu.v2.xml", "1002", "7408", nic, cpu_dedicated_set="0-127")
    assert refusals(scheduler, guest("gpu:8,nic:4", 128, cells=4, links="required")) == {"it": "not-linked"}
    assert len(placed(scheduler, guest("gpu:8,nic:4", 128, cells=4, l3="required")).allocation.devices) == 12


def test_eight_gpus_without_links_or_switches_serve_guests_that_ask_for_neither():
    scheduler = machine("xeon-8259cl-8gpu-hugepages.v2.xml", "10de", "1eb8", cpu_dedicated_set="0-95")
    assert refusals(scheduler, guest("gpu:2", 8, links="required")) == {"it": "not-linked"}
    assert refusals(scheduler, guest("gpu:2", 8, pcie="required")) == {"it": "no-common-switch"}
    selections = fill(scheduler, guest("gpu:2", 24, page_size="2MB"))
    assert sorted(each.allocation.cells[0].host_cell for each in selections) == [0, 0, 1, 1]


def test_a_gpu_gets_the_nic_under_its_own_switch():
    nic = {"vendor_id": "15b3", "product_id": "1021"}
    scheduler = machine("xeon-8480-snc4.v2.xml", "10de", "2330", nic)
    pairs = [devices_of(scheduler, each) for each in fill(scheduler, guest("gpu:1,nic:1"))]
    assert [gpu.pcie_switch == port.pcie_switch for gpu, port in pairs] == [True, True]


def with_memory_cells(cpu_cells, memory_cells):
    """A guest with four pinned vCPUs in each of its first cells, and none in the others."""
    count = cpu_cells + memory_cells
    specs = {"hw:cpu_policy": "dedicated", "hw:numa_nodes": count, "hw:mem_page_size": "small"}
    for cell in range(count):
        specs[f"hw:numa_cpus.{cell}"] = f"{4 * cell}-{4 * cell + 3}" if cell < cpu_cells else ""
        specs[f"hw:numa_mem.{cell}"] = 512
    return {"flavor": {"vcpus": 4 * cpu_cells, "memory_mb": 512 * count, "extra_specs": specs}}


@pytest.mark.parametrize(("cpu_cells", "memory_cells"), [(1, 1), (2, 1), (2, 2), (3, 3)])
def test_a_guest_cell_without_cpus_takes_the_memory_of_its_own_quadrant(cpu_cells, memory_cells):
    quadrant_of = {7: 0, 4: 1, 5: 2, 6: 3}
    scheduler = Scheduler(import_hosts([SHARED / "hosts/hwloc/knl-snc4-hbm.v2.xml"]))
    for _ in range(4 // cpu_cells):
        (selection,) = scheduler.schedule(with_memory_cells(cpu_cells, memory_cells))
        host_cells = [cell.host_cell for cell in selection.allocation.cells]
        quadrants = {quadrant_of.get(cell) for cell in host_cells[cpu_cells:]}
        assert len(quadrants) == memory_cells and quadrants <= set(host_cells[:cpu_cells])
