"""Schedulers and agents in processes of their own, all after the same things."""

import itertools
from collections import Counter

import attrs
import pytest

from numasched import InvalidRequest, NoValidHost, Scheduler
from numasched.operations import Agent, audit
from numasched.testing import make_fpga, make_nic, make_request
from tests.claims.support import PACK, claims_in, merged, pins_in, placed, small_hosts, together

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

PAIR = make_request(2, 512, pinned=True)


def until_refused(place, worker):
    claims = {}
    for step in itertools.count():
        if not (new := place(f"{worker}-{step}")):
            return claims
        claims |= new


def by_agent(store, host, request, instance):
    allocation = Agent(store, host).claim(attrs.evolve(request, instance=instance))
    return {instance: (host, allocation)} if allocation else {}


@pytest.mark.parametrize("conf", [None, PACK], ids=["spreading", "packing"])
def test_eight_schedulers_fill_a_fleet_to_the_last_cpu(store, conf):
    def work(worker, meet):
        scheduler = Scheduler(store, conf)
        meet()
        claims = until_refused(lambda name: placed(scheduler, PAIR, instance=name), worker)
        # Nothing is released, so a refusal was false if any CPU is free even now.
        return claims, sum(len(host.allocations) for host in store.export_fleet().hosts)

    store.import_fleet(small_hosts(20))
    claims, seen_at_refusal = zip(*together(8, work), strict=True)
    assert seen_at_refusal == (120,) * 8
    assert claims_in(store) == merged(claims)
    assert len(set(pins_in(merged(claims)))) == 240


def test_no_request_is_refused_while_there_is_just_room_for_all(store):
    def work(worker, meet):
        scheduler = Scheduler(store, PACK)
        meet()
        names = [tuple(f"{worker}-{batch}-{number}" for number in range(3)) for batch in range(2)]
        return merged(placed(scheduler, request, instances=batch) for batch in names)

    request = make_request(2, 512, pinned=True, page_size="2MB", sriov="physnet1")
    nics = [make_nic("physnet1", cell=cell, vfs=2) for cell in (0, 1)]
    store.import_fleet(small_hosts(12, hugepages={2048: 512}, devices=nics))
    claims = merged(together(8, work))
    assert len(claims) == 48
    assert claims_in(store) == claims


def test_conductors_claim_selections_and_alternates_beside_each_other(store):
    def work(worker, meet):
        def place(instance):
            while True:
                try:
                    (best,) = scheduler.select(attrs.evolve(PAIR, instance=instance))
                except NoValidHost:
                    return {}
                for selection in (best, *best.alternates):
                    if claimed := scheduler.claim(selection):
                        return {instance: (claimed.host, claimed.allocation)}

        scheduler = Scheduler(store, PACK)
        meet()
        return until_refused(place, worker)

    store.import_fleet(small_hosts(6))
    claims = merged(together(4, work))
    assert len(claims) == 36
    assert claims_in(store) == claims


def test_agents_and_schedulers_fill_a_fleet_together(store):
    def work(worker, meet):
        scheduler = Scheduler(store, PACK)
        meet()
        if worker < 4:
            return until_refused(lambda name: by_agent(store, f"h{worker // 2}", PAIR, name), worker)
        return until_refused(lambda name: placed(scheduler, PAIR, instance=name), worker)

    store.import_fleet(small_hosts(2, sockets=8))
    claims = merged(together(8, work))
    assert len(set(pins_in(claims))) == 96
    assert claims_in(store) == claims


def racing(store, requests, agents=()):
    """Six workers take each request at the same moment. Those in ``agents`` claim on their own hosts."""

    def work(worker, meet):
        scheduler, results = Scheduler(store), []
        for request in requests(worker):
            meet()
            if worker in agents:
                results.append(by_agent(store, f"h{worker}", request, request.instance))
            else:
                results.append(placed(scheduler, request))
        return merged(results)

    return together(6, work)


def members(worker, groups, **rule):
    for group in range(groups):
        yield make_request(1, 256, instance=f"{group}-{worker}", server_group={"name": f"g{group}", **rule})


