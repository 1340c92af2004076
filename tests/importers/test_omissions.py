"""What tools leave out, translate or mark as offline, and memory that is not for guests."""

import re

import pytest

from numasched.errors import InvalidFleet, InvalidInput, NumaschedWarning
from numasched.formats import load_flavor, load_flavors
from tests.importers.helpers import EXAMPLES, Link, as_archive, example, one_host, sysfs, written

SUMMARY = """Architecture: x86_64
Byte Order: Little Endian
CPU(s): 8
On-line CPU(s) list: 0-7
Thread(s) per core: 1
Core(s) per socket: 4
Socket(s): 2
NUMA node(s): 2
Vendor ID: GenuineIntel
NUMA node0 CPU(s): 0-3
NUMA node1 CPU(s): 4-7
Flags: fpu avx2
"""
TABLE = "CPU NODE SOCKET CORE ONLINE\n" + "".join(f"{n} {n // 4} {n // 4} {n} yes\n" for n in range(8))
GERMAN = {
    "Architecture": "Architektur",
    "On-line CPU(s) list": "Liste der Online-CPU(s)",
    "per core": "pro Kern",
    "Socket(s)": "Sockel",
    "NUMA node(s)": "NUMA-Knoten",
    "NUMA node": "NUMA-Knoten",
    "Flags": "Markierungen",
}
POWER = "[libvirt]\ncpu_power_management = true\n"


def changed(text, changes):
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    return text


def read(tmp_path, text, *others, **options):
    return one_host([written(tmp_path, "host.txt", text), *others], **{"memory_mb": 8192, **options})


def cpus(host):
    return [str(cell.cpus) for cell in host.cells]


def test_a_cell_without_a_memory_element_has_none(tmp_path):
    text = re.sub(r"<memory unit.*</memory>|<pages unit.*</pages>", "", example("compute-1.xml"))
    text = text.replace("<cell id='0'>", "<cell id='0'><memory unit='KiB'>1048576</memory>")
    assert [cell.memory_mb for cell in read(tmp_path, text, memory_mb=None).cells] == [1024, 0]


def test_a_cell_whose_cpus_are_all_offline_has_none(tmp_path):
    text = re.sub(r"(<cpu id='\d+') socket_id='1'[^>]*", r"\1/", example("compute-1.xml"))
    with pytest.warns(NumaschedWarning, match="memory but no CPUs"):
        assert [len(cell.cpus) for cell in read(tmp_path, text, memory_mb=None).cells] == [8, 0]


def test_json_with_dashes_and_decimal_commas_is_read(tmp_path):
    text = """{"cpus": [{"cpu": 0, "node": 0, "core": 0, "online": true, "maxmhz": 3500,0000},
        {"cpu": 1, "node": -, "core": -, "online": false, "maxmhz": -}]}"""
    assert cpus(read(tmp_path, text)) == ["0"]


@pytest.mark.parametrize("prefix", ["", "0x", "0" * 40])
def test_masks_are_read(tmp_path, prefix):
    masks = {"list: 0-7": f"mask: {prefix}ff", "0-3": f"{prefix}0f", "4-7": f"{prefix}f0"}
    assert read(tmp_path, changed(SUMMARY, masks)) == read(tmp_path, SUMMARY)


@pytest.mark.parametrize(
    "text",
    [
        changed(SUMMARY, GERMAN),
        changed(SUMMARY, {"NUMA node1 CPU(s): ": "NUMA 节点1 CPU\uff1a"}),
        changed(SUMMARY, {"Thread(s) per core": "每个核的线程数"}),
        changed(SUMMARY, {"On-line CPU(s) list: 0-7": "Liste der Online-CPU(s): 0-5"}),
        changed(SUMMARY, {"\nCPU(s):": "\nProcesseur(s) :"}),
        '{"lscpu": [{"field": "Processeur(s) :", "data": "8"}]}',
        changed(TABLE, {"7 yes": "7 nein", "yes": "ja"}),
        "# CPU,MHZ,Core,Node\n0,2400,5,0,0\n",
    ],
)
def test_a_translation_that_cannot_be_read_names_the_locale(tmp_path, text):
    with pytest.raises(InvalidFleet, match="LC_ALL=C"):
        read(tmp_path, text)


