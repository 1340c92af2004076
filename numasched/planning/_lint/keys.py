"""Checks of a flavor's extra specs that need no fleet."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Literal

import attrs

from numasched.conf import Config
from numasched.conf._internal import aliases_of
from numasched.errors import InvalidInput, InvalidRequest, printable
from numasched.filters._internal import is_unscoped_metadata
from numasched.hardware._internal import pages_in_words
from numasched.model import CpuPolicy, DeviceProfile, Flavor, Guest, Image, NumaPolicy, Request
from numasched.model._internal import NO, YES
from numasched.plugins import Plugin
from numasched.specs._internal import (
    ALIAS,
    OWN_NAMESPACES,
    alias_counts,
    alias_requests,
    check_new_flavor,
    choice,
    feature_needs,
    image_properties,
    ineffective_keys,
    is_known,
    parse_guest,
    pci_policy,
    profile_requests,
    read_accel_keys,
    unknown_keys,
)

Severity = Literal["error", "warning"]

_AGGREGATE_SCOPE, _CAPABILITY_SCOPE = "aggregate_instance_extra_specs:", "capabilities:"
_BUILT_IN = ("numasched.filters.", "numasched.prefilters.")
_CHOICES = {
    "hw:redirected_usb_ports": [str(ports) for ports in range(16)],
    "hw:usb_model": ["nec-xhci", "none", "qemu-xhci"],
    "hw:viommu_model": ["auto", "intel", "smmuv3", "virtio"],
    "hw:watchdog_action": ["disabled", "none", "pause", "poweroff", "reset"],
}
_SWITCHES = ("hw:boot_menu", "hw:cpu_realtime", "hw:hide_hypervisor_id", "hide_hypervisor_id")
_BOOLEANS = YES + NO
_OPERATOR_WITHOUT_SPACE = re.compile(r"(s?[<>=!]=|s[<>]|<(?:in|all-in|or)>|=(?!=))[^\s=]")


@attrs.frozen
class Finding:
    """One fault. An ``error`` means that the flavor is refused, or does not get what it seems to ask for.

    ``flavor`` is None for a fault of the fleet alone. ``key`` is the extra spec or the field at fault.
    """

    severity: Severity
    code: str
    flavor: str | None
    key: str | None
    message: str

    def __str__(self) -> str:
        parts = (self.flavor, self.severity, self.key, f"{self.message} [{self.code}]")
        return printable(": ".join(filter(None, parts)))


def error(code: str, key: str | None, message: str) -> Finding:
    return Finding("error", code, None, key, message)


def warning(code: str, key: str | None, message: str) -> Finding:
    return Finding("warning", code, None, key, message)


def refusal(code: str, fault: InvalidInput) -> Finding:
    words = InvalidInput(fault.problem, value=fault.value, hint=fault.hint)
    return error(code, fault.key, str(words))


def misspellings(flavor: Flavor) -> Iterator[Finding]:
    for key, likely in unknown_keys(flavor):
        # Any other key may be meant for the operator's own filter.
        is_ours = key.startswith(("hw:", "pci_passthrough:", *OWN_NAMESPACES))
        message = "no extra spec has this name" + (f"; did you mean {likely}?" if likely else "")
        yield (error if is_ours else warning)("unknown-key", key, message)


def wrong_values(flavor: Flavor) -> Iterator[Finding]:
    """Check the keys that scheduling ignores, whose values only the hypervisor would refuse."""
    for key, text in flavor.extra_specs.items():
        try:
            if key in _CHOICES:
                choice(key, text, _CHOICES[key])
            elif key in _SWITCHES:
                choice(key, text.strip().lower(), _BOOLEANS)
        except InvalidRequest as fault:
            yield refusal("invalid-flavor", fault)


def without_misspellings(flavor: Flavor) -> Flavor:
    """Drop unknown keys that would make the flavor invalid, and so hide its other faults."""
    specs = {k: v for k, v in flavor.extra_specs.items() if is_known(k) or not k.startswith(OWN_NAMESPACES)}
    return attrs.evolve(flavor, extra_specs=specs)


def guest_without_devices(flavor: Flavor, image: Image) -> Guest:
    """Parse the guest without resolving aliases or device profiles. Raises `InvalidRequest`."""
    request = Request(flavor, image=image)
    check_new_flavor(request)
    guest = parse_guest(request, conf=None, profiles=None)
    feature_needs(request)
    return guest


def unknown_names(
    flavor: Flavor, conf: Config, profiles: Sequence[DeviceProfile] | None
) -> Iterator[Finding]:
    """Find undefined aliases and device profiles. ``profiles`` is None if no fleet was given."""
    try:
        aliases = alias_counts(flavor.extra_specs)
        accelerators = read_accel_keys(flavor.extra_specs, {})[0]
    except InvalidRequest:  # reported when the guest is parsed
        return
    for alias in aliases:
        try:
            alias_requests({alias: 0}, None, conf)
        except InvalidRequest as fault:
            yield refusal("unknown-alias", fault)
    for accelerator in accelerators if profiles is not None else ():
        try:
            profile_requests([accelerator], profiles or ())
        except InvalidRequest as fault:
            yield refusal("unknown-profile", fault)


def page_faults(guest: Guest) -> Iterator[Finding]:
    key = "hw:mem_page_size"
    for cell in guest.cells:
        if isinstance(cell.page_size, int) and cell.memory_mb * 1024 % cell.page_size:
            pages = pages_in_words(cell.page_size)
            message = f"the {cell.memory_mb} MB of guest cell {cell.id} are not a whole number of {pages}"
            yield error("partial-page", key, message)
            return
    if not guest.cells or guest.cells[0].page_size is not None:
        return
    if guest.cpu_policy is CpuPolicy.SHARED:
        risk = "such guests are checked only against a cell's size, and can overfill its small pages"
        advice = "set it, to small if nothing else"
    else:
        risk = "the guest is bound to a cell's small pages, which guests without a page size can overfill"
        advice = "set it on every flavor that shares its hosts"
    yield warning("no-page-size", key, f"is not set: {risk}; {advice}")


def keys_without_effect(flavor: Flavor, image: Image, guest: Guest, conf: Config) -> Iterator[Finding]:
    for message in ineffective_keys(Request(flavor, image=image), guest):
        key, _, rest = message.partition(" ")
        yield warning("idle-key", key, rest)
    if guest.locality.l3 and not any(cell.pinned for cell in guest.cells):
        yield warning("idle-key", "locality:l3", "has no effect on a guest without pinned CPUs")
    if not guest.cells and (asking := _asks_for_near_devices(flavor, image, conf)):
        message = "a guest without NUMA cells may get a device on any cell; set hw:numa_nodes or a page size"
        yield warning("idle-key", asking, message)


def _asks_for_near_devices(flavor: Flavor, image: Image, conf: Config) -> str | None:
    strict = (NumaPolicy.REQUIRED, NumaPolicy.SOCKET)
    if policy := pci_policy(flavor.extra_specs, image_properties(image)):
        return "hw:pci_numa_affinity_policy" if policy in strict else None
    known = {name: n for name, n in alias_counts(flavor.extra_specs).items() if name in aliases_of(conf)}
    return ALIAS if any(device.policy in strict for device in alias_requests(known, None, conf)) else None


def ignored_keys(flavor: Flavor, plugins: Sequence[Plugin]) -> Iterator[Finding]:
    """Find the keys that need a filter which is not enabled."""
    enabled = {base.__name__ for plugin in plugins for base in type(plugin).__mro__}
    by_aggregate = "AggregateInstanceExtraSpecsFilter" in enabled
    by_capability = "ComputeCapabilitiesFilter" in enabled
    # A custom plugin might read any key.
    only_ours = all(type(plugin).__module__.startswith(_BUILT_IN) for plugin in plugins)
    ignored = error if only_ours else warning
    for key, value in flavor.extra_specs.items():
        if key.startswith(_AGGREGATE_SCOPE) and not by_aggregate:
            yield ignored("ignored-key", key, "needs AggregateInstanceExtraSpecsFilter in enabled_filters")
        elif (key.startswith(_CAPABILITY_SCOPE) or key == "hw:maxphysaddr_bits") and not by_capability:
            yield ignored("ignored-key", key, "needs ComputeCapabilitiesFilter in enabled_filters")
        elif key == "hide_hypervisor_id" and by_aggregate:
            message = "in Nova, AggregateInstanceExtraSpecsFilter wants an aggregate with it; prefix hw:"
            yield warning("unscoped-key", key, message)
        elif is_unscoped_metadata(key) and not by_aggregate and only_ours:
            message = "without AggregateInstanceExtraSpecsFilter in enabled_filters, it selects no aggregate"
            yield warning("ignored-key", key, message)
        is_matched = key.startswith((_AGGREGATE_SCOPE, _CAPABILITY_SCOPE)) or ":" not in key
        if is_matched and (match := _OPERATOR_WITHOUT_SPACE.match(value)):
            message = f"{value[:120]!r} is compared as plain text; put a space after {match[1]}"
            yield warning("operator-without-space", key, message)
