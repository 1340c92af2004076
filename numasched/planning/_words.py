"""Small pieces of the planners' messages."""

from __future__ import annotations

from collections.abc import Iterable

from numasched.formats._internal import counted
from numasched.scheduler import Tally

_REASONS_SHOWN = 3


def tally_in_words(tally: Iterable[Tally]) -> str:
    """The commonest reasons for a refusal, on one line."""
    reasons = [f"{counted(each.count, 'host')}: {each.text}" for each in tally]
    return "; ".join(reasons[:_REASONS_SHOWN] + ["..."] * (len(reasons) > _REASONS_SHOWN))
