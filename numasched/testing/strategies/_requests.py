"""The strategy for requests: their cells, CPUs, memory and totals."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import attrs
from hypothesis import strategies as st

from numasched.conf import Config, load_config
from numasched.model import CpuSet, Fleet, Host
from numasched.plugins import RequestContext
from numasched.testing._builders import make_request
from numasched.testing._cards import CONFIG, DEVICE_PROFILES
from numasched.testing.strategies._device_requests import ask_for_devices, host_with_everything
from numasched.testing.strategies._dice import (
    FEATURES,
    Dice,
    RequestDraft,
    check_at_least,
    known_features,
    rolled,
)
from numasched.testing.strategies._machines import LICENSE, PHYSNETS, PMEM, TRAITS
from numasched.testing.strategies._providers import ask_for_providers
from numasched.testing.strategies._random_guests import held_cpus, pinnable


def requests(
    host: Host | None = None,
    *,
    features: Iterable[str] = FEATURES,
    max_cells: int = 3,
    max_devices: int = 4,
) -> st.SearchStrategy[RequestContext]:
    """Draw valid requests to boot one small guest, each with a few of the features.

    Given a ``host`` from `hosts` or the builders, they ask for no more cells than it has, and for its
    kinds of device and page. Many more of them then fit it, or only just fail to. ``max_devices`` limits
    the SR-IOV ports, units of aliases and profiles; a profile stands for one device or two.
    """
    check_at_least(1, max_cells=max_cells)
    check_at_least(0, max_devices=max_devices)
    if host is None:  # use fewer features: an unrelated host seldom has all that a request asks for
        return rolled(
            known_features(features), roll_request, host_with_everything(), max_cells, max_devices, 1.5
        )
    return rolled(known_features(features), roll_request, host, max_cells, max_devices)


def roll_request(
    dice: Dice, host: Host, max_cells: int, max_devices: int, at_once: float = 3
) -> RequestContext:
    allowed, dice = dice.features, dice.narrowed(to=at_once)
    draft = RequestDraft(dice)
    policy = _cpu_policy(dice, host)
    most = min(max_cells, max(1, len(host.cells))) if dice.has("cells") else 1
    cell_sizes = dice.several(1, most, _cell_size, host)
    if len(cell_sizes) > 1 and dice.chance(40):
        cell_sizes = [cell_sizes[0]] * len(cell_sizes)
    if policy == "mixed" and len(cell_sizes) == 1:
        cell_sizes = [attrs.evolve(cell_sizes[0], vcpus=max(2, cell_sizes[0].vcpus))]
    vcpus = sum(cell_size.vcpus for cell_size in cell_sizes)

    _ask_for_cells(draft, cell_sizes, policy)
    if policy:
        _ask_for_cpus(draft, policy, vcpus, host)
    if dice.has("pages", 80):
        _ask_for_pages(draft, host)
    if dice.has("networks"):
        draft.ports += dice.several(1, 2, _plain_port)
    flavor = _ask_for_totals(draft) if dice.has("totals") else {}
    ask_for_devices(draft, host, allowed, max_devices)
    if host.providers and dice.has("providers"):
        ask_for_providers(draft, host)
    memory_mb = sum(cell_size.memory_mb for cell_size in cell_sizes)
    keys = {"image_properties": draft.image, "ports": draft.ports, **flavor}
    fleet = Fleet(device_profiles=DEVICE_PROFILES)
    return make_request(vcpus, memory_mb, draft.specs, fleet=fleet, conf=_conf(), **keys)


@functools.cache
def _conf() -> Config:
    return load_config(CONFIG)


@attrs.frozen
class _CellSize:
    """The size of a guest cell."""

    vcpus: int
    memory_mb: int


def _cell_size(dice: Dice, host: Host) -> _CellSize:
    vcpus = dice.pick(1, 1, 1, 2, 2, 2, 3, 4) if dice.has("cpus") or dice.has("l3") else dice.pick(1, 1, 2)
    if host.cells and (dice.has("l3", 70) or dice.has("cpus", 30)):
        vcpus = _nearly_all_cpus(dice, host) or vcpus
    much_memory = dice.has("pages") or dice.has("totals") or dice.has("cells")
    return _CellSize(vcpus, dice.pick(512, 512, 1024, 1024, 1024, 2048, 511) if much_memory else 512)


def _nearly_all_cpus(dice: Dice, host: Host) -> int:
    """Return about as many CPUs as one cell has left to pin, or as its largest L3 group has."""
    cell = dice.pick(*host.cells)
    cpus = pinnable(host, cell)
    room = len(cpus - held_cpus(host))
    if cell.l3_groups and dice.has("l3"):
        room = min(room, max(len(cpus & group) for group in cell.l3_groups) + dice.pick(0, 0, 0, 2))
    return room and max(1, room + dice.pick(0, 0, 0, -1, -1, 1))


def _cpu_policy(dice: Dice, host: Host) -> str | None:
    mixed = "mixed" if dice.has("cpus", 25 if host.legacy else 100) else "dedicated"
    if dice.has("l3"):
        return dice.pick("dedicated", "dedicated", "dedicated", mixed)
    if dice.has("cpus"):
        return dice.pick(None, "shared", "dedicated", "dedicated", "dedicated", mixed, mixed)
    return dice.pick(None, "dedicated")


def _ask_for_cells(draft: RequestDraft, cell_sizes: list[_CellSize], policy: str | None) -> None:
    if policy in ("dedicated", "mixed"):
        draft.cells = 1
    if len(cell_sizes) > 1 or draft.dice.chance(20 if draft.cells else 55):
        draft.cells = len(cell_sizes)
    else:
        return
    layout: dict[str, object] = {"numa_nodes": len(cell_sizes)}
    if len(set(cell_sizes)) > 1:
        first = 0
        for number, cell_size in enumerate(cell_sizes):
            layout[f"numa_cpus.{number}"] = CpuSet(range(first, first + cell_size.vcpus))
            layout[f"numa_mem.{number}"] = cell_size.memory_mb
            first += cell_size.vcpus
    draft.ask(**layout)


def _ask_for_cpus(draft: RequestDraft, policy: str, vcpus: int, host: Host) -> None:
    dice = draft.dice
    if policy == "shared":
        draft.ask(cpu_policy=policy)
        return
    emulator = dice.pick(None, None, None, "isolate", "isolate", "share") if dice.has("cpus") else None
    if emulator:
        draft.specs["hw:emulator_threads_policy"] = emulator
    if dice.has("l3", 80):
        draft.specs["locality:l3"] = "required"
    if policy == "dedicated" and dice.has("cpus", 5 if host.legacy else 15):
        draft.specs["resources:PCPU"] = str(vcpus + (emulator == "isolate"))
    else:
        draft.ask(cpu_policy=policy)
    if policy == "mixed":
        pinned = CpuSet(dice.some(range(vcpus), 50)[: vcpus - 1] or [0])
        realtime = {"hw:cpu_realtime": "yes", "hw:cpu_realtime_mask": str(pinned)}
        draft.specs |= realtime if dice.chance(20) else {"hw:cpu_dedicated_mask": str(pinned)}
    if dice.has("cpus", 65):
        _ask_for_threads(draft, host)


def _ask_for_threads(draft: RequestDraft, host: Host) -> None:
    smt = any(len(core) > 1 for cell in host.cells for core in cell.cores)
    possible = ["require"] * smt + ["isolate"] * (host.legacy or not smt)
    policy = draft.dice.pick("prefer", "require", "isolate", *possible * (6 // len(possible)))
    if policy != "prefer" and draft.dice.chance(15):
        draft.specs["trait:HW_CPU_HYPERTHREADING"] = "required" if policy == "require" else "forbidden"
    else:
        draft.ask(cpu_thread_policy=policy)


def _ask_for_pages(draft: RequestDraft, host: Host) -> None:
    sizes = sorted({size for cell in host.cells for size in (cell.small_page_kb, *cell.hugepages)})
    size = draft.dice.pick("small", "large", "large", "any", "any", *map(str, sizes))
    draft.cells = draft.cells or 1
    if draft.dice.chance(15):  # an image may only narrow the flavor's choice
        draft.specs["hw:mem_page_size"], draft.image["hw_mem_page_size"] = "any", size
    else:
        draft.specs["hw:mem_page_size"] = size


def _plain_port(dice: Dice) -> dict[str, Any]:
    return {"tunneled": True} if dice.chance(30) else {"physnet": dice.pick(*PHYSNETS)}


def _ask_for_totals(draft: RequestDraft) -> dict[str, Any]:
    dice = draft.dice
    for trait in dice.some(TRAITS, 15):
        draft.specs[f"trait:{trait}"] = dice.pick("required", "forbidden")
    if dice.chance(25):
        draft.specs[f"resources:{LICENSE}"] = str(dice.number(1, 2))
    if dice.chance(10):
        draft.specs[f"resources:{dice.pick('DISK_GB', 'MEMORY_MB')}"] = str(dice.pick(0, 30))
    if dice.chance(10):
        draft.specs["hw:pmem"] = PMEM.rpartition("_")[2]
        draft.cells = draft.cells or 1
    disks = {"root_gb": dice.pick(0, 10, 20), "ephemeral_gb": dice.pick(0, 0, 10), "swap": dice.pick(0, 0, 1)}
    return {**disks, "boot_from_volume": dice.has("providers", 25)}
