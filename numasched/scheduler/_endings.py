"""Giving allocations up: all of an instance's, or one end of its move."""

from __future__ import annotations

import attrs

from numasched.scheduler._replica import Draft, Replica


def release(replica: Replica, instance: str) -> bool:
    holdings = replica.live.holdings(instance)
    draft = Draft(replica)
    for name, held in holdings:
        draft.replace(name, held, None)
    if holdings:
        draft.commit()
    return bool(holdings)


def end_move(replica: Replica, instance: str, keep_destination: bool) -> bool:
    """Imported data may have only one end of a move. That end is kept either way."""
    holdings = replica.live.holdings(instance)
    if all(held.role is None for _, held in holdings):
        return False
    kept = holdings[-1 if keep_destination else 0][1]
    draft = Draft(replica)
    for name, held in holdings:
        draft.replace(name, held, attrs.evolve(held, role=None) if held is kept else None)
    draft.commit()
    return True
