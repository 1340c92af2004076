"""The three ways to write a weigher."""

from __future__ import annotations

from abc import ABC, abstractmethod

from numasched.fleet import Columns, HostState
from numasched.hardware._internal import Array
from numasched.plugins import Plugin, RequestContext


class Weigher(Plugin, ABC):
    """Gives one host at a time a value; more is better.

    The values of the hosts that fit are scaled to run from 0 to 1, multiplied by `multiplier`, and added to
    those of the other weighers. ``minval`` and ``maxval`` fix the ends of that scale, and bound the values.
    """

    minval: float | None = None
    maxval: float | None = None

    def multiplier(self, host: HostState) -> float:
        """How much this weigher counts. Of the host it may read only the aggregates."""
        return 1.0

    def applies(self, request: RequestContext) -> bool:
        """False if the weigher has nothing to add for this request."""
        return True

    @abstractmethod
    def weigh(self, host: HostState, request: RequestContext) -> float:
        """The host's value."""


class ArrayWeigher(Weigher):
    """Gives all hosts their values at once, with numpy."""

    @abstractmethod
    def weigh_all(self, fleet: Columns, request: RequestContext) -> Array:
        """An array with each host's value."""

    def weigh(self, host: HostState, request: RequestContext) -> float:
        """`weigh_all`, on a fleet of one."""
        return float(self.weigh_all(Columns([host]), request)[0])


class FactWeigher(Weigher):
    """Weighs by a fact of the host alone, which is kept in an array and updated as the host changes."""

    #: Promises that the fact reads no allocations, which makes claims cheaper.
    fixed = False

    @abstractmethod
    def fact(self, host: HostState) -> float:
        """The host's value, whatever the request."""

    def weigh(self, host: HostState, request: RequestContext) -> float:
        return self.fact(host)
