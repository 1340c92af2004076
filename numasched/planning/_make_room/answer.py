"""What `make_room` found, and what it proved."""

from __future__ import annotations

from enum import StrEnum

import attrs

from numasched.planning._plan import Plan


class RoomOutcome(StrEnum):
    """How a search for room ended."""

    #: The request fits as things are.
    FITS = "fits"
    #: There is a plan.
    FOUND = "found"
    #: It is proven that no live migrations, however many, let the request fit.
    IMPOSSIBLE = "impossible"
    #: There may be a plan, but none was found within the limits.
    NOT_FOUND = "not-found"


@attrs.frozen
class Room:
    """The answer of `make_room`. It is truthy if the request fits once the ``plan`` has been applied.

    ``hosts`` are where the scheduler then puts the request's instances. No plan has fewer moves than
    ``lower_bound``, and ``proven_smallest`` says that this one has no more. Without a plan, ``reason``
    says why there is none.
    """

    outcome: RoomOutcome
    plan: Plan | None = None
    hosts: tuple[str, ...] = ()
    proven_smallest: bool = False
    lower_bound: int | None = None
    reason: str | None = None

    def __bool__(self) -> bool:
        return self.plan is not None
