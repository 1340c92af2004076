"""The machine catches schedulers that are wrong on purpose. Each fault comes in through a public seam."""

import contextlib
import re
from random import Random

import attrs
import pytest

from numasched import Fleet, InvalidRequest, NoValidHost, Scheduler, StoreUnavailable
from numasched.filters import Filter
from tests.system.databases import Memory, Sqlite
from tests.system.machine import draw_steps, play

pytestmark = pytest.mark.filterwarnings("ignore::numasched.NumaschedWarning")


class RefusesEverything(Scheduler):
    def schedule(self, request):
        raise NoValidHost(self.explain(request))


class NoMovesToB(Filter):
    def host_passes(self, host, request):
        return host.name != "b" or request.operation in ("boot", "unshelve", "rebuild")


class RefusesOneFittingHost(Scheduler):
    def __init__(self, store, conf, *, filters, **options):
        super().__init__(store, conf, filters=[*filters, NoMovesToB()], **options)


class RanksFromAStaleCache(Scheduler):
    """It notices only its own claims."""

    cache = None

    def schedule(self, request):
        self.cache = None
        return super().schedule(request)

    def rank(self, request):
        self.cache = self.cache or Scheduler(self.fleet, self.conf)
        return self.cache.rank(request)


class GivesAPinTwice(Scheduler):
    """The members of a batch do not see each other."""

    def schedule(self, request):
        if not request.instances:
            return super().schedule(request)
        first, *others = self.select(request)
        twins = [attrs.evolve(first.allocation, instance=each.instance) for each in (first, *others)]
        if not any(cell.pins for cell in first.allocation.cells):
            return super().schedule(request)
        self.store.import_fleet(Fleet((attrs.evolve(self.store.host(first.host), allocations=tuple(twins)),)))
        return super().schedule(request)


class PlacesAGangOneByOne(Scheduler):
    def schedule_all(self, requests):
        return [selection for request in requests for selection in self.schedule(request)]


class IgnoresTheIdOfARequest(Scheduler):
    def schedule(self, request):
        return super().schedule(attrs.evolve(request, request_id=None))


class IgnoresTheIdOfARevert(Scheduler):
    def revert(self, instance, request_id=None):
        return super().revert(instance)


class BreaksAGroup(Scheduler):
    """It picks a boot's host as if there were no group, and forces that host."""

    def schedule(self, request):
        has_policy = request.server_group and request.server_group.policy
        if has_policy and not (request.force_hosts or request.instances):
            best = self.rank(attrs.evolve(request, server_group=None))[:1]
            request = attrs.evolve(request, force_hosts=tuple(ranked.host for ranked in best))
        return super().schedule(request)


class IgnoresCpuFeatures(Scheduler):
    def __init__(self, store, conf, **options):
        lenient = conf.with_overrides({"numasched": {"disabled_move_rules": ["missing-cpu-features"]}})
        super().__init__(store, lenient, **options)


class RefusesAfterALostRace(Scheduler):
    def __init__(self, store, conf, **options):
        self.decisions = []
        super().__init__(store, conf, on_decision=self.decisions.append, **options)

    def schedule(self, request):
        selections = super().schedule(request)
        if self.decisions[-1].conflicts:
            raise NoValidHost(self.explain(request))
        return selections


class StaysBusyAfterAnInterrupt(Scheduler):
    busy = False

    def schedule(self, request):
        assert not self.busy, "still busy"
        self.busy = True
        try:
            selections = super().schedule(request)
        except Exception:
            self.busy = False
            raise
        self.busy = False
        return selections


class TakesALostReplyForARefusal(Scheduler):
    def schedule(self, request):
        try:
            return super().schedule(request)
        except StoreUnavailable:
            raise NoValidHost(self.explain(request)) from None


class FreesAOneTimeDevice(Scheduler):
    def release(self, instance, request_id=None):
        enabled = {(host.name, d.address) for host in self.fleet.hosts for d in host.devices if d.enabled}
        released = super().release(instance, request_id)
        for host, address in enabled:
            self.store.enable_device(host, address)
        return released


