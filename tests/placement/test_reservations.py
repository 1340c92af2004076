"""A slot has one consumer for as long as it stays on its host."""

from datetime import UTC, datetime, timedelta

import attrs

from numasched.stores._store import backend_of
from tests.placement.support import assert_mirrored, move, pinned


def test_a_slot_keeps_its_consumer_as_guests_come_and_go(scheduler, service, plain, line):
    (slot,) = scheduler.reserve("acme", pinned(None))
    consumers, guest = service.consumers(slot.host), pinned("vm", reservation="acme")
    assert_mirrored(service, plain)
    line.calls.clear()
    scheduler.schedule(guest)
    scheduler.release("vm")
    assert (service.consumers(slot.host), line.calls) == (consumers, [])
    for ending in (scheduler.confirm, scheduler.revert, scheduler.release):
        scheduler.schedule(guest)
        scheduler.schedule(move("vm"))
        ending("vm")
        assert_mirrored(service, plain)
        scheduler.release("vm")
        assert scheduler.reservations()[0].available == 1
    scheduler.schedule(guest)
    scheduler.schedule(move("vm", "resize", flavor=attrs.evolve(guest.flavor, vcpus=2)))
    scheduler.confirm("vm")
    assert_mirrored(service, plain)
    scheduler.unreserve("acme")
    assert_mirrored(service, plain)
    assert sum(len(service.consumers(name)) for name in "ab") == 1


def test_a_sync_frees_expired_slots(scheduler, store, service, monkeypatch):
    now = datetime.now(UTC)
    scheduler.reserve("acme", pinned(None), 2, now + timedelta(hours=1))
    monkeypatch.setattr(backend_of(store), "now", lambda: now + timedelta(hours=2))
    store.sync()
    assert service.consumers("a") == service.consumers("b") == {}