def test_a_translation_is_read_where_that_is_certain(tmp_path):
    english, both = read(tmp_path, SUMMARY), changed(SUMMARY, GERMAN) + TABLE.replace("yes", "ja")
    assert read(tmp_path, both) == english


@pytest.mark.parametrize("gap", ["...", "[snip]", "--More--"])
def test_a_table_with_rows_left_out_is_refused(tmp_path, gap):
    with pytest.raises(InvalidFleet, match=r"line 5 .*the whole output"):
        read(tmp_path, TABLE.replace("3 0 0 3 yes", gap))


def test_a_summary_cut_before_its_nodes_is_warned_of(tmp_path):
    with pytest.warns(NumaschedWarning, match="its 2 sockets are taken as one cell"):
        read(tmp_path, SUMMARY.partition("NUMA")[0])


def test_given_memory_goes_to_cells_with_cpus(tmp_path):
    with pytest.warns(NumaschedWarning, match="cells 2 have no CPUs, and get none"):
        host = read(tmp_path, SUMMARY + "NUMA node2 CPU(s):\n")
    assert [cell.memory_mb for cell in host.cells] == [4096, 4096, 0]


def hwloc(extra_node="", sizes="65536"):
    return f"""<topology version="3.0"><object type="Machine" cpuset="0x1">
      <object type="NUMANode" os_index="0" cpuset="0x1" local_memory="1073741824"/>{extra_node}
      <object type="Core" cpuset="0x1"><object type="PU" os_index="0" cpuset="0x1"/></object>
    </object><info name="PageSizes" value="{sizes}"/></topology>"""


def test_page_sizes_without_counts_are_warned_of(tmp_path):
    with pytest.warns(NumaschedWarning, match="does not count the huge pages of 2048 KiB"):
        (cell,) = read(tmp_path, hwloc(sizes="65536,2097152"), memory_mb=None).cells
    assert (cell.small_page_kb, cell.hugepages) == (64, {})


@pytest.mark.parametrize(("kind", "memory_mb"), [("GPUMemory", 0), ("HBM", 2048)])
def test_hwloc_tells_a_gpus_memory_apart(tmp_path, kind, memory_mb):
    node = f'<object type="NUMANode" subtype="{kind}" os_index="1" cpuset="0x1" local_memory="2147483648"/>'
    assert [cell.memory_mb for cell in read(tmp_path, hwloc(node), memory_mb=None).cells] == [1024, memory_mb]


def test_sysfs_tells_a_gpus_memory_apart_only_with_the_drivers_files(tmp_path):
    node = "sys/devices/system/node/node255"
    tree = sysfs() | {f"{node}/cpulist": "", f"{node}/meminfo": "Node 255 MemTotal: 1048576 kB"}
    with pytest.warns(NumaschedWarning, match="cells 255 have memory but no CPUs"):
        assert read(tmp_path, as_archive(tree), memory_mb=None).cells[2].memory_mb == 1024
    tree["proc/driver/nvidia/gpus/0004:04:00.0/numa_status"] = "Node: 255\nStatus: online"
    assert read(tmp_path, as_archive(tree), memory_mb=None).cells[2].memory_mb == 0


def test_a_device_in_a_32_bit_domain_is_skipped(tmp_path):
    devices = written(tmp_path, "devices.xml", example("nodedev.xml").replace("<domain>0", "<domain>65536"))
    with pytest.warns(NumaschedWarning, match="10000:81:.* is skipped"):
        assert one_host([EXAMPLES / "compute-1.xml", devices], device_specs="{}").devices == ()


def asleep(tmp_path, text, conf=POWER, **options):
    return read(tmp_path, text, written(tmp_path, "nova.conf", conf), cpu_dedicated_set="2-7", **options)


