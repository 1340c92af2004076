"""The rules for moves: which guests cannot leave their host, and which hosts cannot take over from it."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from numasched.conf import Config
from numasched.errors import InvalidRequest, some_of
from numasched.filters._base import ArrayFilter, Check
from numasched.filters._compute import DOWN
from numasched.fleet import Columns, HostState
from numasched.fleet._internal import from_fixed_groups
from numasched.hardware._internal import Mask
from numasched.model import (
    AllocatedDevice,
    Allocation,
    Code,
    Device,
    Flavor,
    GuestCpu,
    Host,
    Image,
    Operation,
    Reason,
    Request,
)
from numasched.model._internal import (
    DeviceKind,
    architectures_of,
    cpu_of,
    host_cpu,
    is_true,
    is_whole,
    total_resources,
)
from numasched.plugins import RequestContext
from numasched.specs._internal import feature_needs, image_properties

MARKED = Code("marked-immovable", "the guest's metadata says movable: false")
SOURCE_DOWN = Code("source-down", "the guest's host is down, so it can only be evacuated")
PASSTHROUGH = Code(
    "device-not-migratable",
    "a passthrough device is not tagged live_migratable",
    "the device {subject} is not tagged live_migratable",
)
ACCELERATOR = Code(
    "accelerator-not-migratable",
    "the guest uses an accelerator, which cannot be live-migrated",
    "the guest uses the accelerator {subject}, which cannot be live-migrated",
)
FEATURE = Code("feature-not-migratable", "the guest has {subject}, which cannot be live-migrated")
TPM_LOST = Code("vtpm-not-rebuildable", "the guest has a vTPM, whose state a rebuild or evacuation loses")
OTHER_ARCHITECTURE = Code(
    "other-architecture", "not of the architecture {needed}", "its architecture is {found}, not {needed}"
)
OTHER_NOVA_CELL = Code(
    "other-nova-cell", "not in the Nova cell {needed}", "in the Nova cell {found}, not {needed}"
)
OTHER_HYPERVISOR = Code(
    "other-hypervisor", "the hypervisor is not {needed}", "its hypervisor is {found}, not {needed}"
)
OLDER_HYPERVISOR = Code(
    "older-hypervisor",
    "the hypervisor is older than the source's {needed}",
    "its hypervisor version {found} is older than the source's {needed}",
)
OTHER_CPU_VENDOR = Code(
    "other-cpu-vendor", "the CPU vendor is not {needed}", "its CPU vendor is {found}, not {needed}"
)
MISSING_CPU_FEATURES = Code(
    "missing-cpu-features",
    "the CPU lacks features that the guest was started with",
    "its CPU lacks {subject}, which the guest was started with",
)
MISSING_DEVICE_MODEL = Code(
    "missing-device-model",
    "fewer than {needed} devices of the guest's model {subject}",
    "{found} devices of the guest's model {subject}, {needed} needed",
)

_TPM = "COMPUTE_SECURITY_TPM_SECRET_SECURITY_"
_ENCRYPTION = "MEM_ENCRYPTION_CONTEXT"
_VENDORS = {"genuineintel": "intel", "authenticamd": "amd", "hygongenuine": "hygon"}
_MAX_FEATURES_SHOWN = 5


class PassedDevice(NamedTuple):
    """A device that stays plugged into the guest during a live migration, unlike a port's."""

    entry: AllocatedDevice
    device: Device
    is_accelerator: bool


class MoveRequirement(NamedTuple):
    """One rule for a destination. Of hosts with an equal ``fact``, ``refusal`` refuses all or none."""

    code: Code
    fact: Callable[[Host], Hashable]
    refusal: Callable[[Any, Host], Reason | None]
    needed: Hashable = None


class MoveNeeds(NamedTuple):
    """What the rules ask of one move. It is equal for guests that may go to the same hosts."""

    #: Why the guest cannot leave, if it cannot.
    obstacle: Reason | None = None
    requirements: tuple[MoveRequirement, ...] = ()
    #: The CPU that the guest keeps, in a live migration.
    cpu: GuestCpu | None = None
    #: The host to which the obstacle does not apply.
    exempt: str | None = None


