"""Claims, moves and releases in any order, by two schedulers on one store."""

import contextlib

import attrs
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from numasched import NoValidHost, Scheduler, dump, load_fleet
from numasched.testing import CONFIG, assert_valid_allocation, make_request, strategies

CONF = {**CONFIG, "DEFAULT": {"allow_resize_to_same_host": True}}
WHO = st.integers(0, 1)
PLAIN = [make_request(1, 512), make_request(1, 512, pinned=True)]


def forgetting_what_is_configured(fleet):
    document = dump(fleet)
    for host in document["hosts"]:
        for device in host.get("devices", ()):
            device.pop("configured", None)
    return document


def held_alone(host):
    for allocation in host.allocations:
        for cell in allocation.cells:
            yield from [*cell.pins.values(), *cell.reserved_cpus]
        yield from (entry.address for entry in allocation.devices if entry.function is None)


class Cloud(RuleBasedStateMachine):
    @initialize(fleet=strategies.fleets(), requests=st.lists(strategies.requests(), min_size=2, max_size=4))
    def start(self, fleet, requests):
        first = Scheduler(fleet, CONF)
        self.schedulers = [first, Scheduler(first.store, CONF)]
        self.fleet, self.requests = fleet, [*requests, *PLAIN]
        self.placed, self.moving, self.count = [], set(), 0

    def pick(self, choices, number):
        return choices[number % len(choices)]

    def place(self, who, request):
        before = self.schedulers[who].fleet
        with contextlib.suppress(NoValidHost):
            (selection,) = self.schedulers[who].schedule(request)
            allocation, host = selection.allocation, before.host(selection.host)
            # To the rules, the source of a resize on the same host is another guest.
            others = [attrs.evolve(one, instance=f"other-{n}") for n, one in enumerate(host.allocations)]
            host = attrs.evolve(host, allocations=tuple(others))
            assert_valid_allocation(host, allocation.request, allocation, CONF, before.device_profiles)
            return selection

    @rule(who=WHO, which=st.integers(0, 5))
    def boot(self, who, which):
        self.count += 1
        if placed := self.place(
            who, attrs.evolve(self.pick(self.requests, which), instance=f"new-{self.count}")
        ):
            self.placed.append(placed.instance)

    @precondition(lambda self: self.placed)
    @rule(who=WHO, which=st.integers(0, 9), operation=st.sampled_from(["resize", "migrate", "live-migrate"]))
    def move(self, who, which, operation):
        instance = self.pick(self.placed, which)
        if instance not in self.moving and self.place(who, {"instance": instance, "operation": operation}):
            self.moving.add(instance)

    @precondition(lambda self: self.placed)
    @rule(who=WHO, which=st.integers(0, 9), ending=st.sampled_from(["confirm", "revert"]))
    def end_move(self, who, which, ending):
        instance = self.pick(self.placed, which)
        assert getattr(self.schedulers[who], ending)(instance) == (instance in self.moving)
        self.moving.discard(instance)

    @precondition(lambda self: self.placed)
    @rule(who=WHO, which=st.integers(0, 9))
    def release(self, who, which):
        instance = self.placed.pop(which % len(self.placed))
        assert self.schedulers[who].release(instance)
        self.moving.discard(instance)

    @rule(who=WHO)
    def the_columns_are_those_of_a_fresh_start(self, who):
        scheduler = self.schedulers[who]
        fresh = Scheduler(load_fleet(dump(scheduler.fleet)), CONF)
        for request in self.requests:
            assert scheduler.rank(request) == fresh.rank(request)

    @invariant()
    def nothing_is_given_out_twice(self):
        for host in self.schedulers[0].store.export_fleet().hosts:
            held = list(held_alone(host))
            assert len(held) == len(set(held))

    def teardown(self):
        if hasattr(self, "fleet"):
            for instance in self.placed:
                self.schedulers[0].release(instance)
            assert forgetting_what_is_configured(self.schedulers[1].fleet) == forgetting_what_is_configured(
                self.fleet
            )


TestCloud = Cloud.TestCase
TestCloud.settings = settings(stateful_step_count=25, max_examples=settings.default.max_examples // 2)
