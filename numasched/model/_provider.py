"""Resource providers other than the host itself, as Placement has them: nested in a host, or shared."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from numasched.model._checked import Checkable
from numasched.model._converters import to_amounts, to_data, to_name_set, to_names, to_tuple
from numasched.model._frozen import EMPTY, FrozenDict
from numasched.model._limits import MAX_AMOUNT


@attrs.frozen
class ResourceInventory:
    """What a provider has of one resource class, with Placement's fields and defaults."""

    total: int
    reserved: int = 0
    allocation_ratio: float = 1.0
    min_unit: int = 1
    max_unit: int = MAX_AMOUNT
    step_size: int = 1

    @property
    def capacity(self) -> int:
        """What all guests together may have."""
        return int((self.total - self.reserved) * self.allocation_ratio)


def _to_inventory(stated: Any) -> Any:
    """Turn a mapping into an inventory. One with the wrong keys is kept, for the check to name them."""
    try:
        return ResourceInventory(**stated)
    except TypeError:
        return stated


def _to_inventories(
    entries: Mapping[str, int | ResourceInventory | Mapping[str, Any]],
) -> Mapping[str, int | ResourceInventory]:
    frozen = to_data(entries)
    if not isinstance(frozen, Mapping) or not any(isinstance(stated, Mapping) for stated in frozen.values()):
        return frozen
    return FrozenDict({name: _to_inventory(stated) for name, stated in frozen.items()})


@attrs.frozen(cache_hash=True)
class NestedProvider(Checkable):
    """A provider nested in a host. A number in ``resources`` is a total, with no reserve, ratio or units.

    It is a child of the host, or of the provider ``parent``. A port that it serves gets its ``device`` or one
    of that device's VFs. With an ``mdev_type``, each unit is a mediated device of that type on ``device``.
    """

    name: str
    resources: Mapping[str, int | ResourceInventory] = attrs.field(default=EMPTY, converter=_to_inventories)
    traits: frozenset[str] = attrs.field(default=frozenset(), converter=to_name_set)
    parent: str | None = None
    cell: int | None = None
    device: str | None = None
    mdev_type: str | None = None


@attrs.frozen(cache_hash=True)
class SharedProvider(Checkable):
    """A provider that several ``hosts`` draw on, such as a storage pool. It is counted once for them all."""

    name: str
    resources: Mapping[str, int | ResourceInventory] = attrs.field(default=EMPTY, converter=_to_inventories)
    traits: frozenset[str] = attrs.field(default=frozenset(), converter=to_name_set)
    hosts: tuple[str, ...] = attrs.field(default=(), hash=False, converter=to_names)


@attrs.frozen(weakref_slot=False)
class AllocatedProvider:
    """What an instance holds of one provider, nested or shared.

    ``requester`` is the port's id, or the suffix of the flavor's group, such as ``1`` for ``resources1:``.
    It is None for resources outside any group.
    """

    name: str
    resources: Mapping[str, int] = attrs.field(default=EMPTY, converter=to_amounts)
    requester: str | None = None


def inventories_of(provider: NestedProvider | SharedProvider) -> dict[str, ResourceInventory]:
    """Return the provider's resources, each as a whole inventory."""
    return {
        name: stated if isinstance(stated, ResourceInventory) else ResourceInventory(total=stated)
        for name, stated in provider.resources.items()
    }


def to_providers(items: Iterable[NestedProvider]) -> tuple[NestedProvider, ...]:
    return items if type(items) is tuple else to_tuple(items)


def to_shared_providers(items: Iterable[SharedProvider]) -> tuple[SharedProvider, ...]:
    return items if type(items) is tuple else to_tuple(items)


def to_allocated_providers(items: Iterable[AllocatedProvider]) -> tuple[AllocatedProvider, ...]:
    return items if type(items) is tuple else to_tuple(items)
