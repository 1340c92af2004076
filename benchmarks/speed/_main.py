"""Runs each measurement in a process of its own, one after another, and makes the tables and the plot."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import geometric_mean

from benchmarks.shared import FIGURES, apart, parser_for, publish, ratio_in_words, table, time_in_words
from benchmarks.speed import _costs, _nova, _stream
from benchmarks.speed._common import WORST_CASES
from numasched._io import write_whole


def main(argv: Sequence[str]) -> None:
    args = parser_for("Time a decision beside Nova's, and at three sizes of fleet.").parse_args(argv)
    sizes = (30, 300, 600) if args.quick else (1_000, 10_000, 100_000)
    rounds, patience = (24, 0.5) if args.quick else (600, 10.0)
    streams = apart(_stream.streams, sizes, rounds)
    nova = apart(_nova.answers, sizes[0])
    ranks = apart(_stream.ranks, sizes[0], {kind: answer.hosts for kind, answer in nova.items()})
    publish("speed-nova", _beside_nova(streams[sizes[0]], nova, ranks), args)
    publish("speed-sizes", _by_size(streams), args)
    worst = apart(_costs.worst_cases), apart(_nova.worst_cases, patience)
    publish("speed-worst", _worst(*worst, patience, streams[sizes[0]].seen.median), args)
    loading = apart(_costs.on_disk, (max(sizes[0], 150), sizes[1]))
    costs = {size: apart(_costs.in_memory, size) | loading[size] for size in loading}
    publish("speed-costs", _other_costs(costs, _costs.importing()), args)
    picture = _plot(streams, nova)
    if args.write:
        write_whole(FIGURES / "speed.svg", picture)


def _beside_nova(
    ours: _stream.Stream, nova: Mapping[str, _nova.Answer], ranks: Mapping[str, _stream.Ranked]
) -> str:
    gains = {kind: nova[kind].decision / times.median for kind, times in ours.by_kind.items()}
    rank_gains = {kind: nova[kind].rank / ranked.seconds for kind, ranked in ranks.items()}
    rows = [
        [
            kind,
            time_in_words(nova[kind].decision),
            time_in_words(times.median),
            time_in_words(times.p99),
            ratio_in_words(gains[kind]),
            ratio_in_words(rank_gains[kind]),
            ranks[kind].hosts,
            ranks[kind].missed_by_nova,
        ]
        for kind, times in ours.by_kind.items()
    ]
    means = [ratio_in_words(geometric_mean(ratios.values())) for ratios in (gains, rank_gains)]
    header = [
        "Request",
        "Nova",
        "Median",
        "99th pct",
        "Times faster",
        "``rank`` alone",
        "Hosts that fit",
        "Nova misses",
    ]
    return table(header, [*rows, ["geometric mean", "", "", "", *means, "", ""]])


def _by_size(streams: Mapping[int, _stream.Stream]) -> str:
    medians = [stream.seen.median for stream in streams.values()]
    growth = ["", *[ratio_in_words(after / before) for before, after in pairwise(medians)]]
    rows = [
        [
            f"{size:,}",
            *map(time_in_words, (*stream.seen, *stream.fresh)),
            grown,
            f"{stream.bytes_per_host / 1000:.1f} kB",
        ]
        for (size, stream), grown in zip(streams.items(), growth, strict=True)
    ]
    header = [
        "Hosts",
        "Median",
        "99th pct",
        "New shape",
        "Its 99th pct",
        "Times the row above",
        "Memory a host",
    ]
    return table(header, rows)


def _worst(ours: Sequence[float], nova: Sequence[float | None], patience: float, ordinary: float) -> str:
    rows = [
        [
            f"{cells // 2} on {cells}",
            "yes" if fits else "no",
            f"over {time_in_words(patience)}" if theirs is None else time_in_words(theirs),
            time_in_words(own),
            ratio_in_words(own / ordinary),
        ]
        for (cells, fits), own, theirs in zip(WORST_CASES, ours, nova, strict=True)
    ]
    return table(["Cells", "Fits", "Nova", "numasched", "Times an ordinary decision"], rows)


_COSTS = {
    "refusal": ("a refusal with its tally", "a decision"),
    "best batch": ("100 instances at once, best kind", "100 requests"),
    "worst batch": ("100 instances at once, worst kind", "100 requests"),
    "filter": ("what a per-host filter adds", "a bare loop over it"),
    "json": ("a scheduler from JSON", "``json.load``"),
    "store": ("a scheduler from SQLite", "``json.load``"),
    "catch up": ("catching up with another's claim", "``select`` on SQLite"),
    "catch up, claim": ("catching up with another's claim", "``schedule`` on SQLite"),
    "release": ("``numasched release``", "``numasched host disable``"),
    "first": ("a scheduler's first decision", "a decision"),
    "record": ("a decision with its ``Decision`` record", "a decision"),
    "one slice": ("a MIG slice, with GPUs on every host", "a decision"),
    "tied slices": ("two unlike MIG slices on the guest's cell", "a decision"),
    "hard scopes": ("the 16th member of a group with two hard scopes", "a decision"),
    "first member": ("the first member of a group that stays in one rack", "a decision"),
    "soft scope": ("the 16th member of a group with a soft scope", "a decision"),
    "job": ("a 16-guest GPU job within one rack", "its guests singly"),
    "unlike": ("a gang of 8 unlike guests", "its guests singly"),
    "refused gang": ("refusing a job of 24 that no rack holds", "a decision"),
    "small reservation": ("a boot into a reservation of 10 slots, on a full fleet", "a decision"),
    "large reservation": ("a boot into one of up to 1,000 slots", "a decision"),
    "best preemption": ("a preemption on a full fleet, best kind", "a decision"),
    "worst preemption": ("a preemption on a full fleet, worst kind", "a decision"),
    "first preemption": ("a scheduler's first preemption", "a decision"),
    "vgpu": ("a decision with a vGPU", "a decision"),
    "bandwidth": ("a decision with a port's bandwidth", "a decision"),
}


def _other_costs(
    costs: Mapping[int, Mapping[str, _costs.Pair]],
    imports: Mapping[str, _costs.Pair],
) -> str:
    rows = [
        (what, f"{size:,}", beside, costs[size][key])
        for key, (what, beside) in _COSTS.items()
        for size in costs
    ]
    rows += [(f"``{code}``", "", "its four libraries", pair) for code, pair in imports.items()]
    return table(
        ["What", "Hosts", "Takes", "Beside", "Ratio"],
        [
            [what, hosts, time_in_words(own), beside, ratio_in_words(own / other)]
            for what, hosts, beside, (own, other) in rows
        ],
    )


def _plot(streams: Mapping[int, _stream.Stream], nova: Mapping[str, _nova.Answer]) -> bytes:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure((8, 3.6), layout="constrained")
    axes, kinds = figure.subplots(), list(nova)
    for (size, stream), marker in zip(streams.items(), "o^s", strict=True):
        medians = [stream.by_kind[kind].median * 1000 for kind in kinds]
        axes.plot(medians, kinds, marker, label=f"numasched, {size:,} hosts")
    axes.plot(
        [nova[kind].decision * 1000 for kind in kinds], kinds, "kD", label=f"Nova, {min(streams):,} hosts"
    )
    axes.set(xscale="log", xlabel="milliseconds for a decision (median)")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    picture = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "numasched"}):
        figure.savefig(picture, format="svg", metadata={"Date": None})
    return picture.getvalue()
