"""The same moves as real Nova: each is asked of an import first, and then tried through Nova's API."""

import json
import re
from unittest import mock

import fixtures
from nova import context
from nova.tests.fixtures import libvirt as fake
from nova.tests.functional.api.client import OpenStackApiException
from nova.virt.libvirt.host import Host as LibvirtHost

import numasched
from tests.inside_nova import cloud
from tests.inside_nova.cloud import ALIAS, PINNED, VF_PORTS

LIVE = "live-migrate"
OLD_QEMU, NEW_QEMU = fake.FAKE_QEMU_VERSION, fake.FAKE_QEMU_VERSION + 1000000
ACTIONS = {
    LIVE: lambda host: {"os-migrateLive": {"host": host, "block_migration": "auto"}},
    "migrate": lambda host: {"migrate": {"host": host}},
    "evacuate": lambda host: {"evacuate": {"host": host}},
}


class Moving(cloud.Cloud):
    def setUp(self):
        super().setUp()
        self.options = {}
        self.useFixture(
            fixtures.MonkeyPatch("nova.tests.fixtures.libvirt.Domain.migrateToURI3", self._arrive())
        )

    def _arrive(self):
        """Return a stand-in for the copying of a running guest, which the fake libvirt lacks."""

        def migrate(domain, destination, params, flags):
            self.computes[self.target].driver._host.get_connection().createXML(params["destination_xml"], 0)
            domain.complete_job()

        return migrate

    def configure(self, group, **options):
        """Set options for Nova and for us."""
        self.flags(group=group, **options)
        self.options[group] = options

    def add_amd_host(self, name):
        capabilities = fake.Connection.getCapabilities

        def as_amd(connection):
            text = capabilities(connection)
            return text.replace("<vendor>Intel", "<vendor>AMD") if connection.hostname == name else text

        self.useFixture(fixtures.MockPatchObject(fake.Connection, "getCapabilities", as_amd))
        self.add_host(name)
        self.computes[name].driver._host.get_connection().host_info.cpu_vendor = "AMD"

    def force_down(self, host):
        service = self.api.get_services(binary="nova-compute", host=host)[0]
        self.api.put_service(service["id"], {"forced_down": True})

    def move(self, server, operation, host):
        """Check that Nova makes the move just if we would. Return the code of our refusal, or None."""
        fleet, conf = self.imported(options=self.options)
        scheduler = numasched.Scheduler(fleet, conf)
        verdict = scheduler.explain({"instance": server["id"], "operation": operation}).hosts[host]
        assert self._nova_moves(server, operation, host) == verdict.fits, verdict
        return None if verdict.fits else verdict.reasons[0].code

    def _nova_moves(self, server, operation, host):
        self.target = host
        try:
            self.api.post_server_action(server["id"], ACTIONS[operation](host))
        except OpenStackApiException as refusal:
            # The fixtures wait for the conductor, so its refusal comes back as an error of the API.
            by_conductor = re.search("NoValidHost|ComputeServiceUnavailable", refusal.response.text)
            assert by_conductor or refusal.response.status_code in (400, 403, 409)
            return False
        now = self._wait_for_server_parameter(server, {"OS-EXT-STS:task_state": None})
        if now["status"] == "VERIFY_RESIZE":
            self._confirm_resize(server)
        arrived = now["OS-EXT-SRV-ATTR:host"] == host
        if arrived and operation == LIVE:
            self._wait_for_assert(lambda: self.assertEqual(self._open_moves(), []))
        for compute in self.computes.values():  # Nova frees the source's pins only in its periodic task
            compute.manager.update_available_resource(context.get_admin_context())
        return arrived

    def _open_moves(self):
        ended = ("completed", "confirmed", "done", "error", "failed")
        return [
            move
            for move in self.api.api_get("/os-migrations").body["migrations"]
            if move["status"] not in ended
        ]


