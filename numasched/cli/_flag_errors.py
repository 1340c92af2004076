"""Reword the library's errors for the command, so that they name a flag and not a Python argument."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from numasched.errors import InvalidInput

# The flags that are not spelled like the argument or the key that they fill.
_FLAGS_OF_KEY = {
    "address": ("--device", "--detach-device"),
    "aggregates": ("--aggregate",),
    "alias": ("--attach-device",),
    "api_database": ("--nova-api-database",),
    "database": ("--nova-database",),
    "force_hosts": ("--to",),
    "host": ("--to", "--like"),
    "id": ("--attach-port", "--detach-port"),
    "placement": ("--placement-database",),
    "port": ("--attach-port", "--detach-port"),
}
# The flags that give one KEY=VALUE entry of a mapping.
_FLAG_OF_TABLE = {"metrics": "--metric", "stats": "--stat", "labels": "--set"}


def name_the_flag(error: InvalidInput, args: argparse.Namespace, arguments: Sequence[str]) -> None:
    """If the error is about a value that a flag gave, make that flag its key."""
    path, _, key = (error.key or "").rpartition(".")
    typed = {word.partition("=")[0] for word in arguments}
    for table, flag in _FLAG_OF_TABLE.items():
        _, found, entry = f".{error.key}".partition(f".{table}.")
        if found and flag in typed and (entry, error.value) in getattr(args, flag[2:]):
            error.key = f"{flag} {entry}"
            return
    for flag in (f"--{key.replace('_', '-')}", *_FLAGS_OF_KEY.get(key, ())):
        if flag in typed and _is_about(error, getattr(args, flag[2:].replace("-", "_"), None)):
            error.key = flag
            error.file = error.file if path else None
            return


def _is_about(error: InvalidInput, given: object) -> bool:
    """A document can have a key of the same name, so the values must agree too."""
    if error.value is None:
        return error.file is None and "." not in (error.key or "")
    values, wrong = (value if isinstance(value, list) else [value] for value in (given, error.value))
    return not set(map(str, values)).isdisjoint(map(str, wrong))
