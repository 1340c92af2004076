"""The compute agent: fetching, claiming on its own host, and reporting on its devices."""

import attrs

from numasched import InvalidFleet, Reason, Selection
from numasched.operations import Agent
from tests.system.catalogue import CONF, FPGA, FUNCTIONS
from tests.system.model import allocations_of
from tests.system.operations import (
    UNHEARD,
    Call,
    draw_guest,
    draw_host,
    expect,
    expect_error,
    expect_success,
    operation,
    placing,
)


@attrs.frozen
class AgentClaim(placing.ScheduleOn):
    topic = "agent claim"
    sees_every_host = False

    def make(self, scheduler):
        answer = Agent(scheduler.store, self.host, CONF).claim(self.request)
        return [Selection(answer.instance, self.host, 0.0, answer)] if answer else answer

    def wish(self, model, instance):
        return attrs.evolve(super().wish(model, instance), filtered=False)

    def check(self, scene, answer):
        if self.host not in scene.model.hosts:
            return expect_error(answer, InvalidFleet)
        guest = scene.model.guests.get(self.request.instance)
        if guest and not self._is_repeat(scene.model) and self._is_elsewhere(guest):
            expect_error(answer, Reason)
            return "elsewhere"
        standing = self.standing_claim(scene.model, self.request.instance)
        if standing not in (None, placing.INVALID) and standing.host != self.host:
            expect_error(answer, Reason)
            return "elsewhere"
        if standing not in (None, placing.INVALID) and self.request.instance in scene.model.waits:
            expect_error(answer, Reason)
            return "waiting"
        return super().check(scene, answer)

    def _is_repeat(self, model):
        return (self.request.instance, self.request_id) in model.carried_out

    def _is_elsewhere(self, guest):
        return (
            self.host not in guest.hosts
            if self.boots
            else guest.moving and guest.claims[-1].host != self.host
        )

    def standing_claim(self, model, instance):
        """An agent fetches first. A claim on its host is this request's, unless ids tell them apart."""
        guest = model.guests.get(instance)
        here = [claim for claim in guest.claims if claim.host == self.host] if guest else []
        if here and not self._is_repeat(model):
            told_apart = self.request_id and (here[-1].request_id or not (self.boots or guest.moving))
            is_done = self.boots or self.applied_to(here[-1].description) == here[-1].description
            if is_done and not told_apart:
                return here[-1]
        return super().standing_claim(model, instance)


@attrs.frozen
class Fetch(Call):
    host: str
    instance: str

    def make(self, scheduler):
        return Agent(scheduler.store, self.host, CONF).fetch(self.instance)

    def check(self, scene, answer):
        if self.host not in scene.model.hosts:
            return expect_error(answer, InvalidFleet)
        here = [held for name, held in allocations_of(scene.before, self.instance) if name == self.host]
        here = [held for held in here if held.instance not in scene.model.waits]
        expect(answer, here[-1] if here else None)
        return "found" if here else "none"


@attrs.frozen
class ReportFailed(Call):
    host: str
    instance: str

    @property
    def instances(self):
        return (self.instance,)

    def make(self, scheduler):
        return Agent(scheduler.store, self.host, CONF).report_failed(self.instance)

    def check(self, scene, answer):
        if self.host not in scene.model.hosts:
            return expect_error(answer, InvalidFleet)
        expect_success(answer)
        name, latest = (allocations_of(scene.before, self.instance) or [(None, None)])[-1]
        if name != self.host or not latest.reconfigurations:
            expect(answer, ())
            return "idle"
        scene.model.keep(self.instance, *scene.model.guests[self.instance].claims[:-1])
        return "given up"


@attrs.frozen
class ReportConfigured(Call):
    host: str
    function: str

    def make(self, scheduler):
        return Agent(scheduler.store, self.host, CONF).report_configured(FPGA, [self.function])

    def check(self, scene, answer):
        host = scene.host(self.host)
        if host is None or not host.devices:
            return expect_error(answer, InvalidFleet)
        expect_success(answer)
        in_use = {entry.function for held in host.allocations for entry in held.devices}
        lacking = in_use - {None, self.function}
        if answer is not UNHEARD:
            expect(set(answer.program if answer else ()), lacking)
        if not lacking:
            (fpga,) = [device for device in scene.after.host(self.host).devices if device.address == FPGA]
            expect(fpga.configured, (self.function,))
        return "lacking" if lacking else "recorded"


@operation(weight=4)
def agent_claim(cloud, dice):
    request = dice.choice([placing.boot, placing.move])(cloud, dice).request
    request = attrs.evolve(request, force_hosts=(), ignore_hosts=())
    if request.operation in placing.RELOCATIONS:
        request = attrs.evolve(request, flavor=None)
    return AgentClaim(request, draw_host(cloud, dice))


def _draw_guest_and_host(cloud, dice, suits):
    instance = draw_guest(cloud, dice, suits)
    guest = cloud.model.guests.get(instance)
    return guest.claims[-1].host if guest and dice.random() < 0.8 else draw_host(cloud, dice), instance


@operation(weight=1)
def fetch(cloud, dice):
    return Fetch(*_draw_guest_and_host(cloud, dice, lambda guest: guest.moving))


@operation(weight=2)
def report_failed(cloud, dice):
    def has_function(guest):
        return guest.claims[-1].description.flavor.name in FUNCTIONS

    return ReportFailed(*_draw_guest_and_host(cloud, dice, has_function))


@operation(weight=1)
def report_configured(cloud, dice):
    return ReportConfigured(draw_host(cloud, dice), dice.choice(sorted(FUNCTIONS)))
