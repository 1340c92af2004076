"""Each kind of description by itself."""

import codecs
import json
import os

import pytest

from numasched.errors import InvalidFleet, NumaschedWarning
from numasched.formats import import_hosts
from numasched.model import CpuSet, DeviceType
from tests.importers.helpers import EXAMPLES, edited, example, one_host, written

CAPABILITIES = EXAMPLES / "compute-1.xml"
GPUS = {"vendor_id": "10de"}
SUMMARY = """Architecture: {arch}
CPU(s): 8
On-line CPU(s) list: 0-7
  Thread(s) per core: 2
  Core(s) per socket: {cores}
  Socket(s): 1
  Flags: {flags}
NUMA node0 CPU(s): 0-7
"""


def test_capabilities_give_all_that_they_state():
    host = one_host(CAPABILITIES)
    cell = host.cells[1]
    assert (host.name, host.legacy, host.hypervisor_type) == ("compute-1", True, "QEMU")
    assert (cell.id, cell.socket, cell.memory_mb, cell.small_page_kb) == (1, 1, 32768, 4)
    assert cell.cores == ((4, 12), (5, 13), (6, 14), (7, 15))
    assert (cell.hugepages, cell.distances) == ({2048: 1024, 1048576: 8}, {0: 21, 1: 10})
    assert list(map(str, cell.l3_groups)) == ["4-5,12-13", "6-7,14-15"]
    assert ("x86_64", "kvm", "hvm") in host.supported_instances
    assert (host.cpu_info["vendor"], host.cpu_info["features"]) == ("AMD", ("avx2", "sse4.2", "svm"))
    assert {"HW_CPU_X86_AVX2", "HW_CPU_X86_SSE42"} <= host.traits


def test_a_cpu_that_libvirt_lists_by_id_alone_is_offline(tmp_path):
    file = edited(tmp_path, "compute-1.xml", "id='8' socket_id='0' core_id='0' siblings='0,8'", "id='8'")
    assert one_host(file).cells[0].cores[0] == (0,)


@pytest.mark.parametrize(
    ("unit", "memory_mb"), [("'GiB'>32", 32768), ("'M'>32768", 32768), ("'GB'>32", 30517)]
)
def test_memory_is_read_in_its_unit(tmp_path, unit, memory_mb):
    assert one_host(edited(tmp_path, "compute-1.xml", "'KiB'>33554432", unit)).cells[0].memory_mb == memory_mb


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("compute-1.xml", "<cell id='1'>", "<cell id='0'>", "cell 0 is described twice"),
        ("compute-1.xml", "cpu id='4' ", "cpu id='0' ", "CPUs 0 are in both cell 0 and cell 1"),
        ("compute-1.xml", "cpu id='1' ", "cpu id='0' ", "cell 0: CPU 0 is listed twice"),
        ("compute-1.xml", "siblings='0,8'", "siblings='0,1'", "are in two cores"),
        ("compute-1.xml", "cpu id='1' ", "cpu id='65536' ", "above the limit of 65535"),
        ("compute-1.xml", "siblings='0,8'", "siblings='0-99999999999'", "above the limit of 65535"),
        ("compute-1.xml", ">33554432<", ">lots<", "cell 0 memory = 'lots': is not a whole number"),
        ("compute-1.xml", "'1048576'>8<", "'1048576'>31<", "33792 MB, more than its memory of 32768 MB"),
        ("compute-1.xml", "</host>", "", "not well-formed XML: mismatched tag: line"),
        ("compute-1.xml", "capabilities>", "domain>", "root element = 'domain': is not a host description"),
        ("gpu-1.xml", 'version="2.0"', 'version="4.0"', "only hwloc's formats 1 to 3"),
        ("gpu-1.xml", ">0 300000 0 0 <", ">0 300000 <", "NVLinkBandwidth: has 14 values for 4 objects"),
        ("gpu-1.xml", "0000:14:00.0", "0000:13:00.0", "device 0000:13:00.0 is described twice"),
        ("lscpu.txt", " 15    1", " 14    1", "CPU 14 is listed twice"),
        ("lscpu.txt", " 15    1      1    7", " 15", "line 17 has 3 of the 6 columns"),
        ("numactl.txt", "node 1 size: 32768 MB", "", "the line 'node 1 size:' is missing"),
        ("numactl.txt", "32768 MB", "32 GB", "node 0 size = '32 GB': is not a size"),
        ("numactl.txt", "1:  21  10", "1:  21", "node distances: row 1 does not match"),
    ],
)
def test_an_error_is_named_with_its_file(tmp_path, name, old, new, message):
    with pytest.raises(InvalidFleet, match=f"{name}: .*{message}"):
        import_hosts(edited(tmp_path, name, old, new))


