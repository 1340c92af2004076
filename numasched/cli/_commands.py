"""The subcommands. Each is a module with ``add_arguments(parser)`` and ``run(args)``, loaded on use."""

from __future__ import annotations

import argparse
import importlib
from typing import Protocol, cast

COMMANDS = {
    "schedule": "place a guest, and show where its CPUs, pages and devices go",
    "explain": "say why hosts refuse a request, or why it goes where it goes",
    "lint": "check flavors against the configuration and a fleet",
    "import": "make a fleet document from descriptions of hosts, or from Nova's database",
    "show": "draw a host, with who is pinned where",
    "report": "write one HTML page about a fleet",
    "domain": "print the libvirt domain XML of an instance",
    "load": "add a fleet document to a store, or update the store from it",
    "export": "print a store's fleet and claims as a fleet document",
    "host": "disable, enable or remove a host of a store",
    "release": "free what instances hold",
    "move": "resize, migrate, evacuate or rebuild an instance, or end its move",
    "audit": "find claims that no instance uses, and anything given out twice",
    "reshape": "give a legacy host the new CPU sets while its guests run",
    "upgrade": "show how far the CPU-pinning upgrade is, or migrate stored requests",
    "capacity": "count how many more guests fit, and what runs out first",
    "drain": "plan the moves that empty hosts, or find failures that cannot be absorbed",
    "make-room": "plan the fewest live migrations that let a request fit",
    "apply": "carry out a plan's moves in a store",
    "simulate": "replay a trace of arrivals and departures",
    "placement": "keep a Placement service in step with a store, or export to one",
}


class Command(Protocol):
    def add_arguments(self, parser: argparse.ArgumentParser) -> None: ...

    def run(self, args: argparse.Namespace) -> int: ...


def command_named(name: str) -> Command:
    return cast(Command, importlib.import_module(f"numasched.cli._{name.replace('-', '_')}"))
