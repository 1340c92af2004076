"""What should be in the store: which guests exist, where, and which request ids are spent."""

import copy

import attrs

from numasched import Request


@attrs.frozen
class Claim:
    """What a guest holds on one host. ``description`` is the request that would boot its like."""

    host: str
    hardware: tuple
    description: Request
    operation: str = "boot"
    request_id: str | None = None


@attrs.frozen
class Guest:
    """It has one claim, or the source and the destination of a move. ``ids`` are those since its boot."""

    claims: tuple[Claim, ...]
    ids: frozenset[str] = frozenset()

    @property
    def moving(self):
        return len(self.claims) == 2

    @property
    def hosts(self):
        return {claim.host for claim in self.claims}

    @property
    def description(self):
        return self.claims[0].description


@attrs.define
class Model:
    hosts: dict = attrs.Factory(dict)  # name: inventory
    aggregates: dict = attrs.Factory(dict)  # name: set of hosts
    guests: dict = attrs.Factory(dict)  # instance: Guest
    carried_out: dict = attrs.Factory(dict)  # (instance, request id): request
    ever_placed: set = attrs.Factory(set)
    forced_groups: set = attrs.Factory(set)  # those whose rule a forced boot may have broken

    def copy(self):
        return Model(*map(copy.copy, attrs.astuple(self, recurse=False)))

    def members(self, group):
        return {name: guest for name, guest in self.guests.items() if guest.description.server_group == group}

    def claims_on(self, host):
        return [claim for guest in self.guests.values() for claim in guest.claims if claim.host == host]

    def keep(self, instance, *claims):
        """Leave the guest with these claims. Without any it is gone."""
        guest = self.guests.pop(instance)
        if claims:
            self.guests[instance] = attrs.evolve(guest, claims=claims)


def hardware_of(allocation):
    return dict(allocation.resources), allocation.cells, frozenset(allocation.devices)


def inventory_of(host):
    """The host, without what guests change."""
    devices = [
        attrs.evolve(device, configured=()) if device.configured else device for device in host.devices
    ]
    return attrs.evolve(host, devices=tuple(devices), allocations=())


def allocations_of(fleet, instance):
    """Each (host name, allocation) of the instance, a move's destination last."""
    found = [
        (host.name, held) for host in fleet.hosts for held in host.allocations if held.instance == instance
    ]
    return sorted(found, key=lambda pair: pair[1].role == "destination")


def cpus_of(allocation):
    return [cpu for cell in allocation.cells for cpu in (*cell.pins.values(), *cell.reserved_cpus)]
