"""Moves of an affinity group's members, which are claimed in one commit because none can go first."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from numasched.errors import InvalidRequest, NoValidHost
from numasched.model import Request
from numasched.planning._plan import Move, Relocation, fingerprint_of, hosts_digest
from numasched.scheduler._internal import DryRun

S = TypeVar("S", bound=Relocation)


class MemberMove(NamedTuple):
    #: The member's move by each operation that it allows, the gentlest first.
    requests: Sequence[Request]
    source: str
    destination: str


def in_commits(steps: Iterable[S]) -> Iterator[list[S]]:
    """Divide a plan's steps into those that are claimed together. Most are claimed alone."""
    commit: list[S] = []
    for step in steps:
        joins = commit and step.group is not None and step.group == commit[0].group
        if commit and not (joins and all(other.instance != step.instance for other in commit)):
            yield commit
            commit = []
        commit.append(step)
    if commit:
        yield commit


def make_group_move(run: DryRun, group: str, members: Sequence[MemberMove]) -> list[Move] | None:
    """Make the moves in a dry run, each by its gentlest operation, or return None if they are refused."""
    requests = [member.requests[0] for member in members]
    hosts = {
        request.instance or "": member.destination for request, member in zip(requests, members, strict=True)
    }

    def claimed(requests: Sequence[Request]) -> DryRun | None:
        with contextlib.suppress(InvalidRequest, NoValidHost):
            fork = run.fork()
            fork.schedule_all(requests, hosts=hosts)
            return fork
        return None

    after = claimed(requests)
    if after is None:
        requests = [member.requests[-1] for member in members]
        if all(len(member.requests) == 1 for member in members) or (after := claimed(requests)) is None:
            return None
        # Each member then takes a gentler operation, if the group still fits with it.
        for index, member in enumerate(members):
            for gentler in member.requests[:-1]:
                if fork := claimed([*requests[:index], gentler, *requests[index + 1 :]]):
                    requests[index], after = gentler, fork
                    break
    run.txn.adopt(after.txn)
    return [
        _confirmed(run, group, request, member) for request, member in zip(requests, members, strict=True)
    ]


def _confirmed(run: DryRun, group: str, request: Request, member: MemberMove) -> Move:
    instance, (_, source, destination) = request.instance or "", member
    before = hosts_digest(run.txn.host(source), run.txn.host(destination), group)
    run.confirm(instance)
    fingerprint = fingerprint_of(before, run.txn.holdings(instance)[0][1])
    return Move(instance, source, destination, request.operation, fingerprint, group=group)
