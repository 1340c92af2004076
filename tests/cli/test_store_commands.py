"""The commands that read and change a store."""

import json

import pytest

from numasched import dump, load_fleet, open_store
from tests.command import run
from tests.shared import ROOT

FLEET, REQUEST = ROOT / "examples" / "fleet.yaml", ROOT / "examples" / "request.yaml"
STORE = ("--store", "fleet.db")
JSON = ("--format", "json")
RUNNING = dict.fromkeys(["router-1", "db-1", "shop-1", "shop-2"], "active")


@pytest.fixture(autouse=True)
def loaded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return run("load", *STORE, "--fleet", FLEET)


@pytest.fixture
def write(tmp_path):
    def write(name, document):
        (tmp_path / name).write_text(json.dumps(document))
        return name

    return write


def holdings(instance):
    with open_store("fleet.db") as store:
        hosts = store.export_fleet().hosts
    return [
        (host.name, allocation.role)
        for host in hosts
        for allocation in host.allocations
        if allocation.instance == instance
    ]


def move(*arguments):
    return run("move", *arguments, *STORE)


def test_what_is_loaded_is_exported(loaded):
    assert loaded == (0, "Loaded 4 hosts, 3 aggregates into sqlite:///fleet.db.\n", "")
    assert run("load", *STORE, "--fleet", FLEET, *JSON).json == {
        "hosts": 4,
        "aggregates": 3,
        "device_profiles": 0,
    }
    assert run("export", *STORE, "-o", "out.yaml") == (0, "", "")
    assert load_fleet("out.yaml") == load_fleet(run("export", *STORE, *JSON).json) == load_fleet(FLEET)


def test_a_bad_document_makes_no_store(write, tmp_path):
    outcome = run("load", "--store", "new.db", "--fleet", write("bad.json", {"host": []}))
    assert (outcome.status, outcome.err) == (
        2,
        "numasched: bad.json: host: unknown key; did you mean hosts?\n",
    )
    assert not (tmp_path / "new.db").exists()


def test_a_load_that_would_break_a_claim_names_the_file_and_the_guest(write):
    host = {**dump(load_fleet(FLEET).host("nfv-1")), "devices": [], "allocations": []}
    outcome = run("load", *STORE, "--fleet", write("less.json", {"hosts": [host]}))
    assert outcome.status == 2
    assert "less.json: host = 'nfv-1': the update would break the claims of router-1" in outcome.err


@pytest.mark.parametrize(
    "command",
    ["export", "host disable a", "release vm", "move vm --confirm", "audit"],
    ids=lambda text: text[:4],
)
def test_only_load_makes_a_store(command, tmp_path):
    outcome = run(*command.split(), "--store", "typo.db")
    assert (outcome.status, outcome.out) == (3, "")
    assert "does not exist" in outcome.err
    assert not (tmp_path / "typo.db").exists()


def test_hosts_are_disabled_enabled_and_removed():
    def placed_on():
        return run("schedule", *STORE, "--request", REQUEST, *JSON).json[0]["host"]

    assert run("host", "disable", "nfv-1", *STORE).out == "Host nfv-1 is disabled.\n"
    assert placed_on() == "nfv-2"
    run("release", "router-2", *STORE)
    assert run("host", "enable", "nfv-1", *STORE, *JSON).json == {"host": "nfv-1", "state": "enabled"}
    assert placed_on() == "nfv-1"
    assert run("host", "remove", "gpu-1", *STORE).out == "Host gpu-1 is removed.\n"
    assert "no host has this name" in run("host", "enable", "gpu-1", *STORE).err
    assert "while it has guests: shop-1, shop-2" in run("host", "remove", "web-1", *STORE).err


