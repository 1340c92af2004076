"""The ``server_group`` of a request."""

from __future__ import annotations

from typing import Any

from numasched.errors import refuse, refuse_repeats
from numasched.formats._documents.fields import choice, list_of, name, positive, record
from numasched.model import GroupPolicy, GroupScope, ServerGroup
from numasched.model._internal import MAX_SCOPES

_policy = choice(GroupPolicy)


def _new_scope(**fields: Any) -> GroupScope:
    scope = GroupScope(**fields)
    if scope.max_per_domain != 1 and scope.policy is not GroupPolicy.ANTI_AFFINITY:
        problem = f"is a limit of anti-affinity, but the policy is {scope.policy}"
        raise refuse(scope.max_per_domain, problem, "leave it out", "max_per_domain")
    return scope


_scope = record(
    _new_scope,
    {"label": name, "policy": _policy, "max_per_domain": positive},
    *("label", "policy"),
    model=GroupScope,
)
_scope_list = list_of(_scope, MAX_SCOPES, named_by="label")


def _scopes(raw: Any) -> tuple[GroupScope, ...]:
    # A label may have several policies, such as a hard limit and a soft spread below it.
    scopes = _scope_list(raw)
    refuse_repeats([f"{scope.policy} over {scope.label}" for scope in scopes], "this scope is listed twice")
    return scopes


server_group = record(
    ServerGroup, {"name": name, "policy": _policy, "max_server_per_host": positive, "scopes": _scopes}, "name"
)
