"""What a scheduler keeps between decisions never changes an answer."""

import gc

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from numasched import InvalidRequest, NoValidHost, Scheduler, dump
from numasched.filters import ArrayFilter, Check, KeyedFilter
from numasched.testing import make_gpus, make_nic, make_request
from tests.scheduler.support import conf, names, small_fleet, small_host

SRIOV = {"vnic_type": "direct", "physnet": "physnet0"}


def test_like_requests_keep_their_own_port_ids():
    scheduler = Scheduler(small_fleet("a", devices=[make_nic(vfs=8)]))
    for ids in (["p", "q"], ["q", "p"], [None, "port-2"], ["r", "s"]):
        ports = [{}, *[{**SRIOV, "id": id_} for id_ in ids]]
        (selection,) = scheduler.schedule(make_request(1, 512, ports=ports))
        assert [device.requester for device in selection.allocation.devices] == [ids[0] or "port-1", ids[1]]
    with pytest.raises(InvalidRequest, match="another port has this id"):
        scheduler.schedule(make_request(1, 512, ports=[{}, *[{**SRIOV, "id": "p"}] * 2]))


class ByImageId(KeyedFilter):
    cacheable = True

    def key(self, host):
        return host.name

    def host_passes(self, host, request):
        return host.name == request.image.id


def test_a_cacheable_filter_may_read_the_image_id():
    scheduler = Scheduler(small_fleet("ab"), filters=[ByImageId()])
    assert [names(scheduler.rank(make_request(1, 512, image={"id": id_}))) for id_ in "ab"] == [["a"], ["b"]]


class Cool(ArrayFilter):
    cacheable = local = True

    def checks(self, fleet, request, candidates):
        yield Check("hot", numpy.array([host.metrics.get("inlet", 0) < 30 for host in fleet.hosts], bool))


HOSTS = st.sampled_from("abcdef")
METADATA = [{"availability_zone": "east"}, {"ram_weight_multiplier": "-3"}, {"ssd": "true"}, {}]
SHAPES = [{}, {"sockets": 2}, {"sockets": 4, "devices": [make_nic(vfs=2), make_gpus()]}, {"legacy": True}]
PROBES = [
    make_request(2, 512, pinned=True),
    make_request(1, 512, availability_zone="east"),
    make_request(1, 512, extra_specs={"aggregate_instance_extra_specs:ssd": "true"}),
    make_request(2, 512, pinned=True, ports=[SRIOV, SRIOV], extra_specs={"locality:pcie": "required"}),
]
EDITS = st.one_of(
    st.tuples(st.just("put"), HOSTS, st.sampled_from(SHAPES)),
    st.tuples(st.just("remove_host"), HOSTS),
    st.tuples(st.just("aggregate"), st.sampled_from("xyz"), st.sets(HOSTS), st.sampled_from(METADATA)),
    st.tuples(st.just("remove_aggregate"), st.sampled_from("xyz")),
    st.tuples(st.just("report"), HOSTS, st.booleans(), st.sampled_from([20, 25, 35])),
    st.tuples(st.just("boot"), st.sampled_from(PROBES)),
)


def edit(scheduler, kind, name, *details):
    store, hosts = scheduler.store, {host.name: host for host in scheduler.fleet.hosts}
    is_empty = name in hosts and not hosts[name].allocations
    if kind == "put" and (is_empty or name not in hosts):
        (store.update_host if is_empty else store.add_host)(small_host(name, **details[0]))
    elif kind == "remove_host" and is_empty:
        store.remove_host(name)
    elif kind == "aggregate":
        store.set_aggregate({"name": name, "hosts": sorted(details[0] & set(hosts)), "metadata": details[1]})
    elif kind == "remove_aggregate" and name in [aggregate.name for aggregate in scheduler.fleet.aggregates]:
        store.remove_aggregate(name)
    elif kind == "report" and name in hosts:
        store.report(name, up=details[0], metrics={"inlet": details[1]})
    elif kind == "boot" and scheduler.rank(name):
        scheduler.schedule(name)


@given(edits=st.lists(EDITS, min_size=4, max_size=12), filters=st.sampled_from([[], [Cool]]))
def test_a_scheduler_that_follows_changes_answers_as_a_fresh_one(edits, filters):
    options = conf(enabled_filters=["ComputeFilter", "AggregateInstanceExtraSpecsFilter"])
    options["metrics"] = {"weight_setting": ["inlet=-1"]}
    scheduler = Scheduler(small_fleet("bd"), options, filters=filters)
    for change in edits:
        edit(scheduler, *change)
        fresh = Scheduler(scheduler.fleet, options, filters=filters)
        for probe in PROBES:
            assert scheduler.rank(probe) == fresh.rank(probe)
            assert scheduler.explain(probe).summary() == fresh.explain(probe).summary()


@pytest.mark.parametrize(
    "change",
    [
        lambda scheduler: scheduler.release("large"),
        lambda scheduler: scheduler.store.add_host(small_host("aa", cores=16)),
        lambda scheduler: scheduler.store.disable_host("b"),
        lambda scheduler: scheduler.store.set_aggregate({"name": "x", "hosts": ["a"]}),
        lambda scheduler: scheduler.store.close(),
    ],
    ids=["a release", "a new host", "a disabled host", "an aggregate", "a closed store"],
)
def test_suggestions_are_for_the_fleet_as_it_was_at_the_refusal(change):
    scheduler = Scheduler(small_fleet("ab"))
    scheduler.schedule(make_request(3, 512, pinned=True, instance="large"))
    scheduler.schedule(make_request(2, 512, pinned=True))
    request = make_request(4, 512, pinned=True)
    at_once = dump(scheduler.explain(request).suggestions)
    with pytest.raises(NoValidHost) as refusal:
        scheduler.schedule(request)
    orphan = Scheduler(scheduler.fleet).explain(request)
    change(scheduler)
    gc.collect()
    assert dump(refusal.value.explanation.suggestions) == dump(orphan.suggestions) == at_once
    assert at_once[0]["text"] == "ask for 2 instead of 4 vCPUs"


class ReadsManyFacts(KeyedFilter):
    """Each of these has a grouping of its own, so together they overflow the fleet's cache of facts."""

    cacheable = True

    def key(self, host):
        return None

    def host_passes(self, host, request):
        return True


def test_a_verdict_follows_its_host_although_the_cache_of_facts_overflowed():
    scheduler = Scheduler(small_fleet("a"), filters=[ReadsManyFacts() for _ in range(70)])
    assert names(scheduler.rank(PROBES[0])) == ["a"]
    scheduler.store.disable_host("a")
    assert names(scheduler.rank(PROBES[0])) == []
