"""Build a host's ``cpu_info``, and derive traits from its CPU features."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping
from typing import Any

VENDORS = {"GenuineIntel": "Intel", "AuthenticAMD": "AMD", "HygonGenuine": "Hygon"}
# The flags whose trait has a different name. Linux and libvirt spell some flags differently.
_X86_TRAITS = {
    "AES": ("AESNI",),
    "BMI1": ("BMI",),
    "FMA": ("FMA3",),
    "GFNI": ("AVX512GFNI",),
    "MDCLEAR": ("INTEL_MD_CLEAR",),
    "PCID": ("INTEL_PCID",),
    "PCLMULDQ": ("CLMUL",),
    "PCLMULQDQ": ("CLMUL",),
    "PNI": ("SSE3",),
    "SHANI": ("SHA",),
    "SVM": ("SVM", "AMD_SVM"),
    "VAES": ("AVX512VAES",),
    "VMX": ("VMX", "INTEL_VMX"),
    "VPCLMULQDQ": ("AVX512VPCLMULQDQ",),
}


def cpu_info(
    arch: str | None, vendor: str | None, model: str | None, features: Iterable[str] = ()
) -> dict[str, Any]:
    """Return the known facts about a processor, under Nova's keys."""
    vendor = VENDORS.get(vendor or "", vendor)
    info = {"arch": arch, "vendor": vendor, "model": model, "features": sorted(set(features))}
    return {key: value for key, value in info.items() if value}


def cpu_traits(info: Mapping[str, Any]) -> frozenset[str]:
    """Return the standard traits for an architecture and its features."""
    arch = info.get("arch", "").upper()
    flags = {re.sub(r"[^A-Z0-9]", "", feature.upper()) for feature in info.get("features", ())}
    traits = {f"HW_ARCH_{arch}"}
    if arch in ("X86_64", "I686"):
        if "AVX512F" not in flags:  # these also exist in narrower forms, which have no trait
            flags -= {"GFNI", "VAES", "VPCLMULQDQ"}
        traits |= {f"HW_CPU_X86_{name}" for flag in flags for name in _X86_TRAITS.get(flag, (flag,))}
    elif arch:
        traits |= {f"HW_CPU_{arch}_{flag}" for flag in flags}
    return standard_traits(*traits)


def standard_traits(*names: str) -> frozenset[str]:
    """Spell the names as traits, and return those that are standard."""
    return _all_traits().intersection(re.sub("[^A-Z0-9]", "_", name.upper()) for name in names)


@functools.cache
def _all_traits() -> frozenset[str]:
    import os_traits

    return frozenset(os_traits.get_traits())
