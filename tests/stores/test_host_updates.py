"""A host's description may not change in a way that breaks a guest's claim."""

import re
import warnings

import pytest

from numasched import InvalidFleet, NumaschedWarning, load_fleet, open_store
from numasched.operations import reshape
from tests.stores.support import FPGA, NIC, cell, floating, fpga, host, pinned

LEGACY = {"cpu_shared_set": None, "cpu_dedicated_set": None}
RESERVING = pinned("vm", 1) | {"cells": [{"host_cell": 0, "pins": {0: 1}, "reserved_cpus": [2]}]}
FLOATING_IN_CELL = floating("vm", cells=[{"host_cell": 1, "vcpus": [0], "memory_mb": 2048}])
HUGE = pinned("vm", 1, page_size_kb=2048)
WITH_NIC = floating("vm", devices=[{"address": NIC}])
WITH_LOCAL_NIC = pinned("vm", 1, devices=[{"address": NIC, "guest_cell": 0}])
ON_LEGACY = pinned("vm", 1, resources={"VCPU": 1})


def sharing(*functions):
    return floating("vm", devices=[{"address": FPGA, "function": function} for function in functions])


def first_cell(**keys):
    return {"cells": [cell(0, **keys), cell(1)]}


def store_with(allocations, old=None):
    store = open_store("memory://")
    with warnings.catch_warnings(action="ignore", category=NumaschedWarning):
        store.import_fleet(load_fleet({"hosts": [host("a", **old or {}, allocations=allocations)]}))
    return store


def update(allocations, new, old=None):
    """Return each instance that the refusal names, with its cause. It is empty if the update is accepted."""
    store = store_with(allocations, old)
    try:
        with warnings.catch_warnings(action="ignore", category=NumaschedWarning):
            store.update_host(host("a", **new))
    except InvalidFleet as error:
        _, details = error.problem.split("the update would break the claims of ")
        causes = re.findall(r"(?:^|; )([\w, ]+) \((.*?)\)", details)
        return {instance: cause for instances, cause in causes for instance in instances.split(", ")}
    return {}


CASES = {
    # The allocation, the furthest that its host may be changed, a step too far, and the cause.
    "pin": (pinned("vm", 1), {"cpu_dedicated_set": "1"}, {"cpu_dedicated_set": "2-3"}, "CPUs 1 are held"),
    "reserved CPU": (RESERVING, {"cpu_dedicated_set": "1-2"}, {"cpu_dedicated_set": "1"}, "CPUs 2 are held"),
    "pin on another cell": (
        pinned("vm", 1),
        {"cells": [cell(1), cell(0)]},
        {"cells": [cell(0, id=1), cell(1, id=0)]},
        "cell 0 is now cell 1",
    ),
    "cell": (
        pinned("vm", 1),
        {"cells": [cell(0), cell(1, id=9)]},
        first_cell(id=9) | {"devices": []},
        "has no cell 0",
    ),
    "shared CPUs": (FLOATING_IN_CELL, {"cpu_shared_set": "4"}, {"cpu_shared_set": "0"}, "no shared CPUs"),
    "VCPU": (floating("vm"), LEGACY, {"cpu_shared_set": None}, "no VCPU"),
    "PCPU": (pinned("vm", 1), {"cpu_shared_set": None}, LEGACY, "no PCPU"),
    "disk": (floating("vm", resources={"DISK_GB": 9}), {"disk_gb": 1}, {"disk_gb": 0}, "no DISK_GB"),
    "custom class": (
        floating("vm", resources={"CUSTOM_LICENSE": 3}),
        {"resources": {"CUSTOM_LICENSE": 1}},
        {"resources": {}},
        "no CUSTOM_LICENSE",
    ),
    "huge pages": (HUGE, first_cell(hugepages={2048: 256}), first_cell(hugepages={2048: 255}), "of 510"),
    "reserved pages": (
        HUGE,
        first_cell(reserved_hugepages={2048: 256}),
        first_cell(reserved_hugepages={2048: 257}),
        "512 MB in use of 510 in 2 MB pages",
    ),
    "page size": (HUGE, first_cell(small_page_kb=64), first_cell(hugepages={1048576: 1}), "no pages of 2048"),
    "small pages": (pinned("vm", 1), first_cell(memory_mb=1536), first_cell(memory_mb=1535), "small pages"),
    "device": (WITH_NIC, {"devices": [{"address": NIC, "cell": 1}]}, {"devices": []}, "has no device"),
    "device on its cell": (
        WITH_LOCAL_NIC,
        {"devices": [{"address": NIC, "cell": 0}]},
        {"devices": [{"address": NIC, "cell": 1}]},
        "is not on cell 0",
    ),
    "whole device": (WITH_NIC, {}, {"devices": [fpga(address=NIC)]}, "is now another device"),
    "function": (
        sharing("A"),
        {"devices": [fpga(functions={"A": 1})]},
        {"devices": [fpga(functions={"B": 1})]},
        "no function A",
    ),
    "shares": (sharing("A", "A"), {}, {"devices": [fpga(functions={"A": 1})]}, "2 shares of A in use of 1"),
    "regions": (sharing("A", "B"), {}, {"devices": [fpga(regions=1)]}, "2 functions in use in 1 regions"),
}


