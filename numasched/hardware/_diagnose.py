"""Why a guest has no placement on a host: the first rule that cannot be met, and the nearest miss."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from numasched.hardware import _codes
from numasched.hardware._assign import Assigner
from numasched.hardware._cell_order import cell_edges
from numasched.hardware._cell_rule import Threshold
from numasched.hardware._functions import givers
from numasched.hardware._matching import Matching
from numasched.hardware._needs import CellKind, Demand, Needs
from numasched.hardware._pins import keeps_l3, l3_span
from numasched.hardware._place import any_placement, problem_of, usable_cells
from numasched.hardware._problem import Budget, BudgetSpent
from numasched.hardware._usage import CellCounts, Usage
from numasched.model import Code, DeviceType, Reason
from numasched.model._cpuset import positions
from numasched.model._guest import DeviceSource, Locality, PciePolicy


def why_not(usage: Usage, needs: Needs, limit: int) -> Reason:
    """The reason for a guest that has no placement. It adds one rule at a time until the search fails."""
    try:
        return next(reason for reason in _reasons(usage, needs, limit) if reason is not None)
    except BudgetSpent:
        return Reason(_codes.SEARCH_LIMIT, limit)


def _reasons(usage: Usage, needs: Needs, limit: int) -> Iterator[Reason | None]:
    yield lacking_device(usage, needs)
    yield lacking_cell(usage, needs)
    guest, wanted = needs.guest, needs.guest.locality
    edges = cell_edges(usage, needs, l3=False)
    problem = problem_of(usage, needs, edges)
    if Assigner(usage, False, Budget(limit)).assign(problem.options) is None:
        yield Reason(_codes.DEVICE_CONFLICT)

    def fails(part: Needs, locality: Locality) -> bool:
        own = problem_of(usage, part, cell_edges(usage, part, locality.l3))
        return any_placement(usage, part, own, locality, limit) is None

    if fails(Needs(attrs.evolve(guest, devices=(), functions=())), Locality()):
        yield far_network(usage, needs)
    if fails(Needs(attrs.evolve(guest, functions=())), Locality()):
        yield far_device(usage, needs)
    if fails(needs, Locality()):
        yield Reason(_codes.FUNCTION_NOT_LOCAL, [name for r in needs.functions for name in r.functions])
    if wanted.l3 and fails(needs, Locality(l3=True)):
        yield _split_l3(usage, needs, edges)
    if wanted.distinct_pfs and fails(needs, attrs.evolve(wanted, links=False, pcie=None)):
        yield Reason(_codes.SHARED_PF)
    if wanted.links and fails(needs, attrs.evolve(wanted, pcie=None)):
        yield Reason(_codes.NOT_LINKED)
    yield Reason(_codes.NOT_PAIRED if wanted.pcie is PciePolicy.PAIRED else _codes.NO_COMMON_SWITCH)


def lacking_device(usage: Usage, needs: Needs) -> Reason | None:
    """A request that the host could not serve even alone and on any cell."""
    for demand in needs.demands:
        free = _free_for(usage, demand).bit_count()
        if free < demand.amount:
            return Reason(_codes.NO_FREE_DEVICE, demand.amount, free, demand.subject)
    for request in needs.functions:
        if not givers(usage, request.functions):
            return Reason(_codes.FUNCTION_UNAVAILABLE, list(request.functions))
    return None


def _free_for(usage: Usage, demand: Demand) -> int:
    return usage.inventory.devices.accepted_by(demand.request) & usage.free_devices


def lacking_cell(usage: Usage, needs: Needs) -> Reason | None:
    wanted = len(needs.guest.cells)
    if len(usage.cells) < wanted:
        return Reason(_codes.TOO_FEW_CELLS, wanted, len(usage.cells))
    for kind in needs.kinds:
        cells = list(usage.cells)
        for position, threshold in enumerate(kind.thresholds):
            passing = [counts for counts in cells if threshold.measure(counts) >= threshold.amount]
            if len(passing) < len(kind.members):
                short = [counts for counts in cells if threshold.measure(counts) < threshold.amount]
                return _shortage(
                    _worded(kind, position, len(passing)), threshold, max(short, key=threshold.measure)
                )
            cells = passing
    seated = Matching(cell_edges(usage, needs, l3=False)).add_most()
    return Reason(_codes.CELL_CONFLICT, wanted, seated) if seated < wanted else None


def _worded(kind: CellKind, position: int, passing: int) -> Code:
    """The threshold's code, in words that stay true for like guest cells and behind earlier thresholds."""
    code, wanted = kind.thresholds[position].code, len(kind.members)
    cell = "suitable cell" if position else "cell"
    if wanted == 1:
        return Code(code, f"no {cell} has {{needed}} {{subject}}", code.detail)
    summary = f"fewer than {wanted} {cell}s have {{needed}} {{subject}}"
    return Code(code, summary, f"room for {passing} of {wanted} like guest cells: {code.detail}")


