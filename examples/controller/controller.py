"""The controller's operations. Each changes its own rows in the transaction of the claim."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar
from uuid import uuid4

from compute import Compute, MigrationFailed
from tables import execute

import numasched
from numasched import Selection

T = TypeVar("T")

ATTEMPTS = 5


class OverQuota(Exception):
    pass


async def repeated(call: Callable[[], Awaitable[T]]) -> T:
    """Repeat a call after a timeout or an outage. If it had taken effect, the repeat changes nothing."""
    for attempt in range(ATTEMPTS - 1):
        try:
            return await call()
        except numasched.StoreUnavailable:
            await asyncio.sleep(0.1 * 2**attempt)
    return await call()


class Controller:
    def __init__(
        self,
        scheduler: numasched.AsyncScheduler,
        store: numasched.AsyncStore,
        computes: Mapping[str, Compute],
    ) -> None:
        self._scheduler, self._store, self._computes = scheduler, store, computes

    async def boot(self, request: Mapping[str, Any]) -> Selection:
        placed = await self._schedule(request, self._add_servers)
        for victim in placed.victims:  # the new claim is held already, but cannot be used until these go
            await self.delete(victim)
        await self._computes[placed.host].start(placed.instance)
        return placed

    async def delete(self, instance: str) -> None:
        for host, _ in await self._store.find(instance):
            await self._computes[host].stop(instance)
        await repeated(lambda: self._scheduler.release(instance, in_transaction=_delete_servers))

    async def reserve(self, name: str, request: Mapping[str, Any], count: int) -> list[Selection]:
        return await repeated(
            lambda: self._scheduler.reserve(name, request, count, in_transaction=self._check_quota)
        )

    async def live_migrate(self, instance: str) -> str:
        """Return the new host. If the migration fails, the guest stays and its new claim is given back."""
        (source, _), *_ = await self._store.find(instance)
        move = await self._schedule({"instance": instance, "operation": "live-migrate"}, _start_moves)
        try:
            await self._computes[move.host].receive(instance)
        except MigrationFailed:
            await self._end(self._scheduler.revert, move)
            raise
        await self._computes[source].stop(instance)
        await self._end(self._scheduler.confirm, move)
        return move.host

    async def silent_hosts(self) -> list[str]:
        """Return the hosts that have not reported within ``host_timeout``."""
        return [host.name for host in (await self._scheduler.fleet).hosts if not host.up]

    async def evacuate(self, host: str) -> dict[str, str]:
        """Start a failed host's guests elsewhere, and return their new hosts."""
        self._computes[host].power_off()  # a silent host may still be running them
        await self._store.report(host, up=False)
        moved = {}
        for allocation in (await self._store.host(host)).allocations:
            if not allocation.is_unused_slot:
                move = await self._schedule(
                    {"instance": allocation.instance, "operation": "evacuate"}, _start_moves
                )
                await self._computes[move.host].start(move.instance)
                await self._end(self._scheduler.confirm, move)
                moved[move.instance] = move.host
        for reservation in await self._scheduler.reservations():
            await self._scheduler.repair_reservation(reservation.name)
        return moved

    async def _schedule(
        self, request: Mapping[str, Any], record: Callable[[Any, list[Selection]], None]
    ) -> Selection:
        once = {**request, "request_id": str(uuid4())}
        (placed,) = await repeated(lambda: self._scheduler.schedule(once, in_transaction=record))
        return placed

    async def _end(self, ending: Callable[..., Awaitable[bool]], move: Selection) -> None:
        await repeated(lambda: ending(move.instance, move.allocation.request_id, in_transaction=_end_moves))

    def _check_quota(self, cursor: Any, selections: list[Selection]) -> None:
        for project in sorted({selection.allocation.project_id or "" for selection in selections}):
            used = self._store.store.usage(project).get("PCPU", 0)  # this call's own claims included
            execute(cursor, "SELECT cpus FROM example_quotas WHERE project = ?", project)
            (allowed,) = cursor.fetchone() or (0,)
            if used > allowed:
                raise OverQuota(f"{project} would have {used} CPUs, and may have {allowed}")

    def _add_servers(self, cursor: Any, selections: list[Selection]) -> None:
        self._check_quota(cursor, selections)
        for new in selections:
            execute(cursor, "INSERT INTO example_servers (id, host) VALUES (?, ?)", new.instance, new.host)


def _delete_servers(cursor: Any, selections: list[Selection]) -> None:
    for gone in selections:
        execute(cursor, "DELETE FROM example_servers WHERE id = ?", gone.instance)


def _start_moves(cursor: Any, selections: list[Selection]) -> None:
    for move in selections:
        execute(cursor, "UPDATE example_servers SET moving_to = ? WHERE id = ?", move.host, move.instance)


def _end_moves(cursor: Any, selections: list[Selection]) -> None:
    for kept in selections:
        sql = "UPDATE example_servers SET host = ?, moving_to = NULL WHERE id = ?"
        execute(cursor, sql, kept.host, kept.instance)
