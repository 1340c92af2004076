"""The import, on rows that Nova wrote, as they are and with damage done to them."""

import json
import warnings
from datetime import timedelta

import pytest

import numasched
from numasched import dump, load_fleet
from numasched.formats import domain_xml
from numasched.model import Role
from numasched.openstack import import_nova
from numasched.testing._builders import as_state
from tests.openstack.nova_rows import Rows

NIC = {"vendor_id": "8086", "physical_network": "physnet4", "trusted": "true"}


class Cloud(Rows):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.heard(-timedelta(hours=1))  # however long the test takes

    def instance(self, name, table="instances"):
        row = self.one("instances", display_name=name)
        return row if table == "instances" else self.one(table, instance_uuid=row["uuid"])

    def read(self, *expected, placement=True, without=(), **options):
        """The fleet. It must warn with exactly these words, and load again from its own document."""
        for path in self.folder.glob("*.db"):
            path.unlink()
        names = ["cell1", "api", "placement"][: 2 + placement]
        urls = [self.write(name, f"sqlite:///{self.folder}/{name}.db", without) for name in names]
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            warnings.filterwarnings("ignore", "without Placement")
            fleet = import_nova(*urls[:2], placement_database=urls[2] if placement else None, **options)
            self.warned = [str(warning.message) for warning in caught]
            assert numasched.load_fleet(numasched.dump(fleet)) == fleet
        assert len(self.warned) == len(expected), self.warned
        assert all(any(words in message for message in self.warned) for words in expected), self.warned
        return fleet


@pytest.fixture
def cloud(tmp_path):
    return Cloud(tmp_path)


def named(fleet, name):
    return [held for host in fleet.hosts for held in host.allocations if held.metadata.get("name") == name]


def left(fleet, name):
    state = as_state(fleet.host(name))
    return [(cell.dedicated_cpus, cell.memory_mb) for cell in state.free_cells], state.free_devices


@pytest.mark.parametrize("placement", [True, False])
def test_hosts_guests_groups_and_the_move_are_there(cloud, placement):
    fleet = cloud.read(placement=placement)
    host = fleet.host("compute-1")
    assert (str(host.cpu_dedicated_set), str(host.cpu_shared_set)) == ("2-5,8-11", "0-1,6-7")
    assert (host.reserved_host_memory_mb, host.reserved_host_cpus, host.reserved_host_disk_mb) == (
        1024,
        0,
        4096,
    )
    assert ("COMPUTE_NODE" in host.traits) == placement
    assert [device.tags for device in host.devices] == [{"physical_network": "physnet4"}] * 5
    assert [(aggregate.name, aggregate.hosts) for aggregate in fleet.aggregates] == [
        ("rack-a", ("compute-1", "compute-2"))
    ]
    assert not named(fleet, "gone")

    [router], [first], [second] = (named(fleet, name) for name in ("router", "db-1", "db-2"))
    assert (router.cells[0].host_cell, router.cells[0].page_size_kb) == (1, 2048)
    assert router.devices[0].requester == router.request.ports[0].id
    assert (router.request.availability_zone, router.request.ports[0].physnet) == ("az1", "physnet4")
    assert (first.resources["PCPU"], len(first.cells[0].reserved_cpus)) == (3, 1)
    assert first.server_group == second.server_group == cloud.one("instance_groups")["uuid"]
    assert first.request.server_group.policy == "anti-affinity"
    ends = {end.role: (end.request.flavor.vcpus, end.resources["PCPU"]) for end in named(fleet, "growing")}
    assert ends == {Role.SOURCE: (1, 1), Role.DESTINATION: (4, 4)}


def test_an_imported_guest_moves_by_its_own_request(cloud):
    scheduler = numasched.Scheduler(cloud.read())
    assert [
        ranked.host
        for ranked in scheduler.rank({"instance": cloud.instance("db-2")["uuid"], "operation": "migrate"})
    ] == ["compute-2"]


def test_a_migration_that_is_only_a_leftover_holds_nothing(cloud):
    cloud.instance("growing")["vm_state"] = "active"
    fleet = cloud.read("no instance holds", placement=False)
    assert [end.role for end in named(fleet, "growing")] == [None]


