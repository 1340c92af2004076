from __future__ import annotations

import functools
from collections.abc import Mapping

import numpy as np

from numasched.conf import Config
from numasched.errors import InvalidRequest
from numasched.fleet import Columns, HostState
from numasched.hardware._internal import Array
from numasched.model import Allocation, Image
from numasched.model._internal import EMPTY
from numasched.plugins import RequestContext
from numasched.plugins._internal import factors
from numasched.specs._internal import image_properties, read_resource_keys
from numasched.weighers._base import ArrayWeigher
from numasched.weighers._multiplied import Multiplied


class ImagePropertiesWeigher(Multiplied, ArrayWeigher):
    """Favour hosts whose guests' images share properties with the request's.

    Each guest adds one for each property in common, or that property's number in
    ``image_props_weight_setting`` if the option is set. Only guests whose allocation keeps its ``request``
    count. While ``image_props_weight_multiplier`` is 0, as by default, no aggregate can turn it on.
    """

    option = "image_props_weight_multiplier"

    _factors: Mapping[str, float] = EMPTY

    def configure(self, conf: Config) -> None:
        super().configure(conf)
        self._factors = dict(factors(conf.filter_scheduler.image_props_weight_setting))

    def applies(self, request: RequestContext) -> bool:
        return bool(request.image.properties and self._configured_multiplier())

    def weigh_all(self, fleet: Columns, request: RequestContext) -> Array:
        total = np.zeros(len(fleet))
        for name, value in _as_counted(request.image).items():
            if factor := self._factors.get(name, 0.0) if self._factors else 1.0:
                total += factor * fleet.column(_guests_with, name, value)
        return total


@functools.lru_cache(maxsize=1024)
def _as_counted(image: Image) -> Mapping[str, str]:
    """Return the properties as Nova counts them: one for all cells' CPUs, memory, and required traits."""
    counted: dict[str, str] = {}
    for key, value in sorted(image_properties(image).items()):
        name = key.partition(".")[0]
        counted[name] = f"{counted[name]} {value}" if name in counted else value
    if traits := read_resource_keys(EMPTY, image.properties).required:
        counted["traits_required"] = " ".join(sorted(traits))
    return counted


def _guests_with(host: HostState, name: str, value: str) -> int:
    return [_properties_of(allocation).get(name) for allocation in host.allocations].count(value)


def _properties_of(allocation: Allocation) -> Mapping[str, str]:
    try:
        return EMPTY if allocation.request is None else _as_counted(allocation.request.image)
    except InvalidRequest:  # a running guest's image is no reason to refuse another's request
        return EMPTY
