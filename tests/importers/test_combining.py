"""Several files: one host or many, with a nova.conf and options."""

import pytest

from numasched.conf import load_config
from numasched.errors import InvalidConfig, InvalidFleet, NumaschedWarning
from numasched.formats import import_hosts
from numasched.hardware import fit
from numasched.model import Allocation
from numasched.testing import make_request
from tests.importers.helpers import EXAMPLES, edited, example, one_host, written
from tests.shared import ROOT

CAPABILITIES, GPU, LSCPU, NUMACTL, NODEDEV, CONF = (
    EXAMPLES / name
    for name in ("compute-1.xml", "gpu-1.xml", "lscpu.txt", "numactl.txt", "nodedev.xml", "nova.conf")
)


def copies(folder, **names):
    return [written(folder, name, example(source)) for name, source in names.items()]


def names(paths, **options):
    return [host.name for host in import_hosts(paths, **options).hosts]


def test_partial_descriptions_complete_each_other_in_any_order():
    host = one_host([LSCPU, NUMACTL, NODEDEV], name="a", device_specs=[{}])
    assert host == one_host([NODEDEV, NUMACTL, LSCPU], name="a", device_specs=[{}])
    assert len(host.devices) == 3
    for cell, whole in zip(host.cells, one_host(CAPABILITIES).cells, strict=True):
        for fact in ("cores", "memory_mb", "socket", "distances", "l3_groups"):
            assert getattr(cell, fact) == getattr(whole, fact)


def test_one_file_may_hold_several_commands(tmp_path):
    file = written(tmp_path, "lscpu.txt", example("lscpu.txt") + example("numactl.txt"))
    assert one_host(file) == one_host([LSCPU, NUMACTL])


@pytest.mark.parametrize(
    ("parts", "unread"),
    [
        (["lscpu.txt", "numactl.txt", "nova.conf"], "a nova.conf"),
        (["compute-1.xml", "nova.conf"], "a nova.conf"),
        (["lscpu.txt", "compute-1.xml"], "the output of lscpu"),
        (["compute-1.xml", "numactl.txt"], "the output of numactl"),
        (["lscpu.txt", "numactl.txt", "long", "nodedev.xml"], "XML"),
    ],
)
def test_a_part_of_a_file_that_is_not_read_gets_a_warning(tmp_path, parts, unread):
    text = "".join("Flags: " + "fpu " * 600 + "\n" if part == "long" else example(part) for part in parts)
    with pytest.warns(NumaschedWarning, match=f"also holds {unread}, which is not read"):
        one_host(written(tmp_path, "all.txt", text))


@pytest.mark.parametrize(
    ("name", "old", "new", "subject", "values"),
    [
        ("numactl.txt", " 14 15", " 14", "the CPUs", ("0-15", "0-14")),
        (
            "numactl.txt",
            "node 1 size: 32768",
            "node 1 size: 32000",
            "the memory of cell 1",
            ("32768 MB", "32000 MB"),
        ),
        ("numactl.txt", "10  21", "10  32", "the distances of cell 0", ("{0: 10, 1: 21}", "{0: 10, 1: 32}")),
        ("lscpu.txt", " 15    1", " 15    0", "the CPUs of cell 0", ("0-3,8-11", "0-3,8-11,15")),
        ("lscpu.txt", " 15    1      1    7", " 15    1      1    9", "the core of CPU 7", ("7,15", "7")),
    ],
)
def test_a_contradiction_names_both_files_and_both_values(tmp_path, name, old, new, subject, values):
    other = edited(tmp_path, name, old, new)
    with pytest.raises(InvalidFleet) as error:
        import_hosts([other, CAPABILITIES])
    assert f"{subject}: {CAPABILITIES} has {values[0]}, but {other} has {values[1]};" in str(error.value)


def test_memory_may_differ_a_little_between_boots(tmp_path):
    assert one_host([edited(tmp_path, "numactl.txt", "32768", "32700"), CAPABILITIES]).memory_mb == 65536


