"""Host a still has vcpu_pin_set and host b has cpu_dedicated_set. Old flavors work on both."""

from functools import partial

import attrs
import pytest

from numasched import InvalidFleet, NoValidHost, Scheduler, open_store
from numasched.operations import migrate_requests, reshape, upgrade_status
from numasched.testing import make_host, make_request
from tests.features.support import fill, placed, ranked, refusals, scheduler_of, together

IN_AGGREGATE = {"aggregate_instance_extra_specs:pinned": "true"}
OLD_FLAVOR = make_request(2, 1024, IN_AGGREGATE, pinned=True, instance="vm")
OLD_IMAGE = make_request(
    2, 1024, IN_AGGREGATE, image_properties={"hw_cpu_policy": "dedicated"}, instance="vm"
)
ENDED = {"workarounds": {"disable_fallback_pcpu_query": True}}
MOVES = ["resize", "migrate", "live-migrate", "evacuate"]
CLAIMS = {"a": {"VCPU": 2, "MEMORY_MB": 1024}, "b": {"PCPU": 2, "MEMORY_MB": 1024}}
either_policy = pytest.mark.parametrize("guest", [OLD_FLAVOR, OLD_IMAGE], ids=["flavor", "image"])


def cloud(*more, cpus="0-3", **keys):
    shape = {"sockets": 1, "threads": 1, "cores": 32}
    hosts = [
        make_host("a", vcpu_pin_set=cpus, **shape),
        make_host("b", cpu_dedicated_set=cpus, **shape),
        make_host("outside", cpu_dedicated_set=cpus, **shape),
        *more,
    ]
    members = [host.name for host in hosts if host.name != "outside"]
    aggregate = {"name": "pinned", "hosts": members, "metadata": {"pinned": "true"}}
    return scheduler_of(*hosts, aggregates=[aggregate], **keys)


def on(host, request):
    return attrs.evolve(request, force_hosts=(host,))


def move(operation, to=None):
    return {"instance": "vm", "operation": operation, "force_hosts": [to] if to else []}


def claims(scheduler):
    return {host.name: each.resources for host in scheduler.fleet.hosts for each in host.allocations}


@either_policy
@pytest.mark.parametrize("operation", ["boot", "unshelve"])
def test_an_old_flavor_boots_on_both_and_claims_what_each_reports(guest, operation):
    scheduler = cloud()
    request = make_request(2, 1024, guest.flavor.extra_specs, image=guest.image, operation=operation)
    assert sorted(ranked(scheduler, request)) == ["a", "b"]
    selections = fill(scheduler, request)
    assert sorted(each.host for each in selections) == ["a", "a", "b", "b"]
    assert all(each.allocation.resources == CLAIMS[each.host] for each in selections)
    assert (
        len({(each.host, cpu) for each in selections for cpu in each.allocation.cells[0].pins.values()}) == 8
    )


@either_policy
@pytest.mark.parametrize("operation", MOVES)
@pytest.mark.parametrize("third", [{"legacy": True}, {}], ids=["from a legacy host", "from a new host"])
def test_a_move_from_a_third_host_gets_both(guest, operation, third):
    scheduler = cloud(make_host("c", **third))
    placed(scheduler, on("c", guest))
    assert sorted(ranked(scheduler, move(operation))) == ["a", "b"]
    selection = placed(scheduler, move(operation))
    assert selection.allocation.resources == CLAIMS[selection.host]


def test_a_resize_to_an_old_flavor_gets_both():
    scheduler = cloud(make_host("c"))
    placed(scheduler, on("c", make_request(instance="vm")))
    assert sorted(ranked(scheduler, attrs.evolve(OLD_FLAVOR, operation="resize"))) == ["a", "b"]


@either_policy
def test_a_move_between_them_converts_the_claim(guest, store):
    scheduler = cloud(store=store)
    placed(scheduler, on("a", guest))
    for operation, host in zip(MOVES, "baba", strict=True):
        assert placed(scheduler, move(operation)).host == host
        assert claims(scheduler) == CLAIMS
        scheduler.confirm("vm")
        assert claims(Scheduler(store)) == {host: CLAIMS[host]}


@either_policy
def test_the_workaround_option_ends_the_transition(guest):
    scheduler = cloud(conf=ENDED)
    assert ranked(scheduler, guest) == ["b"]
    assert refusals(scheduler, guest)["a"] == "legacy-host"
    assert ranked(scheduler, make_request()) == ["a"]


