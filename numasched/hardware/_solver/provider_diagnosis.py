"""Whether a host's providers can serve a guest and, if they cannot, why."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import attrs

from numasched.hardware._demand import GuestDemand
from numasched.hardware._resources import providers, request_groups
from numasched.hardware._resources.providers import Node
from numasched.hardware._resources.request_groups import Part, ProviderDemand
from numasched.hardware._resources.totals import INSUFFICIENT_RESOURCE
from numasched.hardware._solver.constraints import any_assignment
from numasched.hardware._solver.matching import Matching
from numasched.hardware._solver.problem import SEARCH_LIMIT, Budget, BudgetSpent, allowed_cells, problem_of
from numasched.hardware._usage import Usage
from numasched.model import Reason
from numasched.model._internal import MAX_GUEST_DEVICES, Locality, bits_of


def lacking_provider(usage: Usage, wanted: ProviderDemand, limit: int) -> Reason | None:
    """Return a refusal if the providers cannot serve the guest, wherever its cells and devices are."""
    for reason in _shortages(usage, wanted):
        return reason
    try:
        if _can_serve(usage, wanted, Budget(limit)):
            return None
        if wanted.isolated and _can_serve(usage, wanted._replace(isolated=False), Budget(limit)):
            return Reason(request_groups.GROUPS_NOT_ISOLATED)
    except BudgetSpent:
        return Reason(SEARCH_LIMIT, limit)
    return Reason(request_groups.PROVIDER_CONFLICT)


def _can_serve(usage: Usage, wanted: ProviderDemand, budget: Budget) -> bool:
    return any(request_groups.arrangements(usage, wanted, budget.spend))


def _shortages(usage: Usage, wanted: ProviderDemand) -> Iterator[Reason]:
    """Yield the refusals that counting finds. These spare the search from trying every arrangement."""
    inventory = usage.inventory
    tree = inventory.providers
    suitable = {
        part: [node for node in tree.nodes if request_groups.suits(inventory, wanted, part, node)]
        for part in wanted.parts
    }
    for part, count in Counter(wanted.parts).items():
        yield from _shortage_among(usage, part, suitable[part], count, part.required if part.numbered else ())
        # One of the providers of the unnumbered group must have each trait that the host lacks.
        for trait in () if part.numbered else sorted(part.required - inventory.traits):
            reasons = [
                next(
                    _shortage_among(
                        usage, other, [node for node in nodes if trait in node.traits], 1, [trait]
                    ),
                    None,
                )
                for other, nodes in suitable.items()
                if not other.numbered and other.resources and other.resources[0][0] in tree.classes
            ]
            if None not in reasons:
                found = [reason for reason in reasons if reason is not None]
                yield min(found, key=_is_about_traits, default=_wrong_traits(part, [trait]))
    for name, total in wanted.totals:
        if name in tree.classes:
            free = sum([max(providers.room(usage, node, name), 0) for node in tree.nodes])
            if free < total:
                yield Reason(INSUFFICIENT_RESOURCE, total, free, name)
    if wanted.isolated:
        able = [
            bits_of(
                i
                for i, node in enumerate(tree.nodes)
                if node in suitable[part] and _parts_with_room(usage, part, node)
            )
            for part in wanted.parts
            if part.numbered
        ]
        if not Matching(able).add_all():
            yield Reason(request_groups.GROUPS_NOT_ISOLATED)


def _is_about_traits(reason: Reason) -> bool:
    return reason.code == request_groups.PROVIDER_TRAITS


def _parts_with_room(usage: Usage, part: Part, node: Node) -> int:
    """Return how many such parts the provider has room for."""
    counts = [
        providers.room(usage, node, name) // amount if providers.in_units(node, name, amount) else 0
        for name, amount in part.resources
        if name in usage.inventory.providers.classes
    ]
    return max(min(counts, default=MAX_GUEST_DEVICES), 0)


def _shortage_among(
    usage: Usage, part: Part, nodes: Sequence[Node], count: int, traits: Sequence[str] | frozenset[str]
) -> Iterator[Reason]:
    """Yield a refusal if these providers have too little for ``count`` such parts."""
    if sum([_parts_with_room(usage, part, node) for node in nodes]) >= count:
        return
    for name, amount in part.resources:
        if name not in usage.inventory.providers.classes:
            continue
        nodes = [node for node in nodes if node.inventories or name in usage.inventory.totals]
        if not nodes:
            break
        whole = [node for node in nodes if providers.in_units(node, name, amount)]
        if not whole:
            yield Reason(request_groups.PROVIDER_UNITS, amount, subject=name)
        rooms = [max(providers.room(usage, node, name), 0) for node in whole]
        usable = max(rooms, default=0) if count == 1 else sum([left - left % amount for left in rooms])
        if usable < amount * count:
            subject = f"{name} with {', '.join(sorted(traits))}" if traits else name
            yield Reason(INSUFFICIENT_RESOURCE, amount * count, usable, subject)
    yield Reason(request_groups.PROVIDER_CONFLICT) if nodes else _wrong_traits(part, traits)


def _wrong_traits(part: Part, required: Sequence[str] | frozenset[str]) -> Reason:
    traits = [*sorted(required), *[f"not {trait}" for trait in sorted(part.forbidden)]]
    subject = " and ".join([name for name, _ in part.resources]) or "the guest's resources"
    if not traits:  # no provider has all the classes, or none has the guest's mdev type
        return Reason(request_groups.NO_SUITABLE_PROVIDER, subject=subject)
    return Reason(request_groups.PROVIDER_TRAITS, tuple(traits), subject=subject)


def depends_on_cells(wanted: ProviderDemand) -> bool:
    """Return whether the choice of providers can restrict the guest's cells or devices."""
    return any(part.policy is not None or part.slot is not None for part in wanted.parts)


def far_provider(usage: Usage, demand: GuestDemand, limit: int) -> Reason | None:
    """Return a refusal if the guest's providers fit, and its cells and devices do, but not together."""

    def fits(own: GuestDemand, with_providers: bool = True) -> bool:
        locality = own.guest.locality
        problem = problem_of(usage, own, allowed_cells(usage, own, locality.l3))
        found = any_assignment(usage, own, problem, locality, limit, MAX_GUEST_DEVICES, with_providers)
        return found is not None

    try:
        if fits(demand) or not fits(demand, with_providers=False):
            return None
        ports = tuple([request for request in demand.guest.devices if request.guest_cell is None])
        anywhere = attrs.evolve(
            demand.guest, cells=(), devices=ports, functions=(), slices=(), locality=Locality()
        )
        near_enough = fits(GuestDemand(anywhere))
    except BudgetSpent:
        return Reason(SEARCH_LIMIT, limit)
    return Reason(request_groups.PROVIDER_NOT_LOCAL if near_enough else request_groups.PROVIDER_LACKS_DEVICE)


def provider_refusal(usage: Usage, demand: GuestDemand, limit: int) -> Reason | None:
    """Return why the guest does not fit, if the host's providers are the cause."""
    if not providers.uses_providers(usage.inventory.providers, demand.guest):
        return None
    reason = lacking_provider(usage, demand.providers, limit)
    if reason is None and depends_on_cells(demand.providers):
        return far_provider(usage, demand, limit)
    return reason
