"""Why a host was refused, as data."""

from __future__ import annotations

from collections.abc import Set
from typing import Any, Literal

import attrs

from numasched.errors import printable
from numasched.model._cpuset import CpuSet


class Code(str):
    """A reason's code, with its wording. It equals the plain string.

    Both texts are `str.format` templates. ``summary`` speaks of many hosts and may use ``needed`` and
    ``subject``; ``detail`` speaks of one and may also use ``found`` and ``cell``.
    """

    __slots__ = ("detail", "summary")

    summary: str
    detail: str

    def __new__(cls, name: str, summary: str, detail: str | None = None) -> Code:
        code = super().__new__(cls, name)
        code.summary = summary
        code.detail = detail or summary
        _check_template(summary)
        _check_template(code.detail)
        return code

    def __reduce__(self) -> tuple[Any, ...]:
        return Code, (str(self), self.summary, self.detail)


def _check_template(template: str) -> None:
    """Check a template now. A typo would otherwise show only when somebody reads a refusal."""
    try:
        template.format(needed="", found="", subject="", cell=0, despite="")
    except (LookupError, ValueError, AttributeError):
        raise ValueError(
            f"{template!r} may use only {{needed}}, {{found}}, {{subject}} and {{cell}}"
        ) from None


@attrs.frozen(weakref_slot=False)
class Reason:
    """A refusal: its code, what was needed and what was there. It is falsy, and `str` gives a sentence.

    ``subject`` is what ``needed`` and ``found`` measure, where the code leaves that open. ``cell`` is the
    host cell that came nearest, and ``despite`` what that cell does have.
    """

    code: str
    needed: Any = None
    found: Any = None
    subject: str | None = None
    cell: int | None = None
    despite: str | None = None

    def __bool__(self) -> Literal[False]:
        return False

    def __str__(self) -> str:
        if isinstance(self.code, Code):
            return self._fill(self.code.detail)
        facts = (("for", self.subject), ("needed", self.needed), ("found", self.found))
        known = ", ".join(f"{label} {_words(value)}" for label, value in facts if value is not None)
        return printable(f"{self.code}: {known}" if known else self.code)

    def summary(self) -> str:
        """Return the text for all hosts that were refused in this way."""
        return self._fill(self.code.summary) if isinstance(self.code, Code) else printable(self.code)

    def _fill(self, template: str) -> str:
        return printable(
            template.format(
                needed=_words(self.needed),
                found=_words(self.found),
                subject=self.subject,
                cell=self.cell,
                despite=f"{self.despite} but " if self.despite else "",
            )
        )


def _words(value: object) -> str:
    if isinstance(value, Set) and not isinstance(value, CpuSet):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple):
        return ", ".join(map(_words, value)) or "none"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "none" if value is None else str(value)
