"""Reads a fleet from the databases of a Nova cloud. It needs no Nova code and writes nothing."""

from numasched.openstack._nova_import.fleet import import_nova

__all__ = ["import_nova"]
