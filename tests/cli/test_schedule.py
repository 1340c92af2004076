"""``schedule`` and ``explain``."""

import json

import pytest

from numasched import Scheduler, dump, open_store
from numasched.testing import make_fleet, make_host, make_request
from tests.cli.samples import FLEET, REQUEST, UNRULY, UNRULY_AS_SHOWN, saved
from tests.command import run

EXAMPLE = ("--fleet", FLEET, "--request", REQUEST)
FPGA = {"address": "0000:5e:00.0", "cell": 0, "functions": {"zip": 4, "aes": 2}, "configured": ["zip"]}


@pytest.fixture
def too_big(tmp_path):
    return saved(tmp_path, make_request(64, pinned=True, instance="huge"))


def test_json_is_the_dump_of_the_selections_and_the_fleet_is_not_written():
    before = FLEET.read_bytes()
    outcome = run("schedule", *EXAMPLE, "--format", "json")
    assert (outcome.status, outcome.err) == (0, "")
    (printed,), (selection,) = outcome.json, Scheduler(FLEET).schedule(REQUEST)
    assert list(printed) == ["instance", "host", "weight", "allocation", "alternates", "request"]
    assert (printed["host"], printed["weight"]) == (selection.host, selection.weight)
    assert list(printed["allocation"]["cells"][0]["pins"].values()) == [
        *selection.allocation.cells[0].pins.values()
    ]
    assert [alternate["host"] for alternate in printed["alternates"]] == ["nfv-2"]
    assert FLEET.read_bytes() == before


def test_the_text_says_where_each_cpu_page_and_device_went():
    (selection,) = Scheduler(FLEET).schedule(REQUEST)
    (cell,), (device,) = selection.allocation.cells, selection.allocation.devices
    assert [" ".join(line.split()) for line in run("schedule", *EXAMPLE).out.splitlines()] == [
        "router-2 goes to nfv-1",
        "resources 4 PCPU, 8192 MB of memory, 20 GB of disk",
        "guest cell 0 is on host cell 1",
        "pins vCPU 0 1 2 3",
        "host CPU " + " ".join(str(cell.pins[vcpu]) for vcpu in range(4)),
        "memory 8192 MB in 1 GB pages",
        f"devices {device.address} VF 8086:154c physnet1, on host cell 1, for uplink",
        "alternates nfv-2",
    ]


def test_the_text_has_floating_and_reserved_cpus_and_what_to_program(tmp_path):
    specs = {
        "hw:cpu_policy": "mixed",
        "hw:cpu_dedicated_mask": "^0",
        "hw:emulator_threads_policy": "isolate",
        "accel:functions.0": "aes",
    }
    fleet = make_fleet(make_host(sockets=1, devices=[FPGA]))
    request = make_request(2, 512, specs, cells=1)
    selections = Scheduler(fleet).schedule(request)
    (tmp_path / "fleet.json").write_text(json.dumps(dump(fleet)))
    printed = run("schedule", "--fleet", tmp_path / "fleet.json", "--request", saved(tmp_path, request))
    text = " ".join(printed.out.split())
    assert "floating vCPU 0 on host CPU 0-1,8-9 " in text
    assert f"reserved host CPU {selections[0].allocation.cells[0].reserved_cpus} " in text
    assert "one share of aes, on host cell 0" in text
    assert "program 0000:5e:00.0 with aes, in place of zip" in text


def test_a_batch_has_a_paragraph_for_each_instance(tmp_path):
    request = saved(tmp_path, make_request(instances=["a", "b"]))
    paragraphs = run("schedule", "--fleet", FLEET, "--request", request).out.split("\n\n")
    assert [paragraph.split()[0] for paragraph in paragraphs] == ["a", "b"]


@pytest.mark.parametrize("command", ["schedule", "explain"])
def test_names_stay_text(tmp_path, command):
    fleet = saved(tmp_path, make_fleet(make_host(UNRULY)), "fleet.json")
    out = run(command, "--fleet", fleet, "--request", saved(tmp_path, make_request(instance=UNRULY))).out
    assert out.splitlines()[0].count(UNRULY_AS_SHOWN) == 2 and "\x1b" not in out


