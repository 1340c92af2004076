"""Which provider serves which of a guest's request groups, by Placement's rules.

The request is cut into *parts*, and one provider serves each part whole. ``picks`` has the index of each
part's provider in `HostProviders.nodes`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from numasched.hardware._resources.providers import (
    HOST,
    HOST_NODE,
    HostProviders,
    Node,
    in_units,
    is_near,
    room,
    traits_of,
)
from numasched.model import (
    AllocatedProvider,
    Code,
    Guest,
    NumaPolicy,
)
from numasched.model._internal import (
    EMPTY,
    HOST_ONLY_CLASSES,
    DeviceRequest,
    DeviceSource,
    FrozenDict,
    RequestGroup,
)

if TYPE_CHECKING:
    from numasched.hardware._usage import Inventory, Usage

PROVIDER_TRAITS = Code("provider-traits", "no provider of {subject} has the right traits ({needed})")
NO_SUITABLE_PROVIDER = Code("no-suitable-provider", "no single provider can give this guest {subject}")
PROVIDER_UNITS = Code("provider-units", "no provider gives out {subject} in an amount of {needed}")
PROVIDER_CONFLICT = Code(
    "provider-conflict", "the providers have room for each request group, but not for all of them together"
)
GROUPS_NOT_ISOLATED = Code(
    "groups-not-isolated", "too few providers to give each request group its own, as group_policy asks"
)
PROVIDER_LACKS_DEVICE = Code(
    "provider-lacks-device", "the providers with room for the ports have too few free devices for them"
)
PROVIDER_NOT_LOCAL = Code("provider-not-local", "no room on the cells that are near the providers with room")


class Part(NamedTuple):
    """A request group, or one class of the unnumbered group. Equal parts are interchangeable."""

    resources: tuple[tuple[str, int], ...]
    required: frozenset[str]
    forbidden: frozenset[str]
    numbered: bool
    on_host: bool  # whether only the host can serve it
    policy: NumaPolicy | None  # required, socket or None
    subtree: int | None = None  # equal for the parts of one same_subtree
    slot: int | None = None  # the device slot of its port
    provider: str | None = None  # the one that serves a running guest's part, and must go on doing so


class ProviderDemand(NamedTuple):
    """What a guest asks of providers, whatever its ports are called.

    The unnumbered parts come first. The last of them stands for the host, and has the group's required
    traits, which any provider of an unnumbered part may supply.
    """

    parts: tuple[Part, ...]
    isolated: bool
    mdev_types: frozenset[str]
    totals: tuple[tuple[str, int], ...]
    #: The providers that serve a running guest's isolated groups already. The host has the empty name.
    taken: frozenset[str] = frozenset()


def demand(guest: Guest, slots: Sequence[DeviceRequest]) -> ProviderDemand:
    unnumbered, *groups = guest.groups or [
        RequestGroup(
            requester=None, required_traits=guest.required_traits, forbidden_traits=guest.forbidden_traits
        )
    ]
    totals = {name: amount for name, amount in guest.resources.items() if name not in HOST_ONLY_CLASSES}
    rest = Counter(totals)
    slot_of = {slot.requester: index for index, slot in enumerate(slots) if slot.source is DeviceSource.PORT}
    subtrees: dict[str | None, int] = {}
    numbered = []
    for group in groups:
        resources = {name: amount for name, amount in group.resources.items() if name in totals}
        rest -= Counter(resources)
        numbered.append(
            Part(
                resources=tuple(resources.items()),
                required=group.required_traits,
                forbidden=group.forbidden_traits,
                numbered=True,
                on_host=len(resources) < len(group.resources),
                policy=_strict_policy(guest, group.policy),
                subtree=subtrees.setdefault(group.requester, len(subtrees)) if group.same_subtree else None,
                slot=slot_of.get(group.requester or "") if group.of_port else None,
            )
        )
    forbidden, policy = unnumbered.forbidden_traits, _strict_policy(guest, None)
    parts = [Part((entry,), frozenset(), forbidden, False, False, policy) for entry in rest.items()]
    parts.append(Part((), unnumbered.required_traits, forbidden, False, True, None))
    return ProviderDemand((*parts, *numbered), guest.isolates_groups, guest.mdev_types, tuple(totals.items()))


def _strict_policy(guest: Guest, own: NumaPolicy | None) -> NumaPolicy | None:
    """Return the NUMA policy that applies, or None if it only states a preference."""
    policy = own or guest.provider_policy
    return policy if guest.cells and policy in (NumaPolicy.REQUIRED, NumaPolicy.SOCKET) else None


def rooms(usage: Usage, wanted: ProviderDemand) -> tuple[tuple[int, ...], ...]:
    """Return each provider's room for each class, capped at what the guest needs. It is a cache key."""
    tree = usage.inventory.providers
    return tuple(
        [
            tuple([min(room(usage, node, name), total) for node in tree.nodes])
            for name, total in wanted.totals
            if name in tree.classes
        ]
    )


def suits(inventory: Inventory, wanted: ProviderDemand, part: Part, node: Node) -> bool:
    """Return whether the provider has the part's classes and traits, however much of it is in use."""
    if part.provider is not None and part.provider != node.name:
        return False
    if node is not HOST_NODE:
        if part.on_host or not all(name in node.inventories for name, _ in part.resources):
            return False
        if wanted.mdev_types and node.mdev_type and node.mdev_type not in wanted.mdev_types:
            return False
    if part.numbered and node.name in wanted.taken:
        return False
    traits = traits_of(inventory, node)
    return part.forbidden.isdisjoint(traits) and (not part.numbered or part.required <= traits)


