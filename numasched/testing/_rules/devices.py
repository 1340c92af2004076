"""The rules about which devices a guest may hold, and for which of its requests."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import attrs

from numasched.model import AllocatedDevice, Device, NumaPolicy
from numasched.model._internal import DeviceKind, DeviceRequest, DeviceSource
from numasched.testing._rules.case import Case, Fault, Faults
from numasched.testing._rules.functions import function_faults
from numasched.testing._rules.locality import Served, locality_faults

#: The host cell of each guest cell.
Placement = Mapping[int, int]

_RULE_OF_KIND = {DeviceSource.ALIAS: "D3", DeviceSource.PORT: "D4", DeviceSource.PROFILE: "A1"}


def device_faults(case: Case, placement: Placement, entries: Sequence[AllocatedDevice]) -> Faults:
    if unknown := {entry.address for entry in entries} - set(case.devices):
        yield Fault("D1", f"the host has no device {min(unknown)}")
        return
    whole = [entry for entry in entries if entry.function is None]
    shares = [entry for entry in entries if entry.function is not None]
    yield from holding_faults(case, entries)
    yield from function_faults(case, placement, shares)
    yield from _matching_faults(case, placement, whole, {share.address for share in shares})


def holding_faults(case: Case, entries: Sequence[AllocatedDevice]) -> Faults:
    """Whether these can be held together, and beside what others hold. More entries never mend a fault."""
    taken = Counter(entry.address for entry in entries if entry.function is None)
    mine = {entry.address for entry in entries}
    held = mine | case.held_devices
    for address in sorted(mine):
        device = case.devices[address]
        if taken[address] > 1:
            yield Fault("D1", f"{address} is listed {taken[address]} times")
        if address in (case.held_devices if taken[address] else case.held_whole):
            yield Fault("D1", f"{address} is held by another guest")
        if taken[address] and device.functions:
            yield Fault("A3", f"{address} has functions, but is taken whole")
        for other in (other for other in case.host.devices if other.address in held - {address}):
            if device.parent == other.address or other.parent == address:
                yield Fault("D2", f"{address} and {other.address} are a PF and its child, and both held")
            same_group = device.iommu_group is not None and device.iommu_group == other.iommu_group
            if same_group and other.address in case.held_devices:
                facts = f"{address} is in group {device.iommu_group} with {other.address} of another guest"
                yield Fault("iommu_group", facts)


def serving_faults(case: Case, placement: Placement, want: DeviceRequest, device: Device) -> Faults:
    """Whether this device is of the kind, and in the place, that one request asks for."""
    subject = f"{want.source} {want.requester}"
    if not want.accepts(DeviceKind.of(device)):
        yield Fault(_RULE_OF_KIND[want.source], f"{device.address} is not of the kind that {subject} takes")
    elif want.guest_cell is not None:
        if device.cell != placement[want.guest_cell]:
            facts = f"{device.address} is on cell {device.cell}, not {placement[want.guest_cell]}"
            yield Fault("A5", f"{facts}, where {subject} needs it for guest cell {want.guest_cell}")
    elif not _near_enough(case, set(placement.values()), want.policy, device):
        facts = f"{device.address} is on cell {device.cell} and the guest on {sorted(placement.values())}"
        yield Fault("D5", f"{facts}, which the {want.policy} policy of {subject} does not allow")


def _near_enough(case: Case, host_cells: set[int], policy: NumaPolicy, device: Device) -> bool:
    if not host_cells or device.cell in host_cells or policy is NumaPolicy.PREFERRED:
        return True
    if policy is NumaPolicy.SOCKET:
        sockets = {case.cells[cell].socket for cell in host_cells} - {None}
        return any(cell.id == device.cell and cell.socket in sockets for cell in case.host.cells)
    return policy is NumaPolicy.LEGACY and device.cell is None


def _matching_faults(
    case: Case, placement: Placement, whole: Sequence[AllocatedDevice], shared: set[str]
) -> Faults:
    """Entries need not say whom they serve, so any reading of them that keeps the rules will do."""
    wants = case.guest.devices
    if len(whole) != (asked := sum(want.count for want in wants)):
        yield Fault("D1", f"{len(whole)} whole devices are listed, but {asked} were asked for")
        return
    suited: dict[DeviceRequest, set[str]] = {want: set() for want in wants}
    for entry in whole:
        objections = {want: _objections(case, placement, want, entry) for want in wants}
        if all(objections.values()):
            yield from _most_telling(objections)
            return
        for want in (want for want in suited if not objections[want]):
            suited[want].add(entry.address)

    verdicts = (list(locality_faults(case, served, shared)) for served in _readings(_merged(case, suited)))
    first = next(verdicts, None)
    if first is None:
        choices = ", ".join(f"{w.requester} needs {w.count} of {sorted(suited[w])}" for w in wants)
        yield Fault("D1", f"the requests cannot each have devices of their own: {choices}")
    elif first and all(verdicts):
        yield from first


def _objections(case: Case, placement: Placement, want: DeviceRequest, entry: AllocatedDevice) -> list[Fault]:
    if entry.requester not in (None, want.requester):
        return [Fault("D1", f"{entry.address} is listed for {entry.requester}, which asked for no device")]
    faults = list(serving_faults(case, placement, want, case.devices[entry.address]))
    if not faults and entry.guest_cell != want.guest_cell:
        return [Fault("A5", f"{entry.address} has guest_cell {entry.guest_cell}, not {want.guest_cell}")]
    return faults


def _most_telling(objections: Mapping[DeviceRequest, list[Fault]]) -> list[Fault]:
    """Those of the request that came nearest to taking the device."""
    nearest_first = ["A5", "D5", *_RULE_OF_KIND.values(), "D1"]
    return min(objections.values(), key=lambda faults: nearest_first.index(faults[0].rule))


def _merged(case: Case, suited: Mapping[DeviceRequest, set[str]]) -> list[tuple[DeviceRequest, set[str]]]:
    """The requests, pickiest first, with like ports as one, so that their orders are not all tried."""
    merged: dict[object, tuple[DeviceRequest, set[str]]] = {}
    for number, want in enumerate(case.guest.devices):
        key = frozenset(suited[want]) if want.source is DeviceSource.PORT else number
        count = want.count + (merged[key][0].count if key in merged else 0)
        merged[key] = attrs.evolve(want, count=count), suited[want]
    return sorted(merged.values(), key=lambda pair: len(pair[1]) - pair[0].count)


def _readings(wants: list[tuple[DeviceRequest, set[str]]]) -> Iterator[Served]:
    """Every way to give each request its number of the devices that suit it."""
    if not wants:
        yield []
        return
    (want, suited), *rest = wants
    for chosen in combinations(sorted(suited), want.count):
        for others in _readings([(other, theirs - set(chosen)) for other, theirs in rest]):
            yield [*((want, address) for address in chosen), *others]
