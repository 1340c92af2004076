"""Drawing the devices of a host's document."""

from __future__ import annotations

from collections.abc import Callable

from numasched.testing._cards import BIG_GPU, FPGA, GPU, PF, VF, Card, Document
from numasched.testing.strategies._dice import Dice, without_empty
from numasched.testing.strategies._machines import PHYSNETS

FUNCTIONS = ("A", "B", "C")
# Irregular geometries borrow these names, so that a request for any host has slices that are known.
_SLICES = ("1g.10gb", "1g.20gb", "2g.20gb", "3g.40gb")


def roll_devices(dice: Dice, cell_ids: list[int], max_cards: int) -> Document:
    kinds: list[Callable[[Dice], list[Document]]] = []
    if dice.has("pci") or dice.has("profiles"):
        kinds += [_gpus, _gpus, _gpus, _fpga]
    if dice.has("pci"):
        kinds += [_nic] * 5
    if dice.has("functions"):
        kinds += [_reconfigurable] * 3
    if dice.has("slices"):
        kinds += [_sliced] * 3
    if not kinds:
        return {}
    cards = dice.several(
        min(max_cards, dice.pick(0, 1, 2, 2, 3, 3, 3, 4, 4, 4)), max_cards, _card, kinds, cell_ids
    )
    placed = [card.on_bus(bus) for bus, card in enumerate(cards, 0x10)]
    devices = [device for card in placed for device in card if not device.pop("unlisted", False)]
    return without_empty(
        devices=devices, link_groups=_link_groups(dice, devices) if dice.has("locality") else None
    )


def _card(dice: Dice, kinds: list[Callable[[Dice], list[Document]]], cell_ids: list[int]) -> Card:
    devices = dice.pick(*kinds)(dice)
    cell = None if not cell_ids or dice.chance(15) else dice.pick(*cell_ids)
    switch = dice.pick("s0", "s0", "s0", "s1", "s1", None) if dice.has("locality") else None
    inherits = switch and devices[0].get("type") == PF["type"] and dice.chance(50)
    for number, device in enumerate(devices):
        device |= without_empty(
            cell=cell,
            pcie_switch=None if number and inherits else switch,
            iommu_group=dice.pick(1, 2) if dice.has("locality", 25) else None,
        )
    return Card(tuple(devices))


def _gpus(dice: Dice) -> list[Document]:
    return [dict(dice.pick(GPU, GPU, BIG_GPU)) for _ in range(dice.number(1, 3))]


def _fpga(dice: Dice) -> list[Document]:
    return [dict(FPGA)]


def _nic(dice: Dice) -> list[Document]:
    physnet = dice.pick(*PHYSNETS[:1] * 6, *PHYSNETS[1:] * 2, None)
    tags = without_empty(physical_network=physnet)
    child_tags = {**tags, "remote_managed": "true"} if dice.chance(10) else tags
    children = [
        {**VF, **without_empty(type="vdpa" if dice.chance(10) else None, tags=child_tags)}
        for _ in range(dice.pick(1, 1, 2, 2, 3))
    ]
    if dice.chance(10):
        return children  # their parent is unknown
    pf = {**PF, **without_empty(tags=tags), "unlisted": dice.chance(15)}
    shared = (
        _regions(dice) if dice.has("functions", 15) else _geometry(dice) if dice.has("slices", 15) else {}
    )
    return [pf | shared, *children]


def _reconfigurable(dice: Dice) -> list[Document]:
    return [{**FPGA, **_regions(dice)}]


def _regions(dice: Dice) -> Document:
    functions = {name: dice.pick(1, 2, 2, 3) for name in (FUNCTIONS[0], *dice.some(FUNCTIONS[1:], 75))}
    regions = dice.pick(1, 2, 2, 3)
    return without_empty(functions=functions, regions=regions, configured=dice.some(functions, 45)[-regions:])


def _sliced(dice: Dice) -> list[Document]:
    geometry = _geometry(dice)
    return [{**GPU, **geometry} for _ in range(dice.pick(1, 1, 2))]


def _geometry(dice: Dice) -> Document:
    keys = without_empty(mixed_slices=False if dice.chance(20) else None)
    if not dice.chance(55):
        return {"slices": dice.pick("A100-80GB", "A100-80GB", "A30-24GB"), **keys}
    slots, profiles = dice.number(2, 7), {}
    for name in (_SLICES[0], *dice.some(_SLICES[1:], 60)):
        size = dice.number(1, min(slots, 3))
        starts = dice.some(range(slots - size + 1), 55) if dice.chance(65) else None
        profiles[name] = without_empty(size=size, starts=starts, max=dice.pick(None, None, None, 1, 2))
    if len(profiles) > 1 and dice.chance(20):
        profiles[_SLICES[0]]["excludes"] = [max(profiles.keys() - {_SLICES[0]})]
    return {"slots": slots, "slices": profiles, **keys}


def _link_groups(dice: Dice, devices: list[Document]) -> list[list[str]]:
    gpus = [device["address"] for device in devices if device["vendor_id"] == GPU["vendor_id"]]
    linkable = [device["address"] for device in devices] if dice.chance(25) else gpus
    groups = {tuple(dice.some(linkable, 65)) for _ in range(dice.pick(0, 1, 2, 2, 3))}
    return sorted(list(group) for group in groups if len(group) > 1)
