import json
import warnings

import attrs
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import numasched
from numasched import InvalidFleet, NumaschedWarning, dump, hardware, open_store
from numasched.model import Aggregate, CpuSet, Role
from numasched.operations import reshape
from numasched.stores._internal import backend_of
from numasched.testing import assert_valid_allocation, make_fleet, make_host, make_request
from numasched.testing.strategies import hosts
from tests.command import run
from tests.postgres import postgres, store_url  # noqa: F401

EMULATOR = {"hw:emulator_threads_policy": "isolate"}
ISOLATE = {"hw:cpu_thread_policy": "isolate"}


def legacy(*requests, **keys):
    """Host a with these guests. Cell 0 has CPUs 0-3 and their siblings 8-11, cell 1 has 4-7 and 12-15."""
    host = make_host("a", **{"cores": 4, "legacy": True, **keys})
    for number, request in enumerate(requests):
        host = hardware.claim(host, hardware.fit(host, attrs.evolve(request, instance=f"vm{number}")))
    return host


def pinned(vcpus=2, specs=None, **keys):
    return make_request(vcpus, 1024, specs, pinned=True, **keys)


def store_of(host, **parts):
    store = open_store("memory://")
    store.import_fleet(make_fleet([host], **parts))
    return store


def changed(host, **fields):
    return attrs.evolve(
        host, allocations=tuple(attrs.evolve(allocation, **fields) for allocation in host.allocations)
    )


def sets_of(result):
    return str(result.cpu_dedicated_set), str(result.cpu_shared_set)


@pytest.fixture
def store(store_url):  # noqa: F811
    with open_store(store_url) as opened:
        opened.import_fleet(make_fleet([legacy(pinned(4), make_request(3), pinned(2, EMULATOR))]))
        yield opened


def test_inventory_and_claims_become_pcpu_in_one_write_and_no_pin_moves(store):
    before = backend_of(store).read_host("a")
    result = reshape(store, "a", "0-5,8-13", "6-7,14-15")
    after = backend_of(store).read_host("a")
    assert after.generation != before.generation
    assert (after.host.legacy, after.host.vcpu_pin_set) == (False, None)
    assert (str(after.host.cpu_dedicated_set), str(after.host.cpu_shared_set)) == sets_of(result)
    assert {allocation.instance: allocation.resources for allocation in after.host.allocations} == {
        "vm0": {"PCPU": 4, "MEMORY_MB": 1024},
        "vm1": {"VCPU": 3, "MEMORY_MB": 2048},
        "vm2": {"PCPU": 3, "MEMORY_MB": 1024},
    }
    assert set(changed(after.host, resources=None).allocations) == set(
        changed(before.host, resources=None).allocations
    )
    assert [(claim.instance, claim.before["VCPU"], claim.after["PCPU"]) for claim in result.converted] == [
        ("vm0", 4, 4),
        ("vm2", 2, 3),
    ]


def test_a_dry_run_says_the_same_and_writes_nothing(store):
    before = backend_of(store).read_host("a")
    rehearsed = reshape(store, "a", dry_run=True)
    assert backend_of(store).read_host("a") == before
    assert rehearsed == attrs.evolve(reshape(store, "a"), dry_run=True)


@pytest.mark.parametrize("sets", [{}, {"cpu_dedicated_set": "0-5,8-13"}, {"cpu_shared_set": [6, 7, 14, 15]}])
def test_repeating_it_changes_nothing(sets):
    store = store_of(legacy(pinned(4), make_request(3)))
    first = reshape(store, "a", **sets)
    done = backend_of(store).read_host("a")
    assert first.changed
    assert reshape(store, "a", **sets) == attrs.evolve(first, changed=False, converted=())
    assert backend_of(store).read_host("a") == done


def test_sets_that_would_break_a_claim_are_refused_by_the_guests_name(store):
    before = store.host("a")
    with pytest.raises(
        InvalidFleet, match=r"would break the claims of vm0 \(CPUs 0 are held, but are not dedicated"
    ) as caught:
        reshape(store, "a", "1-5,8-13")
    assert "vm1" not in str(caught.value)
    assert "vm2" not in str(caught.value)
    assert store.host("a") == before


def test_a_claim_that_lands_between_the_read_and_the_write_is_converted_too(store, monkeypatch):
    backend = backend_of(store)
    commit = backend.commit

    def after_a_rival(write):
        monkeypatch.setattr(backend, "commit", commit)
        host = store.host("a")
        store.update_host(hardware.claim(host, hardware.fit(host, pinned(2, instance="late"))))
        return commit(write)

    monkeypatch.setattr(backend, "commit", after_a_rival)
    assert "late" in [claim.instance for claim in reshape(store, "a").converted]
    assert {
        allocation.instance for allocation in store.host("a").allocations if "VCPU" in allocation.resources
    } == {"vm1"}


