"""Boots, batches and moves: by `schedule`, or by `select` and a later `claim`."""

import attrs

from numasched import InvalidRequest, NoValidHost, Reason, Request, dump
from numasched.model import Image
from tests.system import oracle
from tests.system.catalogue import FLAVORS, GROUPS, INSTANCES, PORTS, PROJECTS, RACKED
from tests.system.model import Claim, Guest, allocations_of, hardware_of
from tests.system.operations import (
    UNHEARD,
    Call,
    draw_guest,
    draw_host,
    draw_new_id,
    expect,
    expect_error,
    operation,
    scenario,
)

BOOTS = ("boot", "unshelve")
RELOCATIONS = ("migrate", "live-migrate", "evacuate")
INVALID = "invalid"


@attrs.frozen
class Schedule(Call):
    request: Request
    sees_every_host = True

    def __str__(self):
        flavor = {"flavor": self.request.flavor.name} if self.request.flavor else {}
        return f"{type(self).__name__} {dump(self.request) | flavor}"

    @property
    def topic(self):
        return "batch" if len(self.instances) > 1 else str(self.request.operation)

    @property
    def request_id(self):
        return self.request.request_id

    @property
    def instances(self):
        return self.request.instances or (self.request.instance,)

    @property
    def kind(self):
        return self.request.operation

    @property
    def boots(self):
        return self.request.operation in BOOTS

    def make(self, scheduler):
        return scheduler.schedule(self.request)

    def twin(self, cloud, dice):
        if self.boots:
            request = attrs.evolve(self.request, instance=draw_free_names(cloud, dice)[0], instances=())
        else:
            request = self.request
        return Schedule(attrs.evolve(request, request_id=draw_new_id(cloud, dice)))

    def check(self, scene, answer):
        model = scene.model
        standing = {instance: self.standing_claim(model, instance) for instance in self.instances}
        if INVALID in standing.values():
            expect_error(answer, InvalidRequest)
            return "late" if self.has_ended(model) else "invalid"
        wanted = [instance for instance, claim in standing.items() if claim is None]
        if isinstance(answer, Exception | Reason):
            assert wanted, f"a repeat is wrongly refused: {answer!r}"
            return self.check_refusal(scene, answer, wanted)
        for instance in wanted:
            standing[instance] = self.check_new_claim(scene, instance)
        if answer is not UNHEARD:
            given = [(each.instance, each.host, hardware_of(each.allocation)) for each in answer]
            expect(given, [(instance, claim.host, claim.hardware) for instance, claim in standing.items()])
        return "placed" if wanted else "repeated"

    def has_ended(self, model):
        instance = self.instances[0]
        was_made = (instance, self.request_id) in model.carried_out
        return was_made and self.standing_claim(model, instance) is INVALID

    def standing_claim(self, model, instance):
        """The claim that a repeat gets, None if the request is to be carried out, or `INVALID`."""
        request, guest = self.request, model.guests.get(instance)
        if first := model.carried_out.get((instance, self.request_id)):
            claims = guest.claims if guest and first == request else ()
            return next((claim for claim in claims if claim.request_id == self.request_id), INVALID)
        if self.sees_every_host and oracle.names_an_unknown_label(model, request):
            return INVALID
        if guest is None:
            return None if self.boots else INVALID
        description = self.description(model, instance)
        if self.boots:
            return guest.claims[0] if not self.request_id and description == guest.description else INVALID
        if request.operation != "resize" and description.flavor != guest.description.flavor:
            return INVALID
        if not guest.moving:
            return INVALID if model.is_unsettled(instance) else None
        last = guest.claims[-1]
        same_move = (last.operation, last.description) == (self.kind, description)
        allowed = last.host in (request.force_hosts or [last.host]) and last.host not in request.ignore_hosts
        return last if same_move and allowed and not self.request_id else INVALID

    def description(self, model, instance):
        """The guest as it will be."""
        request = self.request
        if self.boots:
            call = ("operation", "instance", "instances", "request_id", "force_hosts", "ignore_hosts")
            return attrs.evolve(request, **{key: getattr(Request(), key) for key in call})
        return self.applied_to(model.guests[instance].description)

    def applied_to(self, description):
        image = self.request.image if self.request.image.id else description.image
        flavor, attached = self.request.flavor or description.flavor, description.attached_devices
        if (flavor.name == "gpu") != (description.flavor.name == "gpu"):  # the new flavor's number counts
            attached = {alias: count for alias, count in attached.items() if alias != "gpu"}
        return attrs.evolve(description, flavor=flavor, image=image, attached_devices=attached)

    def wish(self, model, instance):
        request, forced = self.request, bool(self.request.force_hosts)
        hosts = frozenset(request.force_hosts or model.hosts) - set(request.ignore_hosts)
        if request.operation in RELOCATIONS:
            hosts -= model.guests[instance].hosts
        description = self.description(model, instance)
        source = None if self.boots else model.guests[instance].claims[0]
        return oracle.Wish(
            instance, description, hosts, not forced, not (forced and self.boots), request.operation, source
        )

    def check_refusal(self, scene, answer, wanted, kind=NoValidHost):
        expect_error(answer, kind)
        assert self.request.operation != "rebuild", f"wrongly refused: {answer!r}"
        wish = self.wish(scene.model, wanted[0])
        assert not oracle.room_for(scene.model, scene.before, wish, len(wanted)), (
            f"wrongly refused: {answer!r}"
        )
        return "refused"

    def check_new_claim(self, scene, instance):
        """Judge what the store has gained, and enter it in the model."""
        model, request = scene.model, self.request
        guest, wish = model.guests.get(instance, Guest(())), self.wish(model, instance)
        stored = allocations_of(scene.after, instance)
        if request.operation == "rebuild":
            (old,) = guest.claims
            request_id = self.request_id or old.request_id
            claims = (
                attrs.evolve(old, description=wish.description, request_id=request_id, started_on=None),
            )
        else:
            assert len(stored) == len(guest.claims) + 1, f"{instance} has no new claim"
            name, allocation = stored[-1]
            self.check_choice(scene, wish, name, allocation)
            new = Claim(name, hardware_of(allocation), wish.description, self.kind, self.request_id)
            if request.operation == "live-migrate":
                new = attrs.evolve(new, started_on=wish.source.started_on or wish.source.host)
            elif request.in_place:
                new = attrs.evolve(new, started_on=wish.source.started_on)
            claims = (*guest.claims, new)
        model.guests[instance] = Guest(claims, guest.ids | {self.request_id} - {None})
        model.ever_placed.add(instance)
        if self.request_id:
            model.carried_out[instance, self.request_id] = request
        if not wish.grouped and request.server_group != RACKED:
            model.forced_groups.add(request.server_group)
        return claims[-1]

    def check_choice(self, scene, wish, name, allocation):
        host = scene.host(name)
        objection = oracle.objection(scene.model, host, wish)
        # A rival that wrote elsewhere may count as the later call. The invariants still guard the groups.
        if objection and scene.earlier and name in scene.earlier[0].hosts:
            was_up = scene.earlier[0].hosts[name].up  # a change of status never holds up a claim
            objection = oracle.objection(scene.earlier[0], attrs.evolve(host, up=host.up or was_up), wish)
        assert not objection, f"{wish.instance} may not go to {name}: {objection}"
        oracle.assert_fits(host, wish, allocation, scene.before)
        hosts = [oracle.with_guest(host, allocation) if each is host else each for each in scene.before.hosts]
        scene.before = attrs.evolve(scene.before, hosts=tuple(hosts))  # for the rest of a batch


