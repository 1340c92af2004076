"""Finding an instance, a project or a group, and a project's usage."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from numasched import InvalidInput, Scheduler, open_store
from numasched.stores._internal import backend_of
from numasched.testing import make_request
from tests.command import run
from tests.controller.support import boot, query
from tests.stores.support import floating, host


def names(holdings):
    return [(name, held.instance) for name, held in holdings]


def test_find_gives_no_end_one_end_or_both_ends_of_a_move(store):
    scheduler = Scheduler(store)
    assert store.find("vm") == []
    (placed,) = scheduler.schedule(boot("vm"))
    assert store.find("vm") == [("a", placed.allocation)]
    scheduler.schedule({"instance": "vm", "operation": "live-migrate"})
    assert [(name, held.role) for name, held in store.find("vm")] == [("a", "source"), ("b", "destination")]


def test_a_project_and_a_group_follow_claims_moves_and_releases(store):
    scheduler, project = Scheduler(store), "é'%\\"
    assert store.find_project(project) == store.find_group("web") == []
    scheduler.schedule(boot("two", project_id=project, server_group={"name": "web"}))
    scheduler.schedule(boot("one", project_id=project))
    scheduler.schedule(boot("other", server_group={"name": "web"}))
    assert names(store.find_project(project)) == [("b", "one"), ("a", "two")]
    scheduler.schedule({"instance": "two", "operation": "migrate", "force_hosts": ["c"]})
    assert names(store.find_group("web")) == [("c", "other"), ("a", "two"), ("c", "two")]
    scheduler.confirm("two")
    scheduler.release("one")
    assert names(store.find_project(project)) == [("c", "two")]
    assert store.usage(project)["VCPU"] == 1 and store.usage("nobody") == {}


def test_a_guest_that_is_being_resized_counts_once_at_the_larger_of_each_class(store):
    scheduler = Scheduler(store)
    for name in ("vm", "twin", "triplet"):
        scheduler.schedule(make_request(2, 512, instance=name, project_id="acme"))
    scheduler.schedule({"instance": "vm", "operation": "resize", "flavor": {"vcpus": 1, "memory_mb": 1024}})
    assert store.usage("acme") == {"MEMORY_MB": 2048, "VCPU": 6}
    scheduler.confirm("vm")
    assert store.usage("acme") == {"MEMORY_MB": 2048, "VCPU": 5}


def test_unused_slots_count_until_they_expire_and_a_used_one_counts_once(store):
    scheduler, request = Scheduler(store), make_request(2, 256, project_id="acme")
    scheduler.reserve("kept", request, 2)
    scheduler.schedule(boot("vm", 2, reservation="kept"))
    assert store.usage("acme")["VCPU"] == 4
    end, seen = datetime.now(UTC) + timedelta(seconds=0.7), []
    scheduler.reserve("brief", request, 1, end, in_transaction=lambda *_: seen.append(store.usage("acme")))
    time.sleep(max(0, (end - datetime.now(UTC)).total_seconds()) + 0.05)
    assert (seen[0]["VCPU"], store.usage("acme")["VCPU"], len(store.find_project("acme"))) == (6, 4, 2)
    store.subscribe(seen.append)
    scheduler.schedule(boot("next"))
    assert [event.kind for event in seen[1:]] == ["slot-freed", "claimed"]


def test_look_ups_read_no_host_and_no_other_guest(durable, durable_url):
    Scheduler(durable).schedule(boot("vm", server_group={"name": "web"}))
    durable.add_host(host("full", allocations=[floating("other", project_id="other")]))
    query(durable_url, "UPDATE numasched_store_hosts SET document = ''")
    query(durable_url, "UPDATE numasched_store_allocations SET document = '' WHERE instance = 'other'")
    assert durable.find("vm") == durable.find_project("acme") == durable.find_group("web") != []
    assert durable.usage("other") == {"MEMORY_MB": 64, "VCPU": 1}


def test_sqlite_plans_every_look_up_on_an_index(tmp_path):
    with open_store(tmp_path / "fleet.db") as store:
        connection = backend_of(store)._connection
        for sql in (connection.sql.holdings, connection.sql.amounts_of, *connection.sql.holdings_of.values()):
            plan = str(connection.read(f"EXPLAIN QUERY PLAN {sql}", lambda: {"name": "", "instance": ""}))
            assert "INDEX" in plan and "SCAN" not in plan, sql


@pytest.mark.parametrize("durable_url", ["sqlite"], indirect=True)
def test_the_command_prints_claims_and_a_projects_sum(durable, durable_url):
    scheduler = Scheduler(durable)
    scheduler.schedule(boot("vm", server_group={"name": "web"}))
    scheduler.schedule({"instance": "vm", "operation": "migrate"})
    find = ("find", "--store", durable_url)
    assert [line.split() for line in run(*find, "--project", "acme").out.splitlines()[1:]] == [
        ["vm", "a", "source", "MEMORY_MB=256", "VCPU=1"],
        ["vm", "b", "destination", "MEMORY_MB=256", "VCPU=1"],
        ["In", "all:", "MEMORY_MB=256", "VCPU=1"],
    ]
    assert [claim["host"] for claim in run(*find, "--group", "web", "--format", "json").json["claims"]] == [
        "a",
        "b",
    ]
    assert [run(*find, "--instance", name).status for name in ("vm", "other", "")] == [0, 1, 2]


@pytest.mark.parametrize("call", ["find", "find_project", "find_group", "usage"])
def test_a_name_must_be_text(call):
    with pytest.raises(InvalidInput):
        getattr(open_store("memory://"), call)(None)
