"""Why a guest does not fit on a host: the first rule that cannot be met, and how near the host came."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator, Sequence

import attrs

from numasched.hardware._demand import CellKind, GuestDemand
from numasched.hardware._resources.base import CELL_HAS, Requirement
from numasched.hardware._resources.cpus import (
    CELL_DEDICATED_CPUS,
    CELL_SHARED_CPUS,
    CELL_SIBLING_THREADS,
    CELL_WHOLE_CORES,
    L3_SPLIT,
    keeps_l3,
    l3_span,
)
from numasched.hardware._resources.devices import (
    DEVICE_CONFLICT,
    DEVICE_NOT_LOCAL,
    NO_FREE_DEVICE,
    DeviceDemand,
)
from numasched.hardware._resources.functions import FUNCTION_NOT_LOCAL, FUNCTION_UNAVAILABLE, devices_for
from numasched.hardware._resources.memory import (
    CELL_LACKS_MEMORY,
    CELL_PAGES,
    PARTIAL_PAGE,
    leaves_partial_page,
    pages_in_words,
)
from numasched.hardware._resources.networks import NETWORK_NOT_LOCAL
from numasched.hardware._resources.request_groups import PROVIDER_NOT_LOCAL
from numasched.hardware._resources.slices import SLICE_CONFLICT, SLICE_NOT_LOCAL, lacking_slice, rooms, untied
from numasched.hardware._solver.constraints import any_assignment
from numasched.hardware._solver.device_matcher import DeviceMatcher
from numasched.hardware._solver.locality import (
    NO_COMMON_SWITCH,
    NOT_LINKED,
    NOT_PAIRED,
    SHARED_PF,
    max_pairs,
    port_slots,
    slots_by_requester,
)
from numasched.hardware._solver.matching import Matching
from numasched.hardware._solver.problem import (
    Budget,
    BudgetSpent,
    Problem,
    allowed_cells,
    problem_of,
    usable_cells,
)
from numasched.hardware._solver.search import CellSearch
from numasched.hardware._usage import CellCounts, Usage
from numasched.model import Code, DeviceType, Guest, Reason
from numasched.model._internal import (
    MAX_GUEST_DEVICES,
    DeviceSource,
    Locality,
    PciePolicy,
    bits_of,
    positions,
)

TOO_FEW_CELLS = Code("too-few-cells", "fewer than {needed} NUMA cells", "{found} NUMA cells, {needed} needed")
CELL_CONFLICT = Code(
    "cell-conflict",
    "the guest's cells compete for the same host cells",
    "only {found} of the guest's {needed} cells can each have a host cell of their own",
)

#: The refusals that depend on which cell has what is free, and not only on how much the host has.
CELL_REFUSALS = frozenset(
    {
        CELL_CONFLICT,
        CELL_DEDICATED_CPUS,
        CELL_LACKS_MEMORY,
        CELL_PAGES,
        CELL_SHARED_CPUS,
        CELL_SIBLING_THREADS,
        CELL_WHOLE_CORES,
        DEVICE_NOT_LOCAL,
        FUNCTION_NOT_LOCAL,
        NETWORK_NOT_LOCAL,
        SLICE_NOT_LOCAL,
        PROVIDER_NOT_LOCAL,
    }
)


def why_not(usage: Usage, demand: GuestDemand, limit: int) -> Reason:
    """Return the reason for a guest that is known not to fit, by adding rules until the search fails."""
    return next(reason for reason in _reasons(usage, demand, limit) if reason is not None)


def _reasons(usage: Usage, demand: GuestDemand, limit: int) -> Iterator[Reason | None]:
    yield lacking_device(usage, demand)
    yield lacking_cell(usage, demand)
    if devices_conflict(usage, demand, limit):
        yield Reason(DEVICE_CONFLICT)
    guest, rules = demand.guest, demand.guest.locality
    allowed = allowed_cells(usage, demand, l3=False)
    problem = problem_of(usage, demand, allowed)

    def fails(part: Guest, locality: Locality) -> bool:
        if part == guest and locality == rules:
            return True
        own = demand if part is guest else GuestDemand(part)
        asked = problem_of(usage, own, allowed_cells(usage, own, locality.l3))
        try:
            return any_assignment(usage, own, asked, locality, limit, changes=MAX_GUEST_DEVICES) is None
        except BudgetSpent:  # this part may not be the cause, so go on to a larger one
            return False

    search = CellSearch(usage, demand, [], Budget(limit), rules.distinct_pfs)
    explain: dict[Code, Callable[[], Reason | None]] = {
        NETWORK_NOT_LOCAL: lambda: far_network(usage, demand),
        DEVICE_NOT_LOCAL: lambda: far_device(usage, demand),
        FUNCTION_NOT_LOCAL: lambda: _far_function(usage, demand),
        SLICE_CONFLICT: lambda: Reason(SLICE_CONFLICT, [request.name for request in demand.slices]),
        SLICE_NOT_LOCAL: lambda: _far_slice(usage, demand),
        L3_SPLIT: lambda: _split_l3(usage, demand, allowed),
        SHARED_PF: lambda: _shared_pf(search, problem),
        NOT_LINKED: lambda: _not_linked(search, problem, fails),
        NOT_PAIRED: lambda: _not_paired(search, problem),
        NO_COMMON_SWITCH: lambda: _no_common_switch(search, problem),
    }
    for code, part, locality in rules_in_turn(guest):
        if fails(part, locality):
            yield explain[code]()
    yield far_device(usage, demand)


def rules_in_turn(guest: Guest) -> Iterator[tuple[Code, Guest, Locality]]:
    """Yield ever larger parts of the guest and its ``locality:`` keys, each with the code for its failure."""
    rules = guest.locality
    yield NETWORK_NOT_LOCAL, attrs.evolve(guest, devices=(), functions=(), slices=()), Locality()
    if guest.devices:
        yield DEVICE_NOT_LOCAL, attrs.evolve(guest, functions=(), slices=()), Locality()
    if guest.functions:
        yield FUNCTION_NOT_LOCAL, attrs.evolve(guest, slices=()), Locality()
    if guest.slices:
        alone = attrs.evolve(guest, cells=(), devices=(), functions=(), slices=untied(guest.slices))
        yield SLICE_CONFLICT, alone, Locality()
        yield SLICE_NOT_LOCAL, guest, Locality()
    if rules.l3:
        yield L3_SPLIT, guest, Locality(l3=True)
    if rules.distinct_pfs:
        yield SHARED_PF, guest, attrs.evolve(rules, links=False, pcie=None)
    if rules.links:
        yield NOT_LINKED, guest, attrs.evolve(rules, pcie=None)
    if rules.pcie:
        yield NOT_PAIRED if rules.pcie is PciePolicy.PAIRED else NO_COMMON_SWITCH, guest, rules


def devices_conflict(usage: Usage, demand: GuestDemand, limit: int) -> bool:
    """Return whether the guest is known not to get all of its devices, even from any cells."""
    try:
        return DeviceMatcher(usage, False, Budget(limit)).match(problem_of(usage, demand, ()).options) is None
    except BudgetSpent:
        return False


def lacking_device(usage: Usage, demand: GuestDemand) -> Reason | None:
    """Return a refusal for a device, function or slice that no cell could serve, even if it came alone."""
    for wanted in demand.devices:
        free = _free_for(usage, wanted).bit_count()
        if free < wanted.amount:
            return _with_singulars(Reason(NO_FREE_DEVICE, wanted.amount, free, wanted.subject))
    for request in demand.functions:
        if not devices_for(usage, request.functions):
            alone = [name for name in dict.fromkeys(request.functions) if devices_for(usage, [name])]
            return Reason(FUNCTION_UNAVAILABLE, list(request.functions), alone)
    return lacking_slice(usage, demand.slice_counts)


def _free_for(usage: Usage, wanted: DeviceDemand) -> int:
    return usage.inventory.devices.accepted_by(wanted.request) & usage.free_devices


def lacking_cell(usage: Usage, demand: GuestDemand) -> Reason | None:
    """Return a refusal if too few host cells meet the requirements of the guest's cells."""
    count = len(demand.guest.cells)
    if len(usage.cells) < count:
        return _with_singulars(Reason(TOO_FEW_CELLS, count, len(usage.cells)))
    for kind in demand.cell_kinds:
        cells = list(usage.cells)
        for position, requirement in enumerate(kind.requirements):
            passing = [counts for counts in cells if requirement.measure(counts) >= requirement.amount]
            if len(passing) < len(kind.members):
                short = [counts for counts in cells if requirement.measure(counts) < requirement.amount]
                return _shortage(
                    _code_for(kind, position, len(passing)), requirement, max(short, key=requirement.measure)
                )
            cells = passing
    matched = Matching(allowed_cells(usage, demand, l3=False)).add_most()
    return Reason(CELL_CONFLICT, count, matched) if matched < count else None


