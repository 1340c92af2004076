"""Reading flavors so that a malformed one does not hide the others."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from numasched.errors import InvalidInput, InvalidRequest
from numasched.formats import load_flavors, load_image
from numasched.formats._internal import Source, fields, load_document, read_flavor
from numasched.model import Flavor, Image


@attrs.frozen
class Malformed:
    """An entry of a list that cannot be read as a flavor."""

    name: str | None
    fault: InvalidInput


@attrs.frozen
class WithImage:
    """The flavor of a request that has an image."""

    name: str | None
    flavor: Flavor
    image: Image


Entry = Flavor | WithImage | Malformed


def flavors_to_lint(source: Source | Sequence[object]) -> tuple[Entry, ...]:
    """Like `load_flavors`, but a malformed entry of a list keeps its place among the others."""
    return load_document(source, _flavors_in, InvalidRequest)


def _flavors_in(data: Any) -> tuple[Entry, ...]:
    if isinstance(data, Mapping) and "flavor" in data and "image" in data:
        return tuple(WithImage(flavor.name, flavor, load_image(data)) for flavor in load_flavors(data))
    if isinstance(data, Mapping) and "flavors" not in data:
        return load_flavors(data)
    entries = _document(data)["flavors"] if isinstance(data, Mapping) else _entries(data)
    # A list without any flavor is the wrong file, or was printed without --long. One error says so best.
    return entries if any(isinstance(entry, Flavor) for entry in entries) else load_flavors(data)


def _entry(raw: Any) -> Flavor | Malformed:
    try:
        return read_flavor(raw)
    except InvalidInput as fault:
        return Malformed(_name_in(raw), fault)


def _name_in(raw: Any) -> str | None:
    if isinstance(raw, Mapping):
        with contextlib.suppress(InvalidInput):
            return fields.name(raw.get("name", raw.get("Name")))
    return None


_entries = fields.list_of(_entry)
_document: fields.Read[dict[str, tuple[Flavor | Malformed, ...]]] = fields.document(
    dict, {"flavors": _entries}, "flavors"
)
