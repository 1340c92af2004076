"""The compute agent's calls to a store."""
