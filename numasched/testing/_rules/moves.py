"""The rules for moves, judged from the two ends. Each is named by its reason code."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from numasched.model import Allocation, Device, DeviceType, Host, Operation, Request
from numasched.model._internal import is_true
from numasched.specs._internal import image_properties
from numasched.testing._rules.case import BrokenRule, Violations
from numasched.testing._rules.guest_layout import changed_layout_violations
from numasched.testing._rules.reservations import moved_slot_violations


class End(NamedTuple):
    host: Host
    allocation: Allocation

    @property
    def request(self) -> Request:
        return self.allocation.request or Request()

    def setting(self, key: str) -> str | None:
        """Return an ``hw:`` key of the flavor, or else of the image."""
        specs = self.request.flavor.extra_specs if self.request.flavor else {}
        return specs.get(f"hw:{key}") or image_properties(self.request.image).get(f"hw_{key}")

    def passed_through(self) -> list[Device]:
        """Return the whole devices that are not for ports. Without a flavor, any on a network is for one."""
        ports = {port.id or f"port-{number}" for number, port in enumerate(self.request.ports)}
        former = self.allocation.former_hardware.devices if self.allocation.former_hardware else ()
        devices = {device.address: device for device in (*self.host.devices, *former)}
        return [
            devices[entry.address]
            for entry in self.allocation.devices
            if entry.function is entry.slice is None and entry.requester not in ports
            if self.request.flavor or not _may_be_a_port(devices[entry.address], entry.requester)
        ]

    def slices(self) -> list[tuple[str, Device]]:
        former = self.allocation.former_hardware.devices if self.allocation.former_hardware else ()
        devices = {device.address: device for device in (*self.host.devices, *former)}
        return [(entry.slice, devices[entry.address]) for entry in self.allocation.devices if entry.slice]

    def accelerators(self) -> set[str]:
        specs = self.request.flavor.extra_specs if self.request.flavor else {}
        profiles = [name for key, name in specs.items() if key.startswith("accel:device_profile")]
        return {
            entry.address
            for entry in self.allocation.devices
            if not entry.slice
            if entry.function or entry.guest_cell is not None or entry.requester in profiles
        }


def _may_be_a_port(device: Device, requester: str | None) -> bool:
    on_a_network = "physical_network" in device.tags or is_true(device.tags.get("remote_managed"))
    asked_by_model = requester in (device.resource_class or "", f"{device.vendor_id}:{device.product_id}")
    return on_a_network and device.type is not DeviceType.PCI and not asked_by_model


def move_violations(old: End, new: End, operation: Operation) -> Violations:
    yield from moved_slot_violations(old.allocation, new.allocation, operation)
    if old.allocation.slot == old.allocation.instance:  # nothing runs in an unused slot
        if not new.host.up:
            yield BrokenRule("host-down", "the destination is down")
        return
    if operation in (Operation.EVACUATE, Operation.REBUILD) and old.setting("tpm_version"):
        yield BrokenRule("vtpm-not-rebuildable", "the guest has a vTPM")
    if operation is Operation.REBUILD:
        return
    source, destination = old.host, new.host
    if not destination.up:
        yield BrokenRule("host-down", f"{destination.name} is down")
    if not source.up and operation is not Operation.EVACUATE:
        yield BrokenRule("source-down", f"{source.name} is down")
    marked = not is_true(str(old.allocation.metadata.get("movable", "true")))
    if marked and source.up and source.name != destination.name:
        yield BrokenRule("marked-immovable", "the guest is marked as immovable")
    yield from _differ(
        "other-nova-cell", source.metadata.get("nova_cell"), destination.metadata.get("nova_cell")
    )
    emulated, ours, theirs = new.setting("emulation_architecture"), _native(source), _native(destination)
    changes_cpu = operation is Operation.LIVE_MIGRATE and (emulated in ours) != (emulated in theirs)
    if ours and theirs and (changes_cpu if emulated else not ours & theirs):
        yield BrokenRule("other-architecture", f"{sorted(ours)} becomes {sorted(theirs)}")
    if operation is Operation.LIVE_MIGRATE:
        yield from _differ("other-hypervisor", source.hypervisor_type, destination.hypervisor_type)
        if destination.hypervisor_version and destination.hypervisor_version < source.hypervisor_version:
            yield BrokenRule("older-hypervisor", f"{destination.name} has {destination.hypervisor_version}")
        if not emulated or emulated in ours:
            yield from _cpu_violations(old, destination)
        yield from _hardware_violations(old, new)
        yield from changed_layout_violations(old.host, old.allocation, new.host, new.allocation)


def _differ(rule: str, ours: object, theirs: object) -> Violations:
    if ours and theirs and str(ours).lower() != str(theirs).lower():
        yield BrokenRule(rule, f"{ours} becomes {theirs}")


def _native(host: Host) -> set[str]:
    stated = (
        {str(host.cpu_info.get("arch") or "").lower()} - {""},
        {trait[len("HW_ARCH_") :].lower() for trait in host.traits if trait.startswith("HW_ARCH_")},
        {entry[0] for entry in host.supported_instances if entry[1] != "qemu"},
        {entry[0] for entry in host.supported_instances},
    )
    return next(filter(None, stated), set())


def _plain(names: Iterable[str]) -> set[str]:
    return {re.sub("[^a-z0-9]", "", name.lower()) for name in names}


def _cpu_violations(old: End, destination: Host) -> Violations:
    started, info = old.allocation.started_cpu, old.host.cpu_info
    vendor, features = (
        (started.vendor, started.features) if started else (info.get("vendor"), info.get("features", ()))
    )
    if _plain(started.models if started else _models(old.host)) & _plain(_models(destination)):
        return
    vendors = [
        re.sub("genuine|authentic", "", str(name or "").lower())
        for name in (vendor, destination.cpu_info.get("vendor"))
    ]
    yield from _differ("other-cpu-vendor", *vendors)
    offered = destination.cpu_info.get("features")
    if offered and (missing := _plain(features) - _plain(offered)):
        yield BrokenRule("missing-cpu-features", f"{destination.name} lacks {sorted(missing)}")


def _models(host: Host) -> Iterable[str]:
    return ["default"] if host.cpu_mode == "none" else host.cpu_models


def _mdev_types(end: End) -> set[str]:
    held = {entry.name for entry in end.allocation.providers}
    return {
        provider.mdev_type for provider in end.host.providers if provider.name in held and provider.mdev_type
    }


def _hardware_violations(old: End, new: End) -> Violations:
    if old.accelerators():
        yield BrokenRule("accelerator-not-migratable", f"the guest uses {sorted(old.accelerators())}")
    held = [old.allocation.resources, *[entry.resources for entry in old.allocation.providers]]
    if any(amounts.get("MEM_ENCRYPTION_CONTEXT") for amounts in held) or is_true(
        old.setting("mem_encryption")
    ):
        yield BrokenRule("feature-not-migratable", "the guest has encrypted memory")
    if (types := _mdev_types(old)) and not _mdev_types(new) <= types:
        yield BrokenRule("providers", f"the guest's mediated devices are of the types {sorted(types)}")
    if old.setting("tpm_version") and old.setting("tpm_secret_security") != "host":
        yield BrokenRule("feature-not-migratable", "the host does not keep the secret of the guest's vTPM")
    for end in (old, new):
        for device in end.passed_through():
            if device.address not in end.accelerators() and not is_true(device.tags.get("live_migratable")):
                yield BrokenRule("device-not-migratable", f"{device.address} of {end.host.name} has no tag")
        for _, device in end.slices():
            if not is_true(device.tags.get("live_migratable", "true")):
                yield BrokenRule("device-not-migratable", f"the tag of {device.address} forbids it")
    before, after = (
        Counter(f"{device.vendor_id}:{device.product_id} {device.type}" for device in end.passed_through())
        + Counter(f"{name} of {device.vendor_id}:{device.product_id}" for name, device in end.slices())
        for end in (old, new)
    )
    if before != after:
        yield BrokenRule("missing-device-model", f"{dict(before)} becomes {dict(after)}")
