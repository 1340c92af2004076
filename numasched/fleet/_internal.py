"""What other packages of numasched may import from this one. None of it is public."""

from numasched.fleet._columns import hardware_of, members_of, names_of, replace_host, row_of
from numasched.fleet._host_state import state_of, usage_in
from numasched.fleet._instance_index import Holding, InstanceIndex, holdings_on
from numasched.fleet._view import FleetView, stored_group
