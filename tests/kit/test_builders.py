import pickle
import subprocess
import sys

import attrs
import pytest

from numasched import Scheduler, dump, load_config, load_fleet, load_request, open_store
from numasched.errors import InvalidFleet, InvalidRequest
from numasched.hardware import fit
from numasched.model import Aggregate, Allocation, CpuSet, DeviceType, Flavor, Fleet, Host, Port, Request
from numasched.specs import guest_of
from numasched.testing import (
    CONFIG,
    DEVICE_PROFILES,
    make_fleet,
    make_fpga,
    make_gpus,
    make_host,
    make_nic,
    make_request,
)


def test_the_default_host_has_two_sockets_with_threads_and_both_cpu_sets():
    host = make_host()
    assert [(cell.id, cell.socket, cell.memory_mb) for cell in host.cells] == [(0, 0, 32768), (1, 1, 32768)]
    assert host.cells[1].cores[0] == (8, 24)
    assert str(host.cpu_shared_set) == "0-1,8-9,16-17,24-25"
    assert str(host.cpu_dedicated_set) == "2-7,10-15,18-23,26-31"


def test_the_layout_follows_the_counts():
    host = make_host(sockets=2, cells_per_socket=2, cores=3, threads=1, memory_mb=4098, hugepages={2048: 8})
    assert [cell.socket for cell in host.cells] == [0, 0, 1, 1]
    assert [cell.memory_mb for cell in host.cells] == [1025, 1025, 1024, 1024]
    assert host.cells[3].cores == ((9,), (10,), (11,))
    assert all(cell.hugepages == {2048: 8} for cell in host.cells)


def test_l3_groups_divide_the_cores_of_each_cell():
    assert list(map(str, make_host(cores=4, l3_groups=2).cells[1].l3_groups)) == ["4-5,12-13", "6-7,14-15"]


@pytest.mark.parametrize(
    ("keys", "shared", "dedicated"),
    [
        ({"shared_cores": 0}, None, "0-3"),
        ({"shared_cores": 3}, "0-2", "3"),
        ({"shared_cores": 4}, "0-3", None),
        ({"cpu_dedicated_set": CpuSet([1, 2])}, None, "1-2"),
        ({"legacy": True}, None, None),
        ({"vcpu_pin_set": "0-1"}, None, None),
    ],
)
def test_the_cpu_sets_can_be_chosen(keys, shared, dedicated):
    host = make_host(sockets=1, cores=4, threads=1, **keys)
    assert host.cpu_shared_set == (shared and CpuSet.parse(shared))
    assert host.cpu_dedicated_set == (dedicated and CpuSet.parse(dedicated))
    assert host.legacy == (shared is None and dedicated is None)


def test_cells_of_ones_own_get_cpu_sets_too():
    host = make_host(cells=[{"id": 8, "cores": [[80], [81], [82]], "memory_mb": 1024}])
    assert (str(host.cpu_shared_set), str(host.cpu_dedicated_set), host.memory_mb) == ("80", "81-82", 1024)


def test_a_number_of_vcpus_makes_a_host_without_cells():
    host = make_host(vcpus=8, memory_mb=4096)
    assert (host.cells, host.vcpus, host.memory_mb) == ((), 8, 4096)


def test_other_keys_pass_through_with_model_objects_in_them():
    allocation = Allocation("vm", {"VCPU": 1})
    host = make_host(metrics={"cpu.percent": 12}, traits={"CUSTOM_A"}, allocations=[allocation])
    assert (host.metrics, host.allocations) == ({"cpu.percent": 12}, (allocation,))
    assert "CUSTOM_A" in host.traits


def test_a_nic_is_a_pf_with_its_vfs():
    pf, *vfs = make_host(devices=[make_nic("red", vfs=9, cell=1, tags={"trusted": "true"})]).devices
    assert (pf.address, pf.type, pf.parent) == ("0000:10:00.0", DeviceType.PF, None)
    assert [(vf.type, vf.parent, vf.cell) for vf in vfs] == [(DeviceType.VF, pf.address, 1)] * 9
    assert vfs[-1].tags == {"physical_network": "red", "trusted": "true"}


def test_only_linked_gpus_are_a_link_group():
    host = make_host(devices=[make_gpus(2), make_gpus(2, cell=None, linked=True, pcie_switch="s")])
    assert host.link_groups == (("0000:11:00.0", "0000:11:00.1"),)
    assert [(gpu.cell, gpu.pcie_switch) for gpu in host.devices] == [(0, None)] * 2 + [(None, "s")] * 2


def test_cards_mix_with_devices_and_their_documents():
    (fpga,) = make_host(devices=[make_fpga({"A": 2}, regions=2, configured=["A"])]).devices
    assert (fpga.functions, fpga.regions, fpga.configured) == ({"A": 2}, 2, ("A",))
    host = make_host(devices=[fpga, make_gpus(), {"address": "0000:99:00.0"}])
    assert [device.address for device in host.devices] == ["0000:10:00.0", "0000:11:00.0", "0000:99:00.0"]


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"threads": 0}, "threads"),
        ({"sockets": "2"}, "sockets"),
        ({"cores": 2, "l3_groups": 3}, "l3_groups"),
        ({"metrcs": {}}, "metrics"),
        ({"memory_mb": 1024, "hugepages": {1048576: 1}}, "hugepages"),
    ],
)
def test_an_impossible_host_is_refused_by_name(keys, named):
    with pytest.raises(InvalidFleet, match=named):
        make_host(**keys)


