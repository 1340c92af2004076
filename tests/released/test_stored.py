import json
import shutil
from pathlib import Path

import pytest
import yaml

from numasched import Scheduler, dump, load_fleet, open_store
from numasched.testing import CONFIG
from tests.postgres import postgres  # noqa: F401
from tests.released.stored import REQUESTS

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/sqlite.db"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def test_the_first_release_is_kept():
    assert RELEASES[0].name == "1.0.0"


def assert_whole_and_usable(store, document):
    assert store.export_fleet() == load_fleet(document)
    written = yaml.safe_load(document.read_text(encoding="utf-8"))
    assert json.loads(json.dumps(dump(store.export_fleet()))) == json.loads(json.dumps(written))
    scheduler = Scheduler(store, CONFIG)
    (zipper,) = scheduler.schedule(REQUESTS[1])
    assert (zipper.host, zipper.reconfigurations[0].replaces) == ("a", ("aes",))
    assert scheduler.confirm("mover")
    assert scheduler.schedule({"instance": "mover", "operation": "live-migrate"})[0].host == "a"


@each_release
def test_a_sqlite_store_and_its_document_open_whole(release, tmp_path):
    with open_store(shutil.copy(release / "sqlite.db", tmp_path), create=False) as store:
        assert_whole_and_usable(store, release / "sqlite.yaml")


@each_release
def test_a_postgresql_store_and_its_document_open_whole(release, postgres):  # noqa: F811
    with postgres.database() as url:
        postgres.run(
            "psql", "-v", "ON_ERROR_STOP=1", url, input=(release / "postgresql.sql").read_text("utf-8")
        )
        with open_store(url, create=False) as store:
            assert_whole_and_usable(store, release / "postgresql.json")
