"""Load a document from a JSON or YAML file, or from a mapping."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from numasched._io import FilePath, decode, read_bytes
from numasched.errors import DuplicateKey, InvalidInput, as_error, refuse
from numasched.formats._documents.limits import MAX_FLEET_BYTES, MAX_NESTING, MAX_REQUEST_BYTES

T = TypeVar("T")
Source = FilePath | Mapping[str, Any]

_XML = re.compile(r"\s*<[?!A-Za-z]")
_MAY_BE_JSON = re.compile(r"\s*([\[{]|/[/*])")
_MEANT_AS_JSON = re.compile(r'[\s\[]*+(\{\s*"|\{?\s*+/[/*])')
# Invalid JSON is tried again as YAML only up to this length, because the YAML parser is slow.
_MAX_RETRY_LENGTH = 1 << 20
# How the openstack command's other formats start. A prompt or a warning may come first.
_CLIENT_FORMATS = {
    "a table": r"^ *(\+-[-+]*\+|\|( [^|\n]*\|){2,}) *$",
    "CSV": r'^("?[A-Za-z][\w -]*"?[,;\t])+"?[A-Za-z][\w -]*"?$',
    "a list of shell variables": r'^\w+=".*"$',
    "a list of bare values": r"\A[^:#{}\[\]\n]+(\n[^:#{}\[\]\n]+){2}",
    "a row of bare values": r"^\S+ .+ ([0-9]+ ){4}(True|False)\b",
}
_HEAD_LINES, _MAX_HEAD_LENGTH = 4, 4_000


def file_of(source: object) -> str | None:
    """Return the file name if ``source`` is a path, and None otherwise."""
    return os.fsdecode(source) if isinstance(source, str | os.PathLike) else None


def load_document(
    source: object,
    read: Callable[[Any], T],
    error: type[InvalidInput] = InvalidInput,
    *,
    large: bool = False,
    model: type[Any] = dict,
) -> T:
    """Apply ``read`` to a JSON or YAML file, or to data or a ``model`` object given in place of the file.

    Any failure is raised as ``error`` and names the file. A ``large`` file may be the size of a fleet.
    """
    try:
        if isinstance(source, (model, Mapping, list, tuple)):
            return read(source)
        if not isinstance(source, str | os.PathLike):
            raise refuse(source, "a path or a mapping is needed")
        return read(_parse_file(source, MAX_FLEET_BYTES if large else MAX_REQUEST_BYTES))
    except InvalidInput as failure:
        raise as_error(error, failure, file_of(source)) from None


def _parse_file(path: FilePath, limit_bytes: int) -> Any:
    return parse_text(
        decode(read_bytes(path, limit_bytes=limit_bytes, error=InvalidInput), error=InvalidInput)
    )


def parse_text(text: str) -> Any:
    """Parse JSON or YAML. What a client prints in its other formats gets advice, not a syntax error."""
    try:
        data = _parse(text)
    except InvalidInput:
        _refuse_client_output(text)
        raise
    if data is None:
        raise InvalidInput("is empty")
    if isinstance(data, str):
        _refuse_client_output(text)
    return data


def _refuse_client_output(text: str) -> None:
    start = "\n".join(text[:_MAX_HEAD_LENGTH].strip().splitlines()[:_HEAD_LINES])
    for what, pattern in _CLIENT_FORMATS.items():
        if re.search(pattern, start, re.MULTILINE):
            hint = "if the openstack command printed it, run that with -f json"
            raise InvalidInput(f"is {what}, not JSON or YAML", hint=hint) from None


def _parse(text: str) -> Any:
    if _XML.match(text):
        raise InvalidInput("is XML, not JSON or YAML", hint="numasched import reads descriptions of hosts")
    json_error = None
    if _MAY_BE_JSON.match(text):
        try:
            return json.loads(text, object_pairs_hook=_mapping)
        except json.JSONDecodeError as error:
            json_error = _not_json(error) if _MEANT_AS_JSON.match(text) else None
        except RecursionError:
            raise InvalidInput(f"is nested deeper than the limit of {MAX_NESTING} levels") from None
        except ValueError:
            raise InvalidInput("has a number with thousands of digits") from None
    if json_error and (len(text) > _MAX_RETRY_LENGTH or json_error.hint):
        raise json_error

    from numasched.formats._documents.yaml_reader import parse_yaml

    try:
        return parse_yaml(text)
    except InvalidInput as error:
        raise json_error or error from None


def _not_json(error: json.JSONDecodeError) -> InvalidInput:
    cause = error.msg[:1].lower() + error.msg[1:].removesuffix(" at")
    # Read as YAML, such a comment would become part of the next key.
    comment = error.doc.startswith(("//", "/*"), error.pos)
    return InvalidInput(
        f"is not valid JSON: line {error.lineno}, column {error.colno}: {cause}",
        hint="JSON has no comments; YAML has, and starts them with #" if comment else None,
    )


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries = dict(pairs)
    if len(entries) < len(pairs):
        entries = {}
        for key, value in pairs:
            entries[key] = DuplicateKey() if key in entries else value
    return entries
