"""The ids in calls, and telling a repeat of a request from another request with the same id."""

from __future__ import annotations

import hashlib
import json

from numasched.errors import InvalidRequest
from numasched.formats import dump
from numasched.model import Request

# Each instance of a batch keeps the digest, and its agent may be given the request for that one alone.
_NOT_DIGESTED = ("request_id", "instance", "instances", "num_instances")


def read_id(key: str, value: object) -> str:
    """An id that is given as an argument. A UUID object would match nothing, and pass for an unknown id."""
    if not isinstance(value, str):
        raise InvalidRequest("must be an id, as text", key=key, value=value)
    return value


def digest_of(request: Request) -> str:
    """It is stored, so it must stay the same in later releases: `dump` leaves out keys with their default."""
    document = {key: value for key, value in dump(request).items() if key not in _NOT_DIGESTED}
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:16]
