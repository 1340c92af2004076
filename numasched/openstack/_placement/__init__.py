"""Beside OpenStack Placement: a mirror of the counts, provider trees, and queries for candidates."""

from numasched.openstack._placement._align import Drift
from numasched.openstack._placement._providers import Provider, ProviderInventory
from numasched.openstack._placement._queries import CandidateQuery, candidate_queries
from numasched.openstack._placement._service import Placement
from numasched.openstack._placement._store import MirroredStore
from numasched.openstack._placement._trees import provider_trees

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
