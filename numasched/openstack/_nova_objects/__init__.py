"""Our hosts and requests as the objects that Nova's plugins read."""

from numasched.openstack._nova_objects.host import host_state_of, weighed_host_of
from numasched.openstack._nova_objects.request import join_group, request_spec_of

__all__ = ["host_state_of", "join_group", "request_spec_of", "weighed_host_of"]
