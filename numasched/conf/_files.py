"""Reading ``nova.conf`` files and directories of them."""

from __future__ import annotations

import os
import re
from typing import Any

from oslo_config import iniparser

from numasched._encoding import encoding_of
from numasched.conf._layer import Key, Layer, group_key
from numasched.errors import InvalidConfig

MAX_FILE_BYTES = 4 * 2**20


def read_layers(path: str | os.PathLike[str]) -> list[Layer]:
    """A file, or the ``*.conf`` files of a directory in the order of their names."""
    name = os.path.expanduser(os.fsdecode(path))
    try:
        if not os.path.isdir(name):
            return [_read(name)]
        entries = sorted(entry for entry in os.listdir(name) if not entry.startswith("."))
        return [_read(os.path.join(name, entry)) for entry in entries if entry.endswith(".conf")]
    except OSError as error:
        raise InvalidConfig(f"cannot be read: {error.strerror}", file=error.filename or name) from None
    except ValueError:
        raise InvalidConfig("is not a possible file name", file=name) from None


def _read(file: str) -> Layer:
    with open(file, "rb") as stream:
        data = stream.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise InvalidConfig(f"is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB", file=file)
    # A copy from a web page has no-break spaces, which no option means.
    text = _decode(data, file).replace("\xa0", " ").removesuffix("\x1a")
    # Files that were joined end to end have a byte order mark at each seam.
    lines = [line.lstrip("\ufeff") for line in re.split(r"\r\n|\r|\n", text)]
    parser = _Parser(file)
    try:
        parser.parse(lines)
    except iniparser.ParseError as error:
        line_number = error.lineno
    else:
        return Layer(parser.values, file)
    # Raised out here so that the parser's error, which quotes a line that may be secret, is not chained.
    raise InvalidConfig(_fault_of(lines[line_number - 1]), key=f"line {line_number}", file=file)


def _fault_of(line: str) -> str:
    if line[0] in " \t":
        return "an indented line continues a value, but no option comes before it; remove the indentation"
    if line[0] == "[":
        return "a group's name stands alone on its line, as [name]"
    return "expected [group], option = value or a comment that starts with #"


def _decode(data: bytes, file: str) -> str:
    encoding = encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        # An accent in a comment, saved in a Windows code page, is no reason to refuse the options.
        text = data.decode("cp1252", "replace") if encoding == "utf-8" else "\0"
    if "\0" in text:
        raise InvalidConfig("is not a text file in UTF-8 or UTF-16", file=file)
    return text


class _Parser(iniparser.BaseParser):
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
