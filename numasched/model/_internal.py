"""What other packages of numasched may import from this one. None of it is public."""

from numasched.model._allocation import at_rest, copy_allocation, is_whole, resizes_in_place, total_resources
from numasched.model._checked import Checkable, checked_form, remember_check, trusted
from numasched.model._converters import LARGEST_NUMBER
from numasched.model._cpuset import NO_CPUS, bits_of, positions
from numasched.model._fields import builder, copier, field_names
from numasched.model._frozen import EMPTY, FrozenDict, freeze, thaw
from numasched.model._geometries import GEOMETRIES, NamedGeometry, starts_of
from numasched.model._guest import (
    ONE_TIME_USE,
    DeviceKind,
    DeviceRequest,
    DeviceSelector,
    DeviceSource,
    FunctionRequest,
    Locality,
    PciePolicy,
    RequestGroup,
    SliceRequest,
    is_true,
    with_traits,
)
from numasched.model._host import (
    CPU_MODES,
    HOST_FIELDS,
    HYPERTHREADING,
    STATUS_DISABLED,
    STATUS_FIELDS,
    architectures_of,
    as_claimed,
    awaits_reshape,
    cpu_of,
    host_cpu,
    is_enabled,
    same_inventory,
    same_status,
    unknown_host,
    unknown_label,
    with_allocations,
    with_status,
)
from numasched.model._limits import (
    MAX_AMOUNT,
    MAX_CELL_ID,
    MAX_CELLS,
    MAX_CPU_ID,
    MAX_DEVICES,
    MAX_GANG,
    MAX_GUEST_CELLS,
    MAX_GUEST_DEVICES,
    MAX_GUEST_VCPUS,
    MAX_INSTANCES,
    MAX_LABELS,
    MAX_NAME_LENGTH,
    MAX_PRIORITY,
    MAX_PROVIDERS,
    MAX_RATIO,
    MAX_SCOPES,
    MAX_SLICE_PROFILES,
    MAX_SLOTS,
    MIN_PRIORITY,
    NO,
    YES,
)
from numasched.model._pci_address import PCI_ADDRESS
from numasched.model._provider import inventories_of
from numasched.model._request import (
    BOOTS,
    DESCRIPTION_FIELDS,
    GUEST_FIELDS,
    HARD_POLICIES,
    HOST_HINTS,
    NO_IMAGE,
    SAME_HOST,
    as_stored,
    copy_request,
    description_of,
    guest_key,
    hard_scopes,
    instances_of,
    named_ports,
    new_instance_id,
    port_groups,
    port_name,
    port_resources,
    port_without_ids,
)
from numasched.model._resources import DISK_GB, HOST_ONLY_CLASSES, MEMORY_MB, PCPU, VCPU
