"""The filter, the audit and the planners against the test kit's rule for scopes."""

import contextlib
import itertools
import warnings

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numasched import NoValidHost, Reason, Scheduler
from numasched.filters import ArrayFilter, Check, Filter
from numasched.model import Allocation
from numasched.operations import audit
from numasched.planning import apply_plan, capacity, drain, make_room
from numasched.testing import assert_valid_scopes, check_filter, make_request
from numasched.testing._rules.groups import scope_violations
from numasched.testing.strategies import racked_fleets, server_groups
from tests.groups.racks import APART, TOGETHER, member, move, racks

_RUNS = settings(max_examples=settings.default.max_examples // 3)
_picks = st.lists(st.integers(0, 7), min_size=2, max_size=7)
_scopes_only = server_groups().map(lambda group: attrs.evolve(group, policy=None))


def boot(group, instance=None, vcpus=2):
    return make_request(vcpus, 512, instance=instance, server_group=group)


def filled(fleet, group, picks):
    """Each pick boots a guest on a host that can take it. Every third is no member."""
    scheduler = Scheduler(fleet)
    for number, pick in enumerate(picks):
        request = boot(None if number % 3 == 2 else group, f"vm{number}")
        if ranking := scheduler.rank(request):
            scheduler.schedule(attrs.evolve(request, force_hosts=[ranking[pick % len(ranking)].host]))
    return scheduler


def placed(fleet, request, name):
    """The fleet with the guest on this host alone, or None if that has no room or breaks a scope."""
    group = request.server_group
    new = Allocation(
        request.instance, {"VCPU": request.flavor.vcpus}, server_group=group and group.name, request=request
    )
    hosts = []
    for host in fleet.hosts:
        guests = [held for held in host.allocations if held.instance != request.instance]
        guests += [new] * (host.name == name)
        if sum(held.resources["VCPU"] for held in guests) > host.vcpus:
            return None
        hosts.append(attrs.evolve(host, allocations=guests))
    after = attrs.evolve(fleet, hosts=hosts)
    return None if any(scope_violations(after)) else after


def open_hosts(fleet, request):
    return {host.name for host in fleet.hosts if placed(fleet, request, host.name)}


def single_moves(fleet):
    for host in fleet.hosts:
        for held, other in itertools.product(host.allocations, fleet.hosts):
            request = attrs.evolve(held.request, instance=held.instance)
            if other is not host and (after := placed(fleet, request, other.name)):
                yield after


@_RUNS
@given(racked_fleets(), _scopes_only, _picks)
def test_a_boot_or_a_move_is_offered_just_the_hosts_that_keep_the_scopes(fleet, group, picks):
    scheduler = filled(fleet, group, picks)
    fleet = scheduler.fleet
    assert_valid_scopes(fleet)
    assert {ranked.host for ranked in scheduler.rank(boot(group, "new"))} == open_hosts(
        fleet, boot(group, "new")
    )
    for host in fleet.hosts:
        for held in host.allocations:
            allowed = open_hosts(fleet, attrs.evolve(held.request, instance=held.instance)) - {host.name}
            assert {ranked.host for ranked in scheduler.rank(move(held.instance))} == allowed


@_RUNS
@given(racked_fleets(), server_groups(), _picks, st.lists(st.tuples(st.integers(0, 7), st.booleans())))
def test_the_scopes_hold_however_the_open_moves_end(fleet, group, picks, steps):
    scheduler, moving = filled(fleet, group, picks[:2]), {}
    for number, (pick, confirms) in enumerate(steps[:8]):
        name = f"vm{pick % 3}"
        with contextlib.suppress(NoValidHost):
            if name in moving or not scheduler.store.find(name):
                scheduler.schedule(boot(group, f"late{number}", 1))
            else:
                scheduler.schedule(move(name))
                moving[name] = scheduler.confirm if confirms else scheduler.revert
        assert_valid_scopes(scheduler.fleet)
    for name, end in moving.items():
        end(name)
        assert_valid_scopes(scheduler.fleet)


@_RUNS
@given(
    racked_fleets(),
    server_groups(),
    _picks,
    st.sampled_from(["rack", "leaf"]),
    st.sampled_from([None, "r0", "l0"]),
)
def test_the_store_and_the_audit_report_just_the_labels_that_break_a_scope(
    fleet, group, picks, label, domain
):
    store = filled(fleet, group, picks).store
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        named = store.set_labels([host.name for host in fleet.hosts[picks[0] % 2 :: 2]], {label: domain})
    assert bool(named) == bool(warned) == any(scope_violations(store.export_fleet()))
    assert set(named) == {instance for finding in audit(store).findings for instance in finding.instances}


@_RUNS
@given(racked_fleets(), server_groups(), _picks)
def test_capacity_counts_what_scheduling_places(fleet, group, picks):
    scheduler, count = filled(fleet, group, picks[:2]), 0
    total = capacity(scheduler, boot(group)).total
    with contextlib.suppress(NoValidHost):
        while scheduler.schedule(boot(group)):
            count += 1
    assert total == count
    assert_valid_scopes(scheduler.fleet)


def carry_out(scheduler, plan):
    def migrate(move, selection):
        seen.append(scheduler.fleet)

    seen = []
    assert apply_plan(scheduler, plan, migrate=migrate).outcome == "done"
    for fleet in (*seen, scheduler.fleet):
        assert_valid_scopes(fleet)


@_RUNS
@given(racked_fleets(), server_groups(), _picks)
def test_a_drain_keeps_the_scopes_at_every_step(fleet, group, picks):
    scheduler = filled(fleet, group, picks)
    busy = [host.name for host in scheduler.fleet.hosts if host.allocations]
    if busy:
        carry_out(scheduler, drain(scheduler, busy[: 1 + picks[0] % 2]).plan)


@_RUNS
@given(racked_fleets(max_racks=2), _scopes_only, _picks, st.sampled_from([2, 4]))
def test_making_room_keeps_the_scopes_and_misses_no_single_move(fleet, group, picks, vcpus):
    scheduler, request = filled(fleet, group, picks), boot(group, "new", vcpus)
    fleet = scheduler.fleet
    room = make_room(scheduler, request, max_moves=2, solver=False)
    assert (room.outcome == "fits") == bool(open_hosts(fleet, request))
    if room.outcome == "found":
        carry_out(scheduler, room.plan)
        assert scheduler.schedule(request)
    elif room.outcome != "fits":
        assert not any(open_hosts(after, request) for after in single_moves(fleet))


@pytest.mark.parametrize("scope", [APART, TOGETHER], ids=["apart", "together"])
def test_room_is_made_by_moving_a_member_that_is_on_another_host(scope):
    """Only r0-1 is large enough. The one member is in its rack, or else in the wrong one."""
    small = racks(2, vcpus=2)
    hosts = [attrs.evolve(host, vcpus=8) if host.name == "r0-1" else host for host in small.hosts]
    scheduler = Scheduler(attrs.evolve(small, hosts=hosts))
    scheduler.schedule(member("a", scope, on="r0-0" if scope is APART else "r1-0"))
    room = make_room(scheduler, member("b", scope, vcpus=8))
    assert [(step.instance, step.destination[:2]) for step in room.plan.moves] == [
        ("a", "r1" if scope is APART else "r0")
    ]


def test_a_plugin_reads_labels_from_a_host_or_from_the_columns():
    class OnePerHost(Filter):
        def host_passes(self, host, request):
            return host.all_labels.get("rack") != "r1" or Reason("in-r1")

    class AllAtOnce(ArrayFilter):
        def checks(self, fleet, request, candidates):
            yield Check("in-r1", ~fleet.domains("rack").hosts_in("r1"))

    for plugin in (OnePerHost(), AllAtOnce()):
        check_filter(plugin)
        scheduler = Scheduler(racks(2), filters=[plugin])
        assert {ranked.host for ranked in scheduler.rank(make_request())} == {"r0-0", "r0-1"}
        scheduler.store.set_labels("r0-0", {"rack": "r1"})
        scheduler.store.remove_host("r0-1")
        scheduler.store.add_host({"name": "new", "vcpus": 4, "memory_mb": 4096, "labels": {"rack": "r7"}})
        assert {ranked.host for ranked in scheduler.rank(make_request())} == {"new"}


def test_the_kits_check_tries_the_labels_that_a_plugin_reads():
    class Crashes(Filter):
        def host_passes(self, host, request):
            return host.domain("rack") is None or 1 / 0

    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        check_filter(Crashes())
