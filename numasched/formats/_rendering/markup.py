"""HTML in which text is escaped unless it was made here."""

from __future__ import annotations

import html
from collections.abc import Iterable

from numasched.errors import printable


class Markup(str):
    """Text that is HTML already."""

    __slots__ = ()


Content = str | int | Iterable["Content"] | None

_VOID = frozenset({"input", "link", "meta"})


def tag(name: str, /, *content: Content, **attributes: object) -> Markup:
    """An element. ``td.number`` has a class, ``aria_sort`` is ``aria-sort``, and None is left out."""
    name, _, classes = name.partition(".")
    opening = f'{name} class="{classes.replace(".", " ")}"' if classes else name
    for key, value in attributes.items():
        if value is not None:
            opening += f' {key.replace("_", "-")}="{_escaped(str(value))}"'
    return Markup(f"<{opening}>" if name in _VOID else f"<{opening}>{_joined(content)}</{name}>")


def _joined(content: Content) -> str:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str | int):
        return _escaped(str(content))
    return "" if content is None else "".join(map(_joined, content))


def _escaped(text: str) -> str:
    return html.escape(printable(text))
