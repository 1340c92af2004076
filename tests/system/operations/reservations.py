"""One reservation from beginning to end, while the cloud goes on changing around it.

Its guests have names of their own, so only the calls here move and release them. Any other call meets its
slots as room that is taken.
"""

from datetime import datetime, timedelta

import attrs

from numasched import InvalidRequest, NoValidHost, Request
from numasched.testing import assert_valid_handover
from tests.system import oracle
from tests.system.catalogue import ONE_TIME
from tests.system.model import Claim, Guest, Slot, allocations_of, hardware_of, switched
from tests.system.operations import UNHEARD, Call, draw_call, expect, expect_error, expect_success, scenario
from tests.system.operations.endings import End
from tests.system.operations.fleet import SwitchHost
from tests.system.operations.placing import Schedule, draw_description
from tests.system.operations.reports import SwitchDevice

NAME = "acme"


def _allocation(fleet, name):
    return allocations_of(fleet, name)[0][1]


def _hardware_works(scene, name, slot):
    host = scene.host(slot.claims[0].host)
    disabled = {device.address for device in host.devices if not device.enabled}
    return name not in oracle.broken_guests(host) and disabled.isdisjoint(
        e.address for e in slot.claims[0].hardware[2]
    )


def _wish(model, name, description, **keys):
    return oracle.Wish(name, description, **{"hosts": frozenset(model.hosts), **keys})


def _enter(scene, call, wish):
    """Judge the instance's newest allocation as any new claim is judged, and return that claim."""
    host, allocation = allocations_of(scene.after, wish.instance)[-1]
    Schedule.check_choice(call, scene, wish, host, allocation)
    scene.model.ever_placed.add(wish.instance)
    return Claim(host, hardware_of(allocation), wish.description)


def _without(fleet, names):
    hosts = [
        attrs.evolve(host, allocations=[held for held in host.allocations if held.instance not in names])
        for host in fleet.hosts
    ]
    return attrs.evolve(fleet, hosts=hosts)


def _leave(model, slot, claims):
    """A guest gives up these claims. An unused slot uses no device up."""
    for claim in claims if slot.guest else ():
        used = {entry.address for entry in claim.hardware[2] if (claim.host, entry.address) in ONE_TIME}
        model.hosts[claim.host] = switched(model.hosts[claim.host], used, enabled=False)


@attrs.frozen
class Reserve(Call):
    description: Request
    count: int
    expires_at: datetime | None

    def __str__(self):
        return f"Reserve {self.count} x {self.description.flavor.name}"

    def make(self, scheduler):
        return scheduler.reserve(NAME, self.description, self.count, self.expires_at)

    def check(self, scene, answer):
        model, names = scene.model, [f"{NAME}/slot-{number + 1}" for number in range(self.count)]
        if model.slots:
            expect_success(answer)
            return self._check_repair(scene)
        if isinstance(answer, Exception):
            wish = _wish(model, names[0], self.description)
            assert not oracle.room_for(model, scene.before, wish, self.count), f"wrongly refused: {answer!r}"
            return expect_error(answer, NoValidHost)
        for name in names:
            model.slots[name] = Slot((_enter(scene, self, _wish(model, name, self.description)),))
        return "placed"

    def _check_repair(self, scene):
        model = scene.model
        changed = [
            name
            for name, slot in model.slots.items()
            if not slot.guest and allocations_of(scene.after, name) != allocations_of(scene.before, name)
        ]
        failed = [
            name for name, slot in model.slots.items() if not slot.guest and _has_failed(scene, name, slot)
        ]
        # A rival's report may count as the later call, and a guest's programming may have been passed on.
        moved = [name for name in changed if name in failed or scene.earlier]
        scene.before = _without(scene.before, moved)
        for name in moved:
            model.slots[name] = Slot((_enter(scene, self, _wish(model, name, self.description)),))
        if len(failed) == 1 and not moved and not scene.earlier:
            wish = _wish(model, failed[0], self.description)
            assert not oracle.open_hosts(model, _without(scene.before, failed), wish), "a failed slot stays"
        return "repaired" if moved else "repeated"


def _has_failed(scene, name, slot):
    hosts = [scene.host(claim.host) for claim in slot.claims]
    return len(hosts) == 1 and not (hosts[0].up and hosts[0].enabled and _hardware_works(scene, name, slot))


@attrs.frozen
class TakeSlot(Call):
    instance: str
    description: Request

    def __str__(self):
        return f"TakeSlot {self.instance}"

    def make(self, scheduler):
        return scheduler.schedule(attrs.evolve(self.description, instance=self.instance, reservation=NAME))

    def twin(self, cloud, dice):
        return attrs.evolve(self, instance=cloud.new_name("tenant"))

    def check(self, scene, answer):
        model = scene.model
        if any(slot.guest == self.instance for slot in model.slots.values()):
            expect_success(answer)
            return "repeated"
        if not model.slots:
            return expect_error(answer, InvalidRequest)
        if isinstance(answer, Exception):
            assert not self._ready(scene, model), f"wrongly refused: {answer!r}"
            return expect_error(answer, NoValidHost)
        guest = _allocation(scene.after, self.instance)
        ready = self._ready(scene, model) + (self._ready(scene, scene.earlier[0]) if scene.earlier else [])
        assert guest.slot in ready, f"{self.instance} may not have the slot {guest.slot}"
        assert_valid_handover(_allocation(scene.before, guest.slot), guest)
        model.slots[guest.slot] = attrs.evolve(model.slots[guest.slot], guest=self.instance)
        model.ever_placed.add(self.instance)
        return "placed"

    def _ready(self, scene, model):
        wish = _wish(model, self.instance, self.description)
        return [
            name
            for name, slot in scene.model.slots.items()
            if not slot.guest and _hardware_works(scene, name, slot)
            if (host := model.hosts.get(slot.claims[0].host)) and not oracle.objection(model, host, wish)
        ]