def test_hwloc_gives_switches_and_links_of_the_selected_devices():
    host = one_host(EXAMPLES / "gpu-1.xml", device_specs=GPUS)
    assert [(d.cell, d.pcie_switch) for d in host.devices] == [(0, "0000:11:00.0")] * 2 + [
        (1, "0000:91:00.0")
    ] * 2
    assert host.link_groups == (("0000:13:00.0", "0000:14:00.0"), ("0000:93:00.0", "0000:94:00.0"))
    three = one_host(EXAMPLES / "gpu-1.xml", device_specs={"address": {"bus": "1.|93"}})
    assert three.link_groups == host.link_groups[:1]


def test_a_chain_of_links_makes_overlapping_groups(tmp_path):
    host = one_host(
        edited(tmp_path, "gpu-1.xml", ">300000 0 0 0 <", ">300000 0 300000 0 <"), device_specs=GPUS
    )
    assert [[address[5:7] for address in group] for group in host.link_groups] == [
        ["13", "14"],
        ["14", "93"],
        ["93", "94"],
    ]


def test_hwloc_tells_a_vf_by_its_name_and_finds_its_only_possible_parent(tmp_path):
    gpu = '<object type="PCIDev" pci_busid="0000:13:00.0"'
    vf = '<object type="PCIDev" pci_busid="0000:13:00.4" pci_type="0302 [10de:20b6]">'
    vf += '<info name="PCIDevice" value="Some Virtual Function"/></object>'
    host = one_host(edited(tmp_path, "gpu-1.xml", gpu, vf + gpu), device_specs={"address": "0000:13:00.0"})
    assert [(d.type, d.parent) for d in host.devices] == [
        (DeviceType.PF, None),
        (DeviceType.VF, "0000:13:00.0"),
    ]


def test_hwloc_1_keeps_the_memory_of_a_machine_without_numa_on_the_machine(tmp_path):
    text = """<topology>
      <object type="Machine" cpuset="0x3" online_cpuset="0x1" local_memory="2147483648">
      <page_type size="4096" count="1"/><page_type size="2097152" count="16"/>
      <object type="Socket" os_index="3" cpuset="0x3"><object type="Core" cpuset="0x3">
      <object type="PU" os_index="0"/><object type="PU" os_index="1"/>
      </object></object></object></topology>"""
    (cell,) = one_host(written(tmp_path, "old.xml", text)).cells
    assert (cell.cores, cell.socket, cell.memory_mb, cell.hugepages) == (((0,),), 3, 2048, {2048: 16})


@pytest.mark.parametrize(
    "text",
    [
        "CPU NODE SOCKET CORE L1d:L1i:L2 ONLINE\n0 0 0 0 0:0:0 yes\n1 - - - - no\n2 0 0 0 0:0:0 yes\n",
        "# CPU,Core,Socket,Node,,L1d,L1i,L2\n0,0,0,0,,0,0,0\n1,,,,,\n2,0,0,0,,0,0,0\n",
        "# Core,CPU,Novel,Online\n0,0,a,Y\n,1,,N\n0,2,b,Y\n",
        '{"cpus": [{"cpu": "0", "core": "0"}, {"cpu": 1, "core": null, "online": false}, '
        '{"cpu": 2, "core": 0}]}',
    ],
    ids=["-e", "-p", "chosen columns", "-J"],
)
def test_lscpu_tables_leave_out_offline_cpus(tmp_path, text):
    assert one_host(written(tmp_path, "a", text), memory_mb=1024).cells[0].cores == ((0, 2),)


