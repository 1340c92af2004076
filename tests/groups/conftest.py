from tests.postgres import durable_url, postgres, store_url  # noqa: F401