@attrs.frozen
class Select(Schedule):
    topic = "select"
    request_id = None  # it is not worth delivering again

    def make(self, scheduler):
        return scheduler.select(self.request)

    def check(self, scene, answer):
        (instance,) = self.instances
        standing = Schedule(self.request).standing_claim(scene.model, instance)
        if standing is INVALID:
            return expect_error(answer, InvalidRequest)
        if standing:
            expect([each.host for each in answer], [standing.host])
            return "repeated"
        if isinstance(answer, Exception):
            return self.check_refusal(scene, answer, [instance])
        wish = self.wish(scene.model, instance)
        for selection in (*answer, *answer[0].alternates):
            self.check_choice(attrs.evolve(scene), wish, selection.host, selection.allocation)
        return "selected"


@attrs.frozen
class ScheduleOn(Schedule):
    """A request that is tried on one host only."""

    host: str

    def __str__(self):
        return f"{super().__str__()} on {self.host}"

    def wish(self, model, instance):
        wish = super().wish(model, instance)
        return attrs.evolve(wish, hosts=wish.hosts & {self.host})

    def check_refusal(self, scene, answer, wanted):
        return super().check_refusal(scene, answer, wanted, Reason)


@attrs.frozen
class ClaimSelection(ScheduleOn):
    selection: object
    topic = "claim"

    def make(self, scheduler):
        answer = scheduler.claim(self.selection)
        return [answer] if answer else answer


