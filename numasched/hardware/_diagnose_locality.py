"""The numbers behind a refusal over a ``locality:`` key.

Each counts what the host has on all its cells. Where that would be enough, it is the cells that are at
fault, and the reason has no numbers.
"""

from __future__ import annotations

from collections.abc import Sequence

from numasched.hardware import _codes as codes
from numasched.hardware._functions import givers
from numasched.hardware._grammar import agreeing
from numasched.hardware._locality import most_pairs, ports_of, sets_of
from numasched.hardware._problem import Problem
from numasched.hardware._search import Search
from numasched.model import Code, Reason
from numasched.model._internal import bits_of


def shared_pf(search: Search, problem: Problem) -> Reason:
    vfs = [option for option in problem.options if not option & ~search.table.virtual]
    detail = "{found} physical ports have a free VF for the guest, {needed} needed"
    return _counted(codes.SHARED_PF, detail, len(vfs), _most_within(search, vfs, [-1]))


def not_linked(search: Search, problem: Problem) -> Reason:
    detail = "the best link group has {found} free devices for {subject}, {needed} needed"
    for members in sets_of(search.needs.units):
        found = _most_within(search, [problem.options[unit] for unit in members], search.table.link_groups)
        if len(members) > max(found, 1):
            first = search.needs.units[members[0]]
            return _counted(
                codes.NOT_LINKED, detail, len(members), found, f"{first.source} {first.requester}"
            )
    return Reason(codes.NOT_LINKED)


def no_common_switch(search: Search, problem: Problem) -> Reason:
    switches = search.table.switches
    shares = [bits_of(givers(search.usage, request.functions)) for request in search.needs.functions]
    served = [
        _most_within(search, problem.options, [switch]) + sum([bool(own & switch) for own in shares])
        for switch in switches
    ]
    detail = "the best PCIe switch has {found} of the guest's {needed} devices"
    return _counted(
        codes.NO_COMMON_SWITCH, detail, len(problem.options) + len(shares), max(served, default=0)
    )


def not_paired(search: Search, problem: Problem) -> Reason:
    detail = "at most {found} of {needed} ports can each share a PCIe switch with a device of its own"
    return _counted(codes.NOT_PAIRED, detail, len(ports_of(search.needs.units)), most_pairs(search, problem))


def _most_within(search: Search, options: Sequence[int], groups: Sequence[int]) -> int:
    """How many of these units the best of the groups can serve."""
    shortfalls = [search.assigner.shortfall([option & group for option in options]) for group in groups]
    return len(options) - min(shortfalls, default=len(options))


def _counted(code: Code, detail: str, needed: int, found: int, subject: str | None = None) -> Reason:
    if found >= needed:
        return Reason(code)
    return agreeing(Reason(Code(code, code.summary, detail), needed, found, subject))
