"""The devices that PCI aliases and ports ask for."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence

import attrs

from numasched.conf import Config
from numasched.conf._internal import AliasEntry, aliases_of
from numasched.errors import InvalidRequest, did_you_mean
from numasched.model import Device, DeviceType, NumaPolicy, Port, Request
from numasched.model._internal import (
    MAX_GUEST_DEVICES,
    DeviceKind,
    DeviceRequest,
    DeviceSelector,
    DeviceSource,
    port_name,
)
from numasched.specs._names import class_name, trait_name
from numasched.specs._values import Keys, agreed_value, choice, enum_value

ALIAS = "pci_passthrough:alias"
_POLICY = "hw:pci_numa_affinity_policy"
_MAX_COUNT_DIGITS = 20
# Nova reports a device that states no resource class under this one.
_DEFAULT_CLASS = re.compile("CUSTOM_PCI_([0-9A-F]{4})_([0-9A-F]{4})")

_DEVICE_OF_VNIC = {
    "normal": None,
    "direct": DeviceType.VF,
    "direct-physical": DeviceType.PF,
    "macvtap": DeviceType.VF,
    "remote-managed": DeviceType.VF,
    "vdpa": DeviceType.VDPA,
    "virtio-forwarder": DeviceType.VF,
    "baremetal": None,
    "smart-nic": None,
}
_ALIAS_TYPES = frozenset({DeviceType.PCI, DeviceType.VF})


def pci_policy(specs: Keys, image: Keys) -> NumaPolicy | None:
    from_flavor = enum_value(specs, _POLICY, NumaPolicy)
    if not image:
        return from_flavor
    agreed_value(_POLICY, specs, image)
    return from_flavor or enum_value(image, "hw_pci_numa_affinity_policy", NumaPolicy)


class UnknownAlias(InvalidRequest):
    """In a request that was placed before, this is a fault of the configuration."""


def alias_counts(specs: Keys) -> dict[str, int]:
    """How many devices of each alias the flavor asks for."""
    text = specs.get(ALIAS)
    counts: dict[str, int] = {}
    for item in () if text is None else text.split(","):
        name, _, count = map(str.strip, item.partition(":"))
        if not name or not count.isdecimal() or len(count) > _MAX_COUNT_DIGITS:
            hint = "write each alias with its count, as gpu:2,nic:1"
            raise InvalidRequest(f"{item[:40]!r} is not name:count", key=ALIAS, value=text, hint=hint)
        counts[name] = counts.get(name, 0) + int(count)
    return counts


def requested_aliases(request: Request) -> dict[str, int]:
    """How many devices of each alias the guest has: the flavor's, and those attached or detached since."""
    counts = alias_counts(request.flavor.extra_specs) if request.flavor else {}
    for name, difference in request.attached_devices.items():
        counts[name] = max(counts.get(name, 0) + difference, 0)
    return counts


def within_device_limit(count: int, key: str) -> int:
    if count > MAX_GUEST_DEVICES:
        problem = f"makes {count} ports, devices, shares and slices, above the limit of {MAX_GUEST_DEVICES}"
        raise InvalidRequest(problem, key=key)
    return count


def alias_requests(counts: dict[str, int], policy: NumaPolicy | None, conf: Config) -> list[DeviceRequest]:
    aliases = aliases_of(conf)
    requests = []
    for name, count in counts.items():
        if name not in aliases:
            known = f"the aliases are {', '.join(list(aliases)[:20])}" if aliases else "it defines none"
            hint = did_you_mean(name, aliases) or known
            raise UnknownAlias("[pci] alias does not define this name", key=ALIAS, value=name, hint=hint)
        if count:
            entries = aliases[name]
            selectors = _alias_selectors(entries, conf.filter_scheduler.pci_in_placement)
            alias_policy = NumaPolicy(entries[0].numa_policy)
            requests.append(
                DeviceRequest(
                    source=DeviceSource.ALIAS,
                    requester=name,
                    selectors=selectors,
                    count=count,
                    policy=policy or alias_policy,
                )
            )
    return requests


