"""The sockets, cores and threads that a flavor and an image ask for."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from operator import eq, gt
from typing import NamedTuple

from numasched.errors import InvalidRequest
from numasched.model import Flavor, Image, Request
from numasched.specs._image import image_properties
from numasched.specs._values import Keys, image_key, limit_of, number


class CpuTopology(NamedTuple):
    sockets: int
    cores: int
    threads: int


_WANTED = tuple(f"hw:cpu_{part}" for part in CpuTopology._fields)
_LIMITS = tuple(f"hw:cpu_max_{part}" for part in CpuTopology._fields)
TOPOLOGY_KEYS = frozenset({*_WANTED, *_LIMITS})
_PROPERTIES = frozenset(map(image_key, TOPOLOGY_KEYS))


def allowed_topologies(request: Request) -> tuple[CpuTopology, ...]:
    """Return the topologies within the request's maxima that match the most of its wanted numbers.

    The result is empty if the request says nothing about the topology, or if no topology meets its maxima.
    """
    flavor = request.flavor
    if flavor is None or not _names_topology(flavor, request.image):
        return ()
    specs, image = flavor.extra_specs, image_properties(request.image)
    limits = tuple(limit_of(key, specs, image) for key in _LIMITS)
    from_flavor = tuple(number(key, specs.get(key, "0")) for key in _WANTED)
    from_image = tuple(int(image.get(image_key(key), 0)) for key in _WANTED)
    for key, wanted, limit_key, limit in zip(_WANTED, from_image, _LIMITS, limits, strict=True):
        if 0 < limit < wanted:
            problem = f"is above {_limit_source(limit_key, image)} = {limit}"
            raise InvalidRequest(problem, key=image_key(key), value=image[image_key(key)])
    # As in Nova, the image's numbers replace all of the flavor's, and so does a maximum below one of them.
    if any(from_image) or any(0 < limit < wanted for wanted, limit in zip(from_flavor, limits, strict=True)):
        from_flavor = from_image
    return _best_matches(flavor.vcpus, from_flavor, limits)


def unmet_maxima(request: Request) -> Iterator[str]:
    """Describe the maxima if no topology meets them. The guest then gets the default topology."""
    flavor = request.flavor
    if flavor is None or not _names_topology(flavor, request.image) or allowed_topologies(request):
        return
    image = image_properties(request.image)
    limits = {_limit_source(key, image): limit_of(key, flavor.extra_specs, image) for key in _LIMITS}
    stated = {key: f"{key} = {limit}" for key, limit in limits.items() if limit}
    yield (
        f"{next(iter(stated))} has no effect: {flavor.vcpus} vCPUs cannot be divided into sockets, "
        f"cores and threads within {', '.join(stated.values())}"
    )


def _names_topology(flavor: Flavor, image: Image) -> bool:
    return not (TOPOLOGY_KEYS.isdisjoint(flavor.extra_specs) and _PROPERTIES.isdisjoint(image.properties))


def _limit_source(key: str, image: Keys) -> str:
    return image_key(key) if image_key(key) in image else key


@functools.lru_cache(maxsize=256)
def _best_matches(vcpus: int, wanted: tuple[int, ...], limits: tuple[int, ...]) -> tuple[CpuTopology, ...]:
    divisors = [count for count in range(1, vcpus + 1) if vcpus % count == 0]
    maxima = [limit or vcpus for limit in limits]
    every = [
        CpuTopology(sockets, vcpus // (sockets * threads), threads)
        for sockets in divisors
        for threads in divisors
        if vcpus % (sockets * threads) == 0
    ]
    matches = {found: sum(map(eq, found, wanted)) for found in every if not any(map(gt, found, maxima))}
    best = max(matches.values(), default=0)
    return tuple(found for found in matches if matches[found] == best)
