"""The parts of an explanation."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from numasched.errors import printable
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
