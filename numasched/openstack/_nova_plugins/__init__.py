"""Runs filters and weighers that were written for Nova, on objects like those that Nova gives them."""

from numasched.openstack._nova_plugins.adapters import NovaFilter, NovaWeigher, adapt

__all__ = ["NovaFilter", "NovaWeigher", "adapt"]
