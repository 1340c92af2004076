import pytest

from numasched.stores import open_store
from numasched.stores._store import backend_of
from tests.postgres import durable_url, postgres, store_url  # noqa: F401
from tests.stores.support import two_hosts


@pytest.fixture
def store(store_url):  # noqa: F811
    """A store of each kind with the hosts a and b."""
    with open_store(store_url) as opened:
        opened.import_fleet(two_hosts())
        yield opened


@pytest.fixture(params=["memory://", "sqlite:///:memory:", "sqlite:///{}/fleet.db", "postgresql"])
def any_url(request, tmp_path):
    """Like ``store_url``, and also SQLite in memory, whose one connection is the whole database."""
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").new_database()
    return request.param.format(tmp_path)


@pytest.fixture
def backend(store):
    return backend_of(store)
