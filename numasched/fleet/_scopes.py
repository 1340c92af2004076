"""Finding the server groups whose members are not where their hard scopes want them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from numasched.errors import some_of
from numasched.fleet._host_state import Aggregates
from numasched.fleet._view import FleetView
from numasched.model import Aggregate, GroupPolicy, GroupScope
from numasched.model._internal import HARD_POLICIES

#: A group's instances, each with its hosts. One that is being moved may have two.
Members = Mapping[str, set[str]]


class BrokenScope(NamedTuple):
    group: str
    #: None if the members disagree on the scopes.
    scope: GroupScope | None
    instances: tuple[str, ...]
    hosts: tuple[str, ...]
    problem: str


def scope_of_label(label: str) -> str:
    """Return the scope of a commit that guards what the aggregates say of a label."""
    return f"label {label}"


def relabelled(before: Iterable[Aggregate], changes: Mapping[str, Aggregate | None]) -> dict[str, set[str]]:
    """Return, by host, the labels that change if these aggregates are replaced, or removed by None."""
    old = {aggregate.name: aggregate for aggregate in before}
    touched = [entry for name, new in changes.items() for entry in (old.get(name), new) if entry]
    hosts = {host for aggregate in touched if aggregate.metadata for host in aggregate.hosts}
    was, now = (
        _labels_from(old.values(), hosts),
        _labels_from(filter(None, {**old, **changes}.values()), hosts),
    )
    changed = {host: {label for label, _ in was[host].items() ^ now[host].items()} for host in hosts}
    return {host: labels for host, labels in changed.items() if labels}


def _labels_from(aggregates: Iterable[Aggregate], hosts: set[str]) -> dict[str, Mapping[str, str]]:
    joined: dict[str, list[Aggregate]] = {host: [] for host in hosts}
    for aggregate in aggregates:
        for host in hosts.intersection(aggregate.hosts):
            joined[host].append(aggregate)
    shared = {tuple(map(id, own)): Aggregates(own) for own in joined.values()}
    return {host: shared[tuple(map(id, own))].labels for host, own in joined.items()}


def describe_scopes(scopes: Iterable[GroupScope]) -> str:
    return " and ".join(
        f"{scope.policy} over {scope.label}"
        + (f" with at most {scope.max_per_domain}" if scope.max_per_domain > 1 else "")
        for scope in scopes
    )


def broken_scopes(view: FleetView, group: str) -> Iterator[BrokenScope]:
    """Judge one group. The view must have the aggregates, and the hosts of all its members."""
    stated = view.group_scopes(group)
    members = view.group_members(group) if stated else {}
    for held in [held for instance in members for _, held in view.holdings(instance)]:
        for victim in held.waits_for:  # it is gone before this member starts
            members.pop(victim, None)

    def broken(scope: GroupScope | None, instances: Iterable[str], problem: str) -> BrokenScope:
        named = tuple(sorted(instances))
        hosts = tuple(sorted({host for instance in named for host in members[instance]}))
        return BrokenScope(group, scope, named, hosts, problem)

    if len(set(map(frozenset, stated))) > 1:
        ways = "; ".join(f"{member} has {describe_scopes(scopes)}" for scopes, member in stated.items())
        yield broken(None, members, f"the members of the server group {group} disagree on its scopes: {ways}")
        return
    for scope in next(iter(stated), ()):
        if scope.policy in HARD_POLICIES:
            for instances, problem in _problems(view, group, scope, members):
                yield broken(scope, instances, problem)


def _problems(
    view: FleetView, group: str, scope: GroupScope, members: Members
) -> Iterator[tuple[Iterable[str], str]]:
    label, in_domain, unlabelled = scope.label, dict[str, set[str]](), set[str]()
    for instance, hosts in members.items():
        for host in hosts:
            domain = view.domain(host, label)
            (unlabelled if domain is None else in_domain.setdefault(domain, set())).add(instance)
    if unlabelled:
        yield unlabelled, f"the server group {group} needs the label {label}, which the host lacks"
    if scope.policy is GroupPolicy.ANTI_AFFINITY:
        for domain, instances in sorted(in_domain.items()):
            if len(instances) > scope.max_per_domain:
                runs = f"{label} {domain} runs {len(instances)} of the anti-affinity group {group}"
                yield instances, f"{runs}, where the limit is {scope.max_per_domain}"
        return
    # A group that moves as one is in two domains for a while, but one of them has an end of every member.
    labelled = set[str]().union(*in_domain.values())
    if labelled and labelled not in in_domain.values():
        yield labelled, f"the affinity group {group} is split over {label} {some_of(sorted(in_domain))}"
