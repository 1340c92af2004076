"""The ``numasched simulate`` command."""

from __future__ import annotations

import argparse

from numasched.cli import _options as options
from numasched.cli._output import DONE, print_result, progress, table
from numasched.conf import Config, load_config
from numasched.conf._internal import PRESETS
from numasched.errors import InvalidInput, InvalidRequest
from numasched.formats import load_fleet
from numasched.model import Fleet
from numasched.planning import (
    Arrival,
    Simulation,
    load_nodes,
    load_trace,
    plot_simulations,
    simulate,
    uniform_fleet,
)
from numasched.planning._internal import plot_format
from numasched.stores import open_store

_HOST_OPTIONS = ("hosts", "cells", "cpus", "memory_mb", "gpus")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    trace = parser.add_argument_group("the guests")
    options.add_input_file(trace, "--trace", "a CSV file, which may be gzipped", required=True)
    trace.add_argument("--skip", metavar="N", type=int, default=0, help="leave out the first N arrivals")
    trace.add_argument("--arrivals", metavar="N", type=int, help="replay only N arrivals")
    trace.add_argument("--floating", action="store_true", help="do not pin guests whose row names no policy")
    trace.add_argument(
        "--split-above-mb", metavar="MB", type=int, help="guests with more memory span two cells; 0 for none"
    )

    options.add_fleet_or_store(parser, required=False)
    hosts = parser.add_argument_group("the hosts, without --fleet or --store")
    options.add_input_file(hosts, "--nodes", "a list of hosts with the columns of Alibaba's trace")
    hosts.add_argument("--hosts", metavar="N", type=int, help="this many equal hosts; default: 50")
    hosts.add_argument("--cells", metavar="N", type=int, help="NUMA cells per host; default: 2")
    hosts.add_argument("--cpus", metavar="N", type=int, help="CPUs per host; default: 80")
    hosts.add_argument("--memory-mb", metavar="MB", type=int, help="memory per host; default: 184320")
    hosts.add_argument("--gpus", metavar="N", type=int, help="GPUs per host; default: 0")

    runs = parser.add_argument_group("the runs; the default is one for each preset")
    runs.add_argument("--preset", choices=sorted(PRESETS), action="append", default=[], help="add a run")
    options.add_input_file(
        runs,
        "--config-file",
        "add a run with this nova.conf, or directory of them",
        action="append",
        default=[],
    )
    runs.add_argument("--make-room", action="store_true", help="repeat each run with live migrations allowed")
    runs.add_argument("--max-moves", metavar="N", type=int, help="with --make-room, the move limit per guest")
    departures = runs.add_mutually_exclusive_group()
    departures.add_argument("--load", metavar="SHARE", type=_share, help="hold a load, such as 0.95 or 95%%")
    departures.add_argument("--fill", action="store_true", help="no departures; stop at the first refusal")
    runs.add_argument("--warm-up", metavar="N", type=int, default=0, help="measure after N arrivals")

    parser.add_argument("--plot", metavar="FILE", help="also draw the runs, in a .png, .svg or .pdf file")
    options.add_format(parser)


def _share(text: str) -> float:
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share such as 0.95 or 95%") from None


def run(args: argparse.Namespace) -> int:
    if args.plot is not None:
        plot_format(args.plot)
    if args.max_moves is not None and not args.make_room:
        raise InvalidInput("needs --make-room", key="--max-moves")
    configs = _configs(args)
    fleet, trace = _fleet(args, next(iter(configs.values()))), _trace(args)
    schedulers = {name: options.scheduler_on_copy(fleet, conf) for name, conf in configs.items()}
    runs: dict[str, Simulation] = {}
    for make_room in (False, True) if args.make_room else (False,):
        for name, scheduler in schedulers.items():
            title = f"{name} + room" if make_room else name
            with progress(title) as report:
                try:
                    runs[title] = simulate(
                        scheduler,
                        trace,
                        load=args.load,
                        fill=args.fill,
                        warm_up=args.warm_up,
                        make_room=make_room,
                        max_moves=args.max_moves,
                        progress=report,
                    )
                except InvalidRequest as error:
                    raise error.in_file(args.trace) from None
    print_result(args, {"runs": runs}, lambda: _text(runs))
    if args.plot is not None:
        plot_simulations(runs, args.plot)
    return DONE


def _configs(args: argparse.Namespace) -> dict[str, Config]:
    presets = args.preset or ([] if args.config_file else sorted(PRESETS))
    configs = {name: load_config({"numasched": {"preset": name}}) for name in presets}
    return configs | {
        f"./{file}" if file in configs else file: options.read_config([file]) for file in args.config_file
    }


def _fleet(args: argparse.Namespace, conf: Config) -> Fleet:
    sizes = {name: getattr(args, name) for name in _HOST_OPTIONS if getattr(args, name) is not None}
    source = next((name for name in ("fleet", "store", "nodes") if getattr(args, name) is not None), None)
    if source is None:
        return uniform_fleet(**sizes, pinned=not args.floating)
    allowed = ("nodes", "cells") if source == "nodes" else ()
    for name in ("nodes", *sizes):
        if getattr(args, name) is not None and name not in allowed:
            raise InvalidInput(f"cannot be combined with --{source}", key=f"--{name.replace('_', '-')}")
    if source == "nodes":
        return load_nodes(args.nodes, **sizes, pinned=not args.floating)
    if source == "fleet":
        return load_fleet(args.fleet, conf=conf)
    # Not by `store_of`, which would read the configurations of all the runs as one.
    with open_store(args.store, create=False) as store:
        return options.with_silent_hosts_down(store, conf)


def _trace(args: argparse.Namespace) -> tuple[Arrival, ...]:
    if args.arrivals is not None and args.arrivals < 1:
        raise InvalidInput("must be at least 1", key="--arrivals", value=args.arrivals)
    trace = load_trace(args.trace, pinned=not args.floating, split_above_mb=args.split_above_mb)
    if not 0 <= args.skip < len(trace):
        problem = f"must be at least 0, and less than the trace's {len(trace)} arrivals"
        raise InvalidInput(problem, key="--skip", value=args.skip)
    return trace[args.skip :][: args.arrivals]


def _text(runs: dict[str, Simulation]) -> str:
    columns = [_column(run) for run in runs.values()]
    shown = [label for label in columns[0] if any(column[label] != "-" for column in columns)]
    widths = [max(map(len, [name, *column.values()])) for name, column in zip(runs, columns, strict=True)]
    return table(
        ("", *map(str.rjust, runs, widths)),
        [(label, *map(str.rjust, [column[label] for column in columns], widths)) for label in shown],
    )


def _column(run: Simulation) -> dict[str, str]:
    first = run.first_refusal
    return {
        "guests offered": str(run.offered),
        "guests refused": str(run.refused),
        "guests preempted": str(run.preempted or "-"),
        "CPUs offered": str(run.offered_cpus),
        "CPUs refused": f"{run.refused_share:.2%}",
        "first refusal, at arrival": str(first.arrivals) if first else "-",
        "CPUs in use by then": f"{first.cpu_use:.1%}" if first else "-",
        "mean CPUs in use": f"{run.cpu_use:.1%}",
        "mean memory in use": f"{run.memory_use:.1%}",
        "mean CPUs stranded": f"{run.stranded:.1%}",
        "guests let in by moves": str(run.rescued or "-"),
        "moves": str(run.moves or "-"),
        "most moves for one guest": str(run.longest_plan or "-"),
    }
