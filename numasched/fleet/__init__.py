"""The hosts as plugins see them: one at a time as a `HostState`, or all at once as `Columns`."""

from numasched.fleet._columns import Columns, Groups
from numasched.fleet._domains import Domains
from numasched.fleet._host_state import FreeCell, HostState

__all__ = ["Columns", "Domains", "FreeCell", "Groups", "HostState"]
