"""Why a guest has no placement on a host: the first rule that cannot be met, and the nearest miss."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import attrs

from numasched.hardware import _codes as codes
from numasched.hardware._assign import Assigner
from numasched.hardware._cell_order import cell_edges
from numasched.hardware._cell_rule import Threshold, pages_in_words
from numasched.hardware._demand import CellKind, Demand, Needs
from numasched.hardware._diagnose_locality import no_common_switch, not_linked, not_paired, shared_pf
from numasched.hardware._functions import givers
from numasched.hardware._grammar import agreeing
from numasched.hardware._matching import Matching
from numasched.hardware._pins import keeps_l3, l3_span
from numasched.hardware._place import any_placement, problem_of, usable_cells
from numasched.hardware._problem import Budget, BudgetSpent
from numasched.hardware._search import Search
from numasched.hardware._usage import CellCounts, Usage, pool_serves
from numasched.model import Code, DeviceType, Guest, PageChoice, Reason
from numasched.model._internal import MAX_GUEST_DEVICES, DeviceSource, Locality, PciePolicy, positions


def why_not(usage: Usage, needs: Needs, limit: int) -> Reason:
    """The reason for a guest that is known to have no placement. It adds rules until the search fails."""
    return next(reason for reason in _reasons(usage, needs, limit) if reason is not None)


def _reasons(usage: Usage, needs: Needs, limit: int) -> Iterator[Reason | None]:
    yield lacking_device(usage, needs)
    yield lacking_cell(usage, needs)
    guest, wanted = needs.guest, needs.guest.locality
    edges = cell_edges(usage, needs, l3=False)
    problem = problem_of(usage, needs, edges)
    with contextlib.suppress(BudgetSpent):
        if Assigner(usage, False, Budget(limit)).assign(problem.options) is None:
            yield Reason(codes.DEVICE_CONFLICT)

    def fails(part: Guest, locality: Locality) -> bool:
        if part == guest and locality == wanted:
            return True
        own = needs if part is guest else Needs(part)
        asked = problem_of(usage, own, cell_edges(usage, own, locality.l3))
        try:
            return any_placement(usage, own, asked, locality, limit, changes=MAX_GUEST_DEVICES) is None
        except BudgetSpent:  # this part is not known to be at fault, and the whole is
            return False

    if fails(attrs.evolve(guest, devices=(), functions=()), Locality()):
        yield far_network(usage, needs)
    if guest.devices and fails(attrs.evolve(guest, functions=()), Locality()):
        yield far_device(usage, needs)
    if guest.functions and fails(guest, Locality()):
        yield far_function(usage, needs)
    if wanted.l3 and fails(guest, Locality(l3=True)):
        yield _split_l3(usage, needs, edges)
    search = Search(usage, needs, [], Budget(limit), wanted.distinct_pfs)
    if wanted.distinct_pfs and fails(guest, attrs.evolve(wanted, links=False, pcie=None)):
        yield shared_pf(search, problem)
    if wanted.links and fails(guest, attrs.evolve(wanted, pcie=None)):
        yield not_linked(search, problem)
    if wanted.pcie is PciePolicy.PAIRED:
        yield not_paired(search, problem)
    if wanted.pcie is PciePolicy.REQUIRED:
        yield no_common_switch(search, problem)
    yield far_device(usage, needs)


def lacking_device(usage: Usage, needs: Needs) -> Reason | None:
    """A request that the host could not serve even alone and on any cell."""
    for demand in needs.demands:
        free = _free_for(usage, demand).bit_count()
        if free < demand.amount:
            return agreeing(Reason(codes.NO_FREE_DEVICE, demand.amount, free, demand.subject))
    for request in needs.functions:
        if not givers(usage, request.functions):
            alone = [name for name in dict.fromkeys(request.functions) if givers(usage, [name])]
            return Reason(codes.FUNCTION_UNAVAILABLE, list(request.functions), alone)
    return None


def _free_for(usage: Usage, demand: Demand) -> int:
    return usage.inventory.devices.accepted_by(demand.request) & usage.free_devices


def lacking_cell(usage: Usage, needs: Needs) -> Reason | None:
    wanted = len(needs.guest.cells)
    if len(usage.cells) < wanted:
        return agreeing(Reason(codes.TOO_FEW_CELLS, wanted, len(usage.cells)))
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
    return Reason(codes.CELL_CONFLICT, wanted, seated) if seated < wanted else None


def _worded(kind: CellKind, position: int, passing: int) -> Code:
    """The threshold's code, in words that stay true for like guest cells and behind earlier thresholds."""
    code, wanted = kind.thresholds[position].code, len(kind.members)
    cell = "suitable cell" if position else "cell"
    if wanted == 1:
        return Code(code, f"no {cell} has {{needed}} {{subject}}", code.detail)
    summary = f"fewer than {wanted} {cell}s have {{needed}} {{subject}}"
    return Code(code, summary, f"room for {passing} of {wanted} like guest cells: {code.detail}")


