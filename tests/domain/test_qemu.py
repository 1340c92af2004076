"""Domains in libvirt's real QEMU driver, with QEMU emulating the CPU."""

import re
from pathlib import Path

import attrs
import pytest

from numasched.formats import domain_xml
from tests.domain.checks import topology
from tests.domain.guests import WITH_GPU, Cloud, cards, gpus, neighbours, port
from tests.domain.hypervisor import LibvirtError, emulated, runnable
from tests.domain.test_features import AMD, UEFI, xml_of
from tests.shared import require


def attached(**hosts):
    cloud = Cloud(**{"a": {"devices": cards()}, "b": {"devices": cards()}} | hosts).boot(specs=WITH_GPU)
    cloud.scheduler.attach_port("vm", port("p"))
    return cloud


def detached():
    cloud = Cloud(a={"devices": cards()}, b={"devices": cards(1, 1)}).boot(specs=WITH_GPU, ports=[port("p")])
    cloud.scheduler.detach_port("vm", "p")
    return cloud


MOVES = {
    "losing SMT": lambda: Cloud(b={"threads": 1}).boot(),
    "half-used cores": lambda: Cloud(
        b={"sockets": 1, "cores": 4, "shared_cores": 0, "allocations": neighbours(0, 1, 2)}
    ).boot(),
    "AMD to an unstated vendor": lambda: Cloud(a={"cpu_info": AMD}).boot(),
    "a device without a cell": lambda: Cloud(a={"devices": gpus(0)}, b={"devices": gpus(None)}).boot(
        specs=WITH_GPU
    ),
    "a common CPU model": lambda: Cloud(
        a={"cpu_mode": "custom", "cpu_models": ["Nehalem"]},
        b={"cpu_mode": "custom", "cpu_models": ["Haswell", "Nehalem"]},
    ).boot(),
    "an attached port": attached,
    "a detached port": detached,
}


@pytest.mark.parametrize("machine", ["q35", "i440fx"])
@pytest.mark.parametrize("booted", MOVES.values(), ids=MOVES)
def test_libvirt_finds_the_ends_of_a_live_migration_compatible_and_those_of_a_cold_one_not(
    hypervisor, booted, machine
):
    live, cold = booted().move(), booted().move(operation="migrate")
    hypervisor.check_compatible(*(emulated(live.xml(name, machine=machine)) for name in "ab"))
    with pytest.raises(LibvirtError, match=r"Target .* source"):
        hypervisor.check_compatible(*(emulated(cold.xml(name, machine=machine)) for name in "ab"))


@pytest.mark.parametrize("machine", ["q35", "i440fx"])
def test_a_running_guest_resumes_in_the_destinations_domain_and_sees_the_same(hypervisor, machine):
    cloud = Cloud(a={"devices": cards(0, 1)}, b={"threads": 1, "devices": cards(1, None)})
    cloud.boot(specs=WITH_GPU, cells=2, ports=[port("p")]).move()

    def seen():
        return [hypervisor.monitor(f"info {what}") for what in ("hotpluggable-cpus", "numa", "pci")]

    with hypervisor.started(runnable(cloud.xml("a", machine=machine))):
        before = seen()
        assert re.findall(r"node \d cpus: (.*)", before[1].replace("\r", "")) == ["0 1", "2 3"]
        hypervisor.move(runnable(cloud.xml("b", machine=machine)))
        assert seen() == before


@pytest.mark.parametrize(
    ("specs", "device"),
    [
        ({"hw:viommu_model": "virtio"}, "virtio-iommu"),
        ({"hw:tpm_version": "2.0", "hw:tpm_model": "tpm-crb"}, "tpm-crb"),
        ({"os:secure_boot": "required"}, "cfi.pflash01"),
    ],
    ids=["IOMMU", "vTPM", "secure boot"],
)
def test_a_guest_starts_with_its_feature(hypervisor, specs, device):
    require(Path("/usr/bin/swtpm_setup").exists() and Path("/usr/share/OVMF").exists(), "swtpm or OVMF")
    with hypervisor.started(runnable(xml_of(specs))):
        assert device in hypervisor.monitor("info qom-tree")


def test_a_guest_starts_with_the_topology_that_it_asks_for(hypervisor):
    specs = {
        "hw:cpu_sockets": 2,
        "hw:cpu_threads": 2,
        "hw:maxphysaddr_mode": "emulate",
        "hw:maxphysaddr_bits": 40,
    }
    with hypervisor.started(runnable(xml_of(specs, vcpus=12))) as running:
        assert topology(running) == (2, 3, 2)
        assert 'core-id: "2"' in hypervisor.monitor("info hotpluggable-cpus")


def test_a_guest_of_over_255_vcpus_is_accepted_only_with_its_iommu(hypervisor):
    domain = emulated(xml_of(vcpus=256))
    with hypervisor.defined(domain) as defined:
        assert defined.findtext("vcpu") == "256"
    domain.find("devices").remove(domain.find("devices/iommu"))
    with pytest.raises(LibvirtError, match="more than 255 vCPUs require extended interrupt mode"):
        hypervisor.virsh("define", domain)


def test_a_guest_with_encrypted_memory_does_not_start_unencrypted(hypervisor):
    domain = runnable(xml_of({"hw:mem_encryption": "true"}, UEFI))
    with pytest.raises(LibvirtError, match="SEV"), hypervisor.started(domain):
        pass


@pytest.mark.parametrize(
    "instance",
    ["x" * 255, "é/" * 127],
    ids=lambda name: f"{name[0]}{len(name)}",
)
def test_any_instances_name_can_be_defined_and_started(hypervisor, instance):
    held, host = Cloud().boot(1).on("a")
    names = [
        runnable(domain_xml(attrs.evolve(held, instance=name), host))
        for name in (instance, instance[:-1] + "y")
    ]
    assert names[0].findtext("name") != names[1].findtext("name")
    with hypervisor.defined(names[0]), hypervisor.started(names[0]) as running:
        assert (running.findtext("title") or running.findtext("name")) == instance.replace("/", "%2F")
