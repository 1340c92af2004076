"""The mirror stays right after an interrupt at any point, and after its store goes back in time."""

import contextlib
import inspect
import itertools
import sqlite3
import sys
from datetime import timedelta

import pytest

import numasched
from numasched import NoValidHost, Scheduler
from numasched.openstack import MirroredStore, Placement
from numasched.openstack._placement.mirror.backend import MirrorBackend
from numasched.testing import make_host
from tests.placement.support import CONF, assert_mirrored, kinds, move, pinned, rows

RUNNING = make_host("a", allocations=[{"instance": "old", "resources": {"VCPU": 1}}])
CALLS = {
    "a move": lambda scheduler: scheduler.schedule(move("vm", request_id="move")),
    "a release": lambda scheduler: scheduler.release("vm"),
    "a host update": lambda scheduler: scheduler.store.update_host(RUNNING),
}


@contextlib.contextmanager
def interrupting(point, error, package="numasched.openstack"):
    """Raise as one of the package's functions starts, or as a built-in that it called returns."""
    points = itertools.count()

    def profile(frame, event, argument):
        starts = event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
        is_ours = frame.f_globals["__name__"].startswith(package)
        if (starts or event == "c_return") and is_ours and next(points) == point:
            raise error

    sys.setprofile(profile)
    try:
        yield
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize("name", CALLS)
def test_an_interrupted_call_can_be_repeated(
    service, line, two_hosts, no_head_start, both_commit_modes, name
):
    fleet, mirrored = two_hosts
    # The stride grows, to keep it quick: each point costs a dozen calls to Placement.
    for point in itertools.accumulate(itertools.count(1, 12)):
        service.restore(mirrored)
        plain = numasched.open_store("memory://")
        plain.import_fleet(fleet)
        scheduler = Scheduler(MirroredStore(plain, Placement(line), CONF), CONF)
        scheduler.schedule(pinned("vm"))
        interrupt = KeyboardInterrupt()
        with contextlib.suppress(KeyboardInterrupt), interrupting(point, interrupt):
            CALLS[name](scheduler)
        CALLS[name](scheduler)
        assert scheduler.fleet == scheduler.store.export_fleet(), point
        assert all(state == "active" for *_, state in rows(plain)), point
        assert all(drift.repaired for drift in scheduler.store.audit(lease=timedelta())), point
        scheduler.release("vm")
        assert_mirrored(service, plain)
        if interrupt.__traceback__ is None:
            break
    assert point > 20
    service.add_consumer("b", PCPU=22)
    with pytest.raises(NoValidHost, match="refused"):
        scheduler.schedule(pinned("vetoed", force_hosts=["b"]))


def test_an_interrupt_on_entering_or_leaving_an_exclusive_write_frees_the_lock(service, scheduler, plain):
    scheduler.store.set_aggregate({"name": "rack"})  # so that what loads on first use has loaded
    for point in itertools.count():
        interrupt = KeyboardInterrupt()  # its traceback keeps the interrupted frames alive
        with contextlib.suppress(KeyboardInterrupt), interrupting(point, interrupt, MirrorBackend.__module__):
            scheduler.store.set_aggregate({"name": "rack", "metadata": {"point": str(point)}})
        scheduler.schedule(pinned("vm"))
        assert rows(plain) == [("a", "vm", "", "active")], point
        scheduler.release("vm")
        assert rows(plain) == [], point
        if interrupt.__traceback__ is None:
            break
    assert point > 4
    assert_mirrored(service, plain)


def test_a_restored_store_is_read_afresh_and_placement_follows(service, store, scheduler, plain, tmp_path):
    def copy(source, target):
        with (
            contextlib.closing(sqlite3.connect(tmp_path / source)) as old,
            contextlib.closing(sqlite3.connect(tmp_path / target)) as new,
        ):
            old.backup(new)

    scheduler.schedule(pinned("kept", force_hosts=["b"]))
    copy("fleet.db", "backup.db")
    scheduler.release("kept")
    for instance in ("lost-1", "lost-2"):
        scheduler.schedule(pinned(instance, 12, force_hosts=["a"]))
    copy("backup.db", "fleet.db")

    # Placement still counts the lost guests, which fill the host. They must not cause a veto.
    scheduler.schedule(pinned("new", 12, force_hosts=["a"]))
    assert scheduler.fleet == store.export_fleet()
    assert rows(plain) == [("a", "new", "", "active"), ("b", "kept", "", "active")]
    assert kinds(store.sync()) == [("missing-consumer", "b", True)]
    assert_mirrored(service, plain)
