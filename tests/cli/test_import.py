import json
import sqlite3
from contextlib import closing

import pytest
import yaml

from numasched import import_hosts, load_fleet
from tests.cli.samples import EXAMPLES, HOST_FILES, REQUEST, saved
from tests.command import run
from tests.importers.helpers import HOSTS
from tests.openstack.nova_rows import Rows
from tests.shared import needs_shared

EXPECTED = json.loads((HOSTS / "expected.json").read_text()) if HOSTS.is_dir() else {}
PINNED = {"flavor": {"vcpus": 2, "memory_mb": 512, "extra_specs": {"hw:cpu_policy": "dedicated"}}}
LSCPU, NUMACTL = EXAMPLES / "hosts/lscpu.txt", EXAMPLES / "hosts/numactl.txt"


def only_host(*arguments):
    outcome = run("import", *arguments, "--format", "json")
    assert outcome.status == 0, outcome.err
    (host,) = outcome.json["hosts"]
    return host


@pytest.mark.parametrize(("flags", "parse"), [([], yaml.safe_load), (["--format", "json"], json.loads)])
def test_it_prints_the_librarys_fleet(flags, parse):
    status, out, err = run("import", *HOST_FILES, *flags)
    assert (status, err) == (0, "")
    assert load_fleet(parse(out)) == import_hosts(HOST_FILES)


def test_an_imported_host_takes_the_example_request(tmp_path):
    assert run("import", *HOST_FILES, "--output", tmp_path / "fleet.yaml") == (0, "", "")
    (selection,) = run(
        "schedule", "--fleet", tmp_path / "fleet.yaml", "--request", REQUEST, "--format=json"
    ).json
    assert selection["host"] == "compute-1"


def test_options_may_stand_between_the_files():
    sets = ["--cpu-dedicated-set", "2-7,^3", "--cpu-shared-set", "0,1"]
    host = only_host(LSCPU, "--name", "b", *sets, NUMACTL, "--disk-gb", 70)
    assert [host[key] for key in ("name", "cpu_dedicated_set", "cpu_shared_set", "disk_gb")] == [
        *("b", "2,4-7", "0-1", 70)
    ]
    assert only_host(NUMACTL, "--threads-per-core", 2, "--vcpu-pin-set", "1-3")["vcpu_pin_set"] == "1-3"


def test_devices_come_by_spec_or_by_configuration():
    machine, conf = HOST_FILES[:2], HOST_FILES[2]
    assert "devices" not in only_host(*machine)
    assert len(only_host(*machine, "--device-spec", '{"product_id": "1572"}')["devices"]) == 1
    assert only_host(*machine, "--config-file", conf) == only_host(*HOST_FILES)


@pytest.mark.parametrize(
    "text",
    [HOST_FILES[0].read_text(), LSCPU.read_text(), '{"cpus": [{"cpu": 0, "node": 0, "core": 0}]}'],
    ids=["xml", "text", "json"],
)
def test_a_description_copied_with_its_markdown_fence_is_the_same(tmp_path, text):
    (tmp_path / "clean").write_text(text)
    (tmp_path / "copied").write_text(f"```console\n{text}\n```\n")
    clean, copied = (
        only_host(tmp_path / name, "--name=a", "--memory-mb=4096") for name in ("clean", "copied")
    )
    assert copied == clean


def test_this_machine_is_read():
    assert only_host("--local", "--name", "here")["cells"][0]["cores"]


def test_a_failed_import_leaves_the_output_file_alone(tmp_path):
    (tmp_path / "fleet.yaml").write_text("old")
    status, _, err = run("import", LSCPU, "-o", tmp_path / "fleet.yaml")
    assert status == 2 and "--memory-mb N" in err
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("fleet.yaml", "old")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "there is nothing to import"),
        (["absent.xml"], "absent.xml: cannot be read"),
        ([LSCPU, "--memory-mb", "64G"], "--memory-mb: invalid int value: '64G'"),
        ([NUMACTL, "--cpu-dedicated-set", "0-99999999999"], "above the limit of 65535"),
        (["--from-nova"], "--from-nova: needs the nova.conf"),
        (["sqlite:///nova.db", "--disk-gb", 0], "--disk-gb: does not apply"),
        (["sqlite:///nova.db", LSCPU], "lscpu.txt: cannot be imported together"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    status, out, err = run("import", *arguments)
    assert (status, out) == (2, "") and message in err


@pytest.mark.parametrize("spelling", ["{}", "sqlite:///{}", "--nova-database={}"])
def test_a_database_goes_to_the_importer_for_nova(tmp_path, spelling):
    with closing(sqlite3.connect(tmp_path / "other")) as database:
        database.execute("CREATE TABLE recipes (name)")
    status, _, err = run("import", spelling.format(tmp_path / "other"))
    assert status == 2 and "database of Nova" in err


def test_novas_databases_are_named_by_options_or_by_its_configuration(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("cell1", "api", "placement"):
        Rows().write(name, f"sqlite:///{name}.db")
    named = run("import", "cell1.db", "--nova-api-database", "api.db", "--placement-database", "placement.db")
    fleet = yaml.safe_load(named.out)
    assert len(fleet["hosts"]) == 3 and fleet["aggregates"] and "Placement's database" not in named.err
    groups = {"database": "cell0", "api_database": "api", "placement_database": "placement"}
    lines = [f"[{group}]\nconnection = sqlite:///{name}.db\n" for group, name in groups.items()]
    (tmp_path / "nova.conf").write_text("".join(lines))
    assert run("import", "--from-nova", "--config-file", "nova.conf").out == named.out


@needs_shared
@pytest.mark.parametrize("file", EXPECTED)
def test_a_real_machine_imports_and_takes_a_pinned_guest(tmp_path, file):
    cells, arguments = EXPECTED[file]["cells"], [HOSTS / file]
    for fact, flag, value in [("cores", "--threads-per-core", 2), ("memory_mb", "--memory-mb", 65536)]:
        if any(cell[fact] is None for cell in cells.values()):
            status, _, err = run("import", *arguments)
            assert status == 2 and flag in err
            arguments += [flag, value]
    assert run("import", *arguments, "-o", tmp_path / "fleet.yaml").status == 0
    (host,) = load_fleet(tmp_path / "fleet.yaml").hosts
    assert {str(cell.id): list(cell.cpus) for cell in host.cells} == {id: cells[id]["cpus"] for id in cells}
    placed = run(
        "schedule", "--fleet", tmp_path / "fleet.yaml", "--request", saved(tmp_path, PINNED), "--format=json"
    )
    assert run("show", "--fleet", tmp_path / "fleet.yaml").out.count(" cell ") == len(cells)
    (cell,) = placed.json[0]["allocation"]["cells"]
    assert len(set(cell["pins"].values()) & set(cells[str(cell["host_cell"])]["cpus"])) == 2


@needs_shared
def test_every_other_real_file_is_read_beside_a_machine():
    machine = HOSTS / "libvirt/x86-4cell-hugepages.xml"
    others = {str(file.relative_to(HOSTS)) for file in HOSTS.glob("*/*")} - EXPECTED.keys()
    assert others
    for file in sorted(others):
        beside = [machine] if file.startswith(("conf", "nodedev")) else []
        if file.endswith("pci_stats.json"):
            beside = [HOSTS / file.replace("pci_stats", "numa_topology")]
        status, _, err = run("import", *beside, HOSTS / file)
        if file.startswith("inconsistent"):
            assert status == 2 and "its huge pages" in err
        else:
            assert status == 0, err
