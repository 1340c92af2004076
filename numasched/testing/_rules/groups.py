"""The hard scopes of server groups, judged over a whole fleet."""

from __future__ import annotations

from numasched.model import Fleet, GroupScope, Host
from numasched.testing._rules.case import BrokenRule, Violations


def label_of(fleet: Fleet, host: Host, label: str) -> str | None:
    if label in host.labels:
        return host.labels[label]
    texts = [
        entry.metadata[label]
        for entry in fleet.aggregates
        if host.name in entry.hosts and label in entry.metadata
    ]
    values = {value.strip() for text in texts for value in text.split(",")}
    return (values.pop() or None) if len(values) == 1 else None


def scope_violations(fleet: Fleet) -> Violations:
    members: dict[str, dict[str, list[Host]]] = {}
    stated: dict[str, set[frozenset[GroupScope]]] = {}
    for host in fleet.hosts:
        for held in host.allocations:
            if held.server_group is not None:
                members.setdefault(held.server_group, {}).setdefault(held.instance, []).append(host)
                group = held.request.server_group if held.request else None
                if group is not None and group.scopes:
                    stated.setdefault(held.server_group, set()).add(frozenset(group.scopes))
    for name, variants in sorted(stated.items()):
        if len(variants) > 1:
            yield BrokenRule("scopes-disagree", f"the members of {name} have different scopes")
            continue
        for scope in sorted(variants.pop(), key=repr):
            domains = {
                instance: {label_of(fleet, host, scope.label) for host in hosts}
                for instance, hosts in members[name].items()
            }
            if scope.policy in ("affinity", "anti-affinity"):
                yield from _violations(name, scope, domains)


def _violations(group: str, scope: GroupScope, domains: dict[str, set[str | None]]) -> Violations:
    """``domains`` has those of each member. One that is being moved counts at both ends."""
    for instance, own in domains.items():
        if None in own:
            yield BrokenRule("no-label", f"{instance} of {group} is on a host without a {scope.label}")
    known = [own - {None} for own in domains.values() if own != {None}]
    if scope.policy == "affinity":
        if known and not set.intersection(*known):
            yield BrokenRule("scope-affinity", f"no {scope.label} has every member of {group}")
        return
    for domain in sorted(set().union(*known), key=str):
        if (count := sum(domain in own for own in known)) > scope.max_per_domain:
            yield BrokenRule("scope-anti-affinity", f"{scope.label} {domain} has {count} members of {group}")
