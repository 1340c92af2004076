"""The rules about which devices a guest may hold, and for which of its requests."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import attrs

from numasched.model import AllocatedDevice, Device, NumaPolicy
from numasched.model._internal import DeviceKind, DeviceRequest, DeviceSource, is_true
from numasched.testing._rules.case import BrokenRule, Case, Violations
from numasched.testing._rules.functions import function_violations
from numasched.testing._rules.locality import Served, locality_violations
from numasched.testing._rules.slices import slice_violations

#: The host cell of each guest cell.
CellMap = Mapping[int, int]

_RULE_OF_KIND = {DeviceSource.ALIAS: "D3", DeviceSource.PORT: "D4", DeviceSource.PROFILE: "A1"}


def device_violations(case: Case, host_cell_of: CellMap, entries: Sequence[AllocatedDevice]) -> Violations:
    if unknown := {entry.address for entry in entries} - set(case.devices):
        yield BrokenRule("D1", f"the host has no device {min(unknown)}")
        return
    whole = [entry for entry in entries if entry.function is entry.slice is None]
    slices = [entry for entry in entries if entry.slice is not None]
    shares = [entry for entry in entries if entry.function is not None]
    yield from holding_violations(case, entries)
    yield from function_violations(case, host_cell_of, shares)
    yield from slice_violations(case, host_cell_of, slices)
    yield from _matching_violations(case, host_cell_of, whole, {part.address for part in shares + slices})


def holding_violations(case: Case, entries: Sequence[AllocatedDevice]) -> Violations:
    """Check that the devices can be held together and beside other guests'. More never fix a violation."""
    taken = Counter(entry.address for entry in entries if entry.function is entry.slice is None)
    mine = {entry.address for entry in entries}
    held = mine | case.held_devices
    for address in sorted(mine):
        device = case.devices[address]
        if not device.enabled:
            yield BrokenRule("D1", f"{address} is disabled")
        for other in case.host.devices:
            related = device.parent == other.address or other.parent == address
            if related and not other.enabled and is_true(other.tags.get("one_time_use")):
                yield BrokenRule(
                    "D2", f"{address} is the PF or a child of {other.address}, which awaits cleaning"
                )
        if taken[address] > 1:
            yield BrokenRule("D1", f"{address} is listed {taken[address]} times")
        if address in (case.held_devices if taken[address] else case.held_whole):
            yield BrokenRule("D1", f"{address} is held by another guest")
        if taken[address] and device.functions:
            yield BrokenRule("A3", f"{address} has functions, but is taken whole")
        if taken[address] and device.slices:
            yield BrokenRule("slices", f"{address} has slices, but is taken whole")
        for provider in case.host.providers if taken[address] else ():
            below = case.devices.get(provider.device or "")
            if provider.mdev_type and address in (provider.device, below and below.parent):
                yield BrokenRule("providers", f"{address} carries {provider.name}, but is taken whole")
        described = (*case.host.devices, *case.former_devices)
        for other in (other for other in described if other.address in held - {address}):
            if device.parent == other.address or other.parent == address:
                yield BrokenRule("D2", f"{address} and {other.address} are a PF and its child, and both held")
            same_group = device.iommu_group is not None and device.iommu_group == other.iommu_group
            if same_group and other.address in case.held_devices:
                details = f"{address} is in group {device.iommu_group} with {other.address} of another guest"
                yield BrokenRule("iommu_group", details)


def serving_violations(
    case: Case, host_cell_of: CellMap, request: DeviceRequest, device: Device
) -> Violations:
    """Check that a device is of the kind, and in the place, that one request asks for."""
    subject = f"{request.source} {request.requester}"
    if not request.accepts(DeviceKind.of(device)):
        yield BrokenRule(
            _RULE_OF_KIND[request.source], f"{device.address} is not of the kind that {subject} takes"
        )
    elif request.guest_cell is not None:
        if device.cell != host_cell_of[request.guest_cell]:
            details = f"{device.address} is on cell {device.cell}, not {host_cell_of[request.guest_cell]}"
            yield BrokenRule("A5", f"{details}, where {subject} needs it for guest cell {request.guest_cell}")
    elif not near_enough(case, set(host_cell_of.values()), request.policy, device.cell):
        details = (
            f"{device.address} is on cell {device.cell} and the guest on {sorted(host_cell_of.values())}"
        )
        yield BrokenRule("D5", f"{details}, which the {request.policy} policy of {subject} does not allow")


