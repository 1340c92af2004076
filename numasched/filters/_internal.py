"""What other packages of numasched may import from this one. None of it is public."""

from numasched.filters._aggregate_extra_specs import is_unscoped_metadata
from numasched.filters._base import (
    may_have_scopes,
    needs_whole_fleet,
    reason_for,
    usage_read_by,
    verdict_in_fleet,
)
from numasched.filters._capacity import Capacity
from numasched.filters._ceiling import CeilingFilter
from numasched.filters._eligible import (
    IGNORED,
    SEGMENT_AGGREGATE,
    AggregateMembership,
    AvailabilityZone,
    Enabled,
    RequestedHosts,
    segment_refusal,
    zones_of,
)
from numasched.filters._group_scopes import GroupScopes
from numasched.filters._host_hints import DifferentHostFilter, HintFilter
from numasched.filters._moves import (
    MISSING_DEVICE_MODEL,
    PASSTHROUGH,
    MoveNeeds,
    MoveRules,
    PassedDevice,
    find_obstacle,
    is_enforced,
    move_needs,
    profiles_of,
)
from numasched.filters._numa import NUMATopologyFilter
from numasched.filters._pci import PciPassthroughFilter
from numasched.filters._providers import Providers, SharedProviders
from numasched.filters._reservation import NO_SLOT, ReservationSlots, ready_slot
from numasched.filters._server_group import ServerGroupAffinityFilter, ServerGroupAntiAffinityFilter
from numasched.filters._traits import Traits
