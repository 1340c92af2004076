"""Small descriptions, and a machine's sysfs, for the tests of the importers."""

import io
import tarfile

from numasched.formats import dump, import_hosts, load_fleet
from tests.shared import ROOT, SHARED

EXAMPLES = ROOT / "examples" / "hosts"
HOSTS = SHARED / "hosts"


def one_host(paths=(), **options):
    """The only host that is imported, once it has been shown to survive a dump."""
    fleet = import_hosts(paths, **options)
    assert load_fleet(dump(fleet)) == fleet
    (host,) = fleet.hosts
    return host


def example(name):
    return (EXAMPLES / name).read_text()


def written(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def edited(folder, name, old, new):
    assert old in example(name)
    return written(folder, name, example(name).replace(old, new))


class Link(str):
    """The target of a symbolic link in a tree."""


def sysfs():
    """Two cells of two cores, with CPU 7 offline, and a PF and its VF behind a switch."""
    system = "sys/devices/system"
    tree = {f"{system}/cpu/online": "0-6", "proc/sys/kernel/hostname": "rack1-07"}
    tree["proc/cpuinfo"] = "vendor_id\t: AuthenticAMD\nmodel name\t: EPYC\nflags\t: lm avx2\n"
    for cpu in range(7):
        core, folder = cpu % 4, f"{system}/cpu/cpu{cpu}"
        tree[f"{folder}/topology/thread_siblings_list"] = f"{core},{core + 4}"
        tree[f"{folder}/topology/physical_package_id"] = str(core // 2)
        tree[f"{folder}/cache/index3/level"] = "3"
        tree[f"{folder}/cache/index3/shared_cpu_list"] = f"{core},{core + 4}"
    for node, cpus, distances in [(0, "0-1,4-5", "10 32"), (2, "2-3,6-7", "32 10")]:
        folder = f"{system}/node/node{node}"
        tree[f"{folder}/cpulist"], tree[f"{folder}/distance"] = cpus, distances
        tree[f"{folder}/meminfo"] = f"Node {node} MemTotal: 8388608 kB\nNode {node} MemFree: 640100 kB"
        tree[f"{folder}/vmstat"] = "nr_free_pages 10000"
        tree[f"{folder}/hugepages/hugepages-2048kB/nr_hugepages"] = "512"
    port = "devices/pci0000:80/0000:80:01.0/0000:81:00.0/0000:82:04.0"
    for address, product, group in [("0000:83:00.0", "0x1572", 7), ("0000:83:02.0", "0x154c", 8)]:
        folder = f"sys/{port}/{address}"
        tree |= {f"{folder}/vendor": "0x8086", f"{folder}/device": product, f"{folder}/numa_node": "2"}
        tree[f"{folder}/iommu_group"] = Link(f"../../../../../../kernel/iommu_groups/{group}")
        tree[f"sys/bus/pci/devices/{address}"] = Link(f"../../../{port}/{address}")
    tree[f"sys/{port}/0000:83:00.0/sriov_totalvfs"] = "64"
    tree[f"sys/{port}/0000:83:00.0/net/ens1/mtu"] = "1500"
    tree[f"sys/{port}/0000:83:02.0/physfn"] = Link("../0000:83:00.0")
    return tree


def as_directory(folder, tree):
    for name, content in tree.items():
        if isinstance(content, Link):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).symlink_to(content)
        else:
            written(folder, name, content + "\n")
    return folder


def as_archive(tree, compression=""):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=f"w:{compression}") as archive:
        for name, content in tree.items():
            member, data = tarfile.TarInfo(name), content.encode()
            if isinstance(content, Link):
                member.type, member.linkname = tarfile.SYMTYPE, str(content)
            else:
                member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()
