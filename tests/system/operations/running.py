"""A running guest is resized in place, or gains or drops a device."""

import attrs

from numasched import InvalidRequest, NoValidHost, Request
from tests.system import oracle
from tests.system.catalogue import FLAVORS, GPU, IN_PLACE, VF
from tests.system.invariants import same_view
from tests.system.model import allocations_of, hardware_of
from tests.system.operations import (
    UNHEARD,
    Call,
    draw_guest,
    draw_new_id,
    expect,
    expect_error,
    expect_success,
    operation,
)
from tests.system.operations.placing import INVALID, Schedule

_ALIASES = ("gpu", "vf")
#: Flavors between which a guest can be resized in place.
_ALIKE = (("pinned", "large", "emulator", "mixed", "huge", "gpu"), ("floating", "vgpu", "seat"))


def _shape(flavor):
    """What a resize in place cannot change."""
    alike = next((names for names in _ALIKE if flavor.name in names), None)
    return alike or flavor.name


def _host_cells(allocation):
    return [cell.host_cell for cell in allocation.cells]


def _pins(allocation):
    return {cpu for cell in allocation.cells for cpu in cell.pins.values()}


@attrs.frozen
class ResizeInPlace(Schedule):
    topic = kind = IN_PLACE

    def twin(self, cloud, dice):
        return resize_in_place(cloud, dice)

    def check(self, scene, answer):
        (instance,) = self.instances
        if self.standing_claim(scene.model, instance) is None:
            ((_, held),) = allocations_of(scene.before, instance)
            old = scene.model.guests[instance].description.flavor
            if held.former_hardware or _shape(old) != _shape(self.request.flavor):
                expect_error(answer, InvalidRequest)
                return INVALID
        return super().check(scene, answer)

    def wish(self, model, instance):
        return attrs.evolve(super().wish(model, instance), hosts=frozenset(model.guests[instance].hosts))

    def _alone(self, scene, instance):
        """The guest's allocation, and its host and the fleet with all that it holds free for it."""
        ((name, held),) = allocations_of(scene.before, instance)
        host = scene.host(name)
        own = oracle.addresses_of(held)
        freed = attrs.evolve(
            host,
            allocations=[other for other in host.allocations if other is not held],
            devices=[attrs.evolve(d, enabled=d.enabled or d.address in own) for d in host.devices],
        )
        hosts = [freed if other is host else other for other in scene.before.hosts]
        return held, freed, attrs.evolve(scene.before, hosts=hosts)

    def check_refusal(self, scene, answer, wanted):
        wish = self.wish(scene.model, wanted[0])
        held, host, fleet = self._alone(scene, wish.instance)
        if not oracle.objection(scene.model, host, wish):
            assert not oracle.fit(host, wish, fleet, _host_cells(held)), f"wrongly refused: {answer!r}"
        return expect_error(answer, NoValidHost)

    def check_choice(self, scene, wish, name, allocation):
        held, host, fleet = self._alone(scene, wish.instance)
        models = [scene.model, *(scene.earlier or ())[:1]]
        assert name == host.name and not all(oracle.objection(model, host, wish) for model in models)
        assert _host_cells(allocation) == _host_cells(held), "it has left its cells"
        kept = _pins(held) & _pins(allocation)
        assert len(kept) == min(len(_pins(held)), len(_pins(allocation))), "it has lost pins"
        # Only growth needs room, so on a host that no longer has room for the old size there is no rule.
        old = attrs.evolve(wish, description=wish.source.description)
        if oracle.fit(host, old, fleet, _host_cells(held)):
            oracle.assert_fits(host, wish, allocation, fleet)


@attrs.frozen
class ChangeDevice(Call):
    instance: str

    @property
    def instances(self):
        return (self.instance,)

    def twin(self, cloud, dice):
        return attach_device(cloud, dice)

    def record(self, scene, answer, devices, alias, change):
        """Check that the guest has these devices and is otherwise as it was, and enter that in the model."""
        (claim,) = scene.model.guests[self.instance].claims
        ((_, before),), ((_, after),) = (
            allocations_of(fleet, self.instance) for fleet in (scene.before, scene.after)
        )
        same_view((before, scene.host(claim.host)), (after, scene.after.host(claim.host)), alias)
        counts = {**claim.description.attached_devices}
        counts[alias] = counts.get(alias, 0) + change
        attached = {name: count for name, count in counts.items() if count}
        description = attrs.evolve(claim.description, attached_devices=attached)
        hardware = (*claim.hardware[:2], devices)
        if answer is not UNHEARD:
            expect((answer.host, hardware_of(answer.allocation)), (claim.host, hardware))
        scene.model.keep(self.instance, attrs.evolve(claim, hardware=hardware, description=description))
        return "done"


