"""Telling a repeat of a request from another request with the same id."""

from __future__ import annotations

import hashlib
import json

from numasched.errors import InvalidRequest
from numasched.formats import dump
from numasched.formats._internal import fields
from numasched.model import Request
from numasched.model._internal import instances_of

# Each instance of a batch keeps the digest, and its agent may be given the request for that one alone.
_NOT_DIGESTED = ("request_id", "instance", "instances", "num_instances")


def digest_of(request: Request) -> str:
    """Hash the request and, after a dash, the names in a batch.

    Digests are stored, and survive new keys because `dump` leaves out defaults.
    """
    document = {key: value for key, value in dump(request).items() if key not in _NOT_DIGESTED}
    instances = sorted(instances_of(request))
    return _hash(document) if len(instances) == 1 else f"{_hash(document)}-{_hash(instances)}"


def same_but_for_batch(digest: str, other: str) -> bool:
    """Tell whether two digests are of requests that differ at most in their instances."""
    return digest.partition("-")[0] == other.partition("-")[0]


def _hash(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]


def read_request_id(value: str | None) -> str | None:
    return None if value is None else fields.argument("request_id", value, fields.name, InvalidRequest)