def migrating(cloud, name, task, source, destination):
    """Give the instance this task, and an unfinished live migration."""
    row = cloud.instance(name)
    row["task_state"] = task
    ends = {"source_compute": source, "source_node": source, "dest_compute": destination}
    ends |= {"dest_node": destination, "instance_uuid": row["uuid"], "migration_type": "live-migration"}
    cloud["migrations"].append({**cloud["migrations"][0], **ends, "id": 9, "uuid": "m", "status": "running"})


@pytest.mark.parametrize(
    ("task", "source", "hosts"),
    [
        ("migrating", "compute-3", ["compute-2", "compute-3"]),
        ("image_uploading", "compute-3", ["compute-3"]),
        ("migrating", "compute-1", ["compute-3"]),
    ],
)
def test_another_task_does_not_bring_a_leftover_migration_to_life(cloud, task, source, hosts):
    migrating(cloud, "db-2", task, source, "compute-2")
    fleet = cloud.read(placement=False)
    [held, *_] = named(fleet, "db-2")
    assert [
        host.name for host in fleet.hosts for other in host.allocations if other.instance == held.instance
    ] == hosts


def test_a_live_migration_that_has_yet_to_name_its_source_node_keeps_its_source(cloud):
    migrating(cloud, "db-2", "migrating", "compute-3", "compute-2")
    cloud["migrations"][-1]["source_node"] = None
    assert [end.role for end in named(cloud.read(placement=False), "db-2")] == [Role.DESTINATION, Role.SOURCE]


def test_a_resize_that_two_cells_record_is_imported_once(cloud):
    whole = cloud.read()
    other = Cloud(cloud.folder)
    other["instances"] = [other.instance("growing")]
    other["compute_nodes"] = [other.one("compute_nodes", host="compute-3")]
    cloud["compute_nodes"].remove(cloud.one("compute_nodes", host="compute-3"))
    parts = [(cloud, "cell1"), (other, "cell1"), (cloud, "api"), (cloud, "placement")]
    urls = [rows.write(name, f"sqlite:///{cloud.folder}/{n}.db") for n, (rows, name) in enumerate(parts)]
    assert import_nova(urls) == whole


def test_only_a_resize_gives_its_destination_the_new_flavor(cloud):
    migrating(cloud, "db-2", "migrating", "compute-3", "compute-2")
    extra = cloud.instance("db-2", "instance_extra")
    left_behind = json.loads(cloud.instance("growing", "instance_extra")["flavor"])["cur"]
    extra["flavor"] = json.dumps(json.loads(extra["flavor"]) | {"new": left_behind})
    assert [end.resources["VCPU"] for end in named(cloud.read(placement=False), "db-2")] == [2, 2]


@pytest.mark.parametrize("task", ["migrating", None], ids=["under way", "stuck"])
def test_a_guest_whose_move_has_no_destination_yet_is_counted_once(cloud, task):
    before = cloud.read()
    migrating(cloud, "router", task, "compute-1", None)
    for row in cloud["allocations"]:
        if row["consumer_id"] == cloud.instance("router")["uuid"]:
            row["consumer_id"] = "m"
    assert cloud.read() == before


@pytest.mark.parametrize(
    ("change", "enabled", "up"),
    [
        ({"disabled": True}, False, True),
        ({"forced_down": True}, True, False),
        ({"last_seen_up": None, "created_at": None}, True, False),
    ],
)
def test_a_service_disables_its_host_or_takes_it_down(cloud, change, enabled, up):
    cloud.one("services", host="compute-2").update(change)
    states = [(host.enabled, host.up) for host in cloud.read().hosts]
    assert states == [(True, True), (enabled, up), (True, True)]


def test_in_a_backup_a_heartbeat_is_overdue_against_the_last_one(cloud):
    cloud.heard(timedelta(days=9))
    cloud.heard(timedelta(days=9, seconds=90), host="compute-3")
    assert [host.up for host in cloud.read("no service has reported since").hosts] == [True, True, False]
    patient = {"DEFAULT": {"service_down_time": 120}}
    assert all(host.up for host in cloud.read("no service has reported since", conf=patient).hosts)