def _shortage(code: Code, threshold: Threshold, counts: CellCounts, despite: str | None = None) -> Reason:
    found = max(threshold.measure(counts), 0)
    return Reason(code, threshold.amount, found, threshold.unit, counts.layout.id, despite)


def _nearest_miss(
    usage: Usage, kinds: list[CellKind], attractive: dict[int, str], code: Code
) -> Reason | None:
    """Of the cells that have something which the guest wants, the one that came nearest to taking it."""
    misses = []
    for index, despite in attractive.items():
        counts = usage.cells[index]
        failed = [next((t for t in kind.thresholds if t.measure(counts) < t.amount), None) for kind in kinds]
        if None not in failed:
            worded = Code(code, code.summary, _codes.CELL_HAS)
            misses += [_shortage(worded, threshold, counts, despite) for threshold in failed if threshold]
    return max(misses, key=lambda reason: reason.found / max(reason.needed, 1), default=None)


def far_network(usage: Usage, needs: Needs) -> Reason:
    declared = usage.inventory.topology.networks
    names = {network: network or "the tunnels" for network in needs.networks if network in declared}
    usable = usable_cells(cell_edges(usage, needs, l3=False))
    for network, name in names.items():
        if not declared[network] & usable:
            attractive = dict.fromkeys(positions(declared[network]), name)
            miss = _nearest_miss(usage, list(needs.kinds), attractive, _codes.NETWORK_NOT_LOCAL)
            if miss is not None:
                return miss
    return Reason(_codes.NETWORK_NOT_LOCAL, subject=" and ".join(names.values()))


def far_device(usage: Usage, needs: Needs) -> Reason:
    table = usage.inventory.devices
    bound = needs.bound_demands
    for demand in bound:
        tied_to, free = demand.request.guest_cell, _free_for(usage, demand)
        alone = tied_to is not None or len(needs.guest.cells) == 1
        attractive = {
            cell: _in_words(usage, demand, free & members)
            for cell, members in enumerate(table.on_cell)
            if (free & members).bit_count() >= (demand.amount if alone else 1)
        }
        kinds = [kind for kind in needs.kinds if tied_to is None or tied_to in kind.members]
        miss = _nearest_miss(usage, kinds, attractive, _codes.DEVICE_NOT_LOCAL)
        if miss is not None:
            return miss
    return Reason(_codes.DEVICE_NOT_LOCAL, subject=" and ".join(dict.fromkeys(d.subject for d in bound)))


def _in_words(usage: Usage, demand: Demand, devices: int) -> str:
    plural = "s" if demand.amount > 1 and devices.bit_count() > 1 else ""
    if demand.request.source is not DeviceSource.PORT:
        return f"the device{plural} for {demand.subject}"
    kind = usage.inventory.devices.devices[devices.bit_length() - 1].type
    return f"the {'vDPA device' if kind is DeviceType.VDPA else kind.removeprefix('type-')}{plural}"


def _split_l3(usage: Usage, needs: Needs, edges: tuple[int, ...]) -> Reason:
    policy = needs.guest.thread_policy
    misses = [
        Reason(
            _codes.L3_SPLIT,
            needed=l3_span(counts.layout, counts.layout.dedicated, kind.pins, policy),
            found=l3_span(counts.layout, counts.free, kind.pins, policy),
            cell=counts.layout.id,
        )
        for kind in needs.kinds
        for index, counts in enumerate(usage.cells)
        if edges[kind.members[0]] >> index & 1 and not keeps_l3(counts, kind.pins, policy)
    ]
    return min(misses, key=lambda reason: reason.found - reason.needed)
