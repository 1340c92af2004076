"""The presets on Huawei's trace, with and without making room, and how good and quick that search is."""

from __future__ import annotations

import argparse
import functools
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from statistics import fmean, median
from typing import NamedTuple

import attrs

from benchmarks.shared import FIGURES, SHARED, parser_for, publish, table
from numasched import Fleet, Request, Scheduler
from numasched.planning import (
    Arrival,
    Room,
    RoomOutcome,
    Simulation,
    load_trace,
    make_room,
    plot_simulations,
    simulate,
    uniform_fleet,
)
from numasched.planning._make_room.solver import is_installed
from numasched.planning._simulate.simulate import ROOM_EFFORTS, Replay

TRACE = SHARED / "traces" / "huawei-east-1-part1.csv.gz"
PRESETS = ("spread", "pack")
LOAD = 0.95
LARGE_VCPUS = 64


class Scale(NamedTuple):
    hosts: int
    starts: tuple[int, ...]
    arrivals: int
    warm_up: int
    cases: int
    copies: int


FULL = Scale(hosts=50, starts=(0, 16_000, 32_000), arrivals=25_000, warm_up=5_000, cases=6, copies=20)
QUICK = Scale(hosts=4, starts=(0,), arrivals=500, warm_up=100, cases=1, copies=2)


@functools.cache
def trace() -> tuple[Arrival, ...]:
    return load_trace(TRACE)


def configured(fleet: Fleet, preset: str) -> Scheduler:
    return Scheduler(fleet, {"numasched": {"preset": preset}})


def replay(scale: Scale, preset: str, way: str, start: int) -> Simulation:
    scheduler, arrivals = configured(uniform_fleet(scale.hosts), preset), trace()[start:][: scale.arrivals]
    if way == "fill":
        return simulate(scheduler, arrivals, fill=True)
    return simulate(scheduler, arrivals, load=LOAD, warm_up=scale.warm_up, make_room=way == "room")


def compare_presets(scale: Scale, args: argparse.Namespace) -> None:
    with ProcessPoolExecutor() as pool:
        jobs = {
            (preset, way): [pool.submit(replay, scale, preset, way, start) for start in scale.starts]
            for way in ("room", "held", "fill")
            for preset in PRESETS
        }
        runs = {key: [job.result() for job in futures] for key, futures in jobs.items()}

    def row(label: str, way: str, value: Callable[[Simulation], float], form: str) -> list[str]:
        found = [[value(run) for run in runs[preset, way]] for preset in PRESETS]
        return [label, *(f"{fmean(v):{form}} ({min(v):{form}} to {max(v):{form}})" for v in found)]

    rows = [
        row("Fill: CPUs in use at the first refusal", "fill", lambda run: run.samples[-1].cpu_use, ".1%"),
        row("Held load: CPUs refused", "held", lambda run: run.refused_share, ".2%"),
        row("Held load: guests refused", "held", lambda run: run.refused, ".0f"),
        row("Making room: CPUs refused", "room", lambda run: run.refused_share, ".2%"),
        row("Making room: guests refused", "room", lambda run: run.refused, ".0f"),
        row("Making room: guests let in by moves", "room", lambda run: run.rescued, ".0f"),
        row(
            "Making room: moves per 1,000 arrivals", "room", lambda run: 1000 * run.moves / run.offered, ".1f"
        ),
        row("Making room: most moves for one guest", "room", lambda run: run.longest_plan, ".0f"),
    ]
    publish("policies", table(["Mean (least to most)", *(f"``{name}``" for name in PRESETS)], rows), args)
    if args.write:
        names = {"held": "{}", "room": "{} + room"}
        shown = {
            name.format(preset): runs[preset, way][0] for way, name in names.items() for preset in PRESETS
        }
        plot_simulations(shown, FIGURES / "policies.png")


class Refusals(Replay):
    """A replay that notes the fleet at each refusal, and makes no room."""

    def __init__(self, scale: Scale) -> None:
        arrivals = trace()[scale.starts[-1] :][: scale.arrivals // 2]
        super().__init__(configured(uniform_fleet(scale.hosts), "spread"), arrivals, LOAD, False, 0, None)
        self.cases: list[tuple[Fleet, Request]] = []

    def room_for(self, request: Request) -> Room:
        self.cases.append((self.dry_run.fleet, request))
        return Room(RoomOutcome.NOT_FOUND)


def multiplied(fleet: Fleet, copies: int) -> Fleet:
    return Fleet(
        tuple(
            attrs.evolve(
                host,
                name=f"{host.name}-{n}",
                allocations=tuple(attrs.evolve(a, instance=f"{a.instance}-{n}") for a in host.allocations),
            )
            for n in range(copies)
            for host in fleet.hosts
        )
    )


def evenly(cases: Sequence[tuple[Fleet, Request]], count: int) -> Sequence[tuple[Fleet, Request]]:
    return cases[:: max(len(cases) // count, 1)][:count]


def search(fleet: Fleet, request: Request, copies: int, effort: float, solver: bool) -> tuple[Room, float]:
    scheduler = configured(multiplied(fleet, copies), "spread")
    if solver:
        import ortools.sat.python.cp_model  # noqa: F401  (its import is not part of a search)
    began = time.process_time()
    return make_room(scheduler, request, effort=effort, solver=solver), time.process_time() - began


def compare_searches(scale: Scale, args: argparse.Namespace) -> None:
    refusals = Refusals(scale)
    refusals.run(lambda done, total: None)
    large = [case for case in refusals.cases if case[1].flavor.vcpus >= LARGE_VCPUS]
    others = [case for case in refusals.cases if case[1].flavor.vcpus < LARGE_VCPUS]
    brief = ROOM_EFFORTS[0]
    ways = [(f"effort {brief}", brief, False), ("no solver", 1.0, False), ("solver", 1.0, True)]
    ways = ways if is_installed() else ways[:-1]
    rows = []
    for guests, cases, copies, tried in (
        (f"under {LARGE_VCPUS}", evenly(others, 2 * scale.cases), 1, ways),
        (str(LARGE_VCPUS), evenly(large, scale.cases), 1, ways),
        (f"under {LARGE_VCPUS}", evenly(others, scale.cases // 2 + 1), scale.copies, ways[-1:]),
        (str(LARGE_VCPUS), evenly(large, scale.cases // 4 + 1), scale.copies, ways[-1:]),
    ):
        results = {name: [search(*case, copies, *way) for case in cases] for name, *way in tried}
        solved_by_all = [n for n in range(len(cases)) if all(found[n][0] for found in results.values())]
        for name, found in results.items() if cases else ():
            rows.append(
                [
                    f"{scale.hosts * copies:,}",
                    guests,
                    name,
                    f"{sum(bool(room) for room, _ in found)} of {len(found)}",
                    sum(room.proven_smallest for room, _ in found),
                    sum(len(found[n][0].plan.moves) for n in solved_by_all),
                    f"{median(seconds for _, seconds in found):.2f}",
                ]
            )
    header = ["Hosts", "Guest's vCPUs", "Search", "Plans found", "Proven smallest", "Moves", "Median seconds"]
    publish("policies-room", table(header, rows), args)


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__)
    parts = {"presets": compare_presets, "searches": compare_searches}
    parser.add_argument("--only", choices=parts, help="measure just this part")
    args = parser.parse_args(argv)
    if not TRACE.is_file():
        sys.exit(f"this benchmark needs the sample folder; {TRACE} is not there, so set NUMASCHED_SHARED")
    for name, part in parts.items():
        if args.only in (None, name):
            part(QUICK if args.quick else FULL, args)


if __name__ == "__main__":
    main()
