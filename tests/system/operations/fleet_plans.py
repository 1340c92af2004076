"""Maintenance waves and rebalancing, carried out while the cloud goes on changing."""

import attrs

from numasched.planning import Plan, Wave, apply_plan, capacity, maintenance_waves, rebalance
from tests.system import oracle
from tests.system.model import inventory_of
from tests.system.operations import Call, expect, scenario
from tests.system.operations.fleet import SwitchHost
from tests.system.operations.placing import draw_description
from tests.system.operations.plans import _carry_out

PERMITTED = [["live-migrate"], ["live-migrate", "migrate"], ["live-migrate", "migrate", "evacuate"]]


@attrs.frozen
class FinishWave(Call):
    """Resume a wave whose moves have all been made."""

    wave: Wave

    def make(self, scheduler):
        return apply_plan(scheduler, self.wave.plan)

    def check(self, scene, answer):
        expect((answer.outcome, answer.made, answer.maintained), ("done", (), self.wave.hosts))
        for name in set(self.wave.hosts) - set(self.wave.plan.outages[0].stay_disabled):
            scene.model.hosts[name] = inventory_of(attrs.evolve(scene.host(name), enabled=True))
        return "done"


@scenario(weight=1)
def maintain_hosts(cloud, dice, trouble):
    names = dice.sample(sorted(cloud.model.hosts), min(len(cloud.model.hosts), dice.choice([2, 3])))
    found = maintenance_waves(cloud.pick_scheduler(dice), names, operation=dice.choice(PERMITTED))
    cloud.note(f"maintain {names}: {found}")
    expect(sorted([*found.blocked, *[name for wave in found.waves for name in wave.hosts]]), sorted(names))
    expect({stuck.host for stuck in found.stuck}, set(found.blocked))
    done = set()
    for wave in found.waves:
        assert done.isdisjoint(move.source for move in wave.plan.moves), "a guest leaves a host that is done"
        for name in wave.hosts:
            cloud.perform(SwitchHost(name, False), dice)
        if not _carry_out(cloud, dice, Plan(wave.plan.moves), trouble if wave is found.waves[-1] else None):
            return
        cloud.perform(FinishWave(wave), dice)
        assert not any(cloud.model.claims_on(name) for name in wave.hosts)
        done.update(wave.hosts)


@scenario(weight=1)
def rebalance_for_a_guest(cloud, dice, trouble):
    request, scheduler = draw_description(dice), cloud.pick_scheduler(dice)
    if oracle.names_an_unknown_label(cloud.model, request):
        return
    found = rebalance(scheduler, request, max_moves=2, operation=dice.choice(PERMITTED))
    cloud.note(f"rebalance for {request}: {found}")
    expect(found.before, capacity(scheduler, request).total)
    cloud.tally["rebalance", "found" if found.plan.moves else "idle"] += 1
    if found.plan.moves and _carry_out(cloud, dice, found.plan, trouble):
        expect(found.after, capacity(scheduler, request).total)
