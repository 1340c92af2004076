import pytest

from numasched import open_store
from tests.controller.support import FLEET
from tests.pgbouncer import pgbouncer  # noqa: F401
from tests.postgres import durable_url, postgres, store_url  # noqa: F401


@pytest.fixture
def store(store_url):  # noqa: F811
    """A store of each kind with the hosts a, b and c."""
    with open_store(store_url) as opened:
        opened.import_fleet(FLEET)
        yield opened


@pytest.fixture
def durable(durable_url):  # noqa: F811
    with open_store(durable_url) as opened:
        opened.import_fleet(FLEET)
        yield opened
