"""What a demand needs against what the hosts have: a lower bound on new hosts, and what runs out first."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from numasched.hardware._internal import Pool, Usage, free
from numasched.model import Host
from numasched.model._internal import DeviceRequest
from numasched.planning._bounds import claims_on
from numasched.planning._capacity.fill import HostFiller
from numasched.planning._hosts_needed.packing import DemandEntry
from numasched.scheduler._internal import DryRun


class Balance(NamedTuple):
    """The ``amount`` of one thing that the demand needs, beside what the hosts have free."""

    what: str
    amount: int
    in_fleet: int
    on_new_host: int

    def hosts(self) -> int:
        missing = max(self.amount - self.in_fleet, 0)
        return math.ceil(missing / self.on_new_host) if self.on_new_host else 0

    def share_used(self, added: int) -> float:
        return self.amount / (self.in_fleet + added * self.on_new_host or 1e-9)


class Supply:
    """Counts each entry alone on every host, as `capacity` does. A host that takes none supplies nothing."""

    def __init__(self, run: DryRun, entries: Sequence[DemandEntry], new: Host) -> None:
        self._entries = entries
        hosts, run = [*run.view.hosts.values(), new], run.fork(new)
        self._usages = [run.view.usage(host) for host in hosts]
        fillers = [HostFiller(run, run.refresh(entry.prepared, "capacity-0")) for entry in entries]
        self._room = [[filler.fill(host) for host in hosts] for filler in fillers]
        #: For each entry, how many of its guests a new host takes.
        self.on_new_host = [room[-1].count for room in self._room]
        #: The hosts of the fleet that take any guest. Those that suit the fewest entries come first.
        suits = {
            host.name: sum([room[n].count > 0 for room in self._room]) for n, host in enumerate(hosts[:-1])
        }
        self.open_hosts = sorted(filter(suits.get, suits), key=lambda name: (suits[name], name))
        self._balances = [*self._totals(), *self._devices(), *self._places()]

    def lower_bound(self) -> int:
        return max([balance.hosts() for balance in self._balances], default=0)

    def scarcest(self, added: int) -> str | None:
        return (
            max(self._balances, key=lambda balance: balance.share_used(added)).what
            if self._balances
            else None
        )

    def _balance(self, what: str, amounts: dict[int, int], room: Callable[[Usage], int]) -> Balance:
        """``amounts`` has what one guest of each entry takes."""
        rooms = [
            max(room(usage), 0) if any(self._room[kind][n].count for kind in amounts) else 0
            for n, usage in enumerate(self._usages)
        ]
        total = sum([amount * self._entries[kind].number for kind, amount in amounts.items()])
        return Balance(what, total, sum(rooms[:-1]), rooms[-1])

    def _totals(self) -> Iterator[Balance]:
        pools: dict[Pool, dict[int, int]] = {}
        for kind, entry in enumerate(self._entries):
            usages = [usage for usage, room in zip(self._usages, self._room[kind], strict=True) if room.count]
            claims = claims_on(usages, entry.prepared.request.guest)
            for pool in claims[0] if claims else ():
                if least := min(claim.get(pool, 0) for claim in claims):
                    pools.setdefault(pool, {})[kind] = least
        for pool, amounts in pools.items():
            yield self._balance(pool.detail or pool.kind, amounts, functools.partial(free, pool=pool))

    def _devices(self) -> Iterator[Balance]:
        alike: dict[object, tuple[DeviceRequest, Counter[int]]] = {}
        for kind, entry in enumerate(self._entries):
            for wanted in entry.prepared.request.guest.devices:
                alike.setdefault(wanted.selectors, (wanted, Counter()))[1][kind] += wanted.count
        for wanted, amounts in alike.values():
            yield self._balance(
                f"devices for {wanted.requester}", amounts, functools.partial(_free_devices, wanted)
            )

    def _places(self) -> Iterator[Balance]:
        for entry, room in zip(self._entries, self._room, strict=True):
            demand = entry.prepared.demand
            # Beside other guests, one that can choose among cells or devices may be given better ones.
            chooses = len(demand.guest.cells) > 1 or demand.device_slots or demand.functions or demand.slices
            slack = bool(chooses and len(self._entries) > 1)
            counts = [host.count + slack * host.stranded for host in room]
            limit = max(reversed(room), key=lambda host: host.count > 0)
            yield Balance(limit.limit.summary(), entry.number, sum(counts[:-1]), counts[-1])


def _free_devices(wanted: DeviceRequest, usage: Usage) -> int:
    return (usage.inventory.devices.accepted_by(wanted) & usage.free_devices).bit_count()
