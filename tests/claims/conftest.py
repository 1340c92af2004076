import pytest

from numasched import open_store
from tests.postgres import durable_url, postgres  # noqa: F401


@pytest.fixture
def store(durable_url):  # noqa: F811
    """An empty store of each durable kind. Forked workers inherit it."""
    with open_store(durable_url) as opened:
        yield opened
