"""The import, on databases that Nova has just written, and checked against what Nova does next."""

import os
from unittest import mock

import attrs
import pytest
from nova import objects
from nova.compute.manager import ComputeManager

import numasched
from numasched.model import Role
from tests.inside_nova import cloud
from tests.inside_nova.cloud import HUGE, PINNED, VF_PORTS
from tests.openstack import nova_rows

SRIOV = {"vnic_type": "direct", "physnet": "physnet4"}


def by_name(fleet):
    return {
        (held.metadata["name"], held.role): (host.name, held)
        for host in fleet.hosts
        for held in host.allocations
    }


class Importing(cloud.Cloud):
    def check_next_boot(self, specs, vcpus=2, memory_mb=1024, port=None, group=None, az=None):
        """Our ranking, with Placement's database and without, must be Nova's. Returns its hosts."""
        request = {
            "flavor": {"vcpus": vcpus, "memory_mb": memory_mb, "root_gb": 2, "extra_specs": specs},
            "ports": [SRIOV] if port else [],
            "server_group": group and {"name": group, "policy": "anti-affinity"},
            "availability_zone": az,
        }
        (fleet, conf), (bare, _) = self.imported(), self.imported(placement=False)
        assert [attrs.evolve(host, traits=frozenset()) for host in fleet.hosts] == [
            attrs.evolve(host, traits=frozenset()) for host in bare.hosts
        ]
        ours = {ranked.host: ranked.weight for ranked in numasched.Scheduler(fleet, conf).rank(request)}
        theirs, _ = self.novas_ranking(
            lambda: self.boot(specs, vcpus, memory_mb, port, group, fails=not ours, az=az)
        )
        assert ours == pytest.approx(theirs, abs=1e-6)
        return sorted(ours)


class TestABusyCloud(Importing):
    def test_the_import_has_every_claim_and_ranks_as_nova_does(self):
        servers = self.populate()
        fleet, conf = self.imported()
        if os.environ.get("NUMASCHED_RECORD"):
            nova_rows.record(self.folder)

        held = by_name(fleet)
        assert len(held) == 6
        for name in ("router", "cache", "db-1"):
            shown = self.api.api_get(f"/servers/{servers[name]['id']}/topology").body["nodes"]
            assert [(cell.host_cell, dict(cell.pins)) for cell in held[name, None][1].cells] == [
                (node["host_node"], {int(vcpu): cpu for vcpu, cpu in node["cpu_pinning"].items()})
                for node in shown
            ]
        assert held["growing", Role.SOURCE][0] == "compute-2" != held["growing", Role.DESTINATION][0]

        assert self.check_next_boot({}, vcpus=1) == ["compute-1", "compute-2", "compute-3"]
        assert self.check_next_boot({}, vcpus=1, group=self.group) == ["compute-2"]
        assert self.check_next_boot(HUGE, vcpus=1, az="az1") == ["compute-1", "compute-2"]
        assert self.check_next_boot(PINNED, vcpus=3, port=VF_PORTS[1]) == []
        assert self.check_next_boot(PINNED, vcpus=1, port=VF_PORTS[2]) == ["compute-1"]

        # A move needs nothing but the instance's id, and a confirmation frees the same CPUs as Nova's.
        fleet, conf = self.imported()
        scheduler = numasched.Scheduler(fleet, conf)
        ours = scheduler.rank({"instance": servers["db-1"]["id"], "operation": "migrate"})
        assert not ours  # the group has a member on each of the other hosts
        scheduler.confirm(servers["growing"]["id"])
        self._confirm_resize(servers["growing"])
        cells = [
            {name: (host, held.cells) for (name, _), (host, held) in by_name(imported).items()}
            for imported in (scheduler.fleet, self.imported()[0])
        ]
        assert cells[0] == cells[1]


class TestRevertingAResize(Importing):
    def claims(self):
        fleet, _ = self.imported()
        return [
            (host.name, held.role, held.flavor, held.resources, held.cells, held.devices)
            for host in fleet.hosts
            for held in host.allocations
        ]

    def check_every_step(self):
        """Import after each of the writes with which Nova reverts a resize."""
        with_vf = {**PINNED, "pci_passthrough:alias": "vf:1"}
        server = self.boot(with_vf, vcpus=1)
        before = self.claims()
        self._resize_server(server, self.flavor(with_vf))
        moving = self.claims()
        assert len(moving) == 2
        seen = []

        def importing_after(owner, name):
            original = getattr(owner, name)

            def watched(*arguments, **keys):
                result = original(*arguments, **keys)
                seen.append(self.claims())
                return result

            return mock.patch.object(owner, name, watched)

        with importing_after(objects.Instance, "save"), importing_after(ComputeManager, "_revert_allocation"):
            self._revert_resize(server)
        steps = seen.count(moving)
        assert seen == [moving] * steps + [before] * (len(seen) - steps)
        assert 0 < steps < len(seen) - 3

    def test_to_another_host(self):
        self.add_host("compute-1", vfs=2)
        self.add_host("compute-2", vfs=2)
        self.check_every_step()

    def test_on_the_same_host(self):
        self.flags(allow_resize_to_same_host=True)
        self.add_host("compute-1", vfs=2)
        self.check_every_step()


class TestLegacyHostsInTwoCells(Importing):
    NUMBER_OF_CELLS = 2

    def test_isolated_cores_a_resize_in_place_volumes_and_shelving(self):
        self.flags(cpu_shared_set=None, cpu_dedicated_set=None, group="compute")
        self.flags(vcpu_pin_set="2-11", reserved_host_cpus=1, allow_resize_to_same_host=True)
        self.add_host("old-1", vfs=4, cell_name="cell1")
        self.add_host("old-2", cell_name="cell2")
        isolate = {**PINNED, "hw:cpu_thread_policy": "isolate"}
        with_vf = {**PINNED, "pci_passthrough:alias": "vf:1"}
        self.boot(isolate, name="alone", host="old-2")
        self._shelve_server(self.boot(PINNED, name="shelved", host="old-2"))
        on_volume = self._create_server_boot_from_volume(flavor_id=self.flavor({}), networks="none")
        self._resize_server(self.boot(with_vf, vcpus=1, name="resized"), self.flavor(with_vf))

        fleet, _ = self.imported()
        held = {key: allocation for key, (_, allocation) in by_name(fleet).items()}
        assert [(host.legacy, host.reserved_host_cpus) for host in fleet.hosts] == [(True, 1)] * 2
        assert len(held["alone", None].cells[0].reserved_cpus) == 2
        assert held["alone", None].resources["VCPU"] == 2
        assert ("shelved", None) not in held
        assert "DISK_GB" not in held[on_volume["name"], None].resources
        old, new = held["resized", Role.SOURCE], held["resized", Role.DESTINATION]
        assert (len(old.cells[0].pins), len(new.cells[0].pins)) == (1, 2)
        assert [device.requester for device in old.devices + new.devices] == ["vf", "vf"]
        assert old.devices != new.devices

        assert self.check_next_boot(isolate, vcpus=1) == ["old-1", "old-2"]
        service = self.api.get_services(binary="nova-compute", host="old-2")[0]
        self.api.put_service(service["id"], {"status": "disabled", "disabled_reason": "a new fan"})
        assert self.check_next_boot({}) == ["old-1"]
