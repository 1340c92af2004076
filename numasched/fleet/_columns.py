"""Facts about every host as numpy arrays. Each is made on first use, and then updated row by row."""

from __future__ import annotations

import copy
import itertools
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from numasched.fleet._domains import Domains
from numasched.fleet._host_state import HostState, usage_in
from numasched.hardware._internal import Array, FleetArrays, with_row, without_row

# Requests choose some facts, such as a resource class, and every claim updates all of them.
_MAX_FACTS = 64

# Versions come from one counter, so that no two fleets ever have the same.
_versions = itertools.count(1)


class _Column:
    """One value for each host."""

    __slots__ = ("arguments", "fact", "is_uniform", "read_only", "values")

    def __init__(
        self, hosts: Sequence[HostState], fact: Callable[..., Any], arguments: tuple[Any, ...], dtype: Any
    ) -> None:
        self.fact, self.arguments = fact, arguments
        facts = [fact(host, *arguments) for host in hosts]
        # An array of text has a fixed width, and would silently cut a longer value short.
        is_text = np.dtype(dtype).kind in "OSU"
        self._keep(np.fromiter(facts, object, len(facts)) if is_text else np.array(facts, dtype))

    def _keep(self, values: Array) -> None:
        self.values = values
        #: Whether all values are equal, or None if that is not known.
        self.is_uniform: bool | None = None
        self.read_only = values.view()
        self.read_only.flags.writeable = False

    def insert(self, row: int) -> None:
        self._keep(with_row(self.values, row))

    def delete(self, row: int) -> None:
        self._keep(without_row(self.values, row))


class Groups:
    """The hosts, grouped by equal values of a fact."""

    def __init__(self, hosts: Sequence[HostState], fact: Callable[[HostState], Hashable]) -> None:
        self._fact = fact
        self._numbers: dict[Hashable, int] = {}
        #: One host of each group. The list only grows; renumbering the groups makes a new list.
        self._examples: list[HostState] = []
        self._group_of = np.fromiter(map(self._number, hosts), np.intp, len(hosts))
        self._max_groups = 2 * len(self._examples) + _MAX_FACTS
        #: The coarser groupings that `merged` has made of the examples.
        self._merged: dict[Hashable, Groups] = {}

    def map(self, judge: Callable[[HostState], Any], dtype: type[Any] = np.bool_) -> Array:
        """Return an array over all hosts, from calling ``judge`` on just one host of each group."""
        return GroupValues(dtype).update(self, judge).take(self._group_of)

    def _number(self, host: HostState) -> int:
        number = self._numbers.setdefault(self._fact(host), len(self._examples))
        if number == len(self._examples):
            self._examples.append(host)
        return number

    def _set(self, row: int, host: HostState) -> bool:
        """Return whether the host has changed its group."""
        number = self._number(host)
        if number == self._group_of.item(row):
            return False
        self._group_of[row] = number
        if len(self._examples) > self._max_groups:
            self._drop_empty()
        return True

    def _drop_empty(self) -> bool:
        """Forget the groups that have no hosts. Return whether there were any."""
        occupied = np.bincount(self._group_of, minlength=len(self._examples)) > 0
        self._max_groups = 2 * int(occupied.sum()) + _MAX_FACTS
        if occupied.all():
            return False
        self._group_of = (occupied.cumsum() - 1).take(self._group_of)
        self._numbers = dict(zip(itertools.compress(self._numbers, occupied), itertools.count()))
        self._examples = list(itertools.compress(self._examples, occupied))
        self._merged = {}
        return True


class GroupValues:
    """Remembers a function's value for each group of hosts, so that only new groups need a call."""

    __slots__ = ("_examples", "_values")

    def __init__(self, dtype: type[Any] = np.bool_) -> None:
        self._examples: list[HostState] | None = None
        self._values = np.zeros(0, dtype)

    def update(self, groups: Groups, judge: Callable[[HostState], Any]) -> Array:
        """Return the values, by group number."""
        examples = groups._examples
        known = self._values if examples is self._examples else self._values[:0]
        if len(known) < len(examples):
            try:
                new = np.array([judge(host) for host in examples[len(known) :]], known.dtype)
            except Exception:
                if not groups._drop_empty():  # the function may have failed on a group that is now empty
                    raise
                return self.update(groups, judge)
            known = np.concatenate((known, new)) if len(known) else new
        self._examples, self._values = examples, known
        return known