@pytest.mark.parametrize("stored_request", [True, False])
@pytest.mark.parametrize(
    ("request_", "threads", "pcpus"),
    [
        (pinned(3), 2, 3),
        (pinned(3, EMULATOR), 2, 4),
        (pinned(4, EMULATOR, cells=2), 2, 5),
        (pinned(2, {"hw:emulator_threads_policy": "share"}), 2, 2),
        (pinned(2, ISOLATE), 2, 2),
        (pinned(2, ISOLATE | EMULATOR), 2, 3),
        (pinned(2, ISOLATE | EMULATOR), 1, 3),
        (pinned(1, EMULATOR), 4, 2),
        (pinned(1, ISOLATE), 4, 1),
    ],
)
@pytest.mark.filterwarnings("ignore:.*keep their whole cores")
def test_pcpu_counts_pins_and_an_isolated_emulator_but_no_idle_sibling(
    request_, threads, pcpus, stored_request
):
    host = legacy(request_, threads=threads)
    store = store_of(host if stored_request else changed(host, request=None))
    assert reshape(store, "a").converted[0].after == {"PCPU": pcpus, "MEMORY_MB": 1024}


def test_the_idle_siblings_of_an_isolated_guest_stay_its_own():
    store = store_of(legacy(pinned(4, ISOLATE)))
    with pytest.raises(InvalidFleet, match=r"vm0 \(CPUs 8-11 are held, but are not dedicated"):
        reshape(store, "a", "0-7")
    with pytest.warns(NumaschedWarning, match="keep their whole cores: vm0;"):
        reshape(store, "a", "0-3,8-11")
    assert hardware.fit(store.host("a"), pinned(1)).code == "cell-dedicated-cpus"


def test_both_ends_of_a_move_on_the_host_are_converted():
    host = legacy(pinned(2), pinned(4))
    ends = [attrs.evolve(a, instance="vm", role=role) for a, role in zip(host.allocations, Role, strict=True)]
    result = reshape(store_of(attrs.evolve(host, allocations=tuple(ends))), "a")
    assert [(claim.role, claim.after["PCPU"]) for claim in result.converted] == [
        ("source", 2),
        ("destination", 4),
    ]


def test_claims_that_an_import_left_as_vcpu_on_a_new_host_are_converted():
    host = attrs.evolve(legacy(pinned(2)), cpu_dedicated_set=CpuSet.parse("0-15"))
    with warnings.catch_warnings(action="ignore"):
        store = store_of(host)
    assert reshape(store, "a").converted[0].after["PCPU"] == 2


@pytest.mark.parametrize(
    ("guests", "shared", "cause"),
    [
        ([make_request(2)], "", "vm0 .the host has no VCPU"),
        ([make_request(3)], "0,8", "vm0 .2 shared CPUs, for a guest of 3 vCPUs"),
        ([make_request(1)] * 5, "0", "vm0, vm1, vm2, vm3, vm4 .the shared set would carry 4 vCPUs, not 5"),
        ([make_request(2, cells=1)], "4-7", "vm0 .cell 0 has no shared CPUs"),
        ([make_request(2, cells=1)], "0,4-7", "vm0 .cell 0 has 1 shared CPUs, for a guest cell of 2"),
        ([make_request(2, cells=2)] * 5, "0,4-7", "vm4 .cell 0 would have 1 shared CPUs, too few for its"),
    ],
)
def test_floating_guests_need_enough_shared_cpus(guests, shared, cause):
    with pytest.raises(InvalidFleet, match=cause):
        reshape(store_of(legacy(*guests)), "a", cpu_shared_set=shared)


def test_the_ratio_comes_from_the_configuration_unless_the_host_states_one():
    guests, generous = [make_request(1)] * 5, {"DEFAULT": {"cpu_allocation_ratio": 5}}
    assert reshape(store_of(legacy(*guests)), "a", cpu_shared_set="0", conf=generous).changed
    with pytest.raises(InvalidFleet, match="would break the claims of"):
        reshape(store_of(legacy(*guests, cpu_allocation_ratio=4)), "a", cpu_shared_set="0", conf=generous)


@pytest.mark.filterwarnings("ignore:the fleet is overfull")
def test_a_host_that_is_overfull_already_can_be_reshaped_if_that_gets_no_worse():
    host = attrs.evolve(legacy(*[make_request(4)] * 5), cpu_allocation_ratio=1.0)
    assert sets_of(reshape(store_of(host), "a")) == ("", "0-15")


@pytest.mark.parametrize(
    ("host", "mark", "sets"),
    [
        (legacy(pinned(2), vcpu_pin_set="1-7,9-15"), None, ("1-7,9-15", "")),
        (legacy(make_request(2), vcpu_pin_set="1-7,9-15"), "true", ("", "1-7,9-15")),
        (legacy(pinned(6), make_request(2)), None, ("0-2,5-10,13-15", "3-4,11-12")),
        (legacy(pinned(2), vcpu_pin_set="1-7,9-15", cpu_shared_set="0,8"), None, ("1-7,9-15", "0,8")),
        (legacy(), "true", ("0-15", "")),
        (legacy(), "False", ("", "0-15")),
        (legacy(), None, ("2-3,6-7,10-11,14-15", "0-1,4-5,8-9,12-13")),
        (legacy(make_request(2), vcpus=8), None, ("", "0-7")),
    ],
    ids=["pinned", "floating", "both", "emulator CPUs", "marked", "marked not", "empty", "no cells"],
)
def test_the_proposal_follows_the_guests_and_else_the_aggregate(host, mark, sets):
    aggregates = [Aggregate("group", ("a",), {"pinned": mark})] if mark else []
    assert sets_of(reshape(store_of(host, aggregates=aggregates), "a")) == sets