@pytest.mark.parametrize("winner", [None, 5], ids=["an open race", "one wins every start"])
@pytest.mark.parametrize("agents", [(), (1, 3, 5)], ids=["schedulers", "agents too"])
def test_an_affinity_group_starts_on_one_host(store, agents, winner):
    def requests(worker):
        for request in members(worker, 8, policy="affinity"):  # each would rather start somewhere else
            yield attrs.evolve(request, ignore_hosts=tuple(f"h{n}" for n in range(worker * (worker % 2))))

    store.import_fleet(small_hosts(6, cpu_allocation_ratio=12.0))  # all 48 fit on one, whoever wins
    for request in requests(winner) if winner else ():
        assert placed(Scheduler(store), request)
    claims = merged(racing(store, requests, agents))
    assert claims_in(store) == claims
    places = {(held.server_group, host) for host, held in claims.values()}
    assert sorted(group for group, _ in places) == [f"g{group}" for group in range(8)]
    assert {f"{group}-{worker}" for group in range(8) for worker in (0, 2, 4)} <= claims.keys()


@pytest.mark.parametrize(("hosts", "limit"), [(4, 1), (2, 2)])
def test_an_anti_affinity_group_takes_each_host_up_to_its_limit(store, hosts, limit):
    def requests(worker):
        return members(worker, 5, policy="anti-affinity", max_server_per_host=limit)

    store.import_fleet(small_hosts(hosts))
    claims = merged(racing(store, requests, agents=[1]))
    assert claims_in(store) == claims
    counts = Counter((held.server_group, host) for host, held in claims.values())
    assert list(counts.values()) == [limit] * (5 * hosts)


def test_every_share_is_given_once_and_no_function_in_use_is_replaced(store):
    def work(worker, meet):
        scheduler, request = Scheduler(store), make_request(1, 256, {"accel:functions": "ABC"[worker % 3]})
        meet()
        return until_refused(lambda name: placed(scheduler, request, instance=name), worker)

    store.import_fleet(small_hosts(5, devices=[make_fpga(dict.fromkeys("ABC", 3), regions=2)]))
    claims = merged(together(6, work))
    assert claims_in(store) == claims
    for host in store.export_fleet().hosts:
        shares = Counter(held.devices[0].function for held in host.allocations)
        programmed = [
            name for held in host.allocations for step in held.reconfigurations for name in step.program
        ]
        assert list(shares.values()) == [3, 3]
        assert sorted(programmed) == sorted(host.devices[0].configured) == sorted(shares)


@pytest.mark.parametrize("size", [1, 3], ids=["an instance", "a batch"])
def test_the_same_request_from_every_process_is_claimed_once(store, size):
    def requests(worker):
        for step in range(8):
            yield attrs.evolve(PAIR, instances=tuple(f"{step}-{number}" for number in range(size)))

    store.import_fleet(small_hosts(8 * size // 6 + 1))
    results = racing(store, requests)
    assert len(results[0]) == 8 * size
    assert results == [claims_in(store)] * 6


def test_a_repeated_request_is_not_refused_for_the_room_that_it_took_itself(store):
    whole_host = make_request(12, 512, pinned=True, cells=2, instance="vm")
    store.import_fleet(small_hosts(1))
    assert racing(store, lambda worker: [whole_host], agents=[0]) == [claims_in(store)] * 6


def test_agents_and_schedulers_that_race_for_one_instance_give_it_one_claim(store):
    store.import_fleet(small_hosts(6))
    requests = [attrs.evolve(PAIR, instance=f"vm{step}") for step in range(6)]
    results = racing(store, lambda worker: requests, agents=range(4))
    claims = claims_in(store)
    assert len(claims) == 6
    assert results[4:] == [claims] * 2
    for worker in range(4):
        assert results[worker] == {name: claim for name, claim in claims.items() if claim[0] == f"h{worker}"}


def test_guests_move_about_beside_each_other_and_an_audit(store):
    def work(worker, meet):
        scheduler = Scheduler(store, PACK)
        meet()
        for step in range(12):
            if worker == 4:
                assert audit(store, dict.fromkeys(names, "active"), release=True).findings == ()
                continue
            instance = names[step % 2 * 2 + worker // 2]  # two workers are after each
            try:
                scheduler.schedule({"instance": instance, "operation": "live-migrate"})
            except (InvalidRequest, NoValidHost):
                continue
            (scheduler.confirm if (step + worker) % 3 else scheduler.revert)(instance)

    names = tuple(f"vm{number}" for number in range(4))
    store.import_fleet(small_hosts(3))
    placed(Scheduler(store), make_request(4, 512, pinned=True), instances=names)
    before = claims_in(store)
    together(5, work)
    after = claims_in(store)
    assert {name: held.role for name, (_, held) in after.items()} == dict.fromkeys(names)
    assert after != before
