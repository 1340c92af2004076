"""Differences between Placement and what it should hold."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from numasched.errors import printable
from numasched.formats._internal import amounts_in_words

BEYOND_REPAIR = FOREIGN_PROVIDER, FOREIGN_CONSUMER, REFUSED = (
    "foreign-provider",
    "foreign-consumer",
    "refused",
)


@attrs.frozen
class Drift:
    """One way in which Placement differed from the store, and whether it was ``repaired``.

    ``kind`` is ``missing-provider``, ``stale-provider``, ``inventory``, ``traits``, ``parent``,
    ``missing-consumer``, ``amounts``, ``orphan``, ``abandoned-claim`` or ``unfinished-release``; or else
    ``foreign-provider``, ``foreign-consumer`` or ``refused``, which are never repaired. `str` gives a
    sentence.
    """

    kind: str
    host: str
    problem: str
    instance: str | None = None
    consumer: str | None = None
    repaired: bool = False

    def __str__(self) -> str:
        return printable(f"{self.host}: {self.problem}")


def foreign_provider(host: str, uuid: str) -> Drift:
    return Drift(FOREIGN_PROVIDER, host, f"provider {uuid} has this host's name but is not ours")


def foreign_consumer(host: str, uuid: str, resources: Mapping[str, int]) -> Drift:
    problem = f"consumer {uuid} holds {amounts_in_words(resources)} but is not ours"
    return Drift(FOREIGN_CONSUMER, host, problem, consumer=uuid)


def refused_consumer(host: str, instance: str, uuid: str, reason: str) -> Drift:
    problem = f"Placement has no room for {instance}: {reason}"
    return Drift(REFUSED, host, problem, instance=instance, consumer=uuid)
