"""The standard resource classes that every guest is counted in."""

VCPU, PCPU, MEMORY_MB, DISK_GB = "VCPU", "PCPU", "MEMORY_MB", "DISK_GB"
#: The classes that follow from a host's cells, and so are on no other provider.
HOST_ONLY_CLASSES = frozenset({VCPU, PCPU, MEMORY_MB})
