"""Parse untrusted XML, with limits on its depth and size."""

from __future__ import annotations

import re
from typing import Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from numasched.errors import InvalidFleet

MAX_DEPTH = 100
MAX_ELEMENTS = 500_000

_DECLARATION = re.compile(r"\ufeff?<\?xml\s[^<>]*\?>")
_START = re.compile(r"^[ \t]*<[?!A-Za-z]", re.MULTILINE)
_DEVICE_FIRST = re.compile(r"(?:\s|<!--.*?-->)*+<device[\s>]", re.DOTALL)
# Room for a shell prompt or a greeting that was captured with the output.
_MAX_PREAMBLE_LENGTH = 2_000


class _BoundedBuilder(TreeBuilder):
    _depth = _elements = 0

    def start(self, tag: Any, attrs: Any, /) -> Element:
        self._depth += 1
        self._elements += 1
        if self._depth > MAX_DEPTH:
            raise InvalidFleet(f"nests XML elements deeper than the limit of {MAX_DEPTH}")
        if self._elements > MAX_ELEMENTS:
            raise InvalidFleet(f"has more than the limit of {MAX_ELEMENTS} XML elements")
        return super().start(tag.rpartition("}")[2], attrs)

    def end(self, tag: str, /) -> Element:
        self._depth -= 1
        return super().end(tag.rpartition("}")[2])


def looks_like_xml(text: str) -> bool:
    return _START.search(text, 0, _MAX_PREAMBLE_LENGTH) is not None


def parse_xml(text: str) -> Element:
    """Return the root element, without namespaces. ``<device>`` documents get a ``<devices>`` root."""
    from defusedxml import DefusedXmlException
    from defusedxml.ElementTree import DefusedXMLParser

    start = _START.search(text, 0, _MAX_PREAMBLE_LENGTH)
    skipped = start.start() if start else 0
    # Blank lines stand in for the preamble, so that errors give the file's own line numbers.
    body = "\n" * text.count("\n", 0, skipped) + _DECLARATION.sub("", text[skipped:])
    document, end, trailer = body.rpartition(">")
    if "<" not in trailer:  # the next prompt
        body = document + end
    if _DEVICE_FIRST.match(body):
        body = f"<devices>{body}</devices>"
    parser = DefusedXMLParser(target=_BoundedBuilder())
    try:
        parser.feed(body)
        root: Element = parser.close()
    except DefusedXmlException:
        raise InvalidFleet("declares XML entities, which are not accepted") from None
    except ParseError as cause:
        raise InvalidFleet(f"is not well-formed XML: {cause}") from None
    return root


def text_at(element: Element, path: str) -> str | None:
    return (element.findtext(path) or "").strip() or None


def attribute_at(element: Element, path: str, name: str) -> str | None:
    found = element.find(path)
    return None if found is None else found.get(name)
