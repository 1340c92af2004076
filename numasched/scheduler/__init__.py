"""The pipeline from a request to a claim, and its explanation."""

from typing import TYPE_CHECKING

from numasched._lazy import on_first_use
from numasched.scheduler._explain.explanation import Explanation
from numasched.scheduler._explain.findings import (
    Blocker,
    DomainTally,
    HostVerdict,
    Miss,
    Preemption,
    Suggestion,
    Tally,
)
from numasched.scheduler._lifecycle.restart import unshelve_request
from numasched.scheduler._reservations.listing import ReservationStatus, SlotStatus
from numasched.scheduler._results import Decision, RankedHost, Refusals, ScoredHost, Selection
from numasched.scheduler._scheduler import Scheduler

__all__ = [
    "AsyncScheduler",
    "Blocker",
    "Decision",
    "DomainTally",
    "Explanation",
    "HostVerdict",
    "Miss",
    "Preemption",
    "RankedHost",
    "Refusals",
    "ReservationStatus",
    "Scheduler",
    "ScoredHost",
    "Selection",
    "SlotStatus",
    "Suggestion",
    "Tally",
    "unshelve_request",
]

if TYPE_CHECKING:
    from numasched.scheduler._async_scheduler import AsyncScheduler
else:
    __getattr__, __dir__ = on_first_use(__name__, {"_async_scheduler": ["AsyncScheduler"]})
