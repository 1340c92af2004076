"""A compute agent fetches its claims, and makes one only where there is none."""

from datetime import UTC, datetime

import attrs
import pytest

from numasched import InvalidFleet, InvalidInput, InvalidRequest, Scheduler, StoreError, dump, open_store
from numasched.model import Role
from numasched.operations import Agent, migrate_requests
from numasched.stores._internal import backend_of
from numasched.testing import make_fleet, make_host, make_request
from tests.postgres import postgres, store_url  # noqa: F401

SAME_HOST = {"DEFAULT": {"allow_resize_to_same_host": True}}


def two_hosts(url="memory://", **keys):
    store = open_store(url)
    store.import_fleet(make_fleet([make_host("a"), make_host("b")], **keys))
    return store


@pytest.fixture
def store(store_url):  # noqa: F811
    with two_hosts(store_url) as opened:
        yield opened


def vm(vcpus=4, instance="vm", **keys):
    return make_request(vcpus, pinned=True, instance=instance, **keys)


def move(operation="live-migrate", **keys):
    return {"instance": "vm", "operation": operation, **keys}


def member(instance, policy, **keys):
    return vm(2, instance, server_group={"name": "g", "policy": policy, **keys})


def timeless(fleet):
    return [
        [attrs.evolve(allocation, claimed_at=None) for allocation in host.allocations] for host in fleet.hosts
    ]


def test_it_gets_the_claim_that_the_scheduler_made_and_makes_no_other(store):
    agent = Agent(store, "a")
    assert agent.fetch("vm") is None
    (selection,) = Scheduler(store).schedule(vm())
    assert agent.fetch("vm") == agent.claim(vm()) == selection.allocation
    assert store.host("a").allocations == (selection.allocation,)


def test_a_claim_on_another_host_is_neither_fetched_nor_doubled(store):
    Scheduler(store).schedule(vm())
    agent = Agent(store, "b")
    refusal = agent.claim(vm())
    assert (refusal.code, str(refusal)) == ("claimed-elsewhere", "vm is claimed on a")
    assert agent.fetch("vm") is None
    assert store.host("b").allocations == ()


def test_its_own_claim_is_the_schedulers_and_is_made_once(store):
    (planned,) = Scheduler(store).select(vm(force_hosts=["b"]))
    before = datetime.now(UTC)
    allocation = Agent(store, "b").claim(vm())
    assert attrs.evolve(allocation, claimed_at=None) == planned.allocation
    assert abs(allocation.claimed_at - before).total_seconds() < 60
    assert store.host("b").allocations == (allocation,) == (Agent(store, "b").claim(vm()),)
    (repeated,) = Scheduler(store).schedule(vm())
    assert (repeated.host, repeated.allocation) == ("b", allocation)


def test_a_boot_reads_no_other_host_but_those_of_its_affinity_group(store, monkeypatch):
    Scheduler(store).schedule(member("first", "affinity"))
    backend, read = backend_of(store), []
    read_host = backend.read_host
    monkeypatch.setattr(backend, "changes", None)
    monkeypatch.setattr(backend, "read_host", lambda name: read.append(name) or read_host(name))
    agent = Agent(store, "b")
    assert agent.claim(vm())
    assert set(read) == {"b"}
    assert agent.claim(member("second", "affinity")).code == "group-affinity"


def test_a_store_that_cannot_be_used_is_no_empty_answer(store):
    agent = Agent(store, "a")
    store.close()
    with pytest.raises(StoreError):
        agent.fetch("vm")


def test_a_refusal_is_the_reason_and_claims_nothing():
    store = two_hosts(aggregates=[{"name": "z", "hosts": ["a"], "metadata": {"availability_zone": "z"}}])
    agent = Agent(store, "a")
    assert (agent.claim(vm(14)).needed, agent.claim(vm(14)).found) == (14, 12)
    assert agent.claim(vm(availability_zone="other")).code == "wrong-zone"
    assert store.host("a").allocations == ()
    assert agent.claim(vm(availability_zone="z"))