@attrs.frozen
class AttachDevice(ChangeDevice):
    alias: str
    request_id: str | None
    topic = "attach a device"

    def make(self, scheduler):
        return scheduler.attach_device(self.instance, self.alias, self.request_id)

    def check(self, scene, answer):
        guest, key = scene.model.guests.get(self.instance), (self.instance, self.request_id)
        if guest and key in scene.model.carried_out:
            if all(entry.request_id != self.request_id for entry in guest.claims[0].hardware[2]):
                expect_error(answer, InvalidRequest)
                return "late"
            expect_success(answer)
            return "repeated"
        if guest is None or guest.moving:
            expect_error(answer, InvalidRequest)
            return INVALID
        (claim,) = guest.claims
        _, cells, devices = claim.hardware
        usable = self._usable(scene.host(claim.host), {cell.host_cell for cell in cells})
        if not usable:
            return expect_error(answer, NoValidHost)
        expect_success(answer)
        ((_, stored),) = allocations_of(scene.after, self.instance)
        added = set(stored.devices) - devices
        assert len(added) == 1 and {entry.address for entry in added} <= usable, f"it has gained {added}"
        if self.request_id:
            scene.model.carried_out[key] = self
        return self.record(scene, answer, devices | added, self.alias, 1)

    def _usable(self, host, cells):
        """A GPU must be on one of the guest's cells, if it has any. A VF may be anywhere."""
        if self.alias == "vf":
            fitting = [device for device in host.devices if device.type == "type-VF"]
        else:
            gpus = [d for d in host.devices if d.address == GPU and d.vendor_id == "10de"]
            fitting = [gpu for gpu in gpus if not cells or gpu.cell in cells]
        held = {address for allocation in host.allocations for address in oracle.addresses_of(allocation)}
        return {device.address for device in fitting if device.enabled} - held


@attrs.frozen
class DetachDevice(ChangeDevice):
    address: str
    topic = "detach a device"

    def make(self, scheduler):
        return scheduler.detach_device(self.instance, self.address)

    def check(self, scene, answer):
        guest = scene.model.guests.get(self.instance)
        devices = guest.claims[0].hardware[2] if guest else ()
        entry = next((entry for entry in devices if entry.address == self.address), None)
        if guest is None or guest.moving or (entry and entry.requester not in _ALIASES):
            expect_error(answer, InvalidRequest)
            return INVALID
        expect_success(answer)
        return self.record(scene, answer, devices - {entry}, entry.requester, -1) if entry else "idle"


@operation(weight=6)
def resize_in_place(cloud, dice):
    instance = draw_guest(cloud, dice, lambda guest: not guest.moving)
    guest = cloud.model.guests.get(instance)
    alike = guest and dice.random() < 0.9 and _shape(guest.description.flavor)
    name = alike if isinstance(alike, str) else dice.choice(alike or list(FLAVORS))
    keys = {"instance": instance, "request_id": draw_new_id(cloud, dice)}
    return ResizeInPlace(Request(FLAVORS[name], operation="resize", in_place=True, **keys))


@operation(weight=3)
def attach_device(cloud, dice):
    instance = draw_guest(cloud, dice, lambda guest: not guest.moving)
    return AttachDevice(instance, dice.choice(_ALIASES), draw_new_id(cloud, dice))


@operation(weight=2)
def detach_device(cloud, dice):
    def has_one(guest):
        return not guest.moving and any(entry.requester in _ALIASES for entry in guest.claims[0].hardware[2])

    if not any(map(has_one, cloud.model.guests.values())) and dice.random() < 0.7:
        return attach_device(cloud, dice)
    instance = draw_guest(cloud, dice, has_one)
    guest = cloud.model.guests.get(instance)
    held = sorted(entry.address for entry in guest.claims[0].hardware[2]) if guest else []
    return DetachDevice(instance, dice.choice([*held * 4, GPU, VF]))
