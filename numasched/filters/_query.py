"""The language of the ``query`` hint."""

from __future__ import annotations

import functools
import json
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

from numasched.errors import InvalidRequest, did_you_mean, warn
from numasched.filters._host_fields import FIELDS, Path

MAX_LENGTH = 65_536
MAX_TERMS = 1_024
MAX_DEPTH = 32
_MAX_WARNINGS = 20


def _comparison(holds: Callable[[Any, Any], Any]) -> Callable[[list[Any]], bool]:
    def compare(operands: list[Any]) -> bool:
        try:
            return len(operands) > 1 and all(holds(operands[0], other) for other in operands[1:])
        except TypeError:  # text and numbers have no order
            return False

    return compare


_OPERATORS: Mapping[str, Callable[[list[Any]], Any]] = {
    "=": _comparison(operator.eq),
    "<": _comparison(operator.lt),
    "<=": _comparison(operator.le),
    ">": _comparison(operator.gt),
    ">=": _comparison(operator.ge),
    "in": lambda operands: bool(operands) and operands[0] in operands[1:],
    "not": lambda operands: [not operand for operand in operands],
    "or": any,
    "and": all,
}


class _Field(NamedTuple):
    position: int  # among the query's paths


class _Call(NamedTuple):
    operation: Callable[[list[Any]], Any]
    operands: tuple[Any, ...]


class Query(NamedTuple):
    text: str
    paths: tuple[Path, ...]
    root: Any

    def accepts(self, values: Sequence[Any]) -> bool:
        """Tell whether a host with these values at the ``paths`` passes."""
        result = _evaluate(self.root, values)
        return any(result) if isinstance(result, list) else bool(result)


def _evaluate(term: Any, values: Sequence[Any]) -> Any:
    if type(term) is _Field:
        return values[term.position]
    if type(term) is not _Call:
        return term
    operands = [_evaluate(operand, values) for operand in term.operands]
    return term.operation([operand for operand in operands if operand is not None])


def query_of(hint: Any) -> Query:
    """Read JSON text, a list that holds just that text (as Nova stores hints), or the query as plain data."""
    if isinstance(hint, list | tuple) and len(hint) == 1 and str(hint[0]).lstrip().startswith("["):
        hint = hint[0]
    try:
        return _parse(hint if isinstance(hint, str) else json.dumps(hint))
    except RecursionError:
        problem = f"is nested deeper than the limit of {MAX_DEPTH} levels"
    except json.JSONDecodeError as error:
        problem = f"is not JSON: {error.msg} at character {error.pos + 1}"
    except (TypeError, ValueError) as error:
        problem = str(error)
    raise InvalidRequest(problem, key="scheduler_hints.query", value=hint)


@functools.lru_cache(maxsize=256)
def _parse(text: str) -> Query:
    if len(text) > MAX_LENGTH:
        raise ValueError(f"is longer than the limit of {MAX_LENGTH} characters")
    data = json.loads(text)
    if not isinstance(data, list):
        raise ValueError('must be a list such as [">=", "$free_ram_mb", 1024]')
    parser = _Parser()
    root = parser.term(data, 0)
    for warning in list(parser.warnings)[:_MAX_WARNINGS]:
        warn(f"the hint query {warning}")
    return Query(text, tuple(parser.paths), root)


class _Parser:
    def __init__(self) -> None:
        self.paths: dict[Path, int] = {}
        self.warnings: dict[str, None] = {}
        self._terms: Iterator[int] = count(1)

    def term(self, data: Any, depth: int) -> Any:
        if next(self._terms) > MAX_TERMS:
            raise ValueError(f"has more than the limit of {MAX_TERMS} terms")
        if isinstance(data, dict):
            raise ValueError("may hold lists, text, numbers, true and false, but no objects")
        if isinstance(data, list):
            return self._call(data, depth) if data else True
        if isinstance(data, str):
            return self._field(data[1:]) if data.startswith("$") else data or None
        return data

    def _call(self, data: list[Any], depth: int) -> _Call:
        name, *operands = data
        if depth >= MAX_DEPTH:
            raise ValueError(f"is nested deeper than the limit of {MAX_DEPTH} levels")
        if not isinstance(name, str) or name not in _OPERATORS:
            raise ValueError(f"a list must open with one of {' '.join(_OPERATORS)}, not {str(name)[:40]!r}")
        if name == "not" and depth:
            self.warnings["has a not inside another operator; as in Nova, that always counts as true"] = None
        return _Call(_OPERATORS[name], tuple([self.term(operand, depth + 1) for operand in operands]))

    def _field(self, name: str) -> _Field | None:
        path = tuple(name.split("."))
        if path[0] in FIELDS:
            return _Field(self.paths.setdefault(path, len(self.paths)))
        hint = did_you_mean(path[0], FIELDS)
        self.warnings[f"names ${path[0][:120]}, which no host has" + (f"; {hint}" if hint else "")] = None
        return None