def draw_description(dice):
    return Request(
        flavor=dice.choice([*FLAVORS.values(), FLAVORS["pinned"]]),
        ports=dice.choice([()] * 8 + [PORTS[:1], PORTS[1:]]),
        project_id=dice.choice(PROJECTS),
        availability_zone=dice.choice([None, None, None, "east"]),
        server_group=dice.choice([None, None, *GROUPS]),
    )


def draw_free_names(cloud, dice, count=1):
    """Mostly names that hold no claim. They come back, so that late calls meet a later boot."""
    free = [name for name in INSTANCES if name not in cloud.model.guests][: count + 1]
    return tuple(dice.sample(free if len(free) >= count and dice.random() < 0.92 else INSTANCES, count))


def _draw_call_keys(cloud, dice):
    where = dice.choice([None] * 7 + ["force_hosts", "force_hosts", "ignore_hosts"])
    hosts = {where: (draw_host(cloud, dice),)} if where else {}
    return {"request_id": draw_new_id(cloud, dice), **hosts}


@operation(weight=10)
def boot(cloud, dice):
    (instance,) = draw_free_names(cloud, dice)
    keys = {"operation": dice.choice(["boot"] * 4 + ["unshelve"]), **_draw_call_keys(cloud, dice)}
    return Schedule(attrs.evolve(draw_description(dice), instance=instance, **keys))


@operation(weight=3)
def batch(cloud, dice):
    instances = draw_free_names(cloud, dice, dice.choice([2, 2, 3]))
    return Schedule(attrs.evolve(draw_description(dice), instances=instances, **_draw_call_keys(cloud, dice)))


@operation(weight=12)
def move(cloud, dice):
    instance = draw_guest(cloud, dice, lambda guest: not guest.moving)
    kind = dice.choice([*RELOCATIONS, "resize", "resize"])
    # Only a resize may change the flavor, but a cold move takes the caller's word about an imported guest.
    with_flavor = kind == "resize" or (instance in INSTANCES and dice.random() < 0.1)
    flavor = dice.choice(list(FLAVORS.values())) if with_flavor else None
    image = Image(dice.choice([None, None, "new"]) if kind == "resize" else None)
    return Schedule(Request(flavor, image, operation=kind, instance=instance, **_draw_call_keys(cloud, dice)))


@operation(weight=2)
def rebuild(cloud, dice):
    keys = {"instance": draw_guest(cloud, dice), "request_id": draw_new_id(cloud, dice)}
    return Schedule(Request(image=Image(dice.choice(["old", "new"])), operation="rebuild", **keys))


@scenario(weight=3)
def select(cloud, dice, trouble):
    request = dice.choice([boot, move])(cloud, dice).request
    answer = cloud.perform(Select(request), dice, trouble)
    if isinstance(answer, list):
        chosen = dice.choice([*answer, *answer[0].alternates])
        cloud.selections.append(ClaimSelection(request, chosen.host, chosen))


@operation(weight=4)
def claim_a_selection(cloud, dice):
    return dice.choice(cloud.selections[-2:]) if cloud.selections else boot(cloud, dice)


@operation(weight=10)
def deliver_again(cloud, dice):
    """Any earlier call with a request id, and often a request whose claim has ended."""
    late = [call for call in cloud.sent if isinstance(call, Schedule) and call.has_ended(cloud.model)]
    calls = dice.choice([late, cloud.sent]) or cloud.sent
    return dice.choice(calls) if calls else boot(cloud, dice)


@operation(weight=1)
def reuse_an_id(cloud, dice):
    if not cloud.model.carried_out:
        return boot(cloud, dice)
    instance, request_id = dice.choice(sorted(cloud.model.carried_out))
    return Schedule(Request(operation=dice.choice(RELOCATIONS), instance=instance, request_id=request_id))
