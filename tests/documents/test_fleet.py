import copy
import gc
import re
import warnings
from types import MappingProxyType

import attrs
import numpy as np
import pytest

from numasched.errors import InvalidFleet, NumaschedWarning
from numasched.formats import dump, load_fleet
from numasched.formats._internal import Reader, read_allocation
from numasched.model import Cell, CpuSet, Fleet, Host
from tests.documents.samples import EVERY_KEY, GPU, cell, fleet, fleet_refusal, guest, host, request

pytestmark = pytest.mark.filterwarnings("error::numasched.errors.NumaschedWarning")

FPGA = {"address": GPU, "functions": {"A": 1, "B": 1}}


def test_a_host_needs_only_a_name():
    assert load_fleet({"hosts": [{"name": "a"}]}) == Fleet((Host("a"),))


def test_a_fleet_is_returned_as_it_is():
    loaded = load_fleet(fleet())
    assert load_fleet(loaded) is loaded


def test_the_fleet_is_frozen_and_shares_nothing_with_its_document():
    document = dump(load_fleet(EVERY_KEY))
    before = copy.deepcopy(document)
    loaded = load_fleet(document)
    assert document == before
    document["hosts"][0]["metadata"]["feeds"].append("c")
    document["hosts"][0]["allocations"][0]["cells"][0]["pins"].clear()
    assert loaded == load_fleet(before) and hash(loaded) == hash(load_fleet(before))


def test_any_mapping_sequence_or_number_will_do():
    exotic = MappingProxyType(
        cell(id=np.int64(0), cores=((0, 2), range(1, 4, 2)), memory_mb=np.float64(4096))
    )
    loaded = load_fleet({"hosts": iter([host(cells=[exotic])])})
    assert repr(loaded) == repr(load_fleet(fleet()))


def test_keys_in_text_and_in_numbers_are_the_same():
    as_text, as_number = (fleet(cells=[cell(hugepages={size: 1})]) for size in ("2048", 2048))
    assert load_fleet(as_text) == load_fleet(as_number)
    assert "hugepages.2048: is given twice" in fleet_refusal(
        fleet(cells=[cell(hugepages={"2048": 1, 2048: 1})])
    )


def test_a_null_tag_is_no_tag():
    loaded = load_fleet(fleet(devices=[{"address": GPU, "tags": {"physical_network": None}}]))
    assert loaded.hosts[0].devices[0].tags == {}


def test_a_held_cell_takes_its_number_from_its_place_and_its_vcpus_from_its_pins():
    cells = [{"host_cell": 4}, {"host_cell": 2, "pins": {"2": 7, "3": 8}}]
    second = read_allocation({"instance": "vm", "cells": cells}).cells[1]
    assert (second.guest_cell, second.vcpus, second.pins) == (1, CpuSet([2, 3]), {2: 7, 3: 8})


def test_a_stored_request_is_checked_for_shape_only():
    flavor = {"vcpus": 1, "memory_mb": 1, "extra_specs": {"hw:cpu_policy": "of a later release"}}
    assert read_allocation({"instance": "vm", "request": {"flavor": flavor}}).request.flavor.vcpus == 1
    stored = {"instance": "vm", "request": request(prots=[])}
    assert "allocations[vm].request.prots: unknown key" in fleet_refusal(fleet(allocations=[stored]))