def test_devices_that_contradict_the_host_or_each_other_are_named(tmp_path):
    elsewhere = edited(tmp_path, "nodedev.xml", "node='1'", "node='5'")
    with pytest.raises(InvalidFleet, match="cell = 5: the host has no such cell"):
        import_hosts([CAPABILITIES, elsewhere], device_specs=[{}])
    with pytest.raises(InvalidFleet, match=r"the cell of 0000:81:00.0: .* has 1, but .* has 5"):
        import_hosts([CAPABILITIES, NODEDEV, elsewhere])


def test_complete_descriptions_are_a_host_each(tmp_path):
    files = copies(
        tmp_path, **{"a.example.org.xml": "compute-1.xml", "b.xml": "compute-1.xml", "c": "gpu-1.xml"}
    )
    assert names(files) == ["a.example.org", "b", "gpu-1"]
    with pytest.raises(InvalidFleet, match="several hosts are described, but one name"):
        import_hosts(files, name="a")


@pytest.mark.parametrize("pattern", ["{host}/{kind}.txt", "{host}.{kind}"])
def test_each_host_may_have_a_folder_or_a_stem(tmp_path, pattern):
    files = [
        written(tmp_path, pattern.format(host=host, kind=kind), example(f"{kind}.txt"))
        for kind in ("lscpu", "numactl")
        for host in "ab"
    ]
    devices = written(tmp_path, pattern.format(host="b", kind="nodedev"), example("nodedev.xml"))
    own = written(tmp_path, pattern.format(host="b", kind="conf"), "[compute]\ncpu_shared_set = 0-1")
    common = written(tmp_path, "all.conf", "[compute]\ncpu_shared_set = 0-7")
    fleet = import_hosts([own, *files, devices, common], device_specs=[{}])
    found = [(host.name, len(host.devices), str(host.cpu_shared_set)) for host in fleet.hosts]
    assert found == [("a", 0, "0-7"), ("b", 3, "0-1")]


def test_a_nova_conf_may_keep_its_name_behind_a_stem(tmp_path):
    files = copies(tmp_path, **{"a.xml": "compute-1.xml", "b.xml": "compute-1.xml"})
    own = written(tmp_path, "a.nova.conf", "[compute]\ncpu_shared_set = 0-1")
    assert [host.legacy for host in import_hosts([*files, own]).hosts] == [False, True]


def test_devices_must_belong_to_one_host():
    with pytest.raises(InvalidFleet, match=r"nodedev.xml: it is not clear which host has these devices"):
        import_hosts([CAPABILITIES, GPU, NODEDEV])


def test_hosts_that_state_one_name_are_named_by_file_with_a_warning(tmp_path):
    with pytest.warns(NumaschedWarning, match="all call their host gpu-1"):
        assert names(copies(tmp_path, a="gpu-1.xml", b="gpu-1.xml")) == ["a", "b"]


def test_names_never_collide(tmp_path):
    with pytest.raises(InvalidFleet, match="would have one name"):
        import_hosts(copies(tmp_path, **{"a.xml": "compute-1.xml", "a.txt": "compute-1.xml"}))
    with pytest.raises(InvalidFleet, match="is given twice"):
        import_hosts([CAPABILITIES, CAPABILITIES])


@pytest.mark.parametrize(
    ("paths", "message"), [([], "no host description"), ([NODEDEV, CONF], "describes no CPUs")]
)
def test_there_must_be_a_machine(paths, message):
    with pytest.raises(InvalidFleet, match=message):
        import_hosts(paths)


