"""A fleet from the databases of a Nova cloud. Nothing here imports Nova, or writes."""

from numasched.openstack._nova_import.importing import import_nova

__all__ = ["import_nova"]
