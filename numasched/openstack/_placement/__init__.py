"""Works with OpenStack Placement: mirrors a store, exports provider trees, and queries for candidates."""

from numasched.openstack._placement.drift import Drift
from numasched.openstack._placement.mirror.store import MirroredStore
from numasched.openstack._placement.providers import Provider, ProviderInventory
from numasched.openstack._placement.queries import CandidateQuery, candidate_queries
from numasched.openstack._placement.service import Placement
from numasched.openstack._placement.trees import provider_trees

__all__ = [
    "CandidateQuery",
    "Drift",
    "MirroredStore",
    "Placement",
    "Provider",
    "ProviderInventory",
    "candidate_queries",
    "provider_trees",
]
