"""From the command line to a subcommand, and from its errors to an exit status."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from numasched.cli._commands import COMMANDS, command_named
from numasched.cli._output import BAD_INPUT, INTERRUPTED, PIPE_CLOSED, REFUSED, STORE_FAILURE, complain, emit
from numasched.errors import NoValidHost, NumaschedError, NumaschedWarning, StoreError, did_you_mean

_EXIT_STATUS = "exit status: 0 done, 1 no valid host or another negative answer, 2 bad input, 3 store failure"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        complain(f"{message}; see {self.prog} --help")
        self.exit(BAD_INPUT)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *unused: object, **more: object) -> NoReturn:
        from importlib.metadata import version

        print(f"numasched {version('numasched')}")
        parser.exit()


def parser_for(name: str) -> argparse.ArgumentParser:
    # An abbreviation that works today would break when a flag is added.
    parser = _Parser(f"numasched {name}", description=COMMANDS[name], epilog=_EXIT_STATUS, allow_abbrev=False)
    command_named(name).add_arguments(parser)
    return parser


def _command_in(arguments: Sequence[str]) -> str:
    listing = "\n".join(f"  {name:<11}{purpose}" for name, purpose in COMMANDS.items())
    parser = _Parser(
        "numasched",
        usage="numasched COMMAND [--help] ...",
        description=f"Place virtual machines on NUMA hosts.\n\ncommands:\n{listing}",
        epilog=_EXIT_STATUS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    parser.add_argument("command", metavar="COMMAND", help=argparse.SUPPRESS)
    name: str = parser.parse_args(arguments[:1]).command
    if name not in COMMANDS:
        parser.error("; ".join(filter(None, [f"there is no command {name}", did_you_mean(name, COMMANDS)])))
    return name


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, or the process's, and return its exit status."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", NumaschedWarning)
            warnings.showwarning = lambda message, *where, **more: complain(f"warning: {message}")
            status = _run(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except SystemExit as stop:  # argparse's way to end
        return stop.code if isinstance(stop.code, int) else BAD_INPUT
    except NumaschedError as error:
        complain(str(error))
        return STORE_FAILURE if isinstance(error, StoreError) else BAD_INPUT
    except KeyboardInterrupt:
        complain("interrupted")
        return INTERRUPTED
    except OSError as error:
        # Python would try the same write again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if isinstance(error, BrokenPipeError):
            return PIPE_CLOSED
        complain(str(error))
        return BAD_INPUT
    return status


def _run(arguments: Sequence[str]) -> int:
    name = _command_in(arguments)
    args = parser_for(name).parse_args(arguments[1:])
    with contextlib.ExitStack() as args.opened:
        try:
            return command_named(name).run(args)
        except NoValidHost as refusal:
            emit(args, refusal.explanation, refusal.explanation.__str__)
            return REFUSED
