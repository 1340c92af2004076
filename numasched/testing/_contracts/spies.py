"""Hosts and requests that record which of their free-form keys are read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import attrs

from numasched.fleet import HostState
from numasched.model import Allocation
from numasched.model._internal import FrozenDict, trusted
from numasched.plugins import RequestContext
from numasched.plugins._internal import attach_guest

IN_FIELDS = ("metrics", "metadata", "stats", "cpu_info", "labels")
IN_PARTS = ("allocations.metadata", "devices.metadata", "devices.tags")


class KeyRead(NamedTuple):
    place: str
    key: str | None  # None if the plugin iterated over all keys
    value: Any = None


class _Spy(FrozenDict[str, Any]):
    def __init__(self, data: Mapping[str, Any], place: str, reads: list[KeyRead]) -> None:
        super().__init__(data)
        self._place, self._reads = place, reads

    def _note(self, key: object) -> None:
        if isinstance(key, str):
            self._reads.append(KeyRead(self._place, key, dict.get(self, key)))

    def __getitem__(self, key: str) -> Any:
        self._note(key)
        return super().__getitem__(key)

    def __contains__(self, key: object) -> bool:
        self._note(key)
        return super().__contains__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._note(key)
        return super().get(key, default)

    def __iter__(self) -> Iterator[str]:
        self._reads.append(KeyRead(self._place, None))
        return super().__iter__()

    def items(self) -> Any:
        self._reads.append(KeyRead(self._place, None))
        return super().items()

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)  # a cache hit would hide the read


class _SpiedHost(HostState):
    merged: Mapping[str, frozenset[str]]
    merged_labels: Mapping[str, str]

    @property
    def aggregate_metadata(self) -> Mapping[str, frozenset[str]]:
        return self.merged

    @property
    def all_labels(self) -> Mapping[str, str]:
        return self.merged_labels


def spied_host(host: HostState, reads: list[KeyRead], *more: Allocation) -> HostState:
    keys = {field.name: getattr(host, field.name) for field in attrs.fields(HostState) if field.init}
    for place in IN_FIELDS:
        keys[place] = _Spy(keys[place], place, reads)
    keys["aggregates"] = _spied_aggregates(host, reads)
    for place in IN_PARTS:
        part, field = place.split(".")
        keys[part] = tuple(
            attrs.evolve(item, **{field: _Spy(getattr(item, field), place, reads)}) for item in keys[part]
        )
    keys["allocations"] += more
    spied = _SpiedHost(**keys)
    object.__setattr__(spied, "merged", _Spy(host.aggregate_metadata, "aggregates", reads))
    object.__setattr__(spied, "merged_labels", _Spy(host.all_labels, "labels", reads))
    return trusted(spied)  # so that validation is not recorded as a read


def spied_request(request: RequestContext, reads: list[KeyRead]) -> RequestContext:
    flavor, image = request.flavor, request.image
    spied = attrs.evolve(
        request,
        flavor=attrs.evolve(flavor, extra_specs=_Spy(flavor.extra_specs, "extra_specs", reads)),
        image=attrs.evolve(image, properties=_Spy(image.properties, "image_properties", reads)),
        scheduler_hints=_Spy(request.scheduler_hints, "scheduler_hints", reads),
        environment=request._environment._replace(aggregates=_spied_aggregates(request, reads)),
    )
    attach_guest(spied, request.guest, None)  # so that parsing is not recorded as a read
    return trusted(spied)


def _spied_aggregates(owner: HostState | RequestContext, reads: list[KeyRead]) -> tuple[Any, ...]:
    return tuple(
        attrs.evolve(aggregate, metadata=_Spy(aggregate.metadata, "aggregates", reads))
        for aggregate in owner.aggregates
    )
