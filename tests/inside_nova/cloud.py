"""Nova's real API, conductor, scheduler, compute and Placement services, on a fake libvirt."""

import json
import sqlite3
import sys
import warnings
from contextlib import chdir, closing
from pathlib import Path
from unittest import mock

import fixtures
from nova import context
from nova.db.api import api as api_db
from nova.scheduler.host_manager import HostManager
from nova.tests.fixtures import libvirt as fake
from nova.tests.functional.libvirt import base
from placement import db_api as placement_db

from numasched import NumaschedWarning, load_config
from numasched.openstack import import_nova

IMAGE, OTHER_IMAGE = "155d900f-4e14-4e4c-a73d-069cbf4541e6", "a2459075-d96c-40d5-893e-577ff92e721c"
PINNED = {"hw:cpu_policy": "dedicated"}
HUGE = {**PINNED, "hw:mem_page_size": "2MB"}
NIC = {"vendor_id": fake.PCI_VEND_ID, "physical_network": "physnet4"}
ALIAS = {"name": "vf", "vendor_id": fake.PCI_VEND_ID, "product_id": fake.VF_PROD_ID, "device_type": "type-VF"}
FILTERS = ["ComputeFilter", "ServerGroupAntiAffinityFilter", "ServerGroupAffinityFilter"]
STOCK = ["PciPassthroughFilter", "NUMATopologyFilter"]
VF_PORTS = [getattr(base.LibvirtNeutronFixture, f"network_4_port_{n}") for n in (1, 2, 3)]


