"""Resource providers other than the host: nested in it, such as a GPU with vGPUs, or shared with other hosts.

The rules are Placement's. A guest's request is cut into *parts*, and one provider serves each part whole.
The host itself is provider 0 of its tree. `totals` counts the classes that no other provider of the tree has.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from numasched.hardware._resources.base import MISSING, OUTDATED, CountedResource, Pool, Violation
from numasched.hardware._resources.devices import DeviceTable, union
from numasched.model import (
    AllocatedProvider,
    Allocation,
    Code,
    Guest,
    Host,
    NestedProvider,
    NumaPolicy,
    ResourceInventory,
    SharedProvider,
)
from numasched.model._internal import (
    EMPTY,
    HOST_ONLY_CLASSES,
    DeviceRequest,
    DeviceSource,
    FrozenDict,
    RequestGroup,
    bits_of,
    inventories_of,
)

if TYPE_CHECKING:
    from numasched.hardware._usage import Inventory, Usage

#: The kind of pool. The place is a nested provider's name, or `WHOLE_TREE`, and the detail is the class.
PROVIDED = "provided"
#: The place of a pool that adds up the host and its nested providers, for the planners' bounds.
WHOLE_TREE = ""
HOST, HOST_NAME = 0, ""
# Traits that start so describe a compute node, and never a pool that several of them share.
_HOST_TRAITS = ("COMPUTE_", "HW_CPU_", "HW_ARCH_")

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


class Node(NamedTuple):
    """One provider of a tree."""

    name: str
    inventories: Mapping[str, ResourceInventory]
    traits: frozenset[str]
    lineage: int  # itself and its ancestors, as bits
    cell: int | None = None  # an index
    devices: int = -1  # those that its ports may get
    mdev_type: str | None = None
    #: For a shared provider, what the whole fleet holds of it. The view of the fleet keeps this up to date.
    shared_use: Mapping[str, int] | None = None
    address: str | None = None  # of its device
    #: The device that its mediated devices are made on, as a bit, if the host lists it.
    mdev_parent: int = 0
    #: What a running guest has of it, and may keep however full it is.
    kept: Mapping[str, int] = EMPTY


class HostProviders:
    """The providers that a host can draw on. Hosts with equal providers and devices share one."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = tuple(nodes)
        self.nested = {node.name: node for node in nodes[1:] if node.shared_use is None}
        self.classes = frozenset([name for node in nodes for name in node.inventories])
        self.shared_classes = frozenset(
            [name for node in nodes if node.shared_use is not None for name in node.inventories]
        )
        self.traits = frozenset[str]().union(*[node.traits for node in nodes])

    def with_shared(self, shared: Iterable[tuple[SharedProvider, Mapping[str, int]]]) -> HostProviders:
        """Add shared providers, each with its use. A nested provider hides a shared one of its name."""
        nodes = [self.nodes[HOST], *self.nested.values()]
        for provider, used in shared:
            if provider.name not in self.nested:
                own = 1 << len(nodes)
                nodes.append(
                    Node(provider.name, inventories_of(provider), provider.traits, own, shared_use=used)
                )
        return HostProviders(nodes)


_HOST_NODE = Node(HOST_NAME, EMPTY, frozenset(), 1 << HOST)
NO_PROVIDERS = HostProviders([_HOST_NODE])


@functools.lru_cache(maxsize=1024)
def tree_of(
    providers: tuple[NestedProvider, ...], table: DeviceTable, cell_ids: tuple[int, ...]
) -> HostProviders:
    by_name = {provider.name: (index, provider) for index, provider in enumerate(providers, 1)}

    def lineage(name: str | None) -> int:
        found = 1 << HOST
        while name is not None:
            index, provider = by_name[name]
            found, name = found | 1 << index, provider.parent
        return found

    nodes = [
        Node(
            name=provider.name,
            inventories=inventories_of(provider),
            traits=provider.traits,
            lineage=lineage(provider.name),
            cell=cell_ids.index(provider.cell) if provider.cell in cell_ids else None,
            devices=-1 if provider.device is None else _functions_of(table, provider.device),
            mdev_type=provider.mdev_type,
            address=provider.device,
            mdev_parent=table.at([provider.device]) if provider.mdev_type and provider.device else 0,
        )
        for provider in providers
    ]
    return HostProviders([_HOST_NODE, *nodes])