@pytest.mark.parametrize("command", ["schedule", "explain"])
def test_a_refusal_prints_its_explanation_and_exits_with_1(too_big, command):
    status, out, err = run(command, "--fleet", FLEET, "--request", too_big)
    assert (status, err) == (1, "") and out.startswith("No valid host for huge: 0 of 4 fit.")
    outcome = run(command, "--fleet", FLEET, "--request", too_big, "--format", "json")
    assert outcome.status == 1 and all(host["reasons"][0]["code"] for host in outcome.json["hosts"].values())


def test_a_store_keeps_the_claim_of_schedule_but_not_of_explain(tmp_path):
    url = f"sqlite:///{tmp_path}/fleet.db"
    with open_store(url) as store:
        store.import_fleet(FLEET)
        assert run("explain", "--store", url, "--request", REQUEST).status == 0
        assert len(store.host("nfv-1").allocations) == 1
        first = run("schedule", "--store", url, "--request", REQUEST, "--format", "json").json
        again = run("schedule", "--store", url, "--request", REQUEST, "--format", "json").json
        assert first[0]["allocation"] == again[0]["allocation"]
        assert [allocation.instance for allocation in store.host("nfv-1").allocations] == [
            "router-1",
            "router-2",
        ]
    assert "<name>router-2</name>" in run("domain", "router-2", "--store", url).out
    assert "router-2" in run("show", "nfv-1", "--store", url).out


def test_a_store_that_is_not_there_is_status_3_and_is_not_made(tmp_path):
    status, out, err = run("schedule", "--store", f"sqlite:///{tmp_path}/absent.db", "--request", REQUEST)
    assert (status, out) == (3, "") and "absent.db" in err
    assert not list(tmp_path.iterdir())


def test_the_configuration_applies_and_a_fault_against_it_names_the_request(tmp_path):
    request = saved(tmp_path, make_request(2, 512, {"pci_passthrough:alias": "gpu:1"}))
    arguments = ("schedule", "--fleet", FLEET, "--request", request)
    status, _, err = run(*arguments)
    assert status == 2 and "document.json: pci_passthrough:alias" in err
    (tmp_path / "nova.conf").write_text(
        '[pci]\nalias = {"name": "gpu", "vendor_id": "10de", "product_id": "20b5"}'
    )
    assert "goes to gpu-1" in run(*arguments, "--config-file", tmp_path / "nova.conf").out


def test_an_empty_configuration_file_is_a_warning(tmp_path):
    (tmp_path / "nova.conf").touch()
    status, _, err = run("schedule", *EXAMPLE, "--config-file", tmp_path / "nova.conf")
    assert status == 0 and err.count("nova.conf is empty") == 1


def test_a_flavor_and_an_image_may_come_as_openstack_prints_them(tmp_path):
    flavor = saved(tmp_path, {"name": "f", "vcpus": 2, "ram": 512, "rxtx_factor": 1.0}, "flavor.json")
    image = saved(tmp_path, {"status": "active", "properties": {"hw_cpu_policy": "dedicated"}}, "image.json")
    outcome = run("schedule", "--fleet", FLEET, "--flavor", flavor, "--image", image, "--format", "json")
    assert outcome.json[0]["allocation"]["resources"] == {"PCPU": 2, "MEMORY_MB": 512}


def test_a_request_may_leave_its_flavor_to_the_option(tmp_path):
    flavor = saved(tmp_path, {"vcpus": 2, "ram": 512}, "flavor.json")
    request = saved(tmp_path, {"instance": "vm", "force_hosts": ["web-1"]})
    assert (
        "vm goes to web-1" in run("schedule", "--fleet", FLEET, "--request", request, "--flavor", flavor).out
    )
    assert (
        "flavor.json: is a flavor, not a request"
        in run("schedule", "--fleet", FLEET, "--request", flavor).err
    )


def test_explain_tells_of_a_success_and_of_one_host():
    explanation = Scheduler(FLEET).explain(REQUEST)
    assert run("explain", *EXAMPLE) == (0, f"{explanation}\n", "")
    assert run("explain", *EXAMPLE, "--host", "web-1") == (0, f"{explanation.describe('web-1')}\n", "")
    verdict = run("explain", *EXAMPLE, "--host", "web-1", "--format", "json").json
    assert verdict == dump(explanation.hosts["web-1"])
    status, _, err = run("explain", *EXAMPLE, "--host", "web1", "--format", "json")
    assert status == 2 and "did you mean web-1?" in err
