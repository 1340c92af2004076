"""The joint question on one host, its answer, and the budget for finding it."""

from __future__ import annotations

from typing import NamedTuple

from numasched.model import NumaPolicy


class Problem(NamedTuple):
    """What is still open. Every step of the search narrows a copy."""

    edges: tuple[int, ...]  # for each guest cell, the host cells that it may sit on
    networks: tuple[int, ...]  # sets of host cells; the guest needs a cell of each
    options: tuple[int, ...]  # for each unit, the devices that it may take
    policies: tuple[NumaPolicy, ...]  # for each unit
    function_devices: tuple[int, ...] = ()  # chosen so far, for each function request
    pairs: tuple[tuple[int, int], ...] = ()  # chosen so far, for each port: its switch and its partner


class Placement(NamedTuple):
    seats: list[int]  # for each guest cell, a host cell's index
    picks: list[int]  # for each unit, a device's bit
    function_devices: tuple[int, ...] = ()  # for each function request, a device's index


class BudgetSpent(Exception):
    """The search ran out of steps, so it proved nothing."""


class Budget:
    __slots__ = ("left",)

    def __init__(self, steps: int) -> None:
        self.left = steps

    def spend(self, steps: int) -> None:
        self.left -= steps
        if self.left < 0:
            raise BudgetSpent
