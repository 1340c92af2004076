"""The keys of an aggregate and of a device profile."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from numasched.errors import InvalidInput, did_you_mean, refuse, under
from numasched.formats._documents.fields import amount, host_names, list_of, name, record, texts
from numasched.model import Aggregate, DeviceProfile

aggregate_record = record(Aggregate, {"name": name, "hosts": host_names, "metadata": texts}, "name")


def _profile_group(raw: Any) -> Mapping[str, str]:
    group = texts(raw)
    for key, value in group.items():
        try:
            _check_group_entry(key.partition(":")[0], value)
        except InvalidInput as error:
            raise under(key, error) from None
    return group


def _check_group_entry(prefix: str, value: str) -> None:
    if prefix == "resources":
        amount(value)
    elif prefix == "trait":
        if value not in ("required", "forbidden"):
            raise refuse(value, "must be required or forbidden")
    elif hint := did_you_mean(prefix, ("resources:", "trait:")):
        raise InvalidInput("unknown key", hint=hint)


device_profile_record = record(
    lambda name, groups=(), **ignored: DeviceProfile(name=name, groups=groups),
    {
        "name": name,
        "groups": list_of(_profile_group),
        # Cyborg prints these too.
        **dict.fromkeys(("description", "uuid", "created_at", "updated_at", "links"), bool),
    },
    "name",
    model=DeviceProfile,
)
