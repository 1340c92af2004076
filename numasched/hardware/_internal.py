"""What other packages of numasched may import from this one. None of it is public."""

from numasched.hardware._arrays.bounds import device_pools, most_guests, total_left
from numasched.hardware._arrays.cells import Array, Mask, with_row, without_row
from numasched.hardware._arrays.feasibility import FitCheck, FleetFit
from numasched.hardware._arrays.fleet import FleetArrays
from numasched.hardware._changes import (
    absent_devices,
    mark_broken_claims,
    new_violations,
    renumbered,
    replace_allocation,
    switch_devices,
    without_victim,
    without_withheld_cpus,
)
from numasched.hardware._config import FitConfig, Overcommit, fit_config
from numasched.hardware._demand import GuestDemand, cell_demand, device_demand
from numasched.hardware._footprints import Amounts, footprints, has_room
from numasched.hardware._layout import (
    agent_kinds,
    has_layout_of,
    layout_of,
    with_devices_changed,
    with_new_size,
    with_topology,
)
from numasched.hardware._overlap import counted_twice, overlapped_by, overlaps_in, spared_by
from numasched.hardware._reservations import (
    after_reservation,
    fleet_without_expired,
    hardware_fault,
    has_expired,
    slot_fault,
    with_programming_of_slots,
    without_expired,
    without_reservations,
)
from numasched.hardware._resources.base import OVERFULL, Pool, Violation
from numasched.hardware._resources.cpus import (
    DEDICATED_CPUS,
    FLOATING_VCPUS,
    WHOLE_CORES,
    emulator_cpus,
    idle_siblings,
)
from numasched.hardware._resources.devices import DeviceTable, changed_devices, is_one_time
from numasched.hardware._resources.devices import held as devices_held
from numasched.hardware._resources.functions import (
    SHARES,
    devices_for,
    inheriting,
    programmed,
    reassign_programming,
    shares_on,
)
from numasched.hardware._resources.memory import PAGES, pages_in_words, pages_needed, pool_serves, pools_of
from numasched.hardware._resources.provider_changes import lost_traits
from numasched.hardware._resources.providers import PROVIDED, mdev_parents, sources_of, uses_providers
from numasched.hardware._resources.slices import (
    SLOTS_FRAGMENTED,
    SliceState,
    room_by_profile,
    room_if_repacked,
    uncut,
)
from numasched.hardware._resources.slices import state_of as slice_state
from numasched.hardware._resources.totals import (
    HAS_SMT,
    INSUFFICIENT_RESOURCE,
    LARGER_THAN_HOST,
    LEGACY_HOST,
    MISSING_TRAIT,
    NO_SMT,
    claim_on,
    clamped_room,
    host_demand,
    host_refusal,
    lacking_resource,
    limit_per_guest,
    wrong_threads,
    wrong_trait,
)
from numasched.hardware._shared import (
    SharedPools,
    holders_of,
    shared_amounts,
    shared_holdings,
    shared_violations,
)
from numasched.hardware._solver.alternatives import (
    alternatives_are_complete,
    assignments,
    only_counts_cells,
    usage_key,
    variants,
)
from numasched.hardware._solver.constraints import any_assignment
from numasched.hardware._solver.diagnosis import CELL_REFUSALS, lacking_device, why_not
from numasched.hardware._solver.fit import allocate, changes_to_fit, find_assignment
from numasched.hardware._solver.hotplug import more_devices, one_more_port, why_network_is_far, without_port
from numasched.hardware._solver.in_place import refit
from numasched.hardware._solver.live import keep_layout
from numasched.hardware._solver.matching import Matching
from numasched.hardware._solver.problem import (
    SEARCH_LIMIT,
    Assignment,
    Budget,
    BudgetSpent,
    allowed_cells,
    problem_of,
)
from numasched.hardware._solver.provider_choices import times_served
from numasched.hardware._usage import (
    CellCounts,
    Holding,
    Inventory,
    Usage,
    add_allocation,
    cache_usage,
    charge,
    empty_usage,
    free,
    on_present_hardware,
    usage_of,
    usage_without,
)
from numasched.hardware._violations import violation_error, violations_of
