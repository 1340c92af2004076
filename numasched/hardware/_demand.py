"""A guest, digested once for fitting onto many hosts."""

from __future__ import annotations

from typing import NamedTuple

from numasched.hardware._cell_rule import Threshold, emulator_cpus, thresholds_of
from numasched.model import Guest, NumaPolicy
from numasched.model._internal import DeviceRequest, DeviceSource


class CellKind(NamedTuple):
    """Guest cells that ask the same of a host cell."""

    thresholds: tuple[Threshold, ...]
    pins: int
    members: list[int]


class Demand(NamedTuple):
    """Like device requests, added up. ``request`` is the first of them."""

    request: DeviceRequest
    amount: int
    subject: str


class Needs:
    __slots__ = (
        "bound_demands",
        "demands",
        "functions",
        "guest",
        "kinds",
        "last_edges",
        "most_pins",
        "networks",
        "policies",
        "units",
    )

    def __init__(self, guest: Guest) -> None:
        self.guest = guest
        #: The last answer of `cell_edges`, since a host is often judged and then fitted at once.
        self.last_edges: tuple[object, bool, tuple[int, ...]] = (None, False, ())
        kinds: dict[tuple[object, ...], CellKind] = {}
        for cell in guest.cells:
            pins = len(cell.pinned)
            key = (len(cell.vcpus), pins, emulator_cpus(guest, cell), cell.memory_mb, cell.page_size)
            if key not in kinds:
                kinds[key] = CellKind(thresholds_of(guest, cell), pins, [])
            kinds[key].members.append(cell.id)
        self.kinds = tuple(kinds.values())
        self.most_pins = max([kind.pins for kind in self.kinds], default=0)
        #: The physnets that bind the guest's cells, with None for tunnels.
        self.networks: tuple[str | None, ...] = ()
        if guest.cells:
            self.networks = (*sorted(guest.physnets), *([None] if guest.tunneled else []))
        #: A request for each device to find.
        self.units = tuple([request for request in guest.devices for _ in range(request.count)])
        self.policies = tuple([self.policy_of(unit) for unit in self.units])
        self.demands = self._add_up(guest.devices)
        #: The demands that have a say in which cells the guest gets.
        self.bound_demands = tuple([demand for demand in self.demands if self._binds(demand.request)])
        #: Those that are tied to a cell come first.
        self.functions = tuple(sorted(guest.functions, key=lambda request: request.guest_cell is None))

    @property
    def device_slots(self) -> tuple[DeviceRequest, ...]:
        return self.units

    def policy_of(self, request: DeviceRequest) -> NumaPolicy:
        """How near the devices must be to the guest's cells as a set, a tie to one cell aside."""
        return request.policy if self.guest.cells and request.guest_cell is None else NumaPolicy.PREFERRED

    def _binds(self, request: DeviceRequest) -> bool:
        return request.guest_cell is not None or self.policy_of(request) is not NumaPolicy.PREFERRED

    def _add_up(self, requests: tuple[DeviceRequest, ...]) -> tuple[Demand, ...]:
        demands: dict[tuple[object, ...], Demand] = {}
        for request in requests:
            key = (request.selectors, self.policy_of(request), request.guest_cell)
            first, amount, subject = demands.get(key) or (request, 0, _subject(request))
            demands[key] = Demand(first, amount + request.count, subject)
        return tuple(demands.values())


def _subject(request: DeviceRequest) -> str:
    if request.source is not DeviceSource.PORT:
        return f"{request.source} {request.requester}"
    physnets = [name for selector in request.selectors for name in selector.physnets or () if name]
    return f"SR-IOV ports on {min(physnets)}" if physnets else "SR-IOV ports"
