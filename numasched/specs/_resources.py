"""The ``resources:`` and ``trait:`` keys, and the request groups that they and the ports make."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from numasched.errors import InvalidRequest
from numasched.model import Port
from numasched.model._internal import MAX_AMOUNT, FrozenDict, RequestGroup, port_groups, port_name
from numasched.specs._values import Keys, choice, contradiction, number

RESOURCE_KEY = re.compile(r"(resources|trait)([a-zA-Z0-9_-]{0,64}):(.*)", re.DOTALL)
GROUP_POLICY = "group_policy"


class ResourceKeys(NamedTuple):
    """Amounts by class and traits by name, with the key that asked for each. It includes its ``groups``."""

    amounts: dict[str, int]
    amount_keys: dict[str, str]
    required: dict[str, str]
    forbidden: dict[str, str]
    #: By suffix. If there are any, the unnumbered group is the first, under the empty suffix.
    groups: dict[str, ResourceKeys]


def no_resource_keys() -> ResourceKeys:
    return ResourceKeys({}, {}, {}, {}, {})


def read_resource_keys(specs: Keys, raw_image: Keys) -> ResourceKeys:
    found = [
        (key, *match.groups(), text)
        for key, text in specs.items()
        if key.startswith(("resources", "trait")) and (match := RESOURCE_KEY.fullmatch(key))
    ]
    found += [
        (key, "trait", "", key.removeprefix("trait:"), text)
        for key, text in raw_image.items()
        if text == "required" and key.startswith("trait:")
    ]
    requested = no_resource_keys()
    numbered = {}
    for key, kind, suffix, name, text in found:
        add_resource_key(requested, key, kind, name, text)
        if suffix and kind == "resources" and int(text):
            numbered[suffix] = no_resource_keys()
    if numbered:
        requested.groups.update({"": no_resource_keys(), **numbered})
        for key, kind, suffix, name, text in found:
            # Placement refuses a group with traits alone. Here they count for the unnumbered group.
            add_resource_key(numbered.get(suffix) or requested.groups[""], key, kind, name, text)
    for group in requested.groups.values() or [requested]:
        for name, key in group.required.items():
            if name in group.forbidden:
                raise contradiction(
                    key, "required", group.forbidden[name], "forbidden", "no host can do both"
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


def request_groups(requested: ResourceKeys, ports: Sequence[Port]) -> tuple[RequestGroup, ...]:
    """Return the unnumbered group, the flavor's numbered ones and the ports'; or none if it is alone."""
    of_ports = [
        RequestGroup(
            requester=port_name(port, index),
            resources=FrozenDict({name: amount for name, amount in resources.items() if amount}),
            required_traits=required,
            of_port=True,
            same_subtree=same_subtree,
            policy=port.numa_affinity_policy,
        )
        for index, port in enumerate(ports)
        if port.resource_request
        for resources, required, same_subtree in port_groups(port)
    ]
    if not (of_ports or requested.groups):
        return ()
    of_flavor = [
        RequestGroup(
            requester=suffix or None,
            resources=FrozenDict({name: keys.amounts[name] for name in keys.amount_keys if suffix}),
            required_traits=frozenset(keys.required),
            forbidden_traits=frozenset(keys.forbidden),
        )
        for suffix, keys in (requested.groups or {"": requested}).items()
    ]
    return (*of_flavor, *of_ports)


def isolates_groups(specs: Keys, groups: Sequence[RequestGroup]) -> bool:
    """Tell whether there are several numbered groups, and each must have a provider of its own."""
    return len(groups) > 2 and specs.get(GROUP_POLICY) == "isolate"
