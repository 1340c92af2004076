"""Keeps a flat provider for each host, and a consumer for each allocation, in Placement."""
