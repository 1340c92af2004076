import attrs
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from numasched import InvalidInput, NumaschedWarning, hardware, open_store
from numasched.model import Allocation, Flavor, Request, Role
from numasched.operations import migrate_requests, reshape, upgrade_status
from numasched.specs import guest_of
from numasched.testing import CONFIG, DEVICE_PROFILES, make_fleet, make_host, make_request
from numasched.testing.strategies import hosts, requests
from tests.command import run
from tests.postgres import postgres, store_url  # noqa: F401

PINNED = make_request(2, pinned=True)
NO_FALLBACK = {"workarounds": {"disable_fallback_pcpu_query": True}}
GUESTS = {
    "flavor": make_request(2, 1024, {"hw:cpu_thread_policy": "require"}, pinned=True),
    "image": make_request(2, image_properties={"hw_cpu_policy": "dedicated", "os_distro": "rhel"}),
    "emulator": make_request(2, 1024, {"hw:emulator_threads_policy": "isolate"}, pinned=True),
    "mixed": make_request(2, 1024, {"hw:cpu_policy": "mixed", "hw:cpu_dedicated_mask": "0"}),
    "shared": make_request(2, 1024, {"hw:cpu_policy": "shared"}),
}


def running(host, guests):
    for instance, request in guests.items():
        host = hardware.claim(host, hardware.fit(host, attrs.evolve(request, instance=instance)))
    return host


def store_of(*members, url="memory://"):
    store = open_store(url)
    store.import_fleet(make_fleet(members))
    return store


def requests_in(store):
    return {
        allocation.instance: allocation.request
        for host in store.export_fleet().hosts
        for allocation in host.allocations
    }


def three_hosts():
    return [running(make_host(name), {f"{name}1": PINNED, f"{name}2": PINNED}) for name in "abc"]


@pytest.mark.filterwarnings("error::numasched.NumaschedWarning")
def test_dedicated_guests_get_pcpu_in_place_of_their_policy_and_others_stay(store_url):  # noqa: F811
    with store_of(running(make_host("b"), GUESTS), url=store_url) as store:
        before = {
            allocation.instance: attrs.evolve(allocation, request=None)
            for allocation in store.host("b").allocations
        }
        assert migrate_requests(store).migrated == ("flavor", "image", "emulator")
        after = requests_in(store)
        assert {a.instance: attrs.evolve(a, request=None) for a in store.host("b").allocations} == before
    assert after["flavor"].flavor.extra_specs == {"hw:cpu_thread_policy": "require", "resources:PCPU": "2"}
    assert after["image"].flavor.extra_specs == {"resources:PCPU": "2"}
    assert after["image"].image.properties == {"os_distro": "rhel"}
    assert after["emulator"].flavor.extra_specs["resources:PCPU"] == "3"
    assert (after["mixed"], after["shared"]) == (GUESTS["mixed"], GUESTS["shared"])


def test_guests_of_legacy_hosts_wait_for_the_reshape_and_a_warning_names_those_hosts():
    store = store_of(
        running(make_host("a", legacy=True), {"old": PINNED}), running(make_host("b"), {"new": PINNED})
    )
    with pytest.warns(NumaschedWarning, match="no longer fits a legacy host, and 1 remain: a"):
        assert migrate_requests(store).migrated == ("new",)
    assert requests_in(store)["old"] == PINNED
    assert hardware.fit(store.host("a"), requests_in(store)["new"]).code == "legacy-host"
    reshape(store, "a")
    assert migrate_requests(store).migrated == ("old",)


def test_it_goes_in_batches_and_ends():
    store = store_of(*three_hosts())
    batches = [migrate_requests(store, max_count=4) for _ in range(3)]
    assert [(batch.migrated, batch.left) for batch in batches] == [
        (("a1", "a2", "b1", "b2"), 2),
        (("c1", "c2"), 0),
        ((), 0),
    ]


def test_what_was_done_before_an_interruption_is_kept_and_a_repeat_does_the_rest(store_url):  # noqa: F811
    def interrupt(done, total):
        assert (done, total) == (2, 6)
        raise KeyboardInterrupt

    with store_of(*three_hosts(), url=store_url) as store:
        with pytest.raises(KeyboardInterrupt):
            migrate_requests(store, progress=interrupt)
        assert (upgrade_status(store).migrated, upgrade_status(store).pending) == (2, 4)
        assert migrate_requests(store).migrated == ("b1", "b2", "c1", "c2")


def test_a_dry_run_says_the_same_and_writes_nothing():
    store = store_of(*three_hosts())
    before, rehearsed = store.export_fleet(), migrate_requests(store, max_count=3, dry_run=True)
    assert store.export_fleet() == before
    assert rehearsed == attrs.evolve(migrate_requests(store, max_count=3), dry_run=True)


