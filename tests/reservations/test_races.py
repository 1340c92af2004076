"""Processes that make, use and end one reservation at the same moment."""

import contextlib

import pytest

from numasched import InvalidRequest, NoValidHost, Scheduler, open_store
from tests.claims.support import claims_in, together
from tests.reservations.support import CONF, PINNED, boot, fleet

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@pytest.fixture
def store(durable_url):
    with open_store(durable_url) as opened:
        opened.import_fleet(fleet("abcd"))
        yield opened


def test_each_slot_is_made_once_and_taken_once_while_others_fill_the_fleet(store):
    def work(worker, meet):
        scheduler, taken = Scheduler(store, CONF), []
        meet()
        scheduler.reserve("acme", PINNED, 6)
        for step in range(4):
            with contextlib.suppress(NoValidHost):
                scheduler.schedule(PINNED)
            with contextlib.suppress(NoValidHost):
                taken.append(boot(scheduler, f"{worker}-{step}").allocation.slot)
        return taken

    taken = [slot for result in together(4, work) for slot in result]
    assert sorted(taken) == [f"acme/slot-{number}" for number in range(1, 7)]
    assert len(claims_in(store)) == 16


def test_no_slot_outlives_its_reservation_while_guests_come_move_and_go(store):
    def work(worker, meet):
        scheduler = Scheduler(store, CONF)
        meet()
        for step in range(6):
            if (worker, step) == (0, 3):
                scheduler.unreserve("acme")
            with contextlib.suppress(InvalidRequest):
                name = boot(scheduler, f"{worker}-{step}").instance
                scheduler.schedule({"instance": name, "operation": "migrate"})
                scheduler.confirm(name)
                scheduler.release(name)

    Scheduler(store, CONF).reserve("acme", PINNED, 4)
    together(4, work)
    assert claims_in(store) == {}
