"""Which scopes a request is under. They are its group's, so all members must have the same."""

from __future__ import annotations

import attrs

from numasched.errors import InvalidRequest
from numasched.fleet._internal import FleetView, describe_scopes
from numasched.model import GroupScope, Request, ServerGroup
from numasched.model._internal import BOOTS, unknown_label


def completed_group(given: ServerGroup, known: ServerGroup) -> ServerGroup:
    """Fill in the policy and the scopes that the given group leaves out."""
    return attrs.evolve(
        given if given.policy else known, name=given.name, scopes=given.scopes or known.scopes
    )


def with_group_scopes(
    group: ServerGroup, request: Request, instance: str | None, view: FleetView
) -> ServerGroup:
    """Fill in the scopes if they are left out. Raises `InvalidRequest` if another member has other ones."""
    if not view.has_scopes(group.name):
        return group
    holdings = view.holdings(instance) if instance else []
    stored = holdings[-1][1].request if holdings else None
    own = stored.server_group if stored else None
    own_scopes = own.scopes if own and own.name == group.name else ()
    if holdings and request.operation in BOOTS:  # a repeat, which is compared with the claim that it made
        return group if group.scopes else attrs.evolve(group, scopes=own_scopes)
    others = view.group_scopes(group.name, excluding=instance)
    scopes = group.scopes or own_scopes or next(iter(others), ())
    differing = [other for other in others if other != scopes and set(other) != set(scopes)]
    # Members that were imported with different scopes can come to agree, one move at a time.
    joins_the_others = own_scopes and set(own_scopes) != set(scopes) and len(differing) < len(others)
    if differing and not joins_the_others:
        raise _disagreement(group.name, scopes, differing[0], others[differing[0]])
    return group if scopes is group.scopes else attrs.evolve(group, scopes=scopes)


def check_same_scopes(group: ServerGroup, others: tuple[GroupScope, ...], member: str) -> None:
    """Raise `InvalidRequest` unless the group has the scopes that another member has."""
    if set(group.scopes) != set(others):
        raise _disagreement(group.name, group.scopes, others, member)


def _disagreement(
    group: str, scopes: tuple[GroupScope, ...], others: tuple[GroupScope, ...], member: str
) -> InvalidRequest:
    return InvalidRequest(
        f"the members of the server group {group} disagree on its scopes: "
        f"{member} has {describe_scopes(others)}, not {describe_scopes(scopes)}",
        key="server_group.scopes",
        hint="give every member the same scopes",
    )


def check_labels(group: ServerGroup, view: FleetView) -> None:
    """Raise `InvalidRequest` if a scope is over a label that no host has. The view must be a whole fleet."""
    columns = view.columns
    for scope in group.scopes:
        if not columns.domains(scope.label).labelled.any():
            known = {name for host in columns.hosts for name in host.all_labels}
            raise unknown_label(scope.label, known, "server_group.scopes")
