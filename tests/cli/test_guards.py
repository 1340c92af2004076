"""What no command may do, whatever it is given."""

import shutil

import pytest

from numasched import StoreError, load_config, open_store
from numasched.testing import make_fleet, make_host
from tests.command import run
from tests.shared import ROOT


@pytest.mark.parametrize(
    ("example", "command"),
    [("fleet.yaml", ["report", "--fleet"]), ("hosts/compute-1.xml", ["import"])],
)
def test_output_never_replaces_an_input(tmp_path, example, command):
    path = shutil.copy(ROOT / "examples" / example, tmp_path / "input")
    (tmp_path / "link").symlink_to(path)
    outcome = run(*command, path, "-o", tmp_path / "link")
    assert (outcome.status, "is also read by this command" in outcome.err) == (2, True)
    assert path.read_bytes() == (ROOT / "examples" / example).read_bytes()


def test_output_never_replaces_a_file_of_a_configuration_directory(tmp_path):
    (conf := tmp_path / "nova.conf").write_text("[DEFAULT]")
    outcome = run("report", "--fleet", ROOT / "examples/fleet.yaml", "--config-file", tmp_path, "-o", conf)
    assert (outcome.status, conf.read_text()) == (2, "[DEFAULT]")


@pytest.mark.parametrize(
    "command",
    [["host", "disable", "a\nFORGED"], ["move", "vm\nFORGED", "--confirm"], ["reshape", "a\nFORGED"]],
)
def test_a_name_cannot_forge_a_line(tmp_path, command):
    with open_store(tmp_path / "fleet.db") as store:
        store.import_fleet(make_fleet(make_host("a\nFORGED")))
    printed = run(*command, "--store", tmp_path / "fleet.db").out
    assert "\\nFORGED" in printed and "\nFORGED" not in printed


@pytest.mark.parametrize("location", ["u:SECRET@db.invalid", "Password=SECRET"])
def test_a_mistyped_url_is_not_taken_for_a_file(tmp_path, monkeypatch, location):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StoreError) as raised:
        open_store(location)
    assert "SECRET" not in str(raised.value) and not list(tmp_path.iterdir())


def test_a_configuration_may_end_as_dos_ended_files(tmp_path):
    (tmp_path / "nova.conf").write_bytes(b"[scheduler]\r\nmax_attempts = 5\r\n\x1a")
    assert load_config(tmp_path / "nova.conf").scheduler.max_attempts == 5
