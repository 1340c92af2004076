"""Which hosts can take a guest. The fit is the exhaustive search's; the other rules are the manual's."""

from collections import Counter

import attrs

from numasched.testing import assert_valid_allocation
from tests import brute_force
from tests.system.catalogue import CONF, FEATURES, FUNCTIONS, PER_RACK, RACKED, SEAT, SEATS, VERSIONS
from tests.system.model import cpus_of, inventory_of


@attrs.frozen
class Wish:
    """A guest in search of a host, among those that the call allows."""

    instance: str
    description: object
    hosts: frozenset[str]
    filtered: bool = True  # whether the configured filters count
    grouped: bool = True  # whether its server group's rule counts
    operation: str = "boot"
    source: object = None  # the claim that a move leaves
    companions: frozenset[str] = frozenset()  # the guests that move in the same commit


def open_hosts(model, fleet, wish):
    return {host.name for host in fleet.hosts if not objection(model, host, wish) and fit(host, wish, fleet)}


def room_for(model, fleet, wish, count):
    """Whether so many like guests fit together. No flavor of the catalogue can be packed badly."""
    group = wish.description.server_group if wish.grouped else None
    policy = group and group.policy
    most = 1 if policy == "anti-affinity" else count
    rooms = [_room_on(host, wish, most, fleet) for host in fleet.hosts if not objection(model, host, wish)]
    founds_group = policy == "affinity" and not model.members(group)
    if wish.description.flavor.name == "seat" and seats_taken(fleet) + count > SEATS:
        return False
    if wish.description.server_group == RACKED and count > 1:
        return _room_in_racks(model, fleet, wish, count) >= count
    return (max(rooms, default=0) if founds_group else sum(rooms)) >= count


def _room_in_racks(model, fleet, wish, count):
    members, rooms = model.members(RACKED).values(), []
    hosts = [host for host in fleet.hosts if not objection(model, host, wish)]
    founds_group = all(model.domains(guest, "leaf") == {None} for guest in members)
    for leaf in {host.labels["leaf"] for host in hosts} if founds_group else [None]:
        in_rack = Counter()
        for host in hosts:
            if leaf in (None, host.labels["leaf"]):
                in_rack[host.labels["rack"]] += _room_on(host, wish, count, fleet)
        taken = Counter(rack for guest in members for rack in model.domains(guest, "rack"))
        rooms.append(sum(min(room, PER_RACK - taken[rack]) for rack, room in in_rack.items()))
    return max(rooms, default=0)


def names_an_unknown_label(model, request):
    scopes = request.server_group.scopes if request.server_group else ()
    return any(all(scope.label not in host.labels for host in model.hosts.values()) for scope in scopes)


def objection(model, host, wish):
    """Why the guest may not go there however much room there is, or None."""
    request = wish.description
    if host.name not in wish.hosts:
        return "the call rules it out"
    if not host.enabled:
        return "it is disabled"
    if request.availability_zone and host.name not in model.aggregates.get(request.availability_zone, ()):
        return "it is in another zone"
    if wish.filtered and not host.up:
        return "it is down"
    if wish.filtered and host.name in model.aggregates.get("reserved", ()) and request.project_id != "red":
        return "it is reserved for another project"
    if request.server_group == RACKED:
        if not _scopes_allow(model, host, wish):
            return "the server group's scopes forbid it"
    elif wish.grouped and request.server_group and not _group_allows(model, host.name, wish):
        return "the server group forbids it"
    return wish.source and _objection_to_move(model, host, wish)


def _objection_to_move(model, host, wish):
    source = wish.source
    if not host.up:
        return "no move goes to a host that is down"
    if not model.hosts[source.host].up and wish.operation != "evacuate":
        return "its source is down"
    if wish.operation != "live-migrate":
        return None
    if wish.description.flavor.name in FUNCTIONS:
        return "an accelerator cannot be live-migrated"
    if wish.description.attached_devices.get("vf"):
        return "a VF that is no port's cannot be live-migrated"
    if VERSIONS[host.name] < VERSIONS[source.host]:
        return "the hypervisor is older"
    if not FEATURES[source.started_on or source.host] <= FEATURES[host.name]:
        return "the CPU lacks a feature"
    return None


def _group_allows(model, host, wish):
    group = wish.description.server_group
    others = model.members(group)
    itself = others.pop(wish.instance, None)
    if group.policy == "affinity":
        anchors = _for_affinity(others, wish)
        return not anchors or any(other.hosts == {host} for other in anchors)
    stays = itself is not None and host in itself.hosts
    return stays or not any(host in other.hosts for other in others.values())


def _for_affinity(others, wish):
    """The other members, of which those that move in the same commit count only where they are going."""
    moved = [
        attrs.evolve(other, claims=other.claims[1:]) if name in wish.companions else other
        for name, other in others.items()
    ]
    return [other for other in moved if other.claims]


