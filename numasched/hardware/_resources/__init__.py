"""The resources of a host, one module each.

A module says what a host has (``capacity``), what a guest takes (``demand``), what allocations hold
(``held`` or ``charge``) and which concrete items a guest gets (``assign``). It also has the resource's reason
codes and its `Resource` class. Networks have no class, because guests do not use them up.
"""

from numasched.hardware._resources.base import CountedResource, Resource
from numasched.hardware._resources.cpus import Cpus
from numasched.hardware._resources.devices import Devices
from numasched.hardware._resources.functions import Functions
from numasched.hardware._resources.memory import Memory
from numasched.hardware._resources.providers import NestedProviders
from numasched.hardware._resources.slices import Slices
from numasched.hardware._resources.totals import Totals

TOTALS = Totals()
RESOURCES: tuple[Resource, ...] = (
    TOTALS,
    Cpus(),
    Memory(),
    Devices(),
    Functions(),
    Slices(),
    NestedProviders(),
)
COUNTED = tuple([resource for resource in RESOURCES if isinstance(resource, CountedResource)])
