"""Adapters to Nova and Placement. Each loads on first use, so the package itself needs neither.

The filter that runs inside Nova's scheduler is in `numasched.openstack.nova`.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

__all__ = [
    "CandidateQuery",
    "Drift",
    "MirroredStore",
    "NovaFilter",
    "NovaWeigher",
    "Placement",
    "Provider",
    "ProviderInventory",
    "candidate_queries",
    "import_nova",
    "provider_trees",
]

_LOADED_ON_USE = {
    "CandidateQuery": "_placement",
    "Drift": "_placement",
    "MirroredStore": "_placement",
    "Placement": "_placement",
    "Provider": "_placement",
    "ProviderInventory": "_placement",
    "candidate_queries": "_placement",
    "provider_trees": "_placement",
    "import_nova": "_nova_import",
    "NovaFilter": "_nova_plugins",
    "NovaWeigher": "_nova_plugins",
}

if TYPE_CHECKING:
    from numasched.openstack._nova_import import import_nova
    from numasched.openstack._nova_plugins import NovaFilter, NovaWeigher
    from numasched.openstack._placement import (
        CandidateQuery,
        Drift,
        MirroredStore,
        Placement,
        Provider,
        ProviderInventory,
        candidate_queries,
        provider_trees,
    )
else:

    def __getattr__(name):
        if name not in _LOADED_ON_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_LOADED_ON_USE[name]}"), name)