def _scopes_allow(model, host, wish):
    others = model.members(RACKED)
    itself = others.pop(wish.instance, None)
    anchors = _for_affinity(others, wish)
    rack, leaf = host.labels.get("rack"), host.labels.get("leaf")
    leaves = [found for other in anchors if (found := model.domains(other, "leaf")) != {None}]
    if itself and host.name in itself.hosts:
        return wish.companions.isdisjoint(others) or bool(leaf and (not leaves or {leaf} in leaves))
    neighbours = sum(rack in model.domains(other, "rack") for other in others.values())
    return bool(rack and leaf) and neighbours < PER_RACK and (not leaves or {leaf} in leaves)


def seats_taken(fleet):
    entries = [
        entry for host in _as_held(fleet).hosts for held in host.allocations for entry in held.providers
    ]
    return sum(entry.resources.get(SEAT, 0) for entry in entries)


def assert_fits(host, wish, allocation, fleet):
    assert_valid_allocation(_among_strangers(host), wish.description, allocation, CONF, fleet=_as_held(fleet))


def with_guest(host, allocation):
    return attrs.evolve(host, allocations=(*host.allocations, allocation))


def fit(host, wish, fleet, host_cells=None):
    return brute_force.find(_among_strangers(host), wish.description, CONF, (), _as_held(fleet), host_cells)


def _room_on(host, wish, most, fleet):
    found = most and fit(host, wish, fleet)
    return 1 + _room_on(with_guest(host, found), wish, most - 1, fleet) if found else 0


def _among_strangers(host):
    """To the rules, the source of a resize on the same host is another guest."""
    victims = {victim for held in host.allocations for victim in held.waits_for}
    others = [
        held if held.waits_for or held.instance in victims else attrs.evolve(held, instance=f"other-{n}")
        for n, held in enumerate(_held_on(host))
    ]
    return attrs.evolve(host, allocations=tuple(others))


def _as_held(fleet):
    return attrs.evolve(fleet, hosts=[attrs.evolve(host, allocations=_held_on(host)) for host in fleet.hosts])


def _held_on(host):
    """The host's allocations, with one in place of both ends of each resize in place."""
    resized = {held.instance: held for held in host.allocations if held.request and held.request.in_place}
    return [
        _envelope(held, resized[held.instance]) if held.instance in resized else held
        for held in host.allocations
        if resized.get(held.instance) is not held
    ]


def _envelope(old, new):
    """The CPUs and devices of both sizes, and the larger of each amount."""
    cells = []
    for before, after in zip(old.cells, new.cells, strict=True):
        floating = max(len(cell.vcpus) - len(cell.pins) for cell in (before, after))
        taken = {cpu for cell in (before, after) for cpu in (*cell.pins.values(), *cell.reserved_cpus)}
        # Small pages never run out here.
        memory = max((before, after), key=lambda cell: (cell.page_size_kb or 0, cell.memory_mb))
        pins = dict(enumerate(sorted(taken)))
        cells.append(attrs.evolve(memory, vcpus=range(len(pins) + floating), pins=pins, reserved_cpus=()))
    providers = {(entry.name, entry.requester): entry for entry in old.providers + new.providers}
    return attrs.evolve(
        old,
        resources=Counter(old.resources) | Counter(new.resources),
        cells=cells,
        layout=None,
        devices=tuple(dict.fromkeys(old.devices + new.devices)),
        providers=tuple(providers.values()),
    )


def broken_guests(host, new=None):
    """The host's guests whose claims do not hold on its inventory, or on a new one."""
    return {held.instance for held in host.allocations if not _holds(held, host, new or host)}


def _holds(held, old, host):
    if not {cell.host_cell for cell in held.cells} <= {cell.id for cell in host.cells}:
        return False
    if cpus_of(held) and (host.legacy == ("PCPU" in held.resources) or not keeps_pins(held, host)):
        return False
    if not {entry.name for entry in held.providers} <= {"seats", *[own.name for own in host.providers]}:
        return False
    usable = {
        device.address
        for device in host.devices
        if device.vendor_id != "144d"
        and _physnet(device) in (None, _claimed_physnet(held, old, device.address))
    }
    offered = {None, *(name for device in host.devices for name in device.slices)}
    return addresses_of(held) <= usable and {entry.slice for entry in held.devices} <= offered


def _physnet(device):
    return device.tags.get("physical_network")


def _claimed_physnet(held, host, address):
    """Every port is on physnet0, but the alias takes a VF on any physnet."""
    if not any((entry.address, entry.requester) == (address, "vf") for entry in held.devices):
        return "physnet0"
    devices = (*(held.former_hardware.devices if held.former_hardware else ()), *host.devices)
    return next((_physnet(device) for device in devices if device.address == address), None)


def addresses_of(allocation):
    return {entry.address for entry in allocation.devices}


def must_refuse(host, new):
    """Whether an update breaks a claim that holds."""
    return bool(broken_guests(host, new) - broken_guests(host))


def may_refuse(host, new):
    """A claim that is broken already may also stop an update, if that makes it worse."""
    return inventory_of(host) != inventory_of(new) and bool(broken_guests(host, new))


def keeps_pins(allocation, host):
    return host.legacy or set(cpus_of(allocation)) <= set(host.cpu_dedicated_set or ())
