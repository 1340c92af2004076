import pytest

from numasched import open_store
from tests.postgres import durable_url, postgres, store_url  # noqa: F401


@pytest.fixture
def store(store_url):  # noqa: F811
    """An empty store of each kind."""
    with open_store(store_url) as opened:
        yield opened
