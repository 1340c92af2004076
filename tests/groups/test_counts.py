"""Explanations, capacity and pictures by label."""

import json
import pickle

import pytest

from numasched import InvalidRequest, Scheduler, dump
from numasched.formats import host_text
from numasched.planning import capacity
from numasched.testing import make_host
from tests.command import run
from tests.groups.racks import APART, TOGETHER, member, racks

FULL = "in rack r0, at the limit of 1 for the anti-affinity group g"


@pytest.fixture
def scheduler():
    zone = {"name": "east", "metadata": {"availability_zone": "east"}}
    bare = make_host("bare", vcpus=8, cpu_allocation_ratio=1, aggregates=[zone])
    scheduler = Scheduler(racks(2, extra=[bare]))
    scheduler.schedule(member("a", APART, on="r0-0"))
    return scheduler


def test_an_explanation_counts_the_hosts_of_each_domain(scheduler):
    explanation = pickle.loads(pickle.dumps(scheduler.explain(member("b", APART))))
    assert dump(explanation.by_label("rack")) == [
        {"domain": "r1", "hosts": 2, "fitting": 2, "refused": {}},
        {"domain": "r0", "hosts": 2, "fitting": 0, "refused": {FULL: 2}},
        {
            "domain": None,
            "hosts": 1,
            "fitting": 0,
            "refused": {"without the label rack, which the server group g needs": 1},
        },
    ]
    with pytest.raises(InvalidRequest, match="no host has this label"):
        explanation.by_label("row")


def test_a_softer_scope_is_suggested_only_if_no_other_member_would_disagree(scheduler):
    def suggestions(request):
        return [suggestion.text for suggestion in scheduler.explain(request).suggestions]

    softer = "make the server group's policy over rack soft-anti-affinity"
    assert softer in suggestions(member("b", APART, group="new", num_instances=3))
    assert softer not in suggestions(member("b", APART, num_instances=3))


def test_capacity_counts_by_label_and_within_the_scopes(scheduler):
    assert capacity(scheduler, member(None, group="free")).labels == {
        "availability_zone": {"east": 4},
        "leaf": {"l0": 15},
        "rack": {"r0": 7, "r1": 8},
    }
    assert capacity(scheduler, member(None, APART)).labels["rack"] == {"r0": 0, "r1": 1}
    scheduler.schedule(member("b", TOGETHER, group="near", on="r0-1"))
    assert capacity(scheduler, member(None, group="near")).labels["rack"] == {"r0": 6, "r1": 0}


def test_the_commands_count_by_label(scheduler, tmp_path):
    fleet, request = tmp_path / "fleet.json", tmp_path / "request.json"
    fleet.write_text(json.dumps(dump(scheduler.fleet)))
    request.write_text(json.dumps(member("b", APART)))
    files = "--fleet", fleet, "--request", request
    assert f"r0          2    0  {FULL}" in run("explain", *files, "--by-label", "rack").out
    counted = run("explain", *files, "--by-label", "rack", "--format", "json").json["by_label"]["rack"]
    assert [tally["fitting"] for tally in counted] == [2, 0, 0]
    assert "rack  guests\nr0         0\nr1         1" in run("capacity", *files, "--by-label", "rack").out
    assert run("capacity", *files, "--format", "json").json["labels"]["rack"] == {"r0": 0, "r1": 1}
    for command in ("explain", "capacity"):
        assert "did you mean rack?" in run(command, *files, "--by-label", "rak").err


def test_a_hosts_picture_shows_its_labels_as_text():
    assert "labels: rack=[red]r1\\x1b" in host_text(make_host(labels={"rack": "[red]r1\x1b"}))
