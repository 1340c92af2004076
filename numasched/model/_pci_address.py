"""A PCI address as the kernel spells it."""

import re

#: Its groups are the domain, the bus, the slot and the function.
PCI_ADDRESS = re.compile(r"([0-9a-f]{4,8}):([0-9a-f]{2}):([01][0-9a-f])\.([0-7])")
