"""Import hosts from the output of virsh, lstopo, lscpu and numactl, or from sysfs."""

from numasched.formats._importers.importing import import_hosts

__all__ = ["import_hosts"]
