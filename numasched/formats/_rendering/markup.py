"""Build HTML elements. All text is escaped unless it is already `Markup`."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache

from markupsafe import Markup, escape

from numasched.errors import printable

Content = str | int | Iterable["Content"] | None

_VOID_ELEMENTS = frozenset({"input", "link", "meta"})


def tag(name: str, /, *content: Content, **attributes: object) -> Markup:
    """Build an element. ``td.number`` sets a class, ``aria_sort`` is ``aria-sort``, and None is omitted."""
    name, _, classes = name.partition(".")
    opening = f'{name} class="{classes.replace(".", " ")}"' if classes else name
    for key, value in attributes.items():
        if value is not None:
            opening += f' {key.replace("_", "-")}="{_escaped(str(value))}"'
    return Markup(f"<{opening}>" if name in _VOID_ELEMENTS else f"<{opening}>{_html(content)}</{name}>")


def _html(content: Content) -> str:
    if isinstance(content, (str, int)):
        return content if isinstance(content, Markup) else _escaped(str(content))
    return "".join(map(_html, content or ()))


@lru_cache(maxsize=4096)  # a page repeats the same labels for every host
def _escaped(text: str) -> str:
    return str(escape(printable(text)))
