"""What the benchmarks have in common: their options, the peer's folder and the manual's tables."""

from __future__ import annotations

import argparse
import importlib
import multiprocessing
import os
import platform
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any

from numasched._io import write_whole

ROOT = Path(__file__).resolve().parent.parent
FIGURES = ROOT / "doc" / "figures"
SHARED = Path(os.environ.get("NUMASCHED_SHARED", ROOT.parent / "shared"))


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--quick", action="store_true", help="small sizes, to see that it runs")
    size.add_argument("--write", action="store_true", help="replace the figures in the manual")
    return parser


def peer_module(name: str) -> ModuleType:
    """``workloads`` or ``nova_peer``, from the sample folder."""
    folder = SHARED / "peer"
    if not folder.is_dir():
        sys.exit(f"the benchmarks need the sample folder; {folder} is not there, so set NUMASCHED_SHARED")
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    return importlib.import_module(name)


def apart(work: Callable[..., Any], *arguments: object) -> Any:
    """Run a measurement in a process of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def time_in_words(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def ratio_in_words(ratio: float) -> str:
    return f"{float(f'{ratio:.2g}'):,.0f}" if ratio >= 10 else f"{ratio:.2f}"


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    model = models[0] if models else platform.machine()
    return f"{os.cpu_count()} CPUs ({model}), Python {platform.python_version()}"


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """A table in reStructuredText, which also reads well in a terminal."""
    lines = [[str(value) or "-" for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    rule = ["=" * width for width in widths]
    return "".join(
        "  ".join(map(str.ljust, line, widths)).rstrip() + "\n"
        for line in (rule, lines[0], rule, *lines[1:], rule)
    )


def publish(name: str, text: str, args: argparse.Namespace) -> None:
    """Print the figures, and under ``--write`` put them in the manual too."""
    text = f"{text}\nMeasured by ``python -m benchmarks.{name.partition('-')[0]}`` on {machine()}.\n"
    print(text, flush=True)
    if args.write:
        write_whole(FIGURES / f"{name}.rst", text)
