"""A mirrored store takes the caller's own rows, and resizes in place."""

import sqlite3
from contextlib import closing

import pytest

from numasched import NoValidHost, Scheduler, StoreError, StoreUnavailable
from numasched.operations import audit
from tests.placement.support import (
    CLAIMING,
    CONF,
    RELEASING,
    assert_mirrored,
    at,
    cut,
    interrupted,
    move,
    pinned,
    rows,
)


@pytest.fixture
def written(url, store):
    """A function that reads what `note` has committed."""
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)) as connection:
        connection.execute("CREATE TABLE notes (host TEXT)")
        yield lambda: [host for (host,) in connection.execute("SELECT host FROM notes")]


def note(cursor, selections):
    cursor.executemany("INSERT INTO notes VALUES (?)", [(selection.host,) for selection in selections])


def test_each_call_commits_its_rows_and_sees_its_own_change(
    service, scheduler, store, plain, written, both_commit_modes
):
    seen = []

    def record(cursor, selections):
        note(cursor, selections)
        seen.append((store.usage("shop").get("PCPU"), [host for host, _ in store.find("vm")]))

    for _ in range(2):
        scheduler.schedule(pinned("vm", project_id="shop"), in_transaction=record)
    scheduler.schedule(move("vm"), in_transaction=record)
    assert_mirrored(service, plain)
    scheduler.confirm("vm", in_transaction=record)
    scheduler.release("vm", in_transaction=record)
    assert seen == [(4, ["a"]), (4, ["a", "b"]), (4, ["b"]), (None, [])]
    assert written() == ["a", "b", "b", "b"]
    assert_mirrored(service, plain)


def test_a_vetoed_host_gets_no_row(service, scheduler, written, both_commit_modes):
    service.add_consumer("a", PCPU=22)
    scheduler.schedule(pinned("vm"), in_transaction=note)
    with pytest.raises(NoValidHost):
        scheduler.schedule(pinned("other", force_hosts=["a"]), in_transaction=note)
    assert written() == ["b"]


def test_a_record_that_fails_leaves_nothing_in_placement(
    service, scheduler, store, plain, written, both_commit_modes
):
    def record(cursor, selections):
        note(cursor, selections)
        store.disable_host("b")

    with pytest.raises(StoreError, match="cannot write"):
        scheduler.schedule(pinned("vm"), in_transaction=record)
    assert (written(), rows(plain), service.used("a")) == ([], [], {})


def test_the_orphan_of_a_lost_reply_does_not_keep_the_repeat_out(service, line, scheduler, plain, written):
    request = pinned("vm", 24, cells=2, force_hosts=["a"])
    line.after = cut(CLAIMING)
    with pytest.raises(StoreUnavailable):
        scheduler.schedule(request, in_transaction=note)
    line.mend()
    assert (written(), rows(plain)) == ([], [])
    scheduler.schedule(request, in_transaction=note)
    assert written() == ["a"]
    assert_mirrored(service, plain)


@pytest.mark.parametrize("rival", ["audit", "claim"])
def test_a_rival_between_placement_and_the_store_does_no_harm(
    service, line, scheduler, other, plain, written, rival
):
    rivals = {
        "audit": other.audit,
        "claim": lambda: Scheduler(other, CONF).schedule(pinned("rival", force_hosts=["a"])),
    }
    line.after = at(CLAIMING, rivals[rival])
    scheduler.schedule(pinned("vm", force_hosts=["a"]), in_transaction=note)
    assert written() == ["a"]
    assert_mirrored(service, plain)


def resize(vcpus, **keys):
    return pinned("vm", vcpus, operation="resize", in_place=True, **keys)


@pytest.fixture
def nearly_full(service, scheduler):
    """The guest has 8 of the 24 dedicated CPUs of a, and 2 are free."""
    scheduler.schedule(pinned("vm", 8, force_hosts=["a"]))
    scheduler.schedule(pinned("neighbour", 12, force_hosts=["a"]))
    scheduler.schedule(pinned("spot", 2, preemptible=True, priority=-1, force_hosts=["a"]))


@pytest.mark.parametrize("ending", ["confirm", "revert", "release"])
@pytest.mark.parametrize("vcpus", [4, 8, 10])
def test_a_resize_in_place_holds_the_larger_size(
    service, scheduler, store, plain, nearly_full, vcpus, ending
):
    scheduler.schedule(resize(vcpus))
    assert (service.used("a")["PCPU"], store.audit()) == (14 + max(vcpus, 8), ())
    assert getattr(scheduler, ending)("vm")
    assert_mirrored(service, plain)


def test_an_interrupted_confirm_is_still_in_place_until_its_repeat(
    service, line, scheduler, store, plain, nearly_full
):
    scheduler.schedule(resize(4))
    interrupted(line, "before", RELEASING, scheduler.confirm, "vm")
    assert audit(plain).findings == ()
    scheduler.confirm("vm")
    assert_mirrored(service, plain)
