"""The commands that take a file with several requests, and counting gangs."""

import pytest

from numasched import InvalidRequest, Scheduler
from numasched.planning import gang_capacity
from tests.cli.samples import saved
from tests.command import run
from tests.gangs.support import guests, hosts
from tests.groups.racks import TOGETHER, member, racks


@pytest.fixture
def command(tmp_path):
    def command(name, requests, *arguments, fleet=None):
        files = saved(tmp_path, fleet or hosts(6, 4), "fleet.json"), saved(tmp_path, requests, "gang.json")
        return run(name, "--fleet", files[0], "--request", files[1], *arguments)

    return command


@pytest.mark.parametrize(
    "document", [guests(3, 3, 4), {"requests": guests(3, 3, 4)}], ids=["list", "mapping"]
)
def test_schedule_places_all_the_requests_of_a_file(command, document):
    printed = command("schedule", document, "--request-id", "req-1", "--format", "json").json
    assert [(entry["host"], entry["allocation"]["request_id"]) for entry in printed] == [
        (h, "req-1") for h in "aab"
    ]


def test_explain_lists_the_places_or_names_the_member_without_one(command):
    assert "vm-2 on b" in command("explain", guests(3, 3, 4)).out
    refused = command("explain", guests(4, 4, 3))
    assert refused.status == 1
    assert "no-room-together" in refused.out


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ([], "at least one request"),
        (["request.yaml"], "requests[0]"),
        ({"requests": guests(1), "flavor": {}}, "flavor"),
        ([*guests(1), {"instance": "x", "flavour": {}}], "requests[x].flavour"),
    ],
)
def test_a_bad_file_is_named_with_its_key(command, document, message):
    outcome = command("schedule", document)
    assert outcome.status == 2
    assert "gang.json" in outcome.err
    assert message in outcome.err


def test_capacity_counts_whole_gangs_each_in_a_rack_of_its_choice(command):
    gang = [member("a", TOGETHER, vcpus=5), member("b", TOGETHER, vcpus=1, num_instances=2)]
    outcome = command("capacity", gang, "--by-label", "rack", fleet=racks())
    assert outcome.out.startswith("Room for 6 more such gangs")
    counted = command("capacity", gang, "--format", "json", fleet=racks()).json
    assert (counted["total"], counted["labels"]["rack"]) == (6, {"r0": 6, "r1": 6, "r2": 6})


def test_gangs_join_a_group_that_has_members():
    scheduler = Scheduler(racks())
    scheduler.schedule(member("first", TOGETHER))
    counted = gang_capacity(scheduler, [member("a"), member("b")])
    assert counted.total == 3
    assert "holds 1 of the 2" in counted.limit


def test_the_hints_of_each_gang_name_its_own_members():
    requests = guests(1, 2)
    requests[1]["scheduler_hints"] = {"same_host": ["vm-0"]}
    scheduler = Scheduler(hosts(*[3] * 26), {"filter_scheduler": {"enabled_filters": ["SameHostFilter"]}})
    assert gang_capacity(scheduler, requests).total == 26


def test_a_gang_with_a_move_cannot_be_counted():
    with pytest.raises(InvalidRequest, match="not moves"):
        gang_capacity(Scheduler(hosts(4)), [{"instance": "vm", "operation": "migrate"}])


def test_a_command_for_one_request_says_that_the_file_is_a_gang(command):
    outcome = command("make-room", {"requests": guests(3, 3)})
    assert outcome.status == 2
    assert "is a gang, but one request is needed" in outcome.err


def test_a_plan_shows_which_moves_go_together(tmp_path):
    scheduler = Scheduler(hosts(4, 4))
    scheduler.schedule(member("m", policy="affinity", num_instances=2))
    lines = run("drain", "a", "--fleet", saved(tmp_path, scheduler.fleet, "fleet.json")).out.splitlines()
    assert [line.split()[-2:] for line in lines[-3:]] == [["with", "group"], ["b", "g"], ["b", "g"]]