class MoveRules(ArrayFilter):
    """Keep the hosts to which one guest can be moved. Each move gets its own, so a boot runs none."""

    local = True
    reads_usage = "none"

    def __init__(self, needs: MoveNeeds) -> None:
        self.needs = needs

    def checks(self, fleet: Columns, request: RequestContext, candidates: Mask) -> Iterator[Check]:
        obstacle, requirements, _, exempt = self.needs
        if obstacle is not None:
            passes = np.zeros(len(fleet), np.bool_) if exempt is None else fleet.by_name({exempt: 1}) > 0
            yield Check(obstacle.code, passes, subject=obstacle.subject)
        yield from _checks(fleet, requirements)

    def narrow(self, fleet: Columns, request: RequestContext, candidates: Mask) -> Mask:
        if self.needs.obstacle is not None:
            return super().narrow(fleet, request, candidates)
        return candidates & from_fixed_groups(fleet, _meeting_all, self.needs.requirements)

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        obstacle, requirements, _, exempt = self.needs
        if obstacle is not None and host.name != exempt:
            return obstacle
        for _, _, refusal, needed in requirements:
            if (reason := refusal(needed, host)) is not None:
                return reason
        return True


def _checks(fleet: Columns, requirements: tuple[MoveRequirement, ...]) -> Iterator[Check]:
    for code, fact, refusal, needed in requirements:
        explain = functools.partial(refusal, needed)
        passes = fleet.groups(fact, fixed=True).map(functools.partial(_passes, explain))
        yield Check(code, passes, explain=explain)


def _meeting_all(fleet: Columns, requirements: tuple[MoveRequirement, ...]) -> Mask:
    passes = np.ones(len(fleet), np.bool_)
    for check in _checks(fleet, requirements):
        passes &= check.passes
    return passes


def _passes(refusal: Callable[[Host], Reason | None], host: Host) -> bool:
    return refusal(host) is None


def is_enforced(code: str, conf: Config) -> bool:
    if code == OLDER_HYPERVISOR and conf.workarounds.skip_hypervisor_version_check_on_lm:
        return False
    return code not in conf.numasched.disabled_move_rules


def find_obstacle(
    operation: Operation, held: Allocation, source: Host, devices: Sequence[PassedDevice], conf: Config
) -> Reason | None:
    """Return why the guest cannot make this move to any host, or None."""
    for reason in _obstacles(operation, held, source, devices):
        if is_enforced(reason.code, conf):
            return reason
    return None


def _obstacles(
    operation: Operation, held: Allocation, source: Host, devices: Sequence[PassedDevice]
) -> Iterator[Reason]:
    if held.is_unused_slot:
        return
    if operation is not Operation.REBUILD:
        if not source.up and operation is not Operation.EVACUATE:
            yield Reason(SOURCE_DOWN)
        # The mark does not keep a guest on a host that has failed.
        if source.up and "movable" in held.metadata and not is_true(str(held.metadata["movable"])):
            yield Reason(MARKED)
    request = held.request
    tpm_secret, is_encrypted = _features(request.flavor, request.image) if request else (None, False)
    if operation in (Operation.EVACUATE, Operation.REBUILD) and tpm_secret:
        yield Reason(TPM_LOST)
    if operation is not Operation.LIVE_MIGRATE:
        return
    for entry, device, is_accelerator in devices:
        if entry.slice is not None:  # as in Nova, a mediated device needs no tag
            if DeviceKind.of(device).live_migratable is False:
                yield Reason(PASSTHROUGH, subject=device.address)
        elif is_accelerator or not _is_migratable(device):
            yield Reason(ACCELERATOR if is_accelerator else PASSTHROUGH, subject=device.address)
    for profile in profiles_of(held.request):  # Nova's databases do not list the devices of a profile
        yield Reason(ACCELERATOR, subject=profile)
    if is_encrypted or total_resources(held)[_ENCRYPTION]:
        yield Reason(FEATURE, subject="encrypted memory")
    if tpm_secret not in (None, "HOST"):
        yield Reason(FEATURE, subject="a vTPM without hw:tpm_secret_security = host")


def profiles_of(request: Request | None) -> list[str]:
    """Return the device profiles that the flavor names."""
    specs = request.flavor.extra_specs if request and request.flavor else {}
    return [name for key, name in specs.items() if key.startswith("accel:device_profile") and name]


@functools.lru_cache(maxsize=256)
def _features(flavor: Flavor | None, image: Image) -> tuple[str | None, bool]:
    """Return who keeps the secret of the guest's vTPM, if it has one, and whether its memory is encrypted."""
    try:
        traits, resources = feature_needs(Request(flavor=flavor, image=image))
    except InvalidRequest:  # a stored request may be invalid; the scheduler says so when asked for its move
        return None, False
    secret = next((trait.removeprefix(_TPM) for trait in traits if trait.startswith(_TPM)), None)
    return secret, _ENCRYPTION in resources