def with_role(host, role):
    return attrs.evolve(
        host, allocations=tuple(attrs.evolve(allocation, role=role) for allocation in host.allocations)
    )


def test_a_guest_that_is_being_moved_waits_and_is_counted_once():
    ends = [
        with_role(running(make_host(name), {"vm": PINNED}), role)
        for name, role in zip("ab", Role, strict=True)
    ]
    store = store_of(*ends)
    assert (migrate_requests(store).migrated, migrate_requests(store).left) == ((), 1)
    assert upgrade_status(store).moving == 1
    assert upgrade_status(store).next_step.startswith("confirm or revert")


def test_a_stored_request_that_is_not_valid_is_named_and_holds_up_no_other():
    host = running(make_host("a"), {"bad": PINNED, "good": PINNED})
    broken = Request(Flavor(2, 2048, extra_specs={"hw:cpu_policy": "dedicated", "resources:VCPU": "2"}))
    first, second = host.allocations
    fleet = attrs.evolve(
        make_fleet([host]),
        hosts=(attrs.evolve(host, allocations=(attrs.evolve(first, request=broken), second)),),
    )
    with pytest.warns(NumaschedWarning, match="the stored request of bad is not valid"):
        assert upgrade_status(fleet).pending == 1


@pytest.mark.parametrize("count", [0, -1, 1.5, "two"])
def test_max_count_is_a_positive_whole_number(count):
    with pytest.raises(InvalidInput, match="max_count"):
        migrate_requests(store_of(), max_count=count)


FEATURES = {"cpus", "cells", "pages", "l3", "totals"}


@given(st.data())
def test_a_migrated_request_gets_the_same_answer_from_every_upgraded_host_and_fits_no_legacy_one(data):
    host = data.draw(hosts(features=FEATURES))
    request = attrs.evolve(data.draw(requests(host, features=FEATURES)), instance="vm")
    assume(guest_of(request).cpu_policy == "dedicated")
    home = running(make_host("home"), {"vm": PINNED})
    store = store_of(attrs.evolve(home, allocations=(attrs.evolve(home.allocations[0], request=request),)))
    migrate_requests(store)
    migrated = attrs.evolve(requests_in(store)["vm"], instance="vm")
    assert "resources:PCPU" in migrated.flavor.extra_specs
    assert "hw:cpu_policy" not in migrated.flavor.extra_specs
    assert "hw_cpu_policy" not in migrated.image.properties
    before, after = (hardware.fit(host, value, CONFIG, DEVICE_PROFILES) for value in (request, migrated))
    if host.legacy:
        assert not after
    elif isinstance(before, Allocation):
        assert attrs.evolve(after, request=None) == attrs.evolve(before, request=None)
    else:
        assert not after


def test_the_status_leads_through_the_upgrade():
    store = store_of(running(make_host("a", legacy=True), {"old": PINNED}), running(make_host("b"), GUESTS))

    def status(conf=None):
        found = upgrade_status(store, conf)
        assert found == upgrade_status(store.export_fleet(), conf)
        return found.legacy_hosts, found.on_legacy_hosts, found.pending, found.migrated, found.next_step

    assert status() == (("a",), 1, 3, 0, "reshape the legacy hosts")
    assert "take no pinned guests" in status(NO_FALLBACK)[-1]
    reshape(store, "a")
    assert status() == ((), 0, 4, 0, "migrate the stored requests")
    migrate_requests(store)
    assert status() == ((), 0, 0, 4, "set [workarounds] disable_fallback_pcpu_query = true")
    assert status(NO_FALLBACK) == ((), 0, 0, 4, None)


def test_the_commands(tmp_path):
    url = f"sqlite:///{tmp_path}/fleet.db"
    store_of(*three_hosts(), make_host("old", legacy=True), url=url).close()
    first = run("upgrade", "migrate", "--store", url, "--max-count", 1)
    assert (first.status, first.out) == (1, "Migrated 1 stored request (a1); 5 left.\n")
    assert "warning: a migrated request no longer fits a legacy host" in first.err
    assert run("upgrade", "status", "--store", url).out.splitlines() == [
        "Hosts:         3 upgraded, 1 legacy (old)",
        "Pinned guests: 0 on legacy hosts, 5 with a request to migrate, 1 migrated",
        "Next:          reshape the legacy hosts",
    ]
    assert run("upgrade", "migrate", "--store", url, "--dry-run").out.startswith("Would migrate 5")
    rest = run("upgrade", "migrate", "--store", url, "--format", "json")
    assert (rest.status, len(rest.json["migrated"]), rest.json["left"]) == (0, 5, 0)
    assert run("upgrade", "status", "--store", url, "--format", "json").json["migrated"] == 6
    assert run("upgrade").status == run("upgrade", "migrate", "--store", url, "--max-count", 0).status == 2
