"""Reasons whose nouns agree with their numbers."""

from __future__ import annotations

import functools
import re

import attrs

from numasched.model import Code, Reason

_ONE_OF_MANY = re.compile(r"(\{(?:needed|found)\}) ((?:\w+ ){0,2}?(?:v?CPU|cell|core|device|port|thread))s\b")


def agreeing(reason: Reason) -> Reason:
    """The reason, in the singular where it counts one. A ``subject`` right after a number is a unit."""
    ones = tuple([f"{{{name}}}" for name in ("needed", "found") if getattr(reason, name) == 1])
    code = reason.code
    if not ones or not isinstance(code, Code):
        return reason
    summary, detail = [_in_singular(text, ones, reason.subject) for text in (code.summary, code.detail)]
    return attrs.evolve(reason, code=Code(code, summary, detail))


@functools.lru_cache(maxsize=256)
def _in_singular(template: str, ones: tuple[str, ...], subject: str | None) -> str:
    for one in ones:
        template = template.replace(f"{one} {{subject}}", f"{one} {subject}")
    template = _ONE_OF_MANY.sub(lambda match: match[0][:-1] if match[1] in ones else match[0], template)
    template = re.sub(r"\b(thread that|port) have\b", r"\1 has", template)
    return template.replace("fewer than {needed} ", "no ") if "{needed}" in ones else template
