"""libvirt's own checks of a domain, and ours for what those miss."""

import shutil
import subprocess
import tempfile
from typing import NamedTuple
from xml.etree.ElementTree import fromstring, tostring

from numasched.formats import domain_xml
from numasched.model import CpuSet
from tests.shared import require


def defined(xml):
    """The parsed domain, once libvirt has validated and defined it."""
    virsh, validator = (require(shutil.which(tool), tool) for tool in ("virsh", "virt-xml-validate"))
    with tempfile.NamedTemporaryFile("w", suffix=".xml", encoding="utf-8") as file:
        file.write(xml)
        file.flush()
        for command in (
            [validator, file.name, "domain"],
            [virsh, "-c", "test:///default", "define", "--validate", file.name],
        ):
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            assert result.returncode == 0, result.stderr + xml
    return fromstring(xml)


def cpus(element, attribute="cpuset"):
    return CpuSet.parse(element.get(attribute))


def vcpu_pins(domain):
    return {int(pin.get("vcpu")): cpus(pin) for pin in domain.findall("cputune/vcpupin")}


def emulator(domain):
    return cpus(domain.find("cputune/emulatorpin"))


def topology(domain):
    return tuple(int(domain.find("cpu/topology").get(key)) for key in ("sockets", "cores", "threads"))


def guest_cells_of_devices(domain):
    """Follow each hostdev up its buses, as the guest would."""
    controllers = {int(c.get("index")): c for c in domain.findall("devices/controller")}
    found = {}
    for hostdev in domain.findall("devices/hostdev"):
        source = {key: value[2:] for key, value in hostdev.find("source/address").attrib.items()}
        node = hostdev
        while node.find("address") is not None:
            node = controllers[int(node.find("address").get("bus"), 16)]
        cell = node.findtext("target/node")
        mediated = hostdev.find("source/address").get("uuid")
        found[mediated or "{domain}:{bus}:{slot}.{function}".format(**source)] = cell and int(cell)
    return found


def assert_consistent(domain):
    _assert_cpus_and_memory_add_up(domain)
    _assert_buses_are_sound(domain)


def _assert_cpus_and_memory_add_up(domain):
    count, cells, pins = int(domain.findtext("vcpu")), domain.findall("cpu/numa/cell"), vcpu_pins(domain)
    sockets, cores, threads = topology(domain)
    assert sockets * cores * threads == count
    if not cells:
        assert not pins
        return
    assert sorted(pins) == sorted(vcpu for cell in cells for vcpu in cpus(cell, "cpus")) == list(range(count))
    assert sum(int(cell.get("memory")) for cell in cells) == int(domain.findtext("memory"))
    for first in range(0, count, cores * threads):
        assert any(CpuSet(range(first, first + cores * threads)) <= cpus(cell, "cpus") for cell in cells)


def _assert_buses_are_sound(domain):
    express = domain.find("devices/controller").get("model") == "pcie-root"
    assert express == any(kind in domain.find("os/type").get("machine") for kind in ("q35", "virt"))
    places = [(a.get("bus"), a.get("slot")) for a in domain.findall("devices/*/address")]
    assert len(places) == len(set(places))
    numbers = []
    for expander in domain.findall("devices/controller[target]"):
        assert expander.get("model") == ("pcie-expander-bus" if express else "pci-expander-bus")
        assert int(expander.findtext("target/node")) < len(domain.findall("cpu/numa/cell"))
        below = sum(int(bus, 16) == int(expander.get("index")) for bus, _ in places) if express else 1
        first = int(expander.find("target").get("busNr"))
        numbers += range(first, first + 1 + below)
    assert len(numbers) == len(set(numbers))
    assert all(0 < number < 256 for number in numbers)


class GuestView(NamedTuple):
    cpu: bytes
    buses: list
    devices: dict


def guest_view(allocation, host, **options):
    """What the guest sees in its domain: the CPUs, the buses, and each requester's cells and addresses."""
    domain = fromstring(domain_xml(allocation, host, **options))
    requesters = {entry.address: entry.requester for entry in allocation.devices}
    requesters |= {mdev.get("uuid"): mdev.get("slice") for mdev in domain.findall("metadata/*/*[@slice]")}
    requesters |= {mdev.get("uuid"): "mdev" for mdev in domain.findall("metadata/*/*[@provider]")}
    devices = {}
    for (source, cell), hostdev in zip(
        guest_cells_of_devices(domain).items(), domain.findall("devices/hostdev"), strict=True
    ):
        address = [(place.get("bus"), place.get("slot")) for place in hostdev.findall("address")]
        devices.setdefault(requesters[source], []).append((cell, *address))
    for listed in domain.findall("metadata/*/*[@address]"):
        devices.setdefault(listed.get("requester") or listed.get("function"), []).append(
            listed.get("guest_cell")
        )
    buses = [tostring(controller).strip() for controller in domain.findall("devices/controller")]
    return GuestView(tostring(domain.find("cpu")).strip(), buses, devices)
