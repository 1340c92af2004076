"""The devices that stay plugged into a guest during a live migration, and the requests for their like."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import attrs

from numasched.conf import Config
from numasched.filters._internal import (
    MISSING_DEVICE_MODEL,
    PASSTHROUGH,
    PassedDevice,
    is_enforced,
    profiles_of,
)
from numasched.model import Allocation, Host, Port
from numasched.model._internal import (
    DeviceKind,
    DeviceRequest,
    DeviceSelector,
    DeviceSource,
    SliceRequest,
    as_claimed,
    is_whole,
    port_name,
)
from numasched.scheduler._lifecycle.inferred import held_ports, paired_slices, selector_like


def passed_devices(held: Allocation, host: Host, ports: Sequence[Port]) -> list[PassedDevice]:
    """Return the guest's devices but for those of its ``ports``, which are plugged again after the move."""
    by_address = {device.address: device for device in as_claimed(host, held).devices}
    named = {port_name(port, index) for index, port in enumerate(ports)}
    nameless = {port.id for port in held_ports(held, host)}
    profiles = profiles_of(held.request)
    passed = []
    for entry in held.devices:
        if entry.slice is not None:
            passed.append(PassedDevice(entry, by_address[entry.address], is_accelerator=False))
            continue
        is_accelerator = entry.function is not None or entry.guest_cell is not None
        if entry.requester is None:
            serves_a_port = entry.address in nameless
        else:
            serves_a_port = entry.requester in named or entry.address in named
        if is_accelerator or not serves_a_port:
            is_accelerator |= entry.requester in profiles
            passed.append(PassedDevice(entry, by_address[entry.address], is_accelerator))
    return passed


def requests_for_like_devices(
    requests: Sequence[DeviceRequest], devices: Sequence[PassedDevice], conf: Config
) -> tuple[DeviceRequest, ...]:
    """Narrow the requests of aliases and profiles to migratable devices of the models that the guest has."""
    slots = [
        attrs.evolve(request, count=1)
        for request in requests
        if request.source is not DeviceSource.PORT
        for _ in range(request.count)
    ]
    waiting = list(range(len(slots)))
    # A device that names its requester chooses first, since its alias may have come to mean another model.
    for passed in sorted(devices, key=lambda passed: passed.entry.requester is None):
        if waiting and is_whole(passed.entry):
            index = max(waiting, key=lambda index: _suitability(slots[index], passed))
            waiting.remove(index)
            slots[index] = attrs.evolve(slots[index], selectors=_selectors(slots[index], passed, conf))
    return tuple([attrs.evolve(slot, count=count) for slot, count in Counter(slots).items()])


def requests_for_like_slices(
    requests: Sequence[SliceRequest], held: Allocation, devices: Sequence[PassedDevice], conf: Config
) -> tuple[SliceRequest, ...]:
    """Narrow the requests for slices to migratable devices of the models that the guest has them on."""
    by_address = {passed.device.address: passed.device for passed in devices}
    narrowed = []
    for entry, request in paired_slices(held, requests):
        if request is not None:
            kind = DeviceKind.of(by_address[entry.address])
            model = DeviceSelector(vendor_id=kind.vendor_id, product_id=kind.product_id)
            selector = model if is_enforced(MISSING_DEVICE_MODEL, conf) else None
            narrowed.append(
                attrs.evolve(request, selector=selector, migratable=is_enforced(PASSTHROUGH, conf))
            )
    return tuple(narrowed)


def _suitability(request: DeviceRequest, passed: PassedDevice) -> tuple[bool, ...]:
    return (
        request.requester == passed.entry.requester,
        request.guest_cell == passed.entry.guest_cell,
        request.accepts(DeviceKind.of(passed.device)),
    )


def _selectors(request: DeviceRequest, passed: PassedDevice, conf: Config) -> tuple[DeviceSelector, ...]:
    kind, selectors = DeviceKind.of(passed.device), request.selectors
    if is_enforced(MISSING_DEVICE_MODEL, conf):
        base = next((selector for selector in selectors if selector.accepts(kind)), selector_like(kind))
        types = frozenset({kind.type})
        selectors = (attrs.evolve(base, types=types, vendor_id=kind.vendor_id, product_id=kind.product_id),)
    if is_enforced(PASSTHROUGH, conf) and not passed.is_accelerator:
        selectors = tuple([attrs.evolve(selector, live_migratable=True) for selector in selectors])
    return selectors