def test_a_compute_nodes_configuration_is_applied():
    host = one_host([CONF, CAPABILITIES, NODEDEV], disk_gb=500)
    assert (str(host.cpu_shared_set), len(host.cpu_dedicated_set), host.disk_gb) == ("0,4,8,12", 12, 500)
    assert (host.reserved_host_memory_mb, host.reserved_host_cpus, host.cpu_allocation_ratio) == (
        2048,
        None,
        None,
    )
    assert [(c.reserved_hugepages, c.physnets, c.tunneled) for c in host.cells] == [
        ({2048: 64}, {"physnet0"}, True),
        ({}, set(), True),
    ]
    assert [(d.address, d.tags) for d in host.devices] == [
        (address, {"physical_network": "physnet1"}) for address in ("0000:81:02.0", "0000:81:02.1")
    ]


def test_a_configuration_may_name_the_host_and_state_ratios():
    stated = {
        "host": "cn7",
        "vcpu_pin_set": "2-7,^4",
        "initial_cpu_allocation_ratio": 8,
        "ram_allocation_ratio": 1.5,
    }
    host = one_host(GPU, conf={"DEFAULT": stated})
    assert (host.name, host.legacy, str(host.vcpu_pin_set)) == ("cn7", True, "2-3,5-7")
    assert (host.cpu_allocation_ratio, host.ram_allocation_ratio, host.disk_allocation_ratio) == (
        8,
        1.5,
        None,
    )


def test_a_configuration_gives_the_cpu_that_guests_get(tmp_path):
    (tmp_path / "nova.conf").write_text(
        "[libvirt]\ncpu_mode = custom\ncpu_models = Haswell-noTSX, Skylake-Server\n"
    )
    host = one_host(GPU, conf=tmp_path / "nova.conf")
    assert (host.cpu_mode, host.cpu_models) == ("custom", ("Haswell-noTSX", "Skylake-Server"))
    assert one_host(GPU, conf={"libvirt": {"cpu_mode": "custom", "cpu_model": "EPYC"}}).cpu_models == (
        "EPYC",
    )
    with pytest.warns(NumaschedWarning, match="cpu_models need each other"):
        assert one_host(GPU, conf={"libvirt": {"cpu_models": "EPYC"}}).cpu_mode is None


def test_a_hosts_own_configuration_adds_to_a_shared_one_that_cannot_be_read_again(tmp_path):
    file = written(tmp_path, "all.conf", "[DEFAULT]\nreserved_host_cpus = 1\nram_allocation_ratio = 2\n")
    shared = load_config(file)
    file.write_text("")  # what a pipe gives the second time
    own = written(tmp_path, "own.conf", "[DEFAULT]\nram_allocation_ratio = 3\n")
    host = one_host([CAPABILITIES, own], conf=shared)
    assert (host.reserved_host_cpus, host.ram_allocation_ratio) == (1, 3)


def test_a_hosts_own_configuration_keeps_the_overrides_of_a_shared_one(tmp_path):
    shared = load_config(written(tmp_path, "all.conf", "[DEFAULT]\nreserved_host_cpus = 1\n"))
    own = written(tmp_path, "own.conf", "[DEFAULT]\nram_allocation_ratio = 3\n")
    host = one_host([CAPABILITIES, own], conf=shared.with_overrides({"DEFAULT": {"reserved_host_cpus": 2}}))
    assert (host.reserved_host_cpus, host.ram_allocation_ratio) == (2, 3)


def test_arguments_win_over_the_configuration():
    conf = {"DEFAULT": {"vcpu_pin_set": "0-15", "host": "a"}, "compute": {"cpu_shared_set": "0"}}
    host = one_host(CAPABILITIES, conf=conf, name="b", cpu_dedicated_set=range(4, 8))
    assert (host.name, host.vcpu_pin_set, host.cpu_shared_set, str(host.cpu_dedicated_set)) == (
        "b",
        None,
        {0},
        "4-7",
    )


@pytest.mark.parametrize("size", ["1048576", "1GB", "1024MiB"])
def test_reserved_pages_are_sized_as_nova_does(size):
    conf = {"DEFAULT": {"reserved_huge_pages": [f"node:1,size:{size},count:8"]}}
    assert one_host(CAPABILITIES, conf=conf).cells[1].reserved_hugepages == {1048576: 8}


