"""CSV files, plain or gzipped, as exports and spreadsheets write them."""

from __future__ import annotations

import csv
import gzip
import io
import os
import re
import zlib
from collections.abc import Callable, Collection
from itertools import islice
from typing import TypeVar

from numasched._io import FilePath, decode, read_bytes, size_in_words
from numasched.errors import InvalidInput, refuse, refuse_repeats
from numasched.formats._internal import fields

T = TypeVar("T")

MAX_TABLE_BYTES = 256 << 20  # unpacked
MAX_ROWS = 2_000_000
_MAX_TITLE_LINES = 50
_MAX_HEADER_LENGTH = 65_535
_DELIMITERS = ",;\t|"
_GZIP = b"\x1f\x8b"
_NULLS = frozenset({"", "-", "null", "none", "n/a", "na", "nan", "\\n"})
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(?P<mark>[,. '’])[0-9]{3}(?:(?P=mark)[0-9]{3})*(?P<rest>[.,][0-9]+)?")  # noqa: RUF001


class CsvTable:
    """The rows below the first line that names at least two of the ``known`` columns."""

    def __init__(self, path: FilePath, known: Collection[str], expected: str) -> None:
        self._lines = io.StringIO(_text_of(path))
        for number, line in enumerate(islice(self._lines, _MAX_TITLE_LINES), 1):
            for delimiter in _DELIMITERS:
                names = _names_in(line[:_MAX_HEADER_LENGTH], delimiter)
                if sum(name in known for name in names) >= 2:
                    refuse_repeats(filter(None, names), "is the name of two columns")
                    self.columns, self._header_line, self._delimiter = names, number, delimiter
                    return
        raise InvalidInput("has no header line that names its columns", hint=f"expected {expected}")

    def read(self, make: Callable[[CsvRow], T]) -> list[T]:
        """Call ``make`` on each row that is not blank, and add the line number to its errors."""
        reader = csv.reader(self._lines, delimiter=self._delimiter, skipinitialspace=True, strict=True)
        width = max(index for index, name in enumerate(self.columns, 1) if name)
        made: list[T] = []
        try:
            for cells in reader:
                cells = [cell.strip() for cell in cells]
                if not self._is_data(cells, width):
                    continue
                if len(cells) < width or any(cells[len(self.columns) :]):
                    raise InvalidInput(f"has {len(cells)} values, but the header names {width} columns")
                if len(made) == MAX_ROWS:
                    raise InvalidInput(f"is beyond the limit of {MAX_ROWS:,} rows")
                made.append(make(CsvRow(dict(zip(self.columns, cells, strict=False)), self._delimiter)))
        except csv.Error as error:
            line = self._header_line + reader.line_num
            raise InvalidInput(f"is not valid CSV: {error}", key=f"line {line}") from None
        except InvalidInput as error:
            error.key = ", ".join(filter(None, [f"line {self._header_line + reader.line_num}", error.key]))
            raise
        if not made:
            raise InvalidInput("has no rows below its header")
        return made

    def _is_data(self, cells: list[str], width: int) -> bool:
        """Return False for a blank row, a comment, or a repeated header, as in files that were joined."""
        if not any(cells) or (cells[0].startswith("#") and (len(cells) < width or not any(cells[1:]))):
            return False
        if cells[0].lower() in ("total", "totals", "grand total"):
            raise refuse(cells[0], "looks like a row of sums", "remove the row")
        return any(_name(cell) != name for cell, name in zip(cells, self.columns, strict=False))


class CsvRow:
    def __init__(self, cells: dict[str, str], delimiter: str) -> None:
        self._cells = cells
        self._delimiter = delimiter

    def has(self, column: str) -> bool:
        return self.text(column).lower() not in _NULLS

    def text(self, column: str) -> str:
        return self._cells.get(column, "")

    def value(self, column: str, read: fields.Read[T]) -> T:
        try:
            if not self.text(column):
                raise InvalidInput("is empty")
            return read(self.text(column))
        except InvalidInput as error:
            error.key, error.value = column, self.text(column) or None
            raise

    def whole(self, column: str, read: fields.Read[int] = fields.amount) -> int:
        return self.value(column, lambda text: read(self._number(text, whole=True)))

    def number(self, column: str) -> float:
        return self.value(column, lambda text: self._number(text, whole=False))

    def _number(self, text: str, whole: bool) -> float:
        if not text.isdecimal():
            text = self._without_separators(" ".join(text.split()), whole)
        # A leading zero is padding here, and never octal.
        found = fields.number(text.lstrip("0") or "0" if text.isdecimal() else text)
        if found < 0:
            raise refuse(text, "must not be negative")
        return found

    def _without_separators(self, text: str, whole: bool) -> str:
        grouped = _GROUPED.fullmatch(text)
        if grouped is None or (grouped["rest"] or "").startswith(grouped["mark"]):
            return text.replace(",", ".")
        mark = grouped["mark"]
        if mark in ",." and text.count(mark) == 1 and not grouped["rest"]:
            if mark == "." and self._delimiter == ",":  # no locale has both that dot and that comma
                return text
            if not whole or text.endswith("000"):
                problem = f"is ambiguous: the {mark!r} may mark thousands or decimals"
                raise refuse(text, problem, "write it without a mark for thousands")
        return text.replace(mark, "").replace(",", ".")


def _text_of(path: FilePath) -> str:
    data = read_bytes(path, limit_bytes=MAX_TABLE_BYTES, error=InvalidInput)
    if data.startswith(_GZIP):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_TABLE_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise InvalidInput(f"is damaged gzip data: {error}") from None
        if len(data) > MAX_TABLE_BYTES:
            raise InvalidInput(f"unpacks to more than the limit of {size_in_words(MAX_TABLE_BYTES)}")
    return decode(data, error=InvalidInput, file=os.fsdecode(path))


def _names_in(line: str, delimiter: str) -> list[str]:
    try:
        return [_name(cell) for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:
        return []


def _name(cell: str) -> str:
    """Normalise a column name. An extra spec keeps its case after the colon, for traits and resources."""
    scope, colon, rest = cell.strip().partition(":")
    if colon:
        return f"{scope.lower()}:{rest.lower() if scope.lower() == 'hw' else rest}"
    return "_".join(scope.lower().replace("-", " ").split())
