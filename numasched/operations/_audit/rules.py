"""Comparing one instance's claims with its real state."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from numasched.fleet._internal import Holding
from numasched.model import Allocation, Role
from numasched.operations._audit.listing import ListedInstance, Phase


class ClaimProblem(NamedTuple):
    """``remedy`` is None if an operator must decide. ``kept`` is the end of a move that the remedy keeps."""

    kind: str
    problem: str
    remedy: str | None = None
    kept: Allocation | None = None


class HostNames:
    """Maps listed host names to the fleet's. Nova's lists often have full names, and its services short."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(names)
        self._by_short: dict[str, list[str]] = {}
        for name in self._names:
            self._by_short.setdefault(_short(name), []).append(name)

    def resolve(self, listed: str | None) -> str | None:
        if listed is None or listed in self._names:
            return listed
        similar = [
            name
            for name in self._by_short.get(_short(listed), ())
            if listed.lower() in (name.lower(), _short(name)) or name.lower() == _short(listed)
        ]
        return similar[0] if len(similar) == 1 else None


def _short(name: str) -> str:
    return name.lower().partition(".")[0]


def find_problem(
    holdings: Sequence[Holding], listed: ListedInstance | None, hosts: HostNames
) -> ClaimProblem | None:
    """Return what is wrong with one instance's claims, or None."""
    if listed is None:
        return ClaimProblem("missing", "is not in the list", "release")
    if listed.phase is Phase.BUSY:
        return None
    if listed.phase is Phase.DELETED:
        return ClaimProblem("deleted", "is deleted", "release")
    if listed.phase is Phase.OFFLOADED:
        return ClaimProblem("offloaded", "is shelved and offloaded", "release")
    moving = any(allocation.role for _, allocation in holdings)
    if listed.phase is Phase.FAILED:
        return _failure(listed, moving)
    where = hosts.resolve(listed.host)
    if moving:
        return _abandoned_move(holdings, listed, where)
    if listed.host and all(host != where for host, _ in holdings):
        return ClaimProblem("wrong-host", f"is {listed.state} on {listed.host}, where it has no claim")
    return None


def _failure(listed: ListedInstance, moving: bool) -> ClaimProblem:
    """Judge an instance in the error state. It may still be running, unless it never reached a host."""
    if moving:
        return ClaimProblem("failed", "failed during a move, and may run at either end")
    if listed.host:
        return ClaimProblem("failed", f"has failed, but is still on {listed.host} and may run there")
    if not listed.has_host_column:
        return ClaimProblem(
            "failed", "has failed, and without --long the list does not say if it is on a host"
        )
    return ClaimProblem("failed", "has failed, and is on no host", "release")


def _abandoned_move(holdings: Sequence[Holding], listed: ListedInstance, where: str | None) -> ClaimProblem:
    ends = [allocation for host, allocation in holdings if host == where]
    if len(ends) > 1 and listed.flavor:  # a resize on one host
        ends = [end for end in ends if end.flavor in (listed.flavor, None)]
        ends = ends if all(end.flavor for end in ends) else []
    if len(ends) != 1:
        unclear = "the list does not say at which end it is"
        if listed.host and all(host != where for host, _ in holdings):
            unclear = f"it is on {listed.host}, which is neither end"
        return ClaimProblem("abandoned-move", f"is {listed.state} with a move still open, and {unclear}")
    arrived = ends[0].role is Role.DESTINATION
    problem = f"is {listed.state} at the {'destination' if arrived else 'source'} of a move still open"
    return ClaimProblem("abandoned-move", problem, "confirm" if arrived else "revert", ends[0])
