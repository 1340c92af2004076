"""The ways in which a device can be cut into slices, and those of NVIDIA's GPUs with MIG."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import attrs

from numasched.model._converters import to_data, to_names, to_tuple
from numasched.model._frozen import FrozenDict, freeze


def _to_starts(starts: Iterable[int] | None) -> tuple[int, ...] | None:
    return None if starts is None else to_tuple(starts)


@attrs.frozen(kw_only=True, cache_hash=True)
class SliceProfile:
    """A kind of slice. It takes ``size`` adjacent slots, and a device holds at most ``max`` of it.

    It begins at one of the ``starts``, or at a multiple of its size if they are None. A device never holds
    it together with a profile that it ``excludes``, or that excludes it.
    """

    size: int
    starts: tuple[int, ...] | None = attrs.field(default=None, converter=_to_starts)
    max: int | None = None
    excludes: tuple[str, ...] = attrs.field(default=(), converter=to_names)


def to_slices(slices: Mapping[str, SliceProfile | Mapping[str, Any]] | str) -> Mapping[str, SliceProfile]:
    """Freeze a device's profiles. The call that gets the device looks up the name of a geometry."""
    given: Any = slices
    if not isinstance(given, FrozenDict) and isinstance(given, Mapping):
        return FrozenDict({name: _to_profile(profile) for name, profile in given.items()})
    return to_data(given)


def _to_profile(profile: Any) -> Any:
    try:
        return SliceProfile(**profile) if isinstance(profile, Mapping) else freeze(profile)
    except TypeError:  # the call that gets the device says which key is wrong
        return freeze(profile)


def starts_of(profile: SliceProfile, slots: int) -> Iterable[int]:
    return range(0, slots - profile.size + 1, profile.size) if profile.starts is None else profile.starts


class NamedGeometry(NamedTuple):
    slots: int
    slices: Mapping[str, SliceProfile]


def _eight_slots(eighth: int, quarter: int, half: int, whole: int) -> NamedGeometry:
    """Return the geometry of an A100 or H100, given the GB in its profiles' names.

    It has eight memory slots but seven compute slices. No layout of these starts needs more than seven.
    """
    first_seven = tuple(range(7))
    profiles = {
        f"1g.{eighth}gb": SliceProfile(size=1, starts=first_seven),
        f"1g.{eighth}gb+me": SliceProfile(size=1, starts=first_seven, max=1),
        f"1g.{quarter}gb": SliceProfile(size=2),
        f"2g.{quarter}gb": SliceProfile(size=2, starts=(0, 2, 4)),
        f"3g.{half}gb": SliceProfile(size=4),
        f"4g.{half}gb": SliceProfile(size=4, starts=(0,)),
        f"7g.{whole}gb": SliceProfile(size=8),
    }
    return NamedGeometry(8, FrozenDict(profiles))


_A30 = {
    "1g.6gb": SliceProfile(size=1),
    "1g.6gb+me": SliceProfile(size=1, max=1),
    "2g.12gb": SliceProfile(size=2),
    "2g.12gb+me": SliceProfile(size=2, max=1, excludes=("1g.6gb+me",)),  # both need the one JPEG decoder
    "4g.24gb": SliceProfile(size=4),
}

#: The names are from NVIDIA's MIG user guide, and the starts from ``nvidia-smi mig -lgipp``.
GEOMETRIES: Mapping[str, NamedGeometry] = {
    "A30-24GB": NamedGeometry(4, FrozenDict(_A30)),
    "A100-40GB": _eight_slots(5, 10, 20, 40),
    "A100-80GB": _eight_slots(10, 20, 40, 80),
    "H100-80GB": _eight_slots(10, 20, 40, 80),
    "H100-94GB": _eight_slots(12, 24, 47, 94),
    "H100-96GB": _eight_slots(12, 24, 48, 96),
}
