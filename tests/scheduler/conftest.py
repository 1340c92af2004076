import pytest

from numasched import open_store
from tests.postgres import postgres, store_url  # noqa: F401


@pytest.fixture
def store(store_url):  # noqa: F811
    with open_store(store_url) as opened:
        yield opened
