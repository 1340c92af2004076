"""Telling a repeat of a request from another request with the same id."""

from __future__ import annotations

import hashlib
import json

from numasched.formats import dump
from numasched.model import Request

# Each instance of a batch keeps the digest, and its agent may be given the request for that one alone.
_NOT_DIGESTED = ("request_id", "instance", "instances", "num_instances")


def digest_of(request: Request) -> str:
    """Hash the request. Digests are stored, and survive new keys because `dump` leaves out defaults."""
    document = {key: value for key, value in dump(request).items() if key not in _NOT_DIGESTED}
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:16]