def with_small_reserve(spare_mb):
    """The host, with all but so much of each cell's small pages reserved."""
    reserves = []
    for cell in one_host(CAPABILITIES).cells:
        small_kb = cell.memory_mb * 1024 - sum(size * count for size, count in cell.hugepages.items())
        reserves.append(f"node:{cell.id},size:4,count:{(small_kb - spare_mb * 1024) // 4}")
    return one_host(CAPABILITIES, conf={"DEFAULT": {"reserved_huge_pages": reserves}})


@pytest.mark.parametrize(("memory_mb", "fits"), [(1024, True), (1025, False)])
def test_a_reserve_of_small_pages_is_kept_from_guests(memory_mb, fits):
    request = make_request(1, memory_mb, {"hw:mem_page_size": "small"})
    assert isinstance(fit(with_small_reserve(1024), request), Allocation) == fits


def test_a_reserve_of_more_small_pages_than_there_are_is_refused():
    with pytest.raises(InvalidFleet, match=r"reserved_hugepages.4 = \d+: is more than the \d+ small pages"):
        with_small_reserve(-1)


def test_node_devices_without_a_device_spec_get_a_warning(recwarn):
    one_host(GPU)  # it lists devices whether or not they are wanted
    one_host([CAPABILITIES, NODEDEV, CONF])
    assert not recwarn
    with pytest.warns(NumaschedWarning, match="compute-1: no device was selected.*--device-spec"):
        assert not one_host([CAPABILITIES, NODEDEV]).devices


def test_a_reserve_of_pages_that_are_not_there_gets_a_warning():
    with pytest.warns(NumaschedWarning, match="has no huge pages of 2048 KiB in cell 0"):
        assert not one_host([LSCPU, NUMACTL, NODEDEV, CONF]).cells[0].reserved_hugepages


def test_a_network_on_a_missing_cell_is_refused():
    with pytest.raises(InvalidConfig, match=r"\[neutron_tunnel\] numa_nodes = 2: the host has no such cell"):
        import_hosts(CAPABILITIES, conf={"neutron_tunnel": {"numa_nodes": "2"}})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cpu_dedicated_set": "0-16"}, "cpu_dedicated_set = '0-16': no cell has CPU 16"),
        ({"cpu_dedicated_set": "0-99999999999"}, "above the limit"),
        ({"cpu_dedicated_set": range(99999999999)}, "above the limit"),
        ({"cpu_dedicated_set": "0-3", "cpu_shared_set": "3"}, "CPU 3 is in cpu_dedicated_set too"),
        ({"cpu_dedicated_set": "0", "vcpu_pin_set": "1"}, "cannot be given together"),
        ({"cpu_shared_set": "all"}, "cpu_shared_set = 'all'"),
        ({"memory_mb": 0}, "memory_mb = 0"),
        ({"threads_per_core": "2"}, "threads_per_core = '2'"),
        ({"name": ""}, "name"),
    ],
)
def test_a_bad_argument_is_named(options, message):
    with pytest.raises(InvalidFleet, match=message):
        import_hosts(CAPABILITIES, **options)


def test_a_gpu_and_its_audio_function_stay_together_though_hwloc_knows_no_iommu_groups(tmp_path):
    text = (ROOT / "examples/hosts/gpu-1.xml").read_text()
    gpu = text.rindex("<object", 0, text.index('pci_busid="0000:13:00.0"'))
    audio = '<object type="PCIDev" pci_busid="0000:13:00.1" pci_type="0403 [10de:10f8] [10de:0000] a1"/>'
    (tmp_path / "gpu.xml").write_text(text[:gpu] + audio + text[gpu:])
    (host,) = import_hosts(tmp_path / "gpu.xml", device_specs=[{"vendor_id": "10de"}]).hosts
    groups = {device.address: device.iommu_group for device in host.devices if device.iommu_group is not None}
    assert groups == {"0000:13:00.0": 1_000_000, "0000:13:00.1": 1_000_000}
