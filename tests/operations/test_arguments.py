"""Operations check their arguments as the same values are checked in a document."""

from uuid import uuid4

import pytest

from numasched import InvalidFleet, InvalidInput, InvalidRequest, Scheduler
from numasched.model import Cell, Flavor, Fleet, Host, Request
from numasched.operations import Agent, audit, migrate_requests, reshape, upgrade_status
from numasched.testing import make_fleet, make_fpga, make_host


@pytest.fixture
def store():
    return Scheduler(make_fleet(make_host("7", devices=[make_fpga({"A": 1})]))).store


@pytest.mark.parametrize("instance", [uuid4(), 12], ids=["UUID", "number"])
def test_an_agent_finds_an_instance_by_the_value_that_claimed_it(store, instance):
    agent = Agent(store, "7")
    flavor = Flavor(vcpus=1, memory_mb=512, extra_specs={"accel:functions": "A"})
    allocation = agent.claim(Request(flavor=flavor, instance=instance))
    assert allocation.instance == str(instance)
    assert agent.fetch(instance) == allocation
    assert audit(store, {instance: "active"}).findings == ()
    agent.report_failed(instance)
    assert store.host("7").allocations == ()


@pytest.mark.parametrize("method", [Agent.fetch, Agent.report_failed])
@pytest.mark.parametrize("instance", ["", None, ["vm"], "a\0b"])
def test_an_agent_refuses_a_bad_instance_name(store, method, instance):
    with pytest.raises(InvalidRequest) as caught:
        method(Agent(store, "7"), instance)
    assert caught.value.key == "instance"


@pytest.mark.parametrize(
    ("address", "functions", "key"), [("10:00", ["A"], "address"), ("0000:10:00.0", 5.5, "functions")]
)
def test_a_bad_report_names_its_argument(store, address, functions, key):
    with pytest.raises(InvalidFleet) as caught:
        Agent(store, "7").report_configured(address, functions)
    assert caught.value.key == key


@pytest.mark.parametrize("call", [Agent, reshape])
def test_a_host_name_is_read_as_in_a_fleet_document(store, call):
    assert call(store, 7)
    with pytest.raises(InvalidFleet) as caught:
        call(store, ["7"])
    assert caught.value.key == "host"


@pytest.mark.parametrize("call", [migrate_requests, lambda fleet: reshape(fleet, "host0")])
def test_a_fleet_is_no_store(call):
    with pytest.raises(InvalidInput, match="store: must be what open_store returns, not a Fleet"):
        call(make_fleet())


@pytest.mark.parametrize("call", [upgrade_status, audit])
def test_a_fleet_object_is_checked(call):
    host = Host(name="a", cells=[Cell(id=0, cores=[[0]], memory_mb=-1)])
    with pytest.raises(InvalidFleet) as caught:
        call(Fleet(hosts=[host]))
    assert caught.value.key == "hosts[a].cells[id=0].memory_mb"
