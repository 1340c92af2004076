"""The fewest live migrations that let a request fit.

A greedy search finds a plan, an exhaustive one proves it smallest or betters it while the numbers are small,
and CP-SAT takes over where they are not. All three play their moves on a `Board`, through the scheduler.
"""

from numasched.planning._make_room.answer import Room, RoomOutcome
from numasched.planning._make_room.search import make_room

__all__ = ["Room", "RoomOutcome", "make_room"]
