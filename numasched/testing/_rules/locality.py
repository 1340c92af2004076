"""The rules of the ``locality:`` keys about devices."""

from __future__ import annotations

from collections import Counter, defaultdict

from numasched.model import DeviceType
from numasched.model._internal import DeviceRequest, DeviceSource, PciePolicy
from numasched.testing._rules.case import BrokenRule, Case, Violations

#: Pairs of a device request and the address of a whole device that serves it.
Served = list[tuple[DeviceRequest, str]]


def locality_violations(case: Case, served: Served, shared: set[str]) -> Violations:
    """Check the ``locality:`` keys. ``shared`` are the devices on which the guest has shares or slices."""
    locality = case.guest.locality
    every = shared | {address for _, address in served}
    if locality.pcie is PciePolicy.REQUIRED:
        yield from _one_switch_violations(case, every)
    if locality.pcie is PciePolicy.PAIRED:
        ports = {address for request, address in served if request.source is DeviceSource.PORT}
        yield from _pairing_violations(case, ports, every - ports)
    if locality.links:
        yield from _link_violations(case, served)
    if locality.distinct_pfs:
        yield from _parent_violations(case, every)


def _switch(case: Case, address: str) -> str | None:
    device = case.devices[address]
    if device.pcie_switch is None and device.parent in case.devices:
        return case.devices[device.parent].pcie_switch
    return device.pcie_switch


def _one_switch_violations(case: Case, addresses: set[str]) -> Violations:
    switches = {address: _switch(case, address) for address in sorted(addresses)}
    if None in switches.values() or len(set(switches.values())) > 1:
        yield BrokenRule("locality:pcie", f"the devices are not under one known switch: {switches}")


def _pairing_violations(case: Case, ports: set[str], others: set[str]) -> Violations:
    partners = Counter(_switch(case, address) for address in others)
    for switch, count in Counter(_switch(case, address) for address in sorted(ports)).items():
        if switch is None:
            yield BrokenRule("locality:pcie", f"a port's device has no known switch, among {sorted(ports)}")
        elif count > partners[switch]:
            yield BrokenRule(
                "locality:pcie", f"{switch} has {count} ports but {partners[switch]} other devices"
            )


def _link_violations(case: Case, served: Served) -> Violations:
    by_name = defaultdict(set)
    for request, address in served:
        if request.source is not DeviceSource.PORT:
            by_name[f"{request.source} {request.requester}"].add(address)
    for name, addresses in by_name.items():
        if len(addresses) > 1 and not any(addresses <= set(group) for group in case.host.link_groups):
            yield BrokenRule("locality:links", f"no link group holds {sorted(addresses)} of {name}")


def _parent_violations(case: Case, addresses: set[str]) -> Violations:
    devices = [case.devices[address] for address in sorted(addresses)]
    parents = {d.address: d.parent for d in devices if d.type in (DeviceType.VF, DeviceType.VDPA)}
    if len(set(parents.values())) < len(parents):
        yield BrokenRule("locality:distinct_pfs", f"two VFs have the same parent: {parents}")
