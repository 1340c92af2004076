"""Checking flavors against the configuration and the fleet."""
