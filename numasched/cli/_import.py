"""The ``numasched import`` command."""

from __future__ import annotations

import argparse
import os
import re

from numasched._io import is_sqlite_database
from numasched.cli import _options as options
from numasched.cli._output import DONE, write_fleet
from numasched.errors import InvalidFleet
from numasched.formats import import_hosts
from numasched.model import Fleet

_URL = re.compile(r"[A-Za-z][\w+]*://")
_ONLY_FOR_DESCRIPTIONS = (
    "local",
    "name",
    "cpu_dedicated_set",
    "cpu_shared_set",
    "vcpu_pin_set",
    "memory_mb",
    "threads_per_core",
    "disk_gb",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_input_file(
        parser,
        "files",
        "the output of virsh capabilities, domcapabilities or nodedev-dumpxml, lstopo --of xml, lscpu or "
        "numactl --hardware; a copy of /sys or its tar archive; a compute node's nova.conf or provider.yaml; "
        "or a database of Nova's",
        nargs="*",
    )
    parser.add_argument(
        "--device-spec",
        metavar="JSON",
        action="append",
        default=[],
        help="take the PCI devices that this entry of Nova's [pci] device_spec selects; may be repeated",
    )
    options.add_config(parser)
    options.add_format(parser, default="yaml")
    options.add_output(parser)

    host = parser.add_argument_group("from descriptions of hosts").add_argument
    host("--local", action="store_true", help="read this machine")
    host("--name", help="the host's name; it also says that all the files describe one machine")
    host("--cpu-dedicated-set", metavar="CPUS", help="the CPUs for pinned guests, such as 2-7,^3")
    host("--cpu-shared-set", metavar="CPUS", help="the CPUs for floating guests")
    host("--vcpu-pin-set", metavar="CPUS", help="the CPUs of a legacy host, for both kinds of guest")
    host("--memory-mb", metavar="N", type=int, help="memory, if no file has it; for the cells with CPUs")
    host("--threads-per-core", metavar="N", type=int, help="SMT threads, if no file lists CPU siblings")
    host("--disk-gb", metavar="N", type=int, help="the disk for guests; without it, disk is not tracked")

    nova = parser.add_argument_group("from Nova's databases, which are only read").add_argument
    nova(
        "--nova-database",
        metavar="URL",
        action="append",
        default=[],
        help="the database of one of Nova's cells, with hosts and instances; repeat it for each",
    )
    nova("--nova-api-database", metavar="URL", help="the API database, with aggregates and server groups")
    nova("--placement-database", metavar="URL", help="Placement's database, with traits and custom resources")
    nova(
        "--from-nova",
        action="store_true",
        help="take the URLs from --config-file, and so keep passwords out of ps",
    )


def run(args: argparse.Namespace) -> int:
    databases = [file for file in args.files if _is_database(file)]
    if any([databases, args.nova_database, args.nova_api_database, args.placement_database, args.from_nova]):
        fleet = _from_nova(args, databases)
    else:
        fleet = _from_descriptions(args)
    write_fleet(args, fleet)
    return DONE


def _is_database(file: str) -> bool:
    if not os.path.isfile(file):  # reading from a pipe would consume its start
        return bool(_URL.match(file))
    return is_sqlite_database(file)


def _from_descriptions(args: argparse.Namespace) -> Fleet:
    if not args.files and not args.local:
        raise InvalidFleet("there is nothing to import", hint="give a FILE, --local or --nova-database")
    return import_hosts(
        args.files,
        device_specs=args.device_spec,
        conf=options.config_of(args) if args.config_file else None,
        **{name: getattr(args, name) for name in _ONLY_FOR_DESCRIPTIONS},
    )


def _from_nova(args: argparse.Namespace, databases: list[str]) -> Fleet:
    from numasched.openstack import import_nova

    for file in args.files:
        if file not in databases:
            hint = "import it by itself, or give a nova.conf as --config-file"
            raise InvalidFleet("cannot be imported together with Nova's database", file=file, hint=hint)
    for name in _ONLY_FOR_DESCRIPTIONS:
        if (value := getattr(args, name)) is not None and value is not False:
            raise InvalidFleet("does not apply to Nova's database", key=f"--{name.replace('_', '-')}")
    if args.from_nova and not args.config_file:
        raise InvalidFleet(
            "needs the nova.conf that names the databases, as --config-file", key="--from-nova"
        )
    return import_nova(
        [*databases, *args.nova_database] or None,
        args.nova_api_database,
        placement_database=args.placement_database,
        conf=options.config_of(args),
        device_specs=args.device_spec,
    )