def test_the_hosts_of_a_disabled_cell_are_disabled(cloud):
    cloud.one("cell_mappings", name="cell1")["disabled"] = True
    assert not any(host.enabled for host in cloud.read().hosts)


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"deleted": 7}, "on a compute node that does not exist"),
        ({"hypervisor_type": "ironic"}, "Ironic nodes are left out: compute-1"),
        ({"numa_topology": "{"}, "compute-1 (numa_topology: is not JSON)"),
        ({"numa_topology": '{"nova_object.data": {"cells": [3]}}'}, "a damaged compute node"),
        ({"pci_stats": "[1]"}, "a damaged compute node"),
        ({"cpu_allocation_ratio": -1.0}, "cpu_allocation_ratio"),
    ],
)
def test_a_node_that_cannot_be_used_is_left_out_and_so_leaves_its_aggregates(cloud, change, warning):
    cloud.one("compute_nodes", host="compute-1").update(change)
    fleet = cloud.read(warning, placement=False)
    assert [host.name for host in fleet.hosts] == ["compute-2", "compute-3"]
    assert fleet.aggregates[0].hosts == ("compute-2",)


def test_a_node_without_cells_has_its_totals(cloud):
    cloud.one("compute_nodes", host="compute-3").update(numa_topology=None, vcpus_used=2)
    cloud.instance("growing")["deleted"] = 1
    host = cloud.read("no instance holds", placement=False).host("compute-3")
    assert (host.cells, host.vcpus, host.memory_mb, len(host.allocations)) == ((), 4, 16384, 1)


@pytest.mark.parametrize(
    ("column", "damage"),
    [
        ("flavor", lambda text: None),
        ("numa_topology", lambda text: text[:90]),
        ("numa_topology", lambda text: text.replace('"id": 1', '"id": 5')),
        ("numa_topology", lambda text: text.replace('"pagesize": 2048', '"pagesize": 1048576')),
        ("numa_topology", lambda text: text.replace('"0": ', '"0": 9999999999')),
    ],
)
def test_a_damaged_instance_frees_nothing(cloud, column, damage):
    sound = cloud.read()
    row = cloud.instance("router", "instance_extra")
    row[column] = damage(row[column])
    fleet = cloud.read("with its totals only", "no instance holds")
    assert row["instance_uuid"] in cloud.warned[0]
    assert left(fleet, "compute-1") == left(sound, "compute-1")


@pytest.mark.parametrize(
    "junk", ["", "null", "[]", '{"nova_object.data": 5}', '[{"a": []}]', "\x1b[2J", "[" * 5000]
)
def test_no_text_in_any_column_brings_down_the_import(junk, tmp_path):
    columns = {
        "compute_nodes": "cpu_info supported_instances stats metrics pci_stats numa_topology host_ip",
        "instance_extra": "flavor numa_topology pci_requests migration_context",
        "instance_info_caches": "network_info",
        "instance_group_policy": "rules policy",
        "pci_devices": "extra_info dev_type",
        "request_specs": "spec",
        "aggregate_metadata": "key value",
    }
    for turn in range(3):
        cloud = Cloud(tmp_path)
        for table, names in columns.items():
            for number, row in enumerate(cloud[table]):
                row[names.split()[(number + 3 * turn) % len(names.split())]] = junk
        urls = [cloud.write(name, f"sqlite:///{tmp_path}/{name}-{turn}.db") for name in ("cell1", "api")]
        with pytest.warns(numasched.NumaschedWarning) as caught:
            import_nova(*urls)
        assert all(str(warning.message).isprintable() for warning in caught)


def test_a_damaged_request_leaves_the_claim_whole(cloud):
    cloud.one("instance_group_policy")["policy"] = "whimsical"
    [first] = named(cloud.read("damaged request is left out"), "db-1")
    assert (first.request, len(first.cells[0].pins), first.server_group is not None) == (None, 2, True)


def test_a_claim_in_placement_without_an_instance_takes_room(cloud):
    cloud["allocations"].append({**cloud["allocations"][0], "id": 999, "consumer_id": "lost", "used": 1})
    fleet = cloud.read("Placement has claims that no instance on the host holds")
    assert [
        sum(held.resources.values())
        for held in fleet.host("compute-1").allocations
        if held.instance == "placement-lost"
    ] == [1]


def test_a_claim_that_was_left_on_several_hosts_goes_into_a_store(cloud):
    for number, row in {row["resource_provider_id"]: row for row in cloud["allocations"]}.items():
        cloud["allocations"].append({**row, "id": 900 + number, "consumer_id": "lost", "used": 1})
    with numasched.open_store("memory://") as store:
        store.import_fleet(cloud.read("Placement has claims that no instance on the host holds"))
        names = [held.instance for host in store.export_fleet().hosts for held in host.allocations]
    assert sum(name.startswith("placement-lost") for name in names) == 3


