"""Guests that 1.0.0 booted with a flavor that a boot now refuses."""

import pytest

from numasched import InvalidRequest, Scheduler, dump, load_fleet, unshelve_request
from numasched.operations import audit
from numasched.planning import drain
from numasched.testing import make_fleet, make_host

pytestmark = pytest.mark.filterwarnings("ignore:unknown extra spec")

FLAVOR = {"vcpus": 1, "memory_mb": 512, "root_gb": 5}
CASES = [
    ({"resources.1:VGPU": "1"}, {}),
    ({"trait[1]:CUSTOM_LARGE": "required"}, {}),
    ({"group_policy": "None"}, {}),
    ({}, {"min_ram": 1024}),
    ({}, {"min_disk": 10}),
]
CONF = {"filter_scheduler": {"enabled_filters": ["ComputeFilter"]}}


def running(specs):
    """1.0.0 stored the extra specs as they were, and the image without its minimums."""
    request = {"flavor": {**FLAVOR, "extra_specs": specs}, "image": {"id": "old"}}
    document = dump(make_fleet(make_host("a"), make_host("b")))
    resources = {"VCPU": 1, "MEMORY_MB": 512, "DISK_GB": 5}
    document["hosts"][0]["allocations"] = [{"instance": "vm", "resources": resources, "request": request}]
    return Scheduler(load_fleet(document), CONF)


@pytest.mark.parametrize(("specs", "minimums"), CASES)
@pytest.mark.parametrize("operation", ["live-migrate", "migrate", "evacuate", "rebuild", "resize"])
def test_such_a_guest_can_be_moved_drained_and_unshelved(specs, minimums, operation):
    scheduler = running(specs)
    restated = {"flavor": {**FLAVOR, "extra_specs": specs}, "image": {"id": "old", **minimums}}
    scheduler.schedule({"instance": "vm", "operation": operation, **restated})
    scheduler.confirm("vm")
    (moved,) = scheduler.schedule({"instance": "vm", "operation": "migrate"})
    assert scheduler.confirm("vm") and not audit(scheduler.fleet, conf=CONF).findings
    assert len(drain(scheduler, [moved.host]).plan.moves) == 1
    scheduler.release("vm")
    assert scheduler.schedule(unshelve_request(moved.allocation))[0].instance == "vm"


@pytest.mark.parametrize(("specs", "minimums"), CASES)
@pytest.mark.parametrize(("instance", "operation"), [("new", "boot"), ("vm", "resize")])
def test_no_guest_is_given_such_a_flavor(specs, minimums, instance, operation):
    asked = {"flavor": {**FLAVOR, "vcpus": 2, "extra_specs": specs}, "image": {"id": "old", **minimums}}
    with pytest.raises(InvalidRequest) as raised:
        running({}).schedule({"instance": instance, "operation": operation, **asked})
    assert next(iter({**specs, **minimums})) in str(raised.value)


def test_a_rebuild_checks_the_minimums_of_another_image():
    with pytest.raises(InvalidRequest, match="min_ram of 1024"):
        running({}).schedule(
            {"instance": "vm", "operation": "rebuild", "image": {"id": "new", "min_ram": 1024}}
        )


def test_a_boot_is_repeated_with_the_minimums_that_its_stored_image_lacks():
    scheduler = running({})
    before = scheduler.fleet
    (repeat,) = scheduler.schedule(
        {"instance": "vm", "flavor": FLAVOR, "image": {"id": "old", "min_ram": 256}}
    )
    assert (repeat.host, scheduler.fleet) == ("a", before)
