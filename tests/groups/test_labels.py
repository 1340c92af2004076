"""Setting labels in a store, and what becomes of the groups under them."""

import contextlib

import attrs
import pytest

from numasched import InvalidFleet, NoValidHost, NumaschedWarning, Scheduler, dump, load_fleet, open_store
from numasched.filters import Filter
from numasched.model import Aggregate
from numasched.operations import Agent, audit
from tests.claims.support import together
from tests.command import run
from tests.groups.racks import APART, TOGETHER, member, move, racks, racks_for

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

BY_ROW = {"label": "row", "policy": "anti-affinity"}


@pytest.fixture
def store(store_url):
    with open_store(store_url) as opened:
        opened.import_fleet(racks())
        yield opened


def row(name, *hosts):
    return {"name": name, "hosts": hosts, "metadata": {"row": name}}


def findings(source):
    return [(finding.kind, finding.instances, finding.problem) for finding in audit(source).findings]


def test_only_the_operators_calls_change_labels(store):
    scheduler, bare = Scheduler(store), attrs.evolve(store.host("r0-0"), labels={})
    scheduler.schedule(member("a", TOGETHER, on="r1-0"))
    assert store.set_labels(["r0-0", "r0-1"], {"rack": "r1", "leaf": None, "pdu": 7}) == []
    assert racks_for(scheduler, member("b", TOGETHER)) == {"r0", "r1"}
    store.report("r0-0", hardware=attrs.evolve(bare, labels={"rack": "r5"}))
    store.import_fleet({"hosts": [dump(bare)]})
    store.update_host(bare)
    assert load_fleet(dump(store.export_fleet())).host("r0-0").labels == {"rack": "r1", "pdu": "7"}
    store.update_host(attrs.evolve(bare, labels={"rack": "r2"}))
    assert store.host("r0-0").labels == {"rack": "r2"}


def test_an_import_sets_the_labels_that_it_states(store):
    scheduler = Scheduler(store)
    for name, host in {"a": "r0-0", "b": "r1-0"}.items():
        scheduler.schedule(member(name, APART, on=host))
    edited = {"hosts": [dump(attrs.evolve(racks().host("r1-0"), labels={"rack": "r0"}))]}
    assert [(host.name, host.changed) for host in store.preview_import(edited).hosts] == [
        ("r1-0", ("labels",))
    ]
    with pytest.warns(NumaschedWarning, match="rack r0 runs 2 of the anti-affinity group g"):
        store.import_fleet(edited)
    assert store.host("r1-0").labels == {"rack": "r0"}
    assert "r1" in racks_for(scheduler, member("c", APART))
    store.import_fleet(racks())
    assert findings(store) == []


def test_a_bad_call_sets_no_label(store):
    with pytest.raises(InvalidFleet, match="no host has this name"):
        store.set_labels(["r0-0", "r9-9"], {"rack": "r7"})
    with pytest.raises(InvalidFleet, match=r"labels.rack.*must not be empty"):
        store.set_labels("r0-0", {"rack": ""})
    assert store.host("r0-0").labels["rack"] == "r0"


def test_a_change_that_breaks_a_group_is_reported_once_and_audited_until_a_move_mends_it(store):
    scheduler = Scheduler(store)
    for name, host in {"a": "r0-0", "b": "r1-0"}.items():
        scheduler.schedule(member(name, APART, on=host))
    problem = "rack r0 runs 2 of the anti-affinity group g, where the limit is 1"
    with pytest.warns(NumaschedWarning, match=problem):
        assert store.set_labels("r1-0", {"rack": "r0"}) == ["a", "b"]
    assert store.set_labels("r1-0", {"pdu": "p1"}) == []
    assert findings(store) == [("scope-broken", ("a", "b"), problem)]
    scheduler.schedule(move("b"))
    scheduler.confirm("b")
    assert findings(store) == []


def test_a_member_of_a_broken_group_can_still_be_resized_where_it_is(store):
    scheduler = Scheduler(store, {"DEFAULT": {"allow_resize_to_same_host": True}})
    scheduler.schedule(member("a", TOGETHER, on="r0-0"))
    scheduler.schedule(member("b", TOGETHER, on="r0-1"))
    with pytest.warns(NumaschedWarning, match="split over rack r0, r9"):
        store.update_host(attrs.evolve(store.host("r0-1"), labels={"rack": "r9"}))
    resize = move("b", operation="resize", flavor={"vcpus": 1, "memory_mb": 512})
    assert {ranked.host for ranked in scheduler.rank(resize)} == {"r0-0", "r0-1"}
    assert {ranked.host for ranked in scheduler.rank(move("b"))} == {"r0-0"}