def test_an_error_has_the_file_the_key_and_the_value(saved):
    path = saved("hosts: [{name: a}, {name: b, cells: [{id: 8, cores: [], memory_mb: lots}]}]")
    with pytest.raises(InvalidFleet) as caught:
        load_fleet(path)
    error = caught.value
    assert (error.file, error.key, error.value) == (str(path), "hosts[b].cells[id=8].memory_mb", "lots")


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"host": []}, "host: unknown key; did you mean hosts?"),
        ({"racks": [], "version": 2}, "version = 2: is newer than this release reads"),
        ({"version": 0}, "version = 0: must be at least 1"),
        ({"hosts": {"a": {}}}, "hosts = {'a': {}}: must be a list"),
        ({"hosts": [{}]}, "hosts[0].name: is required"),
        ({"hosts": [host(), host()]}, "hosts = 'a': two hosts have this name"),
        ({"aggregates": [{"name": "g"}] * 2}, "aggregates = 'g': two aggregates"),
        ({"aggregates": [{"name": "g", "hosts": ["a", "a"]}]}, "hosts = 'a': this host is listed twice"),
        (fleet(name="alpha") | {"aggregates": [{"name": "g", "hosts": ["alhpa"]}]}, "did you mean alpha?"),
        ({"device_profiles": [{"name": "p"}] * 2}, "device_profiles = 'p': two profiles"),
        ({"device_profiles": [{"name": "p", "groups": [{"resources:X": "a"}]}]}, "resources:X = 'a'"),
        ({"device_profiles": [{"name": "p", "groups": [{"trait:X": "yes"}]}]}, "required or forbidden"),
        ({"device_profiles": [{"name": "p", "groups": [{"traits:X": "required"}]}]}, "did you mean trait:?"),
        (None, "a path or a mapping is needed"),
    ],
)
def test_a_wrong_fleet_is_refused_by_name(document, message):
    assert message in fleet_refusal(document)


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        ({"cpu_dedicated": "0"}, "cpu_dedicated: unknown key; did you mean cpu_dedicated_set?"),
        ({"cpu_dedicated_set": "0-2", "cpu_shared_set": "2-3"}, "CPU 2 is in cpu_dedicated_set too"),
        ({"cpu_dedicated_set": "0-4"}, "cpu_dedicated_set = '0-4': no cell has CPU 4"),
        ({"cpu_dedicated_set": "0", "vcpu_pin_set": "1"}, "vcpu_pin_set = '1': cannot be given together"),
        ({"cpu_shared_set": [0, 1, 0]}, "lists CPU 0 twice"),
        ({"cpu_shared_set": "3-1"}, "runs backwards"),
        ({"vcpus": 5}, "vcpus = 5: contradicts the cells, which have 4"),
        ({"memory_mb": 1}, "memory_mb = 1: contradicts the cells"),
        ({"cpu_allocation_ratio": 0}, "cpu_allocation_ratio = 0: must be above 0"),
        ({"resources": {"VCPU": 4}}, "resources.VCPU = 4: is derived"),
        ({"resources": {"custom_x": 4}}, "did you mean CUSTOM_X?"),
        ({"traits": "A, B"}, "traits = 'A, B': must be a list"),
        ({"host_ip": "10.0.0.256"}, "host_ip = '10.0.0.256'"),
        ({"stats": {"io_workload": "busy"}}, "stats.io_workload = 'busy'"),
        ({"supported_instances": [["x86_64", "kvm"]]}, "supported_instances[0] = "),
        ({"cells": [cell(), cell(cores=[])]}, "cells = 0: two cells have this id"),
        ({"cells": [cell(), cell(id=1, cores=[[3]])]}, "cells[id=1].cores: CPU 3 is in another cell too"),
        ({"cells": [cell(cores=[[0, 1], [1]])]}, "cores = 1: this CPU is listed twice"),
        ({"cells": [cell(cores=[[]])]}, "a core without threads"),
        ({"cells": [{"id": 0, "cores": []}]}, "cells[id=0].memory_mb: is required"),
        ({"cells": [cell(hugepages={2048: 2049})]}, "take 4098 MB, but the cell's memory_mb is 4096"),
        ({"cells": [cell(hugepages={2: 1})]}, "hugepages.2 = 1: a huge page must be larger"),
        ({"cells": [cell(hugepages={2048: 1}, reserved_hugepages={2048: 2})]}, "reserved_hugepages.2048 = 2"),
        ({"cells": [cell(l3_groups=["0-4"])]}, "CPU 4 is not in this cell"),
        ({"cells": [cell(l3_groups=["0-1", "1-3"])]}, "CPU 1 is in another group too"),
        (
            {"devices": [{"address": GPU}, {"address": GPU.upper()}]},
            f"'{GPU}': two devices have this address",
        ),
        ({"devices": [{"address": GPU, "cell": 1}]}, f"devices[{GPU}].cell = 1: the host has no such cell"),
        ({"devices": [{"address": GPU, "type": "type-FV"}]}, "type = 'type-FV': must be one of"),
        ({"devices": [{"address": GPU, "parent": GPU}]}, "its own parent"),
        ({"devices": [FPGA | {"configured": ["C"]}]}, "configured = 'C'"),
        ({"devices": [FPGA | {"configured": ["A", "B"]}]}, "more functions than the device has regions"),
        ({"link_groups": [[GPU]]}, f"link_groups[0] = '{GPU}': the host has no such device"),
        ({"allocations": [guest(), guest()]}, "allocations = 'vm': this instance is listed twice"),
        ({"allocations": [guest(host_cell=1)]}, "allocations[vm].cells[0].host_cell = 1"),
        ({"allocations": [guest(pins={0: 4})]}, "cell 0 has no CPU 4"),
        ({"allocations": [guest(reserved_cpus=[4])]}, "cell 0 has no CPU 4"),
        ({"allocations": [guest(vcpus=[0], pins={1: 0})]}, "guest CPU 1 is not in vcpus"),
        ({"allocations": [guest(page_size_kb=2048)]}, "page_size_kb = 2048: cell 0 has no such pages"),
        ({"allocations": [{"instance": "vm", "claimed_at": "noon"}]}, "claimed_at = 'noon'"),
        ({"allocations": [{"instance": "vm", "devices": [{"address": GPU}]}]}, "the host has no such device"),
    ],
)
def test_a_host_that_contradicts_itself_is_refused_by_name(facts, message):
    refusal = fleet_refusal(fleet(**facts))
    assert refusal.startswith("hosts[a].") and message in refusal


