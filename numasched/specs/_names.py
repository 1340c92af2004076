"""Resource classes and traits in Placement's spelling.

PCI aliases and device specs both use these functions, because their names must match.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Collection


@functools.cache
def standard_classes() -> frozenset[str]:
    import os_resource_classes

    return frozenset(os_resource_classes.STANDARDS)


@functools.cache
def standard_traits() -> frozenset[str]:
    import os_traits

    return frozenset(os_traits.get_traits())


def class_name(name: str) -> str:
    """``pgpu`` is ``PGPU``, and ``a100-gpu`` is ``CUSTOM_A100_GPU``."""
    return _placement_name(name, standard_classes())


def trait_name(name: str) -> str:
    return _placement_name(name, standard_traits())


def _placement_name(name: str, standard: Collection[str]) -> str:
    name = re.sub(r"[^0-9A-Z]+", "_", name.upper())
    return name if name in standard or name.startswith("CUSTOM_") else f"CUSTOM_{name}"


def custom_name(name: str) -> str:
    """Prefix a name with ``CUSTOM_``, and spell it as Placement requires."""
    return f"CUSTOM_{re.sub('[^0-9A-Za-z]+', '_', name).upper()}"
