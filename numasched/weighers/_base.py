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
        """Return how much this weigher counts on the host. It may read only the host's aggregates."""
        return 1.0

    def applies(self, request: RequestContext) -> bool:
        """Return False if the weigher has nothing to add for this request."""
        return True

    @abstractmethod
    def weigh(self, host: HostState, request: RequestContext) -> float:
        """Return the host's value."""


class ArrayWeigher(Weigher):
    """Gives all hosts their values at once, with numpy."""

    @abstractmethod
    def weigh_all(self, fleet: Columns, request: RequestContext) -> Array:
        """Return an array with each host's value."""

    def weigh(self, host: HostState, request: RequestContext) -> float:
        """Run `weigh_all` on a fleet of one host."""
        return float(self.weigh_all(Columns([host]), request)[0])


class FactWeigher(Weigher):
    """Weighs by a fact of the host alone, which is kept in an array and updated as the host changes."""

    #: Promises that the fact reads no allocations, which makes claims cheaper.
    fixed = False

    @abstractmethod
    def fact(self, host: HostState) -> float:
        """Return the host's value, which is the same for every request."""

    def weigh(self, host: HostState, request: RequestContext) -> float:
        return self.fact(host)
