import json

import pytest

from numasched import Scheduler, open_store
from numasched.testing import CONFIG, make_fleet, make_gpus, make_host, make_request
from tests.command import run


@pytest.fixture
def move(tmp_path):
    url, conf = f"sqlite:///{tmp_path / 'fleet.db'}", tmp_path / "nova.conf"
    conf.write_text(f"[pci]\nalias = {CONFIG['pci']['alias'][0]}\n")
    with open_store(url) as store:
        store.import_fleet(make_fleet(make_host(sockets=1, cores=4, shared_cores=0, devices=[make_gpus(2)])))
        Scheduler(store).schedule(make_request(6, pinned=True, instance="vm"))
    return lambda *words: run("move", "vm", *words, "--store", url, "--config-file", conf, "--format", "json")


def test_a_guest_is_resized_in_place(move, tmp_path):
    flavor = tmp_path / "flavor.json"
    flavor.write_text(
        json.dumps({"vcpus": 4, "memory_mb": 512, "extra_specs": {"hw:cpu_policy": "dedicated"}})
    )
    assert move("--operation", "resize", "--flavor", flavor).status == 1
    (resized,) = move("--operation", "resize", "--flavor", flavor, "--in-place").json
    assert resized["allocation"]["resources"]["PCPU"] == 4
    assert "--in-place: goes only with" in move("--confirm", "--in-place").err


def test_a_device_is_attached_once_and_detached(move):
    for _ in range(2):
        (device,) = move("--attach-device", "gpu", "--request-id", "r").json[0]["allocation"]["devices"]
    assert "devices" not in move("--detach-device", device["address"]).json[0]["allocation"]


def test_metadata_is_replaced_from_a_file(move, tmp_path):
    (file := tmp_path / "metadata.yaml").write_text("movable: false\n")
    assert move("--set-metadata", file).json[0]["allocation"]["metadata"] == {"movable": False}
    file.write_text("- 1\n")
    assert "metadata.yaml" in move("--set-metadata", file).err