def _functions_of(table: DeviceTable, address: str) -> int:
    """Return the PF at this address, if the host lists it, with its VFs and their vDPA devices."""
    own = bits_of(i for i, device in enumerate(table.devices) if address in (device.address, device.parent))
    return own | union(table.children, own)


def uses_providers(tree: HostProviders, guest: Guest) -> bool:
    """Return False if the host's totals and traits alone decide whether it can serve the guest's groups."""
    if guest.groups and (guest.isolates_groups or not all(group.resources for group in guest.groups[1:])):
        return True
    return tree is not NO_PROVIDERS and not tree.classes.isdisjoint(guest.resources)


class Part(NamedTuple):
    """A request group, or one resource class of the unnumbered group. It has no name, so equals are alike."""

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
                policy=_strict(guest, group.policy),
                subtree=subtrees.setdefault(group.requester, len(subtrees)) if group.same_subtree else None,
                slot=slot_of.get(group.requester or "") if group.of_port else None,
            )
        )
    forbidden, policy = unnumbered.forbidden_traits, _strict(guest, None)
    parts = [Part((entry,), frozenset(), forbidden, False, False, policy) for entry in rest.items()]
    parts.append(Part((), unnumbered.required_traits, forbidden, False, True, None))
    return ProviderDemand((*parts, *numbered), guest.isolates_groups, guest.mdev_types, tuple(totals.items()))


def _strict(guest: Guest, own: NumaPolicy | None) -> NumaPolicy | None:
    policy = own or guest.provider_policy
    return policy if guest.cells and policy in (NumaPolicy.REQUIRED, NumaPolicy.SOCKET) else None


def cells_near(inventory: Inventory, node: Node, policy: NumaPolicy | None) -> int:
    """Return the host cells of which a guest needs one to use this provider, or 0 if it needs none."""
    if node.cell is None or policy is None:
        return 0
    return inventory.topology.socket_of[node.cell] if policy is NumaPolicy.SOCKET else 1 << node.cell


def room(usage: Usage, node: Node, name: str) -> int:
    """Return the most of a resource class that one more guest can have from this provider."""
    if node is _HOST_NODE:
        return usage.room(name)
    inventory = node.inventories.get(name)
    if inventory is None:
        return 0
    shared = node.shared_use
    used = usage.held.get(Pool(PROVIDED, node.name, name), 0) if shared is None else shared.get(name, 0)
    left = 0 if node.mdev_parent & usage.blocked else min(inventory.capacity - used, inventory.max_unit)
    return max(left, node.kept.get(name, left)) if node.kept else left


def rooms(usage: Usage, wanted: ProviderDemand) -> tuple[tuple[int, ...], ...]:
    """Return all that matters of the providers' use: for each class, each room up to what the guest needs."""
    tree = usage.inventory.providers
    return tuple(
        [
            tuple([min(room(usage, node, name), total) for node in tree.nodes])
            for name, total in wanted.totals
            if name in tree.classes
        ]
    )


def traits_of(inventory: Inventory, node: Node) -> frozenset[str]:
    return inventory.traits if node is _HOST_NODE else node.traits


def in_units(node: Node, name: str, amount: int) -> bool:
    inventory = node.inventories.get(name)
    return inventory is None or (
        inventory.min_unit <= amount <= inventory.max_unit and not amount % inventory.step_size
    )