def test_the_shorthands_of_a_request_are_extra_specs_and_ports():
    request = make_request(4, 1024, {"a": "b"}, pinned=True, page_size=2048, cells=2, sriov="red")
    assert (request.flavor.vcpus, request.flavor.memory_mb) == (4, 1024)
    assert request.flavor.extra_specs == {
        "a": "b",
        "hw:cpu_policy": "dedicated",
        "hw:mem_page_size": "2048",
        "hw:numa_nodes": "2",
    }
    assert request.ports == (Port(vnic_type="direct", physnet="red"),)


def test_other_keys_go_to_the_flavor_or_the_request():
    request = make_request(name="small", root_gb=20, project_id="p1", instance="vm")
    assert (request.flavor.name, request.flavor.root_gb) == ("small", 20)
    assert (request.project_id, request.instance) == ("p1", "vm")


def test_shorthands_add_to_what_is_passed_without_changing_it():
    ports, image = [{"tunneled": True}], {"id": "rhel", "properties": {"a": "1"}}
    request = make_request(ports=ports, sriov=["red", "blue"], image=image, image_properties={"b": "2"})
    assert [port.physnet for port in request.ports] == [None, "red", "blue"]
    assert (request.image.id, request.image.properties) == ("rhel", {"a": "1", "b": "2"})
    assert (ports, image["properties"]) == ([{"tunneled": True}], {"a": "1"})


def test_an_impossible_request_is_refused_by_name():
    with pytest.raises(InvalidRequest, match="vcpus"):
        make_request(vcpus=0)


@pytest.mark.parametrize(
    "keys", [{"pinned": True}, {"vcpus": 4}, {"root_gb": 20}, {"extra_specs": {"a": "b"}}], ids=str
)
def test_a_whole_flavor_rules_out_the_arguments_that_it_would_undo(keys):
    flavor = Flavor(8, 512)
    assert make_request(flavor=flavor, sriov="red").flavor == flavor
    with pytest.raises(InvalidRequest, match=f"{next(iter(keys))}.*no effect together with flavor"):
        make_request(flavor=flavor, **keys)


def test_none_is_a_key_left_out_even_beside_its_shorthand():
    short = {"sriov": "red", "image_properties": {"a": "1"}}
    assert make_request(ports=None, image=None, **short) == make_request(**short)


def test_one_card_stands_for_a_list_of_one():
    assert make_host(devices=make_nic()) == make_host(devices=[make_nic()])


def test_a_fleet_is_made_of_a_count_or_of_hosts():
    assert [host.name for host in make_fleet(3).hosts] == ["host0", "host1", "host2"]
    host = make_host("a", devices=[make_nic()])
    aggregates = [Aggregate("x", ("a",)), {"name": "y", "hosts": ["b"]}]
    fleet = make_fleet([host, {"name": "b"}], aggregates=aggregates, device_profiles=DEVICE_PROFILES)
    assert (fleet.hosts[0], fleet.device_profiles) == (host, DEVICE_PROFILES)
    assert [aggregate.hosts for aggregate in fleet.aggregates] == [("a",), ("b",)]


def test_the_sample_configuration_and_profiles_can_be_asked_for():
    request = make_request(extra_specs={"pci_passthrough:alias": "gpu:1", "accel:device_profile": "two-gpus"})
    guest = guest_of(request, CONFIG, DEVICE_PROFILES)
    assert {(want.requester, want.count) for want in guest.devices} == {("gpu", 1), ("two-gpus", 2)}


