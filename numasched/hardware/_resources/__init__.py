"""The resources of a host, one module each.

A module says what a host has (``capacity``), what a guest takes (``demand``), what allocations hold
(``held`` or ``charge``) and which concrete items a guest gets (``assign``). It also has the resource's reason
codes and its `Resource` class. Networks have no class, because guests do not use them up.

To add one, copy the module that is most like it:

* ``functions.py``, if it adds up and has a place, such as a device.
* ``slices.py``, if it matters which units are free. It keeps its state in a field of `Usage`.
* ``cpus.py``, for a count on each cell. Add a field to `CellCounts` and ``_CELL_COUNTS``, fill it in
  ``_usage.py``, and add its `Requirement` values to ``_requirements`` in ``_demand.py``. The search, the
  filter and the reasons then need no change.

The fit calls each module directly, so that a guest pays only for what it asks for. For the first two kinds:

* ``_demand.py``: keep its ``demand`` in `GuestDemand`, and add it to ``device_demand`` for the planners.
* ``_solver/constraints.py``: add a `Choice` to ``required``, and record the result in `Problem` and
  `Assignment`. ``solve`` in ``locality.py`` reuses assignments, so it must notice the new field.
* ``_solver/fit.py`` and ``preferences.py``: ``changes_to_fit`` and ``best_assignment`` must not skip the
  search for such a guest. Call its ``assign`` from ``allocate``.
* ``_solver/diagnosis.py``: give the reasons, in ``lacking_device`` and ``rules_in_turn``.
* ``_arrays/screen.py``: return true from ``_needs_exact_search``. To rule hosts out sooner, add a check to
  `FleetFit.device_checks`.
* ``_arrays/sharing.py``: add what a guest sees of it to the key, or return false from ``can_share``.
* ``filters/_numa.py`` and ``_pci.py``: extend ``applies``.
* ``_usage.py`` and ``_solver/hotplug.py``: ``on_present_hardware`` must drop what a host has lost, and a new
  port's fit must not ask for the resource again.
* ``_solver/alternatives.py`` and ``in_place.py``: a gang must try its choices, and a resize in place must
  keep what the guest holds of it.

These do not follow from the pools either: what a move keeps (``scheduler/_lifecycle/``), the key of equal
hosts in ``planning/_capacity/fill.py``, suggestions, pictures, the domain and Placement's trees.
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
