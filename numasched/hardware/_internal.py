"""What other packages of numasched may import from this one. None of it is public."""

from numasched.hardware import _codes as codes
from numasched.hardware._cell_arrays import Array, Mask
from numasched.hardware._cell_order import cell_edges
from numasched.hardware._cell_rule import emulator_cpus, pages_in_words
from numasched.hardware._codes import INSUFFICIENT_RESOURCE, LARGER_THAN_HOST
from numasched.hardware._config import Overcommit, Policy, policy_of
from numasched.hardware._demand import Needs
from numasched.hardware._device_table import DeviceTable
from numasched.hardware._diagnose import lacking_device, why_not
from numasched.hardware._extension import one_more_device, why_network_is_far
from numasched.hardware._fit import allocate, changes_to_fit, find_placement
from numasched.hardware._fleet_arrays import FleetArrays
from numasched.hardware._fleet_fit import FleetFit, Hurdle
from numasched.hardware._functions import givers
from numasched.hardware._ledger import add_allocation
from numasched.hardware._matching import Matching
from numasched.hardware._place import any_placement, problem_of
from numasched.hardware._pools import (
    CELL_MEMORY,
    DEDICATED_CPUS,
    DEVICES,
    FLOATING_VCPUS,
    PAGES,
    SHARES,
    WHOLE_CORES,
    Holding,
    Pool,
    cell_demand,
    device_demand,
    free,
    free_on_cell,
    host_demand,
    pages_needed,
)
from numasched.hardware._problem import Budget, BudgetSpent
from numasched.hardware._programming import heirs_of, inheriting, programmed, shares_on
from numasched.hardware._topology import pools_of
from numasched.hardware._totals import (
    claim_on,
    host_refusal,
    lacking_resource,
    overcommitted_total,
    wrong_threads,
    wrong_trait,
)
from numasched.hardware._usage import (
    CellCounts,
    Inventory,
    Usage,
    charge,
    empty_usage,
    pool_serves,
    remember,
    usage_of,
)
from numasched.hardware._violations import Fault, cell_excesses, faults_of

GuestDemand, FitConfig, FitCheck, Violation = Needs, Policy, Hurdle, Fault
fit_config, cache_usage, violations_of, reassign_programming = policy_of, remember, faults_of, heirs_of
find_assignment, any_assignment, allowed_cells, providers = find_placement, any_placement, cell_edges, givers
