"""Plotting several simulations in one figure."""

from __future__ import annotations

import io
import os
import warnings
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any

from numasched._io import FilePath, write_whole
from numasched.errors import InvalidInput, MissingExtra, printable
from numasched.planning._simulate.results import Sample, Simulation

# No date, so that the same runs give the same file.
_METADATA: dict[str, dict[str, None]] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
# Okabe and Ito's colours, which the colour-blind can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", ":", "-.")
_UNITS = (("days", 86_400), ("hours", 3_600), ("minutes", 60), ("seconds", 1))


_PANELS: tuple[tuple[str, Callable[[Sample], float], bool], ...] = (
    ("CPUs refused so far", attrgetter("refused_cpus"), False),
    ("CPUs in use", attrgetter("cpu_use"), True),
    ("CPUs free but stranded", attrgetter("stranded"), True),
    ("Live migrations so far", attrgetter("moves"), False),
)


def plot_format(path: FilePath) -> str:
    """Return the format for this file name. Call it before a long run, to learn early if plotting fails."""
    file = os.fsdecode(path)
    suffix = os.path.splitext(file)[1][1:].lower()
    if suffix not in _METADATA:
        raise InvalidInput("a plot's name must end in .png, .svg or .pdf", file=file)
    if not os.path.isdir(os.path.dirname(file) or os.curdir):
        raise InvalidInput("cannot be written: its folder does not exist", file=file)
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise MissingExtra("plots", "plotting") from None
    return suffix


def plot_simulations(runs: Mapping[str, Simulation], path: FilePath) -> None:
    """Draw refused CPUs, use, stranding and moves for these named runs, in a PNG, SVG or PDF file.

    Raises `MissingExtra` without matplotlib.
    """
    suffix = plot_format(path)
    if not runs:
        raise InvalidInput("there is nothing to plot", key="runs")
    import matplotlib

    content = io.BytesIO()
    # Names are the user's text: a dollar sign starts no formula, and a missing glyph is no cause for alarm.
    style: Any = {"text.parse_math": False, "svg.hashsalt": "numasched", "font.size": 9}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        _figure(runs).savefig(content, format=suffix, dpi=110, metadata=_METADATA[suffix])
    write_whole(path, content.getvalue())


def _figure(runs: Mapping[str, Simulation]) -> Any:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

    panels = _PANELS if any(run.moves for run in runs.values()) else _PANELS[:-1]
    figure = Figure(figsize=(8, 0.6 + 1.8 * len(panels)), layout="constrained")
    label, position = _x_axis(runs)
    for axes, (title, value, is_share) in zip(figure.subplots(len(panels), sharex=True), panels, strict=True):
        for number, run in enumerate(runs.values()):
            turn, colour = divmod(number, len(_COLOURS))
            points = [position(sample) for sample in run.samples], [value(sample) for sample in run.samples]
            # Earlier lines are wider, so that they still show where a later one covers them.
            width = 1.2 + 1.2 * (len(runs) - 1 - number) / len(runs)
            axes.plot(*points, _DASHES[turn % len(_DASHES)], color=_COLOURS[colour], linewidth=width)
        axes.set_title(title, loc="left")
        axes.grid(color="0.9")
        axes.spines[["top", "right"]].set_visible(False)
        if is_share:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        else:
            axes.set_ylim(top=max(axes.get_ylim()[1], 1))
            axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
            axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set_xlabel(label)
    names = [printable(name) for name in runs]
    figure.legend(axes.lines, names, loc="outside upper center", ncols=min(len(runs), 4), frameon=False)
    return figure


def _x_axis(runs: Mapping[str, Simulation]) -> tuple[str, Callable[[Sample], float]]:
    """Return the x axis: time, or arrivals at a held load, where the trace's clock means nothing."""
    span = max(run.samples[-1].time for run in runs.values())
    if not span or any(run.load is not None for run in runs.values()):
        return "arrivals", attrgetter("arrivals")
    unit, seconds = next((unit for unit in _UNITS if span >= 3 * unit[1]), _UNITS[-1])
    return f"{unit} since the first arrival", lambda sample: sample.time / seconds
