"""A lock that no other thread holds at the moment of a fork."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections.abc import Callable

_ACQUIRE_TIMEOUT_S = 0.05


class _ForkHandlers:
    """The process's fork handlers. Python cannot unregister one, so a single set serves every lock."""

    def __init__(self) -> None:
        self.locks: weakref.WeakKeyDictionary[threading.RLock, weakref.WeakMethod[Callable[[], None]] | None]
        self.locks = weakref.WeakKeyDictionary()
        self._forking = threading.RLock()
        self._held: dict[threading.RLock, None] = {}
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._before, after_in_parent=self._after, after_in_child=self._after)

    def _before(self) -> None:
        self._forking.acquire()
        while free := [lock for ref in self.locks.keyrefs() if (lock := ref()) and lock not in self._held]:
            for lock in reversed(free):
                if not lock.acquire(timeout=_ACQUIRE_TIMEOUT_S):
                    self._release_all()  # its holder may be waiting for a lock that we have taken
                    lock.acquire()
                self._held[lock] = None
        for lock in self._held:
            if (prepare := self.locks[lock]) and (method := prepare()):
                method()

    def _after(self) -> None:
        self._release_all()
        self._forking.release()

    def _release_all(self) -> None:
        while self._held:
            self._held.popitem()[0].release()


_fork_handlers = functools.cache(_ForkHandlers)


def fork_safe_lock(before_fork: Callable[[], None] | None = None) -> threading.RLock:
    """A reentrant lock that a fork waits for, so the child finds it free and its data consistent.

    ``before_fork``, a bound method, is called with the lock held.
    """
    lock = threading.RLock()
    _fork_handlers().locks[lock] = weakref.WeakMethod(before_fork) if before_fork else None
    return lock
