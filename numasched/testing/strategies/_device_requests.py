"""Drawing the device keys of a request: SR-IOV ports, aliases, profiles, functions, slices and locality."""

from __future__ import annotations

from collections import Counter

from numasched.model import Device, DeviceType, Host
from numasched.testing._builders import make_host
from numasched.testing._cards import (
    BIG_GPU,
    FPGA,
    GPU,
    PF,
    VF,
    Card,
    Document,
    make_fpga,
    make_gpus,
    make_mig_gpus,
    make_nic,
)
from numasched.testing.strategies._devices import FUNCTIONS
from numasched.testing.strategies._dice import DEVICE_FEATURES, Dice, RequestDraft, without_empty
from numasched.testing.strategies._machines import PAGE_1G, PAGE_2M, PHYSNETS

_POLICIES = ("required", "socket", "legacy", "preferred")
_PORTS_ONLY = ("vdpa", "remote-managed")
_ALIASES = {
    GPU["product_id"]: ("gpu",),
    BIG_GPU["product_id"]: ("gpu", "gpu", "big-gpu"),
    VF["product_id"]: ("vf",),
    PF["product_id"]: ("pf",),
    FPGA["product_id"]: ("fpga",),
}
_PROFILES = {"PGPU": ("one-gpu", "one-gpu", "one-gpu", "two-gpus", "unlike-gpus"), "FPGA": ("one-fpga",)}


def host_with_everything() -> Host:
    """The host that requests are drawn for by default. It has every kind of device."""
    cards: list[Card | Document] = [
        make_gpus(4),
        make_gpus(2, **BIG_GPU),
        make_nic(PHYSNETS[0], vfs=7),
        make_nic(PHYSNETS[1], vfs=1),
        {**VF, "address": "0000:80:00.0", "type": "vdpa", "tags": {"physical_network": PHYSNETS[0]}},
        {
            **VF,
            "address": "0000:81:00.0",
            "tags": {"physical_network": PHYSNETS[0], "remote_managed": "true"},
        },
        make_fpga(),
        make_fpga(dict.fromkeys(FUNCTIONS, 1)),
        make_mig_gpus(),
    ]
    return make_host(
        sockets=16,
        cores=2,
        hugepages={PAGE_2M: 1, PAGE_1G: 1},
        devices=cards,
        providers=[{"name": "gpu0", "resources": {"VGPU": 1}}],
    )


def ask_for_devices(draft: RequestDraft, host: Host, allowed: frozenset[str], max_devices: int) -> None:
    dice = draft.dice
    if dice.has("locality"):  # locality matters only with devices, and most with several kinds
        dice = Dice(dice.draw, dice.features | frozenset(dice.some(sorted(allowed & DEVICE_FEATURES), 60)))
        _ask_for_locality(draft)
    whole = [device for device in host.devices if _ways_to_ask(dice, device)]
    if whole and max_devices:
        _ask_for_whole(draft, _device_drafts(dice, host, whole, max_devices, draft.cells))
    reconfigurable = [device for device in host.devices if device.functions]
    if reconfigurable and dice.has("functions"):
        for suffix, names in dice.several(1, dice.pick(1, 1, 2, 3), _functions, reconfigurable, draft.cells):
            draft.specs[f"accel:functions{suffix}"] = names
        if "accel:functions" in draft.specs and dice.chance(20):
            draft.image["accel_functions"] = draft.specs.pop("accel:functions")
    sliced = [name for device in host.devices for name in device.slices]
    if sliced and dice.has("slices"):
        for suffix, names in dice.several(1, dice.pick(1, 1, 2), _slices, sliced, draft.cells):
            draft.specs[f"accel:slices{suffix}"] = names


def _ask_for_locality(draft: RequestDraft) -> None:
    dice = draft.dice
    keys = without_empty(
        pcie=dice.pick(None, "required", "paired"),
        links="required" if dice.chance(50) else None,
        distinct_pfs="true" if dice.chance(50) else None,
    )
    draft.specs |= {f"locality:{key}": value for key, value in keys.items()}


def _ways_to_ask(dice: Dice, device: Device) -> list[str]:
    if device.functions or device.slices:
        return []
    ways = []
    if dice.has("pci") and device.type is not DeviceType.PCI:
        ways += ["port"] * 3
    if dice.has("pci") and device.product_id in _ALIASES and _vnic_types(device)[0] not in _PORTS_ONLY:
        ways += ["alias"]
    if dice.has("profiles") and device.resource_class in _PROFILES:
        ways += ["profile"]
    return ways


def _vnic_types(device: Device) -> tuple[str, ...]:
    if device.type is DeviceType.PF:
        return ("direct-physical",)
    if device.type is DeviceType.VDPA:
        return ("vdpa",)
    if "remote_managed" in device.tags:
        return ("remote-managed",)
    return "direct", "direct", "macvtap", "virtio-forwarder"


def _device_drafts(
    dice: Dice, host: Host, devices: list[Device], most: int, cells: int
) -> list[RequestDraft]:
    """Ask mostly for devices that are free, so that locality and competition decide the outcome."""
    held = {entry.address for allocation in host.allocations for entry in allocation.devices}
    left = [device for device in devices if device.address not in held or dice.chance(25)] or devices
    most = min(most, len(left))
    return dice.several(min(most, 2 if dice.has("locality") else 1), most, _device_draft, left, cells)


def _device_draft(dice: Dice, left: list[Device], cells: int) -> RequestDraft:
    """A draft that asks for one of these devices, in one of the ways that could get it."""
    device, draft = dice.pick(*left), RequestDraft(dice)
    if not dice.chance(5):
        left.remove(device)
    way = dice.pick(*_ways_to_ask(dice, device))
    if way == "port":
        port = without_empty(
            vnic_type=dice.pick(*_vnic_types(device)),
            physnet=device.tags.get("physical_network"),
            numa_affinity_policy=dice.pick(None, None, None, "preferred", *_POLICIES),
        )
        draft.ports.append(port)
    elif way == "alias":
        draft.aliases.append(dice.pick(*_ALIASES[str(device.product_id)]))
    else:
        key = f"accel:device_profile{_cell_suffix(dice, cells)}"
        draft.specs[key] = dice.pick(*_PROFILES[str(device.resource_class)])
    return draft


def _ask_for_whole(draft: RequestDraft, parts: list[RequestDraft]) -> None:
    for part in parts:
        draft.ports += part.ports
        draft.specs |= part.specs
    if aliases := Counter(name for part in parts for name in part.aliases):
        draft.specs["pci_passthrough:alias"] = ",".join(f"{name}:{n}" for name, n in aliases.items())
    if draft.dice.has("pci", 35):
        draft.ask(pci_numa_affinity_policy=draft.dice.pick(*_POLICIES))


def _functions(dice: Dice, devices: list[Device], cells: int) -> tuple[str, str]:
    known = list(dice.pick(*devices).functions)
    return _cell_suffix(dice, cells), ",".join(dice.pick(*known) for _ in range(dice.pick(1, 1, 1, 2, 2, 3)))


def _slices(dice: Dice, known: list[str], cells: int) -> tuple[str, str]:
    return _cell_suffix(dice, cells), ",".join(dice.pick(*known) for _ in range(dice.pick(1, 1, 1, 2, 2, 3)))


def _cell_suffix(dice: Dice, cells: int) -> str:
    return f".{dice.number(0, cells - 1)}" if cells and dice.chance(55) else ""
