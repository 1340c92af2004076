"""Which guests a plan may move."""

from __future__ import annotations

from collections.abc import Collection
from typing import Literal

from numasched.errors import InvalidFleet, InvalidRequest, did_you_mean
from numasched.fleet._internal import FleetView
from numasched.formats._internal import fields
from numasched.model import AllocatedDevice, Allocation, Code, Host, Operation, Reason, Request
from numasched.model._internal import as_claimed, is_true, port_name
from numasched.scheduler._internal import held_ports, request_of
from numasched.specs._internal import feature_needs

NAMED = Code("named-immovable", "it was named as immovable")
MARKED = Code("marked-immovable", "its metadata says movable: false")
MOVING = Code("already-moving", "it is in the middle of a move")
PASSTHROUGH = Code(
    "device-not-migratable",
    "it holds a passthrough device that is not tagged live_migratable",
    "it holds the device {subject}, which is not tagged live_migratable",
)
ACCELERATOR = Code(
    "accelerator-not-migratable",
    "it uses an accelerator, which cannot be live-migrated",
    "it uses the accelerator {subject}, which cannot be live-migrated",
)
FEATURE = Code("feature-not-migratable", "it has {subject}, which cannot be live-migrated")
SOURCE_DOWN = Code("source-down", "its host is down, so it can only be evacuated")

_FIXED_TPMS = frozenset(f"COMPUTE_SECURITY_TPM_SECRET_SECURITY_{kind}" for kind in ("USER", "DEPLOYMENT"))


def can_move(
    allocation: Allocation,
    host: Host,
    immovable: Collection[str] = (),
    operation: Operation = Operation.LIVE_MIGRATE,
) -> Literal[True] | Reason:
    """Return True, or the falsy reason why the guest must stay. Devices hinder only a live migration."""
    if allocation.instance in immovable:
        return Reason(NAMED)
    if "movable" in allocation.metadata and not is_true(str(allocation.metadata["movable"])):
        return Reason(MARKED)
    if allocation.role is not None:
        return Reason(MOVING)
    if not host.up and operation is not Operation.EVACUATE:
        return Reason(SOURCE_DOWN)
    if operation is not Operation.LIVE_MIGRATE:
        return True
    for held in allocation.devices:
        if code := _device_obstacle(held, host, allocation):
            return Reason(code, subject=held.address)
    if allocation.resources.get("MEM_ENCRYPTION_CONTEXT"):
        return Reason(FEATURE, subject="encrypted memory")
    if allocation.request and _has_a_fixed_tpm(allocation.request):
        return Reason(FEATURE, subject="a vTPM without hw:tpm_secret_security = host")
    return True


def immovable_among(view: FleetView, names: Collection[str]) -> frozenset[str]:
    """Check that the names exist, since a typo would move the guest that was meant to stay."""
    wanted = frozenset(fields.names_argument("immovable", names))
    known = {held.instance for host in view.hosts.values() for held in host.allocations} if wanted else set()
    for name in sorted(wanted - known):
        raise InvalidFleet(
            "no guest has this name", key="immovable", value=name, hint=did_you_mean(name, known)
        )
    return wanted


def _has_a_fixed_tpm(request: Request) -> bool:
    try:
        traits, _ = feature_needs(request)
    except InvalidRequest:  # a stored request may be invalid; the scheduler says so when asked for its move
        return False
    return not _FIXED_TPMS.isdisjoint(traits)


def _device_obstacle(held: AllocatedDevice, host: Host, allocation: Allocation) -> Code | None:
    if held.function is not None or held.guest_cell is not None:
        return ACCELERATOR
    # Nova unplugs a port's VF, PF or vDPA device before the move, and plugs in another after it.
    if _serves_a_port(held, host, allocation):
        return None
    if _came_from_a_profile(held, allocation):
        return ACCELERATOR
    device = next(device for device in as_claimed(host, allocation).devices if device.address == held.address)
    return None if is_true(device.tags.get("live_migratable")) else PASSTHROUGH


def _serves_a_port(held: AllocatedDevice, host: Host, allocation: Allocation) -> bool:
    ports = request_of(allocation, host).ports if held.requester else held_ports(allocation, host)
    names = {port_name(port, index) for index, port in enumerate(ports)}
    return held.requester in names or held.address in names


def _came_from_a_profile(held: AllocatedDevice, allocation: Allocation) -> bool:
    flavor = allocation.request and allocation.request.flavor
    specs = flavor.extra_specs if flavor else {}
    return any(key.startswith("accel:device_profile") and held.requester == specs[key] for key in specs)
