"""The audit frees what no instance uses, and nothing else."""

from datetime import UTC, datetime, timedelta

import pytest

from numasched import InvalidInput, NumaschedWarning, dump, load_fleet, open_store
from numasched.operations import audit
from numasched.stores._internal import backend_of
from tests.postgres import postgres, store_url  # noqa: F401
from tests.stores.support import claim, floating, guests, host, pinned

LONG_AGO = "2020-01-01T00:00:00Z"


def minutes_ago(minutes):
    return (datetime.now(UTC) - timedelta(minutes=minutes)).isoformat()


def store_with(a=(), b=(), url="memory://"):
    store = open_store(url)
    store.import_fleet({"hosts": [host("a", allocations=list(a)), host("b", allocations=list(b))]})
    return store


def moving(url="memory://", claimed_at=LONG_AGO):
    ends = [pinned("vm", 1, role=role, claimed_at=claimed_at) for role in ("source", "destination")]
    return store_with(ends[:1], ends[1:], url)


def held(store):
    hosts = store.export_fleet().hosts
    return [
        (value.name, allocation.instance, allocation.role)
        for value in hosts
        for allocation in value.allocations
    ]


def summary(report):
    return [(finding.kind, *finding.instances, finding.remedy, finding.done) for finding in report.findings]


def test_it_reports_first_and_releases_on_request(store_url):  # noqa: F811
    names = ["live", "absent", "deleted", "failed", "offloaded"]
    states = {"live": "active", "deleted": "deleted", "failed": "error", "offloaded": "SHELVED_OFFLOADED"}
    found = [("missing", "absent"), ("deleted", "deleted"), ("failed", "failed"), ("offloaded", "offloaded")]
    with store_with(map(floating, names), url=store_url) as store:
        report = audit(store, states)
        assert summary(report) == [(*finding, "release", False) for finding in found]
        assert (report.instances, report.clean, guests(store.host("a"))) == (5, False, names)
        report = audit(store, states, release=True)
        assert summary(report) == [(*finding, "release", True) for finding in found]
        assert (report.clean, guests(store.host("a"))) == (True, ["live"])
        assert dump(audit(store, states, release=True)) == {"instances": 1, "findings": [], "spared": []}


@pytest.mark.parametrize(
    "state",
    [
        *["active", "SHUTOFF", "stopped", "paused", "suspended", "RESCUE", "shelved", "soft-delete"],
        *["SOFT_DELETED", "BUILD", "building", "UNKNOWN", "HARD_REBOOT", "VERIFY_RESIZE"],
        {"state": "shelved_offloaded", "task_state": "spawning"},
        {"vm_state": "error", "task_state": "rebuilding"},
    ],
    ids=str,
)
def test_an_instance_that_may_use_its_claim_keeps_it(state):
    assert audit(store_with([floating("vm")]), {"vm": state}, release=True).findings == ()


def test_a_failed_instance_that_is_on_a_host_may_be_running():
    store = store_with([floating("vm")])
    report = audit(store, {"vm": {"state": "error", "host": "a"}}, release=True)
    assert summary(report) == [("failed", "vm", None, False)]
    assert held(store) == [("a", "vm", None)]


def test_a_young_claim_is_spared_until_the_grace_is_over():
    store = store_with(floating(f"m{age}", claimed_at=minutes_ago(age)) for age in (-5, 59, 61))
    states = dict.fromkeys(["m-5", "m59", "m61"], "deleted")
    assert audit(store, states, release=True).spared == ("m-5", "m59")
    assert audit(store, states, release=True, grace=timedelta(minutes=58)).spared == ("m-5",)
    assert guests(store.host("a")) == ["m-5"]


def test_age_goes_by_the_clock_of_the_store(monkeypatch):
    store = store_with([floating("vm", claimed_at=LONG_AGO)])
    monkeypatch.setattr(backend_of(store), "now", lambda: datetime(2020, 1, 1, 0, 5, tzinfo=UTC))
    assert audit(store, {"vm": "deleted"}).spared == ("vm",)


@pytest.mark.parametrize(
    ("where", "remedy"), [("a", "revert"), ("b", "confirm"), ("B.example.org", "confirm")]
)
def test_an_abandoned_move_keeps_the_end_where_the_instance_is(store_url, where, remedy):  # noqa: F811
    with moving(store_url) as store:
        report = audit(store, {"vm": {"state": "active", "host": where}}, release=True)
        assert summary(report) == [("abandoned-move", "vm", remedy, True)]
        assert held(store) == [(where[0].lower(), "vm", None)]


@pytest.mark.parametrize(
    ("state", "kinds"),
    [
        ("active", ["abandoned-move"]),
        ({"state": "active", "host": "c"}, ["abandoned-move"]),
        ("error", ["failed"]),
        ({"state": "error", "host": "a"}, ["failed"]),
        ({"state": "resized", "host": "b"}, []),
        ({"state": "MIGRATING", "host": "a"}, []),
        ({"state": "active", "task_state": "migrating", "host": "a"}, []),
    ],
    ids=str,
)
def test_a_move_in_progress_or_in_doubt_keeps_both_ends(state, kinds):
    store = moving()
    assert summary(audit(store, {"vm": state}, release=True)) == [(kind, "vm", None, False) for kind in kinds]
    assert len(held(store)) == 2


def test_a_move_that_has_just_been_claimed_has_not_been_abandoned():
    report = audit(moving(claimed_at=minutes_ago(1)), {"vm": {"state": "active", "host": "a"}}, release=True)
    assert (report.findings, report.spared) == ((), ("vm",))


