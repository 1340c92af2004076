"""A decision beside Nova's, and how its cost grows with the fleet."""

from benchmarks.speed._main import main

__all__ = ["main"]