def test_a_change_of_aggregates_is_reported_in_the_same_way(store):
    store.set_aggregate(row("x", "r0-0"))
    store.set_aggregate(row("y", "r1-0"))
    Scheduler(store).schedule(member("vm", BY_ROW, num_instances=2))
    with pytest.warns(NumaschedWarning, match="needs the label row"):
        assert store.remove_aggregate("y") == ["vm-2"]
    with pytest.warns(NumaschedWarning, match="row x runs 2"):
        store.import_fleet(attrs.evolve(racks(), aggregates=[Aggregate(**row("x", "r0-0", "r1-0"))]))
    assert [kind for kind, _, _ in findings(store)] == ["scope-broken"]


class Interrupting(Filter):
    """Lets another writer in between a decision's read and its commit."""

    local = True

    def __init__(self, change):
        self.pending = [change]

    def host_passes(self, host, request):
        while self.pending:
            self.pending.pop()()
        return True


@pytest.mark.parametrize(
    "change",
    [
        lambda store: store.set_labels("r0-0", {"row": "y"}),
        lambda store: store.set_labels("r1-0", {"row": "x"}),
        lambda store: store.set_aggregate({**row("y", "r1-0"), "metadata": {"row": "x"}}),
        lambda store: store.import_fleet(attrs.evolve(racks(), aggregates=[Aggregate("y")])),
    ],
    ids=["a member's host", "the chosen host", "an aggregate", "an import"],
)
def test_a_claim_that_read_the_old_labels_is_decided_again(store, change):
    store.set_aggregate(row("x", "r0-0"))
    store.set_aggregate(row("y", "r1-0"))
    Scheduler(store).schedule(member("a", BY_ROW, on="r0-0"))
    with pytest.raises(NoValidHost):
        Scheduler(store, filters=[Interrupting(lambda: change(store))]).schedule(member("b", BY_ROW))
    assert findings(store) == []


@pytest.mark.parametrize("stated", [[BY_ROW], []], ids=["stated", "left out"])
def test_an_agent_keeps_the_scopes(store, stated):
    store.set_aggregate(row("x", "r0-0", "r0-1"))
    store.set_aggregate(row("y", "r1-0"))
    assert Agent(store, "r2-0").claim(member("a", BY_ROW)).code == "no-label"
    assert Agent(store, "r0-0").claim(member("a", BY_ROW))
    second = member("b", *stated, policy="anti-affinity")
    assert Agent(store, "r0-1").claim(second).code == "scope-anti-affinity"
    assert Agent(store, "r1-0").claim(second)
    assert Agent(store, "r0-1").claim(move("b")).code == "scope-anti-affinity"


def test_imported_members_that_disagree_are_audited_and_can_be_brought_to_agree():
    document = dump(racks())
    for host, scope in zip(document["hosts"], [TOGETHER, TOGETHER, APART, APART], strict=False):
        request = {key: member(None, scope)[key] for key in ("flavor", "server_group")}
        held = {"instance": host["name"], "server_group": "g", "request": request}
        host["allocations"] = [{**held, "resources": {"VCPU": 2, "MEMORY_MB": 512}}]
    scheduler = Scheduler(load_fleet(document))
    assert [kind for kind, _, _ in findings(scheduler.fleet)] == ["scopes-disagree"]
    for name in ("r1-0", "r1-1"):
        scheduler.schedule(move(name, "r0-0", server_group={"name": "g", "scopes": [TOGETHER]}))
        scheduler.confirm(name)
    assert findings(scheduler.fleet) == []


def test_the_command_sets_labels_and_names_what_that_breaks(tmp_path):
    url = f"sqlite:///{tmp_path / 'fleet.db'}"
    with open_store(url) as store:
        store.import_fleet(racks())
        Scheduler(store).schedule(member("a", APART, on="r0-0"))
        done = run(
            "host", "label", "r0-0", "--set", "pdu=p1", "--unset", "rack", "--store", url, "--format=json"
        )
        assert (done.status, done.json) == (0, {"hosts": ["r0-0"], "affected": ["a"]})
        assert store.host("r0-0").labels == {"leaf": "l0", "pdu": "p1"}
    assert "--set or --unset" in run("host", "label", "r0-0", "--store", url).err


def test_racing_schedulers_and_agents_keep_every_scope(durable_url):
    scopes = {"label": "leaf", "policy": "affinity"}, {**APART, "max_per_domain": 2}

    def work(worker, meet):
        scheduler, placed = Scheduler(store), 0
        for group in range(8):
            request = member(f"{group}-{worker}", *scopes, group=f"g{group}", vcpus=1)
            meet()
            if worker < 2:
                hosts = scheduler.fleet.hosts[:: 1 if worker else -1]
                placed += any(Agent(store, host.name).claim(request) for host in hosts)
                continue
            with contextlib.suppress(NoValidHost):
                placed += len(scheduler.schedule(request))
        return placed

    with open_store(durable_url) as store:
        store.import_fleet(racks(4, vcpus=32))
        assert sum(together(6, work)) == 8 * 4  # a leaf has two racks, and each takes two
        assert findings(store) == []
