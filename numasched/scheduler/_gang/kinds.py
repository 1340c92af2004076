"""Members that no filter can tell apart, with the hosts that could take one of them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from numasched.filters import Filter
from numasched.filters._internal import HintFilter, may_have_scopes
from numasched.hardware._internal import Mask
from numasched.model import GroupPolicy, Operation
from numasched.model._internal import BOOTS
from numasched.plugins._internal import request_fields
from numasched.scheduler._filtering import filters_reading, find_feasible
from numasched.scheduler._gang.members import Draft, group_of, hinted_instances, name_of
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


def with_filters(member: PreparedRequest, keeps: Callable[[Filter], bool]) -> PreparedRequest:
    """Return the request with only some of its filters. The cacheable ones always stay."""
    chain = member.chain
    uncached, per_host = tuple(filter(keeps, chain.uncached)), tuple(filter(keeps, chain.per_host))
    return member._replace(chain=chain._replace(uncached=uncached, per_host=per_host))


def keeps_host_policy(member: PreparedRequest, policy: GroupPolicy) -> bool:
    """Tell whether the member is held to this policy of its group. A forced boot is not."""
    request = member.request
    skips = (request.force_hosts and request.operation in BOOTS) or request.operation is Operation.REBUILD
    return request.server_group is not None and request.server_group.policy is policy and not skips


def kinds_of(draft: Draft, members: Sequence[PreparedRequest]) -> list[Kind]:
    """Sort the members into kinds. The list ends early, at a kind that has no host."""
    names = set(map(name_of, members))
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
    return id(member.request_class), *fields, move, batch, name_of(member) in named and name_of(member)


def _dependent_filters(member: PreparedRequest, names: set[str], loose: set[str | None]) -> list[Filter]:
    """Return the filters that could pass a host only after another member is placed."""
    found = [f for f in filters_reading(member, None) if may_have_scopes(f) and f.scopes(member.request)]
    if not names.isdisjoint(hinted_instances(member)):
        found += [f for f in member.chain.filters if isinstance(f, HintFilter)]
    if keeps_host_policy(member, GroupPolicy.AFFINITY) and group_of(member) in loose:
        found += filters_reading(member, "group")
    return found


def _hosts_for(draft: Draft, member: PreparedRequest, left_out: Sequence[Filter]) -> Mask:
    member = draft.refresh(member)
    if left_out:
        member = with_filters(member, lambda plugin: plugin not in left_out)
    view = draft.txn.view
    hosts = np.zeros(len(view.columns), np.bool_)
    hosts[find_feasible(member, view).rows] = True
    return hosts
