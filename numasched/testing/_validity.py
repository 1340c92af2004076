"""The public checks of allocations, moves, preemptions, scopes and slots against the rules."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import product

import attrs

from numasched.conf import load_config
from numasched.conf._internal import ConfigSource
from numasched.formats._internal import read_allocation, read_host, read_request_shape
from numasched.model import Allocation, DeviceProfile, Fleet, Host, Operation, Request
from numasched.scheduler import Selection
from numasched.specs import guest_of
from numasched.testing._rules.case import BrokenRule, Case, Violations
from numasched.testing._rules.cells import layout_violations, memory_violations, network_violations
from numasched.testing._rules.cpus import floating_violations, pin_violations
from numasched.testing._rules.devices import device_violations
from numasched.testing._rules.groups import scope_violations
from numasched.testing._rules.guest_layout import guest_layout_violations
from numasched.testing._rules.in_place import resize_endings, without_ends
from numasched.testing._rules.moves import End, move_violations
from numasched.testing._rules.preemption import endings, victim_violations, without
from numasched.testing._rules.providers import provider_violations
from numasched.testing._rules.reservations import handover_violations
from numasched.testing._rules.totals import host_violations, resource_violations


def assert_valid_allocation(
    host: Host,
    request: Request,
    allocation: Allocation,
    conf: ConfigSource = None,
    device_profiles: Iterable[DeviceProfile] = (),
    *,
    fleet: Fleet | None = None,
) -> None:
    """Raise `AssertionError`, listing each violated rule, unless the allocation is valid on ``host``.

    ``host`` is the host before the claim. If it already holds this allocation, only its other allocations
    count, and the old size of a resize in place does not, nor do its victims. Beside a claim that waits
    for victims or another guest's resize in place, it must be valid however that ends.
    Preferences are not checked, nor is whether the host is enabled and up. The check shares no code
    with the fit in `numasched.hardware`. ``fleet`` gives the shared providers, and what other hosts hold.
    """
    __tracebackhide__ = True
    host = read_host(host)
    if not isinstance(allocation, Allocation | Mapping):
        raise AssertionError(f"there is no allocation on {host.name}: {allocation}")
    allocation = read_allocation(allocation) if isinstance(allocation, Mapping) else allocation
    replaced = [allocation.instance] if allocation.request and allocation.request.in_place else []
    others = [other for other in host.allocations if other != allocation and other.instance not in replaced]
    host, request = attrs.evolve(host, allocations=others), read_request_shape(request)
    # Claims on other hosts matter only for what they hold of shared providers.
    elsewhere = [other for other in fleet.hosts if other.name != host.name] if fleet else []
    sharing = [held for other in elsewhere for held in other.allocations if held.providers]
    for gone, ended in product(endings(allocation, others + sharing), resize_endings(others + sharing)):
        rest = fleet and attrs.evolve(
            fleet, hosts=tuple([without(without_ends(other, ended), gone) for other in fleet.hosts])
        )
        case = case_of(
            read_host(without(without_ends(host, ended), gone)), request, conf, device_profiles, rest
        )
        headline = f"the allocation of {allocation.instance} on {host.name} is not valid"
        _assert_none(allocation_violations(case, allocation), headline)


def assert_valid_preemption(
    fleet: Fleet, request: Request, selection: Selection, conf: ConfigSource = None
) -> None:
    """Raise `AssertionError` unless the request may end the selection's victims, and fits once they are gone.

    ``fleet`` is the fleet before the claim. Whether other victims would have been better is not checked.
    """
    __tracebackhide__ = True
    request = read_request_shape(request)
    headline = f"the victims of {selection.instance} are not valid"
    _assert_none(victim_violations(fleet, request, selection.victims), headline)
    host = fleet.host(selection.host)
    assert_valid_allocation(host, request, selection.allocation, conf, fleet.device_profiles, fleet=fleet)


def assert_valid_move(
    source: Host,
    held: Allocation,
    destination: Host,
    moved: Allocation,
    operation: Operation | str,
    conf: ConfigSource = None,
) -> None:
    """Raise `AssertionError`, listing each violated rule by its code, unless the move is allowed.

    The guest has ``held`` on ``source``, and gets ``moved`` on ``destination``. Rules that ``conf``
    switches off do not count. Whether ``moved`` fits is for `assert_valid_allocation` to judge.
    """
    __tracebackhide__ = True
    conf = load_config(conf)
    ignored = set(conf.numasched.disabled_move_rules)
    if conf.workarounds.skip_hypervisor_version_check_on_lm:
        ignored.add("older-hypervisor")
    source, destination = read_host(source), read_host(destination)
    held, moved = (read_allocation(end) if isinstance(end, Mapping) else end for end in (held, moved))
    violations = move_violations(End(source, held), End(destination, moved), Operation(operation))
    headline = f"the move of {held.instance} from {source.name} to {destination.name} is not valid"
    _assert_none([broken for broken in violations if broken.rule not in ignored], headline)


def assert_valid_scopes(fleet: Fleet) -> None:
    """Raise `AssertionError`, listing each violated rule, unless every server group keeps its hard scopes."""
    __tracebackhide__ = True
    _assert_none(scope_violations(fleet), "a server group breaks its scopes")


def assert_valid_handover(slot: Allocation, guest: Allocation) -> None:
    """Raise `AssertionError`, listing each violated rule, unless the guest has exactly this unused slot."""
    __tracebackhide__ = True
    _assert_none(handover_violations(slot, guest), f"{guest.instance} does not have the slot {slot.instance}")


def _assert_none(violations: Iterable[BrokenRule], headline: str) -> None:
    __tracebackhide__ = True
    if lines := [f"{rule}: {details}" for rule, details in violations]:
        raise AssertionError("\n  ".join([headline, *lines]))


def case_of(
    host: Host,
    request: Request,
    conf: ConfigSource,
    device_profiles: Iterable[DeviceProfile],
    fleet: Fleet | None = None,
) -> Case:
    conf = load_config(conf)
    return Case(host, guest_of(request, conf, tuple(device_profiles)), conf, fleet)


def allocation_violations(case: Case, allocation: Allocation) -> Violations:
    if case.by_providers or allocation.providers:
        yield from provider_violations(case, allocation)
    else:
        yield from resource_violations(case, allocation.resources)
    yield from host_violations(case)
    if violations := list(layout_violations(case, allocation.cells)):
        yield from violations  # the other rules need the right cells
        return
    host_cell_of = {cell.guest_cell: cell.host_cell for cell in allocation.cells}
    yield from network_violations(case, set(host_cell_of.values()))
    guest_cells = {cell.id: cell for cell in case.guest.cells}
    for given in allocation.cells:
        asked, cell = guest_cells[given.guest_cell], case.cells[given.host_cell]
        for rule, details in (
            *pin_violations(case, asked, cell, given.pins, given.reserved_cpus),
            *floating_violations(case, asked, cell),
            *memory_violations(case, asked, cell, given.page_size_kb),
        ):
            yield BrokenRule(rule, f"{details} (guest cell {asked.id} on host cell {cell.id})")
    yield from device_violations(case, host_cell_of, allocation.devices)
    yield from guest_layout_violations(case, allocation)
