"""The rules of the ``locality:`` keys about devices."""

from __future__ import annotations

from collections import Counter, defaultdict

from numasched.model import DeviceType
from numasched.model._internal import DeviceRequest, DeviceSource, PciePolicy
from numasched.testing._rules.case import Case, Fault, Faults

#: Each whole device of a guest, after the request that it serves.
Served = list[tuple[DeviceRequest, str]]


def locality_faults(case: Case, served: Served, shared: set[str]) -> Faults:
    """``shared`` are the devices on which the guest has shares of functions."""
    locality = case.guest.locality
    every = shared | {address for _, address in served}
    if locality.pcie is PciePolicy.REQUIRED:
        yield from _one_switch_faults(case, every)
    if locality.pcie is PciePolicy.PAIRED:
        ports = {address for want, address in served if want.source is DeviceSource.PORT}
        yield from _pairing_faults(case, ports, every - ports)
    if locality.links:
        yield from _link_faults(case, served)
    if locality.distinct_pfs:
        yield from _parent_faults(case, every)


def _switch(case: Case, address: str) -> str | None:
    device = case.devices[address]
    if device.pcie_switch is None and device.parent in case.devices:
        return case.devices[device.parent].pcie_switch
    return device.pcie_switch


def _one_switch_faults(case: Case, addresses: set[str]) -> Faults:
    switches = {address: _switch(case, address) for address in sorted(addresses)}
    if None in switches.values() or len(set(switches.values())) > 1:
        yield Fault("locality:pcie", f"the devices are not under one known switch: {switches}")


def _pairing_faults(case: Case, ports: set[str], others: set[str]) -> Faults:
    partners = Counter(_switch(case, address) for address in others)
    for switch, count in Counter(_switch(case, address) for address in sorted(ports)).items():
        if switch is None:
            yield Fault("locality:pcie", f"a port's device has no known switch, among {sorted(ports)}")
        elif count > partners[switch]:
            yield Fault("locality:pcie", f"{switch} has {count} ports but {partners[switch]} other devices")


def _link_faults(case: Case, served: Served) -> Faults:
    by_name = defaultdict(set)
    for want, address in served:
        if want.source is not DeviceSource.PORT:
            by_name[f"{want.source} {want.requester}"].add(address)
    for name, addresses in by_name.items():
        if len(addresses) > 1 and not any(addresses <= set(group) for group in case.host.link_groups):
            yield Fault("locality:links", f"no link group holds {sorted(addresses)} of {name}")


def _parent_faults(case: Case, addresses: set[str]) -> Faults:
    devices = [case.devices[address] for address in sorted(addresses)]
    parents = {d.address: d.parent for d in devices if d.type in (DeviceType.VF, DeviceType.VDPA)}
    if len(set(parents.values())) < len(parents):
        yield Fault("locality:distinct_pfs", f"two VFs have the same parent: {parents}")
