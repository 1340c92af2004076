"""The known extra specs, and suggestions for misspelled ones."""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Iterable

from numasched.model import Flavor
from numasched.specs._features import FEATURE_KEYS
from numasched.specs._locality import LOCALITY_KEYS
from numasched.specs._names import standard_classes, standard_traits
from numasched.specs._resources import RESOURCE_KEY

#: numasched's own namespaces. No other service reads their keys, so an unknown one is an error.
OWN_NAMESPACES = ("accel:", "locality:")

_PER_CELL_KEYS = ("hw:numa_cpus", "hw:numa_mem", "accel:device_profile", "accel:functions", "accel:slices")
_KEYS = FEATURE_KEYS | {
    *LOCALITY_KEYS,
    "accel:device_profile",
    "accel:functions",
    "accel:slices",
    "hw:boot_menu",
    "hw:cpu_dedicated_mask",
    "hw:cpu_policy",
    "hw:cpu_realtime",
    "hw:cpu_realtime_mask",
    "hw:cpu_thread_policy",
    "hw:emulator_threads_policy",
    "hw:hide_hypervisor_id",
    "hw:maxphysaddr_bits",
    "hw:mem_page_size",
    "hw:numa_nodes",
    "hw:pci_numa_affinity_policy",
    "hw:redirected_usb_ports",
    "hw:usb_model",
    "hw:viommu_model",
    "hw:watchdog_action",
    "pci_passthrough:alias",
}
_CLOSED_NAMESPACES = ("hw:", "pci_passthrough:", *OWN_NAMESPACES)
_OPEN_NAMESPACES = ("resources", "trait", "aggregate_instance_extra_specs", "capabilities")
_NEAR, _ONE_SLIP, _VERY_NEAR = 0.7, 0.85, 0.88
_MAX_KEY_LENGTH = 255


def unknown_keys(flavor: Flavor) -> list[tuple[str, str | None]]:
    """List the unknown extra specs that seem meant for the scheduler, each with its likely spelling."""
    return [found for key in flavor.extra_specs if key not in _KEYS and (found := _unknown(key))]


def is_known(key: str) -> bool:
    stem, _, cell = key.partition(".")
    return key in _KEYS or (stem in _PER_CELL_KEYS and bool(re.fullmatch("0|[1-9][0-9]{0,8}", cell)))


@functools.lru_cache(maxsize=1024)
def _unknown(key: str) -> tuple[str, str | None] | None:
    if is_known(key):
        return None
    if match := RESOURCE_KEY.fullmatch(key):
        return _unknown_name(key, match[1], match[3])
    if key.startswith(_CLOSED_NAMESPACES):
        return key, likely_key(key)
    # Any other key may be the operator's own, so report it only if it is very close to a known one.
    namespace, colon, rest = key.partition(":")
    if namespace in _OPEN_NAMESPACES:
        return None
    if colon and (near := _nearest(namespace.lower(), _OPEN_NAMESPACES, _VERY_NEAR)):
        return key, f"{near}:{rest}"
    if key == "hide_hypervisor_id":  # Nova still reads this older spelling
        return None
    likely = likely_key(key, _VERY_NEAR)
    return (key, likely) if likely else None


def likely_key(key: str, cutoff: float = _NEAR) -> str | None:
    """The known key that is nearest, if any is near."""
    digits = re.search("[0-9]{1,9}$", key[:_MAX_KEY_LENGTH])
    cell = int(digits[0]) if digits else 0
    known = (*sorted(_KEYS), *(f"{stem}.{cell}" for stem in _PER_CELL_KEYS))
    typed = key[:_MAX_KEY_LENGTH].lower()
    close = difflib.get_close_matches(typed, known, n=len(known), cutoff=cutoff)
    return next((other for other in close if _could_mean(typed, other)), None)


def _could_mean(typed: str, known: str) -> bool:
    """Tell a slip from another word: ``hw:cpu_model`` looks like ``hw:usb_model``, but does not mean it."""
    words, known_words = (re.findall("[a-z]+|[0-9]+", key) for key in (typed, known))
    return _nearest("".join(words), ["".join(known_words)], _ONE_SLIP) is not None or all(
        _nearest(word, known_words, _NEAR) or any(word in other or other in word for other in known_words)
        for word in words
    )


def _unknown_name(key: str, kind: str, name: str) -> tuple[str, str | None] | None:
    """Suggest a spelling for a resource class or trait that is neither standard nor custom."""
    if name.startswith("CUSTOM_"):
        return None
    standard = standard_classes() if kind == "resources" else standard_traits()
    if name in standard:
        return None
    near = _nearest(name.upper(), standard, _VERY_NEAR) or f"CUSTOM_{name.upper().removeprefix('CUSTOM_')}"
    return key, key.removesuffix(name) + near


def _nearest(word: str, known: Iterable[str], cutoff: float) -> str | None:
    return next(iter(difflib.get_close_matches(word[:_MAX_KEY_LENGTH], known, n=1, cutoff=cutoff)), None)
