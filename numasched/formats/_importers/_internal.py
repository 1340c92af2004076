"""What other packages of numasched may import from this one. None of it is public."""

from numasched.formats._importers import compute_conf
from numasched.formats._importers.cells import cells_of
from numasched.formats._importers.device_spec import (
    DeviceSpec,
    DeviceSpecSource,
    parse_device_specs,
    spec_for,
)
from numasched.formats._importers.facts import Facts
from numasched.formats._importers.mdevs import EnabledType, enabled_types, type_at
from numasched.formats._importers.nova_columns import pool_tags, read_numa_topology, reserved_pages
from numasched.formats._importers.processor import cpu_traits
