"""The ``numasched audit`` command."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from datetime import timedelta

from numasched.cli import _options as options
from numasched.cli._output import DONE, REFUSED, print_result
from numasched.errors import printable, some_of
from numasched.formats._internal import counted
from numasched.operations import AuditReport, audit
from numasched.operations._internal import GRACE

_DONE = {"release": "released", "confirm": "confirmed", "revert": "reverted"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_fleet_or_store(parser)
    options.add_input_file(
        parser,
        "--instances",
        "every instance that exists: a mapping to their states, or what openstack server list "
        "--all-projects --long -f json prints; without it, claims are only checked against each other",
    )
    parser.add_argument(
        "--release", action="store_true", help="release unused claims and end abandoned moves in the store"
    )
    parser.add_argument(
        "--grace",
        metavar="TIME",
        type=options.duration,
        default=GRACE,
        help="spare claims that are younger than this, such as 90s, 30m or 2d; "
        f"default: {GRACE / timedelta(hours=1):g}h",
    )
    parser.add_argument(
        "--max-missing",
        metavar="N",
        type=int,
        help="release nothing if the list lacks more instances than this; default: a tenth, from 1 to 100",
    )
    options.add_config(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> int:
    report = audit(
        options.fleet_or_store_of(args),
        args.instances,
        options.config_of(args),
        release=args.release,
        grace=args.grace,
        max_missing=args.max_missing,
    )
    print_result(args, report, lambda: "\n".join(map(printable, _lines(report))))
    return DONE if report.clean else REFUSED


def _lines(report: AuditReport) -> Iterator[str]:
    for finding in report.findings:
        remedy = finding.remedy and (_DONE[finding.remedy] if finding.done else f"to {finding.remedy}")
        yield f"{finding.kind:<15} {finding}" + (f"; {remedy}" if remedy else "")
    if report.spared:
        yield f"{'spared':<15} {printable(some_of(report.spared))}: claimed too recently to be judged"
    done = sum(finding.done for finding in report.findings)
    remedies = sum(finding.remedy is not None for finding in report.findings)
    counts = {
        "fixed": done,
        "that --release would fix": remedies - done,
        "to look into": len(report.findings) - remedies,
    }
    outcome = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    yield f"Audited {counted(report.instances, 'instance')}: {outcome or 'nothing found'}."
