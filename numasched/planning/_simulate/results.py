"""What a replay of a trace measured."""

from __future__ import annotations

import attrs


@attrs.frozen
class Sample:
    """The fleet just after a guest was offered to it.

    ``arrivals`` counts the guests so far, and ``time`` is in seconds since the first. ``cpu_use``,
    ``memory_use`` and ``stranded`` are shares of the fleet, from 0 to 1. The other three are sums since the
    end of the warm-up.

    ``stranded`` is the share of CPUs that are free on hosts which refuse the trace's guests, for any reason.
    `Capacity.stranded` is narrower: it counts only the room that is lost to cell boundaries.
    """

    arrivals: int
    time: float
    cpu_use: float
    memory_use: float
    stranded: float
    offered_cpus: int
    refused_cpus: int
    moves: int


@attrs.frozen
class Simulation:
    """The outcome of `simulate`. The sums and means leave out the warm-up.

    ``refused_share`` is ``refused_cpus`` over ``offered_cpus``. ``rescued`` guests got in by making room,
    which took ``moves`` live migrations in all and ``longest_plan`` for one guest. ``cpu_use``,
    ``memory_use`` and ``stranded`` are the means of the ``samples``, so per arrival and not per second.
    ``first_refusal`` may lie in the warm-up. ``load`` is the load that was held, if any was.
    ``preempted`` guests, with ``preempted_cpus`` in all, were ended to let in guests of a higher priority.
    """

    load: float | None
    offered: int
    refused: int
    offered_cpus: int
    refused_cpus: int
    refused_share: float
    rescued: int
    moves: int
    longest_plan: int
    cpu_use: float
    memory_use: float
    stranded: float
    first_refusal: Sample | None
    samples: tuple[Sample, ...] = attrs.field(repr=False)
    preempted: int = attrs.field(default=0, kw_only=True)
    preempted_cpus: int = attrs.field(default=0, kw_only=True)