class _Facts:
    """The columns and groups that are kept, by the function and arguments that made them."""

    def __init__(self) -> None:
        self.columns: dict[object, _Column] = {}
        self.groups: dict[object, Groups] = {}
        #: Changes whenever a host changes any of its groups.
        self.version = next(_versions)

    def make_room(self) -> None:
        if len(self.columns) + len(self.groups) >= _MAX_FACTS:
            self._clear()

    def _clear(self) -> None:
        self.columns, self.groups, self.version = {}, {}, next(_versions)

    def set(self, row: int, host: HostState) -> None:
        try:
            for column in self.columns.values():
                value = column.fact(host, *column.arguments)
                if column.is_uniform is not None and value != column.values.item(row):
                    column.is_uniform = None
                column.values[row] = value
            for groups in self.groups.values():
                if groups._set(row, host):
                    self.version = next(_versions)
        except Exception:
            # A plugin's fact failed. Making it afresh raises again, in a call that can name the plugin.
            self._clear()

    def insert(self, row: int, host: HostState) -> None:
        for column in self.columns.values():
            column.insert(row)
        for groups in self.groups.values():
            groups._group_of = with_row(groups._group_of, row)
        self.version = next(_versions)
        self.set(row, host)

    def delete(self, row: int) -> None:
        for column in self.columns.values():
            column.delete(row)
        for groups in self.groups.values():
            groups._group_of = without_row(groups._group_of, row)
        self.version = next(_versions)


class Columns:
    """The whole fleet for array plugins. Every array has one entry for each of ``hosts``, and is read-only.

    An array is good for the current call only: the next claim changes it in place.
    """

    def __init__(self, hosts: Iterable[HostState]) -> None:
        self._hosts = list(hosts)
        self._names = tuple([host.name for host in self._hosts])
        self._rows: dict[str, int] | None = {name: row for row, name in enumerate(self._names)}
        self._live, self._fixed = _Facts(), _Facts()
        self._inventory_version = next(_versions)
        self._derived: dict[Hashable, tuple[int, Array]] = {}  # each with the version of the fixed groups
        self._hardware = FleetArrays([usage_in(host) for host in self._hosts])

    @property
    def hosts(self) -> Sequence[HostState]:
        """The hosts, in the order of their names."""
        return self._hosts

    def __len__(self) -> int:
        return len(self._hosts)

    def column(
        self,
        fact: Callable[..., Any],
        *arguments: Hashable,
        dtype: type[Any] = np.float64,
        fixed: bool = False,
    ) -> Array:
        """Return ``fact(host, *arguments)`` for every host, as floats unless ``dtype`` says otherwise.

        The array is cached under the function and its arguments, so pass a function or a method, not a new
        lambda each time. ``fixed`` promises that the fact reads no allocations, which makes claims cheaper.
        """
        facts, key = self._fixed if fixed else self._live, (fact, arguments, dtype)
        column = facts.columns.get(key)
        if column is None:
            facts.make_room()
            column = facts.columns[key] = _Column(self._hosts, fact, arguments, dtype)
        return column.read_only

    def groups(self, fact: Callable[..., Hashable], *arguments: Hashable, fixed: bool = False) -> Groups:
        """Return the hosts grouped by ``fact(host, *arguments)``. It is cached as in `column`."""
        facts = self._fixed if fixed else self._live
        groups = facts.groups.get((fact, arguments))
        if groups is None:
            facts.make_room()
            groups = Groups(self._hosts, (lambda host: fact(host, *arguments)) if arguments else fact)
            facts.groups[fact, arguments] = groups
        return groups

    def domains(self, label: str) -> Domains:
        """Return the hosts grouped by their `HostState.domain` under a label."""
        groups = self.groups(HostState.domain, label, fixed=True)
        return Domains(cast("Mapping[str | None, int]", groups._numbers), groups._group_of)

    def by_name(self, values: Mapping[str, int]) -> Array:
        """Return an array with these numbers for the hosts that are named, and zero for the others."""
        array = np.zeros(len(self._hosts), np.int32)
        for name, value in values.items():
            if (row := row_of(self, name)) is not None:
                array[row] = value
        return array