def test_a_damaged_instance_still_keeps_its_group_apart(cloud):
    cloud.instance("db-1", "instance_extra")["flavor"] = None
    extra = cloud.instance("db-2", "instance_extra")
    extra["numa_topology"] = cloud.instance("router", "instance_extra")["numa_topology"]
    scheduler = numasched.Scheduler(cloud.read("a damaged instance", "contradicts", "no instance holds"))
    group = {"name": cloud.one("instance_groups")["uuid"], "policy": "anti-affinity"}
    ranked = scheduler.rank({"flavor": {"vcpus": 1, "memory_mb": 512}, "server_group": group})
    assert [choice.host for choice in ranked] == ["compute-2"]


def test_a_device_without_a_free_pool_stays_unmanaged_in_its_domain(cloud):
    cloud.one("compute_nodes", host="compute-1")["pci_stats"] = None
    cloud.one("pci_devices", status="allocated")["extra_info"] = '{"managed": "false"}'
    fleet = cloud.read()
    assert 'managed="no"' in domain_xml(*named(fleet, "router"), fleet.host("compute-1"))


def add_provider(cloud, name, parent, traits=(), **inventories):
    """Add a provider to Placement's rows. An inventory is its total, or its columns."""
    key = 100 + len(cloud["resource_providers"])
    above = parent and cloud.one("resource_providers", name=parent)
    tree = {
        "root_provider_id": above["root_provider_id"] if above else key,
        "parent_provider_id": above and above["id"],
    }
    cloud["resource_providers"].append(
        {**cloud["resource_providers"][0], "id": key, "uuid": f"uuid-{key}", "name": name, **tree}
    )
    for trait in traits:
        own = {"resource_provider_id": key, "trait_id": id_of(cloud, "traits", trait)}
        cloud["resource_provider_traits"].append({**cloud["resource_provider_traits"][0], **own})
    for kind, stated in inventories.items():
        own = {
            "id": 100 + len(cloud["inventories"]),
            "resource_provider_id": key,
            "resource_class_id": id_of(cloud, "resource_classes", kind),
        }
        usual = {"reserved": 0, "allocation_ratio": 1.0, "max_unit": 2**31 - 1}
        terms = stated if isinstance(stated, dict) else {"total": stated}
        cloud["inventories"].append({**cloud["inventories"][0], **own, **usual, **terms})
    return key


def id_of(cloud, table, name):
    if all(row["name"] != name for row in cloud[table]):
        cloud[table].append({**cloud[table][0], "id": 1000 + len(cloud[table]), "name": name})
    return cloud.one(table, name=name)["id"]


def add_claim(cloud, provider, consumer, kind, used):
    own = {
        "resource_provider_id": provider,
        "consumer_id": consumer,
        "resource_class_id": id_of(cloud, "resource_classes", kind),
    }
    cloud["allocations"].append(
        {**cloud["allocations"][0], "id": 100 + len(cloud["allocations"]), "used": used, **own}
    )


def test_a_child_provider_keeps_its_own_inventory_traits_and_claims(cloud):
    name = "compute-1_pci_0000_84_00_0"
    gpu = add_provider(cloud, name, "compute-1", ["CUSTOM_LARGE"], VGPU={"total": 8, "reserved": 2})
    add_claim(cloud, gpu, cloud.instance("router", "instance_extra")["instance_uuid"], "VGPU", 1)
    fleet = cloud.read("the mdev_type of a GPU is unknown")
    host, [router] = fleet.host("compute-1"), named(fleet, "router")
    assert not host.resources and "CUSTOM_LARGE" not in host.traits and "VGPU" not in router.resources
    assert dump(host.providers) == [
        {
            "name": name,
            "resources": {"VGPU": {"total": 8, "reserved": 2}},
            "traits": ["CUSTOM_LARGE"],
            "device": "0000:84:00.0",
        }
    ]
    assert dump(router.providers) == [{"name": name, "resources": {"VGPU": 1}}]