def test_sleeping_cpus_get_their_cores_and_cells(tmp_path):
    tree = {path: text for path, text in sysfs().items() if not re.search("cpu[2367]/", path)}
    tree |= {"sys/devices/system/cpu/online": "0-1,4-5", "sys/devices/system/node/node2/cpulist": ""}
    tree |= {f"sys/devices/system/cpu/cpu{cpu}/node2": Link("../../node/node2") for cpu in (2, 3, 6, 7)}
    with pytest.warns(NumaschedWarning, match="CPUs 2-3,6-7 are offline, and stay usable"):
        host = asleep(tmp_path, as_archive(tree), memory_mb=None)
    assert [cell.cores for cell in host.cells] == [((0, 4), (1, 5)), ((2, 6), (3, 7))]


HALF = changed(SUMMARY, {"list: 0-7": "list: 0-3\nOff-line CPU(s) list: 4-7"})
ONE_NODE = changed(HALF, {"node(s): 2": "node(s): 1", "NUMA node1 CPU(s): 4-7\n": "", "t(s): 2": "t(s): 1"})


@pytest.mark.parametrize(("threads", "first_core"), [(None, (0,)), (2, (0, 4))])
def test_the_option_says_that_sleeping_cpus_are_siblings(tmp_path, threads, first_core):
    with pytest.warns(NumaschedWarning, match="stay usable"):
        host = asleep(tmp_path, ONE_NODE, threads_per_core=threads)
    assert (cpus(host), host.cells[0].cores[0]) == (["0-7"], first_core)


@pytest.mark.parametrize(
    ("text", "conf", "error"),
    [
        (HALF.replace("CPU(s): 4-7", "CPU(s):"), POWER, "the cell of CPU 4 is not stated"),
        (TABLE.partition("4 1")[0], POWER, "CPUs 4-7 are not described; if cpu_power_management"),
        (ONE_NODE, "[libvirt]", "CPUs 4-7 are offline; take them out"),
        (ONE_NODE, POWER + "cpu_power_management_strategy = governor", "CPUs 4-7 are offline"),
    ],
)
def test_offline_cpus_that_cannot_be_used_are_named(tmp_path, text, conf, error):
    with pytest.raises(InvalidFleet, match=error):
        asleep(tmp_path, text, conf)


@pytest.mark.parametrize("load", [load_flavor, load_flavors])
@pytest.mark.parametrize(
    "text",
    [
        "+-------+-------+\n| Field | Value |\n+-------+-------+\n| ram   | 8192  |\n+-------+-------+\n",
        "$ openstack flavor list\r\n+----+-----+\r\n| ID | RAM |\r\n+----+-----+\r\n",
        '"ID","Name","RAM"\n"1","tiny",512\n',
        "ID,Name,RAM\n1,tiny,512\n",
        'disk="80"\nram="8192"\n',
        "False\n0\nNone\n80\n",
        "1 m1.tiny 512 1 0 1 True\n",
    ],
)
def test_a_clients_other_formats_are_told_to_use_json(tmp_path, load, text):
    with pytest.raises(InvalidInput, match="-f json"):
        load(written(tmp_path, "flavor.txt", text))


@pytest.mark.parametrize(
    "flags", ["fpu sse4_1 av\n       x2 aes pcid x\n       save", "fpu sse4_1\navx2 aes\npcid xsave"]
)
def test_wrapped_flags_are_read(tmp_path, flags):
    whole = read(tmp_path, SUMMARY.replace("fpu avx2", "fpu sse4_1 avx2 aes pcid xsave"))
    assert read(tmp_path, SUMMARY.replace("fpu avx2", flags)) == whole


def test_strides_are_read(tmp_path):
    assert cpus(read(tmp_path, changed(SUMMARY, {"0-3": "0-6:2", "4-7": "1,3-7:2"}))) == [
        "0,2,4,6",
        "1,3,5,7",
    ]
