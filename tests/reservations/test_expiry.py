"""No process ends a reservation: every reader sees that its time has passed."""

from datetime import UTC, datetime, timedelta

import attrs
import pytest

from numasched import InvalidRequest, NoValidHost, Scheduler, unshelve_request
from numasched.operations import Agent, audit
from numasched.planning import capacity, drain
from numasched.stores._store import backend_of
from numasched.testing import make_fleet, make_request, with_reservation
from tests.reservations.support import CONF, GPU, PINNED, WITH_GPU, boot, held, host, in_an_hour


@pytest.fixture
def expired(store, two_hours_pass):
    """A scheduler that has seen a reservation of both whole hosts, with one guest on b."""
    scheduler = Scheduler(store, CONF)
    scheduler.reserve("acme", PINNED, 8, in_an_hour())
    boot(scheduler, "vm", force_hosts=["b"])
    with pytest.raises(NoValidHost):
        scheduler.schedule(PINNED)
    two_hours_pass()
    return scheduler


def test_readers_see_the_guest_and_no_slot(store, expired):
    assert expired.reservations() == []
    assert list(held(expired.fleet)) == list(held(store.export_fleet())) == ["vm"]
    assert store.host("a").allocations == ()
    assert store.usage("p")["PCPU"] == 2
    assert capacity(expired, PINNED).total == 7
    assert drain(expired, "a").plan.moves == ()
    assert audit(store, {"vm": "active"}, CONF).clean
    with pytest.raises(InvalidRequest, match="may have expired"):
        boot(expired, "late")


def test_every_reader_sees_an_ordinary_guest(store, expired):
    ((_, guest),) = held(store.export_fleet()).values()
    assert guest.reservation is None
    assert store.find("vm") == store.find_project("p") == [("b", guest)]
    agent = Agent(store, "b", CONF)
    assert agent.fetch("vm") == agent.claim({**PINNED, "instance": "vm"}) == guest
    expired.release("vm")
    assert expired.schedule(unshelve_request(guest))[0].allocation.slot is None


def test_the_next_write_deletes_the_slots(store, expired):
    assert len(expired.schedule({**PINNED, "num_instances": 7})) == 7
    stored = [own for name in "ab" for own in backend_of(store).read_host(name).host.allocations]
    assert [own.slot for own in stored] == [None] * 8


def test_an_agent_gets_the_room(store, expired):
    agent = Agent(store, "a", CONF)
    assert agent.claim({**PINNED, "instance": "late", "reservation": "acme"}).code == "no-slot"
    assert agent.claim({**PINNED, "instance": "new"}).slot is None


def test_a_released_guests_slot_is_not_held_again(store, expired):
    assert audit(store, {"vm": "deleted"}, CONF, release=True).clean
    assert held(store.export_fleet()) == {}


def test_expired_slots_do_not_stand_in_the_operators_way(store, two_hours_pass):
    Scheduler(store, CONF).reserve("acme", WITH_GPU, 2, in_an_hour())
    export = store.export_fleet()
    two_hours_pass()
    bare = attrs.evolve(host("a", devices=[]))
    assert not store.preview_import(make_fleet(bare)).refused
    store.update_host(bare)
    store.remove_host("b")
    store.import_fleet(export)
    assert store.disable_device("b", GPU) == []


@pytest.mark.parametrize(("hours", "slots"), [(-1, 0), (1, 2)])
def test_a_fleet_document_goes_by_this_machines_clock(hours, slots):
    expiry = datetime.now(UTC) + timedelta(hours=hours)
    reserved = with_reservation(host("a"), make_request(pinned=True), count=2, expires_at=expiry)
    assert len(held(Scheduler(make_fleet(reserved)).fleet)) == slots