def test_a_running_scheduler_goes_on_across_the_whole_upgrade(store):
    scheduler = cloud(store=store)
    before = placed(scheduler, on("a", OLD_FLAVOR)).allocation
    reshape(store, "a")
    (after,) = scheduler.fleet.host("a").allocations
    assert (after.cells, after.resources) == (before.cells, CLAIMS["b"])
    second = placed(scheduler, on("a", attrs.evolve(OLD_IMAGE, instance="second"))).allocation
    assert second.resources == CLAIMS["b"]
    assert set(second.cells[0].pins.values()) == {0, 1, 2, 3} - set(before.cells[0].pins.values())
    assert migrate_requests(store).migrated == ("vm", "second")
    assert placed(scheduler, OLD_FLAVOR).allocation.cells == before.cells  # a late repeat of the boot
    ended = Scheduler(store, ENDED)
    assert upgrade_status(store, ENDED).next_step is None
    assert placed(ended, move("live-migrate")).host == "b"


@pytest.mark.parametrize("ending", ["confirm", "revert"])
@pytest.mark.parametrize(("source", "destination"), ["ab", "ba"])
def test_a_host_is_reshaped_in_the_middle_of_a_move(source, destination, ending, store):
    scheduler = cloud(store=store)
    placed(scheduler, on(source, OLD_FLAVOR))
    placed(scheduler, move("migrate"))
    reshape(store, "a")
    assert getattr(scheduler, ending)("vm")
    assert claims(scheduler) == {destination if ending == "confirm" else source: CLAIMS["b"]}


@pytest.mark.filterwarnings("ignore:.*keep their whole cores")
def test_an_imported_guest_with_whole_cores_is_still_isolated_after_a_reshape():
    cell = {
        "guest_cell": 0,
        "host_cell": 0,
        "pins": {0: 0, 1: 1},
        "reserved_cpus": [16, 17],
        "memory_mb": 1024,
    }
    guest = {"instance": "vm", "resources": CLAIMS["a"], "cells": [{**cell, "vcpus": [0, 1]}]}
    hosts = make_host("a", legacy=True, allocations=[guest]), make_host("smt"), make_host("b", threads=1)
    scheduler = scheduler_of(*hosts)
    reshape(scheduler.store, "a")
    assert ranked(scheduler, move("migrate")) == ["b"]
    assert placed(scheduler, move("migrate")).allocation.resources == CLAIMS["b"]


def test_an_old_fleet_document_cannot_undo_a_reshape_under_pinned_guests(store):
    placed(cloud(store=store), on("a", OLD_FLAVOR))
    reshape(store, "a")
    with pytest.raises(InvalidFleet, match="would break the claims of vm"):
        cloud(store=store)


@pytest.mark.filterwarnings("ignore:a migrated request")
def test_a_migrated_guest_keeps_its_policies_and_moves_only_to_upgraded_hosts():
    scheduler = cloud(make_host("smt"), make_host("old-smt", legacy=True), make_host("source"))
    specs = {**IN_AGGREGATE, "hw:cpu_thread_policy": "require", "hw:emulator_threads_policy": "isolate"}
    placed(scheduler, on("source", make_request(2, 1024, specs, pinned=True, instance="vm")))
    assert sorted(ranked(scheduler, move("migrate"))) == ["old-smt", "smt"]
    migrate_requests(scheduler.store)
    assert ranked(scheduler, move("migrate")) == ["smt"]
    assert placed(scheduler, move("migrate")).allocation.resources["PCPU"] == 3
    scheduler.revert("vm")
    with pytest.raises(NoValidHost):
        scheduler.schedule(move("migrate", to="old-smt"))


@pytest.mark.filterwarnings("ignore:a migrated request")
def test_the_upgrade_races_with_schedulers_and_no_cpu_is_lost_or_given_twice(durable_url):
    request = make_request(1, 512, IN_AGGREGATE, pinned=True)

    def with_own_store(job):
        with open_store(durable_url) as store:
            return job(store)

    def upgrade(store):
        while not store.host("a").allocations:
            pass
        reshape(store, "a")
        migrate_requests(store)

    with_own_store(lambda store: cloud(store=store, cpus="0-31"))
    jobs = [lambda store: fill(Scheduler(store), request)] * 2 + [upgrade]
    first, second, _ = together(*[partial(with_own_store, job) for job in jobs])
    assert len(first) + len(second) == 64
    for name in "ab":
        guests = with_own_store(lambda store, name=name: store.host(name)).allocations
        assert sorted(each.cells[0].pins[0] for each in guests) == list(range(32))
        assert all(each.resources == {"PCPU": 1, "MEMORY_MB": 512} for each in guests)
