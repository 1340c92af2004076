"""An allocation stores the caller's request, though it holds what the pre-filters made of that."""

import pytest

from numasched import InvalidRequest, Scheduler
from numasched.prefilters import Prefilter
from numasched.testing import CONFIG, make_fleet, make_gpus, make_host, make_nic, make_request

GPU = {"pci_passthrough:alias": "gpu:1"}
PINNED = {"hw:cpu_policy": "dedicated"}


class Adding(Prefilter):
    def __init__(self, specs, only_for=None):
        self.specs, self.only_for = specs, only_for

    def rewrite(self, request):
        if request.image.id == "withdrawn":
            raise InvalidRequest("is withdrawn", key="image.id", value=request.image.id)
        if self.only_for not in (None, request.operation):
            return request
        return request.with_extra_specs(self.specs)


def booted(prefilters, **keys):
    gpus = make_gpus(4, tags={"live_migratable": "true"})
    hosts = [make_host(name, devices=[gpus, make_nic("physnet0", cell=1)]) for name in "ab"]
    scheduler = Scheduler(make_fleet(hosts), CONFIG, prefilters=prefilters)
    scheduler.schedule({"instance": "vm", "flavor": {"vcpus": 2, "memory_mb": 2048, **keys}})
    return scheduler


@pytest.mark.parametrize("operation", ["migrate", "live-migrate", "evacuate"])
@pytest.mark.parametrize("only_for", [None, "boot"])
def test_a_device_from_a_prefilter_moves_once(operation, only_for):
    (moved,) = booted([Adding(GPU, only_for)]).schedule({"instance": "vm", "operation": operation})
    assert [one.requester for one in moved.allocation.devices] == ["gpu"]


def test_a_guest_whose_alias_only_a_prefilter_knows_can_be_rebuilt_and_moved():
    scheduler = booted([Adding(GPU)], extra_specs={"pci_passthrough:alias": "retired:1"})
    scheduler.schedule({"instance": "vm", "operation": "rebuild", "image": {"id": "new"}})
    (moved,) = scheduler.schedule({"instance": "vm", "operation": "migrate"})
    assert [one.requester for one in moved.allocation.devices] == ["gpu"]


def test_a_guest_can_be_rebuilt_from_an_image_that_a_prefilter_has_come_to_refuse():
    scheduler = Scheduler(make_fleet(1))
    scheduler.schedule(make_request(instance="vm", image={"id": "withdrawn"}))
    strict = Scheduler(scheduler.store, prefilters=[Adding({})])
    (rebuilt,) = strict.schedule({"instance": "vm", "operation": "rebuild", "image": {"id": "new"}})
    assert rebuilt.allocation.request.image.id == "new"


def test_an_attached_port_has_the_policy_that_a_prefilter_sets():
    scheduler = booted([Adding({**PINNED, **GPU, "hw:pci_numa_affinity_policy": "preferred"})])
    attached = scheduler.attach_port("vm", {"id": "far", "vnic_type": "direct", "physnet": "physnet0"})
    assert [one.host_cell for one in attached.allocation.cells] == [0]
    assert [one.requester for one in attached.allocation.devices] == ["gpu", "far"]


@pytest.mark.parametrize(("then", "now"), [({}, PINNED), (PINNED, {})], ids=["pins now", "pinned then"])
def test_a_changed_prefilter_cannot_change_the_pinning_of_a_running_guest(then, now):
    scheduler = booted([Adding(then)], extra_specs={"hw:numa_nodes": "1"})
    request = {"instance": "vm", "operation": "live-migrate"}
    assert scheduler.select(request)
    with pytest.raises(InvalidRequest, match="would change the guest's CPU policy"):
        Scheduler(scheduler.store, CONFIG, prefilters=[Adding(now)]).schedule(request)
