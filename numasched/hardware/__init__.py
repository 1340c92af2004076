"""The exact fit of one guest on one host: cells, pinned CPUs, pages, networks and devices together.

It takes values and returns values, so a compute agent can use it with no scheduler and no store.
"""

from numasched.hardware._one_host import claim, fit, release

__all__ = ["claim", "fit", "release"]
