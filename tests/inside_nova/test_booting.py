"""The filter, enabled in Nova's real scheduler in place of the stock two."""

import json

from nova import context, objects

from tests.inside_nova import cloud
from tests.inside_nova.cloud import ALIAS, HUGE, NIC, OTHER_IMAGE, PINNED, VF_PORTS


def host_of(server):
    return server["OS-EXT-SRV-ATTR:host"]


def instance_of(server):
    fields = ["numa_topology", "pci_devices"]
    return objects.Instance.get_by_uuid(context.get_admin_context(), server["id"], expected_attrs=fields)


class TestBooting(cloud.Cloud):
    NUMA_FILTERS = ["NumaschedFilter"]  # noqa: RUF012

    def log(self):
        output = self.stdlog.logger.output
        assert "Cannot check" not in output
        return output

    def test_pinned_huge_page_and_sriov_guests_boot_until_their_cell_is_full(self):
        self.add_host("plain")
        self.add_host("huge", huge_mb=2048)
        self.add_host("nic", vfs=4)

        paged = self.boot(HUGE)
        assert host_of(paged) == "huge"
        assert instance_of(paged).numa_topology.cells[0].pagesize == 2048

        routed = self.boot(PINNED, vcpus=3, port=VF_PORTS[0])
        instance = instance_of(routed)
        assert host_of(routed) == "nic"
        assert instance.numa_topology.cpu_pinning <= {8, 9, 10, 11}
        assert [device.numa_node for device in instance.pci_devices] == [1]

        refused = self.boot(PINNED, port=VF_PORTS[1], fails=True)
        assert "No valid host" in refused["fault"]["message"]
        [line] = [line for line in self.log().splitlines() if "hosts fit" in line]
        assert f"[instance: {refused['id']}] 0 of 3 hosts fit. 2: no free device for SR-IOV" in line
        assert "nearest: nic, cell 1 has the VF but 1 free dedicated CPU, 2 needed" in line

        # Its own pins leave no room for it, but a rebuild claims nothing new.
        assert host_of(self._rebuild_server(routed, OTHER_IMAGE)) == "nic"

    def test_the_compute_node_keeps_to_the_limits(self):
        """When packing it tries the fuller cell first, and only the ratio turns it away."""
        self.flags(initial_cpu_allocation_ratio=1.0)
        self.flags(packing_host_numa_cells_allocation_strategy=True, group="compute")
        self.add_host("only")
        guests = [self.boot({"hw:numa_nodes": "1"}) for _ in range(2)]
        assert {instance_of(guest).numa_topology.cells[0].id for guest in guests} == {0, 1}
        self.log()

    def test_with_pci_in_placement_the_claim_is_of_the_device_near_the_guest(self):
        """Placement offers a candidate for each PF, and Nova claims the first that the filter leaves."""
        self.flags(
            device_spec=[json.dumps({"vendor_id": NIC["vendor_id"], "product_id": ALIAS["product_id"]})],
            report_in_placement=True,
            group="pci",
        )
        self.flags(pci_in_placement=True, group="filter_scheduler")
        machine = cloud.fake.HostInfo(cpu_nodes=2, cpu_sockets=1, cpu_cores=3, cpu_threads=2)
        machine.kB_mem >>= 10
        self.start_compute(
            "only", host_info=machine, pci_info=cloud.fake.HostPCIDevicesInfo(num_pfs=2, num_vfs=4)
        )
        specs = {**PINNED, "pci_passthrough:alias": "vf:1", "hw:pci_numa_affinity_policy": "required"}
        guests = [instance_of(self.boot(specs, vcpus=3)) for _ in range(2)]
        places = {(guest.numa_topology.cells[0].id, guest.pci_devices[0].numa_node) for guest in guests}
        assert places == {(0, 0), (1, 1)}
        self.log()

        devices = self.imported()[0].host("only").devices
        assert [device.resource_class for device in devices] == ["CUSTOM_PCI_8086_1515"] * 4
