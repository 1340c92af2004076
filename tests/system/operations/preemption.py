"""One preemption from beginning to end, while the cloud goes on changing around the waiting claim."""

from itertools import combinations

import attrs

from numasched import NoValidHost, Request, Selection
from numasched.operations import Agent
from numasched.testing import assert_valid_preemption
from numasched.testing._rules.preemption import without
from tests.system import invariants, oracle
from tests.system.catalogue import CONF
from tests.system.model import allocations_of
from tests.system.operations import draw_call, draw_host, expect_error, scenario
from tests.system.operations.endings import End
from tests.system.operations.placing import Schedule, draw_description

_MAX_SEARCHED = 4


def _waits(fleet):
    return {
        held.instance: held.waits_for for host in fleet.hosts for held in host.allocations if held.waits_for
    }


@attrs.frozen
class Preempt(Schedule):
    topic = "preempt"
    meets_only_twins = True

    def twin(self, cloud, dice):
        spots = sorted(name for name, guest in cloud.model.guests.items() if guest.description.preemptible)
        if spots and dice.random() < 0.3:
            return End("release", dice.choice(spots))
        return Preempt(attrs.evolve(self.request, instance=cloud.new_name("urgent")))

    def description(self, model, instance):
        return attrs.evolve(super().description(model, instance), preempt=False)

    def check(self, scene, answer):
        outcome = super().check(scene, answer)
        return "waits" if outcome == "placed" and self.request.instance in _waits(scene.after) else outcome

    def _least_cost(self, scene, wish):
        """The least (highest priority, number) of victims, () if none would do, or None if not searched."""
        lower = {
            name: guest.description.priority
            for name, guest in scene.model.guests.items()
            if guest.description.preemptible and guest.description.priority < self.request.priority
        }
        if scene.earlier or _waits(scene.before) or len(lower) > _MAX_SEARCHED:
            return None
        sets = [victims for size in range(len(lower) + 1) for victims in combinations(lower, size)]
        for cost, victims in sorted((self._cost(scene, victims), victims) for victims in sets):
            fleet = attrs.evolve(scene.before, hosts=[without(host, victims) for host in scene.before.hosts])
            if oracle.open_hosts(scene.model, fleet, wish):
                return cost
        return ()

    def _cost(self, scene, victims):
        return max([scene.model.guests[name].description.priority for name in victims], default=-9), len(
            victims
        )

    def check_refusal(self, scene, answer, wanted):
        assert not self._least_cost(scene, self.wish(scene.model, wanted[0])), f"wrongly refused: {answer!r}"
        return expect_error(answer, NoValidHost)

    def check_choice(self, scene, wish, name, allocation):
        assert not oracle.objection(scene.model, scene.host(name), wish)
        assert_valid_preemption(
            scene.before, self.request, Selection(wish.instance, name, 0, allocation), CONF
        )
        least = self._least_cost(scene, wish)
        assert least in (None, self._cost(scene, allocation.waits_for)), f"other victims cost only {least}"
        if allocation.waits_for:
            scene.model.waits[wish.instance] = frozenset(allocation.waits_for)


def _meet_a_waiting_claim(cloud, dice, trouble):
    """Make any call, or try to move one side of a preemption."""
    if dice.random() < 0.25:
        instance, victims = dice.choice(sorted(cloud.model.waits.items()))
        operation = dice.choice(["migrate", "live-migrate", "evacuate", "rebuild"])
        call = Schedule(Request(instance=dice.choice([instance, *sorted(victims)]), operation=operation))
    else:
        call = draw_call(cloud, dice)
    cloud.tally["preempt", "met"] += 1
    cloud.perform(call, dice, dice.choice([None, trouble]))


@scenario(weight=3)
def preemption(cloud, dice, trouble):
    description = attrs.evolve(draw_description(dice), server_group=None, availability_zone=None)
    request = attrs.evolve(description, force_hosts=(draw_host(cloud, dice),))
    priorities = dice.choice([[1], [-1, 0], [-2, -1, 0, 1]])
    for _ in range(3):
        keys = {
            "instance": cloud.new_name("spot"),
            "priority": dice.choice(priorities),
            "preemptible": True,
        }
        if isinstance(cloud.perform(Schedule(attrs.evolve(request, **keys)), dice), Exception):
            break
    for own_trouble in [trouble, *[None] * dice.randrange(2)]:
        urgent = attrs.evolve(request, instance=cloud.new_name("urgent"), priority=1, preempt=True)
        cloud.perform(Preempt(urgent), dice, own_trouble)
    for _ in range(4):
        if cloud.model.waits:
            _meet_a_waiting_claim(cloud, dice, trouble)
    while waits := _waits(cloud.fleet):
        invariants.audit_finds_no_clash(cloud.fleet)
        instance = dice.choice(sorted(waits))
        ((host, _),) = allocations_of(cloud.fleet, instance)
        agent = Agent(cloud.pick_scheduler(dice).store, host, CONF)
        assert agent.fetch(instance) is None, f"{instance} may start before {waits[instance]} have ended"
        ending = dice.choice([instance, *waits[instance] * 3])
        cloud.perform(End("release", ending), dice, None if "rival" in (trouble or "") else trouble)
        left = [victim for victim in waits[instance] if victim in cloud.model.guests]
        if instance in cloud.model.guests:
            assert list(_waits(cloud.fleet).get(instance, ())) == left
            assert bool(agent.fetch(instance)) != bool(left)
    for name in [name for name in cloud.model.guests if name.startswith(("spot", "urgent"))]:
        if dice.random() < 0.8:  # or the cloud would stay full
            cloud.perform(End("release", name), dice)
