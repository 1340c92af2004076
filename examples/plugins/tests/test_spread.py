import pytest
from numasched_racks.spread import OnePerRackFilter

from numasched import NoValidHost, Scheduler
from numasched.testing import check_filter, make_fleet, make_host, make_request


def test_a_group_takes_each_rack_once():
    fleet = make_fleet([make_host(name, metadata={"rack": name[0]}) for name in ("a1", "a2", "b1", "b2")])
    scheduler = Scheduler(fleet, filters=[OnePerRackFilter()])
    member = make_request(server_group={"name": "db", "policy": "anti-affinity"})
    assert {scheduler.schedule(member)[0].host[0] for _ in range(2)} == {"a", "b"}
    with pytest.raises(NoValidHost, match="rack-taken"):
        scheduler.schedule(member)


def test_it_keeps_the_plugin_contract():
    check_filter(OnePerRackFilter())