def _code_for(kind: CellKind, position: int, passing: int) -> Code:
    """Return a requirement's code, reworded for several equal guest cells or earlier requirements."""
    code, count = kind.requirements[position].code, len(kind.members)
    cell = "suitable cell" if position else "cell"
    if count == 1:
        return Code(code, f"no {cell} has {{needed}} {{subject}}", code.detail)
    summary = f"fewer than {count} {cell}s have {{needed}} {{subject}}"
    return Code(code, summary, f"room for {passing} of {count} equal guest cells: {code.detail}")


def shortage_on(counts: CellCounts, requirement: Requirement) -> Reason:
    """Return the refusal for a guest cell that can only be on this host cell."""
    code = requirement.code
    return _shortage(Code(code, "its cell does not have {needed} {subject}", CELL_HAS), requirement, counts)


def _shortage(code: Code, requirement: Requirement, counts: CellCounts, despite: str | None = None) -> Reason:
    size = requirement.page_size
    if size is not None and leaves_partial_page(counts.layout, size, requirement.amount):
        return Reason(PARTIAL_PAGE, requirement.amount, 0, pages_in_words(size), counts.layout.id)
    found = max(requirement.measure(counts), 0)
    return _with_singulars(
        Reason(code, requirement.amount, found, requirement.unit, counts.layout.id, despite)
    )