def near_enough(case: Case, host_cells: set[int], policy: NumaPolicy, place: int | None) -> bool:
    if not host_cells or place in host_cells or policy is NumaPolicy.PREFERRED:
        return True
    if policy is NumaPolicy.SOCKET:
        sockets = {case.cells[cell].socket for cell in host_cells} - {None}
        return any(cell.id == place and cell.socket in sockets for cell in case.host.cells)
    return policy is NumaPolicy.LEGACY and place is None


def _matching_violations(
    case: Case, host_cell_of: CellMap, whole: Sequence[AllocatedDevice], shared: set[str]
) -> Violations:
    """Check that some matching of devices to requests is valid. An entry need not name its request."""
    requests = case.guest.devices
    if len(whole) != (requested := sum(request.count for request in requests)):
        yield BrokenRule("D1", f"{len(whole)} whole devices are listed, but {requested} were asked for")
        return
    eligible: dict[DeviceRequest, set[str]] = {request: set() for request in requests}
    for entry in whole:
        mismatches = {request: _mismatches(case, host_cell_of, request, entry) for request in requests}
        if all(mismatches.values()):
            yield from _nearest_miss(mismatches)
            return
        for request in (request for request in eligible if not mismatches[request]):
            eligible[request].add(entry.address)

    verdicts = (
        list(locality_violations(case, served, shared)) for served in _matchings(_merged(case, eligible))
    )
    first = next(verdicts, None)
    if first is None:
        choices = ", ".join(f"{w.requester} needs {w.count} of {sorted(eligible[w])}" for w in requests)
        yield BrokenRule("D1", f"the requests cannot each have devices of their own: {choices}")
    elif first and all(verdicts):
        yield from first


def _mismatches(
    case: Case, host_cell_of: CellMap, request: DeviceRequest, entry: AllocatedDevice
) -> list[BrokenRule]:
    if entry.requester not in (None, request.requester):
        return [
            BrokenRule("D1", f"{entry.address} is listed for {entry.requester}, which asked for no device")
        ]
    violations = list(serving_violations(case, host_cell_of, request, case.devices[entry.address]))
    if not violations and entry.guest_cell != request.guest_cell:
        return [
            BrokenRule("A5", f"{entry.address} has guest_cell {entry.guest_cell}, not {request.guest_cell}")
        ]
    return violations


def _nearest_miss(mismatches: Mapping[DeviceRequest, list[BrokenRule]]) -> list[BrokenRule]:
    """The violations of the request that came nearest to accepting the device."""
    nearest_first = ["A5", "D5", *_RULE_OF_KIND.values(), "D1"]
    return min(mismatches.values(), key=lambda violations: nearest_first.index(violations[0].rule))


def _merged(case: Case, eligible: Mapping[DeviceRequest, set[str]]) -> list[tuple[DeviceRequest, set[str]]]:
    """Sort the requests by fewest options, and merge equal ports so that their orders are not all tried."""
    merged: dict[object, tuple[DeviceRequest, set[str]]] = {}
    for number, request in enumerate(case.guest.devices):
        key = frozenset(eligible[request]) if request.source is DeviceSource.PORT else number
        count = request.count + (merged[key][0].count if key in merged else 0)
        merged[key] = attrs.evolve(request, count=count), eligible[request]
    return sorted(merged.values(), key=lambda pair: len(pair[1]) - pair[0].count)


def _matchings(requests: list[tuple[DeviceRequest, set[str]]]) -> Iterator[Served]:
    """Yield every way to give each request its number of eligible devices."""
    if not requests:
        yield []
        return
    (request, eligible), *rest = requests
    for chosen in combinations(sorted(eligible), request.count):
        for others in _matchings([(other, theirs - set(chosen)) for other, theirs in rest]):
            yield [*((request, address) for address in chosen), *others]