def suits(inventory: Inventory, wanted: ProviderDemand, part: Part, node: Node) -> bool:
    """Return whether the provider has the part's classes and traits, however much of it is in use."""
    if part.provider is not None and part.provider != node.name:
        return False
    if node is not _HOST_NODE:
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
        role: object = index
        if index != HOST and not earlier and not any(other.subtree is not None for other in parts):
            units = [(node.inventories.get(name), room(usage, node, name)) for name, _ in wanted.totals]
            devices = any(other.slot is not None for other in parts) and node.devices
            role = (node.traits, node.cell, devices, node.mdev_type, node.shared_use is None, *units)
        found.setdefault(role, (node.shared_use is not None, left, index))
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


def assign(
    tree: HostProviders, guest: Guest, wanted: ProviderDemand, picks: Sequence[int], own: Mapping[str, int]
) -> tuple[Mapping[str, int], tuple[AllocatedProvider, ...]]:
    """Return what the guest takes of the host, which is ``own`` and more, and of each other provider."""
    numbered = [group.requester for group in guest.groups[1:]]
    requesters = [None] * (len(wanted.parts) - len(numbered)) + numbered
    taken: dict[tuple[int, str | None], Counter[str]] = {}
    for part, requester, pick in zip(wanted.parts, requesters, picks, strict=True):
        for name, amount in part.resources:
            if name in tree.classes:
                taken.setdefault((pick, None if pick == HOST else requester), Counter())[name] += amount
    of_host = taken.pop((HOST, None), EMPTY)
    entries = [
        AllocatedProvider(name=tree.nodes[pick].name, resources=FrozenDict(amounts), requester=requester)
        for (pick, requester), amounts in taken.items()
    ]
    return FrozenDict({**own, **of_host}), tuple(entries)


def tree_demand(tree: HostProviders, guest: Guest) -> dict[Pool, int]:
    """Return what the guest is sure to take from the host and its nested providers together."""
    return {
        Pool(PROVIDED, WHOLE_TREE, name): amount
        for name, amount in guest.resources.items()
        if name in tree.classes and name not in tree.shared_classes
    }


def lost_traits(inventory: Inventory, allocation: Allocation, guest: Guest) -> frozenset[str]:
    """Return the required traits that neither the host nor any of the allocation's providers has."""
    tree, lost = inventory.providers, guest.required_traits - inventory.traits
    known = {node.name: node for node in tree.nodes} if allocation.providers else {}
    for entry in allocation.providers:
        lost -= known[entry.name].traits if entry.name in known else _may_be_shared(allocation, entry, guest)
    return lost if all(group.resources for group in guest.groups[1:]) else lost - tree.traits


def _may_be_shared(allocation: Allocation, entry: AllocatedProvider, guest: Guest) -> set[str]:
    """Return the required traits that this shared provider may supply. One host does not know its traits."""
    traits = set(guest.groups[0].required_traits if guest.groups else guest.required_traits)
    for group in guest.groups[1:]:
        if not group.resources.keys().isdisjoint(entry.resources):
            traits |= group.required_traits
    traits.difference_update(*[old.traits for old in _former(allocation).values()])
    return {trait for trait in traits if not trait.startswith(_HOST_TRAITS)}


def _former(allocation: Allocation) -> dict[str, NestedProvider]:
    former = allocation.former_hardware
    return {old.name: old for old in former.providers} if former else {}


def mdev_parents(host: Host, allocation: Allocation) -> list[str]:
    """Return the addresses of the devices that the allocation's mediated devices are made on."""
    names = {entry.name for entry in allocation.providers}
    return [own.device for own in host.providers if own.name in names and own.mdev_type and own.device]


def displaced(allocation: Allocation, providers: Iterable[NestedProvider]) -> list[NestedProvider]:
    """Return the allocation's former providers that are gone, or whose name is now another device's."""
    addresses = {provider.name: provider.device for provider in providers}
    return [old for old in _former(allocation).values() if _is_displaced(old, addresses)]


