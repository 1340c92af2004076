"""Facts about every host as numpy arrays, each made on first use and then kept up to date."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from numasched.fleet._host_state import HostState, usage_in
from numasched.hardware._internal import Array, FleetArrays

# Requests choose some facts, such as a resource class, and each live one is recomputed at every claim.
_MOST_FACTS = 64


class Groups:
    """The hosts, grouped by equal values of a fact."""

    def __init__(self, hosts: Sequence[HostState], fact: Callable[[HostState], Hashable]) -> None:
        self._fact = fact
        self._numbers: dict[Hashable, int] = {}
        self._examples: list[HostState] = []
        self._group_of = np.fromiter(map(self._number, hosts), np.intp, len(hosts))

    def _number(self, host: HostState) -> int:
        number = self._numbers.setdefault(self._fact(host), len(self._examples))
        if number == len(self._examples):
            self._examples.append(host)
        return number

    def map(self, judge: Callable[[HostState], Any], dtype: type[Any] = np.bool_) -> Array:
        """An array over all hosts, from calling ``judge`` on just one host of each group."""
        try:
            return np.array([judge(example) for example in self._examples], dtype).take(self._group_of)
        except Exception:
            # The value that it failed on may be one that no host has any more.
            if not self._drop_empty():
                raise
        return self.map(judge, dtype)

    def _drop_empty(self) -> bool:
        """Say whether there were any groups without hosts."""
        occupied, self._group_of[:] = np.unique(self._group_of, return_inverse=True)
        before, groups = len(self._examples), list(zip(self._numbers, self._examples, strict=True))
        kept = [groups[number] for number in occupied.tolist()]
        self._numbers = {value: number for number, (value, _) in enumerate(kept)}
        self._examples = [example for _, example in kept]
        return len(kept) < before


class _Kept(NamedTuple):
    result: Any
    compute: Callable[..., Any]
    arguments: tuple[Hashable, ...]
    cells: Array  # where a host's value is written


class Columns:
    """The whole fleet for array plugins. Every array has one entry for each of ``hosts``, and is read-only.

    An array is good for the current call only: the next claim changes it in place.
    """

    def __init__(self, hosts: Iterable[HostState]) -> None:
        self._hosts = list(hosts)
        self._names = tuple([host.name for host in self._hosts])
        self._rows = {name: row for row, name in enumerate(self._names)}
        self._live: dict[object, _Kept] = {}
        self._fixed: dict[object, _Kept] = {}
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
        """``fact(host, *arguments)`` for every host, as floats unless ``dtype`` says otherwise.

        The array is kept under the function and its arguments, so pass a function or a method, not a new
        lambda each time. ``fixed`` promises that the fact reads no allocations, which makes claims cheaper.
        """
        kept = (self._fixed if fixed else self._live).get((fact, arguments, dtype))
        if kept is None:
            facts = [fact(host, *arguments) for host in self._hosts]
            # An array of text has a fixed width, and would cut a longer value short in silence.
            values = (
                np.fromiter(facts, object, len(facts))
                if np.dtype(dtype).kind in "OSU"
                else np.array(facts, dtype)
            )
            view = values.view()
            view.flags.writeable = False
            kept = self._keep((fact, arguments, dtype), _Kept(view, fact, arguments, values), fixed)
        return kept.result  # type: ignore[no-any-return]

    def groups(self, fact: Callable[..., Hashable], *arguments: Hashable, fixed: bool = False) -> Groups:
        """The hosts grouped by ``fact(host, *arguments)``, which is kept as in `column`."""
        kept = (self._fixed if fixed else self._live).get((fact, arguments))
        # A fact that changes with every claim leaves empty groups behind.
        if kept is None or len(kept.result._examples) > len(self._hosts) + _MOST_FACTS:
            groups = Groups(self._hosts, lambda host: fact(host, *arguments))
            kept = self._keep((fact, arguments), _Kept(groups, groups._number, (), groups._group_of), fixed)
        return kept.result  # type: ignore[no-any-return]

    def by_name(self, values: Mapping[str, int]) -> Array:
        """An array with these numbers for the hosts that are named, and zero for the others."""
        array = np.zeros(len(self._hosts), np.int32)
        for name, value in values.items():
            if name in self._rows:
                array[self._rows[name]] = value
        return array

    def _keep(self, key: object, kept: _Kept, fixed: bool) -> _Kept:
        facts = self._fixed if fixed else self._live
        if len(facts) >= _MOST_FACTS:
            facts.clear()
        facts[key] = kept
        return kept


def row_of(columns: Columns, name: str) -> int | None:
    return columns._rows.get(name)


def names_of(columns: Columns) -> tuple[str, ...]:
    return columns._names


def members_of(groups: Groups) -> tuple[list[HostState], Array]:
    """One host of each group, and for every host the number of its group."""
    return groups._examples, groups._group_of


def hardware_of(columns: Columns) -> FleetArrays:
    return columns._hardware


def replace_host(columns: Columns, host: HostState, inventory_changed: bool) -> None:
    row = columns._rows[host.name]
    columns._hosts[row] = host
    columns._hardware.update(row, host._usage)
    for facts in (columns._live, columns._fixed) if inventory_changed else (columns._live,):
        try:
            for _, compute, arguments, cells in facts.values():
                cells[row] = compute(host, *arguments)
        except Exception:
            # A plugin's fact failed. Making it afresh raises again, in a call that can name the plugin.
            facts.clear()
