from datetime import UTC, datetime, timedelta

import pytest

from numasched import Scheduler, open_store
from numasched.stores._store import backend_of
from tests.postgres import durable_url, postgres, store_url  # noqa: F401
from tests.reservations.support import CONF, fleet


@pytest.fixture
def scheduler():
    return Scheduler(fleet(), CONF)


@pytest.fixture
def store(store_url):  # noqa: F811
    with open_store(store_url) as opened:
        opened.import_fleet(fleet())
        yield opened


@pytest.fixture
def two_hours_pass(store, monkeypatch):
    """Move the store's clock, and not this process's."""
    later = datetime.now(UTC) + timedelta(hours=2)
    return lambda: monkeypatch.setattr(backend_of(store), "now", lambda: later)
