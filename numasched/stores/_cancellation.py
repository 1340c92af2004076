"""Giving up a call from another thread, even while it waits for a lock in the database."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import TypeVar

from numasched.errors import StoreUnavailable

T = TypeVar("T")

# An interrupt is lost if it arrives between two statements, so it is sent again at this interval.
_INTERRUPT_EVERY_S = 0.05


class Cancelled(StoreUnavailable):
    """The caller no longer waits for the call."""

    def __init__(self, message: str = "the call was cancelled") -> None:
        super().__init__(message)


class Cancellation:
    """Belongs to one call, which stops at its next check or wait once this is cancelled."""

    __slots__ = ("cancelled", "interrupts")

    def __init__(self) -> None:
        self.cancelled = False
        #: Each ends a statement that the call may be waiting for.
        self.interrupts: list[Callable[[], None]] = []

    def cancel(self) -> None:
        """Return at once. Reaching the database is left to a thread."""
        self.cancelled = True
        if self.interrupts:
            threading.Thread(target=self._interrupt, name="numasched-cancel", daemon=True).start()

    def _interrupt(self) -> None:
        while interrupts := self.interrupts[:]:
            for interrupt in interrupts:
                interrupt()
            time.sleep(_INTERRUPT_EVERY_S)


#: One for each call that the thread is working for. A shared commit has several, and stops for any of them.
CANCELLATIONS: ContextVar[tuple[Cancellation, ...]] = ContextVar("numasched cancellations", default=())


def cancellable_by(cancellations: Iterable[Cancellation], action: Callable[[], T]) -> T:
    """Call the action, which these cancellations stop, and no others."""
    token = CANCELLATIONS.set(tuple(cancellations))
    try:
        return action()
    finally:
        CANCELLATIONS.reset(token)


def check_cancelled() -> None:
    for cancellation in CANCELLATIONS.get():
        if cancellation.cancelled:
            raise Cancelled


def interruptible(action: Callable[[], T], interrupt: Callable[[], None]) -> T:
    """Call the action. If it is cancelled meanwhile, another thread calls ``interrupt`` until it ends."""
    cancellations = CANCELLATIONS.get()
    for cancellation in cancellations:
        cancellation.interrupts.append(interrupt)
    try:
        check_cancelled()
        return action()
    finally:
        for cancellation in cancellations:
            cancellation.interrupts.remove(interrupt)