def test_the_builders_need_no_test_library():
    script = (
        "import sys; sys.modules.update(pytest=None, hypothesis=None)\n"
        "from numasched.testing import make_fleet, make_request\n"
        "print(len(make_fleet().hosts), make_request().flavor.vcpus)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "2 2\n"


def test_the_hosts_of_a_fleet_can_be_given_one_by_one():
    a, b = make_host("a"), make_host("b")
    assert make_fleet(a, b) == make_fleet([a, b]) == make_fleet(host for host in (a, b))
    assert make_fleet(a).hosts == (a,)
    assert [host.name for host in make_fleet({"name": "c"}, b).hosts] == ["c", "b"]


def test_a_built_host_is_what_a_plugin_sees():
    host = make_host(aggregates=[{"name": "fast", "metadata": {"disk": "ssd, nvme"}}])
    assert host.aggregate_metadata == {"disk": {"ssd", "nvme"}}
    assert (host.aggregates[0].hosts, host.free_ram_mb) == (("host",), 65536 - 512)


def test_built_values_equal_the_plain_ones():
    host, request = make_host(aggregates=[{"name": "x"}]), make_request(pinned=True, conf=CONFIG)
    (plain_host,), plain_request = load_fleet({"hosts": [dump(host)]}).hosts, load_request(dump(request))
    assert (type(plain_host), type(plain_request)) == (Host, Request)
    assert (host, request) == (plain_host, plain_request)
    assert (plain_host, plain_request) == (host, request)
    assert len({host, plain_host, request, plain_request}) == 2
    assert host != make_host("other")


def test_built_values_can_be_pickled_and_evolved():
    host, request = make_host(aggregates=[{"name": "x"}]), make_request(pinned=True, conf=CONFIG)
    assert (host.free_ram_mb, request.guest.resources["PCPU"]) == (65024, 2)
    assert pickle.loads(pickle.dumps((host, request))) == (host, request)
    assert attrs.evolve(host, reserved_host_memory_mb=0).free_ram_mb == 65536
    assert attrs.evolve(request, flavor=Flavor(3, 1)).guest.resources["VCPU"] == 3


def test_a_built_host_leaves_its_ratios_to_the_configuration():
    host, request = make_host(memory_mb=4096), make_request(memory_mb=4096)
    assert host.room("MEMORY_MB") == 4096 - 512
    assert fit(host, request, load_config({"DEFAULT": {"reserved_host_memory_mb": 0}}))
    assert "reserved_host_memory_mb" not in dump(host)
    for fleet in (make_fleet(host), Fleet((host,))):
        assert Scheduler(fleet, {"DEFAULT": {"reserved_host_memory_mb": 0}}).rank(request)
        assert not Scheduler(fleet).rank(request)


def test_a_scheduler_and_a_store_take_built_values_and_use_their_own_context(tmp_path):
    elsewhere = make_fleet(make_host("a", allocations=[{"instance": "vm", "server_group": "g"}]))
    group = {"name": "g", "policy": "anti-affinity"}
    request = make_request(server_group=group, availability_zone="az1", fleet=elsewhere, conf=CONFIG)
    zone = {"name": "zone", "metadata": {"availability_zone": "az1"}}
    with open_store(f"sqlite:///{tmp_path}/fleet.db") as store:
        store.import_fleet(make_fleet(make_host("a", aggregates=[zone]), make_host("b")))
        (selection,) = Scheduler(store).schedule(request)
        assert selection.host == "a"
        assert type(selection.allocation.request) is Request
        assert Scheduler(store).fleet.host("a").allocations == (selection.allocation,)


def test_the_aggregates_of_hosts_are_joined_by_name():
    a = make_host("a", aggregates=[{"name": "x", "hosts": ["gone"], "metadata": {"k": 1}}])
    b = make_host("b", aggregates=[Aggregate("x"), {"name": "y"}])
    fleet = make_fleet(a, b, make_host("c"), aggregates=[{"name": "y", "hosts": ["c"]}])
    assert fleet.aggregates == (Aggregate("y", ("c", "b")), Aggregate("x", ("a", "b"), {"k": "1"}))


def test_hosts_may_not_disagree_about_an_aggregate():
    hosts = [make_host(name, aggregates=[{"name": "x", "metadata": {"k": name}}]) for name in "ab"]
    with pytest.raises(InvalidFleet, match=r"aggregates\[x\].metadata.k = 'b'"):
        make_fleet(hosts)


def test_a_request_learns_of_its_group_and_hints_from_a_fleet():
    def running(name, *instances):
        return make_host(name, allocations=[{"instance": name, "server_group": "g"} for name in instances])

    fleet = make_fleet(running("a", "vm1", "vm2"), running("b", "me"), aggregates=[{"name": "x"}])
    hints = {"same_host": ["vm1", "gone"]}
    request = make_request(instance="me", server_group={"name": "g"}, scheduler_hints=hints, fleet=fleet)
    assert (request.group_hosts, request.hinted_hosts) == ({"a": 2}, {"same_host": {"a"}})
    assert request.aggregates == fleet.aggregates


@pytest.mark.parametrize(
    ("build", "arguments", "error"),
    [
        (make_host, {"memory_mb": "lots"}, InvalidFleet),
        (make_host, {"hugepages": [2048]}, InvalidFleet),
        (make_host, {"shared_cores": "half"}, InvalidFleet),
        (make_host, {"devices": 2}, InvalidFleet),
        (make_host, {"aggregates": 2}, InvalidFleet),
        (make_request, {"extra_specs": ["hw:numa_nodes=2"]}, InvalidRequest),
        (make_request, {"sriov": 2}, InvalidRequest),
        (make_request, {"image_properties": "hw_numa_nodes=2"}, InvalidRequest),
        (make_fleet, {"hosts": 2.5}, InvalidFleet),
        (make_fleet, {"device_profiles": 1}, InvalidFleet),
        (make_nic, {"vfs": "many"}, InvalidFleet),
        (make_nic, {"tags": ["trusted"]}, InvalidFleet),
        (make_gpus, {"count": -1}, InvalidFleet),
        (make_fpga, {"functions": ["gzip"]}, InvalidFleet),
    ],
)
def test_an_argument_of_the_wrong_type_is_refused_by_name(build, arguments, error):
    with pytest.raises(error) as caught:
        build(**arguments)
    assert {caught.value.key: caught.value.value} == arguments
