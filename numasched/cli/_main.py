"""Parsing the command line, running a subcommand, and turning its errors into an exit status.

Each subcommand is a module with ``add_arguments(parser)`` and ``run(args)``, imported only when it is used.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NoReturn

from numasched.cli._flag_errors import name_the_flag
from numasched.cli._output import (
    BAD_INPUT,
    INTERRUPTED,
    PIPE_CLOSED,
    REFUSED,
    STANDARD_INPUT,
    STORE_FAILURE,
    print_error,
    print_result,
)
from numasched.errors import (
    InvalidInput,
    NoValidHost,
    NumaschedError,
    NumaschedWarning,
    StoreError,
    did_you_mean,
)

COMMANDS = {
    "schedule": "place a guest, and show where its CPUs, pages and devices go",
    "explain": "say why hosts refuse a request, or why it goes where it goes",
    "lint": "check flavors against the configuration and a fleet",
    "import": "make a fleet document from descriptions of hosts, or from Nova's database",
    "show": "draw a host, and which guest is pinned to each CPU",
    "report": "write one HTML page about a fleet",
    "domain": "print the libvirt domain XML of an instance",
    "load": "add a fleet document to a store, or update the store from it",
    "export": "print a store's fleet and claims as a fleet document",
    "host": "disable, enable or remove hosts or their devices, or record a host's report",
    "find": "look up the claims of an instance, a project or a server group in a store",
    "release": "free the resources of instances",
    "reservation": "make, list, repair or end reservations, which hold room for a project",
    "move": "resize, migrate, evacuate or rebuild an instance, or end its move",
    "audit": "find claims that no instance uses, and anything given out twice",
    "reshape": "give a legacy host the new CPU sets while its guests run",
    "upgrade": "show how far the CPU-pinning upgrade is, or migrate stored requests",
    "capacity": "count how many more guests fit, and what runs out first",
    "drain": "plan the moves that empty hosts, or find hosts whose guests could not be evacuated",
    "make-room": "plan the fewest moves that let a request fit",
    "rebalance": "plan a few moves after which more guests of one kind fit",
    "waves": "plan to empty many hosts in turn, in few waves",
    "hosts-needed": "count the hosts to add for a demand",
    "apply": "carry out a plan's moves in a store",
    "simulate": "replay a trace of arrivals and departures",
    "placement": "keep a Placement service in step with a store, or export to one",
}

_EXIT_STATUS = "exit status: 0 done, 1 no valid host or another negative answer, 2 bad input, 3 store failure"


class _StoreOnce(argparse.Action):
    """Refuses a repeated option. argparse would silently keep the last of ``--fleet a --fleet b``."""

    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, value: Any, flag: str | None = None
    ) -> None:
        if flag and not self.choices and getattr(args, self.dest) not in (self.default, value):
            parser.error(f"{flag} is given twice, but takes one value")
        setattr(args, self.dest, value)


class _CommandParser(argparse.ArgumentParser):
    def __init__(self, *arguments: Any, **keys: Any) -> None:
        super().__init__(*arguments, **keys)
        self.register("action", None, _StoreOnce)

    def error(self, message: str) -> NoReturn:
        print_error(f"{message}; see {self.prog} --help")
        self.exit(BAD_INPUT)


class _PrintVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *unused: object, **more: object) -> NoReturn:
        from importlib.metadata import version

        print(f"numasched {version('numasched')}")
        parser.exit()


def parser_for(name: str) -> argparse.ArgumentParser:
    # An abbreviation that works today would break when a flag is added.
    parser = _CommandParser(
        f"numasched {name}", description=COMMANDS[name], epilog=_EXIT_STATUS, allow_abbrev=False
    )
    _command_module(name).add_arguments(parser)
    return parser


def _command_name(arguments: Sequence[str]) -> str:
    listing = "\n".join(f"  {name:<13}{purpose}" for name, purpose in COMMANDS.items())
    parser = _CommandParser(
        "numasched",
        usage="numasched COMMAND [--help] ...",
        description=f"Place virtual machines on NUMA hosts.\n\ncommands:\n{listing}",
        epilog=_EXIT_STATUS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_PrintVersion, nargs=0, help="show the version and exit")
    parser.add_argument("command", metavar="COMMAND", nargs="?", help=argparse.SUPPRESS)
    if not arguments:
        parser.exit(BAD_INPUT, parser.format_help())
    name: str | None = parser.parse_known_args(arguments[:1])[0].command
    if name is None:
        parser.error(f"the command must come before {arguments[0]}")
    if name not in COMMANDS:
        parser.error("; ".join(filter(None, [f"there is no command {name}", did_you_mean(name, COMMANDS)])))
    return name


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, or the process's, and return its exit status."""
    with contextlib.ExitStack() as stack:
        # A stream is None if it was closed before the start.
        stack.enter_context(contextlib.redirect_stdout(sys.stdout or io.StringIO()))
        stack.enter_context(contextlib.redirect_stderr(sys.stderr or io.StringIO()))
        stack.callback(_drop_unwritten_output)
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("default", NumaschedWarning)
        warnings.showwarning = lambda message, *where, **more: print_error(f"warning: {message}")
        return _run_for_status(sys.argv[1:] if argv is None else argv)


def _run_for_status(arguments: Sequence[str]) -> int:
    try:
        try:
            return _run(arguments)
        finally:
            sys.stdout.flush()
    except SystemExit as stop:  # argparse's way to end
        return stop.code if isinstance(stop.code, int) else BAD_INPUT
    except NumaschedError as error:
        print_error(str(error))
        store_failed = isinstance(error, StoreError) and not isinstance(error, InvalidInput)
        return STORE_FAILURE if store_failed else BAD_INPUT
    except KeyboardInterrupt:
        print_error("interrupted")
        return INTERRUPTED
    except BrokenPipeError:
        return PIPE_CLOSED
    except OSError as error:
        print_error(
            str(error) if error.filename else f"the output cannot be written: {error.strerror or error}"
        )
        return BAD_INPUT
    except MemoryError:
        print_error("out of memory")
        return BAD_INPUT


def _drop_unwritten_output() -> None:
    """Python would try a failed write again as it exits, and then change the exit status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())


def _parsed(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> argparse.Namespace:
    """Allow options between positional arguments. argparse cannot do that with subparsers or ``--``."""
    if "--" not in arguments:
        with contextlib.suppress(TypeError):
            return parser.parse_intermixed_args(arguments)
    return parser.parse_args(arguments)


def _refuse_a_second_standard_input(args: argparse.Namespace) -> None:
    values = [item for value in vars(args).values() for item in (value if type(value) is list else [value])]
    if values.count(STANDARD_INPUT) > 1:
        raise InvalidInput("standard input is given twice, but can be read only once", hint="name a file")


def _run(arguments: Sequence[str]) -> int:
    name = _command_name(arguments)
    args = _parsed(parser_for(name), arguments[1:])
    _refuse_a_second_standard_input(args)
    with contextlib.ExitStack() as args.opened:
        try:
            return int(_command_module(name).run(args))
        except NoValidHost as refusal:
            print_result(args, refusal.explanation, refusal.explanation.__str__)
            return REFUSED
        except InvalidInput as error:
            name_the_flag(error, args, arguments)
            raise


def _command_module(name: str) -> ModuleType:
    return importlib.import_module(f"numasched.cli._{name.replace('-', '_')}")