def _shortage(code: Code, threshold: Threshold, counts: CellCounts, despite: str | None = None) -> Reason:
    size = threshold.page_size
    if size is not None and _leaves_partial_page(counts, size, threshold.amount):
        return Reason(codes.PARTIAL_PAGE, threshold.amount, 0, pages_in_words(size), counts.layout.id)
    found = max(threshold.measure(counts), 0)
    return agreeing(Reason(code, threshold.amount, found, threshold.unit, counts.layout.id, despite))


def _leaves_partial_page(counts: CellCounts, size: int | PageChoice, memory_mb: int) -> bool:
    """Whether the cell has such pages, free or not, and the memory is a whole number of none of them."""
    # No memory at all is a whole number of any pages.
    pools = [pool for pool in counts.layout.pools if pool_serves(pool, size, 0)]
    return bool(pools) and not any(pool_serves(pool, size, memory_mb) for pool in pools)


def _nearest_miss(
    usage: Usage, kinds: list[CellKind], attractive: dict[int, str], code: Code
) -> Reason | None:
    """Of the cells that have something which the guest wants, the one that came nearest to taking it."""
    misses = []
    for index, despite in attractive.items():
        counts = usage.cells[index]
        failed = [next((t for t in kind.thresholds if t.measure(counts) < t.amount), None) for kind in kinds]
        if None not in failed:
            worded = Code(code, code.summary, codes.CELL_HAS)
            misses += [_shortage(worded, threshold, counts, despite) for threshold in failed if threshold]
    return max(misses, key=lambda reason: reason.found / max(reason.needed, 1), default=None)


def far_network(usage: Usage, needs: Needs) -> Reason:
    declared = usage.inventory.topology.networks
    names = {network: network or "the tunnels" for network in needs.networks if network in declared}
    usable = usable_cells(cell_edges(usage, needs, l3=False))
    for network, name in names.items():
        if not declared[network] & usable:
            attractive = dict.fromkeys(positions(declared[network]), name)
            miss = _nearest_miss(usage, list(needs.kinds), attractive, codes.NETWORK_NOT_LOCAL)
            if miss is not None:
                return miss
    return Reason(codes.NETWORK_NOT_LOCAL, subject=" and ".join(names.values()))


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
        miss = _nearest_miss(usage, kinds, attractive, codes.DEVICE_NOT_LOCAL)
        if miss is not None:
            return miss
    return Reason(codes.DEVICE_NOT_LOCAL, subject=" and ".join(dict.fromkeys(d.subject for d in bound)))


def far_function(usage: Usage, needs: Needs) -> Reason:
    names = [name for request in needs.functions for name in request.functions]
    cell_of = usage.inventory.devices.cell_of
    for request in needs.functions:
        if request.guest_cell is not None:
            cells = [
                cell for device in givers(usage, request.functions) if (cell := cell_of[device]) is not None
            ]
            attractive = dict.fromkeys(cells, f"the device for {', '.join(request.functions)}")
            kinds = [kind for kind in needs.kinds if request.guest_cell in kind.members]
            if (miss := _nearest_miss(usage, kinds, attractive, codes.FUNCTION_NOT_LOCAL)) is not None:
                return miss
    return Reason(codes.FUNCTION_NOT_LOCAL, names)


def _in_words(usage: Usage, demand: Demand, devices: int) -> str:
    plural = "s" if demand.amount > 1 and devices.bit_count() > 1 else ""
    if demand.request.source is not DeviceSource.PORT:
        return f"the device{plural} for {demand.subject}"
    kind = usage.inventory.devices.devices[devices.bit_length() - 1].type
    return f"the {'vDPA device' if kind is DeviceType.VDPA else kind.removeprefix('type-')}{plural}"


def _split_l3(usage: Usage, needs: Needs, edges: tuple[int, ...]) -> Reason | None:
    policy = needs.guest.thread_policy
    misses = [
        Reason(
            codes.L3_SPLIT,
            needed=l3_span(counts.layout, counts.layout.dedicated, kind.pins, policy),
            found=l3_span(counts.layout, counts.free, kind.pins, policy),
            cell=counts.layout.id,
        )
        for kind in needs.kinds
        for index, counts in enumerate(usage.cells)
        if edges[kind.members[0]] >> index & 1 and not keeps_l3(counts, kind.pins, policy)
    ]
    return min(misses, key=lambda reason: reason.found - reason.needed, default=None)
