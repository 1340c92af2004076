"""Inferring request groups from what an allocation holds of providers, so that a move keeps it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

import attrs

from numasched.model import AllocatedProvider, Allocation, Host, NestedProvider, Port, Request
from numasched.model._internal import DISK_GB, as_claimed, freeze, named_ports, port_resources

_SUFFIX = re.compile(r"[a-zA-Z0-9_-]{1,64}")


def _held(allocation: Allocation, host: Host) -> Iterator[tuple[AllocatedProvider, NestedProvider]]:
    """Yield each entry with its provider. For a shared provider, only the name is known."""
    nested = {provider.name: provider for provider in as_claimed(host, allocation).providers}
    for entry in allocation.providers:
        yield entry, nested.get(entry.name) or NestedProvider(entry.name)


def _is_for_a_port(entry: AllocatedProvider) -> bool:
    return all(name.startswith("NET_") for name in entry.resources)


def _own_traits(provider: NestedProvider) -> list[str]:
    """Return the traits that tell a provider from others with its classes, such as a vGPU's type."""
    return sorted(trait for trait in provider.traits if trait.startswith(("CUSTOM_", "HW_")))


def mdev_types(allocation: Allocation, host: Host) -> frozenset[str]:
    return frozenset([provider.mdev_type for _, provider in _held(allocation, host) if provider.mdev_type])


def group_specs(allocation: Allocation, host: Host, request: Request) -> dict[str, str]:
    """Return extra specs with a numbered group for each provider, leaving out disk and bandwidth.

    Classes that the request's own flavor names are left out.
    """
    named = _classes_in_flavor(request) | {DISK_GB}
    of_ports = {name for name, port in named_ports(request).items() if port.resource_request}
    specs: dict[str, str] = {}
    suffixes: set[str] = set()
    for number, (entry, provider) in enumerate(_held(allocation, host), 1):
        amounts = {name: amount for name, amount in entry.resources.items() if name not in named}
        if amounts and not _is_for_a_port(entry) and entry.requester not in of_ports:
            suffix = entry.requester or ""
            suffix = suffix if _SUFFIX.fullmatch(suffix) and suffix not in suffixes else f"_held{number}"
            suffixes.add(suffix)
            specs |= {f"resources{suffix}:{name}": str(amount) for name, amount in amounts.items()}
            specs |= {f"trait{suffix}:{trait}": "required" for trait in _own_traits(provider)}
    return specs


def _classes_in_flavor(request: Request) -> set[str]:
    specs = request.flavor.extra_specs if request.flavor else ()
    return {key.partition(":")[2] for key in specs if key.startswith("resources")}


def with_held_bandwidth(request: Request, allocation: Allocation, host: Host) -> Request:
    """Give the ports a ``resource_request`` for the bandwidth that the request does not account for."""
    if not allocation.providers:
        return request
    entries = [pair for pair in _held(allocation, host) if _is_for_a_port(pair[0])]
    if not entries:
        return request
    ports = named_ports(request)
    stated = {name for name, port in ports.items() if port.resource_request}
    asked = sum(map(port_resources, request.ports), Counter[str]())
    groups: dict[str, list[object]] = {}
    for entry, provider in sorted(entries, key=lambda pair: pair[0].requester not in stated):
        if Counter(entry.resources) <= asked or entry.requester in stated:
            asked -= Counter(entry.resources)
        elif _classes_in_flavor(request).isdisjoint(entry.resources):
            free = [
                name
                for name in _ports_on(provider, allocation, host)
                if name in ports.keys() - stated - groups.keys()
            ]
            name = entry.requester or next(iter(free), provider.name)
            groups.setdefault(name, []).append(
                {"resources": entry.resources, "required": _own_traits(provider)}
            )
    for name, own in groups.items():
        ports[name] = attrs.evolve(
            ports.get(name) or Port(id=name), resource_request=freeze({"request_groups": own})
        )
    return attrs.evolve(request, ports=tuple(ports.values())) if groups else request


def _ports_on(provider: NestedProvider, allocation: Allocation, host: Host) -> list[str]:
    """Name the ports that have the provider's PF or one of its VFs."""
    parents = {device.address: device.parent for device in as_claimed(host, allocation).devices}
    return [
        entry.requester or entry.address
        for entry in allocation.devices
        if provider.device is not None and provider.device in (entry.address, parents[entry.address])
    ]
