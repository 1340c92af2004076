"""Builders for PCI cards, and the aliases and profiles that ask for them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import attrs

from numasched.formats._internal import fields
from numasched.model import DeviceProfile
from numasched.model._internal import MAX_DEVICES
from numasched.specs._internal import custom_name
from numasched.testing._arguments import mapping

Document = dict[str, Any]

_device_count = fields.integer(maximum=MAX_DEVICES)

PF = {"vendor_id": "8086", "product_id": "1572", "type": "type-PF"}
VF = {"vendor_id": "8086", "product_id": "154c", "type": "type-VF"}
GPU: Document = {"vendor_id": "10de", "product_id": "20b5", "resource_class": "PGPU"}
BIG_GPU: Document = {**GPU, "product_id": "2330", "traits": ["CUSTOM_GPU_BIG"]}
FPGA = {"vendor_id": "1172", "product_id": "09c4", "resource_class": "FPGA"}


def _alias(name: str, model: Mapping[str, Any], **more: str) -> str:
    ids = {key: model[key] for key in ("vendor_id", "product_id")}
    return json.dumps({"name": name, **ids, **more})


#: A configuration whose aliases ask for the devices of the builders and the strategies.
CONFIG: Mapping[str, Mapping[str, Any]] = {
    "pci": {
        "alias": [
            _alias("gpu", GPU),
            _alias("gpu", BIG_GPU),
            _alias("big-gpu", BIG_GPU, numa_policy="required"),
            _alias("vf", VF, numa_policy="preferred"),
            _alias("pf", PF, device_type="type-PF"),
            _alias("fpga", FPGA, numa_policy="socket"),
        ]
    }
}

#: Device profiles that ask for the same devices.
DEVICE_PROFILES: tuple[DeviceProfile, ...] = (
    DeviceProfile(name="one-gpu", groups=({"resources:PGPU": "1"},)),
    DeviceProfile(name="two-gpus", groups=({"resources:PGPU": "2"},)),
    DeviceProfile(
        name="unlike-gpus",
        groups=(
            {"resources:PGPU": "1", "trait:CUSTOM_GPU_BIG": "required"},
            {"resources:PGPU": "1", "trait:CUSTOM_GPU_BIG": "forbidden"},
        ),
    ),
    DeviceProfile(name="one-fpga", groups=({"resources:FPGA": "1"},)),
)


@attrs.frozen
class Card:
    """The devices of one PCI card, without addresses. If the first is a PF, the others are its children."""

    devices: tuple[Document, ...]
    linked: bool = False
    bandwidth: int | None = None

    def provider(self, placed: list[Document]) -> Document:
        """Return the provider of a NIC's bandwidth, given its devices from `on_bus`."""
        pf = placed[0]
        physnets = [pf["tags"]["physical_network"]] if "physical_network" in pf["tags"] else []
        return {
            "name": pf["address"],
            "device": pf["address"],
            "cell": pf.get("cell"),
            "resources": {f"NET_BW_{way}_KILOBIT_PER_SEC": self.bandwidth for way in ("EGR", "IGR")},
            "traits": ["CUSTOM_VNIC_TYPE_DIRECT", *[custom_name(f"PHYSNET_{name}") for name in physnets]],
        }

    def on_bus(self, bus: int) -> list[Document]:
        """Return the devices' documents, with addresses on this bus."""
        prefix = f"{bus // 256:04x}:{bus % 256:02x}"
        placed = [
            {"address": f"{prefix}:{number // 8:02x}.{number % 8}", **device}
            for number, device in enumerate(self.devices)
        ]
        if placed and placed[0].get("type") == PF["type"]:
            placed[1:] = [{"parent": placed[0]["address"], **child} for child in placed[1:]]
        return placed


def make_nic(
    physnet: str | None = "physnet0",
    *,
    vfs: int = 4,
    cell: int | None = 0,
    **keys: Any,
) -> Card:
    """Build a PF and its VFs on one physical network, for the ``devices`` of `make_host`.

    With ``bandwidth``, in kbit/s each way, the host gets a provider for it that is named by the PF's address.
    Any other key of a device's document, such as ``pcie_switch``, is given to all of them.
    """
    bandwidth = keys.pop("bandwidth", None)
    network = {} if physnet is None else {"physical_network": physnet}
    common = {**_on(cell), **keys, "tags": {**network, **mapping("tags", keys.get("tags"))}}
    return Card(
        ({**PF, **common}, *[{**VF, **common}] * fields.argument("vfs", vfs, _device_count)),
        bandwidth=bandwidth,
    )


def make_gpus(count: int = 1, *, cell: int | None = 0, linked: bool = False, **keys: Any) -> Card:
    """Build GPUs for the ``devices`` of `make_host`. If ``linked``, they form one link group.

    The alias ``gpu`` of `CONFIG` and the profile ``one-gpu`` of `DEVICE_PROFILES` ask for one. Any other
    key of a device's document, such as ``pcie_switch``, is given to all of them.
    """
    return Card(
        ({**GPU, **_on(cell), **keys},) * fields.argument("count", count, _device_count),
        fields.argument("linked", linked, fields.flag),
    )


def make_mig_gpus(
    count: int = 1, *, slices: str | Mapping[str, Any] = "A100-80GB", cell: int | None = 0, **keys: Any
) -> Card:
    """Build GPUs that are given out by slices, for the ``devices`` of `make_host`.

    ``slices`` names a geometry, or has the profiles of a device's document and then needs ``slots``. Any
    other key of that document is given to all of them.
    """
    return make_gpus(count, cell=cell, slices=slices, **keys)


def make_fpga(functions: Mapping[str, int] | None = None, *, cell: int | None = 0, **keys: Any) -> Card:
    """Build an FPGA for the ``devices`` of `make_host`.

    With ``functions`` it is reconfigurable and given out by shares; ``regions``, ``configured`` and any
    other key of a device's document pass through. Without, the profile ``one-fpga`` takes it whole.
    """
    shares = {"functions": mapping("functions", functions)} if functions else {}
    return Card(({**FPGA, **_on(cell), **shares, **keys},))


def _on(cell: int | None) -> Document:
    return {} if cell is None else {"cell": cell}
