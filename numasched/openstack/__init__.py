"""Adapters to Nova and Placement. Each loads on first use, so importing this package needs neither.

The filter that runs inside Nova's scheduler is in `numasched.openstack.nova`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from numasched._lazy import on_first_use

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
    "_nova_import": ["import_nova"],
    "_nova_plugins": ["NovaFilter", "NovaWeigher"],
    "_placement": [
        "CandidateQuery",
        "Drift",
        "MirroredStore",
        "Placement",
        "Provider",
        "ProviderInventory",
        "candidate_queries",
        "provider_trees",
    ],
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
    __getattr__, __dir__ = on_first_use(__name__, _LOADED_ON_USE)
