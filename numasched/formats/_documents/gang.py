"""Reading several requests that are to be placed together."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from numasched.errors import InvalidRequest, refuse
from numasched.formats._documents.fields import Read, document, entries_of, list_of
from numasched.formats._documents.request import load_request
from numasched.formats._documents.sources import Source, load_document
from numasched.model import Request
from numasched.model._internal import MAX_GANG

#: A list of requests, or a document with such a list, with the list under ``requests``, or with one request.
GangSource = Iterable[Request | Source] | Source


def load_requests(source: GangSource) -> tuple[Request, ...]:
    """Read a gang. Raises `InvalidRequest`, which names the request at fault."""
    if isinstance(source, Request):
        return (load_request(source),)
    if isinstance(source, str | bytes | os.PathLike | Mapping) or not isinstance(source, Iterable):
        return load_document(source, _requests_in, InvalidRequest)
    return load_document({"requests": iter(source)}, _read_given, InvalidRequest)["requests"]


def _requests_in(data: Any) -> tuple[Request, ...]:
    if not (isinstance(data, list) or (isinstance(data, Mapping) and "requests" in data)):
        return (_in_document(data),)
    if requests := _read_document({"requests": data} if isinstance(data, list) else data)["requests"]:
        return requests
    raise refuse([], "must have at least one request", key="requests")


def _in_document(raw: Any) -> Request:
    # Inside a document, text must not be taken for the path of another file.
    return load_request(raw if isinstance(raw, Request) else entries_of(raw))


def _gang_reader(read: Read[Request]) -> Read[dict[str, tuple[Request, ...]]]:
    return document(dict, {"requests": list_of(read, MAX_GANG, named_by="instance")}, "requests")


_read_given = _gang_reader(load_request)
_read_document = _gang_reader(_in_document)
