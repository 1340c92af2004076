"""Parsing a store's URL, and showing it without its password."""

from __future__ import annotations

import os
import re

from sqlalchemy.engine import URL, make_url
from sqlalchemy.exc import ArgumentError

from numasched.errors import InvalidInput, StoreError, printable

_SCHEME = re.compile(r"[A-Za-z][\w+]*://")
# A mistyped URL or a libpq string. As a file name it would put the password on the disk and in messages.
_CONTAINS_SECRET = re.compile(
    r"://|^[\w+.-]{2,}:.*@|^\w:[^\\/].*@|^[\w+]+/+[^/]*:.*@|password\s*=", re.DOTALL | re.IGNORECASE
)
# With a bare @ in it, part of the password would be taken for the host and shown as such.
_AMBIGUOUS = re.compile(r"://[^:/]*:[^@]*@.*@|[?&]\w*password=[^&]*@", re.DOTALL)
_MISPLACED_SECRET = re.compile(r"password\s*=", re.IGNORECASE)
_DRIVERS = {
    "sqlite": "sqlite+pysqlite",
    "sqlite+pysqlite": "sqlite+pysqlite",
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "postgresql+psycopg": "postgresql+psycopg",
    "postgresql+psycopg2": "postgresql+psycopg2",
}
_EXAMPLES = "write sqlite:///fleet.db, postgresql://user:password@host/database or memory://"


class MalformedLocation(StoreError, InvalidInput):
    """A store's URL is malformed, so no connection was tried."""


def parse_url(location: str | os.PathLike[str]) -> URL:
    """Parse a store's URL or file name into a URL that names its driver."""
    url = read_location(os.fsdecode(location))
    if isinstance(url, str):
        raise MalformedLocation(f"the store's location {url}; {_EXAMPLES}")
    scheme = url.drivername.lower()
    if scheme not in _DRIVERS:
        raise MalformedLocation(f"a store cannot be kept in {scheme[:40]}://; {_EXAMPLES}")
    return url.set(drivername=_DRIVERS[scheme])


def read_location(text: str) -> URL | str:
    """The URL of a location, or a description of what is wrong. It quotes nothing, to keep secrets."""
    if not _SCHEME.match(text):
        if not text or "\0" in text or _CONTAINS_SECRET.search(text):
            return "is neither a URL nor a file name"
        return URL.create("sqlite", database=text)
    if _AMBIGUOUS.search(text):
        return "has an @ that does not end its password (write that one as %40)"
    url = _parsed(text)
    if url is None or _MISPLACED_SECRET.search(f"{url.username}/{url.host}/{url.database}"):
        return "is a malformed URL"
    return url


def _parsed(text: str) -> URL | None:
    try:
        text.encode()
        return None if "\0" in text or "%00" in text else make_url(text)
    except (ArgumentError, ValueError):
        return None


def label_of(url: URL) -> str:
    """The URL for messages: without its password, and without options, some of which are secrets too."""
    if url.get_backend_name() == "sqlite":
        return printable(f"sqlite:///{url.database or ':memory:'}")
    query = {key: value for key, value in url.query.items() if key in ("host", "port", "dbname", "service")}
    return printable(url.set(drivername=url.get_backend_name(), query=query).render_as_string())


def without_secrets(text: str, url: URL) -> str:
    """A driver's message on one line, with anything secret in the URL blanked."""
    secrets = [url.password or ""]
    for key, values in url.normalized_query.items():
        if re.search("pass|pwd|secret|key|conninfo|dsn", key, re.IGNORECASE):
            secrets += values
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    return printable(" ".join(text.split()))