class ReportsInSilence(Scheduler):
    """Its store names no guest."""

    def __init__(self, store, conf, **options):
        super().__init__(store, conf, **options)
        report_many = store.report_many
        store.report_many = lambda reports: report_many(reports)[:0]


class RestartsAGuestForAPort(Scheduler):
    """The guest comes back with a socket for each vCPU."""

    def attach_port(self, instance, port):
        selection = super().attach_port(instance, port)
        if (vcpus := selection.allocation.request.flavor.vcpus) > 1:
            image = {"properties": {"hw_cpu_sockets": vcpus}}
            with contextlib.suppress(NoValidHost):
                self.schedule({"instance": instance, "operation": "rebuild", "image": image})
        return selection


class ForgetsToHoldASlotAgain(Scheduler):
    def release(self, instance, request_id=None):
        slots = {held.slot for _, held in self.store.find(instance) if held.slot}
        released = super().release(instance, request_id)
        for slot in slots:
            super().release(slot)
        return released


class PreemptsItsEquals(Scheduler):
    def schedule(self, request):
        return super().schedule(attrs.evolve(request, priority=request.priority + request.preempt))


class ResizesBesideItself(Scheduler):
    def schedule(self, request):
        if request.in_place and (found := self.store.find(request.instance)):
            with contextlib.suppress(InvalidRequest):  # the real call below decides what is invalid
                self.select(request)
                request = attrs.evolve(request, in_place=False, force_hosts=(found[0][0],))
        return super().schedule(request)


class AttachesOneDeviceTooMany(Scheduler):
    def attach_device(self, instance, alias, request_id=None):
        super().attach_device(instance, alias, request_id)
        return super().attach_device(instance, alias)


@attrs.frozen
class Fault:
    """A faulty scheduler, the operations and troubles that show it, and the machine's complaint."""

    scheduler_class: type
    operations: str
    complaint: str
    troubles: tuple = (None,)
    database: type = Memory

    def play(self, seed):
        dice = Random(seed)
        steps = draw_steps(dice, self.troubles, names=self.operations.split())
        play(self.database(), steps, dice, self.scheduler_class)


FAULTS = [
    Fault(
        ResizesBesideItself, "boot resize_in_place", "it has lost pins|it has left its cells|wrongly refused"
    ),
    Fault(AttachesOneDeviceTooMany, "boot attach_device", "it has gained|wrongly refused|other claims"),
    Fault(PlacesAGangOneByOne, "gang", "other claims|wrongly refused|the answer is NoValidHost"),
    Fault(PreemptsItsEquals, "preemption", "priority-too-high"),
    Fault(ForgetsToHoldASlotAgain, "use_a_reservation", "is not held again"),
    Fault(FreesAOneTimeDevice, "boot attach_device release", "other hosts than the model"),
    Fault(ReportsInSilence, "boot report", r"the answer is \[\], not \['"),
    Fault(RefusesEverything, "boot", "wrongly refused"),
    Fault(RefusesOneFittingHost, "boot move end_move", "wrongly refused"),
    Fault(RanksFromAStaleCache, "boot release", "a scheduler ranks"),
    Fault(GivesAPinTwice, "batch release release", "given twice"),
    Fault(IgnoresTheIdOfARequest, "boot release deliver_again", "the answer is|has no new claim"),
    Fault(
        IgnoresTheIdOfARevert,
        "boot move move end_move end_move deliver_again",
        "the answer is True, not False",
    ),
    Fault(BreaksAGroup, "boot boot release", "the server group"),
    Fault(IgnoresCpuFeatures, "move move end_move", "the CPU lacks a feature"),
    Fault(RefusesAfterALostRace, "boot release", "wrongly refused", ("rival in the decision",)),
    Fault(StaysBusyAfterAnInterrupt, "boot", "still busy", ("interrupt in the decision",)),
    Fault(RestartsAGuestForAPort, "boot attach_port detach_port", "the guest saw"),
    Fault(TakesALostReplyForARefusal, "boot", "wrongly refused", ("lost reply",), Sqlite),
]


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.scheduler_class.__name__)
def test_the_machine_catches(fault):
    with pytest.raises(AssertionError) as caught:
        for seed in range(30):
            fault.play(seed)
    assert re.search(fault.complaint, str(caught.value))  # pytest's match would also search the log
