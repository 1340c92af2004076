"""A fleet from the databases of a Nova cloud. Nothing here imports Nova, or writes."""

from numasched.openstack._nova_import._import import import_nova

__all__ = ["import_nova"]