def test_the_controllers_plugins_need_not_be_installed():
    conf = {"filter_scheduler": {"enabled_filters": ["acme.Filter"], "weight_classes": ["acme.Weigher"]}}
    assert Agent(two_hosts(), "a", conf).claim(vm()).instance == "vm"


def test_hard_group_rules_hold_and_soft_ones_do_not_refuse():
    agent = Agent(two_hosts(), "a")
    answers = [agent.claim(member(name, "anti-affinity", max_server_per_host=2)) for name in "xyz"]
    assert [bool(answer) for answer in answers] == [True, True, False]
    assert answers[2].code == "group-anti-affinity"
    assert agent.claim(member("z", "soft-anti-affinity"))


@pytest.mark.parametrize(
    ("rival", "request_", "code"),
    [
        (member("rival", "affinity"), member("vm", "affinity"), "group-affinity"),
        (vm(), vm(), "claimed-elsewhere"),
    ],
    ids=["its group starts elsewhere", "it is placed elsewhere"],
)
def test_a_scheduler_that_commits_first_on_another_host_wins(store, monkeypatch, rival, request_, code):
    def commit_late(write):
        monkeypatch.undo()
        Scheduler(store).schedule(rival)
        return backend_of(store).commit(write)

    monkeypatch.setattr(backend_of(store), "commit", commit_late)
    assert Agent(store, "b").claim(request_).code == code
    assert store.host("b").allocations == ()


def test_each_host_of_a_move_gets_its_own_end(store):
    scheduler, source, destination = Scheduler(store), Agent(store, "a"), Agent(store, "b")
    scheduler.schedule(vm())
    (selection,) = scheduler.schedule(move())
    assert (source.fetch("vm").role, source.fetch("vm", "destination")) == (Role.SOURCE, None)
    assert destination.fetch("vm") == destination.claim(move()) == selection.allocation
    assert source.claim(move()).code == "claimed-elsewhere"
    scheduler.confirm("vm")
    assert source.fetch("vm") is None
    assert destination.claim(move()) == destination.fetch("vm") == store.host("b").allocations[0]


def test_a_resize_on_one_host_gives_the_destination_unless_asked():
    store = two_hosts()
    agent, resize = Agent(store, "a"), vm(8, operation="resize")
    agent.claim(vm())
    destination = agent.claim(resize)
    assert (destination.resources["PCPU"], agent.fetch("vm", Role.SOURCE).resources["PCPU"]) == (8, 4)
    assert agent.fetch("vm") == agent.claim(resize) == destination
    Scheduler(store).confirm("vm")
    (confirmed,) = store.host("a").allocations
    assert confirmed == attrs.evolve(destination, role=None, request=confirmed.request)
    assert agent.claim(resize) == confirmed


@pytest.mark.parametrize(
    ("request_", "host"),
    [
        (move(), "b"),
        (move("evacuate"), "b"),
        (vm(8, operation="resize"), "b"),
        (vm(8, operation="resize"), "a"),
        (move("rebuild", image={"id": "newer"}), "a"),
    ],
    ids=["live-migrate", "evacuate", "resize", "resize in place", "rebuild"],
)
def test_a_move_that_it_claims_is_the_one_that_the_scheduler_would(store, request_, host):
    Scheduler(store).schedule(vm())
    scheduler = Scheduler(store.export_fleet(), SAME_HOST)
    if isinstance(request_, dict):
        scheduler.schedule({**request_, "force_hosts": [host]})
    else:
        scheduler.schedule(attrs.evolve(request_, force_hosts=(host,)))
    assert Agent(store, host).claim(request_) == Agent(store, host).fetch("vm")
    assert timeless(store.export_fleet()) == timeless(scheduler.fleet)