class Cloud(base.ServersTestBase):
    """Each host has two cells of three two-thread cores, and the first core of each cell is shared."""

    ADMIN_API = True
    microversion = "latest"
    NUMA_FILTERS = STOCK

    def setUp(self):
        super().setUp()
        self.neutron = self.useFixture(base.LibvirtNeutronFixture(self))
        self.useFixture(
            fixtures.MockPatch(
                "nova.virt.libvirt.LibvirtDriver.migrate_disk_and_power_off", return_value="{}"
            )
        )
        self.folder = Path(self.useFixture(fixtures.TempDir()).path)

    def _clear_attrs(self):
        """Nova would delete every attribute after a test, and pytest then misses one of its own."""

    def _setup_services(self):
        self.flags(api_paste_config=f"{sys.prefix}/etc/nova/api-paste.ini", group="wsgi")
        self.flags(cpu_shared_set="0,1,6,7", cpu_dedicated_set="2-5,8-11", group="compute")
        self.flags(device_spec=[json.dumps(NIC)], alias=[json.dumps(ALIAS)], group="pci")
        self.flags(reserved_host_memory_mb=1024, reserved_host_disk_mb=4096, my_ip="127.0.0.1")
        super()._setup_services()

    def _setup_scheduler_service(self):
        self.flags(
            available_filters=[
                "nova.scheduler.filters.all_filters",
                "numasched.openstack.nova.NumaschedFilter",
            ],
            enabled_filters=FILTERS + self.NUMA_FILTERS,
            disk_weight_multiplier=0,  # Nova weighs what the file system has free, and we what is allocated
            track_instance_changes=False,  # the last such message would outlive the scheduler
            group="filter_scheduler",
        )
        return self.start_service("scheduler")

    def add_host(self, name, huge_mb=0, vfs=0, **keys):
        """``huge_mb`` is for each cell; the NIC hangs off cell 1."""
        machine = fake.HostInfo(cpu_nodes=2, cpu_sockets=1, cpu_cores=3, cpu_threads=2, kB_mem=16 << 20)
        machine.kB_mem >>= 10  # the fake libvirt reports this number as MB
        for cell in machine.numa_topology.cells:
            cell.mempages = fake.create_mempages([(4, (8192 - huge_mb) * 256), (2048, huge_mb // 2)])
        nic = fake.HostPCIDevicesInfo(num_pfs=1 if vfs else 0, num_vfs=vfs, numa_node=1)
        self.start_compute(name, host_info=machine, pci_info=nic, **keys)

    def flavor(self, specs, vcpus=2, memory_mb=1024):
        name = f"flavor-{len(self.api.get_flavors())}"
        return self._create_flavor(
            name=name, vcpu=vcpus, memory_mb=memory_mb, disk=2, ephemeral=0, extra_spec=specs
        )

    def boot(self, specs, vcpus=2, memory_mb=1024, port=None, group=None, name=None, fails=False, **keys):
        networks = "none"
        if port:
            self.neutron.create_port({"port": port})
            networks = [{"port": port["id"]}]
        server = self._build_server(name, IMAGE, self.flavor(specs, vcpus, memory_mb), networks, **keys)
        hints = {"group": group} if group else {}
        created = self.api.post_server({"server": server, "os:scheduler_hints": hints})
        return self._wait_for_state_change(created, "ERROR" if fails else "ACTIVE")

    def novas_ranking(self, action):
        """The hosts that Nova's scheduler accepts during ``action()``, with their weights, and its result."""
        rankings = []
        weigh = HostManager.get_weighed_hosts

        def watched(*arguments):
            weighed = weigh(*arguments)
            rankings.append({host.obj.host: host.weight for host in weighed})
            return weighed

        with mock.patch.object(HostManager, "get_weighed_hosts", watched):
            result = action()
        return rankings[0] if rankings else {}, result

    def copy_databases(self):
        """The fixtures' databases as files, with a nova.conf for them. Cells are mapped by a template."""
        self._copy(api_db.get_engine(), "api")
        self._copy(placement_db.get_placement_engine(), "placement")
        for name, mapping in self.cell_mappings.items():
            with context.target_cell(context.get_admin_context(), mapping) as targeted:
                self._copy(targeted.db_connection.writer.get_engine(), name)
        with closing(sqlite3.connect(self.folder / "api.db")) as api, api:
            api.execute("UPDATE cell_mappings SET database_connection = '{scheme}:///' || name || '.db'")
        (self.folder / "nova.conf").write_text(
            "[database]\nconnection = sqlite:///cell0.db\n"
            "[api_database]\nconnection = sqlite:///api.db\n"
            f"[filter_scheduler]\nenabled_filters = {','.join(FILTERS + STOCK)}\ndisk_weight_multiplier = 0\n"
            f"[pci]\nalias = {json.dumps(ALIAS)}\n"
        )
        (self.folder / "placement.conf").write_text(
            "[placement_database]\nconnection = sqlite:///placement.db\n"
        )

    def _copy(self, engine, name):
        with engine.connect() as source, closing(sqlite3.connect(self.folder / f"{name}.db")) as copy:
            source.connection.driver_connection.backup(copy)

    def imported(self, placement=True, options=None):
        """The fleet and its configuration. Any warning but that of a missing Placement fails the test."""
        self.copy_databases()
        with chdir(self.folder), warnings.catch_warnings():
            warnings.simplefilter("error", NumaschedWarning)
            warnings.filterwarnings("ignore", "without Placement's database")
            conf = load_config(["nova.conf", "placement.conf"] if placement else "nova.conf")
            conf = conf.with_overrides(options or {})
            return import_nova(conf=conf), conf

    def populate(self):
        """Guests of every kind on three hosts, one of them in mid-resize. Returns them by name."""
        self.add_host("compute-1", huge_mb=4096, vfs=4)
        self.add_host("compute-2", huge_mb=2048)
        self.add_host("compute-3")
        aggregate = self.api.post_aggregate({"aggregate": {"name": "rack-a", "availability_zone": "az1"}})
        for host in ("compute-1", "compute-2"):
            self.api.add_host_to_aggregate(aggregate["id"], host)
        self.group = self.api.post_server_groups({"name": "db", "policy": "anti-affinity"})["id"]
        emulator = {**PINNED, "hw:emulator_threads_policy": "isolate"}
        guests = {
            "router": {"specs": HUGE, "port": VF_PORTS[0], "az": "az1"},
            "cache": {"specs": {**HUGE, "hw:numa_nodes": "2"}, "memory_mb": 2048, "host": "compute-2"},
            "db-1": {"specs": emulator, "group": self.group, "host": "compute-1"},
            "db-2": {"specs": {}, "group": self.group, "host": "compute-3"},
            "growing": {"specs": PINNED, "vcpus": 1, "host": "compute-2"},
            "gone": {"specs": PINNED, "host": "compute-3"},
        }
        servers = {name: self.boot(name=name, **keys) for name, keys in guests.items()}
        self._delete_server(servers.pop("gone"))
        self._resize_server(servers["growing"], self.flavor(PINNED, vcpus=4))
        return servers
