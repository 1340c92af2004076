"""Finding Nova's databases, reading them without a trace, and keeping their passwords."""

import importlib.util
import socket
import sys
import traceback

import pytest
import sqlalchemy as sa

from numasched import InvalidConfig, InvalidFleet, MissingExtra, StoreUnavailable, load_fleet
from numasched.openstack import import_nova
from numasched.openstack._nova_import.database import snapshot, url_of
from tests.command import run
from tests.openstack.nova_rows import Rows
from tests.postgres import postgres  # noqa: F401
from tests.shared import require

pytestmark = pytest.mark.filterwarnings("ignore::numasched.NumaschedWarning")

SECRET = "hunter2"


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("cell1", "api", "placement"):
        Rows().write(name, f"sqlite:///{name}.db")
    return tmp_path


def refusal(kind, *arguments, **options):
    with pytest.raises(kind) as caught:
        import_nova(*arguments, **options)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


def test_the_cells_come_from_the_api_database_and_the_files_stay_as_they_were(files):
    before = {path: path.read_bytes() for path in files.iterdir()}
    conf = {
        "database": {"connection": "sqlite:///cell0.db"},
        "api_database": {"connection": "sqlite:///api.db"},
    }
    fleet = import_nova(conf=conf)
    assert len(fleet.hosts) == 3
    assert fleet == import_nova(["cell1.db", "cell1.db"], files / "api.db")
    assert {path: path.read_bytes() for path in files.iterdir()} == before


def test_the_command_tells_the_databases_apart_in_any_order(files):
    outcome = run("import", "placement.db", "api.db", "cell1.db", "--format", "json")
    assert load_fleet(outcome.json) == import_nova("cell1.db", "api.db", placement_database="placement.db")


def test_a_cell_database_alone_is_enough_and_says_what_is_lost(files):
    (files / "cell1.db").rename(files / "what? 100% #1.db")
    with pytest.warns(UserWarning) as caught:
        fleet = import_nova(conf={"database": {"connection": "what? 100% #1.db"}})
    assert (len(fleet.hosts), fleet.aggregates) == (3, ())
    said = " ".join(str(warning.message) for warning in caught)
    assert "no aggregates, zones or server groups" in said and "only their CPUs' traits" in said


def test_the_wrong_database_is_named(files):
    (files / "notes.db").write_text("not a database at all, " * 20)
    empty = Rows()
    empty["compute_nodes"].clear()
    empty.write("cell1", "sqlite:///cell0.db")
    (files / "empty.db").touch()
    assert "empty.db: is not a cell database of Nova: it has no table" in refusal(InvalidFleet, "empty.db")
    assert "a cloud has one" in refusal(InvalidConfig, ["cell1.db", "api.db"], "cell0.db")
    assert "is not Nova's API database" in refusal(InvalidFleet, "cell1.db", "cell1.db")
    assert "is not Placement's database" in refusal(InvalidFleet, "cell1.db", placement_database="api.db")
    assert "notes.db: cannot be read" in refusal(InvalidFleet, "notes.db")
    assert "cell0 never has any" in refusal(InvalidFleet, "cell0.db")
    assert "named twice" in refusal(InvalidFleet, ["cell1.db", files / "cell1.db"])
    assert "no such file" in refusal(InvalidFleet, "sqlite:///absent.db")
    assert not (files / "absent.db").exists()
    assert "no cell database" in refusal(InvalidConfig)
    assert "cell cell1: is a template for [database] connection" in refusal(InvalidConfig, None, "api.db")


@pytest.mark.parametrize(
    "text",
    [
        f"oracle://nova:{SECRET}@db.invalid/nova",
        f"mysql:/nova:{SECRET}@db.invalid/nova",
        f"mysql://nova:a@{SECRET}@db.invalid/nova",
        f"mysql://nova:{SECRET}/nova",
        f"host=db.invalid password={SECRET}",
    ],
)
def test_a_malformed_url_is_refused_without_its_password(text):
    with pytest.raises(InvalidConfig) as caught:
        url_of(text, "database")
    assert SECRET not in str(caught.value)


def test_any_of_novas_drivers_means_ours():
    url = url_of("mysql+mysqldb://nova@db.invalid/nova?charset=utf8&plugin=dbcounter", "database")
    assert (url.drivername, dict(url.query)) == ("mysql+pymysql", {"charset": "utf8"})


@pytest.fixture
def closed_port():
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        yield ours.getsockname()[1]


@pytest.mark.parametrize(("scheme", "driver"), [("mysql", "pymysql"), ("postgresql", "psycopg")])
def test_a_missing_driver_or_server_is_a_plain_error(scheme, driver, closed_port, monkeypatch):
    url = f"{scheme}://nova:{SECRET}@127.0.0.1:{closed_port}/nova"
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, driver, None)
        assert f"numasched[{scheme}]" in refusal(MissingExtra, url)
    require(importlib.util.find_spec(driver), driver)
    assert f"127.0.0.1:{closed_port}/nova: cannot be read" in refusal(StoreUnavailable, url)
    refusal(StoreUnavailable, f"{url}?no_such_option={SECRET}")


def test_postgresql_gives_the_same_fleet_and_refuses_any_write(files, postgres):  # noqa: F811
    with postgres.database() as url:
        for name in ("cell1", "api", "placement"):
            Rows().write(name, url_of(url, name))
        expected = import_nova("cell1.db", "api.db", placement_database="placement.db")
        assert import_nova(url, url, placement_database=url) == expected
        with pytest.raises(StoreUnavailable, match="read-only"), snapshot(url_of(url, "cell"), "it") as cell:
            cell._connection.execute(sa.text("DELETE FROM services"))
