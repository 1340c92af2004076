"""The ``numasched placement`` command."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import cast

from numasched.cli import _options as options
from numasched.cli._output import DONE, REFUSED, print_result, progress
from numasched.errors import printable
from numasched.formats._internal import counted
from numasched.openstack import Drift, MirroredStore, Placement, Provider, candidate_queries, provider_trees
from numasched.openstack._internal import LEASE, capacity_of

_ACTIONS = {
    "sync": "make Placement's flat providers and consumers match a store",
    "audit": "finish or roll back the claims of crashed processes, and then sync",
    "export": "write the hosts to Placement as trees of cells and devices, with their usage",
    "query": "print a request's GET /allocation_candidates queries",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sync, audit, export, query = parsers = options.add_actions(parser, _ACTIONS)
    for action in (sync, audit):
        options.add_store(action)
        action.add_argument("--dry-run", action="store_true", help="only say what differs")
    audit.add_argument(
        "--lease",
        metavar="TIME",
        type=options.duration,
        default=LEASE,
        help="give up claims that have waited this long for Placement, such as 90s or 1h; "
        f"default: {LEASE / timedelta(minutes=1):g}m",
    )
    options.add_fleet_or_store(export)
    export.add_argument("--dry-run", action="store_true", help="only print the trees; needs no Placement")
    options.add_request(query)
    options.add_fleet_or_store(query, required=False)
    query.add_argument("--ask", action="store_true", help="also ask Placement, and print the hosts it finds")
    for action in parsers:
        options.add_config(action)
        options.add_format(action)


def run(args: argparse.Namespace) -> int:
    return {"sync": _mirror, "audit": _mirror, "export": _export, "query": _query}[args.action](args)


def _mirror(args: argparse.Namespace) -> int:
    store = cast(MirroredStore, options.store_of(args, mirrored=True))
    with progress("comparing hosts") as report:
        if args.action == "audit":
            drifts = store.audit(lease=args.lease, dry_run=args.dry_run, progress=report)
        else:
            drifts = store.sync(dry_run=args.dry_run, progress=report)
    left = sum(not drift.repaired for drift in drifts)
    summary = f"{len(drifts) - left} repaired, {left} left." if drifts else "Placement matches the store."
    print_result(args, drifts, lambda: _with_drifts(drifts, summary))
    return REFUSED if left else DONE


def _with_drifts(drifts: Sequence[Drift], summary: str) -> str:
    lines = [f"{drift.kind:<19}{drift}{'; repaired' if drift.repaired else ''}" for drift in drifts]
    return "\n".join([*lines, summary])


def _export(args: argparse.Namespace) -> int:
    conf = options.config_of(args)
    trees = provider_trees(options.fleet_of(args), conf)
    if args.dry_run:
        print_result(
            args,
            trees,
            lambda: "\n".join(printable(line) for tree in trees for line in _tree_lines(tree, "")),
        )
        return DONE
    with progress("exporting hosts") as report:
        left = Placement.from_config(conf).export(trees, progress=report)
    summary = f"Exported {counted(len(trees), 'host')}{', except as above' if left else ''}."
    print_result(args, {"hosts": len(trees), "drifts": left}, lambda: _with_drifts(left, summary))
    return REFUSED if left else DONE


def _tree_lines(provider: Provider, indent: str) -> Iterator[str]:
    yield f"{indent}{provider.name}  {' '.join(sorted(provider.traits))}".rstrip()
    for name, inventory in provider.inventories.items():
        used = sum(held.get(name, 0) for held in provider.allocations.values())
        yield f"{indent}  {name}: {used} of {capacity_of(inventory)}"
    for child in provider.children:
        yield from _tree_lines(child, f"{indent}    ")


def _query(args: argparse.Namespace) -> int:
    conf, request = options.config_of(args), options.request_of(args)
    source = None if args.fleet is None and args.store is None else options.fleet_or_store_of(args)
    with options.errors_name_request_files(args):
        queries = candidate_queries(request, source, conf)
    result: dict[str, object] = {
        "queries": [{"path": str(query), "flat": query.flat, "legacy": query.legacy} for query in queries]
    }
    lines = [f"GET {query}" for query in queries]
    if args.ask:
        result["hosts"] = hosts = Placement.from_config(conf).candidate_hosts(queries)
        lines.append(printable(f"Candidates: {', '.join(hosts) or 'none'}"))
    print_result(args, result, lambda: "\n".join(lines))
    return REFUSED if result.get("hosts") == [] else DONE