@pytest.mark.parametrize("share", [{}, {"function": "C"}])
def test_a_share_names_one_of_the_devices_functions(share):
    allocation = {"instance": "vm", "devices": [{"address": GPU, **share}]}
    assert f"devices[{GPU}].function" in fleet_refusal(fleet(devices=[FPGA], allocations=[allocation]))


@pytest.mark.parametrize(
    "facts",
    [
        {"vcpus": 4, "memory_mb": 4096},
        {"vcpu_pin_set": "0-3", "cpu_shared_set": "0"},
        {"cells": [cell(hugepages={2048: 2048}, reserved_hugepages={2048: 2048})]},
        {"devices": [{"address": GPU, "type": "type-VF", "parent": "0000:3a:00.0"}]},
        {"allocations": [guest() | {"role": "source"}, guest() | {"role": "destination"}]},
    ],
)
def test_a_host_on_the_right_side_of_each_rule_loads(facts):
    assert load_fleet(fleet(**facts)).hosts[0].vcpus == 4


def test_a_host_made_in_code_gets_the_same_checks():
    sound = Host("a", (Cell(0, ((0,),), 4),))
    assert load_fleet(Fleet(hosts=[sound])).hosts == (sound,)
    with pytest.raises(InvalidFleet, match=re.escape("hosts[a].cells[id=0].hugepages")):
        load_fleet(Fleet(hosts=[attrs.evolve(sound, cells=(Cell(0, ((0,),), 4, hugepages={2048: 3}),))]))
    with pytest.raises(InvalidFleet, match="no cell has CPU 1"):
        load_fleet(Fleet(hosts=[attrs.evolve(sound, cpu_shared_set=CpuSet([1]))]))


def warnings_of(document):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", NumaschedWarning)
        load_fleet(document)
    return [str(warning.message) for warning in caught]


def test_an_overfull_fleet_loads_with_one_warning_that_names_the_first_few():
    def overfull(number):
        return host(name=f"h{number}", allocations=[{"instance": f"vm{number}", "resources": {"VCPU": 99}}])

    [warning] = warnings_of({"hosts": [overfull(number) for number in range(8)]})
    assert "h0" in warning and "h4" in warning and "h5" not in warning and "3 more" in warning


def test_a_cpu_given_out_twice_is_a_warning():
    [warning] = warnings_of(fleet(allocations=[guest("one", pins={0: 1}), guest("two", pins={0: 1})]))
    assert "twice" in warning and "one" in warning and "two" in warning


def test_an_instance_on_two_hosts_is_a_warning_unless_it_is_moving():
    def on_both(first, second):
        ends = {"a": guest() | first, "b": guest() | second}
        return {"hosts": [host(name=name, allocations=[end]) for name, end in ends.items()]}

    [warning] = warnings_of(on_both({}, {}))
    assert "instance vm is on a and on b" in warning
    assert warnings_of(on_both({"role": "source"}, {"role": "destination"})) == []


def test_equal_parts_are_one_object_across_calls_and_spellings():
    reader = Reader()
    first = reader.read_host(host(cpu_shared_set="0-1", devices=[{"address": GPU}]))
    second = reader.read_host(host(name="b", cpu_shared_set=[0, 1], devices=[{"address": GPU.upper()}]))
    assert first.cells is second.cells and first.devices is second.devices
    assert first.cpu_shared_set is second.cpu_shared_set
    one, two = (
        reader.read_allocation(
            {"instance": name, "resources": {"VCPU": 2}, "request": request(instance=name)}
        )
        for name in ("one", "two")
    )
    assert one.resources is two.resources and one.request.flavor is two.request.flavor


def test_sharing_never_takes_one_for_true():
    reader = Reader()
    seen = [reader.read_host(host(metadata={"x": value})).metadata["x"] for value in (1, True, 1.0)]
    assert list(map(type, seen)) == [int, bool, float]
    reader.read_host(host(cells=[cell(id=1)]))
    with pytest.raises(InvalidFleet, match="id = True"):
        reader.read_host(host(cells=[cell(id=True)]))


def test_a_reader_lets_go_of_what_it_read_long_ago():
    reader = Reader()

    def metadata_of(number):
        return reader.read_allocation({"instance": "vm", "metadata": {"note": f"{number:60000}"}}).metadata

    first = metadata_of(0)
    assert metadata_of(0) is first
    for number in range(1, 100):
        metadata_of(number)
    assert metadata_of(0) is not first


def test_the_collector_is_left_as_it_was_found():
    fleet_refusal({"hosts": 1})
    assert gc.isenabled()
    gc.disable()
    try:
        load_fleet(fleet())
        assert not gc.isenabled()
    finally:
        gc.enable()
