import json

import pytest

from numasched import Scheduler, dump
from numasched.testing import make_host
from tests.command import run
from tests.manual.pages import run_page
from tests.placement.service import TOKEN
from tests.placement.support import assert_mirrored, pinned
from tests.shared import ROOT


def test_the_examples_of_the_manual_hold(service, tmp_path, monkeypatch):
    text = (ROOT / "doc" / "placement.rst").read_text(encoding="utf-8")
    assert text.count("://") - text.count("sqlite://") == text.count("http://localhost:8778") == 1
    page = tmp_path / "placement.rst"
    page.write_text(text.replace("http://localhost:8778", service.url), encoding="utf-8")
    assert run_page(page, tmp_path, monkeypatch) > 0


@pytest.fixture
def options(service, store, url, tmp_path):
    (tmp_path / "nova.conf").write_text(
        f"[placement]\nauth_type = admin_token\nendpoint = {service.url}\ntoken = {TOKEN}\n"
        "[numasched]\nmirror_to_placement = true\n"
    )
    return "--store", url, "--config-file", tmp_path / "nova.conf"


def test_the_store_commands_are_mirrored(service, options, plain, tmp_path):
    (tmp_path / "vm.yaml").write_text("{instance: vm, flavor: {vcpus: 2, memory_mb: 512}}")
    for command in [
        ("schedule", "--request", tmp_path / "vm.yaml"),
        ("release", "vm"),
        ("host", "remove", "b"),
    ]:
        before = service.providers()["a"], service.used("a"), len(service.providers())
        assert run(*command, *options).status == 0
        assert (service.providers()["a"], service.used("a"), len(service.providers())) != before
        assert_mirrored(service, plain)


def test_load_takes_guests_that_placement_has_no_room_for(service, options, plain, tmp_path):
    service.add_consumer("a", MEMORY_MB=60000)
    host = make_host("a", allocations=[{"instance": "old", "resources": {"MEMORY_MB": 9000}}])
    (tmp_path / "fleet.json").write_text(json.dumps({"hosts": [dump(host)]}))
    outcome = run("load", "--fleet", tmp_path / "fleet.json", *options)
    assert (outcome.status, len(plain.host("a").allocations)) == (0, 1)
    assert "no room for old" in outcome.err


def test_the_exit_status_says_whether_anything_is_left(service, options, plain):
    Scheduler(plain).schedule(pinned("vm"))
    dry = run("placement", "audit", "--dry-run", "--format", "json", *options)
    assert (dry.status, [(drift["kind"], drift["instance"]) for drift in dry.json]) == (
        1,
        [("missing-consumer", "vm")],
    )
    assert run("placement", "sync", *options)[:2] == (
        0,
        "missing-consumer   a: vm has no consumer; repaired\n1 repaired, 0 left.\n",
    )
    service.add_consumer("b", VCPU=1)
    assert run("placement", "audit", "--lease", "1m", *options).status == 1
