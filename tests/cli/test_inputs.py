"""A file means the same to every command that takes it."""

import json

import pytest

from numasched import open_store
from numasched.cli._main import COMMANDS, parser_for
from tests.cli.samples import EXAMPLES, FLEET
from tests.command import run

FLAVOR = {"name": "small", "vcpus": 1, "memory_mb": 512}
SIMULATE = ["simulate", "--trace", EXAMPLES / "trace.csv", "--arrivals", 5, "--format", "json"]
_NOT_DOCUMENTS = {"output", "plot"}


def written(path, value):
    path.write_text(json.dumps(value))
    return path


@pytest.mark.parametrize("name", COMMANDS)
def test_any_document_may_come_from_standard_input(name):
    files = [action for action in parser_for(name)._actions if action.metavar == "FILE"]
    read = {action.dest: (action.type or str)("-") for action in files if action.dest not in _NOT_DOCUMENTS}
    assert read == dict.fromkeys(read, "/dev/stdin")


def test_a_request_needs_no_flavor_beside_a_list_of_them(tmp_path):
    request = written(tmp_path / "request.json", {"availability_zone": "az1"})
    capacity = ["capacity", "--fleet", FLEET, "--request", request, "--format", "json"]
    one = run(*capacity, "--flavor", written(tmp_path / "flavor.json", FLAVOR))
    many = run(*capacity, "--flavors", written(tmp_path / "flavors.json", [FLAVOR]))
    assert (many.status, many.err) == (0, "")
    assert many.json == [one.json]


def test_a_request_is_still_checked_beside_a_list_of_flavors(tmp_path):
    request = written(tmp_path / "request.json", {"scheduler_hints": {"same_hosts": ["vm-1"]}})
    flavors = written(tmp_path / "flavors.json", [FLAVOR, FLAVOR])
    outcome = run("capacity", "--fleet", FLEET, "--request", request, "--flavors", flavors)
    assert outcome.err.count("did you mean same_host?") == 1


def test_the_configurations_of_a_simulation_need_not_agree(tmp_path):
    with open_store(tmp_path / "fleet.db") as store:
        store.import_fleet(FLEET)
    runs = []
    for policy in ("required", "preferred"):
        alias = {"name": "gpu", "vendor_id": "10de", "product_id": "20b0", "numa_policy": policy}
        (tmp_path / f"{policy}.conf").write_text(f"[pci]\nalias = {json.dumps(alias)}\n")
        runs += ["--config-file", tmp_path / f"{policy}.conf"]
    outcome = run(*SIMULATE, "--store", tmp_path / "fleet.db", *runs)
    assert (outcome.status, outcome.err) == (0, "")
    assert outcome.json == run(*SIMULATE, "--fleet", FLEET, *runs).json


def test_a_simulation_warns_of_an_empty_configuration(tmp_path):
    (tmp_path / "nova.conf").touch()
    assert "nova.conf is empty" in run(*SIMULATE, "--config-file", tmp_path / "nova.conf").err


def test_a_directory_without_a_configuration_is_a_warning(tmp_path):
    show = ["show", "web-1", "--fleet", FLEET, "--config-file", f"{tmp_path}/"]
    (tmp_path / "nova.ini").write_text("[DEFAULT]")
    assert "has no *.conf file" in run(*show).err
    (tmp_path / "nova.ini").rename(tmp_path / "nova.conf")
    assert run(*show).err == ""
