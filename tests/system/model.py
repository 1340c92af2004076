"""What should be in the store: which guests exist, where, and which request ids are spent."""

import copy

import attrs

from numasched import Request
from numasched.model import Device
from tests.system.catalogue import IN_PLACE, ONE_TIME


@attrs.frozen
class Claim:
    """What a guest holds on one host. ``description`` is the request that would boot its like."""

    host: str
    hardware: tuple
    description: Request
    operation: str = "boot"
    request_id: str | None = None
    started_on: str | None = None  # the host that started the guest, if it has been live-migrated since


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


@attrs.frozen
class Slot:
    """A slot of the reservation: its claim or both ends of its move, and its ``guest`` if it has one."""

    claims: tuple[Claim, ...]
    guest: str | None = None


@attrs.define
class Model:
    hosts: dict = attrs.Factory(dict)  # name: inventory
    aggregates: dict = attrs.Factory(dict)  # name: set of hosts
    guests: dict = attrs.Factory(dict)  # instance: Guest
    carried_out: dict = attrs.Factory(dict)  # (instance, request id): request
    ever_placed: set = attrs.Factory(set)
    forced_groups: set = attrs.Factory(set)  # those whose rule a forced boot or a new label may have broken
    slots: dict = attrs.Factory(dict)  # name: Slot
    waits: dict = attrs.Factory(dict)  # instance: the victims that it still waits for

    def copy(self):
        return Model(*map(copy.copy, attrs.astuple(self, recurse=False)))

    def is_unsettled(self, instance):
        return instance in self.waits or any(instance in victims for victims in self.waits.values())

    def members(self, group):
        return {name: guest for name, guest in self.guests.items() if guest.description.server_group == group}

    def domains(self, guest, label):
        """The domains of the guest's hosts. None stands for a host without the label."""
        return {self.hosts[host].labels.get(label) for host in guest.hosts}

    def claims_on(self, host):
        return [claim for claims in self.claims().values() for claim in claims if claim.host == host]

    def claims(self):
        """The claims of each guest and each unused slot."""
        in_slots = {slot.guest or name: slot.claims for name, slot in self.slots.items()}
        return {instance: guest.claims for instance, guest in self.guests.items()} | in_slots

    def keep(self, instance, *claims):
        """Leave the guest with these claims. Without any it is gone."""
        guest = self.guests.pop(instance)
        for host, address in (_devices_of(guest.claims) - _devices_of(claims)) & ONE_TIME:
            self.hosts[host] = switched(self.hosts[host], {address}, enabled=False)
        if (
            guest.moving
            and claims == guest.claims[:1]
            and guest.claims[1].operation not in ("live-migrate", IN_PLACE)
        ):
            claims = (attrs.evolve(claims[0], started_on=None),)  # the revert of a cold move restarts it
        if claims:
            self.guests[instance] = attrs.evolve(guest, claims=claims)
        else:
            left = {name: victims - {instance} for name, victims in self.waits.items() if name != instance}
            self.waits = {name: victims for name, victims in left.items() if victims}


def _devices_of(claims):
    return {(claim.host, entry.address) for claim in claims for entry in claim.hardware[2]}


def hardware_of(allocation):
    """What it holds. Amounts of other providers than the host have the keys (class, provider, requester)."""
    provided = {
        (name, entry.name, entry.requester): amount
        for entry in allocation.providers
        for name, amount in entry.resources.items()
    }
    return {**allocation.resources, **provided}, allocation.cells, frozenset(allocation.devices)


def inventory_of(host):
    """The host, without what guests change."""
    devices = [
        attrs.evolve(device, configured=()) if device.configured else device for device in host.devices
    ]
    return _with_disabled(attrs.evolve(host, devices=tuple(devices), allocations=()), _disabled(host))


def _disabled(host):
    return {device.address for device in host.devices + host.absent_devices if not device.enabled}


def _with_disabled(host, addresses):
    devices = [attrs.evolve(device, enabled=device.address not in addresses) for device in host.devices]
    absent = sorted(addresses - {device.address for device in devices})
    return attrs.evolve(
        host, devices=devices, absent_devices=[Device(address, enabled=False) for address in absent]
    )


def switched(host, addresses, enabled):
    return _with_disabled(host, _disabled(host) - addresses if enabled else _disabled(host) | addresses)


def described(old, new, reported=False):
    """The inventory after a new description. That cannot enable a one-time device, or one that it lacks."""
    listed = {device.address for device in new.devices if (new.name, device.address) not in ONE_TIME}
    kept = _disabled(old) - (set() if reported else listed) if old else set()
    labelled = attrs.evolve(new, labels=old.labels) if old and (reported or not new.labels) else new
    return switched(inventory_of(labelled), kept, enabled=False)


def allocations_of(fleet, instance):
    """Each (host name, allocation) of the instance, a move's destination last."""
    found = [
        (host.name, held) for host in fleet.hosts for held in host.allocations if held.instance == instance
    ]
    return sorted(found, key=lambda pair: pair[1].role == "destination")


def cpus_of(allocation):
    return [cpu for cell in allocation.cells for cpu in (*cell.pins.values(), *cell.reserved_cpus)]
