"""The lists of instances that the audit reads."""

import json
import os
import time

import pytest

from numasched import InvalidInput
from numasched.operations import audit
from tests.operations.test_audit import minutes_ago, moving, store_with, summary
from tests.stores.support import floating


def printed(instance, status, **columns):
    """A row of ``openstack server list -f json``."""
    usual = {"Networks": {"net": ["10.0.0.5"]}, "Image": "cirros", "Flavor": "m1.tiny"}
    return {"ID": instance, "Name": f"name-{instance}", "Status": status, **usual, **columns}


def long(instance, status, host):
    return printed(instance, status, **{"Task State": None, "Power State": 1, "Host": host, "Properties": {}})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "vm: {state: active, host: b}\r\n",
        json.dumps([long("vm", "ACTIVE", "b")]),
        "- {ID: vm, Status: ACTIVE, Task State: None, Host: b}",
        json.dumps([{"uuid": "vm", "vm_state": "active", "task_state": None, "host": "b"}]),
        '{"servers": [{"id": "vm", "status": "ACTIVE", "OS-EXT-SRV-ATTR:host": "b", "flavor": {"id": "1"}}]}',
    ],
    ids=["mapping", "client", "client in yaml", "database", "api"],
)
def test_every_form_says_the_same(tmp_path, text, encoding):
    (tmp_path / "list").write_bytes(text.encode(encoding))
    assert summary(audit(moving(), tmp_path / "list")) == [("abandoned-move", "vm", "confirm", False)]


@pytest.mark.parametrize(
    ("row", "remedy"),
    [
        (printed("vm", "ERROR"), None),
        (long("vm", "ERROR", "a"), None),
        (long("vm", "ERROR", None), "release"),
    ],
)
def test_only_the_long_list_shows_that_a_failed_instance_is_on_no_host(row, remedy):
    assert summary(audit(store_with([floating("vm")]), [row])) == [("failed", "vm", remedy, False)]


def test_a_store_may_call_instances_by_name_and_a_shared_name_proves_nothing():
    rows = [long("1", "ACTIVE", "a"), printed("2", "DELETED"), printed("3", "DELETED", Name="twin")]
    store = store_with(map(floating, ["name-1", "name-2", "twin"]))
    report = audit(store, [*rows, printed("4", "ACTIVE", Name="twin")])
    assert summary(report) == [("deleted", "name-2", "release", False)]


def test_another_spelling_of_an_id_is_not_a_missing_instance():
    store = store_with(map(floating, ["ab-12", "CD-34"]))
    assert audit(store, {"AB-12": {"state": "active", "host": "a"}, "cd-34 ": "active"}).findings == ()


def test_an_old_file_says_nothing_of_claims_made_since(tmp_path):
    (tmp_path / "list").write_text("[]")
    os.utime(tmp_path / "list", (0, time.time() - 24 * 3600))
    store = store_with(floating(f"h{hours}", claimed_at=minutes_ago(hours * 60)) for hours in (2, 24, 26))
    assert audit(store, tmp_path / "list").spared == ("h2", "h24")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("vm: actve", "vm = 'actve': is no state of an instance; did you mean active?"),
        ("vm:", "vm: has no value"),
        ("vm: {host: a}", "vm.state: is required"),
        ("vm: {state: error, hots: a}", "vm.hots: unknown key; did you mean host?"),
        ("vm: active\nvm: deleted", "vm: is given twice"),
        ('[{"ID": "vm"}]', r"\[vm\].Status: is required"),
        ('[{"Name": "vm", "Status": "ACTIVE"}]', r"\[0\].ID: is required"),
        ('[{"ID": "vm", "Status": "ACTIVE"}, {"ID": "vm", "Status": "ERROR"}]', "'vm': is listed twice"),
        ('[{"ID": "vm", "Status": "ACTIVE"},', "is not valid JSON"),
        ('{"servers": [], "servers_links": [{"rel": "next"}]}', "only one page"),
        ("[vm]", "must be a mapping"),
        ("Missing value auth-url required for auth plugin password", "must map instances to their states"),
    ],
)
def test_a_list_that_is_not_understood_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "list").write_text(text)
    store = store_with([floating("vm")])
    with pytest.raises(InvalidInput, match=f"list: .*{message}"):
        audit(store, tmp_path / "list", release=True, max_missing=1)
    assert store.host("a").allocations