@functools.lru_cache(maxsize=1024)
def _alias_selectors(entries: tuple[AliasEntry, ...], in_placement: bool) -> tuple[DeviceSelector, ...]:
    selectors = [
        DeviceSelector(
            types=frozenset({DeviceType(entry.device_type)}) if entry.device_type else _ALIAS_TYPES,
            vendor_id=entry.vendor_id,
            product_id=entry.product_id,
            remote_managed=False,
            live_migratable=entry.live_migratable,
            resource_class=resource_class,
            required_traits=traits,
        )
        for entry in entries
        for resource_class, traits in (_name_variants(entry) if in_placement else [(None, frozenset[str]())])
    ]
    return tuple(dict.fromkeys([*selectors, *_by_default_class(selectors)]))


def _by_default_class(selectors: list[DeviceSelector]) -> Iterator[DeviceSelector]:
    for selector in selectors:
        if match := _DEFAULT_CLASS.fullmatch(selector.resource_class or ""):
            vendor, product = map(str.lower, match.groups())
            if selector.vendor_id in (None, vendor) and selector.product_id in (None, product):
                yield attrs.evolve(
                    selector, vendor_id=vendor, product_id=product, resource_class=None, without_class=True
                )


def has_own_class(kind: DeviceKind) -> bool:
    """Tell whether the device states a resource class other than Nova's default for it."""
    return kind.resource_class not in (None, f"CUSTOM_PCI_{kind.vendor_id}_{kind.product_id}".upper())


def _name_variants(entry: AliasEntry) -> list[tuple[str | None, frozenset[str]]]:
    """The class and traits as written, and as Nova reports them: ``gpu`` is ``CUSTOM_GPU`` there."""
    written = entry.resource_class and entry.resource_class.upper()
    classes = [written, written and class_name(written)]
    traits = frozenset(trait.upper() for trait in entry.traits)
    reported = frozenset(map(trait_name, traits))
    return [(resource_class, names) for resource_class in classes for names in (traits, reported)]


def port_requests(ports: Sequence[Port], policy: NumaPolicy | None) -> list[DeviceRequest]:
    within_device_limit(len(ports), "ports")
    requests = []
    names = set()
    for index, port in enumerate(ports):
        name = port_name(port, index)
        if name in names:
            raise InvalidRequest("another port has this id", key=f"ports[{index}].id", value=name)
        names.add(name)
        if port.vnic_type not in _DEVICE_OF_VNIC:
            _refuse_vnic_type(f"ports[{index}].vnic_type", port.vnic_type)
        if selectors := _port_selectors(port.vnic_type, port.physnet, port.trusted):
            port_policy = port.numa_affinity_policy or policy or NumaPolicy.LEGACY
            requests.append(
                DeviceRequest(
                    source=DeviceSource.PORT, requester=name, selectors=selectors, count=1, policy=port_policy
                )
            )
    return requests


def device_of_port(port: Port, named: Sequence[Device]) -> Device | None:
    """Find a port's device among those held under its name, which an alias or profile may also have."""
    if not named or not (wanted := port_requests([port], None)):
        return None
    # The host's description of the device may have changed since, so fall back to one of another kind.
    return next((device for device in named if wanted[0].accepts(DeviceKind.of(device))), named[0])


def _refuse_vnic_type(key: str, vnic_type: str) -> None:
    if vnic_type in ("accelerator-direct", "accelerator-direct-physical"):
        raise InvalidRequest(
            "cannot be honoured: a port here has no device profile",
            key=key,
            value=vnic_type,
            hint="name the profile in the flavor's accel:device_profile",
        )
    choice(key, vnic_type, _DEVICE_OF_VNIC)


@functools.lru_cache(maxsize=1024)
def _port_selectors(vnic_type: str, physnet: str | None, trusted: bool) -> tuple[DeviceSelector, ...]:
    device_type = _DEVICE_OF_VNIC[vnic_type]
    if device_type is None:
        return ()
    selector = DeviceSelector(
        types=frozenset({device_type}),
        physnets=frozenset({physnet or None}),
        remote_managed=vnic_type == "remote-managed",
        trusted=trusted or None,
    )
    return (selector,)
