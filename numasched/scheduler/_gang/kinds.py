"""Members that no filter can tell apart, with the hosts that could take one of them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from numasched.filters import Filter
from numasched.filters._internal import HintFilter, may_have_scopes
from numasched.hardware._internal import Mask
from numasched.model import GroupPolicy
from numasched.plugins._internal import request_fields
from numasched.scheduler._filtering import feasible_mask, filters_reading
from numasched.scheduler._gang.members import Draft, group_of, hinted_instances, keeps_host_policy
from numasched.scheduler._prepared import PreparedRequest

# The request's class stands for the ports, less their ids.
_OWN_FIELDS = ("instance", "instances", "request_id", "ports")


class Kind(NamedTuple):
    members: list[PreparedRequest]
    #: The hosts that could take one of them. Placing other members first adds none.
    hosts: Mask
    #: Whether placing another member could open a host to it, so that the order of placing matters.
    is_dependent: bool

    @property
    def example(self) -> PreparedRequest:
        return self.members[0]


def kinds_of(draft: Draft, members: Sequence[PreparedRequest]) -> list[Kind]:
    """Sort the members into kinds. The list ends early, at a kind that has no host."""
    names = {member.instance for member in members}
    named = names.intersection([name for member in members for name in hinted_instances(member)])
    # A member that may go anywhere gives the rest of its affinity group another host to join.
    loose = {group_of(member) for member in members if not keeps_host_policy(member, GroupPolicy.AFFINITY)}
    kinds: dict[Hashable, Kind] = {}
    undeclared: dict[Hashable, bool] = {}
    for member in members:
        key = _key(member, named)
        if key not in undeclared:
            undeclared[key] = bool(filters_reading(member, None))
        if key not in kinds:
            left_out = _dependent_filters(member, names, loose)
            hosts = _hosts_for(draft, member, left_out)
            if undeclared[key]:  # such a filter may read the name of the instance
                key = key, np.packbits(hosts).tobytes()
            if not kinds.setdefault(key, Kind([], hosts, bool(left_out))).hosts.any():
                return [Kind([member], hosts, bool(left_out))]
        kinds[key].members.append(member)
    return list(kinds.values())


def _key(member: PreparedRequest, named: set[str]) -> Hashable:
    fields = [value for name, value in request_fields(member.request).items() if name not in _OWN_FIELDS]
    move = member.move and (member.move.host, member.move.needs)
    batch = id(member.given) if member.request.num_instances > 1 else None
    return id(member.request_class), *fields, move, batch, member.instance in named and member.instance


def _dependent_filters(member: PreparedRequest, names: set[str], loose: set[str | None]) -> list[Filter]:
    """Return the filters that could pass a host only after another member is placed."""
    found = [
        plugin
        for plugin in filters_reading(member, None)
        if may_have_scopes(plugin) and plugin.scopes(member.request)
    ]
    if not names.isdisjoint(hinted_instances(member)):
        found += [plugin for plugin in member.chain.filters if isinstance(plugin, HintFilter)]
    if keeps_host_policy(member, GroupPolicy.AFFINITY) and group_of(member) in loose:
        found += filters_reading(member, "group")
    return found


def _hosts_for(draft: Draft, member: PreparedRequest, left_out: Sequence[Filter]) -> Mask:
    member = draft.refresh(member).with_filters(lambda plugin: plugin not in left_out)
    return feasible_mask(member, draft.txn.view)