# The rest is for numasched alone. These are functions so that they are no part of the public classes.


def row_of(columns: Columns, name: str) -> int | None:
    if columns._rows is not None:
        return columns._rows.get(name)
    names = columns._names  # rows have shifted, and a search is cheaper than numbering them again
    row = bisect_left(names, name)
    return row if row < len(names) and names[row] == name else None


def names_of(columns: Columns) -> tuple[str, ...]:
    """Return the hosts' names. It stays the same object until a host is added or removed."""
    return columns._names


def members_of(groups: Groups) -> tuple[list[HostState], Array]:
    """Return one host of each group, and for every host the number of its group."""
    return groups._examples, groups._group_of


def merged(groups: Groups, fact: Callable[[HostState, Any], Hashable], argument: Hashable) -> Groups:
    """Join the groups whose hosts agree in ``fact(host, argument)``. The result is good for one call."""
    coarse = groups._merged.pop((fact, argument), None) or Groups((), lambda host: fact(host, argument))
    if len(groups._merged) >= _MAX_FACTS:
        del groups._merged[next(iter(groups._merged))]
    if new := groups._examples[len(coarse._group_of) :]:
        coarse._group_of = np.append(coarse._group_of, [coarse._number(host) for host in new])
    groups._merged[fact, argument] = coarse
    result = copy.copy(coarse)
    result._group_of = coarse._group_of.take(groups._group_of)
    return result


def from_fixed_groups(columns: Columns, make: Callable[[Columns, Any], Array], argument: Hashable) -> Array:
    """Return ``make(columns, argument)``, cached until the ``fixed`` groups that it reads change."""
    derived, key, version = columns._derived, (make, argument), groups_version(columns)
    known = derived.get(key)
    if known is None or known[0] != version:
        if len(derived) >= _MAX_FACTS:
            del derived[next(iter(derived))]
        known = derived[key] = version, make(columns, argument)
    return known[1]


def hardware_of(columns: Columns) -> FleetArrays:
    return columns._hardware


def groups_version(columns: Columns) -> int:
    """Return a number that changes whenever any ``fixed`` groups do."""
    return columns._fixed.version


def inventory_version(columns: Columns) -> int:
    """Return a number that changes whenever anything but allocations does."""
    return columns._inventory_version


def is_uniform(columns: Columns, fact: Callable[[HostState], float]) -> bool:
    """Tell whether a fixed fact has the same value on every host."""
    values = columns.column(fact, fixed=True)
    column = columns._fixed.columns[fact, (), np.float64]
    if column.is_uniform is None:
        column.is_uniform = bool(values.min() == values.max())
    return column.is_uniform


def replace_host(columns: Columns, host: HostState, inventory_changed: bool) -> None:
    row = row_of(columns, host.name)
    assert row is not None
    before, columns._hosts[row] = columns._hosts[row], host
    if host._usage is not before._usage:
        columns._hardware.update(row, host._usage)
    columns._live.set(row, host)
    if inventory_changed:
        columns._fixed.set(row, host)
        columns._inventory_version = next(_versions)


def insert_host(columns: Columns, host: HostState) -> None:
    names = columns._names
    row = bisect_left(names, host.name)
    columns._names, columns._rows = (*names[:row], host.name, *names[row:]), None
    columns._hosts.insert(row, host)
    columns._hardware.insert(row, host._usage)
    columns._live.insert(row, host)
    columns._fixed.insert(row, host)
    columns._inventory_version = next(_versions)


def delete_host(columns: Columns, name: str) -> None:
    names = columns._names
    row = bisect_left(names, name)
    columns._names, columns._rows = names[:row] + names[row + 1 :], None
    del columns._hosts[row]
    columns._hardware.delete(row)
    columns._live.delete(row)
    columns._fixed.delete(row)
    columns._inventory_version = next(_versions)
