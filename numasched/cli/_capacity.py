"""The ``numasched capacity`` command."""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence

import attrs

from numasched.cli import _options as options
from numasched.cli._output import BAD_INPUT, DONE, print_error, print_result, progress, table
from numasched.errors import InvalidRequest, printable
from numasched.formats import dump, load_flavors
from numasched.model._internal import unknown_label
from numasched.planning import Capacity, GangCapacity, capacity, gang_capacity
from numasched.scheduler import Scheduler

_LIMITS_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_fleet_or_store(parser)
    options.add_request(parser, several=True)
    options.add_input_file(
        parser,
        "--flavors",
        "count each flavor of a list, such as openstack flavor list --long -f json prints",
    )
    parser.add_argument("--by-host", action="store_true", help="list every host in the text, as JSON does")
    parser.add_argument(
        "--by-label", metavar="LABEL", help="list the domains of this label, such as rack, in the text"
    )
    options.add_config(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> int:
    if args.flavors is not None:
        return _run_for_many(args)
    request, *others = options.requests_of(args)
    scheduler = Scheduler(options.fleet_or_store_of(args), options.config_of(args))
    with options.errors_name_request_files(args), progress("Filling hosts") as report:
        result = (
            gang_capacity(scheduler, [request, *others], progress=report)
            if others
            else capacity(scheduler, request, progress=report)
        )
    _check_label(args.by_label, [result])
    print_result(args, result, lambda: _text_of_one(result, args.by_host, args.by_label))
    return DONE


def _run_for_many(args: argparse.Namespace) -> int:
    if args.flavor is not None:
        raise InvalidRequest("cannot be given together with --flavors", key="--flavor")
    flavors = load_flavors(args.flavors)
    template = options.unchecked_request_of(args)
    scheduler = options.scheduler_on_copy(options.fleet_or_store_of(args), options.config_of(args))
    results, errors = [], []
    with progress("Counting flavors") as report:
        for number, flavor in enumerate(flavors, 1):
            named = attrs.evolve(flavor, name=flavor.name or f"flavor {number}")
            try:
                results.append(capacity(scheduler, dump(attrs.evolve(template, flavor=named))))
            except InvalidRequest as error:  # it should not hide the other flavors
                errors.append(f"{args.flavors}: {named.name}: {error}")
            report(number, len(flavors))
    _check_label(args.by_label, results)
    print_result(args, results, lambda: _text_of_many(results, args.by_host, args.by_label))
    for message in errors:
        print_error(message)
    return BAD_INPUT if errors else DONE


def _check_label(label: str | None, results: Sequence[Capacity | GangCapacity]) -> None:
    if label is not None and results and label not in results[0].labels:
        raise unknown_label(label, results[0].labels, "--by-label")


def _text_of_one(result: Capacity | GangCapacity, by_host: bool, label: str | None) -> str:
    if isinstance(result, Capacity):
        return _text(result, by_host, label)
    parts = [
        f"Room for {result.total} more such gangs. The next is refused:\n{result.limit}",
        "" if label is None else _counts(label, result.labels[label]),
        _counts("host", result.hosts) if by_host else "",
    ]
    return "\n\n".join(filter(None, parts))


def _text(result: Capacity, by_host: bool, label: str | None) -> str:
    what = f"of {printable(result.flavor)}" if result.flavor else "such guests"
    headline = f"Room for {result.total} more {what}."
    if result.stranded:
        amounts = ", ".join(
            f"{amount} {printable(name)}" for name, amount in result.stranded_resources.items()
        )
        headline += f"\nStranded on the wrong cells or slots: room for {result.stranded} more ({amounts})."
    limits = [(limit.hosts, limit.guests, limit.text) for limit in result.limits]
    if rest := limits[_LIMITS_SHOWN:]:
        limits[_LIMITS_SHOWN:] = [(sum(row[0] for row in rest), sum(row[1] for row in rest), "other reasons")]
    parts = [
        headline,
        table(("hosts", "guests", "what stops them"), limits) if limits else "",
        _counts("zone", result.zones),
        _counts("aggregate", result.aggregates),
        "" if label is None else _counts(label, result.labels[label]),
        table(("reservation", "unused slots"), list(result.reserved.items())) if result.reserved else "",
    ]
    if by_host:
        rows = [(name, host.count, host.stranded, host.limit) for name, host in result.hosts.items()]
        parts.append(table(("host", "guests", "stranded", "what stops it"), rows))
    return "\n\n".join(filter(None, parts))


def _counts(title: str, counts: Mapping[str, int]) -> str:
    return table((title, "guests"), list(counts.items())) if counts else ""


def _text_of_many(results: Sequence[Capacity], by_host: bool, label: str | None) -> str:
    if by_host or label:
        return "\n\n".join(_text(result, by_host, label) for result in results)
    zones = list(results[0].zones) if results and len(results[0].zones) > 1 else []
    rows = [
        (
            result.flavor,
            result.total,
            *[result.zones[zone] for zone in zones],
            result.stranded,
            _first_limit(result),
        )
        for result in results
    ]
    return table(("flavor", "total", *zones, "stranded", "what runs out first"), rows)


def _first_limit(result: Capacity) -> str:
    """The limit of the hosts that take the most guests, and not of those that do not suit the flavor."""
    return max(result.limits, key=lambda limit: limit.guests).text if result.limits else "there are no hosts"
