"""Nova's side."""

from __future__ import annotations

import signal
import time
from statistics import median
from typing import Any, NamedTuple

from benchmarks.shared import peer_module
from benchmarks.speed._common import SEED, WORST_CASES, seconds, workloads

_SAMPLES = 5
_SECONDS_PER_KIND = 4.0


class Answer(NamedTuple):
    hosts: list[str]
    rank: float
    decision: float  # ranking, and the compute node's fit on the best host


class _OutOfTime(BaseException):
    pass


def answers(size: int) -> dict[str, Answer]:
    peer = peer_module("nova_peer").NovaPeer(workloads.fleet(size, SEED), workloads.CONFIG)
    peer.rank(workloads.requests()["shared"])  # its first call imports and loads
    return {kind: _answer(peer, request) for kind, request in workloads.requests().items()}


def _answer(peer: Any, request: dict[str, Any]) -> Answer:
    ranks: list[float] = []
    while len(ranks) < _SAMPLES and sum(ranks) < _SECONDS_PER_KIND:
        start = time.process_time()
        hosts = [name for name, _ in peer.rank(request)]
        ranks.append(time.process_time() - start)
    return Answer(
        hosts, median(ranks), median(ranks) + (seconds(peer.fit, request, hosts[0]) if hosts else 0)
    )


def worst_cases(patience: float) -> list[float | None]:
    """None where it had not answered after so many seconds."""

    def give_up(*unused: object) -> None:
        raise _OutOfTime

    signal.signal(signal.SIGVTALRM, give_up)
    found: list[float | None] = []
    for cells, fits in WORST_CASES:
        fleet, request = workloads.worst_case(fits, cells)
        peer = peer_module("nova_peer").NovaPeer(fleet, workloads.CONFIG)
        signal.setitimer(signal.ITIMER_VIRTUAL, patience)
        try:
            found.append(seconds(peer.rank, request))
        except _OutOfTime:
            found.append(None)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return found