@pytest.mark.parametrize(
    ("arch", "flags", "core"),
    [("x86_64", "lm", (0, 4)), ("x86_64", "hypervisor", (0, 1)), ("ppc64le", "", (0, 1))],
)
def test_the_summary_of_lscpu_leaves_siblings_to_be_assumed(tmp_path, arch, flags, core):
    file = written(tmp_path, "a", SUMMARY.format(arch=arch, flags=flags, cores=4))
    with pytest.warns(NumaschedWarning, match="assuming cores such as"):
        assert one_host(file, memory_mb=1024).cells[0].cores[0] == core


def test_siblings_are_not_assumed_where_cores_are_unlike(tmp_path):
    with pytest.raises(InvalidFleet, match="lscpu -p"):
        import_hosts(written(tmp_path, "a", SUMMARY.format(arch="x86_64", flags="", cores=6)), memory_mb=1024)


def test_nested_json_of_the_summary_is_read(tmp_path):
    threads = {"field": "Thread(s) per core:", "data": "1"}
    fields = [
        {"field": "CPU(s):", "data": "3"},
        {"field": "Vendor ID:", "data": "ARM", "children": [threads]},
    ]
    host = one_host(written(tmp_path, "a", json.dumps({"lscpu": fields})), memory_mb=1024)
    assert host.cells[0].cores == ((0,), (1,), (2,))


def test_a_garbled_row_is_not_taken_for_a_comment(tmp_path):
    with pytest.raises(InvalidFleet, match="the CPU column = '#N/A'"):
        import_hosts(written(tmp_path, "a", "# CPU,Core\n0,0\n#N/A,1\n"), memory_mb=1024)


def test_numactl_asks_for_the_threads():
    with pytest.raises(InvalidFleet, match=r"sibling threads.*--threads-per-core N"):
        import_hosts(EXAMPLES / "numactl.txt")
    with pytest.raises(InvalidFleet, match="8 CPUs of cell 0 do not make whole cores"):
        import_hosts(EXAMPLES / "numactl.txt", threads_per_core=3)
    with pytest.warns(NumaschedWarning, match="such as 0,8"):
        assert one_host(EXAMPLES / "numactl.txt", threads_per_core=2).cells[1].cores[0] == (4, 12)


@pytest.mark.parametrize("cpus", ["0-3, 8-11 (8)", "0 1 2 3\n8 9 10 11"], ids=["compressed", "wrapped"])
def test_numactl_lists_cpus_in_other_ways_too(tmp_path, cpus):
    file = edited(tmp_path, "numactl.txt", "0 1 2 3 8 9 10 11", cpus)
    assert one_host(file, threads_per_core=1).cells[0].cpus == CpuSet.parse("0-3,8-11")


def test_given_memory_is_shared_evenly_and_none_is_lost():
    assert [cell.memory_mb for cell in one_host(EXAMPLES / "lscpu.txt", memory_mb=4097).cells] == [2049, 2048]


def test_stated_memory_wins_over_the_option():
    with pytest.warns(NumaschedWarning, match="--memory-mb is not used"):
        assert one_host(CAPABILITIES, memory_mb=1).memory_mb == 65536


def test_a_numa_topology_column_gives_cpu_sets_reserves_and_networks(tmp_path):
    pages = [nova_object(size_kb=4, total=9), nova_object(size_kb=2048, total=8, reserved=2)]
    networks = nova_object(physnets=["a"], tunneled=True)
    cell = nova_object(
        id=1,
        socket=4,
        cpuset=[0],
        pcpuset=[1, 2],
        siblings=[[1, 2]],
        pinned_cpus=[1],
        memory=64,
        mempages=pages,
        network_metadata=networks,
    )
    file = written(
        tmp_path, "a.json", json.dumps({"nova_object.name": "NUMATopology", **nova_object(cells=[cell])})
    )
    with pytest.warns(NumaschedWarning, match="imported empty"):
        host = one_host(file)
    (cell,) = host.cells
    assert (host.cpu_shared_set, host.cpu_dedicated_set, cell.cores) == ({0}, {1, 2}, ((0,), (1, 2)))
    assert (cell.socket, cell.reserved_hugepages, cell.physnets, cell.tunneled) == (4, {2048: 2}, {"a"}, True)


def nova_object(**data):
    return {"nova_object.data": data}


