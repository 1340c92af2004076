"""Our reading of hwloc's files, and of sysfs, beside hwloc's own."""

import re
import shutil
import subprocess
from itertools import combinations

import pytest

from numasched.model import CpuSet
from tests.importers.helpers import EXAMPLES, HOSTS, one_host, written
from tests.shared import needs_shared, require

pytestmark = pytest.mark.filterwarnings("ignore::numasched.errors.NumaschedWarning")

FILES = [EXAMPLES / "gpu-1.xml", *sorted(HOSTS.glob("hwloc/*"))]
each_file = pytest.mark.parametrize("file", FILES, ids=lambda path: path.name)


def run(tool, *arguments, stdin=None):
    command = [require(shutil.which(tool), tool), *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def readable(file, tmp_path):
    """hwloc 2 refuses format 3 by its number alone."""
    return written(tmp_path, "host.xml", file.read_text().replace('version="3.0"', 'version="2.0"'))


@pytest.fixture
def host(file):
    return one_host(file, memory_mb=4096, device_specs=[{}])


def cpus_at(readable, locations):
    output = run("hwloc-calc", "-i", readable, "-q", "--po", "-I", "pu", stdin="\n".join([*locations, ""]))
    return [CpuSet.parse(line) for line in output.splitlines() if not line.startswith("Waiting")]


def cpus_of_each(readable, kind):
    count = len(re.findall(rf"\b{kind} L#", run("lstopo-no-graphics", "-i", readable, "-v", "--only", kind)))
    return cpus_at(readable, [f"{kind}:{index}" for index in range(count)])


def matrices(readable, *options):
    """Each by name, as {(row, column): value}."""
    found = {}
    for block in run("lstopo-no-graphics", "-i", readable, "-p", "--distances", *options).split("Relative ")[
        1:
    ]:
        title, columns, *rows = (line.split() for line in block.splitlines())
        cells = {(row[0], c): int(v) for row in rows for c, v in zip(columns[1:], row[1:], strict=True)}
        found[title[3]] = cells
    return found


@each_file
def test_cores_and_caches_are_hwlocs(readable, host):
    cores, caches = cpus_of_each(readable, "Core"), cpus_of_each(readable, "L3Cache")
    for cell in host.cells:
        assert set(map(CpuSet, cell.cores)) == {core for core in cores if core & cell.cpus}
        groups = {cache & cell.cpus for cache in caches if cache & cell.cpus}
        assert set(cell.l3_groups) == (groups if len(groups) > 1 else set())


# We drop the Itanium's impossible matrix, and hwloc 2 drops one that has cells without memory.
@pytest.mark.parametrize(
    "file", [f for f in FILES if not re.search("itanium|memoryless", f.name)], ids=lambda path: path.name
)
def test_distances_are_hwlocs(readable, host):
    theirs = matrices(readable)
    ours = {(str(cell.id), str(other)): far for cell in host.cells for other, far in cell.distances.items()}
    if matrix := theirs.get("NUMALatency") or theirs.get("(null)"):
        assert ours == matrix
    else:  # we then record only which cell the memory without CPUs is attached to
        assert {cell for cell, _ in ours} <= {str(cell.id) for cell in host.cells if not cell.cores}


@each_file
def test_devices_and_their_cells_are_hwlocs(readable, host):
    listing = run("lstopo-no-graphics", "-i", readable, "-v", "--only", "pci")
    assert [(d.address, f"{d.vendor_id}:{d.product_id}") for d in host.devices] == sorted(
        re.findall(r"busid=(\S+) id=(\S+)", listing)
    )
    nearby = cpus_at(readable, [f"pci={device.address}" for device in host.devices])
    for device, cpus in zip(host.devices, nearby, strict=True):
        cells = [cell.id for cell in host.cells if cell.cpus & cpus]
        assert device.cell == (cells[0] if len(cells) == 1 else None)


@pytest.mark.parametrize(
    "file", [f for f in FILES if re.search("gpu-1|dgx|epyc|8480", f.name)], ids=lambda p: p.name
)
def test_two_gpus_share_a_link_group_exactly_if_hwloc_links_them(file, readable, host):
    through_switches = ["--distances-transform", "transitive-closure"] if "dgx" in file.name else []
    theirs = matrices(readable, *through_switches)
    bandwidths = theirs.get("NVLinkBandwidth") or theirs["XGMIBandwidth"]
    address = {}
    for gpu in {row for row, _ in bandwidths if re.match("nvml|rsmi", row)}:
        about = run("hwloc-info", "-i", readable, "--ancestor", "pci", f"os={gpu}")
        address[gpu] = re.search(r"bus id = (\S+)", about)[1]
    linked = {
        (address[a], address[b])
        for a in address
        for b in address
        if address[a] < address[b] and bandwidths[a, b]
    }
    assert linked
    assert {pair for group in host.link_groups for pair in combinations(group, 2)} == linked


@needs_shared
@pytest.mark.parametrize(
    ("file", "address", "switch"),
    [
        ("dgx2.v3.xml", "0000:36:00.0", "0000:32:00.0"),
        ("dgx2.v3.xml", "0000:39:00.0", "0000:37:00.0"),
        ("xeon-8480-snc4.v2.xml", "0000:4d:00.1", "0000:49:00.0"),
        ("xeon-8480-snc4.v2.xml", "0000:03:00.0", "0000:00:0e.0"),
        ("xeon-8480-snc4.v2.xml", "0000:6b:00.0", None),
        ("epyc-7a53-nps4-8gpu.v2.xml", "0000:d1:00.0", "0000:d0:07.1"),
    ],
    ids=["nested switch", "its neighbour", "one switch", "a plain bridge", "on the root bus", "root port"],
)
def test_a_device_has_its_nearest_switch_else_its_root_port(file, address, switch):
    (device,) = one_host(HOSTS / "hwloc" / file, device_specs={"address": address}).devices
    assert device.pcie_switch == switch


def test_this_machine_is_the_same_from_sysfs_hwloc_and_lscpu(tmp_path):
    files = [
        written(tmp_path, "a.xml", run("lstopo-no-graphics", "--disallowed", "--of", "xml", "-")),
        written(tmp_path, "a.txt", run("env", "LC_ALL=C", "lscpu") + run("lscpu", "-p")),
    ]
    local = one_host(local=True)
    for file in files:
        other = one_host(file, memory_mb=4096)
        assert [(c.id, c.cores, c.l3_groups) for c in other.cells] == [
            (c.id, c.cores, c.l3_groups) for c in local.cells
        ]
    assert one_host(files, local=True, name=local.name).cells == local.cells
