"""What other packages of numasched may import from this one. None of it is public."""

from numasched.formats._libvirt.layout import floating_cpus
