"""What other packages of numasched may import from this one. None of it is public."""

from numasched.fleet._columns import (
    GroupValues,
    from_fixed_groups,
    groups_version,
    hardware_of,
    inventory_version,
    is_uniform,
    members_of,
    merged,
    names_of,
    replace_host,
    row_of,
)
from numasched.fleet._host_state import domain_of, host_of, state_of, usage_in
from numasched.fleet._instance_index import Holding, InstanceIndex, destination_last, holdings_on
from numasched.fleet._scopes import BrokenScope, broken_scopes, describe_scopes, relabelled, scope_of_label
from numasched.fleet._slot_index import SlotIndex
from numasched.fleet._view import FleetView, stored_group
from numasched.fleet._waiting import replaced_members, unsettled_members
