"""A scheduler's calls for asyncio."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Concatenate, ParamSpec, TypeVar

from numasched.conf import Config, load_config
from numasched.conf._internal import ConfigSource
from numasched.filters import Filter
from numasched.formats._internal import GangSource, Source
from numasched.model import Fleet, Port, Reason, Request
from numasched.prefilters import Prefilter
from numasched.scheduler._explain.explanation import Explanation
from numasched.scheduler._in_transaction import Record
from numasched.scheduler._plugins import PluginSet
from numasched.scheduler._reservations.listing import ReservationStatus
from numasched.scheduler._results import Decision, RankedHost, Selection
from numasched.scheduler._scheduler import Scheduler
from numasched.stores import AsyncStore, Store
from numasched.stores._internal import READERS, WRITERS, Workers, cancellable_by, fork_safe_lock
from numasched.weighers import Weigher

P = ParamSpec("P")
T = TypeVar("T")


class AsyncScheduler:
    """The calls of a `Scheduler`, awaited. They run in threads, and concurrent ones share commits.

    It takes the arguments of `Scheduler`, and an `AsyncStore` too. A store's fleet is read at the first call.

    :param timeout: the seconds that a call may take, unless it is given a ``timeout`` of its own. After that
        it raises an error that is both `StoreUnavailable` and `TimeoutError`.

    A call that times out or is cancelled stops waiting for the database's locks. It may have committed
    just before, so repeat it. Plugins, ``on_decision`` and ``in_transaction`` run in the threads.
    """

    def __init__(
        self,
        fleet: AsyncStore | Store | Fleet | Source,
        conf: ConfigSource = None,
        *,
        filters: Iterable[Filter | type[Filter] | str] = (),
        weighers: Iterable[Weigher | type[Weigher] | str] = (),
        prefilters: Iterable[Prefilter | type[Prefilter] | str] = (),
        seed: int | None = None,
        on_decision: Callable[[Decision], object] | None = None,
        timeout: float | None = None,
    ) -> None:
        source = fleet.store if isinstance(fleet, AsyncStore) else fleet
        self._reads, self._writes = Workers(READERS, timeout), Workers(WRITERS, timeout)
        self._plugins = PluginSet(load_config(conf), filters, weighers, prefilters)
        self._arguments = source, self._plugins, seed, on_decision
        self._started: Scheduler | None = None
        self._starting = fork_safe_lock()
        self._store = source if isinstance(source, Store) else self._scheduler().store

    def _scheduler(self) -> Scheduler:
        with self._starting:
            if self._started is None:
                scheduler = Scheduler.__new__(Scheduler)
                # Not cancelled with its caller: short timeouts would keep a large fleet from ever loading.
                cancellable_by((), lambda: scheduler._start(*self._arguments))
                self._started = scheduler
            return self._started

    def _read(
        self, timeout: float | None, call: Callable[..., T], /, *args: object, **kwargs: object
    ) -> Awaitable[T]:
        return self._reads.run(timeout, lambda: call(self._scheduler(), *args, **kwargs))

    def _write(
        self, timeout: float | None, call: Callable[..., T], /, *args: object, **kwargs: object
    ) -> Awaitable[T]:
        return self._writes.run(timeout, lambda: call(self._scheduler(), *args, **kwargs))

    @property
    def conf(self) -> Config:
        """The configuration, with the options of its plugins."""
        return self._plugins.conf

    @property
    def store(self) -> Store:
        """The blocking store of its claims. `AsyncStore` makes its calls awaitable."""
        return self._store

    @property
    def fleet(self) -> Awaitable[Fleet]:
        """The fleet with its allocations, as it is when this is awaited."""
        return self._read(None, lambda scheduler: scheduler.fleet)

    async def run(
        self, function: Callable[Concatenate[Scheduler, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Await ``function(scheduler, ...)`` with the blocking scheduler, such as a planner."""
        return await self._write(None, function, *args, **kwargs)

    async def rank(self, request: Request | Source, *, timeout: float | None = None) -> Sequence[RankedHost]:
        return await self._read(timeout, Scheduler.rank, request)

    async def explain(self, request: Request | Source, *, timeout: float | None = None) -> Explanation:
        return await self._read(timeout, Scheduler.explain, request)

    async def schedule(
        self, request: Request | Source, *, in_transaction: Record | None = None, timeout: float | None = None
    ) -> list[Selection]:
        return await self._write(timeout, Scheduler.schedule, request, in_transaction=in_transaction)

    async def select(self, request: Request | Source, *, timeout: float | None = None) -> list[Selection]:
        return await self._read(timeout, Scheduler.select, request)

    async def schedule_all(
        self, requests: GangSource, *, in_transaction: Record | None = None, timeout: float | None = None
    ) -> list[Selection]:
        return await self._write(timeout, Scheduler.schedule_all, requests, in_transaction=in_transaction)

    async def select_all(self, requests: GangSource, *, timeout: float | None = None) -> list[Selection]:
        return await self._read(timeout, Scheduler.select_all, requests)

    async def explain_all(self, requests: GangSource, *, timeout: float | None = None) -> Explanation:
        return await self._read(timeout, Scheduler.explain_all, requests)

    async def claim(
        self,
        selection: Selection | Mapping[str, Any],
        *,
        in_transaction: Record | None = None,
        timeout: float | None = None,
    ) -> Selection | Reason:
        return await self._write(timeout, Scheduler.claim, selection, in_transaction=in_transaction)

    async def release(
        self,
        instance: str,
        request_id: str | None = None,
        *,
        in_transaction: Record | None = None,
        timeout: float | None = None,
    ) -> bool:
        return await self._write(
            timeout, Scheduler.release, instance, request_id, in_transaction=in_transaction
        )

    async def confirm(
        self,
        instance: str,
        request_id: str | None = None,
        *,
        in_transaction: Record | None = None,
        timeout: float | None = None,
    ) -> bool:
        return await self._write(
            timeout, Scheduler.confirm, instance, request_id, in_transaction=in_transaction
        )

    async def revert(
        self,
        instance: str,
        request_id: str | None = None,
        *,
        in_transaction: Record | None = None,
        timeout: float | None = None,
    ) -> bool:
        return await self._write(
            timeout, Scheduler.revert, instance, request_id, in_transaction=in_transaction
        )

    async def reserve(
        self,
        name: str,
        request: Request | Source,
        count: int | None = None,
        expires_at: datetime | str | None = None,
        *,
        in_transaction: Record | None = None,
        timeout: float | None = None,
    ) -> list[Selection]:
        return await self._write(
            timeout, Scheduler.reserve, name, request, count, expires_at, in_transaction=in_transaction
        )

    async def unreserve(
        self, name: str, *, in_transaction: Record | None = None, timeout: float | None = None
    ) -> bool:
        return await self._write(timeout, Scheduler.unreserve, name, in_transaction=in_transaction)

    async def repair_reservation(
        self, name: str, *, in_transaction: Record | None = None, timeout: float | None = None
    ) -> ReservationStatus:
        return await self._write(timeout, Scheduler.repair_reservation, name, in_transaction=in_transaction)

    async def reservations(self, *, timeout: float | None = None) -> list[ReservationStatus]:
        return await self._read(timeout, Scheduler.reservations)

    async def attach_port(
        self,
        instance: str,
        port: Port | Mapping[str, Any],
        *,
        in_transaction: Record | None = None,
        timeout: float | None = None,
    ) -> Selection:
        return await self._write(
            timeout, Scheduler.attach_port, instance, port, in_transaction=in_transaction
        )

    async def detach_port(
        self,
        instance: str,
        port_id: str,
        *,
        in_transaction: Record | None = None,
        timeout: float | None = None,
    ) -> Selection:
        return await self._write(
            timeout, Scheduler.detach_port, instance, port_id, in_transaction=in_transaction
        )

    async def attach_device(
        self,
        instance: str,
        alias: str,
        request_id: str | None = None,
        *,
        in_transaction: Record | None = None,
        timeout: float | None = None,
    ) -> Selection:
        return await self._write(
            timeout, Scheduler.attach_device, instance, alias, request_id, in_transaction=in_transaction
        )

    async def detach_device(
        self,
        instance: str,
        address: str,
        *,
        in_transaction: Record | None = None,
        timeout: float | None = None,
    ) -> Selection:
        return await self._write(
            timeout, Scheduler.detach_device, instance, address, in_transaction=in_transaction
        )

    async def set_metadata(
        self,
        instance: str,
        metadata: Mapping[str, Any],
        *,
        in_transaction: Record | None = None,
        timeout: float | None = None,
    ) -> Selection:
        return await self._write(
            timeout, Scheduler.set_metadata, instance, metadata, in_transaction=in_transaction
        )
