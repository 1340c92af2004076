"""The keys of a device that is cut into slices, and the checks that its geometry is possible."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from numasched.errors import InvalidInput, did_you_mean, refuse, refuse_repeats
from numasched.formats._documents.fields import integer, list_of, name, positive, record, table
from numasched.model import AllocatedDevice, Device, SliceProfile
from numasched.model._internal import GEOMETRIES, MAX_SLICE_PROFILES, MAX_SLOTS, NamedGeometry, starts_of

slot = integer(maximum=MAX_SLOTS - 1)
slot_count = integer(maximum=MAX_SLOTS)

_GEOMETRIES = {known.upper(): geometry for known, geometry in GEOMETRIES.items()}


def _profile_name(raw: Any) -> str:
    found = name(raw)
    if "," in found or found != found.strip():
        raise refuse(raw, "accel:slices cannot ask for a name with a comma, or with a space at an end")
    return found


_profile = record(
    SliceProfile,
    {
        "size": positive,
        "starts": list_of(slot, MAX_SLOTS),
        "max": positive,
        "excludes": list_of(name, MAX_SLICE_PROFILES),
    },
    "size",
)
_profiles = table(_profile_name, _profile, MAX_SLICE_PROFILES)


def slices(raw: Any) -> Mapping[str, SliceProfile] | NamedGeometry:
    """Read a device's profiles, or the name of a geometry that stands for them."""
    if not isinstance(raw, str):
        return _profiles(raw)
    if raw.upper() not in _GEOMETRIES:
        raise refuse(
            raw, "no geometry has this name", f"list the slices, or name one of {', '.join(GEOMETRIES)}"
        )
    return _GEOMETRIES[raw.upper()]


def with_geometry(fields: dict[str, Any]) -> dict[str, Any]:
    """Return a device's fields with a named geometry spelled out, so that stored hosts never depend on it."""
    named = fields.get("slices")
    if not isinstance(named, NamedGeometry):
        return fields
    if fields.get("slots", named.slots) != named.slots:
        raise refuse(fields["slots"], f"contradicts the geometry, which has {named.slots}", key="slots")
    return fields | named._asdict()


def check_geometry(device: Device) -> None:
    if not device.slices:
        raise refuse(device.slots, "needs slices, which say how the device can be cut", key="slots")
    if not device.slots:
        raise refuse(device.slots, "must be at least 1 on a device with slices", key="slots")
    if device.functions:
        raise refuse(device.functions, "a device with slices is given out by slices only", key="functions")
    for profile_name, profile in device.slices.items():
        key = f"slices.{profile_name}"
        if profile.size > device.slots:
            raise refuse(profile.size, f"is more than the device's {device.slots} slots", key=f"{key}.size")
        if profile.starts == ():
            raise refuse(
                [], "must not be empty", "leave it out for each multiple of the size", f"{key}.starts"
            )
        for other in profile.excludes:
            if other == profile_name:
                raise refuse(other, "is this slice itself", "use max: 1", f"{key}.excludes")
            if other not in device.slices:
                hint = did_you_mean(other, device.slices)
                raise refuse(other, "is not among the device's slices", hint, f"{key}.excludes")
        refuse_repeats(profile.starts or (), "is listed twice", f"{key}.starts")
        for start in profile.starts or ():
            if start + profile.size > device.slots:
                problem = f"a slice of size {profile.size} would end beyond the device's {device.slots} slots"
                raise refuse(start, problem, key=f"{key}.starts")


def check_allocated_slice(held: AllocatedDevice, device: Device) -> None:
    key = f"devices[{held.address}]"
    if held.slice is None:
        if device.slices:
            raise InvalidInput("is required, since this device is given out by slices", key=f"{key}.slice")
        raise refuse(held.start, "only a slice has a start", key=f"{key}.start")
    if held.slice not in device.slices:
        hint = did_you_mean(held.slice, device.slices)
        raise refuse(held.slice, "is not among the device's slices", hint, f"{key}.slice")
    starts = list(starts_of(device.slices[held.slice], device.slots))
    if held.start is None:
        raise InvalidInput("is required for a slice", key=f"{key}.start")
    if held.start not in starts:
        hint = f"its starts are {', '.join(map(str, starts))}"
        raise refuse(held.start, f"{held.slice} cannot start at this slot", hint, f"{key}.start")
