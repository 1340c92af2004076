"""Which hosts could swap places in any arrangement of a gang, so that a search need try only one."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence

import numpy as np

from numasched.filters._internal import CeilingFilter
from numasched.fleet._internal import usage_in
from numasched.hardware._internal import Array, usage_key
from numasched.model._internal import hard_scopes
from numasched.scheduler._filtering import filters_reading
from numasched.scheduler._gang.bounds import spread_rules
from numasched.scheduler._gang.kinds import Kind
from numasched.scheduler._gang.members import Draft, group_of, takes_new_room


class HostClasses:
    """Classes of the hosts as they are in a draft, which must not change."""

    def __init__(self, draft: Draft, kinds: Sequence[Kind]) -> None:
        self._draft = draft
        examples = [kind.example for kind in kinds]
        self._by_name = any(
            kind.is_dependent
            or not takes_new_room(kind.example)
            or filters_reading(kind.example, "all", None)
            for kind in kinds
        )
        self._by_counts = any(
            filters_reading(member, "counts")
            or (
                member.request.num_instances > 1
                and any(isinstance(plugin, CeilingFilter) for plugin in member.chain.filters)
            )
            for member in examples
        )
        self._groups = sorted({group for member in examples if (group := group_of(member)) is not None})
        self._sources = {member.move.host for member in examples if member.move}
        self._labels = {
            scope.label for member in examples for scope in hard_scopes(member.request.server_group)
        }
        # If no two members can share a host, it matters only which of them a host can take.
        self._one_each = len(set(map(group_of, examples))) == 1 and all(
            any(limit == 1 for _, limit in spread_rules(member)) for member in examples
        )
        self._numbers: dict[Hashable, int] = {}

    def numbers(self, rows: Array, kinds: Sequence[Kind], settled: Collection[str] = ()) -> Array:
        """Return the class of each of these hosts. They do not differ by the labels that are ``settled``."""
        if self._by_name:
            return rows
        view = self._draft.txn.view
        columns = view.columns
        facts = [
            *[kind.hosts for kind in kinds],
            *[columns.domains(label).numbers for label in sorted(self._labels.difference(settled))],
            *[columns.by_name(view.group_hosts(group, None)) for group in self._groups],
        ]
        numbers = []
        for row, own in zip(
            rows.tolist(), np.array([fact.take(rows) for fact in facts]).T.tolist(), strict=True
        ):
            host = columns.hosts[row]
            usage = usage_in(host)
            key = (
                *own,
                host.name in self._sources and host.name,
                None
                if self._one_each and not view.shared.providers
                else (id(usage.inventory), usage_key(usage)),
                (host.num_instances, host.num_io_ops, host.aggregates) if self._by_counts else None,
            )
            numbers.append(self._numbers.setdefault(key, len(self._numbers)))
        return np.array(numbers, np.intp)
