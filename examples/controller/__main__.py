"""Run a small cloud through one day: python examples/controller [URL]

It adds three hosts and two tables to the database, so give it one that holds no real fleet.
"""

import argparse
import asyncio
import tempfile
from typing import Any

from compute import Compute, MigrationFailed
from controller import Controller, OverQuota
from tables import Tables

import numasched

CONF = {"numasched": {"host_timeout": 3}}
QUOTAS = {"acme": 12, "batch": 8, "ops": 8}
# Each host has room for two guests of the flavor, one on each cell.
HARDWARE = {
    "cpu_dedicated_set": "0-7",
    "cells": [
        {"id": 0, "cores": [[0, 1], [2, 3]], "memory_mb": 16384},
        {"id": 1, "cores": [[4, 5], [6, 7]], "memory_mb": 16384},
    ],
}
FLAVOR = {"name": "pinned-4", "vcpus": 4, "memory_mb": 4096, "extra_specs": {"hw:cpu_policy": "dedicated"}}


def request(project: str, **keys: object) -> dict[str, Any]:
    return {"project_id": project, "flavor": FLAVOR, **keys}


async def day(controller: Controller, computes: dict[str, Compute]) -> None:
    for name in ("web-1", "web-2"):
        placed = await controller.boot(request("acme", instance=name))
        print(f"{name} boots on {placed.host}")

    computes["c"].drops_migrations = True
    try:
        await controller.live_migrate("web-1")
    except MigrationFailed as error:
        print(f"the migration of web-1 is reverted: {error}")
    computes["c"].drops_migrations = False
    print(f"web-1 migrates to {await controller.live_migrate('web-1')}")

    (slot,) = await controller.reserve("launch", request("acme"), count=1)
    print(f"a slot is reserved on {slot.host}")
    try:
        await controller.boot(request("acme", instance="web-3"))
    except OverQuota as error:
        print(f"web-3 is refused: {error}")
    placed = await controller.boot(request("acme", instance="db-1", reservation="launch"))
    print(f"db-1 boots in the slot on {placed.host}")

    computes["b"].power_off()
    while "b" not in await controller.silent_hosts():
        await asyncio.sleep(0.2)
    for name, host in (await controller.evacuate("b")).items():
        print(f"b is silent, so {name} is evacuated to {host}")

    placed = await controller.boot(request("batch", instance="spot-1", preemptible=True, priority=-1))
    print(f"spot-1 takes the last room, on {placed.host}")
    placed = await controller.boot(request("ops", instance="dns-1", preempt=True))
    print(f"dns-1 boots on {placed.host} in place of {', '.join(placed.victims)}")


async def main(url: str) -> None:
    tables = Tables(url)
    await asyncio.to_thread(tables.create, QUOTAS)
    async with await numasched.AsyncStore.open(url, shared=True, timeout=30) as store:
        scheduler = numasched.AsyncScheduler(store, CONF, timeout=30)
        computes = {name: Compute(name, store) for name in "abc"}
        controller = Controller(scheduler, store, computes)
        for compute in computes.values():
            await compute.power_on(HARDWARE)
        try:
            await day(controller, computes)
            hosts = (await store.export_fleet()).hosts
            claims = {held.instance: host.name for host in hosts for held in host.allocations}
            running = {name: compute.name for compute in computes.values() for name in compute.domains}
            if not claims == running == await asyncio.to_thread(tables.servers):
                raise SystemExit("the claims, the running guests and the table of servers differ")
            print(f"claims, guests and rows agree: {', '.join(sorted(claims))}")
        finally:
            await scheduler.unreserve("launch")
            for name in await asyncio.to_thread(tables.servers):
                await controller.delete(name)
            for compute in computes.values():
                compute.power_off()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python examples/controller", description=__doc__)
    parser.add_argument(
        "url", nargs="?", help="postgresql://... or sqlite:///...; by default a temporary file"
    )
    given = parser.parse_args().url
    if given and not given.startswith(("postgresql://", "sqlite:///")):
        parser.error("the URL must start with postgresql:// or sqlite:///")
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(given or f"sqlite:///{folder}/cloud.db"))