@pytest.mark.parametrize(("policy", "mate_on"), [("affinity", "a"), ("anti-affinity", "b")])
@pytest.mark.parametrize("imported", [False, True])
def test_a_move_keeps_the_rule_of_its_group(policy, mate_on, imported):
    store = two_hosts()
    if imported:
        old = {"instance": "vm", "server_group": "g", "resources": {"VCPU": 1, "MEMORY_MB": 64}}
        store.update_host(make_host("a", allocations=[old]))
    else:
        Agent(store, "a").claim(member("vm", policy))
    assert Agent(store, mate_on).claim(member("mate", policy))
    assert Agent(store, "b").claim(move()).code == f"group-{policy}"


@pytest.mark.parametrize("operation", ["migrate", "resize"])
def test_the_open_move_of_an_imported_guest_is_no_resize_to_another_size(operation):
    store = two_hosts()
    store.update_host(
        make_host("a", allocations=[{"instance": "vm", "resources": {"VCPU": 1, "MEMORY_MB": 64}}])
    )
    scheduler, agent = Scheduler(store), Agent(store, "b")
    (moved,) = scheduler.schedule({"instance": "vm", "operation": operation})
    same, larger = (make_request(vcpus, 64, instance="vm", operation="resize") for vcpus in (1, 2))
    assert agent.claim(same) == moved.allocation
    for claim in (agent.claim, scheduler.schedule):
        with pytest.raises(InvalidRequest, match="is being moved to b"):
            claim(larger)


def test_mistakes_are_named():
    store = two_hosts()
    with pytest.raises(InvalidFleet, match="did you mean a"):
        Agent(store, "aa")
    with pytest.raises(InvalidInput, match="store: must be what open_store returns, not a str"):
        Agent("sqlite:///fleet.db", "a")
    agent = Agent(store, "a")
    with pytest.raises(InvalidInput, match="role = 'target'"):
        agent.fetch("vm", "target")
    with pytest.raises(InvalidRequest, match="instance = '': must not be empty"):
        agent.fetch("")
    with pytest.raises(InvalidRequest, match="instance: is required"):
        agent.claim(make_request())
    with pytest.raises(InvalidRequest, match="num_instances: an agent claims for one"):
        agent.claim(vm(num_instances=2))
    with pytest.raises(InvalidRequest, match="holds no allocation"):
        agent.claim(move())


def test_a_resize_that_is_over_is_not_claimed_again_after_the_data_migration():
    store = two_hosts()
    Agent(store, "a").claim(vm(2))
    agent, resize = Agent(store, "b"), {"instance": "vm", "operation": "resize", "flavor": dump(vm().flavor)}
    agent.claim(resize)
    Scheduler(store).confirm("vm")
    migrate_requests(store)
    assert (agent.claim(resize),) == store.host("b").allocations


@pytest.mark.parametrize(
    "news",
    [
        {"image": {"properties": {"hw_cpu_policy": "dedicated"}}},
        {"image": {"id": "another"}},
        {"ports": [{"id": "p", "vnic_type": "normal"}]},
    ],
)
def test_a_resize_with_the_same_flavor_and_anything_new_is_not_taken_as_done(news):
    store = two_hosts()
    scheduler, agent = Scheduler(store), Agent(store, "a")
    boot = make_request(2, instance="vm")
    scheduler.schedule(boot)
    resize = {"instance": "vm", "operation": "resize", "flavor": dump(boot.flavor)}
    claimed = agent.claim({**resize, **news})
    assert claimed.role is Role.DESTINATION and agent.claim({**resize, **news}) == claimed
    with pytest.raises(InvalidRequest, match="is being moved"):
        agent.claim({**resize, "image": {"id": "a third"}})
    scheduler.confirm("vm")
    (confirmed,) = store.host("a").allocations
    assert confirmed == attrs.evolve(claimed, role=None, request=confirmed.request)
    assert agent.claim({**resize, **news}) == confirmed
