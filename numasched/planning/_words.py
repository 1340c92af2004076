"""Summarising a refusal for the planners' messages."""

from __future__ import annotations

from collections.abc import Iterable

from numasched.formats._internal import counted
from numasched.scheduler import Tally

_REASONS_SHOWN = 3


def tally_in_words(tally: Iterable[Tally]) -> str:
    """Return the commonest reasons for a refusal, on one line."""
    reasons = [f"{counted(entry.count, 'host')}: {entry.text}" for entry in tally]
    return "; ".join(reasons[:_REASONS_SHOWN] + ["..."] * (len(reasons) > _REASONS_SHOWN))
