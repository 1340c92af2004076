"""Drawing the cells, CPUs, memory and totals of a host's document."""

from __future__ import annotations

from itertools import count

from numasched.testing._cards import Document
from numasched.testing.strategies._dice import Dice, without_empty

PAGE_2M, PAGE_1G = 2048, 1048576
PHYSNETS = ("physnet0", "physnet1")
TRAITS = ("HW_CPU_X86_AVX2", "CUSTOM_SSD")
LICENSE, PMEM = "CUSTOM_LICENSE", "CUSTOM_PMEM_NAMESPACE_SMALL"


def roll_machine(dice: Dice, max_cells: int, max_cores: int) -> Document:
    if dice.has("totals", 5):
        sets = {"cpu_shared_set": [0, 1], "cpu_dedicated_set": [2, 3]} if dice.chance(25) else {}
        return {"vcpus": dice.pick(4, 6, 8), "memory_mb": dice.pick(4096, 2048), **sets, **_totals(dice)}
    varied = dice.has("cpus") or dice.has("l3")
    threads = dice.pick(1, 1, 2, 2, 2, 2, 3, 4, 4, dice.number(5, 8)) if varied else 2
    cells = dice.several(
        2 if max_cells > 1 and dice.has("cells", 70) else 1, max_cells, _cell, threads, max_cores
    )
    sets = _number_cpus(dice, cells)
    _number_cells(dice, cells)
    if dice.has("cpus", 25):
        sets = {"vcpu_pin_set": sets["cpu_dedicated_set"] if dice.chance(50) else []}
    ratios = without_empty(
        cpu_allocation_ratio=dice.pick(None, 1.0, 1.0, 1.5) if dice.has("cpus") else None,
        ram_allocation_ratio=dice.pick(None, None, 1.5, 2.0, 0.75) if dice.has("pages") else None,
    )
    return {
        "cells": cells,
        **without_empty(**sets),
        **ratios,
        **(_totals(dice) if dice.has("totals") else {}),
    }


def _totals(dice: Dice) -> Document:
    return without_empty(
        cpu_allocation_ratio=dice.pick(None, 1.0, 1.5, 1.5, 0.5),
        ram_allocation_ratio=dice.pick(None, None, 1.5, 0.5),
        disk_allocation_ratio=dice.pick(None, None, 2.0),
        reserved_host_cpus=dice.pick(None, None, 1),
        reserved_host_memory_mb=dice.pick(None, 0, 1024),
        reserved_host_disk_mb=dice.pick(None, None, 1, 10240),
        disk_gb=dice.pick(None, 60, 40, 31, 30),
        traits=dice.some(TRAITS, 50),
        resources={name: dice.number(1, 3) for name in dice.some((LICENSE, PMEM), 80)},
    )


def _cell(dice: Dice, threads: int, max_cores: int) -> Document:
    """Draw a cell. Until the CPUs are numbered, ``cores`` holds the name of each thread's CPU set."""
    if dice.has("cells", 5):
        cores = []
    elif dice.has("cpus") or dice.has("l3"):
        least = min(max_cores, dice.pick(1, 2, 3, 3, 4, 4, 5, 5))
        cores = dice.several(least, max_cores, _core, threads)
    else:
        cores = [[use] * threads for use in ("cpu_dedicated_set", "cpu_shared_set") * 2]
    return {
        "cores": cores[:max_cores],
        **_memory(dice),
        **without_empty(
            socket=dice.pick(0, 0, 0, 1, 1, None) if cores else None,
            physnets=dice.some(PHYSNETS, 35) if dice.has("networks") else None,
            tunneled=dice.has("networks", 35) or None,
        ),
    }


def _core(dice: Dice, threads: int) -> list[str]:
    uses = ("cpu_dedicated_set", "cpu_dedicated_set", "cpu_shared_set")
    if threads > 1 and dice.chance(20):
        return [dice.pick(*uses, "neither") for _ in range(dice.number(1, threads))]
    return [dice.pick(*uses)] * threads


def _memory(dice: Dice) -> Document:
    if dice.has("cells", 5):
        return {"memory_mb": 0}
    if not dice.has("pages"):
        return {"memory_mb": dice.pick(4096, 4096, 2048, 1024) if dice.has("cells") else 4096}
    pages = {PAGE_2M: dice.pick(0, 256, 512, 1024, 1024), PAGE_1G: dice.pick(0, 0, 1, 2, 3)}
    pages = {size: number for size, number in pages.items() if number}
    small_mb = dice.pick(2048, 2048, 4096, 1024, 512, 0)
    return without_empty(
        memory_mb=small_mb + sum(size * number for size, number in pages.items()) // 1024,
        hugepages=pages,
        reserved_hugepages=dict.fromkeys(dice.some(pages, 20), 1),
        small_page_kb=64 if dice.chance(10) else None,
    )


def _number_cpus(dice: Dice, cells: list[Document]) -> dict[str, list[int]]:
    """Give each thread its id and each core its L3 group, and return the CPU sets."""
    sparse = dice.has("cpus", 40)
    ids = count(dice.pick(0, 60, 125, 1000), dice.pick(1, 3, 33)) if sparse else count()
    threads = [(core, index) for cell in cells for core in cell["cores"] for index in range(len(core))]
    if dice.has("cpus", 50):
        threads.sort(key=lambda thread: thread[1])
    sets: dict[str, list[int]] = {"cpu_dedicated_set": [], "cpu_shared_set": []}
    for (core, index), cpu in zip(threads, ids, strict=False):
        sets.get(core[index], []).append(cpu)
        core[index] = cpu
    for cell in cells if dice.has("l3") else ():
        groups: dict[int, list[int]] = {}
        for core in cell["cores"]:
            groups.setdefault(dice.pick(0, 0, 1, 1, 2), []).extend(core)
        cell |= without_empty(l3_groups=list(groups.values()))
    return sets


def _number_cells(dice: Dice, cells: list[Document]) -> None:
    ids = count(dice.pick(0, 1, 62), dice.pick(1, 2, 8)) if dice.has("cells", 40) else count()
    for cell, cell_id in zip(cells, ids, strict=False):
        cell["id"] = cell_id
    if dice.has("cells", 30):
        for cell in cells:
            cell["distances"] = {other["id"]: _distance(cell, other) for other in cells}


def _distance(cell: Document, other: Document) -> int:
    return 10 if cell is other else 12 if cell.get("socket") == other.get("socket") else 32
