"""From the command line to a subcommand, and from its errors to an exit status."""

from __future__ import annotations

import argparse
import contextlib
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from numasched.cli._commands import COMMANDS, command_named
from numasched.cli._output import (
    BAD_INPUT,
    INTERRUPTED,
    PIPE_CLOSED,
    REFUSED,
    STANDARD_INPUT,
    STORE_FAILURE,
    complain,
    emit,
)
from numasched.errors import (
    InvalidInput,
    NoValidHost,
    NumaschedError,
    NumaschedWarning,
    StoreError,
    did_you_mean,
)

_EXIT_STATUS = "exit status: 0 done, 1 no valid host or another negative answer, 2 bad input, 3 store failure"


class _Once(argparse.Action):
    """argparse would keep the last of ``--fleet a --fleet b``, and drop the other in silence."""

    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, value: Any, flag: str | None = None
    ) -> None:
        if flag and not self.choices and getattr(args, self.dest) not in (self.default, value):
            parser.error(f"{flag} is given twice, but takes one value")
        setattr(args, self.dest, value)


class _Parser(argparse.ArgumentParser):
    def __init__(self, *arguments: Any, **keys: Any) -> None:
        super().__init__(*arguments, **keys)
        self.register("action", None, _Once)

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
        for stream, redirect in (
            (sys.stdout, contextlib.redirect_stdout),
            (sys.stderr, contextlib.redirect_stderr),
        ):
            if stream is None:  # it was closed before the start
                stack.enter_context(redirect(io.StringIO()))
        stack.callback(_drop_unwritten_output)
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("default", NumaschedWarning)
        warnings.showwarning = lambda message, *where, **more: complain(f"warning: {message}")
        return _status_of(sys.argv[1:] if argv is None else argv)


def _status_of(arguments: Sequence[str]) -> int:
    try:
        try:
            return _run(arguments)
        finally:
            sys.stdout.flush()
    except SystemExit as stop:  # argparse's way to end
        return stop.code if isinstance(stop.code, int) else BAD_INPUT
    except NumaschedError as error:
        complain(str(error))
        store_failed = isinstance(error, StoreError) and not isinstance(error, InvalidInput)
        return STORE_FAILURE if store_failed else BAD_INPUT
    except KeyboardInterrupt:
        complain("interrupted")
        return INTERRUPTED
    except BrokenPipeError:
        return PIPE_CLOSED
    except OSError as error:
        complain(str(error) if error.filename else f"the output cannot be written: {error.strerror or error}")
        return BAD_INPUT
    except MemoryError:
        complain("out of memory")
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
    """Options may stand between files or names, where argparse can: without subparsers or a ``--``."""
    if "--" not in arguments:
        with contextlib.suppress(TypeError):
            return parser.parse_intermixed_args(arguments)
    return parser.parse_args(arguments)


def _refuse_a_second_standard_input(args: argparse.Namespace) -> None:
    values = [each for value in vars(args).values() for each in (value if type(value) is list else [value])]
    if values.count(STANDARD_INPUT) > 1:
        raise InvalidInput("standard input is given twice, but can be read only once", hint="name a file")


def _run(arguments: Sequence[str]) -> int:
    name = _command_in(arguments)
    args = _parsed(parser_for(name), arguments[1:])
    _refuse_a_second_standard_input(args)
    with contextlib.ExitStack() as args.opened:
        try:
            return command_named(name).run(args)
        except NoValidHost as refusal:
            emit(args, refusal.explanation, refusal.explanation.__str__)
            return REFUSED
