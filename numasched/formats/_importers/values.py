"""Parse the numbers, CPU sets and PCI addresses that appear in host descriptions."""

from __future__ import annotations

import re
from collections.abc import Sequence

from numasched.errors import InvalidFleet, some_of, warn
from numasched.model import CpuSet
from numasched.model._internal import MAX_CPU_ID, PCI_ADDRESS

_DECIMAL = re.compile(r"[0-9]{1,20}")
_HEXADECIMAL = re.compile(r"(?:0x)?[0-9a-f]{1,8}", re.IGNORECASE)
_KIB_IN = {"k": 1, "m": 1 << 10, "g": 1 << 20, "t": 1 << 30}


def number(text: str | None, key: str) -> int:
    if text is None:
        raise InvalidFleet("is missing", key=key)
    if not _DECIMAL.fullmatch(text.strip()):
        raise InvalidFleet("is not a whole number of 0 or more", key=key, value=text)
    return int(text.strip())


def known_number(text: str | None, key: str) -> int | None:
    """Parse a number. Return None for the values that Linux and its tools print for "unknown"."""
    return None if text is None or text.strip() in ("", "-", "-1") else number(text, key)


def hexadecimal(text: str | None, key: str) -> int:
    if text is None:
        raise InvalidFleet("is missing", key=key)
    if not _HEXADECIMAL.fullmatch(text.strip()):
        raise InvalidFleet("is not a hexadecimal number", key=key, value=text)
    return int(text.strip(), 16)


def cpu_id(text: str | None, key: str) -> int:
    cpu = number(text, key)
    if cpu > MAX_CPU_ID:
        raise InvalidFleet(f"is above the limit of {MAX_CPU_ID}", key=key, value=cpu)
    return cpu


def cpu_list(text: str, key: str) -> CpuSet:
    try:
        return CpuSet.parse(text)
    except ValueError as cause:
        raise InvalidFleet(str(cause), key=key, value=text) from None


def cpu_mask(text: str, key: str) -> CpuSet:
    """Parse a mask of 32-bit words, highest first. hwloc leaves a word of zeros empty."""
    words = text.split(",")
    if len(words) > (MAX_CPU_ID + 1) // 32:
        raise InvalidFleet(f"names a CPU above the limit of {MAX_CPU_ID}", key=key, value=text)
    bits = 0
    for word in words:
        bits = bits << 32 | hexadecimal(word.strip() or "0", key)
    return CpuSet.from_bits(bits)


def kibibytes(amount: int, unit: str, key: str) -> int:
    """Convert one of libvirt's units to KiB. ``KiB`` and ``k`` are 1024 bytes, and ``KB`` is 1000."""
    prefix, rest = unit[:1].lower(), unit[1:].lower()
    if prefix + rest in ("b", "byte", "bytes"):
        return amount >> 10
    if prefix not in _KIB_IN or rest not in ("", "ib", "b"):
        raise InvalidFleet("is not a unit of memory", key=key, value=unit)
    if rest == "b":
        return int(amount * 1000 ** ("kmgt".index(prefix) + 1)) >> 10
    return amount * _KIB_IN[prefix]


def pci_address(text: str | None, key: str) -> str:
    address = (text or "").strip().lower()
    if not PCI_ADDRESS.fullmatch(address):
        raise InvalidFleet("is not a PCI address like 0000:81:00.0", key=key, value=text)
    return address


def assignable(addresses: list[str], file: str) -> list[str]:
    """Keep the devices that QEMU can address. It cannot in a 32-bit domain, as behind Intel's VMD."""
    if skipped := {address for address in addresses if int(address.partition(":")[0], 16) > 0xFFFF}:
        warn(f"{file}: {some_of(sorted(skipped), 3)} is skipped, since no guest can have a 32-bit PCI domain")
    return [address for address in addresses if address not in skipped]


def pci_id(text: str | None, key: str) -> str:
    return f"{hexadecimal(text, key):04x}"


def nearest_switch(bridges: Sequence[str]) -> str | None:
    """Return the upstream port of the nearest switch above a device, or else its root port.

    The first bridge is a root port. After it, each switch shows as two: its upstream port and one of
    its downstream ports.
    """
    if not bridges:
        return None
    switches = (len(bridges) - 1) // 2
    return bridges[max(0, 2 * switches - 1)]


def switch_on_path(path: str) -> str | None:
    """Return `nearest_switch` for the device at the end of a path under /sys/devices."""
    bridges: list[str] = []
    for part in path.strip().split("/")[:-1]:
        # Anything else starts a new tree, as a volume management device does.
        bridges = [*bridges, part] if PCI_ADDRESS.fullmatch(part) else []
    return nearest_switch(bridges)