def move_needs(
    operation: Operation,
    image: Image,
    held: Allocation,
    source: Host,
    devices: Sequence[PassedDevice],
    conf: Config,
) -> MoveNeeds:
    """Work out what the rules ask of a move. ``image`` is the one that the guest has afterwards."""
    if held.is_unused_slot:  # nothing runs in it, so any host that is up will do
        return MoveNeeds(requirements=(MoveRequirement(DOWN, _is_up, _down, True),))
    obstacle = find_obstacle(operation, held, source, devices, conf)
    if operation is Operation.REBUILD:
        return MoveNeeds(obstacle=obstacle)
    emulated = image_properties(image).get("hw_emulation_architecture")
    cpu = cpu_of(held, source) if operation is Operation.LIVE_MIGRATE else None
    platform = _nova_cell(source), architectures_of(source), source.hypervisor_type, source.hypervisor_version
    requirements = _host_requirements(*platform, emulated, cpu, conf)
    if devices:
        requirements += tuple(
            [rule for rule in _device_requirements(devices, conf) if is_enforced(rule.code, conf)]
        )
    # A guest that must stay on its host can still be resized there.
    exempt = source.name if operation is Operation.RESIZE and obstacle == Reason(MARKED) else None
    return MoveNeeds(obstacle=obstacle, requirements=requirements, cpu=cpu, exempt=exempt)


@functools.lru_cache(maxsize=256)
def _host_requirements(
    nova_cell: str,
    architectures: frozenset[str],
    hypervisor_type: str | None,
    hypervisor_version: int,
    emulated: str | None,
    cpu: GuestCpu | None,
    conf: Config,
) -> tuple[MoveRequirement, ...]:
    """Return the rules that compare a destination with these facts. Only a live migration has a ``cpu``."""
    requirements = [
        MoveRequirement(DOWN, _is_up, _down, True),
        MoveRequirement(OTHER_NOVA_CELL, _nova_cell, _other_nova_cell, nova_cell),
    ]
    # A running guest cannot change between the host's own CPU and an emulated one.
    if not emulated or (cpu is not None and emulated in architectures):
        requirements.append(
            MoveRequirement(OTHER_ARCHITECTURE, architectures_of, _other_architecture, architectures)
        )
    elif cpu is not None and architectures:
        requirements.append(
            MoveRequirement(OTHER_ARCHITECTURE, architectures_of, _not_emulating, (emulated, architectures))
        )
    if cpu is not None:
        requirements += [
            MoveRequirement(OTHER_HYPERVISOR, _hypervisor, _other_hypervisor, hypervisor_type),
            MoveRequirement(OLDER_HYPERVISOR, _hypervisor, _older_hypervisor, hypervisor_version),
        ]
        if not emulated or emulated in architectures:  # an emulated CPU is the same on every host
            requirements += [
                MoveRequirement(OTHER_CPU_VENDOR, host_cpu, _other_vendor, cpu.vendor and cpu),
                MoveRequirement(MISSING_CPU_FEATURES, host_cpu, _missing_features, cpu.features and cpu),
            ]
    return tuple([rule for rule in requirements if rule.needed and is_enforced(rule.code, conf)])


def _is_up(host: Host) -> bool:
    return host.up


def _down(needed: bool, host: Host) -> Reason | None:
    return None if host.up else Reason(DOWN)


def _nova_cell(host: Host) -> str:
    cell = host.metadata.get("nova_cell")
    return "" if cell is None else str(cell)


def _other_nova_cell(needed: str, host: Host) -> Reason | None:
    found = _nova_cell(host)
    return None if found in ("", needed) else Reason(OTHER_NOVA_CELL, needed, found)


def _other_architecture(needed: frozenset[str], host: Host) -> Reason | None:
    found = architectures_of(host)
    if found and found.isdisjoint(needed):
        return Reason(OTHER_ARCHITECTURE, " or ".join(sorted(needed)), " or ".join(sorted(found)))
    return None


def _not_emulating(needed: tuple[str, frozenset[str]], host: Host) -> Reason | None:
    emulated, of_source = needed
    if emulated in architectures_of(host):
        return Reason(OTHER_ARCHITECTURE, " or ".join(sorted(of_source)), emulated)
    return None


def _hypervisor(host: Host) -> Hashable:
    return host.hypervisor_type, host.hypervisor_version