def test_a_host_whose_cpus_are_all_pinned_has_none_for_its_floating_guests():
    with pytest.raises(InvalidFleet, match=r"would break the claims of vm0 \(the host has no VCPU"):
        reshape(store_of(legacy(make_request(1), pinned(16, cells=2))), "a")


def some_shared_set_breaks_no_claim(store, host):
    held = {cpu for a in host.allocations for c in a.cells for cpu in (*c.pins.values(), *c.reserved_cpus)}
    cpus = set(host.vcpu_pin_set or [cpu for cell in host.cells for cpu in cell.cpus])
    try:  # to share every CPU that is not held is the best that floating guests can get
        return bool(reshape(store, host.name, cpu_shared_set=cpus - held, dry_run=True))
    except InvalidFleet:
        return False


@given(hosts(features={"cpus", "cells"}, max_guests=0), st.data())
def test_a_proposal_leaves_every_guest_valid_and_fails_only_if_all_sets_would(machine, data):
    assume(machine.cells)
    host = attrs.evolve(machine, cpu_dedicated_set=None, cpu_shared_set=None)
    menu = [pinned(1), pinned(2), pinned(1, EMULATOR), *(make_request(n, 512, cells=1) for n in (1, 2))]
    for number, request in enumerate(data.draw(st.lists(st.sampled_from([*menu, make_request(2, 512)])))):
        if found := hardware.fit(host, attrs.evolve(request, instance=f"vm{number}")):
            host = hardware.claim(host, found)
    store = store_of(host)
    try:
        reshape(store, host.name)
    except InvalidFleet:
        assert not some_shared_set_breaks_no_claim(store, host)
        return
    after = store.host(host.name)
    assert [allocation.cells for allocation in after.allocations] == [
        allocation.cells for allocation in host.allocations
    ]
    replayed = attrs.evolve(after, allocations=())
    for allocation in after.allocations:
        assert_valid_allocation(replayed, allocation.request, allocation)
        replayed = hardware.claim(replayed, allocation)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("b",), "host = 'b': no host has this name"),
        (("a", "0-x"), "cpu_dedicated_set = '0-x': '0-x' is not a CPU id"),
        (("a", None, "0-99999999999"), "cpu_shared_set = .*above the limit"),
        (("a", "0-16"), "cpu_dedicated_set = '0-16': no cell has CPU 16"),
        (("a", "0-3", "3-7"), "cpu_shared_set = '3-7': CPU 3 is in cpu_dedicated_set too"),
        (("a", "", ""), "would have no CPU for guests"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InvalidFleet, match=message):
        reshape(store_of(legacy()), *arguments)


@pytest.fixture
def document(tmp_path):
    path = tmp_path / "fleet.json"
    fleet = make_fleet(
        [legacy(pinned(2, EMULATOR)), make_host("b")], aggregates=[{"name": "g", "hosts": ["a"]}]
    )
    path.write_text(json.dumps(dump(fleet)))
    return path


@pytest.mark.parametrize("options", [(), ("--format", "json")])
def test_the_command_prints_the_new_document_and_leaves_the_file(document, options, tmp_path):
    text, before = document.read_text(), numasched.load_fleet(document)
    (tmp_path / "new").write_text(run("reshape", "a", "--fleet", document, *options).out)
    after = numasched.load_fleet(tmp_path / "new")
    assert document.read_text() == text
    assert after.host("a").allocations[0].resources["PCPU"] == 3
    assert (after.hosts[1:], after.aggregates) == (before.hosts[1:], before.aggregates)
    assert run("reshape", "a", "--fleet", document, "-o", tmp_path / "out", *options) == (0, "", "")
    assert numasched.load_fleet(tmp_path / "out") == after


def test_the_command_on_a_store(document, tmp_path):
    url = f"sqlite:///{tmp_path}/fleet.db"
    with open_store(url) as store:
        store.import_fleet(document)
        rehearsal = run("reshape", "a", "--store", url, "--cpu-shared-set", "7,15", "--dry-run")
        assert rehearsal.out.splitlines()[1:] == [
            "  [compute]",
            "  cpu_dedicated_set = 0-6,8-14",
            "  cpu_shared_set = 7,15",
            "guest  before  after",
            "vm0    2 VCPU  3 PCPU",
        ]
        refused = run("reshape", "a", "--store", url, "--cpu-dedicated-set", "7")
        assert (refused.status, "would break the claims of vm0" in refused.err) == (2, True)
        assert run("reshape", "a", "--store", url, "-o", tmp_path / "new").status == 2
        assert store.host("a").legacy
        assert run("reshape", "a", "--store", url, "--format", "json").json["cpu_dedicated_set"] == "0-15"
        assert not store.host("a").legacy
