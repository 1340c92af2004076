"""Who must program a function: the guest that first asked for it, and after that guest its sharers."""

from __future__ import annotations

from collections.abc import Container, Iterable

import attrs

from numasched.model import Allocation, Reconfiguration


def shares_on(allocation: Allocation, address: str) -> list[str]:
    return [held.function for held in allocation.devices if held.address == address and held.function]


def inheriting(allocation: Allocation, undone: Reconfiguration, needed: Container[str]) -> Allocation | None:
    """The allocation that programs its part of what another left undone, if it has a part in that."""
    program = [function for function in shares_on(allocation, undone.address) if function in undone.program]
    if not program:
        return None
    replaces = [function for function in undone.replaces if function not in needed]
    others = []
    for own in allocation.reconfigurations:
        if own.address == undone.address:
            program += own.program
            replaces += own.replaces
        else:
            others.append(own)
    change = Reconfiguration(undone.address, tuple(dict.fromkeys(program)), tuple(dict.fromkeys(replaces)))
    return attrs.evolve(allocation, reconfigurations=(*others, change))


def heirs_of(leaving: Allocation, staying: Iterable[Allocation]) -> list[tuple[Allocation, Allocation]]:
    """Those who take over what a guest was to program and never reported, each before and after."""
    before = list(staying)
    after = list(before)
    for undone in leaving.reconfigurations:
        needed = {function for each in before for function in shares_on(each, undone.address)}
        after = [inheriting(each, undone, needed) or each for each in after]
    return [(old, new) for old, new in zip(before, after, strict=True) if new is not old]


def programmed(allocation: Allocation, address: str, held: Container[str]) -> Allocation:
    """The allocation without its order for a device that now holds all of it."""
    left = [
        change
        for change in allocation.reconfigurations
        if change.address != address or not all(function in held for function in change.program)
    ]
    return attrs.evolve(allocation, reconfigurations=tuple(left))
