"""A value that named something, such as a UUID or a number, also finds it in every call."""

from uuid import UUID

import numpy as np
import pytest

from numasched import InvalidFleet, Scheduler, dump, open_store
from numasched.model import Aggregate, DeviceProfile, Flavor, Request
from numasched.operations import audit, migrate_requests
from numasched.planning import drain, make_room, unabsorbed_failures
from numasched.testing import make_fleet, make_host

SMALL = Flavor(vcpus=1, memory_mb=512)
named = pytest.mark.parametrize("name", [UUID(int=9), 7, np.int64(7)], ids=["UUID", "int", "numpy"])


@named
def test_a_store_finds_hosts_aggregates_and_profiles(store_url, name):
    with open_store(store_url) as store:
        store.add_host({"name": name, "vcpus": 4, "memory_mb": 4096})
        store.set_aggregate(Aggregate(name=name, hosts=[name]))
        store.set_device_profile(DeviceProfile(name=name, groups=[{"resources:FPGA": "1"}]))
        store.disable_host(name)
        assert not store.host(name).enabled
        store.enable_host(name)
        assert store.export_fleet().host(name).enabled
        store.remove_device_profile(name)
        store.remove_aggregate(name)
        store.remove_host(name)
        left = store.export_fleet()
        assert left.hosts == left.aggregates == left.device_profiles == ()


@named
def test_planners_and_explanations_find_hosts_and_guests(name):
    scheduler = Scheduler(make_fleet(make_host(str(name)), make_host("other")))
    scheduler.schedule(Request(flavor=SMALL, instance=name, force_hosts=[name]))
    assert [move.instance for move in drain(scheduler, name).plan.moves] == [str(name)]
    assert [stuck.instance for stuck in drain(scheduler, [name], immovable=[name]).stuck] == [str(name)]
    assert unabsorbed_failures(scheduler, [name]) == ()
    assert make_room(scheduler, Request(flavor=SMALL), immovable=[name]).outcome == "fits"
    assert scheduler.explain(Request(flavor=SMALL)).describe(name).startswith(f"{name} fits")


@pytest.mark.parametrize("method", ["host", "disable_host", "remove_host", "remove_aggregate"])
@pytest.mark.parametrize("name", [None, ["a"]])
def test_what_is_no_name_is_refused(store_url, method, name):
    with open_store(store_url) as store, pytest.raises(InvalidFleet, match="as text"):
        getattr(store, method)(name)


def test_counts_and_seeds_may_come_from_numpy():
    conf = {"filter_scheduler": {"host_subset_size": 8}}
    batch = Request(flavor=SMALL, instance="vm", num_instances=8)
    first, second = (Scheduler(make_fleet(8), conf, seed=seed) for seed in (np.int64(3), 3))
    assert first.schedule(batch) == second.schedule(batch)
    assert audit(first.store, max_missing=np.int64(1)).instances == 8
    assert migrate_requests(first.store, max_count=np.int64(1)).migrated == ()


def test_a_uuid_is_dumped_as_text():
    assert dump(Request(instance=UUID(int=9))) == {"instance": str(UUID(int=9))}
