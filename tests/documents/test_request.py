import json

import pytest

from numasched.errors import InvalidRequest, NumaschedWarning
from numasched.formats import load_flavor, load_flavors, load_image, load_request
from numasched.model import Flavor, Image, Operation, Request
from tests.documents.samples import request, request_refusal

pytestmark = pytest.mark.filterwarnings("error::numasched.errors.NumaschedWarning")

SPECS = {"hw:cpu_policy": "dedicated", "pci_passthrough:alias": "gpu:1, nic:2"}
OLD_SPECS = "hw:cpu_policy='dedicated', pci_passthrough:alias='gpu:1, nic:2'"
FLAVOR = Flavor(4, 8192, "nfv", 20, 5, 0, SPECS)
SHOWN = {
    "OS-FLV-DISABLED:disabled": False,
    "OS-FLV-EXT-DATA:ephemeral": 5,
    "access_project_ids": None,
    "description": None,
    "disk": 20,
    "id": "42",
    "name": "nfv",
    "os-flavor-access:is_public": True,
    "properties": SPECS,
    "ram": 8192,
    "rxtx_factor": 1.0,
    "swap": 0,
    "vcpus": 4,
}
LISTED = {
    "ID": "42",
    "Name": "nfv",
    "RAM": 8192,
    "Disk": 20,
    "Ephemeral": 5,
    "VCPUs": 4,
    "Is Public": True,
    "Swap": "",
    "RXTX Factor": 1.0,
    "Properties": SPECS,
}
OURS = {"name": "nfv", "vcpus": 4, "memory_mb": 8192, "root_gb": 20, "ephemeral_gb": 5, "extra_specs": SPECS}
IMAGE = Image("c0ffee", {"hw_numa_nodes": "2", "os_hidden": "false"}, "qcow2")
GLANCE = {
    "container_format": "bare",
    "disk_format": "qcow2",
    "id": "c0ffee",
    "min_ram": 0,
    "name": "base",
    "size": 21430272,
    "status": "active",
    "tags": [],
    "virtual_size": None,
    "visibility": "public",
}
PROPERTIES = {"hw_numa_nodes": "2", "os_hidden": False, "locations": [{"url": "rbd://x"}]}


def test_a_request_needs_only_a_flavor():
    loaded = load_request(request())
    assert loaded == Request(Flavor(2, 512)) and load_request(loaded) is loaded


def test_a_move_needs_no_flavor():
    move = load_request({"instance": "vm", "operation": "live-migrate"})
    assert move == Request(instance="vm", operation=Operation.LIVE_MIGRATE)


def test_extra_specs_become_text():
    flavor = {"vcpus": 2, "memory_mb": 512, "extra_specs": {"hw:numa_nodes": 2, "pinned": True, "x": 0.5}}
    assert load_flavor(flavor).extra_specs == {"hw:numa_nodes": "2", "pinned": "true", "x": "0.5"}


def test_hints_that_name_instances_are_lists_of_text_and_others_pass():
    hints = {"same_host": 101, "different_host": None, "cidr": 24, "different_rack": {"of": ["vm"]}}
    loaded = load_request(request(scheduler_hints=hints))
    assert loaded.scheduler_hints == {"same_host": ("101",), "cidr": "24", "different_rack": {"of": ("vm",)}}


