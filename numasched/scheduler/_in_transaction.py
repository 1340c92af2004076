"""``in_transaction``: what a caller's function is given, and when it runs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from numasched.errors import InvalidRequest
from numasched.scheduler._results import Selection
from numasched.stores import Event
from numasched.stores._internal import RENEWED

#: A caller's ``record(cursor, selections)``.
Record = Callable[[Any, list[Selection]], object]


def check_record(record: Record) -> None:
    if not callable(record):
        raise InvalidRequest(
            "must be a function of a cursor and the selections", key="in_transaction", value=record
        )
    if inspect.iscoroutinefunction(record):
        raise _not_plain(record)


def _not_plain(record: object) -> InvalidRequest:
    problem = "must be a plain function of a cursor and the selections, not an async one"
    return InvalidRequest(problem, key="in_transaction", value=record)


def changed_selections(result: object, instances: Sequence[str], events: Sequence[Event]) -> list[Selection]:
    """Return a selection for each of the call's instances that it changed. A repeat has none.

    They are the call's own, if its result has any. Otherwise, as for a release, the events supply them.
    """
    changed = {
        event.name: Selection(event.name, event.host, 0.0, event.allocation)
        for event in events
        if event.allocation and event.host and event.kind != RENEWED
    }
    found = getattr(result, "selections", result)
    own = [entry for entry in (found if isinstance(found, list) else [found]) if isinstance(entry, Selection)]
    if own:
        return [selection for selection in own if selection.instance in changed]
    if not found:
        return []
    return [changed[name] for name in instances if name in changed] or list(changed.values())


def call_record(record: Record, selections: list[Selection], cursor: Any) -> None:
    if inspect.iscoroutine(result := record(cursor, selections)):
        result.close()
        raise _not_plain(record)
