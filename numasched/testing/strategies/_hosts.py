"""Strategies for partly filled hosts, and for fleets of them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import attrs
from hypothesis import strategies as st

from numasched import hardware
from numasched.conf import Config, load_config
from numasched.errors import InvalidRequest
from numasched.fleet import HostState
from numasched.formats._internal import read_host, read_shared_provider
from numasched.model import Aggregate, Allocation, Fleet, Host, Request
from numasched.testing._builders import as_state
from numasched.testing._cards import CONFIG, DEVICE_PROFILES
from numasched.testing._reservations import with_reservation
from numasched.testing.strategies._devices import roll_devices
from numasched.testing.strategies._dice import (
    DEVICE_FEATURES,
    FEATURES,
    Dice,
    check_at_least,
    known_features,
    rolled,
    without_empty,
)
from numasched.testing.strategies._machines import roll_machine
from numasched.testing.strategies._providers import roll_inventory, roll_providers
from numasched.testing.strategies._random_guests import RandomGuest, roll_random_guest, with_random_guest
from numasched.testing.strategies._requests import roll_request


def hosts(
    *,
    features: Iterable[str] = FEATURES,
    max_cells: int = 4,
    max_cores: int = 5,
    max_cards: int = 4,
    max_guests: int = 4,
    reservation: bool = False,
) -> st.SearchStrategy[HostState]:
    """Draw small hosts named ``host``, with guests placed by the fit or at random. None is overfull.

    ``max_cores`` is for each cell, and a card has up to four devices. ``max_guests=0`` gives empty hosts.
    With ``reservation``, a host also has an unused slot of one named ``reservation``, if the drawn one fits.
    """
    check_at_least(1, max_cells=max_cells, max_cores=max_cores)
    check_at_least(0, max_cards=max_cards, max_guests=max_guests)
    sizes = max_cells, max_cores, max_cards, max_guests
    known, conf = known_features(features), load_config(CONFIG)
    drawn = rolled(known, _roll_host, *sizes, conf)
    return drawn.flatmap(lambda host: rolled(known, _with_slot, host, conf)) if reservation else drawn


def _with_slot(dice: Dice, host: HostState, conf: Config) -> HostState:
    request = roll_request(dice, host, max_cells=2, max_devices=1)
    try:
        return with_reservation(host, request, conf=conf)
    except InvalidRequest:
        return host


def _roll_host(
    dice: Dice, max_cells: int, max_cores: int, max_cards: int, max_guests: int, conf: Config
) -> HostState:
    machine = Dice(dice.draw, dice.features - DEVICE_FEATURES - {"providers"}).narrowed(to=4)
    document = roll_machine(machine, max_cells, max_cores)
    document |= roll_devices(dice, [cell["id"] for cell in document.get("cells", ())], max_cards)
    if any("remote_managed" in device.get("tags", ()) for device in document.get("devices", ())):
        document["traits"] = [*document.get("traits", ()), "COMPUTE_REMOTE_MANAGED_PORTS"]
    if dice.has("providers", 70 if len(dice.features) > 4 else 100):
        document["providers"] = roll_providers(dice, document)
    empty = host = read_host({"name": "host", **document})
    disabled = dice.some(range(6), 30) if dice.chance(15) else []
    for number, guest in enumerate(dice.several(0, max_guests, _roll_guest, empty)):
        if isinstance(guest, RandomGuest):
            host = with_random_guest(host, guest, f"vm{number}", conf)
            continue
        found = hardware.fit(host, attrs.evolve(guest, instance=f"vm{number}"), conf, DEVICE_PROFILES)
        if isinstance(found, Allocation):
            host = hardware.claim(host, found)
    if disabled:  # this comes last, so that a disabled device may have a holder
        devices = [attrs.evolve(device, enabled=n not in disabled) for n, device in enumerate(host.devices)]
        host = attrs.evolve(host, devices=tuple(devices))
    return as_state(host)


def _roll_guest(dice: Dice, host: Host) -> RandomGuest | Request:
    return (
        roll_request(dice, host, max_cells=2, max_devices=1)
        if dice.chance(25)
        else roll_random_guest(dice, host)
    )


def fleets(
    of: st.SearchStrategy[Host] | None = None,
    *,
    min_hosts: int = 1,
    max_hosts: int = 4,
    mixed: bool = False,
    shared: bool = False,
    priorities: bool = False,
) -> st.SearchStrategy[Fleet]:
    """Draw fleets of ``host0``, ``host1`` and so on, with `~numasched.testing.DEVICE_PROFILES`.

    The hosts are drawn from ``of``, by default `hosts`. Some are in the zones ``az0`` and ``az1``. If
    ``mixed``, they differ in what the rules for moves compare, and most of their devices are migratable.
    If ``shared``, most of them draw on a shared provider of disk, named ``pool``. With ``priorities``,
    guests have priorities from -1 to 2, and most are preemptible.
    """
    drawn: st.SearchStrategy[Host] = hosts() if of is None else of
    if mixed:
        drawn = drawn.flatmap(lambda host: rolled(FEATURES, _roll_platform, host))
    if priorities:
        drawn = drawn.flatmap(lambda host: rolled(FEATURES, _roll_priorities, host))
    members = st.tuples(drawn, st.sampled_from([None, "az0", "az1"]))
    plain = st.lists(members, min_size=min_hosts, max_size=max_hosts).map(_fleet)
    return plain.flatmap(lambda fleet: rolled(FEATURES, _with_pool, fleet)) if shared else plain


def _with_pool(dice: Dice, fleet: Fleet) -> Fleet:
    members = [host.name for host in dice.some(fleet.hosts, 80)]
    pool = {"name": "pool", "resources": {"DISK_GB": roll_inventory(dice, 10)}, "hosts": members}
    return attrs.evolve(fleet, shared_providers=[read_shared_provider(pool)])


def _roll_priorities(dice: Dice, host: Host) -> Host:
    guests = [
        attrs.evolve(held, priority=dice.pick(0, -1, 1, 2), preemptible=not dice.chance(20))
        for held in host.allocations
    ]
    return attrs.evolve(host, allocations=tuple(guests))


def _roll_platform(dice: Dice, host: Host) -> Host:
    """Give the host facts for the rules for moves. Most hosts agree on each, so that many moves are valid."""

    def mostly(usual: Any, *others: Any) -> Any:
        return dice.pick(*others) if dice.chance(15) else usual

    models = dice.pick((), (), ("Haswell",), ("Skylake", "Haswell"))
    cpu_info = without_empty(
        arch=mostly("x86_64", None, "aarch64"),
        vendor=mostly("Intel", None, "AMD"),
        features=dice.some(["avx2", "avx512f", "aes"], 80),
    )
    devices = [
        attrs.evolve(device, tags={**device.tags, "live_migratable": mostly("true", "false")})
        for device in host.devices
    ]
    return attrs.evolve(
        host,
        up=mostly(True, False),
        cpu_info=cpu_info,
        cpu_mode="custom" if models else None,
        cpu_models=models,
        hypervisor_type=mostly("QEMU", None, "VMware"),
        hypervisor_version=mostly(8002000, 0, 6002000, 9000000),
        metadata=without_empty(nova_cell=mostly("cell1", None, "cell2")),
        devices=devices,
    )


def _fleet(members: list[tuple[Host, str | None]]) -> Fleet:
    named = [_renamed(host, f"host{number}") for number, (host, _) in enumerate(members)]
    zones: dict[str, tuple[str, ...]] = {}
    for host, (_, zone) in zip(named, members, strict=True):
        if zone:
            zones[zone] = (*zones.get(zone, ()), host.name)
    aggregates = [
        Aggregate(name=zone, hosts=names, metadata={"availability_zone": zone})
        for zone, names in zones.items()
    ]
    return Fleet(hosts=tuple(named), aggregates=tuple(aggregates), device_profiles=DEVICE_PROFILES)


def _renamed(host: Host, name: str) -> Host:
    """Rename the host and its guests, since instance names must be unique in a fleet."""
    allocations = []
    for allocation in host.allocations:
        instance = f"{name}-{allocation.instance}"
        request = allocation.request
        if request and request.instance:
            request = attrs.evolve(request, instance=instance)
        allocations.append(attrs.evolve(allocation, instance=instance, request=request))
    return attrs.evolve(host, name=name, allocations=tuple(allocations))