@pytest.mark.parametrize(("allocation", "harmless", "harmful", "cause"), CASES.values(), ids=CASES)
def test_taking_away_what_a_guest_holds_is_refused(allocation, harmless, harmful, cause):
    bystander = {"instance": "bystander"}
    assert update([allocation, bystander], harmless) == {}
    causes = update([allocation, bystander], harmful)
    assert list(causes) == ["vm"]
    assert cause in causes["vm"]


def test_a_pool_that_is_too_small_for_all_names_all():
    guests = [pinned("one", 1, page_size_kb=2048), pinned("two", 2, page_size_kb=2048), pinned("small", 3)]
    assert list(update(guests, first_cell(hugepages={2048: 511}))) == ["one", "two"]


def test_floating_guests_may_overcommit_small_pages_but_each_must_fit_them():
    guests = [FLOATING_IN_CELL, FLOATING_IN_CELL | {"instance": "two"}]
    assert update(guests, {"cells": [cell(0), cell(1, memory_mb=3072)]}) == {}
    assert list(update(guests, {"cells": [cell(0), cell(1, memory_mb=3071)]})) == ["vm", "two"]


def test_a_legacy_host_turns_new_under_pinned_guests_only_by_a_reshape():
    assert update([floating("vm")], {}, LEGACY) == {}
    assert update([ON_LEGACY], LEGACY | {"vcpu_pin_set": "1"}, LEGACY) == {}
    assert "reshape" in update([ON_LEGACY], {}, LEGACY)["vm"]
    store = store_with([ON_LEGACY], LEGACY)
    reshape(store, "a", "1", "0")
    assert store.host("a").allocations[0].resources["PCPU"] == 1


def test_an_old_violation_counts_only_if_it_grows():
    short = first_cell(hugepages={2048: 100})
    assert update([HUGE], short | {"up": False}, short) == {}
    assert update([HUGE], first_cell(hugepages={2048: 101}), short) == {}
    assert list(update([HUGE], first_cell(hugepages={2048: 99}), short)) == ["vm"]
    assert list(update([HUGE], short | {"cpu_dedicated_set": "2"}, short)) == ["vm"]


def test_an_old_violation_is_known_again_after_the_cells_change_order():
    short = cell(0, hugepages={2048: 100})
    assert update([HUGE], {"cells": [cell(1), short]}, {"cells": [short, cell(1)]}) == {}


def test_too_few_shares_name_only_the_guests_of_that_function():
    guests = [sharing("A", "A"), sharing("B") | {"instance": "other"}]
    assert list(update(guests, {"devices": [fpga(functions={"A": 1, "B": 1})]})) == ["vm"]
