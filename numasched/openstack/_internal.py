"""What other packages of numasched may import from this one. None of it is public."""

from numasched.openstack._placement.mirror.store import LEASE
from numasched.openstack._placement.providers import capacity_of