def test_the_configuration_gives_each_gpu_its_mdev_type(cloud):
    for bus, kind in {"84": "VGPU", "85": "VGPU", "86": "CUSTOM_OTHER"}.items():
        add_provider(cloud, f"compute-1_pci_0000_{bus}_00_0", "compute-1", **{kind: 4})
    conf = cloud.folder / "nova.conf"
    conf.write_text(
        "[devices]\nenabled_mdev_types = nvidia-35,nvidia-36\n"
        "[mdev_nvidia-36]\ndevice_addresses = 0000:85:00.0\n"
    )
    host = cloud.read("compute-1_pci_0000_86_00_0", conf=conf).host("compute-1")
    assert [provider.mdev_type for provider in host.providers] == ["nvidia-35", "nvidia-36", None]


@pytest.mark.parametrize("units", [{"max_unit": 1}, {"step_size": 2}, {"min_unit": 2}])
def test_units_on_a_hosts_own_resources_are_pointed_out(cloud, units):
    root, kind = (
        cloud.one("resource_providers", name="compute-1"),
        id_of(cloud, "resource_classes", "MEMORY_MB"),
    )
    cloud.one("inventories", resource_provider_id=root["id"], resource_class_id=kind).update(units)
    cloud.read("MEMORY_MB of compute-1")


def test_placement_tells_which_devices_are_for_one_use(cloud):
    traits = ["COMPUTE_MANAGED_PCI_DEVICE", "HW_PCI_ONE_TIME_USE"]
    add_provider(cloud, "nic_0000:81:00.0", "compute-1", traits, CUSTOM_NIC=4)
    devices = cloud.read().host("compute-1").devices
    tagged = [device for device in devices if device.tags.get("one_time_use") == "true"]
    assert tagged and {device.parent or device.address for device in tagged} == {"0000:81:00.0"}


def test_the_segments_of_a_routed_network_are_pointed_out(cloud):
    cloud["aggregates"][0]["name"] = "Neutron segment id 5f1c"
    assert cloud.read("a port's segments").aggregates[0].name == "Neutron segment id 5f1c"


@pytest.mark.parametrize("shape", [str, lambda uuid: {"group": uuid}], ids=["one group", "request groups"])
def test_a_port_keeps_its_bandwidth_and_its_trust(cloud, shape):
    egress, traits = "NET_BW_EGR_KILOBIT_PER_SEC", ["CUSTOM_PHYSNET_PHYSNET4", "CUSTOM_VNIC_TYPE_DIRECT"]
    agent = "compute-1:NIC Switch agent"
    add_provider(cloud, agent, "compute-1")
    link = add_provider(
        cloud, f"{agent}:ens1", agent, [*traits, "CUSTOM_VNIC_TYPE_MACVTAP"], **{egress: 9000}
    )
    cache = cloud.instance("router", "instance_info_caches")
    add_claim(cloud, link, cache["instance_uuid"], egress, 1000)
    [vif] = json.loads(cache["network_info"])
    vif["profile"] |= {"allocation": shape(f"uuid-{link}"), "trusted": "true"}
    cache["network_info"] = json.dumps([vif])
    cloud.read("the PF of a bandwidth provider is not known")
    next(row for row in cloud["pci_devices"] if row["parent_addr"])["extra_info"] = (
        '{"parent_ifname": "ens1"}'
    )
    fleet = cloud.read()
    [router], provider = named(fleet, "router"), fleet.host("compute-1").providers[1]
    assert (provider.parent, provider.device, provider.cell) == (agent, "0000:81:00.0", 1)
    assert dump(router.providers) == [
        {"name": provider.name, "resources": {egress: 1000}, "requester": vif["id"]}
    ]
    [port] = router.request.ports
    [group] = dump(port.resource_request["request_groups"])
    assert port.trusted and (group["resources"], group["required"]) == ({egress: 1000}, traits)


def test_a_sharing_provider_is_one_pool_whose_other_consumers_count_as_reserved(cloud):
    ceph = add_provider(cloud, "ceph", None, ["MISC_SHARES_VIA_AGGREGATE"], DISK_GB=1000)
    members = [
        ceph,
        *[cloud.one("resource_providers", name=name)["id"] for name in ("compute-1", "compute-2")],
    ]
    cloud["resource_provider_aggregates"] += [
        {"resource_provider_id": key, "aggregate_id": 1} for key in members
    ]
    add_claim(cloud, ceph, cloud.instance("router", "instance_extra")["instance_uuid"], "DISK_GB", 30)
    add_claim(cloud, ceph, "of-another-cloud", "DISK_GB", 200)
    fleet = cloud.read()
    assert dump(fleet.shared_providers) == [
        {
            "name": "ceph",
            "resources": {"DISK_GB": {"total": 1000, "reserved": 200}},
            "hosts": ["compute-1", "compute-2"],
        }
    ]
    assert dump(named(fleet, "router")[0].providers) == [{"name": "ceph", "resources": {"DISK_GB": 30}}]
    assert load_fleet(dump(fleet)) == fleet