@pytest.mark.parametrize(
    ("hint", "advice"), [("same_hosts", "did you mean same_host"), ("group", "server_group")]
)
def test_a_hint_that_was_surely_meant_to_count_is_a_warning(hint, advice):
    with pytest.warns(NumaschedWarning, match=advice):
        load_request(request(scheduler_hints={hint: "x"}))


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({}, "flavor: is required"),
        ({"operation": "unshelve", "instance": "vm"}, "flavor: is required"),
        ({"operation": "migrate"}, "instance: is required"),
        ({"operation": "migrate", "instance": "vm", "num_instances": 2}, "must be 1 for a move"),
        ({"flavor": "m1.small"}, "flavor = 'm1.small': must be a mapping"),
        ({"flavor": {"vcpus": 0, "memory_mb": 1}}, "flavor.vcpus = 0: must be at least 1"),
        ({"flavor": {"vcpus": 1}}, "flavor.memory_mb: is required"),
        ({"flavor": OURS | {"extra_spec": {}}}, "flavor.extra_spec: unknown key; did you mean extra_specs?"),
        ({"flavor": OURS | {"ram": 1}}, "flavor.ram: unknown key"),
        ({"flavor": {"vcpus": 1, "ram": 1, "propertys": {}}}, "did you mean properties?"),
        ({"flavor": SHOWN | {"ram": "much"}}, "flavor.ram = 'much'"),
        ({"flavor": SHOWN | {"extra_specs": {}}}, "contradicts another key"),
        ({"flavor": SHOWN | {"properties": "a=1"}}, "flavor.properties = 'a=1'"),
        ({"flavor": SHOWN | {"properties": "a='1', a='2'"}}, "flavor.properties.a: is given twice"),
        ({"flavor": OURS | {"extra_specs": {"a": None}}}, "flavor.extra_specs.a: has no value"),
        (request(image={"propertes": {}}), "image.propertes: unknown key; did you mean properties?"),
        (request(operation="live_migrate"), "did you mean live-migrate?"),
        (request(num_instances=0), "num_instances = 0"),
        (request(instances=[]), "instances: names no instance"),
        (request(instances=["a", "a"]), "instances = 'a': is named twice"),
        (request(instances=["a"], instance="b"), "instance = 'b': cannot be given together"),
        (request(instances=["a"], num_instances=2), "num_instances = 2: contradicts instances"),
        (request(server_group={"policy": "affinity"}), "server_group.name: is required"),
        (request(ports=[{"id": "p", "physnets": "x"}]), "ports[p].physnets: unknown key"),
        (request(ports=[{"id": "p"}, {"id": "p"}]), "'p'"),
        (request(version=2), "version = 2: is newer"),
    ],
)
def test_a_wrong_request_is_refused_by_name(document, message):
    assert message in request_refusal(document)


def test_an_error_in_the_extra_specs_names_the_file(saved):
    path = saved("flavor: {vcpus: 3, memory_mb: 512, extra_specs: {'hw:numa_nodes': 2}}")
    refusal = request_refusal(path)
    assert refusal.startswith(f"{path}: ") and "hw:numa_nodes" in refusal


@pytest.mark.parametrize(
    "shape",
    [
        OURS,
        SHOWN,
        SHOWN | {"properties": OLD_SPECS, "swap": ""},
        SHOWN | {"column of a later client": 1},
        LISTED,
        LISTED | {"Properties": OLD_SPECS},
    ],
)
def test_every_shape_of_a_flavor_is_the_same_flavor(saved, shape):
    assert load_flavor(saved(json.dumps(shape))) == FLAVOR
    assert load_flavor({"flavor": shape}) == load_flavor([shape]) == FLAVOR
    assert load_request({"flavor": shape}).flavor == FLAVOR
    assert load_flavors([shape, shape]) == load_flavors({"flavors": [shape, shape]}) == (FLAVOR, FLAVOR)


def test_an_old_client_prints_no_extra_specs_as_no_text():
    assert load_flavor(SHOWN | {"properties": ""}).extra_specs == {}


def test_a_list_that_left_out_the_extra_specs_is_refused():
    short = {key: LISTED[key] for key in ("ID", "Name", "RAM", "Disk", "Ephemeral", "VCPUs", "Is Public")}
    with pytest.raises(InvalidRequest, match=r"--long"):
        load_flavors([short])


def test_one_flavor_is_not_picked_from_several():
    with pytest.raises(InvalidRequest, match="has 2 flavors"):
        load_flavor([OURS, OURS])


@pytest.mark.parametrize(
    "shape",
    [
        {"id": "c0ffee", "disk_format": "qcow2", "properties": {"hw_numa_nodes": 2, "os_hidden": False}},
        GLANCE | {"properties": PROPERTIES},
        GLANCE | {"properties": "hw_numa_nodes='2', os_hidden='false'"},
        GLANCE | PROPERTIES,
        GLANCE | {"hw_numa_nodes": "2", "properties": {"os_hidden": False}},
    ],
)
def test_every_shape_of_an_image_is_the_same_image(saved, shape):
    assert load_image(saved(json.dumps(shape))) == load_image(request(image=shape)) == IMAGE
    assert load_request(request(image=shape)).image == IMAGE


def test_a_loaded_flavor_and_image_can_stand_in_a_request():
    flavor, image = load_flavor(SHOWN), load_image(GLANCE)
    assert load_request({"flavor": flavor, "image": image}) == Request(flavor, image)
