"""Drains beside a search of every order and destination, made with the scheduler's public calls."""

import contextlib

import attrs
from hypothesis import event, given, settings
from hypothesis import strategies as st

from numasched import NoValidHost, Scheduler
from numasched.planning import drain, unabsorbed_failures
from numasched.testing import CONFIG, DEVICE_PROFILES, make_fleet, make_nic, strategies
from tests.planning.fleets import boot, guests_by_host, pinning_host, replay, scheduler_of


def can_be_emptied(fleet, conf, source):
    scheduler = Scheduler(fleet, conf)
    guests = guests_by_host(scheduler)[source]
    for instance in guests:
        request = {"instance": instance, "operation": "evacuate"}
        for ranked in scheduler.rank(request):
            after = Scheduler(fleet, conf)
            after.schedule({**request, "force_hosts": [ranked.host]})
            after.confirm(instance)
            if can_be_emptied(after.fleet, conf, source):
                return True
    return not guests


def assert_honest(scheduler, source):
    result = drain(scheduler, source, operation="evacuate")
    event(f"{result.outcome} {sorted({str(each.reason.code) for each in result.stuck})}")
    left = guests_by_host(replay(scheduler, result.plan))[source]
    assert left == sorted(each.instance for each in result.stuck)
    assert (result.outcome == "possible") == (not left)
    failures = unabsorbed_failures(scheduler, source)
    outcomes = {result.outcome, failures[0].outcome if failures else "possible"}
    if outcomes != {"possible"}:
        truth = can_be_emptied(scheduler.fleet, scheduler.conf, source)
        assert ("impossible" if truth else "possible") not in outcomes


guest_kinds = st.fixed_dictionaries(
    {"vcpus": st.integers(1, 4)},
    optional={
        "sriov": st.just("physnet0"),
        "server_group": st.just({"name": "g", "policy": "anti-affinity", "max_server_per_host": 2}),
    },
)


@settings(max_examples=settings().max_examples // 2)
@given(
    st.lists(guest_kinds, min_size=2, max_size=4),
    st.lists(st.tuples(st.integers(3, 5), st.integers(0, 2)), min_size=1, max_size=2),
)
def test_outcomes_on_tight_fleets_are_true(guests, hosts):
    others = [pinning_host(f"h{n}", cpus, devices=[make_nic(vfs=2)]) for n, (cpus, _) in enumerate(hosts)]
    scheduler = scheduler_of(pinning_host("source", 16, cells=1, devices=[make_nic()]), *others)
    for number, (_, taken) in enumerate(hosts):
        if taken:
            boot(scheduler, f"old{number}", f"h{number}", taken, pinned=True)
    for number, guest in enumerate(guests):
        with contextlib.suppress(NoValidHost):
            boot(scheduler, f"vm{number}", "source", pinned=True, **guest)
    assert_honest(scheduler, "source")


@settings(max_examples=settings().max_examples // 2)
@given(st.data())
def test_outcomes_with_every_kind_of_guest_are_true(data):
    empty = attrs.evolve(data.draw(strategies.hosts(max_guests=0)), name="source")
    twins = [attrs.evolve(empty, name=name) for name in "ab"[: data.draw(st.integers(1, 2))]]
    scheduler = Scheduler(make_fleet([empty, *twins], device_profiles=DEVICE_PROFILES), CONFIG)
    for number, host in enumerate(["source"] * 3 + [twin.name for twin in twins]):
        request = data.draw(strategies.requests(empty))
        with contextlib.suppress(NoValidHost):
            scheduler.schedule(attrs.evolve(request, instance=f"vm{number}", force_hosts=(host,)))
    assert_honest(scheduler, "source")
