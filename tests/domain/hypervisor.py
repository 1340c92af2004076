"""A real libvirt daemon of the tests' own, with its socket and all of its state in a temporary folder."""

import copy
import os
import pwd
import shlex
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring

from tests.shared import require

_SETTINGS = 'security_driver = "none"\nstdio_handler = "file"\n'
_SOCKET = "libvirt/libvirt-sock"
_UUID = "0b0e6f0c-5d3f-4c57-9d1e-3f1a2b4c5d6e"


class LibvirtError(Exception):
    pass


@contextmanager
def libvirt_daemon():
    libvirtd = require(shutil.which("libvirtd", path=f"{os.environ['PATH']}:/usr/sbin"), "libvirtd")
    for program in ("virsh", "qemu-system-x86_64"):
        require(shutil.which(program), program)
    with tempfile.TemporaryDirectory(prefix="virt") as folder:  # a short path, since it holds sockets
        root = Path(folder)
        (root / "libvirt").mkdir()
        (root / "libvirt/qemu.conf").write_text(_SETTINGS)
        homes = ("HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR")
        environment = dict.fromkeys(homes, folder) | {"PATH": "/usr/bin:/bin", "LC_ALL": "C.UTF-8"}
        options = {"env": environment | {"LIBVIRT_AUTOSTART": "0"}, "cwd": root}
        if os.geteuid() == 0:  # root's daemon would be the system's, and use its folders
            nobody = pwd.getpwnam("nobody")
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (root, root / "libvirt"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        with subprocess.Popen([libvirtd], stderr=subprocess.DEVNULL, **options) as daemon:
            try:
                deadline = time.monotonic() + 60
                while not (root / _SOCKET).exists():
                    assert daemon.poll() is None and time.monotonic() < deadline, "libvirtd did not start"
                    time.sleep(0.05)
                yield Hypervisor(root, options)
            finally:
                daemon.terminate()


class Hypervisor:
    def __init__(self, root, options):
        self.root = root
        self._options = options

    def virsh(self, *words):
        """Run one command. An element among its words is passed as a file."""
        words = [self._file(word) if isinstance(word, Element) else str(word) for word in words]
        result = subprocess.run(
            ["virsh", "-q", "-c", f"qemu+unix:///session?socket={self.root / _SOCKET}", *words],
            capture_output=True,
            encoding="utf-8",
            timeout=120,
            check=False,
            **self._options,
        )
        if result.returncode:
            raise LibvirtError(f"{shlex.join(words)}: {result.stderr}")
        return result.stdout

    def _file(self, element):
        path = self.root / "argument.xml"
        path.write_bytes(tostring(element))
        path.chmod(0o644)
        return str(path)

    @contextmanager
    def defined(self, domain):
        """Define the domain, and give it as libvirt has completed it."""
        self.virsh("define", "--validate", domain)
        try:
            yield fromstring(self.virsh("dumpxml", _UUID))
        finally:
            self.virsh("undefine", "--snapshots-metadata", "--nvram", _UUID)

    @contextmanager
    def started(self, domain):
        """Start QEMU with the guest's CPUs paused, and give the running domain."""
        self.virsh("create", "--validate", "--paused", domain)
        try:
            yield fromstring(self.virsh("dumpxml", _UUID))
        finally:
            if _UUID in self.virsh("list", "--uuid"):
                self.virsh("destroy", _UUID)

    def monitor(self, command):
        return self.virsh("qemu-monitor-command", "--hmp", _UUID, command)

    def check_compatible(self, source, destination):
        """Run the ABI check of a migration. libvirt also runs it when a snapshot's domain is replaced."""
        with self.defined(source) as first:
            self.virsh("snapshot-create", "--redefine", _UUID, _snapshot(first))
            self.virsh("define", "--validate", destination)
            second = fromstring(self.virsh("dumpxml", _UUID))
            self.virsh("snapshot-create", "--redefine", _UUID, _snapshot(second))

    def move(self, destination):
        """Send the running guest's state through a file into a new QEMU, started from ``destination``."""
        self.virsh("save", _UUID, self.root / "state")
        self.virsh("restore", self.root / "state", "--xml", destination, "--paused")


def _snapshot(domain):
    snapshot = fromstring(
        "<domainsnapshot><name>s</name><state>shutoff</state><creationTime>1</creationTime></domainsnapshot>"
    )
    snapshot.append(domain)
    return snapshot


def emulated(xml):
    """Return the domain for a machine without KVM, with the UUID by which `Hypervisor` knows its guest."""
    domain = fromstring(xml)
    domain.set("type", "qemu")
    SubElement(domain, "uuid").text = _UUID
    if domain.find("cpu").get("mode") == "host-passthrough":
        domain.find("cpu").set("mode", "maximum")
    return domain


def runnable(xml):
    """Return the emulated domain without the host's CPUs, cells, pages and devices, which this machine lacks.

    An emulated device stands in for each real one, at the same address.
    """
    domain = emulated(xml)
    for tag in ("cputune", "numatune", "memoryBacking"):
        for element in domain.findall(tag):
            domain.remove(element)
    domain.find("vcpu").attrib.pop("cpuset", None)
    for cell in domain.findall("cpu/numa/cell"):
        cell.attrib.pop("memAccess", None)
    for hostdev in domain.findall("devices/hostdev"):
        addresses = copy.deepcopy(hostdev.findall("address"))
        hostdev.clear()
        hostdev.tag, hostdev.attrib = "rng", {"model": "virtio"}
        SubElement(hostdev, "backend", model="builtin")
        hostdev.extend(addresses)
    return domain
