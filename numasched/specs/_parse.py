"""Parsing a whole request into a `Guest`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from numasched.conf import Config, load_config
from numasched.errors import InvalidRequest
from numasched.model import CpuPolicy, CpuSet, DeviceProfile, Flavor, Guest, Request
from numasched.model._internal import (
    MAX_AMOUNT,
    MAX_GUEST_VCPUS,
    DeviceRequest,
    FrozenDict,
    FunctionRequest,
    Locality,
    RequestGroup,
)
from numasched.specs import _accelerators, _pci
from numasched.specs._accelerators import AccelKey
from numasched.specs._cells import read_cells
from numasched.specs._cpus import CpuSpecs, read_cpus
from numasched.specs._features import with_feature_needs
from numasched.specs._image import image_properties
from numasched.specs._known_keys import OWN_NAMESPACES, is_known, likely_key
from numasched.specs._locality import read_locality
from numasched.specs._pinning import translate_pinning
from numasched.specs._resources import ResourceKeys, isolates_groups, read_resource_keys, request_groups
from numasched.specs._values import Keys


class ExtensionKeys(NamedTuple):
    """The parsed ``accel:`` and ``locality:`` keys, which extend Nova's extra specs."""

    profiles: list[AccelKey]
    function_keys: list[AccelKey]
    functions: tuple[FunctionRequest, ...]
    locality: Locality
    slice_keys: list[AccelKey]


_NO_EXTENSION_KEYS = ExtensionKeys([], [], (), Locality(), [])


def guest_of(
    request: Request, conf: Config | None = None, device_profiles: Iterable[DeviceProfile] = ()
) -> Guest:
    """Return what one instance of ``request`` needs from a host.

    PCI aliases come from ``conf``, and ``device_profiles`` are the fleet's. Raises `InvalidRequest`,
    naming the invalid key or the two that contradict each other.
    """
    conf = load_config(conf)
    guest = translate_pinning(parse_guest(request, conf, device_profiles), conf)
    return with_feature_needs(guest, request)


def parse_guest(request: Request, conf: Config | None, profiles: Iterable[DeviceProfile] | None) -> Guest:
    """Parse a request before the pre-filters run, so that ``hw:cpu_policy`` still asks for VCPU.

    Where ``conf`` or ``profiles`` is None, the devices that it would name are left out.
    """
    flavor = _checked_flavor(request)
    specs, image, ports = flavor.extra_specs, image_properties(request.image), request.ports
    requested = read_resource_keys(specs, request.image.properties)
    cpus = read_cpus(flavor.vcpus, specs, image, requested)
    cells = read_cells(flavor, image, cpus.pinned)
    extensions = read_extension_keys(specs, request.image.properties)
    for accel in extensions.profiles + extensions.function_keys + extensions.slice_keys:
        _accelerators.check_cell_exists(accel, len(cells))
    groups = request_groups(requested, ports)
    return Guest(
        vcpus=flavor.vcpus,
        memory_mb=flavor.memory_mb,
        resources=_resources(request, requested, cpus, groups),
        cpu_policy=cpus.policy,
        cpu_policy_named=cpus.named,
        thread_policy=cpus.threads,
        emulator_policy=cpus.emulator,
        realtime_vcpus=CpuSet.from_bits(cpus.realtime),
        cells=cells,
        required_traits=frozenset(requested.required).union(*[group.required_traits for group in groups]),
        forbidden_traits=frozenset(requested.forbidden),
        physnets=frozenset([port.physnet for port in ports if port.physnet]),
        tunneled=True in [port.tunneled for port in ports],
        devices=_devices(request, specs, image, extensions, conf, profiles),
        functions=extensions.functions,
        locality=extensions.locality,
        slices=tuple(
            [wanted for key in extensions.slice_keys for wanted in _accelerators.slice_requests(key)]
        ),
        groups=groups,
        isolates_groups=isolates_groups(specs, groups),
        provider_policy=_pci.pci_policy(specs, image),
    )


