"""A compute agent. It reports its host and starts guests, with a dict in place of libvirt."""

import asyncio
from contextlib import suppress
from typing import Any

import numasched
from numasched.operations import Agent

HEARTBEAT_S = 0.2


class MigrationFailed(Exception):
    pass


class Compute:
    def __init__(self, name: str, store: numasched.AsyncStore) -> None:
        self.name = name
        self.domains: dict[str, str] = {}
        #: Set this to make incoming live migrations fail.
        self.drops_migrations = False
        self._store = store
        self._heartbeat: asyncio.Task[None] | None = None

    async def power_on(self, hardware: dict[str, Any]) -> None:
        await self._store.report(self.name, up=True, hardware=hardware)
        self._heartbeat = asyncio.create_task(self._keep_reporting())

    def power_off(self) -> None:
        self.domains.clear()
        if self._heartbeat:
            self._heartbeat.cancel()

    async def _keep_reporting(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_S)
            with suppress(numasched.StoreUnavailable):  # the next report makes up for it
                await self._store.report(self.name, metrics={"guests.running": len(self.domains)})

    async def start(self, instance: str) -> None:
        self.domains[instance] = await self._store.run(self._domain_of, instance)

    def _domain_of(self, store: numasched.Store, instance: str) -> str:
        allocation = Agent(store, self.name).fetch(instance)
        if allocation is None:
            raise LookupError(f"{instance} has no claim on {self.name} that it may use yet")
        return numasched.domain_xml(allocation, store.host(self.name))

    async def receive(self, instance: str) -> None:
        if self.drops_migrations:
            raise MigrationFailed(f"{self.name} lost the connection")
        await self.start(instance)

    async def stop(self, instance: str) -> None:
        self.domains.pop(instance, None)