class TestHosts(Moving):
    NUMBER_OF_CELLS = 2

    def test_hypervisor_versions(self):
        self.add_host("old", qemu_version=OLD_QEMU)
        self.add_host("new", qemu_version=NEW_QEMU)
        server = self.boot(PINNED, host="old")
        assert self.move(server, LIVE, "new") is None
        assert self.move(server, LIVE, "old") == "older-hypervisor"
        assert self.move(server, "migrate", "old") is None
        assert self.move(server, LIVE, "new") is None
        self.configure("workarounds", skip_hypervisor_version_check_on_lm=True)
        assert self.move(server, LIVE, "old") is None

    def test_hypervisor_types(self):
        self.add_host("qemu")
        kind = LibvirtHost.get_driver_type
        other = lambda host: "other" if host.get_hostname() == "other" else kind(host)  # noqa: E731
        with mock.patch.object(LibvirtHost, "get_driver_type", other):
            self.add_host("other")
            assert self.move(self.boot({}, host="qemu"), LIVE, "other") == "other-hypervisor"

    def test_cpu_vendors_and_a_common_model(self):
        self.add_host("intel")
        self.add_amd_host("amd")
        first = self.boot({}, host="intel")
        assert self.move(first, LIVE, "amd") == "other-cpu-vendor"
        # Only a guest that starts after this change has the common model.
        self.configure("libvirt", cpu_mode="custom", cpu_models=["Penryn"])
        assert self.move(self.boot({}, host="intel"), LIVE, "amd") is None
        assert self.move(first, LIVE, "amd") == "other-cpu-vendor"
        assert self.move(first, "migrate", "amd") is None

    def test_cells_and_hosts_that_are_down(self):
        for name, cell in (("a", "cell1"), ("b", "cell1"), ("down", "cell1"), ("far", "cell2")):
            self.add_host(name, cell_name=cell)
        server = self.boot({}, host="a")
        self.force_down("down")
        for operation in (LIVE, "migrate"):
            assert self.move(server, operation, "far") == "other-nova-cell"
            assert self.move(server, operation, "down") == "host-down"
        self.force_down("a")
        for operation in (LIVE, "migrate"):
            assert self.move(server, operation, "b") == "source-down"
        assert self.move(server, "evacuate", "b") is None


class TestDevices(Moving):
    def add_host_with_vfs(self, name, **tags):
        spec = {"vendor_id": fake.PCI_VEND_ID, "product_id": fake.VF_PROD_ID, **tags}
        self.flags(device_spec=[json.dumps(spec)], group="pci")
        self.add_host(name, vfs=3, libvirt_version=10000000, qemu_version=8002002)

    def test_an_alias_needs_migratable_devices_at_both_ends(self):
        aliases = [ALIAS, {**ALIAS, "name": "migratable", "live_migratable": "yes"}]
        self.configure("pci", alias=[json.dumps(alias) for alias in aliases])
        for name, tag in (("a", "true"), ("b", "true"), ("fixed", "false")):
            self.add_host_with_vfs(name, live_migratable=tag)
        server = self.boot({"pci_passthrough:alias": "migratable:1"}, host="a")
        assert self.move(server, LIVE, "fixed") == "device-not-migratable"
        assert self.move(server, LIVE, "b") is None
        fixed = self.boot({"pci_passthrough:alias": "vf:1"}, host="fixed")
        assert self.move(fixed, LIVE, "a") == "device-not-migratable"
        assert self.move(fixed, "migrate", "a") is None

    def test_a_ports_device_is_exempt(self):
        self.add_host("a", vfs=2)
        self.add_host("b", vfs=2)
        assert self.move(self.boot({}, port=VF_PORTS[0], host="a"), LIVE, "b") is None


class TestTpm(Moving):
    def test_a_vtpm_whose_secret_is_the_users(self):
        self.flags(swtpm_enabled=True, group="libvirt")
        with_tpm = fake.Connection._domain_capability_tpm_supported
        self.useFixture(fixtures.MockPatchObject(fake.Connection, "_domain_capability_tpm", with_tpm))
        driver = "nova.virt.libvirt.driver.LibvirtDriver"
        self.useFixture(fixtures.MockPatch(f"{driver}._check_vtpm_support"))
        barbican = self.useFixture(fixtures.MockPatch("nova.crypto._get_key_manager")).mock.return_value
        barbican.store.return_value = "6a1f9f0c-6f7c-4f0e-9d55-0d8f5f1f2a11"
        self.add_host("a")
        self.add_host("b")
        server = self.boot({"hw:tpm_version": "2.0"}, host="a")
        assert self.move(server, LIVE, "b") == "feature-not-migratable"
        self.force_down("a")
        assert self.move(server, "evacuate", "b") == "vtpm-not-rebuildable"
