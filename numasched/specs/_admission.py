"""Checks for a flavor or an image that a guest does not have yet. A running guest may predate them."""

from __future__ import annotations

import re

import attrs

from numasched.errors import InvalidRequest
from numasched.model import Flavor, Image, Request
from numasched.specs._names import standard_classes, standard_traits
from numasched.specs._resources import GROUP_POLICY, RESOURCE_KEY
from numasched.specs._values import choice

_ANY_SUFFIX = re.compile(r"(?:resources|trait)[^:]+:([A-Z0-9_]+)")


def check_new_flavor(request: Request) -> None:
    """Check the flavor of a boot, or the one that a guest is resized to."""
    if request.flavor is not None:
        _check_groups(request.flavor)
        check_image_minimums(request)


def _check_groups(flavor: Flavor) -> None:
    specs = flavor.extra_specs
    for key, text in specs.items():
        # Nova ignores a key with a malformed suffix, and boots the guest without what it names.
        near = _ANY_SUFFIX.fullmatch(key)
        if near and not RESOURCE_KEY.fullmatch(key) and _is_class_or_trait(near[1]):
            problem = "a group's suffix has at most 64 letters, digits, _ and -"
            raise InvalidRequest(problem, key=key, value=text)
    if GROUP_POLICY in specs:
        choice(GROUP_POLICY, specs[GROUP_POLICY], ("none", "isolate"))


def _is_class_or_trait(name: str) -> bool:
    return name.startswith("CUSTOM_") or name in standard_classes() or name in standard_traits()


def check_image_minimums(request: Request) -> None:
    flavor, image = request.flavor, request.image
    assert flavor is not None
    if flavor.memory_mb < image.min_ram:
        problem = f"is less than the image's min_ram of {image.min_ram}"
        raise InvalidRequest(problem, key="flavor.memory_mb", value=flavor.memory_mb)
    # A root disk of 0 GB takes the size of its image.
    if 0 < flavor.root_gb < image.min_disk and not request.boot_from_volume:
        problem = f"is less than the image's min_disk of {image.min_disk}"
        raise InvalidRequest(problem, key="flavor.root_gb", value=flavor.root_gb)


def without_minimums(image: Image) -> Image:
    """Return what identifies the image. Its minimums may be edited, and older stored requests lack them."""
    return attrs.evolve(image, min_ram=0, min_disk=0) if image.min_ram or image.min_disk else image


def same_image(first: Image, other: Image) -> bool:
    return without_minimums(first) == without_minimums(other)
