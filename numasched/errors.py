"""The exceptions and the warning that numasched raises, and helpers for their messages."""

from __future__ import annotations

import difflib
import logging
import warnings
from collections.abc import Collection, Hashable, Iterable, Mapping
from itertools import islice
from typing import Any, Self, TypeVar

__all__ = [
    "InvalidConfig",
    "InvalidFleet",
    "InvalidInput",
    "InvalidRequest",
    "MissingExtra",
    "NoValidHost",
    "NumaschedError",
    "NumaschedWarning",
    "PluginError",
    "StoreError",
    "StoreUnavailable",
]

LOG = logging.getLogger("numasched")
LOG.addHandler(logging.NullHandler())

_MAX_VALUE_LENGTH = 120
_MAX_KEY_LENGTH = 80
_MAX_ENTRIES_SHOWN = 12


class NumaschedError(Exception):
    """The base of every error that numasched raises on purpose."""


class NumaschedWarning(UserWarning):
    """Input that is accepted, but is probably not what its author meant."""


class InvalidInput(NumaschedError):
    """Something that the user wrote is wrong. It names the file, the key and the value."""

    def __init__(
        self,
        problem: str,
        *,
        key: str | None = None,
        value: object = None,
        hint: str | None = None,
        file: str | None = None,
    ) -> None:
        super().__init__(problem)
        self.problem = problem
        self.key = key
        self.value = value
        self.hint = hint
        self.file = file

    def in_file(self, file: str | None) -> Self:
        """Return this error, with ``file`` set unless it already names a file."""
        self.file = self.file or file
        return self

    def __str__(self) -> str:
        subject = self.key
        if self.value is not None:
            subject = f"{self.key} = {_brief(self.value)}" if self.key else _brief(self.value)
        text = ": ".join(part for part in (self.file, subject, self.problem) if part)
        return printable(f"{text}; {self.hint}" if self.hint else text)


class InvalidRequest(InvalidInput):
    """The request is malformed or contradicts itself, the configuration or the fleet."""


class InvalidFleet(InvalidInput):
    """A fleet document, a host description or a change to a host is wrong."""

    #: The instances whose claims stand in the way of the change, if that is the problem.
    instances: tuple[str, ...] = ()


class InvalidConfig(InvalidInput):
    """An option has a value that cannot be used, or names a plugin that cannot be loaded."""


class NoValidHost(NumaschedError):
    """No host can take the request.

    ``str()`` gives the tally of reasons and ``explanation`` everything else. Both name hosts, so they
    are for operators; show a tenant ``tenant_message``.
    """

    tenant_message = "No valid host was found: no host has the resources that this request asks for."

    def __init__(self, explanation: Any) -> None:
        super().__init__(explanation)
        #: The :class:`~numasched.Explanation` of the refusal.
        self.explanation = explanation

    def __str__(self) -> str:
        return str(self.explanation.summary())


class PluginError(NumaschedError):
    """A plugin raised or broke its contract. That is a bug in the plugin, never a refusal."""

    def __init__(self, plugin: str, problem: str) -> None:
        super().__init__(plugin, problem)
        self.plugin = plugin
        self.problem = problem

    def __str__(self) -> str:
        return printable(f"plugin {self.plugin} {self.problem}")


class StoreError(NumaschedError):
    """The store cannot be used: it is closed, foreign, damaged or from a newer release."""


class StoreUnavailable(StoreError):
    """The store cannot be reached. A write may or may not have happened; repeating it is safe."""


class MissingExtra(NumaschedError):
    """An optional dependency is not installed."""

    def __init__(self, extra: str, purpose: str) -> None:
        super().__init__(extra, purpose)
        self.extra = extra
        self.purpose = purpose

    def __str__(self) -> str:
        return (
            f"{self.purpose} needs the extra numasched[{self.extra}]; "
            f"in a checkout, install it with: pip install '.[{self.extra}]'"
        )


def warn(message: str) -> None:
    """Issue a `NumaschedWarning` and log it, so that both a terminal and a service's log show it."""
    message = printable(message)
    LOG.warning("%s", message)
    warnings.warn(message, NumaschedWarning, stacklevel=3)


def printable(text: str) -> str:
    """Escape control characters, so that the text cannot control a terminal or forge a log line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def some_of(names: Collection[str], most: int = 20, separator: str = ", ") -> str:
    """Join names for a message. A long list ends in "and N more"."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return separator.join(islice(names, most)) + rest


def did_you_mean(word: str, known: Iterable[str]) -> str | None:
    """Return a hint that names the closest known word, or None if no word is close."""
    by_lower_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word[:_MAX_VALUE_LENGTH].lower(), by_lower_case, n=1)
    return f"did you mean {by_lower_case[close[0]]}?" if close else None


def _brief(value: object) -> str:
    try:
        text = repr(str(value) if isinstance(value, str) else value)
    except (ValueError, RecursionError):  # an integer or a nesting too large to print
        return f"<{type(value).__name__}>"
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[:_MAX_VALUE_LENGTH]}..."


E = TypeVar("E", bound=InvalidInput)


class DuplicateKey:
    """The value that a parser stores under a duplicate key.

    Every reader rejects it, so the error gets the key's full path like any other.
    """

    def __init__(self, line: int | None = None) -> None:
        self.line = line

    def __repr__(self) -> str:
        return "<given twice>"


def refuse(value: object, problem: str, hint: str | None = None, key: str | None = None) -> InvalidInput:
    """Build the error for an invalid value. A large value is shortened."""
    if isinstance(value, DuplicateKey):
        return InvalidInput("is given twice" + (f", again in line {value.line}" if value.line else ""))
    return InvalidInput(problem, key=key, value=_abridged(value), hint=hint)


def under(key: object, error: E) -> E:
    """Prefix the error's path with a mapping key: ``id`` becomes ``key.id``."""
    return _prefix_key(_key_text(key), error)


def at(label: object, error: E) -> E:
    """Prefix the error's path with a list entry's name or index: ``id`` becomes ``[label].id``."""
    return _prefix_key(f"[{_key_text(label)}]", error)


def as_error(kind: type[E], error: InvalidInput, file: str | None = None) -> E:
    """Convert a reader's error to the class that the public call documents."""
    return kind(error.problem, key=error.key, value=error.value, hint=error.hint, file=error.file or file)


def refuse_repeats(values: Iterable[Hashable], problem: str, key: str | None = None) -> None:
    """Raise `InvalidInput` for the first value that occurs twice."""
    seen = set()
    for value in values:
        if value in seen:
            raise refuse(value, problem, key=key)
        seen.add(value)


def _prefix_key(step: str, error: E) -> E:
    rest = error.key or ""
    error.key = f"{step}.{rest}" if rest and not rest.startswith("[") else step + rest
    return error


def _key_text(key: object) -> str:
    try:
        text = str(key)
    except ValueError:  # an integer too long to print
        return "..."
    return text if len(text) <= _MAX_KEY_LENGTH else f"{text[:_MAX_KEY_LENGTH]}..."


def _abridged(value: object, depth: int = 3) -> object:
    """Shorten a value for a message. With YAML aliases, the whole value can be too large to print."""
    if isinstance(value, Mapping):
        entries = islice(value.items(), _MAX_ENTRIES_SHOWN)
        return {key: _abridged(item, depth - 1) for key, item in entries} if depth else "..."
    if isinstance(value, list | tuple):
        rest = ["..."] if len(value) > _MAX_ENTRIES_SHOWN else []
        return [_abridged(item, depth - 1) for item in value[:_MAX_ENTRIES_SHOWN]] + rest if depth else "..."
    return value