def test_several_hosts_or_an_aggregate_change_together():
    def disabled():
        return {host["name"] for host in run("export", *STORE, *JSON).json["hosts"] if "enabled" in host}

    assert "did you mean nfv-2" in run("host", "disable", "nfv-1", "nfv-22", *STORE).err
    assert "while it has guests" in run("host", "remove", "gpu-1", "web-1", *STORE).err
    assert "no aggregate has this name" in run("host", "disable", "--aggregate", "x", *STORE).err
    assert "is required" in run("host", "disable", *STORE).err
    assert "only for host report" in run("host", "disable", "gpu-1", "--down", *STORE).err
    assert disabled() == set()
    aggregate = load_fleet(FLEET).aggregates[0]
    printed = run("host", *STORE, "disable", "gpu-1", "--aggregate", aggregate.name, *JSON).json
    assert {result["host"] for result in printed} == disabled() == {"gpu-1", *aggregate.hosts}
    assert not run("load", *STORE, "--fleet", FLEET, "--keep-disabled").err
    assert "gpu-1" in disabled()
    assert "warning: the import has enabled host" in run("load", *STORE, "--fleet", FLEET).err
    assert disabled() == set()


def test_a_report_is_recorded_and_a_dry_run_is_not(write):
    host = dump(load_fleet(FLEET).host("nfv-1")) | {"devices": [], "allocations": []}
    before = run("export", *STORE).out
    preview = run("load", *STORE, "--fleet", write("fleet.json", {"hosts": [host]}), "--dry-run", *JSON)
    assert (preview.status, preview.json["hosts"][0]["affected"]) == (1, ["router-1"])
    assert run("export", *STORE).out == before
    assert (
        "bad.json: hosts[nfv-1].cels"
        in run("host", "report", "nfv-1", *STORE, "--hardware", write("bad.json", {"cels": []})).err
    )
    refused = run("host", "report", "nfv-1", *STORE, "--metric", "load=high").err
    assert "--metric load = 'high': must be a number" in refused
    status = ("--down", "--metric", "load=0.5", "--stat", "io_workload=2")
    reported = run("host", "report", "nfv-1", *STORE, "--hardware", write("host.json", host), *status, *JSON)
    assert reported.json == {"hosts": ["nfv-1"], "affected": ["router-1"]}
    with open_store("fleet.db") as store:
        stored = store.host("nfv-1")
    assert (stored.up, stored.metrics, stored.stats) == (False, {"load": 0.5}, {"io_workload": 2})
    (address,) = [entry.address for held in stored.allocations for entry in held.devices]
    assert run("host", "disable", "nfv-1", "--device", address, *STORE, *JSON).json["holders"] == ["router-1"]
    assert "hardware-missing router-1" in run("audit", *STORE).out


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"name": "nfv-2"}, "hosts[nfv-1].name = 'nfv-2': is another host"),
        ({"hosts": [{"name": "nfv-1"}] * 2}, "hosts = 'nfv-1': two hosts have this name"),
    ],
)
def test_a_report_refuses_a_file_that_does_not_describe_its_host_once(write, document, message):
    refused = run("host", "report", "nfv-1", *STORE, "--hardware", write("bad.json", document))
    assert (refused.status, f"bad.json: {message}" in refused.err) == (2, True)


@pytest.fixture
def timeout(tmp_path):
    """The options for a timeout so short that every host is silent."""
    (tmp_path / "nova.conf").write_text("[numasched]\nhost_timeout = 0.000001\n")
    return "--config-file", "nova.conf"


@pytest.mark.parametrize(
    "command",
    [
        ("drain", "nfv-1", "--operation", "evacuate"),
        ("capacity", "--flavors", "flavors.json"),
        ("show", "nfv-1"),
        ("report",),
    ],
    ids=lambda command: command[0],
)
def test_a_silent_host_of_a_store_counts_as_down(write, timeout, command):
    write("flavors.json", [{"vcpus": 1, "memory_mb": 512}])
    in_document = run(*command, "--fleet", FLEET, *timeout)
    assert in_document.out == run(*command, "--fleet", FLEET).out
    alive, silent = run(*command, *STORE), run(*command, *STORE, *timeout)
    run("host", "report", "nfv-1", "nfv-2", "gpu-1", "web-1", "--down", *STORE)
    assert alive.out != silent.out == run(*command, *STORE).out


