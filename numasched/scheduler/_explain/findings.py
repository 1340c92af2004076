"""The parts of an explanation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import attrs

from numasched.errors import printable
from numasched.formats._internal import counted
from numasched.model import Reason, Request
from numasched.model._internal import EMPTY


@attrs.frozen
class Miss:
    """A host that nearly fits, and the ``stage`` that refused it. `str` gives a sentence."""

    host: str
    stage: str
    reason: Reason

    def __str__(self) -> str:
        return f"{printable(self.host)}: {self.reason}"


@attrs.frozen
class Tally:
    """How many hosts one ``stage`` refused for one reason, and the one of them that came ``nearest``."""

    count: int
    stage: str
    code: str
    text: str
    nearest: Miss


@attrs.frozen
class DomainTally:
    """How many of a domain's ``hosts`` are ``fitting``, and how many each reason's text has ``refused``.

    ``domain`` is None for the hosts that lack the label.
    """

    domain: str | None
    hosts: int
    fitting: int
    refused: Mapping[str, int]


@attrs.frozen
class HostVerdict:
    """The verdict on one host.

    A refused host has the first ``stage`` that refused it, and the ``reasons`` of that and any later stage.
    A host that fits has its ``weight``, and each weigher's share of it. ``changes`` counts the functions
    that it must program first; fewer changes beat a higher weight.
    """

    fits: bool
    stage: str | None = None
    reasons: tuple[Reason, ...] = ()
    weight: float | None = None
    shares: Mapping[str, float] = EMPTY
    changes: int = 0


@attrs.frozen
class Suggestion:
    """A changed ``request`` that was tried, with the number of ``hosts`` that could take it."""

    text: str
    request: Request
    hosts: int


@attrs.frozen
class Blocker:
    """A guest that is in the way of a preemption, and why it cannot be a victim. `str` gives both."""

    instance: str
    reason: Reason

    def __str__(self) -> str:
        return f"{printable(self.instance)}: {self.reason}"


@attrs.frozen
class Preemption:
    """What preempting would do for a request that does not fit as things are. `str` names no guest.

    Either it has the ``victims``, or it is refused. Then ``blockers`` are in the way on ``host``, if guests
    are, and ``priority`` is the lowest that would be enough, if any is.
    """

    host: str | None
    victims: tuple[str, ...] = attrs.field(default=(), kw_only=True)
    blockers: tuple[Blocker, ...] = attrs.field(default=(), kw_only=True)
    priority: int | None = attrs.field(default=None, kw_only=True)

    def __str__(self) -> str:
        if self.victims:
            return f"It would preempt {counted(len(self.victims), 'guest')}."
        kinds = Counter(blocker.reason.summary() for blocker in self.blockers)
        guests = ", ".join(f"{counted(count, 'guest')} ({kind})" for kind, count in kinds.items())
        return printable(
            "Preemption makes no room. "
            + (f"In the way on {self.host}: {guests}. " if kinds else "")
            + ("No" if self.priority is None else "A")
            + " higher priority would help"
            + ("." if self.priority is None else f": {self.priority} or more.")
        )
