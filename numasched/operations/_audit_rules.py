"""What an instance's claims and its real state say together."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from numasched.model import Allocation, Role
from numasched.operations._audit_listing import Life, Listed

#: An allocation, and the name of its host.
Holding = tuple[str, Allocation]


class Verdict(NamedTuple):
    """``remedy`` is None where only a person can tell. ``kept`` is the end of a move that it keeps."""

    kind: str
    problem: str
    remedy: str | None = None
    kept: Allocation | None = None


class HostNames:
    """The fleet's names for hosts. Nova's lists often give a host's full name, and its services the short."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(names)
        self._by_short: dict[str, list[str]] = {}
        for name in self._names:
            self._by_short.setdefault(_short(name), []).append(name)

    def ours(self, listed: str | None) -> str | None:
        if listed is None or listed in self._names:
            return listed
        alike = [
            name
            for name in self._by_short.get(_short(listed), ())
            if listed.lower() in (name.lower(), _short(name)) or name.lower() == _short(listed)
        ]
        return alike[0] if len(alike) == 1 else None


def _short(name: str) -> str:
    return name.lower().partition(".")[0]


def judge(holdings: Sequence[Holding], listed: Listed | None, hosts: HostNames) -> Verdict | None:
    """What is wrong with one instance's claims, if anything is."""
    if listed is None:
        return Verdict("missing", "is not in the list", "release")
    if listed.life is Life.BUSY:
        return None
    if listed.life is Life.DELETED:
        return Verdict("deleted", "is deleted", "release")
    if listed.life is Life.OFFLOADED:
        return Verdict("offloaded", "is shelved and offloaded", "release")
    moving = any(allocation.role for _, allocation in holdings)
    if listed.life is Life.FAILED:
        return _failure(listed, moving)
    where = hosts.ours(listed.host)
    if moving:
        return _abandoned_move(holdings, listed, where)
    if listed.host and all(host != where for host, _ in holdings):
        return Verdict("wrong-host", f"is {listed.state} on {listed.host}, where it has no claim")
    return None


def _failure(listed: Listed, moving: bool) -> Verdict:
    """An instance in error may well be running, unless it never reached a host."""
    if moving:
        return Verdict("failed", "failed during a move, and may run at either end")
    if listed.host:
        return Verdict("failed", f"has failed, but is still on {listed.host} and may run there")
    if not listed.tells_host:
        return Verdict("failed", "has failed, and without --long the list does not say if it is on a host")
    return Verdict("failed", "has failed, and is on no host", "release")


def _abandoned_move(holdings: Sequence[Holding], listed: Listed, where: str | None) -> Verdict:
    ends = [allocation for host, allocation in holdings if host == where]
    if len(ends) > 1 and listed.flavor:  # a resize on one host
        ends = [each for each in ends if each.flavor in (listed.flavor, None)]
        ends = ends if all(each.flavor for each in ends) else []
    if len(ends) != 1:
        doubt = "the list does not say at which end it is"
        if listed.host and all(host != where for host, _ in holdings):
            doubt = f"it is on {listed.host}, which is neither end"
        return Verdict("abandoned-move", f"is {listed.state} with a move still open, and {doubt}")
    arrived = ends[0].role is Role.DESTINATION
    problem = f"is {listed.state} at the {'destination' if arrived else 'source'} of a move still open"
    return Verdict("abandoned-move", problem, "confirm" if arrived else "revert", ends[0])