def test_release_says_what_held_something():
    assert run("release", "shop-1", "a\nb", *STORE) == (0, "shop-1 is released.\na\\nb holds nothing.\n", "")
    assert run("release", "shop-1", *STORE, *JSON).json == [{"instance": "shop-1", "released": False}]
    assert holdings("shop-1") == []


@pytest.mark.parametrize("operation", ["migrate", "live-migrate", "evacuate"])
@pytest.mark.parametrize(("ending", "host"), [("confirm", "nfv-2"), ("revert", "nfv-1")])
def test_a_move_holds_both_hosts_until_it_ends(operation, ending, host):
    assert move("router-1", "--operation", operation).out.startswith("router-1 is moving to nfv-2\n")
    assert holdings("router-1") == [("nfv-1", "source"), ("nfv-2", "destination")]
    assert move("router-1", f"--{ending}").out == f"The move of router-1 is {ending}ed.\n"
    assert holdings("router-1") == [(host, None)]
    assert move("router-1", f"--{ending}", *JSON).json == {"instance": "router-1", f"{ending}ed": False}


def test_a_resize_takes_a_flavor_and_a_destination(write):
    flavor = write("flavor.json", {"name": "bigger", "vcpus": 4, "memory_mb": 8192})
    (selection,) = move("shop-1", "--operation", "resize", "--flavor", flavor, "--to", "nfv-2", *JSON).json
    assert (selection["host"], selection["allocation"]["resources"]) == (
        "nfv-2",
        {"VCPU": 4, "MEMORY_MB": 8192},
    )


def test_shelve_unshelve_and_rebuild(write):
    assert move("shop-1", "--operation", "shelve").out == "shop-1 is released.\n"
    flavor = write("flavor.json", {"vcpus": 2, "memory_mb": 4096})
    move("shop-1", "--operation", "unshelve", "--flavor", flavor, "--availability-zone", "az1")
    image = write("image.json", {"id": "newer"})
    (selection,) = move("shop-1", "--operation", "rebuild", "--image", image, *JSON).json
    assert selection["allocation"]["request"]["image"] == {"id": "newer"}
    assert holdings("shop-1") == [("nfv-1", None)]


def test_unshelve_takes_a_whole_request_and_warns_without_one(write):
    whole = {
        "flavor": {"vcpus": 2, "memory_mb": 4096},
        "project_id": "shop",
        "server_group": {"name": "g", "policy": "anti-affinity"},
        "ports": [{"id": "p", "vnic_type": "direct", "physnet": "physnet1"}],
    }
    boot = write("boot.json", {**whole, "instance": "shop-1", "force_hosts": ["web-1"], "request_id": "old"})
    unshelve = ("move", "shop-1", "--operation", "unshelve", *STORE)
    move("shop-1", "--operation", "shelve")
    done = run(*unshelve, "--request", boot, *JSON)
    (selection,) = done.json
    assert whole.items() <= selection["allocation"]["request"].items()
    assert ([entry["requester"] for entry in selection["allocation"]["devices"]], done.err) == (["p"], "")

    move("shop-1", "--operation", "shelve")
    other = run(*unshelve, "--request", write("other.json", {**whole, "instance": "shop-2"}))
    assert other.status == 2 and "other.json: instance = 'shop-2': is not shop-1" in other.err
    assert "comes back without ports" in run(*unshelve, "--flavor", write("f.json", whole["flavor"])).err


