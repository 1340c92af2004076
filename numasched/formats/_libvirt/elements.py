"""A helper for building XML."""

from __future__ import annotations

from xml.etree.ElementTree import Element, SubElement

from numasched.errors import printable


def child(parent: Element, tag: str, text: object = None, /, **attributes: object) -> Element:
    """Append a child element. Attributes that are None are omitted, and control characters are escaped."""
    stated = {name: printable(str(value)) for name, value in attributes.items() if value is not None}
    element = SubElement(parent, tag, stated)
    element.text = None if text is None else printable(str(text))
    return element