def _other_hypervisor(needed: str, host: Host) -> Reason | None:
    found = host.hypervisor_type or needed
    return None if found.lower() == needed.lower() else Reason(OTHER_HYPERVISOR, needed, found)


def _older_hypervisor(needed: int, host: Host) -> Reason | None:
    found = host.hypervisor_version
    return Reason(OLDER_HYPERVISOR, needed, found) if 0 < found < needed else None


def _presents(host: Host, cpu: GuestCpu) -> bool:
    """Tell whether the host gives its own guests the named CPU model that this one has."""
    return bool(cpu.models) and not _spellings(cpu.models).keys().isdisjoint(
        _spellings(host_cpu(host).models)
    )


def _other_vendor(cpu: GuestCpu, host: Host) -> Reason | None:
    found = host_cpu(host).vendor
    vendors = {_VENDORS.get(name.lower(), name.lower()) for name in (cpu.vendor, found) if name}
    return None if len(vendors) == 1 or _presents(host, cpu) else Reason(OTHER_CPU_VENDOR, cpu.vendor, found)


def _missing_features(cpu: GuestCpu, host: Host) -> Reason | None:
    missing = _lacking(cpu.features, host.cpu_info.get("features") or cpu.features)
    if not missing or _presents(host, cpu):
        return None
    return Reason(MISSING_CPU_FEATURES, missing, subject=some_of(missing, _MAX_FEATURES_SHOWN))


@functools.lru_cache(maxsize=1024)
def _lacking(needed: tuple[str, ...], offered: tuple[str, ...]) -> tuple[str, ...]:
    known = _spellings(offered)
    return tuple(sorted(name for key, name in _spellings(needed).items() if key not in known))


@functools.lru_cache(maxsize=256)
def _spellings(names: tuple[str, ...]) -> dict[str, str]:
    """Key the names without case and punctuation, since Linux writes ``sse4_1`` for libvirt's ``sse4.1``."""
    return {re.sub(r"[._-]", "", name.lower()): name for name in names}


class _DeviceModel(NamedTuple):
    vendor_id: str | None
    product_id: str | None
    type: str

    @classmethod
    def of(cls, device: Device) -> _DeviceModel:
        return cls(*DeviceKind.of(device)[:3])

    def matches(self, device: Device) -> bool:
        return all(ours in (None, theirs) for ours, theirs in zip(self, self.of(device), strict=True))


def _is_migratable(device: Device) -> bool:
    return is_true(device.tags.get("live_migratable"))


def _device_requirements(devices: Sequence[PassedDevice], conf: Config) -> Iterator[MoveRequirement]:
    """Yield the rules for a host's inventory of devices. The fit then finds out which of them are free."""
    if not is_enforced(MISSING_DEVICE_MODEL, conf):
        return
    whole = [passed for passed in devices if is_whole(passed.entry)]
    for model in dict.fromkeys(_DeviceModel.of(device) for entry, device, _ in devices if entry.slice):
        yield MoveRequirement(MISSING_DEVICE_MODEL, _devices, _missing_model, (model, 1))
    for needed in Counter(_DeviceModel.of(device) for _, device, _ in whole).items():
        yield MoveRequirement(MISSING_DEVICE_MODEL, _devices, _missing_model, needed)
    for needed in Counter(_DeviceModel.of(device) for _, device, exempt in whole if not exempt).items():
        yield MoveRequirement(PASSTHROUGH, _devices, _too_few_migratable, needed)


def _devices(host: Host) -> Hashable:
    return _count_devices(host.devices)


@functools.lru_cache(maxsize=1024)
def _count_devices(devices: tuple[Device, ...]) -> Hashable:
    return frozenset(Counter((_DeviceModel.of(device), _is_migratable(device)) for device in devices).items())


def _missing_model(needed: tuple[_DeviceModel, int], host: Host) -> Reason | None:
    model, count = needed
    found = sum(map(model.matches, host.devices))
    name = f"{model.vendor_id or 'any'}:{model.product_id or 'any'}"
    return Reason(MISSING_DEVICE_MODEL, count, found, name) if found < count else None


def _too_few_migratable(needed: tuple[_DeviceModel, int], host: Host) -> Reason | None:
    model, count = needed
    matching = list(filter(model.matches, host.devices))
    untagged = [device.address for device in matching if not _is_migratable(device)]
    if untagged and len(matching) - len(untagged) < count:
        return Reason(PASSTHROUGH, subject=untagged[0])
    return None
