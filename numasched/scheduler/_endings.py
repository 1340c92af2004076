"""Giving allocations up: all of an instance's, or one end of its move."""

from __future__ import annotations

from numasched.hardware._programming import heirs_of
from numasched.model import Allocation
from numasched.model._allocation import at_rest
from numasched.scheduler._replica import Draft, Replica


def release(replica: Replica, instance: str) -> bool:
    holdings = replica.live.holdings(instance)
    if holdings:
        _keep_only(replica, holdings, None)
    return bool(holdings)


def end_move(replica: Replica, instance: str, keep_destination: bool) -> bool:
    """Imported data may have only one end of a move. That end is kept either way."""
    holdings = replica.live.holdings(instance)
    moving = any(held.role is not None for _, held in holdings)
    if moving:
        _keep_only(replica, holdings, holdings[-1 if keep_destination else 0][1])
    return moving


def _keep_only(replica: Replica, holdings: list[tuple[str, Allocation]], kept: Allocation | None) -> None:
    draft = Draft(replica)
    for name, held in holdings:
        draft.replace(name, held, at_rest(held) if held is kept else None)
    for name, held in holdings:
        if held is not kept and held.reconfigurations:
            for old, new in heirs_of(held, draft.host(name).allocations):
                draft.replace(name, old, new)
    draft.commit()
