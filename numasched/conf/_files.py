"""Read ``nova.conf`` files, and directories of them."""

from __future__ import annotations

import os
import re
from typing import Any

from oslo_config import iniparser

from numasched._io import SAVE_AS_UTF8, FilePath, cause_of, decode, read_bytes
from numasched.conf._layer import Key, Layer, group_key
from numasched.errors import InvalidConfig

MAX_FILE_BYTES = 4 * 2**20


def read_layers(path: FilePath) -> list[Layer]:
    """Read a file, or the ``*.conf`` files of a directory in the order of their names."""
    name = os.path.expanduser(os.fsdecode(path))
    if not os.path.isdir(name):
        return [_read(name)]
    try:
        entries = sorted(entry for entry in os.listdir(name) if not entry.startswith("."))
    except OSError as error:
        raise InvalidConfig(f"cannot be read: {cause_of(error)}", file=name) from None
    return [_read(os.path.join(name, entry)) for entry in entries if entry.endswith(".conf")]


def _read(file: str) -> Layer:
    data = read_bytes(file, limit_bytes=MAX_FILE_BYTES, error=InvalidConfig)
    # Text copied from a web page has no-break spaces where ordinary ones were meant.
    text = decode(data, error=InvalidConfig, file=file, strict=False).replace("\xa0", " ")
    # Concatenated files have a byte order mark wherever one of them started.
    lines = [line.lstrip("\ufeff") for line in text.split("\n")]
    for number, line in enumerate(lines, 1):
        if "\ufffd" in line and not line.lstrip().startswith(("#", ";")):  # it is harmless in a comment
            raise InvalidConfig("is not valid UTF-8", key=f"line {number}", hint=SAVE_AS_UTF8, file=file)
    parser = _IniParser(file)
    try:
        parser.parse(lines)
    except iniparser.ParseError as error:
        line_number = error.lineno
    else:
        return Layer(parser.values, file)
    # Raised out here so that the parser's error, which quotes a line that may be secret, is not chained.
    raise InvalidConfig(_syntax_problem(lines[line_number - 1]), key=f"line {line_number}", file=file)


def _syntax_problem(line: str) -> str:
    if line[0] in " \t":
        return "an indented line continues a value, but no option comes before it; remove the indentation"
    if line[0] == "[":
        return "a group header must be alone on its line, as [name]"
    return "expected [group], option = value or a comment that starts with #"


class _IniParser(iniparser.BaseParser):
    """oslo.config's own syntax, except that options before the first group belong to DEFAULT."""

    def __init__(self, file: str) -> None:
        self.values: dict[Key, list[Any]] = {}
        self._file = file
        self._group: str | None = None

    def new_section(self, section: str) -> None:
        self._group = group_key(section.strip())

    def assignment(self, key: str, value: list[str]) -> None:
        nested = len(value) > 1 and not value[0]
        if self._group is None and (nested or not re.fullmatch(r"[\w.-]+", key)):
            raise InvalidConfig(
                "is not in the format of nova.conf",
                hint="write [group] lines, each followed by its option = value lines",
                file=self._file,
            )
        self.values.setdefault((self._group or "DEFAULT", key), []).append("\n".join(value))