def _nearest_miss(
    usage: Usage, kinds: list[CellKind], near_cells: dict[int, str], code: Code
) -> Reason | None:
    """Return the smallest shortage among the cells that are near something that the guest needs.

    ``near_cells`` gives, for each such cell, the words for what it is near.
    """
    misses = []
    for index, despite in near_cells.items():
        counts = usage.cells[index]
        failed = [
            next((t for t in kind.requirements if t.measure(counts) < t.amount), None) for kind in kinds
        ]
        if None not in failed:
            with_detail = Code(code, code.summary, CELL_HAS)
            misses += [
                _shortage(with_detail, requirement, counts, despite) for requirement in failed if requirement
            ]
    return max(misses, key=lambda reason: reason.found / max(reason.needed, 1), default=None)


def far_network(usage: Usage, demand: GuestDemand) -> Reason:
    """Return the reason for a guest that has no room on the cells of its networks."""
    declared = usage.inventory.topology.networks
    names = {network: network or "the tunnels" for network in demand.networks if network in declared}
    usable = usable_cells(allowed_cells(usage, demand, l3=False))
    for network, name in names.items():
        if not declared[network] & usable:
            near_cells = dict.fromkeys(positions(declared[network]), name)
            miss = _nearest_miss(usage, list(demand.cell_kinds), near_cells, NETWORK_NOT_LOCAL)
            if miss is not None:
                return miss
    return Reason(NETWORK_NOT_LOCAL, subject=" and ".join(names.values()))


