"""Unlike boots and moves in one commit, and affinity groups that move as one."""

from itertools import permutations

import attrs

from numasched import InvalidRequest, NoValidHost, Request
from tests.system import oracle
from tests.system.catalogue import GROUPS, RACKED
from tests.system.model import Claim, Guest, hardware_of
from tests.system.operations import UNHEARD, Call, draw_new_id, expect, expect_error, operation
from tests.system.operations.placing import (
    INVALID,
    RELOCATIONS,
    Schedule,
    draw_description,
    draw_free_names,
    move,
)


@attrs.frozen
class Member(Schedule):
    """One request of a gang. It may be kept to one ``host``, as a plan's move is."""

    host: str | None = None
    companions: frozenset = frozenset()

    def wish(self, model, instance):
        wish = super().wish(model, instance)
        hosts = wish.hosts if self.host is None else wish.hosts & {self.host}
        return attrs.evolve(wish, hosts=hosts, companions=self.companions)


@attrs.frozen
class Gang(Call):
    members: tuple[Member, ...]

    def __str__(self):
        return f"Gang of {', '.join(map(str, self.members))}"

    @property
    def topic(self):
        return "gang" if any(member.boots for member in self.members) else "group move"

    @property
    def request_id(self):
        return self.members[0].request_id

    @property
    def instances(self):
        return tuple(member.request.instance for member in self.members)

    def make(self, scheduler):
        return scheduler.schedule_all([member.request for member in self.members])

    def check(self, scene, answer):
        model = scene.model
        movers = frozenset(member.request.instance for member in self.members if not member.boots)
        members = {m.request.instance: attrs.evolve(m, companions=movers) for m in self.members}
        standing = {name: member.standing_claim(model, name) for name, member in members.items()}
        if INVALID in standing.values() or len(members) < len(self.members):
            expect_error(answer, InvalidRequest)
            return "invalid"
        wanted = [members[name] for name, claim in standing.items() if claim is None]
        if isinstance(answer, Exception):
            expect_error(answer, NoValidHost)
            fits = any(_fits_in_turn(model, scene.before, order) for order in permutations(wanted))
            assert not fits, f"wrongly refused: {answer!r}"
            return "refused"
        for member in wanted:
            standing[member.request.instance] = member.check_new_claim(scene, member.request.instance)
        # Until all its moves have ended in the same way, a group that moves as one may yet be split.
        groups = [model.guests[name].description.server_group for name in members]
        model.forced_groups |= {
            group
            for name, group in zip(members, groups, strict=True)
            if name in movers and group in (GROUPS[0], RACKED) and groups.count(group) > 1
        }
        if answer is not UNHEARD:
            given = [(each.instance, each.host, hardware_of(each.allocation)) for each in answer]
            expect(given, [(name, claim.host, claim.hardware) for name, claim in standing.items()])
        return "placed" if wanted else "repeated"


def _fits_in_turn(model, fleet, members):
    """Try every host for each member. On each it takes one allocation, so it may miss an arrangement."""
    if not members:
        return True
    member, instance = members[0], members[0].request.instance
    wish = member.wish(model, instance)
    for host in fleet.hosts:
        if not oracle.objection(model, host, wish) and (found := oracle.fit(host, wish, fleet)):
            after, earlier = model.copy(), model.guests.get(instance, Guest(())).claims
            after.guests[instance] = Guest((*earlier, Claim(host.name, (), wish.description)))
            hosts = [oracle.with_guest(host, found) if other is host else other for other in fleet.hosts]
            if _fits_in_turn(after, attrs.evolve(fleet, hosts=tuple(hosts)), members[1:]):
                return True
    return False


@attrs.frozen
class Several(Call):
    """Calls that have all been made by the time that the store is looked at."""

    calls: tuple

    @property
    def topic(self):
        return self.calls[0].topic

    def check(self, scene, answer):
        return [call.check(scene, answer) for call in self.calls][0]  # noqa: RUF015 - each changes the model


@operation(weight=4)
def gang(cloud, dice):
    request_id, group = draw_new_id(cloud, dice), dice.choice([None, *GROUPS])
    requests = [
        attrs.evolve(draw_description(dice), instance=name, server_group=dice.choice([group, group, None]))
        for name in draw_free_names(cloud, dice, 2)
    ]
    if dice.random() < 0.4:
        requests.insert(dice.randrange(3), attrs.evolve(move(cloud, dice).request, force_hosts=()))
    return Gang(tuple(Member(attrs.evolve(request, request_id=request_id)) for request in requests))


@operation(weight=3)
def move_a_group(cloud, dice):
    groups = [names for group in GROUPS if 1 < len(names := sorted(cloud.model.members(group))) <= 3]
    if not groups:
        return gang(cloud, dice)
    keys = {"operation": dice.choice(RELOCATIONS), "request_id": draw_new_id(cloud, dice)}
    return Gang(tuple(Member(Request(instance=name, **keys)) for name in dice.choice(groups)))
