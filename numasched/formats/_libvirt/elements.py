"""A short way to build XML."""

from __future__ import annotations

from xml.etree.ElementTree import Element, SubElement

from numasched.errors import printable


def child(parent: Element, tag: str, text: object = None, /, **attributes: object) -> Element:
    """A new last child. An attribute that is None is left out, and control characters are spelt out."""
    stated = {name: printable(str(value)) for name, value in attributes.items() if value is not None}
    element = SubElement(parent, tag, stated)
    element.text = None if text is None else printable(str(text))
    return element
