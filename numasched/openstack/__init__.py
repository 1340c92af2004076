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
    "_nova_import.fleet": ["import_nova"],
    "_nova_plugins": ["NovaFilter", "NovaWeigher"],
    "_placement.drift": ["Drift"],
    "_placement.mirror.store": ["MirroredStore"],
    "_placement.providers": ["Provider", "ProviderInventory"],
    "_placement.queries": ["CandidateQuery", "candidate_queries"],
    "_placement.service": ["Placement"],
    "_placement.trees": ["provider_trees"],
}

if TYPE_CHECKING:
    from numasched.openstack._nova_import.fleet import import_nova
    from numasched.openstack._nova_plugins import NovaFilter, NovaWeigher
    from numasched.openstack._placement.drift import Drift
    from numasched.openstack._placement.mirror.store import MirroredStore
    from numasched.openstack._placement.providers import Provider, ProviderInventory
    from numasched.openstack._placement.queries import CandidateQuery, candidate_queries
    from numasched.openstack._placement.service import Placement
    from numasched.openstack._placement.trees import provider_trees
else:
    __getattr__, __dir__ = on_first_use(__name__, _LOADED_ON_USE)
