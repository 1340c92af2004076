"""The types that all resources share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import attrs

from numasched.errors import printable, some_of
from numasched.model import Allocation, Code, Guest, Host, PageChoice

if TYPE_CHECKING:
    from numasched.hardware._usage import Inventory, Usage

#: The kinds of `Violation` that the audit reports.
GIVEN_TWICE, OVERFULL, MISPLACED = "given-twice", "overfull", "misplaced"
#: The allocation names a cell, a page size, a device or a function that the host does not have.
MISSING = "hardware-missing"
#: The allocation was valid for another description of the host.
OUTDATED = "hardware-changed"

CELL_HAS = "cell {cell} has {despite}{found} {subject}, {needed} needed"

_MAX_NAMED = 5


class Pool(NamedTuple):
    """Something countable on a host.

    A host total has a resource class as its ``kind`` and no ``place``. The other kinds are constants of the
    resource modules, which say what their ``place`` and ``detail`` are.
    """

    kind: str
    place: Any = None
    detail: Any = None


class Requirement(NamedTuple):
    """A guest cell's need for at least ``amount`` of one of a host cell's counts.

    ``measure`` reads that count from one `CellCounts` or from the `CellArrays` of a whole fleet, so the same
    requirement serves both.
    """

    measure: Callable[[Any], Any]
    amount: int
    code: Code
    unit: str
    #: The kind of pool from which the guest takes the amount. None if the amount only has to exist.
    takes: str | None = None
    page_size: int | PageChoice | None = None


def cell_code(name: str) -> Code:
    """Return the reason code for a `Requirement` that no host cell meets."""
    return Code(name, "no cell has {needed} {subject}", CELL_HAS)


def _unique(instances: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(instances))


@attrs.frozen
class Violation:
    """A rule that the allocations of some instances break on a host. `str` gives a sentence."""

    host: str
    kind: str
    problem: str
    instances: tuple[str, ...] = attrs.field(converter=_unique)
    #: By how much each limit is exceeded. The keys stay the same when the host's description changes, so
    #: that an update can tell an old violation from a new or a worse one.
    excess: Mapping[Any, int] = attrs.Factory(lambda self: {self.problem: 1}, takes_self=True)
    #: Whether the limit depends on an allocation ratio or a reserve.
    by_ratio: bool = False

    def __str__(self) -> str:
        return printable(f"host {self.host}: {self.problem} ({some_of(self.instances, _MAX_NAMED)})")


class Resource(ABC):
    """What the audit, the check of a host update and the planners know of a resource.

    A scheduling decision does not go through this class: it calls the modules' functions directly.
    """

    #: The kinds of its pools.
    kinds: tuple[str, ...] = ()

    @abstractmethod
    def free(self, usage: Usage, pool: Pool) -> int:
        """Return what is left of the pool. It is negative if the pool is overfull."""

    def overfull(self, usage: Usage) -> Iterable[Pool]:
        """Return the pools for which `free` is negative."""
        return ()

    def describe(self, inventory: Inventory, pool: Pool, used: int, size: int) -> str:
        """Say that the pool is overfull. The words must name its place, since they identify the limit."""
        return f"overfull, with {used} {pool.kind} in use of {size}"

    def by_ratio(self, pool: Pool) -> bool:
        """Return whether the pool's size depends on an allocation ratio or a reserve."""
        return False

    def may_overcommit(self, allocation: Allocation, inventory: Inventory, pool: Pool) -> bool:
        """Return whether the allocation could be made even if the pool had no room for it."""
        return False

    def check_allocation(
        self, host: Host, inventory: Inventory, allocation: Allocation
    ) -> Iterable[Violation]:
        """Return what one allocation refers to that is `MISSING` or `OUTDATED`."""
        return ()

    def check_guest(
        self, host: Host, inventory: Inventory, allocation: Allocation, guest: Guest
    ) -> Iterable[str]:
        """Describe what the guest asked for and no longer gets. None of its allocation is `MISSING`."""
        return ()

    def violations(self, host: Host, usage: Usage) -> Iterable[Violation]:
        """Return the violations other than overfull pools."""
        return ()


class CountedResource(Resource):
    """A resource whose pools need no fields of their own: `Inventory.sizes` and `Usage.held` count them."""

    @abstractmethod
    def capacity(self, host: Host) -> Iterable[tuple[Pool, int]]:
        """Return the host's pools with their sizes."""

    @abstractmethod
    def held(self, inventory: Inventory, allocation: Allocation) -> Iterable[tuple[Pool, int]]:
        """Return what the allocation holds. It is called only on hosts that have pools of this resource."""

    def free(self, usage: Usage, pool: Pool) -> int:
        return usage.inventory.sizes.get(pool, 0) - usage.held.get(pool, 0)

    def overfull(self, usage: Usage) -> Iterable[Pool]:
        return [pool for pool in usage.held if pool.kind in self.kinds and self.free(usage, pool) < 0]
