"""Every way in which the hardware of a host can fall short."""

from numasched.model import Code

INSUFFICIENT_RESOURCE = Code(
    "insufficient-resource", "less than {needed} {subject} free", "{found} {subject} free, {needed} needed"
)
LARGER_THAN_HOST = Code(
    "larger-than-host",
    "less than {needed} {subject} in all, which no ratio raises for one guest",
    "{found} {subject} in all, {needed} needed; no ratio lets one guest have more",
)
LEGACY_HOST = Code(
    "legacy-host",
    "no PCPU, since cpu_dedicated_set is not set",
    "a legacy host has no PCPU, {needed} needed; it has vcpu_pin_set or no CPU set",
)
MISSING_TRAIT = Code("missing-trait", "without the trait {needed}", "lacks the trait {needed}")
FORBIDDEN_TRAIT = Code(
    "forbidden-trait", "with the forbidden trait {subject}", "has the forbidden trait {subject}"
)
NO_SMT = Code("no-smt", "no SMT, which the thread policy require needs")
HAS_SMT = Code("has-smt", "SMT, which the thread policy isolate rules out")

TOO_FEW_CELLS = Code("too-few-cells", "fewer than {needed} NUMA cells", "{found} NUMA cells, {needed} needed")
_NO_CELL = "no cell has {needed} {subject}"
CELL_HAS = "cell {cell} has {despite}{found} {subject}, {needed} needed"
CELL_DEDICATED_CPUS = Code("cell-dedicated-cpus", _NO_CELL, CELL_HAS)
CELL_SIBLING_THREADS = Code("cell-sibling-threads", _NO_CELL, CELL_HAS)
CELL_WHOLE_CORES = Code("cell-whole-cores", _NO_CELL, CELL_HAS)
CELL_SHARED_CPUS = Code("cell-shared-cpus", _NO_CELL, CELL_HAS)
CELL_PAGES = Code("cell-pages", _NO_CELL, CELL_HAS)
PARTIAL_PAGE = Code(
    "partial-page",
    "{needed} MB is not a whole number of {subject}",
    "{needed} MB is not a whole number of the {subject} of cell {cell}",
)
CELL_MEMORY = Code("cell-memory", _NO_CELL, CELL_HAS)
CELL_CONFLICT = Code(
    "cell-conflict",
    "the guest's cells compete for the same host cells",
    "only {found} of the guest's {needed} cells can each have a host cell of their own",
)
L3_SPLIT = Code(
    "l3-split",
    "the pins would spread over more L3 groups than they must",
    "on cell {cell} the pins would spread over {found} L3 groups, {needed} allowed",
)

NETWORK_NOT_LOCAL = Code(
    "network-not-local",
    "no room on the cells of the guest's networks",
    "no set of cells with room reaches {subject}",
)
NO_FREE_DEVICE = Code(
    "no-free-device",
    "fewer than {needed} free devices for {subject}",
    "{found} free devices for {subject}, {needed} needed",
)
DEVICE_CONFLICT = Code(
    "device-conflict", "the guest's requests compete for the same devices, or for a PF and its own VFs"
)
DEVICE_NOT_LOCAL = Code(
    "device-not-local",
    "no room on the cells that have the devices",
    "no set of cells with room has all the devices for {subject} near enough",
)
NOT_NEAR_GUEST = Code("not-near-guest", "the guest's cells are too far from {subject}")
FUNCTION_UNAVAILABLE = Code(
    "function-unavailable",
    "no device can give a share of {needed}",
    "no one device holds, or has regions to spare for, free shares of {needed}; to be had singly: {found}",
)
FUNCTION_NOT_LOCAL = Code(
    "function-not-local",
    "no device that can give the functions lies where the rest of the guest fits",
    "the devices cannot give {needed} together where the rest of the guest fits",
)
SHARED_PF = Code("shared-pf", "too few physical ports with a free VF where the guest fits")
NOT_LINKED = Code("not-linked", "no link group has enough free devices where the guest fits")
NO_COMMON_SWITCH = Code("no-common-switch", "no one PCIe switch has all the devices where the guest fits")
NOT_PAIRED = Code(
    "not-paired", "not every port can share a PCIe switch with a device of its own where the guest fits"
)
SEARCH_LIMIT = Code(
    "search-limit",
    "undecided: the search gave up after {needed} steps; raise [numasched] search_limit",
)
