"""The ``accel:`` keys: device profiles, the functions of reconfigurable devices, and slices."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from numasched.errors import InvalidRequest, did_you_mean, some_of
from numasched.model import DeviceProfile, Host, NumaPolicy
from numasched.model._internal import (
    GEOMETRIES,
    DeviceRequest,
    DeviceSelector,
    DeviceSource,
    FunctionRequest,
    SliceRequest,
)
from numasched.specs._resources import add_resource_key, no_resource_keys
from numasched.specs._values import Keys, image_disagrees

ACCEL_KEY = re.compile(r"accel([:_])(device_profile|functions|slices)(?:\.(0|[1-9][0-9]{0,8}))?")

_NAMED_SLICES = frozenset([name for geometry in GEOMETRIES.values() for name in geometry.slices])


class AccelKey(NamedTuple):
    """One ``accel:`` key, and the guest cell that its suffix names."""

    key: str
    text: str
    guest_cell: int | None


def read_accel_keys(specs: Keys, raw_image: Keys) -> tuple[list[AccelKey], list[AccelKey]]:
    """Return the keys that name device profiles, and those that name functions."""
    profiles = _accel_keys(specs, ":", "device_profile")
    functions = {accel.guest_cell: accel for accel in _accel_keys(specs, ":", "functions")}
    for from_image in _accel_keys(raw_image, "_", "functions"):
        from_flavor = functions.setdefault(from_image.guest_cell, from_image)
        if sorted(_names(from_flavor)) != sorted(_names(from_image)):
            raise image_disagrees(from_flavor.key, specs, raw_image)
    return sorted(profiles, key=_by_cell), sorted(functions.values(), key=_by_cell)


def _accel_keys(keys: Keys, separator: str, stem: str) -> list[AccelKey]:
    return [
        AccelKey(key, text.strip(), None if match[3] is None else int(match[3]))
        for key, text in keys.items()
        if (match := ACCEL_KEY.fullmatch(key)) and match.group(1, 2) == (separator, stem) and text.strip()
    ]


def _by_cell(accel: AccelKey) -> int:
    return -1 if accel.guest_cell is None else accel.guest_cell


def check_cell_exists(accel: AccelKey, cells: int) -> None:
    if accel.guest_cell is not None and accel.guest_cell >= cells:
        has = f"only cells 0 to {cells - 1}" if cells > 1 else "only cell 0" if cells else "no NUMA cells"
        raise InvalidRequest(
            f"the guest has {has}",
            key=accel.key,
            value=accel.text,
            hint=f"set hw:numa_nodes to at least {accel.guest_cell + 1}, or drop the suffix",
        )


def _names(accel: AccelKey, noun: str = "function") -> tuple[str, ...]:
    names = tuple(filter(None, map(str.strip, accel.text.split(","))))
    if not names:
        raise InvalidRequest(f"names no {noun}", key=accel.key, value=accel.text)
    return names


def function_request(accel: AccelKey) -> FunctionRequest:
    return FunctionRequest(functions=_names(accel), guest_cell=accel.guest_cell)


def read_slice_keys(specs: Keys) -> list[AccelKey]:
    return sorted(_accel_keys(specs, ":", "slices"), key=_by_cell)


def slice_requests(accel: AccelKey) -> list[SliceRequest]:
    return [SliceRequest(name=name, guest_cell=accel.guest_cell) for name in _names(accel, "slice")]


def check_slice_names(specs: Keys, hosts: Iterable[Host]) -> None:
    """Raise `InvalidRequest` if the hosts have slices, but neither they nor a named geometry have these."""
    keys = read_slice_keys(specs)
    unknown = {name: accel for accel in keys for name in _names(accel, "slice") if name not in _NAMED_SLICES}
    offered: set[str] = set()
    for host in hosts:
        if offered.issuperset(unknown):
            return
        offered.update(*[device.slices for device in host.devices])
    for name, accel in unknown.items():
        if offered and name not in offered:
            hint = did_you_mean(name, offered) or f"the fleet has {some_of(sorted(offered))}"
            raise InvalidRequest(
                f"no device has the slice {name}", key=accel.key, value=accel.text, hint=hint
            )


def profile_requests(keys: list[AccelKey], profiles: Iterable[DeviceProfile]) -> list[DeviceRequest]:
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


def _group_requests(accel: AccelKey, group: Keys) -> list[DeviceRequest]:
    requested = no_resource_keys()
    for key, text in group.items():
        kind, _, name = key.partition(":")
        if kind in ("resources", "trait"):
            add_resource_key(requested, f"device profile {accel.text}: {key}", kind, name.upper(), text)
    if not requested.amounts:
        problem = "a group of this profile has no resources:CLASS key, so it names no device"
        raise InvalidRequest(problem, key=accel.key, value=accel.text)
    required, forbidden = frozenset(requested.required), frozenset(requested.forbidden)
    return [
        DeviceRequest(
            source=DeviceSource.PROFILE,
            requester=accel.text,
            selectors=(
                DeviceSelector(resource_class=name, required_traits=required, forbidden_traits=forbidden),
            ),
            count=count,
            policy=NumaPolicy.PREFERRED,
            guest_cell=accel.guest_cell,
        )
        for name, count in requested.amounts.items()
        if count
    ]