@attrs.frozen
class SlotCall(Call):
    instance: str

    def slot_in(self, model):
        found = [(name, slot) for name, slot in model.slots.items() if (slot.guest or name) == self.instance]
        return found[0] if found else (None, None)


@attrs.frozen
class MoveSlot(SlotCall):
    """The evacuation of a slot's guest, or of an unused slot."""

    def make(self, scheduler):
        return scheduler.schedule(Request(instance=self.instance, operation="evacuate"))

    def check(self, scene, answer):
        model, (name, slot) = scene.model, self.slot_in(scene.model)
        if len(slot.claims) == 2:
            expect_success(answer)
            return "repeated"
        (source,) = slot.claims
        others = frozenset(model.hosts) - {source.host}
        wish = _wish(
            model, self.instance, source.description, hosts=others, operation="evacuate", source=source
        )
        if isinstance(answer, Exception):
            assert not oracle.open_hosts(model, scene.before, wish), f"wrongly refused: {answer!r}"
            return expect_error(answer, NoValidHost)
        model.slots[name] = attrs.evolve(slot, claims=(source, _enter(scene, self, wish)))
        return "placed"


@attrs.frozen
class EndInSlot(SlotCall):
    verb: str

    def make(self, scheduler):
        return getattr(scheduler, self.verb)(self.instance)

    def check(self, scene, answer):
        model, (name, slot) = scene.model, self.slot_in(scene.model)
        if slot is None or (len(slot.claims) == 1 and self.verb != "release"):
            expect(answer, False)
            return "idle"
        expect(answer, True)
        if self.verb == "release":
            held = allocations_of(scene.after, name)
            assert held, f"the slot {name} is not held again"
            _leave(model, slot, slot.claims)
            model.slots[name] = Slot(tuple(claim for claim in slot.claims if claim.host == held[0][0]))
        else:
            kept, dropped = slot.claims[:: -1 if self.verb == "confirm" else 1]
            _leave(model, slot, [dropped])
            model.slots[name] = attrs.evolve(slot, claims=(kept,))
        return self.verb


class Unreserve(Call):
    def __str__(self):
        return "Unreserve"

    def make(self, scheduler):
        return scheduler.unreserve(NAME)

    def check(self, scene, answer):
        slots, scene.model.slots = scene.model.slots, {}
        expect(answer, bool(slots))
        scene.model.guests |= {slot.guest: Guest(slot.claims) for slot in slots.values() if slot.guest}
        return "done" if slots else "idle"


class Expiry(Unreserve):
    """No call is made: the store's clock passes the reservation's time."""

    def check(self, scene, answer):
        return super().check(scene, UNHEARD)


def _expire(cloud, dice, trouble, reserve):
    """The slots are still stored until a write takes them along, so the next calls matter most."""
    cloud.skip_to(reserve.expires_at + timedelta(seconds=1))
    cloud.judge(Expiry(), None)
    cloud.check_schedulers(reserve.description, everyone=dice.random() < 0.5)
    for call in (draw_call(cloud, dice), TakeSlot(cloud.new_name("tenant"), reserve.description)):
        cloud.perform(call, dice, trouble)


def _until_heard(cloud, dice, call, trouble):
    if cloud.perform(call, dice, trouble) is UNHEARD:
        cloud.perform(call, dice)


def _draw_failure(cloud, dice):
    claim = dice.choice(list(cloud.model.slots.values())).claims[0]
    addresses = sorted(entry.address for entry in claim.hardware[2])
    return SwitchDevice(claim.host, addresses[0], False) if addresses else SwitchHost(claim.host, False)


@scenario(weight=2)
def use_a_reservation(cloud, dice, trouble):
    description = attrs.evolve(draw_description(dice), server_group=None)
    expires_at = dice.choice([None, cloud.now() + timedelta(minutes=10)])
    reserve = Reserve(description, dice.choice([1, 2, 2]), expires_at)
    _until_heard(cloud, dice, reserve, trouble)
    for _ in range(7 if cloud.model.slots else 0):
        meets = dice.choice([None, trouble])
        name, slot = dice.choice(sorted(cloud.model.slots.items()))
        step = dice.choice(["take", "take", "leave" if slot.guest else "take", "move", "fail", "other"])
        cloud.note(f"the reservation's next step: {step}")
        if step == "take":
            cloud.perform(TakeSlot(cloud.new_name("tenant"), reserve.description), dice, meets)
        elif step == "leave":
            cloud.perform(EndInSlot(slot.guest, "release"), dice, meets)
        elif step == "move":
            cloud.perform(MoveSlot(slot.guest or name), dice, meets)
            verb = dice.choice(["confirm", "revert", "release" if slot.guest else "confirm"])
            _until_heard(cloud, dice, EndInSlot(slot.guest or name, verb), meets)
        elif step == "fail":
            cloud.perform(failure := _draw_failure(cloud, dice), dice)
            cloud.perform(reserve, dice, meets)
            cloud.perform(attrs.evolve(failure, enabled=True), dice)
        else:
            cloud.perform(draw_call(cloud, dice), dice, meets)
    guests = sorted(slot.guest for slot in cloud.model.slots.values() if slot.guest)
    if expires_at and cloud.model.slots:
        _expire(cloud, dice, trouble, reserve)
    if not expires_at or dice.random() < 0.3:
        _until_heard(cloud, dice, Unreserve(), trouble)
    for guest in guests:
        cloud.perform(End("release", guest), dice)
