"""The ``numasched lint`` command."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from numasched.cli import _options as options
from numasched.cli._output import DONE, REFUSED, print_result, progress
from numasched.formats import load_image
from numasched.formats._internal import counted
from numasched.model import Fleet
from numasched.planning import Finding
from numasched.planning._internal import findings_of, flavors_to_lint
from numasched.scheduler import Scheduler


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_input_file(
        parser,
        "flavors",
        "a flavor, a request, or a list such as openstack flavor list --long -f json prints",
        nargs="+",
    )
    options.add_input_file(
        parser, "--image", "check each flavor with this image, as openstack image show -f json prints it"
    )
    options.add_fleet_or_store(parser, required=False)
    options.add_config(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> int:
    flavors = [flavor for file in args.flavors for flavor in flavors_to_lint(file)]
    image = None if args.image is None else load_image(args.image)
    fleet = Fleet() if args.fleet is None and args.store is None else options.fleet_of(args)
    with progress("Checking flavors") as report:
        findings = findings_of(Scheduler(fleet, options.config_of(args)), flavors, image, report)
    print_result(args, findings, lambda: _text(findings, len(flavors)))
    return REFUSED if any(finding.severity == "error" for finding in findings) else DONE


def _text(findings: Sequence[Finding], flavors: int) -> str:
    errors = sum(finding.severity == "error" for finding in findings)
    counts = f"{counted(errors, 'error')} and {counted(len(findings) - errors, 'warning')}"
    return "\n".join([*map(str, findings), f"{counts} in {counted(flavors, 'flavor')}."])
