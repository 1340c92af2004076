"""Resource providers other than the host: nested in it, such as a GPU with vGPUs, or shared with other hosts.

The host itself is provider 0 of its tree. `totals` counts the classes that no other provider of the tree has.
``request_groups.py`` chooses the providers for a guest.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from numasched.hardware._resources.base import MISSING, OUTDATED, CountedResource, Pool, Violation
from numasched.hardware._resources.devices import DeviceTable, union
from numasched.model import (
    Allocation,
    Guest,
    Host,
    NestedProvider,
    NumaPolicy,
    ResourceInventory,
    SharedProvider,
)
from numasched.model._internal import (
    EMPTY,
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


HOST_NODE = Node(HOST_NAME, EMPTY, frozenset(), 1 << HOST)
NO_PROVIDERS = HostProviders([HOST_NODE])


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
    return HostProviders([HOST_NODE, *nodes])


def _functions_of(table: DeviceTable, address: str) -> int:
    """Return the PF at this address, if the host lists it, with its VFs and their vDPA devices."""
    own = bits_of(i for i, device in enumerate(table.devices) if address in (device.address, device.parent))
    return own | union(table.children, own)


def uses_providers(tree: HostProviders, guest: Guest) -> bool:
    """Return False if the host's totals and traits alone decide whether it can serve the guest's groups."""
    if guest.groups and (guest.isolates_groups or not all(group.resources for group in guest.groups[1:])):
        return True
    return tree is not NO_PROVIDERS and not tree.classes.isdisjoint(guest.resources)


def cells_near(inventory: Inventory, node: Node, policy: NumaPolicy | None) -> int:
    """Return the host cells of which a guest needs one to use this provider, or 0 if it needs none."""
    if node.cell is None or policy is None:
        return 0
    return inventory.topology.socket_of[node.cell] if policy is NumaPolicy.SOCKET else 1 << node.cell


def is_near(inventory: Inventory, node: Node, policy: NumaPolicy | None, cells: int) -> bool:
    """Tell whether a guest on these host cells may use the provider. A guest without cells may use any."""
    near = cells_near(inventory, node, policy)
    return not near or not cells or bool(near & cells)


def room(usage: Usage, node: Node, name: str) -> int:
    """Return the most of a resource class that one more guest can have from this provider."""
    if node is HOST_NODE:
        return usage.room(name)
    inventory = node.inventories.get(name)
    if inventory is None:
        return 0
    shared = node.shared_use
    used = usage.held.get(Pool(PROVIDED, node.name, name), 0) if shared is None else shared.get(name, 0)
    left = 0 if node.mdev_parent & usage.blocked else min(inventory.capacity - used, inventory.max_unit)
    return max(left, node.kept.get(name, left)) if node.kept else left


def traits_of(inventory: Inventory, node: Node) -> frozenset[str]:
    return inventory.traits if node is HOST_NODE else node.traits


def in_units(node: Node, name: str, amount: int) -> bool:
    inventory = node.inventories.get(name)
    return inventory is None or (
        inventory.min_unit <= amount <= inventory.max_unit and not amount % inventory.step_size
    )


def tree_demand(tree: HostProviders, guest: Guest) -> dict[Pool, int]:
    """Return what the guest is sure to take from the host and its nested providers together."""
    return {
        Pool(PROVIDED, WHOLE_TREE, name): amount
        for name, amount in guest.resources.items()
        if name in tree.classes and name not in tree.shared_classes
    }


def former_providers(allocation: Allocation) -> dict[str, NestedProvider]:
    former = allocation.former_hardware
    return {old.name: old for old in former.providers} if former else {}


def sources_of(inventory: Inventory, name: str) -> tuple[tuple[str, ...], int]:
    """Return the shared providers that have a resource class, and how many others do, the host included."""
    nodes = [node for node in inventory.providers.nodes if name in node.inventories]
    shared = tuple([node.name for node in nodes if node.shared_use is not None])
    return shared, len(nodes) - len(shared) + (name in inventory.totals)


def mdev_parents(host: Host, allocation: Allocation) -> list[str]:
    """Return the addresses of the devices that the allocation's mediated devices are made on."""
    names = {entry.name for entry in allocation.providers}
    return [own.device for own in host.providers if own.name in names and own.mdev_type and own.device]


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
        former = former_providers(allocation)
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
