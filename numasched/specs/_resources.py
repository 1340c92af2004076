"""The ``resources:`` and ``trait:`` keys. A host is one provider, so numbered groups are merged."""

from __future__ import annotations

import re
from typing import NamedTuple

from numasched.errors import InvalidRequest
from numasched.model._internal import MAX_AMOUNT
from numasched.specs._values import Keys, choice, contradiction, number

RESOURCE_KEY = re.compile(r"(resources|trait)([a-zA-Z0-9_-]{0,64}):(.*)", re.DOTALL)


class ResourceKeys(NamedTuple):
    """Amounts by class and traits by name, with the key that asked for each."""

    amounts: dict[str, int]
    amount_keys: dict[str, str]
    required: dict[str, str]
    forbidden: dict[str, str]


def read_resource_keys(specs: Keys, raw_image: Keys) -> ResourceKeys:
    requested = ResourceKeys({}, {}, {}, {})
    numbered: dict[str, str] = {}
    for key, text in specs.items():
        if key.startswith(("resources", "trait")) and (match := RESOURCE_KEY.fullmatch(key)):
            kind, group, name = match.groups()
            add_resource_key(requested, key, kind, name, text)
            if group and kind == "resources" and int(text):
                numbered[group] = key
    for key, text in raw_image.items():
        if text == "required" and key.startswith("trait:"):
            add_resource_key(requested, key, "trait", key.removeprefix("trait:"), text)
    for name, key in requested.required.items():
        if name in requested.forbidden:
            raise contradiction(
                key, "required", requested.forbidden[name], "forbidden", "no host can do both"
            )
    if len(numbered) > 1 and specs.get("group_policy") == "isolate":
        first, second, *_ = numbered.values()
        raise InvalidRequest(
            f"cannot be honoured: {first} and {second} would need different providers, and a host is one",
            key="group_policy",
            value="isolate",
            hint="use group_policy = none, or a device profile for separate devices",
        )
    return requested


def add_resource_key(requested: ResourceKeys, key: str, kind: str, name: str, text: str) -> None:
    if not name:
        raise InvalidRequest("needs a name after the colon", key=key, value=text)
    if kind == "resources":
        so_far = requested.amounts.get(name, 0)
        amount = number(key, text, maximum=MAX_AMOUNT - so_far)
        requested.amounts[name] = so_far + amount
        if amount:
            requested.amount_keys[name] = key
    elif choice(key, text, ("required", "forbidden")) == "required":
        requested.required[name] = key
    else:
        requested.forbidden[name] = key
