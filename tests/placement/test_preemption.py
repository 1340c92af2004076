"""Placement allows no overlap, so a waiting claim's consumer holds only what its victims do not."""

import pytest

from numasched import NoValidHost
from tests.placement.support import CLAIMING, assert_mirrored, interrupted, pinned, rows


def fill(scheduler, **keys):
    """Leave two dedicated CPUs free on each cell of a, and none of b open."""
    scheduler.store.disable_host("b")
    scheduler.schedule(pinned("spot", 5, preemptible=True, num_instances=4, **keys))


@pytest.mark.parametrize("vcpus", [4, 12])
def test_the_claim_takes_over_as_its_victims_are_released(service, scheduler, store, plain, vcpus):
    fill(scheduler)
    (selection,) = scheduler.schedule(pinned("vm", vcpus, priority=1, preempt=True))
    peak = 20 + max(vcpus - 5 * len(selection.victims), 0)
    for victim in selection.victims:
        assert service.used("a")["PCPU"] == peak
        assert store.audit() == ()
        scheduler.release(victim)
    assert_mirrored(service, plain)


def test_calling_it_off_leaves_the_victims_as_they_were(service, scheduler, plain):
    fill(scheduler)
    scheduler.schedule(pinned("vm", 12, priority=1, preempt=True))
    scheduler.release("vm")
    assert_mirrored(service, plain)


def test_an_interrupted_claim_is_finished_by_its_repeat(service, line, scheduler, plain, no_head_start):
    fill(scheduler)
    request = pinned("vm", 12, priority=1, preempt=True)
    interrupted(line, "before", CLAIMING, scheduler.schedule, request)
    assert len(scheduler.schedule(request)[0].victims) == 2
    assert service.used("a")["PCPU"] == 22


def test_a_veto_unmarks_a_victim_on_another_host(service, scheduler, store, plain):
    group = {"name": "g", "policy": "affinity"}
    scheduler.schedule(pinned("member", preemptible=True, server_group=group, force_hosts=["a"]))
    store.disable_host("a")
    service.add_consumer("b", PCPU=24)
    with pytest.raises(NoValidHost):
        scheduler.schedule(pinned("vm", priority=1, preempt=True, server_group=group))
    assert rows(plain) == [("a", "member", "", "active")]
    assert store.find("member")[0][1].preempted_by == ()