def _is_displaced(old: NestedProvider, addresses: Mapping[str, str | None]) -> bool:
    return old.name not in addresses or len({old.device, addresses[old.name]} - {None}) > 1


def withheld_amounts(tree: HostProviders, allocation: Allocation) -> Iterator[tuple[Pool, int]]:
    """Yield what a guest may still use of providers that have taken the place of its own.

    That is one on the same device. Without such a one, it may be any of the ``withheld_providers``.
    """
    former = _former(allocation)
    if not former or allocation.former_hardware is None:
        return
    addresses = {name: node.address for name, node in tree.nested.items()}
    for entry in allocation.providers:
        if (old := former.get(entry.name)) and _is_displaced(old, addresses):
            for name, amount in entry.resources.items():
                alike = [n for n in tree.nested.values() if name in n.inventories and n.name != entry.name]
                heirs = [node for node in alike if old.device and node.address == old.device] or [
                    node for node in alike if node.name in allocation.former_hardware.withheld_providers
                ]
                yield from [(Pool(PROVIDED, node.name, name), amount) for node in heirs]


def _changes(host: Host, old: NestedProvider, node: Node, allocation: Allocation) -> Iterator[str]:
    """Say how a provider differs from the one that was claimed. A fact that is not known shows nothing."""
    if old.mdev_type not in (None, node.mdev_type):
        yield f"no longer has the type {old.mdev_type}"
    if old.mdev_type and len({old.device, node.address} - {None}) > 1:
        yield f"is no longer on the device {old.device}"
    if allocation.cells and node.cell is not None and old.cell not in (None, host.cells[node.cell].id):
        yield f"is not on cell {old.cell}"


class NestedProviders(CountedResource):
    """Shared providers belong to no one host, so `SharedPools` counts those."""

    kinds = (PROVIDED,)

    def capacity(self, host: Host) -> Iterable[tuple[Pool, int]]:
        return [
            (Pool(PROVIDED, provider.name, name), inventory.capacity)
            for provider in host.providers
            for name, inventory in inventories_of(provider).items()
        ]

    def held(self, inventory: Inventory, allocation: Allocation) -> Iterable[tuple[Pool, int]]:
        return [
            (Pool(PROVIDED, entry.name, name), amount)
            for entry in allocation.providers
            if entry.name in inventory.providers.nested
            for name, amount in entry.resources.items()
        ]

    def free(self, usage: Usage, pool: Pool) -> int:
        if pool.place != WHOLE_TREE:
            return super().free(usage, pool)
        name, inventory = pool.detail, usage.inventory
        left = [self.free(usage, Pool(PROVIDED, provider, name)) for provider in inventory.providers.nested]
        left.append(inventory.capacity.get(name, 0) - usage.used.get(name, 0))
        return sum([amount for amount in left if amount > 0])

    def describe(self, inventory: Inventory, pool: Pool, used: int, size: int) -> str:
        return f"provider {pool.place} is overfull, with {used} {pool.detail} in use of {size}"

    def check_allocation(
        self, host: Host, inventory: Inventory, allocation: Allocation
    ) -> Iterator[Violation]:
        nested, instances = inventory.providers.nested, [allocation.instance]
        former = _former(allocation)
        for entry in allocation.providers:
            node = nested.get(entry.name)
            if node is None:
                if entry.name in former:  # any other is a shared provider
                    yield Violation(
                        host.name, MISSING, f"host {host.name} has no provider {entry.name}", instances
                    )
                continue
            problems = [f"has no {name}" for name in entry.resources if name not in node.inventories]
            if entry.name in former:
                problems += _changes(host, former[entry.name], node, allocation)
            ports = [held.address for held in allocation.devices if held.requester == entry.requester]
            own = inventory.devices.at(ports)
            if entry.requester is not None and own and not own & node.devices:
                problems.append(f"does not have {ports[0]}, the device of port {entry.requester}")
            for problem in problems:
                yield Violation(host.name, OUTDATED, f"provider {entry.name} {problem}", instances)