def far_device(usage: Usage, demand: GuestDemand) -> Reason:
    """Return the reason for a guest that has no room on the cells near its devices."""
    table = usage.inventory.devices
    bound = demand.local_devices
    for wanted in bound:
        tied_to, free = wanted.request.guest_cell, _free_for(usage, wanted)
        alone = tied_to is not None or len(demand.guest.cells) == 1
        near_cells = {
            cell: _devices_in_words(usage, wanted, free & members)
            for cell, members in enumerate(table.on_cell)
            if (free & members).bit_count() >= (wanted.amount if alone else 1)
        }
        kinds = [kind for kind in demand.cell_kinds if tied_to is None or tied_to in kind.members]
        miss = _nearest_miss(usage, kinds, near_cells, DEVICE_NOT_LOCAL)
        if miss is not None:
            return miss
    return Reason(DEVICE_NOT_LOCAL, subject=" and ".join(dict.fromkeys(d.subject for d in bound)))


def _far_function(usage: Usage, demand: GuestDemand) -> Reason:
    names = [name for request in demand.functions for name in request.functions]
    cell_of = usage.inventory.devices.cell_of
    for request in demand.functions:
        if request.guest_cell is not None:
            cells = [
                cell
                for device in devices_for(usage, request.functions)
                if (cell := cell_of[device]) is not None
            ]
            near_cells = dict.fromkeys(cells, f"the device for {', '.join(request.functions)}")
            kinds = [kind for kind in demand.cell_kinds if request.guest_cell in kind.members]
            if (miss := _nearest_miss(usage, kinds, near_cells, FUNCTION_NOT_LOCAL)) is not None:
                return miss
    return Reason(FUNCTION_NOT_LOCAL, names)


def _far_slice(usage: Usage, demand: GuestDemand) -> Reason:
    cell_of = usage.inventory.devices.cell_of
    for request in demand.slices:
        if request.guest_cell is not None:
            cells = [cell for device in rooms(usage, request) if (cell := cell_of[device]) is not None]
            kinds = [kind for kind in demand.cell_kinds if request.guest_cell in kind.members]
            near_cells = dict.fromkeys(cells, f"room for {request.name}")
            if (miss := _nearest_miss(usage, kinds, near_cells, SLICE_NOT_LOCAL)) is not None:
                return miss
    return Reason(SLICE_NOT_LOCAL, [request.name for request in demand.slices])


def _devices_in_words(usage: Usage, wanted: DeviceDemand, devices: int) -> str:
    plural = "s" if wanted.amount > 1 and devices.bit_count() > 1 else ""
    if wanted.request.source is not DeviceSource.PORT:
        return f"the device{plural} for {wanted.subject}"
    kind = usage.inventory.devices.devices[devices.bit_length() - 1].type
    return f"the {'vDPA device' if kind is DeviceType.VDPA else kind.removeprefix('type-')}{plural}"


def _split_l3(usage: Usage, demand: GuestDemand, allowed: tuple[int, ...]) -> Reason | None:
    policy = demand.guest.thread_policy
    misses = [
        Reason(
            L3_SPLIT,
            needed=l3_span(counts.layout, counts.layout.dedicated, kind.pins, policy),
            found=l3_span(counts.layout, counts.free, kind.pins, policy),
            cell=counts.layout.id,
        )
        for kind in demand.cell_kinds
        for index, counts in enumerate(usage.cells)
        if allowed[kind.members[0]] >> index & 1 and not keeps_l3(counts, kind.pins, policy)
    ]
    return min(misses, key=lambda reason: reason.found - reason.needed, default=None)


def _shared_pf(search: CellSearch, problem: Problem) -> Reason:
    vfs = [option for option in problem.options if not option & ~search.table.virtual]
    detail = "{found} physical ports have a free VF for the guest, {needed} needed"
    return _counted(SHARED_PF, detail, len(vfs), _max_within(search, vfs, [-1]))


