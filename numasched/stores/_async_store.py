"""A store's calls for asyncio."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from numasched.errors import InvalidInput
from numasched.model import Aggregate, Allocation, DeviceProfile, Fleet, Host, SharedProvider
from numasched.stores._inventory.preview import ImportPreview
from numasched.stores._store import Store, open_store
from numasched.stores._workers import READERS, REPORTERS, WRITERS, Workers

P = ParamSpec("P")
T = TypeVar("T")


class AsyncStore:
    """The calls of a `Store`, awaited. Each takes a ``timeout``, as those of `AsyncScheduler` do.

    Leaving an ``async with`` block closes the store.
    """

    def __init__(self, store: Store, *, timeout: float | None = None) -> None:
        if not isinstance(store, Store):
            raise InvalidInput(f"must be what open_store returns, not a {type(store).__name__}", key="store")
        self._store = store
        self._reads, self._writes = Workers(READERS, timeout), Workers(WRITERS, timeout)
        self._reports = Workers(REPORTERS, timeout)

    @classmethod
    async def open(
        cls,
        url: str | os.PathLike[str],
        *,
        create: bool = True,
        shared: bool = False,
        timeout: float | None = None,
    ) -> Self:
        """As `open_store`. The ``timeout`` is also the default of each later call."""
        store = await Workers(1, timeout).run(None, open_store, url, create=create, shared=shared)
        return cls(store, timeout=timeout)

    @property
    def store(self) -> Store:
        """The blocking store, for ``subscribe`` and for use in an ``in_transaction`` function."""
        return self._store

    async def run(
        self, function: Callable[Concatenate[Store, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Await ``function(store, ...)``, such as the audit or an agent's work."""
        return await self._writes.run(None, function, self._store, *args, **kwargs)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<AsyncStore of {self._store!r}>"

    async def import_fleet(
        self,
        fleet: Fleet | Mapping[str, Any] | str | os.PathLike[str],
        *,
        keep_disabled: bool = False,
        timeout: float | None = None,
    ) -> None:
        return await self._writes.run(timeout, self._store.import_fleet, fleet, keep_disabled=keep_disabled)

    async def preview_import(
        self,
        fleet: Fleet | Mapping[str, Any] | str | os.PathLike[str],
        *,
        keep_disabled: bool = False,
        timeout: float | None = None,
    ) -> ImportPreview:
        return await self._reads.run(timeout, self._store.preview_import, fleet, keep_disabled=keep_disabled)

    async def export_fleet(self, *, timeout: float | None = None) -> Fleet:
        return await self._reads.run(timeout, self._store.export_fleet)

    async def host(self, name: str, *, timeout: float | None = None) -> Host:
        return await self._reads.run(timeout, self._store.host, name)

    async def find(self, instance: str, *, timeout: float | None = None) -> list[tuple[str, Allocation]]:
        return await self._reads.run(timeout, self._store.find, instance)

    async def find_project(
        self, project_id: str, *, timeout: float | None = None
    ) -> list[tuple[str, Allocation]]:
        return await self._reads.run(timeout, self._store.find_project, project_id)

    async def find_group(self, name: str, *, timeout: float | None = None) -> list[tuple[str, Allocation]]:
        return await self._reads.run(timeout, self._store.find_group, name)

    async def usage(self, project_id: str, *, timeout: float | None = None) -> dict[str, int]:
        return await self._reads.run(timeout, self._store.usage, project_id)

    async def add_host(self, host: Host | Mapping[str, Any], *, timeout: float | None = None) -> None:
        return await self._writes.run(timeout, self._store.add_host, host)

    async def update_host(self, host: Host | Mapping[str, Any], *, timeout: float | None = None) -> None:
        return await self._writes.run(timeout, self._store.update_host, host)

    async def report(
        self,
        name: str,
        *,
        up: bool | None = None,
        metrics: Mapping[str, float] | None = None,
        stats: Mapping[str, Any] | None = None,
        hardware: Host | Mapping[str, Any] | None = None,
        timeout: float | None = None,
    ) -> list[str]:
        return await self._reports.run(
            timeout, self._store.report, name, up=up, metrics=metrics, stats=stats, hardware=hardware
        )

    async def report_many(
        self, reports: Mapping[str, Mapping[str, Any]], *, timeout: float | None = None
    ) -> list[str]:
        return await self._reports.run(timeout, self._store.report_many, reports)

    async def disable_device(self, host: str, address: str, *, timeout: float | None = None) -> list[str]:
        return await self._writes.run(timeout, self._store.disable_device, host, address)

    async def enable_device(self, host: str, address: str, *, timeout: float | None = None) -> list[str]:
        return await self._writes.run(timeout, self._store.enable_device, host, address)

    async def disable_host(self, name: str, *, timeout: float | None = None) -> None:
        return await self._writes.run(timeout, self._store.disable_host, name)

    async def enable_host(self, name: str, *, timeout: float | None = None) -> None:
        return await self._writes.run(timeout, self._store.enable_host, name)

    async def set_labels(
        self, hosts: str | Iterable[str], labels: Mapping[str, str | None], *, timeout: float | None = None
    ) -> list[str]:
        return await self._writes.run(timeout, self._store.set_labels, hosts, labels)

    async def remove_host(self, name: str, *, timeout: float | None = None) -> None:
        return await self._writes.run(timeout, self._store.remove_host, name)

    async def set_aggregate(
        self, aggregate: Aggregate | Mapping[str, Any], *, timeout: float | None = None
    ) -> list[str]:
        return await self._writes.run(timeout, self._store.set_aggregate, aggregate)

    async def remove_aggregate(self, name: str, *, timeout: float | None = None) -> list[str]:
        return await self._writes.run(timeout, self._store.remove_aggregate, name)

    async def set_device_profile(
        self, profile: DeviceProfile | Mapping[str, Any], *, timeout: float | None = None
    ) -> None:
        return await self._writes.run(timeout, self._store.set_device_profile, profile)

    async def remove_device_profile(self, name: str, *, timeout: float | None = None) -> None:
        return await self._writes.run(timeout, self._store.remove_device_profile, name)

    async def set_shared_provider(
        self, provider: SharedProvider | Mapping[str, Any], *, timeout: float | None = None
    ) -> None:
        return await self._writes.run(timeout, self._store.set_shared_provider, provider)

    async def remove_shared_provider(self, name: str, *, timeout: float | None = None) -> None:
        return await self._writes.run(timeout, self._store.remove_shared_provider, name)

    async def close(self, *, timeout: float | None = None) -> None:
        return await self._writes.run(timeout, self._store.close)
