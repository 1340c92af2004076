"""Results go to standard output, and everything else to standard error."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence

from numasched._io import write_whole
from numasched.errors import InvalidInput, printable
from numasched.formats import dump
from numasched.formats._internal import to_json, to_yaml
from numasched.model import Fleet

DONE, REFUSED, BAD_INPUT, STORE_FAILURE = 0, 1, 2, 3
INTERRUPTED, PIPE_CLOSED = 130, 141
STANDARD_INPUT = "/dev/stdin"

# Passwords are masked, since a URL given in the wrong place is quoted in the error message.
_SECRET = re.compile(r"(://[^\s:/@]*:)\S*(?=@)|(password=)[^\s&]+", re.IGNORECASE)


def print_result(args: argparse.Namespace, result: object, text: Callable[[], str]) -> None:
    """Print the result as JSON under ``--format json``, and otherwise as text."""
    if getattr(args, "format", None) == "json":
        print(to_json(dump(result)).rstrip("\n"))
    else:
        _print_text(text())


def _print_text(text: str) -> None:
    """Print text, escaping control characters and any that the terminal's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    safe = "\n".join(map(printable, text.rstrip("\n").split("\n")))
    print(safe.encode(encoding, "backslashreplace").decode(encoding))


def write_document(args: argparse.Namespace, document: str) -> None:
    """Write a document to ``--output`` or print it, in UTF-8 whatever the locale."""
    if args.output not in (None, "-"):
        _refuse_to_overwrite_input(args)
        write_whole(args.output, document)
    elif hasattr(sys.stdout, "buffer"):
        sys.stdout.flush()
        rest = memoryview(document.encode())
        while rest:  # without a buffer, as under python -u, a write may take only a part
            rest = rest[sys.stdout.buffer.write(rest) :]
    else:
        sys.stdout.write(document)


def write_fleet(args: argparse.Namespace, fleet: Fleet) -> None:
    """Write a fleet's document, as JSON under ``--format json`` and otherwise as YAML."""
    document = dump(fleet)
    write_document(args, to_json(document) if args.format == "json" else to_yaml(document))


def _refuse_to_overwrite_input(args: argparse.Namespace) -> None:
    configuration = args.loaded_config.files if "loaded_config" in args else ()
    for path in filter(None, [getattr(args, "fleet", None), *getattr(args, "files", ()), *configuration]):
        with contextlib.suppress(OSError, ValueError):
            if os.path.isfile(path) and os.path.samefile(path, args.output):
                raise InvalidInput("is also read by this command", key="--output", value=args.output)


def print_error(message: str) -> None:
    line = printable(_SECRET.sub(r"\1\2***", message))
    with contextlib.suppress(OSError):  # there is nowhere left to say so
        print(f"numasched: {line}", file=sys.stderr)


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Format rows as aligned columns. A column of numbers is aligned to the right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table.grid(padding=(0, 2))
    for column in range(len(header)):
        numeric = all(isinstance(row[column], int | float) for row in rows)
        grid.add_column(justify="right" if numeric else "left", no_wrap=True)
    for row in (header, *rows):
        grid.add_row(*(Text(printable(str(value))) for value in row))
    console = Console(width=sys.maxsize, height=1)  # a row is never wrapped or cut, so that grep finds it
    lines = console.render_lines(grid, pad=False)
    return "\n".join("".join(segment.text for segment in line).rstrip() for line in lines)


@contextlib.contextmanager
def progress(title: str) -> Iterator[Callable[[int, int], None]]:
    """A ``progress(done, total)`` callback that draws a bar if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        task = bars.add_task(escape(printable(title)), total=None)
        yield lambda done, total: bars.update(task, completed=done, total=total)