def options(usage: Usage, wanted: ProviderDemand, picks: Sequence[int]) -> list[int]:
    """Return the providers that can serve the next part, given those of the earlier parts, best first.

    The best has the least room, which keeps large gaps for large guests. Shared providers come last. Of
    providers that no later part could tell apart, only the first is returned.
    """
    inventory, parts = usage.inventory, wanted.parts
    tree, part = inventory.providers, parts[len(picks)]
    # Swapping the providers of equal parts changes nothing, so try only one of the two orders.
    first = picks[-1] if picks and parts[len(picks) - 1] == part and part.subtree is None else HOST
    found: dict[object, tuple[bool, list[int], int]] = {}
    for index in range(first, HOST + 1 if part.on_host else len(tree.nodes)):
        node = tree.nodes[index]
        if not suits(inventory, wanted, part, node):
            continue
        earlier = [other for other, pick in zip(parts, picks, strict=False) if pick == index]
        left = _left_after(usage, node, part, earlier)
        if left is None or not _keeps_rules(inventory, wanted, [*picks, index]):
            continue
        signature: object = index
        if index != HOST and not earlier and not any(other.subtree is not None for other in parts):
            units = [(node.inventories.get(name), room(usage, node, name)) for name, _ in wanted.totals]
            devices = any(other.slot is not None for other in parts) and node.devices
            signature = (node.traits, node.cell, devices, node.mdev_type, node.shared_use is None, *units)
        found.setdefault(signature, (node.shared_use is not None, left, index))
    return [index for _, _, index in sorted(found.values())]


def arrangements(
    usage: Usage, wanted: ProviderDemand, spend: Callable[[int], None]
) -> Iterator[tuple[int, ...]]:
    """Yield each way to give every part a provider, best first. ``spend`` is told the steps that it takes."""
    stack: list[tuple[int, ...]] = [()]
    while stack:
        picks = stack.pop()
        if len(picks) == len(wanted.parts):
            yield picks
        else:
            spend(len(usage.inventory.providers.nodes))
            stack += [(*picks, index) for index in reversed(options(usage, wanted, picks))]


def _left_after(usage: Usage, node: Node, part: Part, earlier: Sequence[Part]) -> list[int] | None:
    """Return what the provider would have left of the part's classes, or None if it has too little."""
    left = []
    for name, amount in part.resources:
        if name in usage.inventory.providers.classes:
            taken = sum([held for other in earlier for own, held in other.resources if own == name])
            left.append(room(usage, node, name) - taken - amount)
            if left[-1] < 0 or not in_units(node, name, amount):
                return None
    return left


def _keeps_rules(inventory: Inventory, wanted: ProviderDemand, picks: Sequence[int]) -> bool:
    """Check the rules that relate the last pick to the earlier ones."""
    nodes, parts, last = inventory.providers.nodes, wanted.parts, len(picks) - 1
    part = parts[last]
    if not part.numbered:
        return not part.required.difference(*[traits_of(inventory, nodes[pick]) for pick in picks])
    if wanted.isolated and any(parts[n].numbered and picks[n] == picks[last] for n in range(last)):
        return False
    if part.subtree is None or any(later.subtree == part.subtree for later in parts[last + 1 :]):
        return True
    together = [pick for other, pick in zip(parts, picks, strict=False) if other.subtree == part.subtree]
    return any(all(nodes[pick].lineage >> top & 1 for pick in together) for top in together)


def requesters_of(wanted: ProviderDemand, guest: Guest) -> list[str | None]:
    """Return the name of each part's request group, or None for the unnumbered one."""
    numbered = [group.requester for group in guest.groups[1:]]
    return [None] * (len(wanted.parts) - len(numbered)) + numbered


def near_arrangements(
    usage: Usage, wanted: ProviderDemand, cells: int, spend: Callable[[int], None]
) -> Iterator[tuple[int, ...]]:
    """Yield the `arrangements` that a running guest on these host cells may use."""
    inventory, nodes = usage.inventory, usage.inventory.providers.nodes
    for picks in arrangements(usage, wanted, spend):
        pairs = zip(picks, wanted.parts, strict=True)
        if all(is_near(inventory, nodes[pick], part.policy, cells) for pick, part in pairs):
            yield picks


def assign(
    tree: HostProviders, guest: Guest, wanted: ProviderDemand, picks: Sequence[int], own: Mapping[str, int]
) -> tuple[Mapping[str, int], tuple[AllocatedProvider, ...]]:
    """Return what the guest takes of the host, with ``own`` added, and of each other provider."""
    taken: dict[tuple[int, str | None], Counter[str]] = {}
    for part, requester, pick in zip(wanted.parts, requesters_of(wanted, guest), picks, strict=True):
        for name, amount in part.resources:
            if name in tree.classes:
                taken.setdefault((pick, None if pick == HOST else requester), Counter())[name] += amount
    of_host = taken.pop((HOST, None), EMPTY)
    entries = [
        AllocatedProvider(name=tree.nodes[pick].name, resources=FrozenDict(amounts), requester=requester)
        for (pick, requester), amounts in taken.items()
    ]
    return FrozenDict({**own, **of_host}), tuple(entries)
