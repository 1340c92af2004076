"""The ``accel:`` keys: device profiles, and the functions of reconfigurable devices."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from numasched.errors import InvalidRequest, did_you_mean
from numasched.model import DeviceProfile, NumaPolicy
from numasched.model._internal import DeviceRequest, DeviceSelector, DeviceSource, FunctionRequest
from numasched.specs._placement import Asked, add_placement_key
from numasched.specs._values import Keys, image_disagrees

ACCEL_KEY = re.compile(r"accel([:_])(device_profile|functions)(?:\.(0|[1-9][0-9]{0,8}))?")


class Accel(NamedTuple):
    """One ``accel:`` key, and the guest cell that its suffix names."""

    key: str
    text: str
    guest_cell: int | None


def read_accel_keys(specs: Keys, raw_image: Keys) -> tuple[list[Accel], list[Accel]]:
    """The keys that name profiles, and those that name functions."""
    profiles = _accel_keys(specs, ":", "device_profile")
    functions = {accel.guest_cell: accel for accel in _accel_keys(specs, ":", "functions")}
    for theirs in _accel_keys(raw_image, "_", "functions"):
        ours = functions.setdefault(theirs.guest_cell, theirs)
        if sorted(_names(ours)) != sorted(_names(theirs)):
            raise image_disagrees(ours.key, specs, raw_image)
    return sorted(profiles, key=_by_cell), sorted(functions.values(), key=_by_cell)


def _accel_keys(keys: Keys, separator: str, stem: str) -> list[Accel]:
    return [
        Accel(key, text.strip(), None if match[3] is None else int(match[3]))
        for key, text in keys.items()
        if (match := ACCEL_KEY.fullmatch(key)) and match.group(1, 2) == (separator, stem) and text.strip()
    ]


def _by_cell(accel: Accel) -> int:
    return -1 if accel.guest_cell is None else accel.guest_cell


def check_cell_exists(accel: Accel, cells: int) -> None:
    if accel.guest_cell is not None and accel.guest_cell >= cells:
        has = f"only cells 0 to {cells - 1}" if cells > 1 else "only cell 0" if cells else "no NUMA cells"
        raise InvalidRequest(
            f"the guest has {has}",
            key=accel.key,
            value=accel.text,
            hint=f"set hw:numa_nodes to at least {accel.guest_cell + 1}, or drop the suffix",
        )


def _names(accel: Accel) -> tuple[str, ...]:
    names = tuple(filter(None, map(str.strip, accel.text.split(","))))
    if not names:
        raise InvalidRequest("names no function", key=accel.key, value=accel.text)
    return names


def function_request(accel: Accel) -> FunctionRequest:
    return FunctionRequest(_names(accel), accel.guest_cell)


def profile_requests(keys: list[Accel], profiles: Iterable[DeviceProfile]) -> list[DeviceRequest]:
    by_name = {profile.name: profile for profile in profiles}
    requests = []
    for accel in keys:
        if accel.text not in by_name:
            hint = did_you_mean(accel.text, by_name) or "list it under the fleet's device_profiles"
            raise InvalidRequest(
                "no device profile has this name", key=accel.key, value=accel.text, hint=hint
            )
        for group in by_name[accel.text].groups:
            requests += _group_requests(accel, group)
    return requests


def _group_requests(accel: Accel, group: Keys) -> list[DeviceRequest]:
    asked = Asked({}, {}, {}, {})
    for key, text in group.items():
        kind, _, name = key.partition(":")
        if kind in ("resources", "trait"):
            add_placement_key(asked, f"device profile {accel.text}: {key}", kind, name.upper(), text)
    if not asked.amounts:
        problem = "a group of this profile has no resources:CLASS key, so it names no device"
        raise InvalidRequest(problem, key=accel.key, value=accel.text)
    required, forbidden = frozenset(asked.required), frozenset(asked.forbidden)
    return [
        DeviceRequest(
            DeviceSource.PROFILE,
            accel.text,
            (DeviceSelector(resource_class=name, required_traits=required, forbidden_traits=forbidden),),
            count,
            NumaPolicy.PREFERRED,
            accel.guest_cell,
        )
        for name, count in asked.amounts.items()
        if count
    ]
