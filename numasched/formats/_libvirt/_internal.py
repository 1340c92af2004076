"""What other packages of numasched may import from this one. None of it is public."""

from numasched.formats._libvirt.tuning import floating_cpus