@pytest.mark.parametrize(("reserved", "kept"), [(100, 100), (99999, 12288)])
def test_a_numa_topology_column_gives_the_reserve_of_small_pages(tmp_path, reserved, kept):
    pages = [
        nova_object(size_kb=4, total=12300, reserved=reserved),
        nova_object(size_kb=2048, total=8, reserved=0),
    ]
    column = nova_object(cells=[nova_object(id=0, cpuset=[0], memory=64, mempages=pages)])
    file = written(tmp_path, "a.json", json.dumps({"nova_object.name": "NUMATopology", **column}))
    assert one_host(file).cells[0].reserved_hugepages == {4: kept}


def test_a_pci_stats_column_gives_only_the_operators_tags(tmp_path):
    tags = {"dev_type": "type-VF", "parent_ifname": "ens1", "remote_managed": "false", "trusted": "true"}
    column = nova_object(
        objects=[nova_object(count=1, vendor_id="8086", product_id="154c", numa_node=0, tags=tags)]
    )
    file = written(tmp_path, "a.json", json.dumps({"nova_object.name": "PciDevicePoolList", **column}))
    assert [device.tags for device in one_host([EXAMPLES / "compute-1.xml", file]).devices] == [
        {"trusted": "true"}
    ]


SAVED = {
    "BOM": lambda text: codecs.BOM_UTF8 + text.encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "a prompt": lambda text: f"\n[root@café ~]# describe\n{text}[root@café ~]# ".encode("cp1252"),
    "coloured": lambda text: f"\x1b[1m{text}\x1b[0m",
    "indented": lambda text: "".join(f"    {line}\n" for line in text.splitlines()),
}


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize("name", ["compute-1.xml", "gpu-1.xml", "lscpu.txt", "numactl.txt", "nodedev.xml"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name, way):
    others = {"lscpu.txt": ["numactl.txt"], "numactl.txt": ["lscpu.txt"], "nodedev.xml": ["compute-1.xml"]}
    rest = [EXAMPLES / other for other in others.get(name, [])]
    specs = [{}] if name in ("gpu-1.xml", "nodedev.xml") else []
    saved = written(tmp_path, name, SAVED[way](example(name)))
    assert one_host([saved, *rest], device_specs=specs) == one_host(
        [EXAMPLES / name, *rest], device_specs=specs
    )


def test_a_description_may_come_from_a_pipe():
    reader, writer = os.pipe()
    os.write(writer, example("compute-1.xml").encode())
    os.close(writer)
    with open(reader):
        assert one_host(f"/dev/fd/{reader}", name="compute-1") == one_host(CAPABILITIES)


def test_a_host_that_is_named_after_a_pipe_gets_a_warning():
    reader, writer = os.pipe()
    os.write(writer, example("compute-1.xml").encode())
    os.close(writer)
    with open(reader), pytest.warns(NumaschedWarning, match=f"called {reader}; add --name"):
        one_host(f"/dev/fd/{reader}")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("hosts: []\n", "is not a host description; give the output of virsh"),
        ('{"hosts": []}', "is JSON, but not a host description"),
        (b"\x7fELF\x02\x01\x01\0\0\xff", "is not a text file"),
        ('<!DOCTYPE topology [<!ENTITY a "b">]><topology>&a;</topology>', "declares XML entities"),
        ("<topology>" + "<object>" * 100, "deeper than the limit of 100"),
        ("<topology>" + "<a/>" * 500_000, "more than the limit of 500000 XML elements"),
        (" " * (16 << 20) + "x", "larger than the limit of 16 MiB"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_no_description_is_refused(tmp_path, content, message):
    with pytest.raises(InvalidFleet, match=f"thing: .*{message}"):
        import_hosts(written(tmp_path, "thing", content))


def test_a_fact_in_a_legacy_code_page_is_refused_and_not_misread(tmp_path):
    text = example("lscpu.txt").replace("\n  3", "\n\xa0\xa03")
    with pytest.raises(InvalidFleet, match=r"line \d+ is not valid UTF-8; save the file"):
        import_hosts(written(tmp_path, "lscpu.txt", text.encode("cp1252")), memory_mb=4096)
