"""Frozen values: hosts, requests, guests, allocations and reasons.

Their constructors take lists, dicts, sets and plain strings, and keep frozen copies. They refuse nothing:
the call that gets an object checks it, by the rules for its document.
"""

from numasched.model._allocation import (
    AllocatedCell,
    AllocatedDevice,
    Allocation,
    GuestCpu,
    GuestDevice,
    GuestLayout,
    Reconfiguration,
    Reservation,
    Role,
)
from numasched.model._cpuset import CpuSet
from numasched.model._geometries import SliceProfile
from numasched.model._guest import (
    CpuPolicy,
    EmulatorPolicy,
    Guest,
    GuestCell,
    PageChoice,
    ThreadPolicy,
)
from numasched.model._hardware import Cell, Device, DeviceType, FormerHardware
from numasched.model._host import Aggregate, DeviceProfile, Fleet, Host
from numasched.model._provider import AllocatedProvider, NestedProvider, ResourceInventory, SharedProvider
from numasched.model._reason import Code, Reason
from numasched.model._request import (
    Flavor,
    GroupPolicy,
    GroupScope,
    Image,
    NumaPolicy,
    Operation,
    Port,
    Request,
    ServerGroup,
)

__all__ = [
    "Aggregate",
    "AllocatedCell",
    "AllocatedDevice",
    "AllocatedProvider",
    "Allocation",
    "Cell",
    "Code",
    "CpuPolicy",
    "CpuSet",
    "Device",
    "DeviceProfile",
    "DeviceType",
    "EmulatorPolicy",
    "Flavor",
    "Fleet",
    "FormerHardware",
    "GroupPolicy",
    "GroupScope",
    "Guest",
    "GuestCell",
    "GuestCpu",
    "GuestDevice",
    "GuestLayout",
    "Host",
    "Image",
    "NestedProvider",
    "NumaPolicy",
    "Operation",
    "PageChoice",
    "Port",
    "Reason",
    "Reconfiguration",
    "Request",
    "Reservation",
    "ResourceInventory",
    "Role",
    "ServerGroup",
    "SharedProvider",
    "SliceProfile",
    "ThreadPolicy",
]