def _not_linked(search: CellSearch, problem: Problem, fails: Callable[[Guest, Locality], bool]) -> Reason:
    """Name the alias or profile that cannot be linked, or all of them if each could be on its own."""
    guest, alone = search.demand.guest, {}
    detail = "the best link group has {found} free devices for {subject}, {needed} needed"
    for members in slots_by_requester(search.demand.device_slots):
        found = _max_within(search, [problem.options[slot] for slot in members], search.table.link_groups)
        first = search.demand.device_slots[members[0]]
        subject = f"{first.source} {first.requester}"
        if len(members) > max(found, 1):
            return _counted(NOT_LINKED, detail, len(members), found, subject)
        if len(members) > 1:
            own = [d for d in guest.devices if (d.source, d.requester) == (first.source, first.requester)]
            alone[subject] = attrs.evolve(guest, devices=tuple(own), functions=(), slices=())
    at_fault = [name for name, part in alone.items() if len(alone) > 1 and fails(part, Locality(links=True))]
    return Reason(NOT_LINKED, subject=" and ".join(at_fault or alone))


def _no_common_switch(search: CellSearch, problem: Problem) -> Reason:
    switches = search.table.switches
    shares = [bits_of(devices_for(search.usage, request.functions)) for request in search.demand.functions]
    shares += [bits_of(rooms(search.usage, request)) for request in search.demand.slices]
    served = [
        _max_within(search, problem.options, [switch]) + sum([bool(own & switch) for own in shares])
        for switch in switches
    ]
    detail = "the best PCIe switch has {found} of the guest's {needed} devices"
    return _counted(NO_COMMON_SWITCH, detail, len(problem.options) + len(shares), max(served, default=0))


def _not_paired(search: CellSearch, problem: Problem) -> Reason:
    detail = "at most {found} of {needed} ports can each share a PCIe switch with a device of its own"
    return _counted(
        NOT_PAIRED, detail, len(port_slots(search.demand.device_slots)), max_pairs(search, problem)
    )


def _max_within(search: CellSearch, options: Sequence[int], groups: Sequence[int]) -> int:
    """Return how many of these slots the best of the groups of devices can fill."""
    shortfalls = [search.matcher.shortfall([option & group for option in options]) for group in groups]
    return len(options) - min(shortfalls, default=len(options))


def _counted(code: Code, detail: str, needed: int, found: int, subject: str | None = None) -> Reason:
    """Return a ``locality:`` refusal. It has no numbers if the host has enough, but on the wrong cells."""
    if found >= needed:
        return Reason(code)
    return _with_singulars(Reason(Code(code, code.summary, detail), needed, found, subject))


_COUNTED_NOUN = re.compile(
    r"(\{(?:needed|found)\}) ((?:\w+ ){0,2}?(?:v?CPU|cell|core|device|port|thread))s\b"
)


def _with_singulars(reason: Reason) -> Reason:
    """Return the reason with singular nouns after the number 1. That includes a ``subject``."""
    fields = tuple([f"{{{name}}}" for name in ("needed", "found") if getattr(reason, name) == 1])
    code = reason.code
    if not fields or not isinstance(code, Code):
        return reason
    summary, detail = [_in_singular(text, fields, reason.subject) for text in (code.summary, code.detail)]
    return attrs.evolve(reason, code=Code(code, summary, detail))


@functools.lru_cache(maxsize=256)
def _in_singular(template: str, fields: tuple[str, ...], subject: str | None) -> str:
    for field in fields:
        template = template.replace(f"{field} {{subject}}", f"{field} {subject}")
    template = _COUNTED_NOUN.sub(lambda match: match[0][:-1] if match[1] in fields else match[0], template)
    template = re.sub(r"\b(thread that|port) have\b", r"\1 has", template)
    return template.replace("fewer than {needed} ", "no ") if "{needed}" in fields else template
