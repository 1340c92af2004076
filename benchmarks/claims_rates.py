"""Claims a second by many threads, and how long a claim waits during a reload."""

from __future__ import annotations

import asyncio
import contextlib
import json
import multiprocessing
import os
import select
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

from sqlalchemy.engine import make_url

import numasched
from benchmarks.shared import SHARED, peer_module
from numasched import Request, Scheduler

_FORK = multiprocessing.get_context("fork")


def threads_rate(scheduler: Scheduler, stream: Sequence[Request], threads: int) -> float:
    """Return the claims a second of threads that share the scheduler and never pause."""
    ready = threading.Barrier(threads + 1)

    def work(share: Sequence[Request]) -> None:
        ready.wait()
        for request in share:
            scheduler.schedule(request)

    with ThreadPoolExecutor(threads) as pool:
        done = pool.map(work, [stream[first::threads] for first in range(threads)])
        ready.wait()
        started = time.perf_counter()
        list(done)
    return len(stream) / (time.perf_counter() - started)


def tasks_rate(scheduler: numasched.AsyncScheduler, stream: Sequence[Request], tasks: int) -> float:
    """Return the claims a second of asyncio tasks that share the scheduler and never pause."""

    async def work(share: Sequence[Request]) -> None:
        for request in share:
            await scheduler.schedule(request)

    async def measure() -> float:
        await scheduler.fleet
        started = time.perf_counter()
        await asyncio.gather(*[work(stream[first::tasks]) for first in range(tasks)])
        return len(stream) / (time.perf_counter() - started)

    return asyncio.run(measure())


@contextlib.contextmanager
def delayed(url: str, delay_s: float) -> Iterator[str]:
    """Give the URL of a proxy on loopback that holds back each of the server's answers."""
    server = make_url(url)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        proxy = _FORK.Process(
            target=_serve, args=(listener, (server.host, server.port), delay_s), daemon=True
        )
        proxy.start()
        try:
            yield str(server.set(port=listener.getsockname()[1]))
        finally:
            proxy.kill()
            proxy.join()


def _serve(listener: socket.socket, address: tuple[str, int], delay_s: float) -> None:
    while True:
        ends = listener.accept()[0], socket.create_connection(address)
        threading.Thread(target=_relay, args=(*ends, delay_s)).start()


def _relay(client: socket.socket, server: socket.socket, delay_s: float) -> None:
    with client, server, contextlib.suppress(ConnectionError):
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        last_sender = server
        while True:
            sender = select.select([client, server], [], [])[0][0]
            if not (data := sender.recv(1 << 20)):
                return
            if sender is server and last_sender is client:  # once for each round trip
                time.sleep(delay_s)
            (client if sender is server else server).sendall(data)
            last_sender = sender


def kubernetes_rate(nodes: int, pods: int) -> float | None:
    """Return the pods that Kubernetes binds in a second, if NUMASCHED_KUBERNETES names its programs."""
    if not (programs := os.environ.get("NUMASCHED_KUBERNETES")):
        print("NUMASCHED_KUBERNETES is not set, so Kubernetes is left out")
        return None
    command = [sys.executable, SHARED / "peer" / "kube_peer.py", programs, str(nodes), str(pods)]
    return float(json.loads(subprocess.check_output(command))["pods_per_s"])


def reload_waits(url: str, hosts: int, request: Request) -> list[tuple[int, float, float, float]]:
    """Reload a fleet beside a stream of claims, with a hundredth of its hosts changed and then with all.

    Each result has the hosts changed, and the seconds of the reload, of the longest commit of a claim, and
    of the longest whole claim, which includes catching up with the changed hosts.
    """
    workloads = peer_module("workloads")
    fleet, results = workloads.fleet(hosts, seed=1), []
    with numasched.open_store(url) as store:
        store.import_fleet(fleet)
        for changed in (hosts // 100, hosts):
            for host in fleet["hosts"][:changed]:
                host["hypervisor_version"] += 1
            ours, theirs = _FORK.Pipe()
            claimer = _FORK.Process(target=_claim_until_told, args=(url, request, theirs), daemon=True)
            claimer.start()
            theirs.close()
            ours.recv()
            started = time.perf_counter()
            store.import_fleet(fleet)
            took = time.perf_counter() - started
            ours.send("stop")
            results.append((changed, took, *ours.recv()))
            claimer.join()
    return results


def _claim_until_told(url: str, request: Request, pipe: Connection) -> None:
    stages: list[Any] = []
    with numasched.open_store(url) as store:
        conf = peer_module("workloads").CONFIG
        scheduler = Scheduler(store, conf, on_decision=lambda decision: stages.append(decision.seconds))
        scheduler.schedule(request)
        stages.clear()
        pipe.send("ready")
        while not pipe.poll(0.01):
            scheduler.schedule(request)
        scheduler.schedule(request)  # this one has seen the whole reload
    pipe.send((max(seconds["claim"] for seconds in stages), max(sum(seconds.values()) for seconds in stages)))
