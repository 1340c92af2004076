"""Public dumps of real machines."""

import json

import pytest

from numasched.errors import InvalidFleet, NumaschedWarning
from numasched.formats import import_hosts
from numasched.hardware import fit
from numasched.model import CpuSet, DeviceType
from numasched.testing import assert_valid_allocation, make_request
from tests.importers.helpers import HOSTS, one_host
from tests.shared import needs_shared

pytestmark = [needs_shared, pytest.mark.filterwarnings("ignore::numasched.errors.NumaschedWarning")]

EXPECTED = json.loads((HOSTS / "expected.json").read_text()) if HOSTS.is_dir() else {}
BIG = HOSTS / "libvirt/x86-4cell-hugepages.xml"


def unstated(file, fact):
    return any(cell[fact] is None for cell in EXPECTED[file]["cells"].values())


def completed(file):
    memory_mb = 65536 if unstated(file, "memory_mb") else None
    return one_host(
        HOSTS / file, memory_mb=memory_mb, threads_per_core=2 if unstated(file, "cores") else None
    )


@pytest.mark.parametrize("file", EXPECTED)
def test_a_machine_is_read_as_expected(file):
    cells, expected = completed(file).cells, EXPECTED[file]["cells"]
    assert [str(cell.id) for cell in cells] == list(expected)
    for cell, facts in zip(cells, expected.values(), strict=True):
        assert list(cell.cpus) == facts["cpus"]
        assert len(cell.cores) == (len(cell.cpus) // 2 if facts["cores"] is None else facts["cores"])
        assert cell.memory_mb == (65536 // len(cells) if facts["memory_mb"] is None else facts["memory_mb"])
        assert {str(size): count for size, count in cell.hugepages.items()} == facts["hugepages"]


@pytest.mark.parametrize("file", EXPECTED)
def test_a_machine_takes_a_pinned_guest(file):
    host, request = completed(file), make_request(2, 512, pinned=True)
    allocation = fit(host, request)
    assert allocation, str(allocation)
    assert_valid_allocation(host, request, allocation)


@pytest.mark.parametrize("file", [file for file in EXPECTED if unstated(file, "memory_mb")])
def test_unstated_memory_is_asked_for(file):
    with pytest.raises(InvalidFleet, match=r"states no memory.*--memory-mb N"):
        import_hosts(HOSTS / file)


def test_huge_pages_beyond_the_memory_are_named():
    with pytest.raises(InvalidFleet, match=r"hmat.xml: cell 0: its huge pages .* 6299648 MB.* 1024 MB"):
        import_hosts(HOSTS / "inconsistent/libvirt-hmat.xml")


@pytest.mark.parametrize(
    "file",
    [
        "libvirt/power8-sparse.xml",
        "hwloc/thunderx2-64k.v1.xml",
        "hwloc/power9-smt4-gpu-nodes.v1.xml",
        "sysfs/power9-gpu-nodes-offline.tar.bz2",
    ],
)
def test_small_pages_of_64k_are_not_huge_pages(file):
    assert {cell.small_page_kb for cell in completed(file).cells} == {64}


def test_the_forms_of_lscpu_agree():
    table, *others = (completed(f"lscpu/epyc-7451.{form}") for form in ("p.txt", "e.txt", "e.json"))
    assert [other.cells for other in others] == [table.cells] * 2
    assert table.cells[0].l3_groups == (CpuSet.parse("0-2,48-50"), CpuSet.parse("3-5,51-53"))
    summary = completed("lscpu/epyc-7451.summary.json")
    assert [cell.cores for cell in summary.cells] == [cell.cores for cell in table.cells]
    assert {"HW_CPU_X86_AVX2", "HW_CPU_X86_SSE41", "HW_CPU_X86_AMD_SVM"} <= summary.traits


def test_cpus_of_an_offline_cell_are_left_out_with_a_warning():
    with pytest.warns(NumaschedWarning, match="CPUs 4,6,8,10,12,14,16,18,20 are in none"):
        completed("sysfs/offline-cpu0-node0.tar.bz2")


def test_impossible_distances_are_left_out_with_a_warning():
    with pytest.warns(NumaschedWarning, match="cell 2 is nearer to another than to itself"):
        host = completed("hwloc/itanium-cpuless-node.v1.xml")
    assert not any(cell.distances for cell in host.cells)


def test_node_devices_join_a_host():
    host = one_host([HOSTS / "libvirt/x86-2cell.xml", *sorted(HOSTS.glob("nodedev/*"))], device_specs=["{}"])
    assert [(d.address, d.type, d.cell, d.parent, d.pcie_switch, d.iommu_group) for d in host.devices] == [
        ("0000:05:00.1", DeviceType.PF, 1, None, "0000:00:09.0", 15),
        ("0000:05:10.7", DeviceType.VF, 1, "0000:05:00.1", "0000:00:09.0", 25),
        ("0000:06:00.0", DeviceType.PCI, 0, None, "0000:04:00.0", 33),
    ]


@pytest.mark.parametrize("conf", sorted(HOSTS.glob("conf/*")), ids=lambda path: path.name)
def test_an_operators_configuration_is_the_same_among_the_paths(conf):
    assert one_host([conf, BIG]) == one_host(BIG, conf=conf)


def test_an_nfv_configuration_is_applied():
    host = one_host([BIG, HOSTS / "conf/nfv-compute.conf"])
    assert (str(host.cpu_shared_set), str(host.cpu_dedicated_set)) == ("0-3,24-27", "8-23,32-47")
    assert (host.reserved_host_memory_mb, host.reserved_host_disk_mb) == (4096, None)
    assert [(cell.physnets, cell.tunneled) for cell in host.cells[:2]] == [
        ({"dpdk1", "dpdk2"}, True),
        (set(), False),
    ]


def test_novas_columns_make_hosts_with_their_devices():
    fleet = import_hosts(sorted(HOSTS.glob("nova/*")))
    assert [(host.name, host.legacy, len(host.devices)) for host in fleet.hosts] == [
        ("3cell-vm", True, 0),
        ("interleaved", True, 0),
        ("k80-host", True, 8),
    ]
    assert [device.cell for device in fleet.host("k80-host").devices] == [0] * 4 + [1] * 4


def test_every_topology_imports_at_once():
    files = [HOSTS / file for file in EXPECTED if not file.startswith("lscpu/epyc")]
    fleet = import_hosts(files, memory_mb=65536, threads_per_core=2)
    assert len({host.name for host in fleet.hosts}) == len(files)


def test_cells_without_memory_keep_their_distances():
    cell = completed("hwloc/threadripper-2990wx-memoryless.v1.xml").cells[1]
    assert (cell.memory_mb, cell.distances) == (0, {0: 16, 1: 10, 2: 16, 3: 16})
