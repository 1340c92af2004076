"""Questions about a fleet, answered by the real scheduler on a copy of it."""

from numasched.planning._plan import Move, Plan, load_plan

__all__ = [
    "Move",
    "Plan",
    "load_plan",
]
