"""Hosts from the descriptions that other tools print."""

from numasched.formats._importers.importing import import_hosts

__all__ = ["import_hosts"]
