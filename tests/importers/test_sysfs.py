import gzip
import io
import os
import tarfile

import pytest

from numasched.errors import InvalidFleet
from numasched.formats import import_hosts
from numasched.formats._importers import trees as _trees
from numasched.model import DeviceType
from tests.importers.helpers import Link, as_archive, as_directory, one_host, sysfs, written

ONLINE = "sys/devices/system/cpu/online"


@pytest.fixture(params=["directory", "tar", "gz", "bz2", "xz"])
def saved(request, tmp_path):
    def save(tree):
        if request.param == "directory":
            return as_directory(tmp_path / "copy", tree)
        return written(tmp_path, "copy", as_archive(tree, request.param.removesuffix("tar")))

    return save


def without(tree, *words):
    return {name: content for name, content in tree.items() if not any(word in name for word in words)}


def test_a_copy_gives_all_that_it_states(saved):
    host = one_host(saved(sysfs()), device_specs={"devname": "ens1"})
    cell = host.cells[1]
    assert (host.name, host.cpu_info["vendor"], "HW_CPU_X86_AVX2" in host.traits) == ("rack1-07", "AMD", True)
    assert (cell.id, cell.socket, cell.cores, cell.memory_mb) == (2, 1, ((2, 6), (3,)), 8192)
    assert (cell.small_page_kb, cell.hugepages, cell.distances) == (4, {2048: 512}, {0: 32, 2: 10})
    assert list(map(str, cell.l3_groups)) == ["2,6", "3"]
    assert [(d.product_id, d.type, d.cell, d.parent, d.pcie_switch, d.iommu_group) for d in host.devices] == [
        ("1572", DeviceType.PF, 2, None, "0000:81:00.0", 7),
        ("154c", DeviceType.VF, 2, "0000:83:00.0", "0000:81:00.0", 8),
    ]


@pytest.mark.parametrize(
    "change",
    [
        lambda tree: {f"./dump/{name}": content for name, content in tree.items()},
        lambda tree: {name.removeprefix("sys/"): content for name, content in tree.items()},
        lambda tree: without(tree, "sys/bus"),
        lambda tree: {name: c if isinstance(c, Link) else c + "\n\0\0" for name, c in tree.items()},
    ],
    ids=["under a folder", "from inside sys", "without bus", "padded"],
)
def test_a_copy_may_be_made_in_other_ways(saved, tmp_path, change):
    plain = one_host(as_directory(tmp_path / "plain", sysfs()), device_specs=[{}])
    changed = one_host(saved(change(sysfs())), device_specs=[{}])
    assert (changed.cells, changed.devices) == (plain.cells, plain.devices)


@pytest.mark.parametrize(("free_pages", "size_kb"), [(10_000, 64), (40_000, 16), (31_000, 4)])
def test_the_small_page_size_follows_from_free_memory_if_the_counts_agree(tmp_path, free_pages, size_kb):
    tree = without(sysfs(), "cpuinfo", "vmstat")
    tree["sys/devices/system/node/node2/vmstat"] = f"nr_free_pages {free_pages}"
    assert {cell.small_page_kb for cell in one_host(as_directory(tmp_path, tree)).cells} == {size_kb}


def test_a_kernel_without_numa_has_one_cell(saved):
    tree = without(sysfs(), "/node/", "pci") | {"proc/meminfo": "MemTotal: 2097152 kB"}
    tree["sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages"] = "4"
    (cell,) = one_host(saved(tree)).cells
    assert (len(cell.cpus), cell.socket, cell.memory_mb, cell.hugepages) == (7, None, 2048, {2048: 4})


def test_a_vf_with_a_vdpa_device_is_of_that_type(saved):
    tree = sysfs()
    physfn = next(name for name in tree if name.endswith("physfn"))
    tree[physfn.replace("physfn", "vdpa0/uevent")] = ""
    assert one_host(saved(tree), device_specs={"product_id": "154c"}).devices[0].type is DeviceType.VDPA


@pytest.mark.parametrize("start", ["", "../" * 30], ids=["absolute", "climbing"])
def test_links_are_resolved_inside_the_copy(saved, tmp_path, start):
    outside = written(tmp_path, "outside/online", "0")
    inside = str(outside).lstrip("/")
    tree = sysfs() | {ONLINE: Link(f"{start}/{inside}"), inside: "0-3"}
    assert one_host(saved(tree)).vcpus == 4


def test_a_loop_of_links_is_refused(saved):
    with pytest.raises(InvalidFleet, match="is a loop of links"):
        import_hosts(saved(sysfs() | {ONLINE: Link("online")}))


def test_hard_links_in_an_archive_are_followed(tmp_path):
    copy = as_directory(tmp_path / "copy", sysfs())
    caches = sorted(copy.glob("sys/devices/system/cpu/*/cache/index3/level"))
    for level in caches[1:]:
        level.unlink()
        os.link(caches[0], level)
    with tarfile.open(tmp_path / "copy.tar", "w") as archive:
        archive.add(copy, "copy")
    assert one_host(tmp_path / "copy.tar") == one_host(copy)


def test_other_trees_are_refused(saved):
    with pytest.raises(InvalidFleet, match="copy: has no sys/devices/system/cpu"):
        import_hosts(saved({"etc/hostname": "a"}))


def test_a_tree_of_two_machines_is_refused(saved):
    with pytest.raises(InvalidFleet, match="holds several machines"):
        import_hosts(saved({f"{top}/{name}": text for top in "ab" for name, text in sysfs().items()}))


@pytest.mark.parametrize(
    ("name", "kind", "size", "message"),
    [
        ("online", tarfile.REGTYPE, 9 << 20, "online: is larger than the limit of 8 MiB"),
        ("other", tarfile.REGTYPE, 2 << 30, "unpacks to more than the limit of 1 GiB"),
        ("pax", tarfile.XHDTYPE, 1 << 29, "header: is larger than the limit of 8 MiB"),
    ],
)
def test_a_size_past_a_limit_is_refused_by_its_header(tmp_path, name, kind, size, message):
    member = tarfile.TarInfo(name)
    member.type, member.size = kind, size
    with pytest.raises(InvalidFleet, match=message):
        import_hosts(written(tmp_path, "a.tgz", gzip.compress(member.tobuf() + bytes(9 << 20))))


def test_members_are_counted(tmp_path, monkeypatch):
    file = written(tmp_path, "a.tar", as_archive(sysfs()))
    monkeypatch.setattr(_trees, "MAX_MEMBERS", len(sysfs()))
    assert one_host(file).vcpus == 7
    monkeypatch.setattr(_trees, "MAX_MEMBERS", len(sysfs()) - 1)
    with pytest.raises(InvalidFleet, match=r"more than the limit of \d+ members"):
        import_hosts(file)


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz"])
def test_an_archive_that_is_cut_short_is_refused(tmp_path, compression):
    packed = as_archive(sysfs(), compression)
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        before_the_last_member = archive.getmembers()[-1].offset
    cut = len(packed) * 3 // 4 if compression else before_the_last_member
    with pytest.raises(InvalidFleet, match="is damaged"):
        import_hosts(written(tmp_path, "a.tar", packed[:cut]))


def test_a_host_name_in_a_legacy_code_page_is_refused_unless_a_name_is_given(tmp_path):
    copy = as_directory(tmp_path, sysfs())
    (copy / "proc/sys/kernel/hostname").write_bytes("zürich-1".encode("cp1252"))
    with pytest.raises(InvalidFleet, match=r"host name = .*is not valid UTF-8"):
        import_hosts(copy)
    assert one_host(copy, name="zürich-1").name == "zürich-1"
