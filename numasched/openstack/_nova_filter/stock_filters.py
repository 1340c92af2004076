"""Runs Nova's own NUMA and PCI filters on a host, without the copying that takes most of their time."""

from __future__ import annotations

import copy
from typing import Any

from nova.pci.stats import PciDeviceStats
from nova.scheduler.filters.numa_topology_filter import NUMATopologyFilter
from nova.scheduler.filters.pci_passthrough_filter import PciPassthroughFilter

_STOCK = (PciPassthroughFilter(), NUMATopologyFilter())


class _CheapSpec:
    """A ``RequestSpec`` whose clone copies only the NUMA topology, the one part that Nova's fit changes."""

    def __init__(self, spec: Any) -> None:
        self._spec = spec

    def __getattr__(self, name: str) -> Any:
        return getattr(self._spec, name)

    def __contains__(self, name: str) -> bool:
        return name in self._spec

    def obj_clone(self) -> Any:
        clone = _CheapSpec(self._spec)
        if self._spec.numa_topology:
            vars(clone)["numa_topology"] = self._spec.numa_topology.obj_clone()
        return clone


class _CheapPciStats(PciDeviceStats):  # type: ignore[misc]
    """PCI stats whose deep copy copies only the pools. Nova copies them, topology too, for each attempt."""

    def __init__(self, stats: Any) -> None:
        self.__dict__.update(vars(stats))

    def __deepcopy__(self, memo: object) -> _CheapPciStats:
        clone = _CheapPciStats(self)
        clone.pools = [dict(pool) for pool in self.pools]
        return clone


class StockFilters:
    """Runs the stock filters for one request. Like them, it sets limits and prunes a host's candidates."""

    def __init__(self, spec: Any) -> None:
        self._spec = _CheapSpec(spec)
        requests = getattr(spec.pci_requests, "requests", ())
        self._aliases = tuple([request.request_id for request in requests if request.alias_name])

    def refusing_filter(self, state: Any) -> str | None:
        """The name of the stock filter that refuses the host, if one does."""
        examples: dict[object, Any] = {}
        keys = [self._key(candidate) for candidate in state.allocation_candidates]
        for key, candidate in zip(keys, state.allocation_candidates, strict=True):
            examples.setdefault(key, candidate)
        trial = copy.copy(state)  # it shares the limits
        trial.allocation_candidates = list(examples.values())
        trial.pci_stats = state.pci_stats and _CheapPciStats(state.pci_stats)
        refusing_filter = next(
            (type(stock).__name__ for stock in _STOCK if not stock.host_passes(trial, self._spec)), None
        )
        good = set() if refusing_filter else set(map(self._key, trial.allocation_candidates))
        pairs = zip(keys, state.allocation_candidates, strict=True)
        state.allocation_candidates = [candidate for key, candidate in pairs if key in good]
        return refusing_filter

    def _key(self, candidate: dict[str, Any]) -> object:
        """Candidates that give the PCI aliases the same providers share a verdict."""
        mappings = candidate["mappings"] or {}
        groups = [(group, *uuids) for group, uuids in mappings.items() if group.startswith(self._aliases)]
        return bool(mappings), frozenset(groups)