def _devices(
    request: Request,
    specs: Keys,
    image: Keys,
    extensions: ExtensionKeys,
    conf: Config | None,
    profiles: Iterable[DeviceProfile] | None,
) -> tuple[DeviceRequest, ...]:
    ports, policy, aliases = request.ports, _pci.pci_policy(specs, image), _pci.requested_aliases(request)
    devices = _pci.port_requests(ports, policy) if ports else []
    count = len(ports)
    if aliases:
        count = _pci.within_device_limit(count + sum(aliases.values()), _pci.ALIAS)
        if conf is not None:
            devices += _pci.alias_requests(aliases, policy, conf)
    for accel, wanted in zip(extensions.function_keys, extensions.functions, strict=True):
        count = _pci.within_device_limit(count + len(wanted.functions), accel.key)
    for accel in extensions.slice_keys:
        count = _pci.within_device_limit(count + len(_accelerators.slice_requests(accel)), accel.key)
    if extensions.profiles and profiles is not None:
        accelerators = _accelerators.profile_requests(extensions.profiles, profiles)
        _pci.within_device_limit(
            count + sum(device.count for device in accelerators), extensions.profiles[-1].key
        )
        devices += accelerators
    return tuple(devices)


def read_extension_keys(specs: Keys, raw_image: Keys) -> ExtensionKeys:
    keys = [key for key in specs if key.startswith(OWN_NAMESPACES)]
    if not keys and not (raw_image and any(key.startswith("accel_") for key in raw_image)):
        return _NO_EXTENSION_KEYS
    for key in keys:
        if not is_known(key):
            likely = likely_key(key)
            hint = likely and f"did you mean {likely}?"
            raise InvalidRequest("there is no such extra spec", key=key, value=specs[key], hint=hint)
    profiles, functions = _accelerators.read_accel_keys(specs, raw_image)
    return ExtensionKeys(
        profiles,
        functions,
        tuple(map(_accelerators.function_request, functions)),
        read_locality(specs),
        _accelerators.read_slice_keys(specs),
    )


def _checked_flavor(request: Request) -> Flavor:
    flavor = request.flavor
    if flavor is None:
        raise InvalidRequest("is needed to tell what the guest is like", key="flavor")
    if not 0 < flavor.vcpus <= MAX_GUEST_VCPUS:
        raise InvalidRequest(f"must be 1 to {MAX_GUEST_VCPUS}", key="flavor.vcpus", value=flavor.vcpus)
    if not 0 < flavor.memory_mb <= MAX_AMOUNT:
        raise InvalidRequest(f"must be 1 to {MAX_AMOUNT}", key="flavor.memory_mb", value=flavor.memory_mb)
    return flavor


def _resources(
    request: Request, requested: ResourceKeys, cpus: CpuSpecs, groups: Sequence[RequestGroup]
) -> FrozenDict[str, int]:
    flavor = _checked_flavor(request)
    root_gb = 0 if request.boot_from_volume else flavor.root_gb
    disk_gb = root_gb + flavor.ephemeral_gb + (flavor.swap + 1023) // 1024
    if disk_gb > MAX_AMOUNT:
        problem = f"with ephemeral_gb and swap it is above the limit of {MAX_AMOUNT}"
        raise InvalidRequest(problem, key="flavor.root_gb", value=flavor.root_gb)
    amounts = {"VCPU": flavor.vcpus, "MEMORY_MB": flavor.memory_mb, "DISK_GB": disk_gb, **requested.amounts}
    if cpus.policy is not CpuPolicy.SHARED:
        amounts["VCPU"] = flavor.vcpus if cpus.named else 0
    for group in groups:
        for name, amount in group.resources.items() if group.of_port else ():
            amounts[name] = amounts.get(name, 0) + amount
    return FrozenDict({name: amount for name, amount in amounts.items() if amount})