def test_a_deleted_instance_loses_both_ends():
    store = moving()
    assert audit(store, {"vm": "deleted"}, release=True).findings[0].hosts == ("a", "b")
    assert held(store) == []


@pytest.mark.parametrize(
    ("new", "listed", "left"),
    [
        ("big", "big", ["big"]),
        ("big", "small", ["small"]),
        ("big", None, ["small", "big"]),
        ("big", "other", ["small", "big"]),
        ("small", "small", ["small", "small"]),
        (None, "small", ["small", None]),
        (None, "big", ["small", None]),
    ],
)
def test_only_the_flavor_tells_the_ends_of_a_resize_on_one_host_apart(new, listed, left):
    ends = [pinned("vm", 1, role="source", flavor="small"), pinned("vm", 2, role="destination", flavor=new)]
    store = store_with(ends)
    audit(store, {"vm": {"state": "active", "host": "a", "flavor": listed}}, release=True)
    assert [allocation.flavor for allocation in store.host("a").allocations] == left


def test_hosts_of_one_short_name_are_not_taken_for_each_other():
    ends = {"n1.east": "source", "n1.west": "destination"}
    fleet = {"hosts": [host(name, allocations=[floating("vm", role=role)]) for name, role in ends.items()]}
    remedies = [
        audit(fleet, {"vm": {"state": "active", "host": where}}).findings[0].remedy
        for where in ("n1", "n1.north", "N1.WEST")
    ]
    assert remedies == [None, None, "confirm"]


def test_guests_that_run_where_they_have_no_claim_are_reported():
    on = {"strayed": "b", "unknown": "a", "foreign": "not-ours"}
    states = {name: {"state": "active", "host": where} for name, where in on.items()}
    report = audit(store_with([floating("strayed")]), states, release=True)
    assert summary(report) == [("wrong-host", "strayed", None, False), ("unclaimed", "unknown", None, False)]


def test_imported_faults_are_found_without_a_list():
    crowd = [pinned("one", 1), pinned("two", 1), floating("twin")]
    heavy = {"instance": "heavy", "resources": {"CUSTOM_LICENSE": 5}}
    with pytest.warns(NumaschedWarning):
        fleet = load_fleet(
            {"hosts": [host("a", allocations=crowd), host("b", allocations=[crowd[2], heavy])]}
        )
    assert [(finding.kind, finding.instances, finding.hosts) for finding in audit(fleet).findings] == [
        ("on-two-hosts", ("twin",), ("a", "b")),
        ("given-twice", ("one", "two"), ("a",)),
        ("overfull", ("heavy",), ("b",)),
    ]


def test_a_fault_that_the_release_has_ended_is_not_reported():
    with pytest.warns(NumaschedWarning):
        store = store_with([pinned("one", 1), pinned("two", 1)])
    assert summary(audit(store, {"one": "active"}, release=True)) == [("missing", "two", "release", True)]


@pytest.mark.parametrize(
    ("meanwhile", "left", "spared"),
    [
        (lambda backend: claim(backend, "a", floating("new")), ["new"], ()),
        (
            lambda backend: claim(backend, "a", floating("vm", claimed_at=LONG_AGO), drop=["vm"]),
            ["vm"],
            ("vm",),
        ),
        (lambda backend: claim(backend, "a", drop=["vm"]), [], ("vm",)),
    ],
    ids=["a neighbour arrives", "it is claimed anew", "it is released"],
)
def test_it_releases_only_the_allocation_that_it_judged(store_url, monkeypatch, meanwhile, left, spared):  # noqa: F811
    def commit_late(write):
        monkeypatch.undo()
        meanwhile(backend)
        return backend.commit(write)

    with store_with([floating("vm")], url=store_url) as store:
        backend = backend_of(store)
        monkeypatch.setattr(backend, "commit", commit_late)
        assert audit(store, {"vm": "deleted"}, release=True).spared == spared
        assert guests(store.host("a")) == left


@pytest.mark.parametrize(("total", "listed"), [(1, 0), (20, 0), (20, 17), (1200, 1099)])
def test_a_list_that_lacks_too_many_releases_nothing(total, listed):
    store = store_with({"instance": f"vm{number}"} for number in range(total))
    states = {"stranger": "active"} | {f"vm{number}": "deleted" for number in range(listed)}
    with pytest.raises(InvalidInput, match=f"lacks {total - listed} of the store's {total} instances"):
        audit(store, states, release=True)
    assert len(held(store)) == len(audit(store, states).findings) == total


@pytest.mark.parametrize(("listed", "max_missing"), [(18, None), (0, 20)])
def test_a_list_that_lacks_no_more_than_allowed_is_believed(listed, max_missing):
    store = store_with({"instance": f"vm{number}"} for number in range(20))
    audit(store, {f"vm{number}": "active" for number in range(listed)}, release=True, max_missing=max_missing)
    assert len(held(store)) == listed


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"release": True}, "needs the list"),
        ({"grace": 60}, "grace = 60: must be a timedelta"),
        ({"max_missing": -1}, "max_missing = -1"),
    ],
)
def test_bad_options_are_named(keys, message):
    with pytest.raises(InvalidInput, match=message):
        audit(store_with(), **keys)


def test_a_document_cannot_be_released_from():
    with pytest.raises(InvalidInput, match="needs a store"):
        audit({"hosts": []}, {}, release=True)
