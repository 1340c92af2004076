"""Weighers order the hosts that fit. Ours load by entry point, like anyone's."""

from numasched.weighers._base import ArrayWeigher, FactWeigher, Weigher

__all__ = ["ArrayWeigher", "FactWeigher", "Weigher"]
