"""Confirming, reverting and releasing, by the caller or by the audit."""

from datetime import timedelta

import attrs

from numasched import InvalidRequest
from numasched.operations import audit
from tests.system.catalogue import CONF
from tests.system.operations import UNHEARD, Call, draw_guest, expect, expect_error, expect_success, operation


@attrs.frozen
class End(Call):
    verb: str
    instance: str
    request_id: str | None = None

    @property
    def topic(self):
        return self.verb

    @property
    def instances(self):
        return (self.instance,)

    def make(self, scheduler):
        return getattr(scheduler, self.verb)(self.instance, request_id=self.request_id)

    def twin(self, cloud, dice):
        return attrs.evolve(self, verb=dice.choice(["confirm", "revert", "release"]))

    def check(self, scene, answer):
        guest = scene.model.guests.get(self.instance)
        if guest is None or not (guest.moving or self.verb == "release"):
            expect(answer, False)
            return "idle"
        ids = guest.ids if self.verb == "release" else {guest.claims[-1].request_id}
        if self.request_id and self.request_id not in ids:
            expect(answer, False)
            return "late"
        if self.verb == "confirm" and self.instance in scene.model.waits:
            expect_error(answer, InvalidRequest)
            return "early"
        expect(answer, True)
        kept = {"confirm": guest.claims[1:], "revert": guest.claims[:1], "release": ()}[self.verb]
        scene.model.keep(self.instance, *kept)
        return "done"


@attrs.frozen
class Audit(Call):
    """An audit whose list has one instance as deleted, or as at rest on one end of its move."""

    states: dict
    instance: str
    judged: tuple
    kept: tuple

    def __str__(self):
        return f"Audit of {self.instance}: {self.states[self.instance]}"

    @property
    def instances(self):
        return (self.instance,)

    def make(self, scheduler):
        return audit(scheduler.store, self.states, CONF, release=True, grace=timedelta(0))

    def check(self, scene, answer):
        expect_success(answer)
        guest = scene.model.guests.get(self.instance)
        if guest is None or guest.claims != self.judged:
            return "idle"
        # A rival's claim is younger than the list.
        if answer is not UNHEARD and self.instance in answer.spared:
            return "spared"
        scene.model.keep(self.instance, *self.kept)
        return "mended"


def _draw_end(cloud, dice, verb, instance):
    """With no id, the id of the latest claim, or any that the instance has had."""
    guest = cloud.model.guests.get(instance)
    latest = guest and guest.claims[-1].request_id
    used = sorted(request_id for name, request_id in cloud.model.carried_out if name == instance)
    return End(verb, instance, dice.choice([None, latest, latest, dice.choice(used or ["req-0"])]))


@operation(weight=9)
def end_move(cloud, dice):
    instance = draw_guest(cloud, dice, lambda guest: guest.moving)
    return _draw_end(cloud, dice, dice.choice(["confirm", "revert"]), instance)


@operation(weight=6)
def release(cloud, dice):
    return _draw_end(cloud, dice, "release", draw_guest(cloud, dice))


@operation(weight=2)
def run_audit(cloud, dice):
    guests = cloud.model.guests
    instance = draw_guest(cloud, dice, lambda guest: guest.moving)
    claims = guests[instance].claims if instance in guests else ()
    states = {name: "migrating" if guest.moving else "active" for name, guest in guests.items()}
    states |= {slot.guest: "migrating" for slot in cloud.model.slots.values() if slot.guest}
    if len({claim.host for claim in claims}) == 2 and dice.random() < 0.7:
        kept = dice.choice(claims)
        return Audit(states | {instance: {"state": "active", "host": kept.host}}, instance, claims, (kept,))
    return Audit(states | {instance: "deleted"}, instance, claims, ())