def test_a_guest_on_a_volume_keeps_its_flavor_and_holds_no_root_disk(cloud):
    row = cloud.instance("router", "block_device_mapping")
    before = named(cloud.read(placement=False), "router")[0]
    row["destination_type"] = "volume"
    [router] = named(cloud.read(placement=False), "router")
    assert router.request.boot_from_volume and router.request.flavor == before.request.flavor
    assert (
        router.resources.get("DISK_GB", 0)
        == before.resources["DISK_GB"] - before.request.flavor.root_gb
        < before.resources["DISK_GB"]
    )


def test_a_nic_without_a_free_pool_gets_its_tags_from_its_ports_or_a_spec(cloud):
    node = cloud.one("compute_nodes", host="compute-1")
    pools = json.loads(node["pci_stats"])
    pools["nova_object.data"]["objects"] = []
    node["pci_stats"] = json.dumps(pools)

    def tags(*expected, **options):
        return {
            tuple(sorted(device.tags))
            for device in cloud.read(*expected, **options).host("compute-1").devices
        }

    assert tags() == {("physical_network",)}
    assert (
        tags(device_specs=NIC)
        == tags(conf={"pci": {"device_spec": [json.dumps(NIC)]}})
        == {("physical_network", "trusted")}
    )
    cloud.instance("router", "instance_extra")["pci_requests"] = "[]"
    assert tags("give their device_spec: compute-1") == {()}


def test_a_service_with_several_nodes_names_them_by_hypervisor(cloud):
    node = cloud.one("compute_nodes", host="compute-2")
    cloud["compute_nodes"].append(
        {**node, "id": 50, "uuid": "b", "hypervisor_hostname": "blade", "numa_topology": None}
    )
    assert cloud.read(placement=False).aggregates[0].hosts == ("blade", "compute-1", "compute-2")


def test_memory_beyond_the_cells_is_pointed_out(cloud):
    cloud.one("compute_nodes", host="compute-2")["memory_mb"] = 1 << 20
    assert cloud.read("file-backed", placement=False).host("compute-2").memory_mb == 16384


def test_an_older_schema_is_read(cloud):
    assert cloud.read(without=("hidden", "rules")) == cloud.read()


def test_a_reserve_of_small_pages_is_carried_over(cloud):
    node = cloud.one("compute_nodes", host="compute-1")
    topology = json.loads(node["numa_topology"])
    pools = topology["nova_object.data"]["cells"][0]["nova_object.data"]["mempages"]
    min((pool["nova_object.data"] for pool in pools), key=lambda pool: pool["size_kb"])["reserved"] = 256
    node["numa_topology"] = json.dumps(topology)
    assert cloud.read().host("compute-1").cells[0].reserved_hugepages[4] == 256


def test_a_host_is_in_its_cell_and_has_the_cpu_models_of_its_guests(cloud):
    def started_with(name, **fields):
        cloud.instance(name, "instance_extra")["vcpu_model"] = json.dumps({"nova_object.data": fields})

    for name in ("router", "db-1", "cache"):
        started_with(name, mode="custom", model="Haswell")
    started_with("growing", mode="host-model", model=None)
    fleet = cloud.read()
    assert {host.metadata["nova_cell"] for host in fleet.hosts} == {"cell1"}
    assert fleet.host("compute-2").cpu_mode is None
    assert named(fleet, "cache")[0].started_cpu.models == ("Haswell",)

    started_with("growing", mode="custom", model="Haswell")
    fleet = cloud.read()
    assert fleet.host("compute-2").cpu_models == ("Haswell",)
    assert named(fleet, "cache")[0].started_cpu is None

    fleet = cloud.read(conf={"libvirt": {"cpu_mode": "custom", "cpu_models": "Skylake"}})
    assert {host.cpu_models for host in fleet.hosts} == {("Skylake",)}
    assert named(fleet, "cache")[0].started_cpu.models == ("Haswell",)