def test_a_port_comes_and_goes_and_the_pins_stay():
    (attached,) = move("router-1", "--attach-port", "p2", "--physnet", "physnet1", *JSON).json
    (detached,) = move("router-1", "--detach-port", "p2", *JSON).json
    assert attached["allocation"]["devices"][1] == {"address": "0000:81:02.1", "requester": "p2"}
    assert attached["allocation"]["cells"] == detached["allocation"]["cells"]
    assert load_fleet(run("export", *STORE, *JSON).json) == load_fleet(FLEET)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("router-1 --operation migrate --to web-1", 1, "No valid host"),
        ("db-1 --attach-port p --physnet physnet1 --numa-affinity-policy required", 1, "No valid host"),
        ("router-1 --operation migrate --to nfv2", 2, "did you mean nfv-2?"),
        ("nobody --operation migrate", 2, "holds no allocation"),
        ("router-1 --operation resize", 2, "--flavor: is required to resize"),
        ("router-1 --confirm --to nfv-2", 2, "--to: goes only with an --operation"),
        ("router-1 --operation shelve --to nfv-2", 2, "--to: goes only with an --operation"),
        ("router-1 --operation migrate --physnet x", 2, "--physnet: goes only with --attach-port"),
        ("router-1 --confirm --revert", 2, "not allowed with"),
    ],
)
def test_a_move_that_cannot_be_made_changes_nothing(arguments, status, message):
    outcome = move(*arguments.split())
    assert outcome.status == status
    assert message in (outcome.out if status == 1 else outcome.err)
    assert load_fleet(run("export", *STORE, *JSON).json) == load_fleet(FLEET)


def test_the_audit_fails_until_nothing_is_left_to_do(write):
    audit = ("audit", *STORE, "--instances", write("list.json", RUNNING | {"shop-2": "deleted"}))
    found = "deleted         shop-2 (web-1): is deleted; {}\nAudited 4 instances: 1 {}.\n"
    assert run(*audit) == (1, found.format("to release", "that --release would fix"), "")
    assert run(*audit, *JSON).json["findings"][0]["instances"] == ["shop-2"]
    assert run(*audit, "--release") == (0, found.format("released", "fixed"), "")
    assert run(*audit) == (0, "Audited 3 instances: nothing found.\n", "")


def test_the_audit_spares_a_new_claim(write):
    run("schedule", *STORE, "--request", REQUEST)
    audit = ("audit", *STORE, "--instances", write("list.json", RUNNING), "--release", *JSON)
    assert run(*audit, "--grace", "10m").json["spared"] == ["router-2"]
    assert "'10' is not a whole number with s, m, h or d" in run(*audit, "--grace", "10").err


def test_an_empty_list_wipes_nothing_unless_that_is_allowed(write):
    audit = ("audit", *STORE, "--instances", write("list.json", []), "--release")
    outcome = run(*audit)
    assert (outcome.status, holdings("db-1")) == (2, [("nfv-2", None)])
    assert "list.json: the list lacks 4 of the store's 4 instances" in outcome.err
    assert (run(*audit, "--max-missing", "4").status, holdings("db-1")) == (0, [])


@pytest.mark.parametrize(
    ("url", "status"),
    [
        ("mysql://fleet", 2),
        ("postgresql:/user:secret@host/fleet", 2),
        ("sqlite://fleet.db", 2),
        ("sqlite:///fleet.db?timeut=1", 2),
        ("sqlite:///fleet.db?timeout=soon", 2),
        ("sqlite:///absent.db", 3),
    ],
)
def test_a_malformed_url_is_bad_input_and_no_failure_of_the_store(url, status):
    outcome = run("export", "--store", url)
    assert (outcome.status, outcome.out) == (status, "")
    assert "secret" not in outcome.err


def test_request_ids_keep_late_commands_harmless():
    boot = ("schedule", *STORE, "--request", REQUEST, "--request-id", "boot")
    instance = run(*boot, *JSON).json[0]["instance"]
    assert run("move", instance, *STORE, "--operation", "migrate", "--request-id", "m1").status == 0
    assert run("move", instance, *STORE, "--revert", "--request-id", "m0").out.endswith("for request m0.\n")
    assert len(holdings(instance)) == 2
    assert run("release", instance, *STORE, "--request-id", "m0").out.endswith("nothing for request m0.\n")
    assert run("release", instance, *STORE, "--request-id", "m1").out == f"{instance} is released.\n"
    late = run(*boot)
    assert (late.status, holdings(instance)) == (2, []) and "--request-id = 'boot'" in late.err
