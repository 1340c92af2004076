"""Drawing a host's nested providers, and the request groups that ask for them."""

from __future__ import annotations

from typing import Any

from numasched.model import Host
from numasched.testing._cards import Document
from numasched.testing.strategies._dice import Dice, RequestDraft, without_empty

BANDWIDTH, PACKET_RATE = "NET_BW_EGR_KILOBIT_PER_SEC", "NET_PACKET_RATE_KILOPACKET_PER_SEC"
_TYPES = ("CUSTOM_SMALL", "CUSTOM_LARGE")
_FAST = "CUSTOM_FAST_LINK"


def roll_inventory(dice: Dice, unit: int) -> int | Document:
    total = unit * dice.pick(2, 1, 3, 4, 6)
    if dice.chance(70):
        return total
    terms = without_empty(
        reserved=dice.pick(None, unit),
        allocation_ratio=dice.pick(None, 1.5, 2.0),
        min_unit=dice.pick(None, None, None, 2 * unit),
        step_size=dice.pick(None, None, None, 2 * unit),
        max_unit=dice.pick(None, None, 2 * unit),
    )
    return {"total": total, **terms}


def roll_providers(dice: Dice, host: Document) -> list[Document]:
    """Draw GPUs with vGPUs, and a network agent above a provider of bandwidth for each PF or a bridge."""
    cells = [None, *[cell["id"] for cell in host.get("cells", ())] * 2]
    providers = [
        without_empty(
            name=f"gpu{number}",
            cell=dice.pick(*cells),
            resources={"VGPU": roll_inventory(dice, 1)},
            traits=[dice.pick(*_TYPES)],
        )
        for number in range(dice.number(1, 3))
    ]
    providers.append({"name": "agent", "resources": {PACKET_RATE: roll_inventory(dice, 10)}})
    pfs = {device["parent"]: device.get("cell") for device in host.get("devices", ()) if device.get("parent")}
    links = [*pfs.items()][:3] or [(None, None)]
    return providers + [
        without_empty(
            name=f"link{number}",
            parent="agent" if dice.chance(70) else None,
            device=address,
            cell=dice.pick(None, cell),
            resources={BANDWIDTH: roll_inventory(dice, 1000)},
            traits=dice.some([_FAST], 60),
        )
        for number, (address, cell) in enumerate(links)
    ]


def ask_for_providers(draft: RequestDraft, host: Host) -> None:
    dice = draft.dice
    for suffix in dice.some(("", "1", "_second"), 35):
        draft.specs[f"resources{suffix}:VGPU"] = str(dice.pick(1, 1, 2))
        if dice.chance(40):
            draft.specs[f"trait{suffix}:{dice.pick(*_TYPES)}"] = dice.pick(
                "required", "required", "forbidden"
            )
    if dice.chance(40):
        draft.specs["group_policy"] = dice.pick("none", "isolate")
    if not draft.ports and dice.chance(50):
        draft.ports.append({})
    for port in dice.some(draft.ports[:3], 70):
        port["resource_request"] = _resource_request(dice)
    named = "hw:pci_numa_affinity_policy" in draft.specs or "hw_pci_numa_affinity_policy" in draft.image
    if host.cells and not named and dice.chance(40):
        draft.ask(pci_numa_affinity_policy=dice.pick("required", "socket"))


def _resource_request(dice: Dice) -> dict[str, Any]:
    bandwidth = {"resources": {BANDWIDTH: dice.pick(1000, 1000, 2000)}, "required": dice.some([_FAST], 25)}
    if dice.chance(60):
        return bandwidth
    groups = [{"id": "bandwidth", **bandwidth}, {"id": "rate", "resources": {PACKET_RATE: dice.pick(10, 20)}}]
    return {"request_groups": groups, "same_subtree": ["bandwidth", "rate"] if dice.chance(70) else []}
