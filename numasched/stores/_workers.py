"""Running blocking calls for an event loop, with timeouts and cancellation that reach the database."""

from __future__ import annotations

import contextvars
import math
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from numasched.errors import InvalidInput, StoreUnavailable
from numasched.stores._cancellation import Cancellation, cancellable_by

T = TypeVar("T")

#: Threads for each kind of call. A writer's thread mostly waits, and as many calls can share one commit.
READERS, WRITERS, REPORTERS = 8, 64, 16


class CallTimeout(StoreUnavailable, TimeoutError):
    """An awaited call ran out of time. It may have taken effect, and is safe to repeat."""


def read_timeout(timeout: float | None) -> float | None:
    is_number = isinstance(timeout, int | float) and not isinstance(timeout, bool)
    if timeout is not None and not (is_number and 0 <= timeout < math.inf):
        raise InvalidInput("must be a number of seconds, or None", key="timeout", value=timeout)
    return timeout


class Workers:
    """Threads for one kind of call. They start on demand, and end when this is collected."""

    def __init__(self, threads: int, timeout: float | None) -> None:
        self._threads, self._timeout = threads, read_timeout(timeout)
        self._start()

    def _start(self) -> None:
        self._pid = os.getpid()
        self._pool = ThreadPoolExecutor(self._threads, "numasched")
        # Starting a thread waits until that thread runs, so the loop leaves it to this one.
        self._dispatcher = ThreadPoolExecutor(1, "numasched-dispatch")

    async def run(
        self, timeout: float | None, function: Callable[..., T], /, *args: object, **kwargs: object
    ) -> T:
        """Call the function in a thread. If the caller stops waiting, it is cancelled at its next wait."""
        import asyncio  # here, so that programs without a loop start sooner

        timeout = self._timeout if timeout is None else read_timeout(timeout)
        if self._pid != os.getpid():  # the threads did not come through the fork
            self._start()
        future, cancellation = Future[T](), Cancellation()

        def work() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(cancellable_by([cancellation], lambda: function(*args, **kwargs)))
                except BaseException as error:
                    future.set_exception(_awaitable_error(error))

        context = contextvars.copy_context()
        self._dispatcher.submit(lambda: self._pool.submit(context.run, work))
        try:
            async with asyncio.timeout(timeout) as limit:
                return await asyncio.wrap_future(future)
        except TimeoutError:
            if not limit.expired():
                raise
            raise CallTimeout(f"no answer within {timeout:g} s; the call is safe to repeat") from None
        finally:
            if not future.done():
                cancellation.cancel()


def _awaitable_error(error: BaseException) -> BaseException:
    """An asyncio future refuses `StopIteration`, which would leave its task waiting for ever."""
    if not isinstance(error, StopIteration):
        return error
    replacement = RuntimeError("the call raised StopIteration")
    replacement.__cause__ = error
    return replacement
