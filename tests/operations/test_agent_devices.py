"""What an agent reports of its reconfigurable devices."""

import pytest

from numasched import InvalidFleet, NumaschedWarning, Scheduler, open_store
from numasched.model import Reconfiguration
from numasched.operations import Agent
from numasched.testing import make_fleet, make_fpga, make_host, make_request
from tests.postgres import postgres, store_url  # noqa: F401
from tests.stores.support import guests

FPGA = "0000:10:00.0"


class Cloud:
    def __init__(self, configured, url="memory://", hosts="a"):
        fpga = make_fpga(dict.fromkeys("ABCD", 4), regions=2, configured=list(configured))
        self.store = open_store(url)
        self.store.import_fleet(make_fleet([make_host(name, devices=[fpga]) for name in hosts]))
        self.scheduler = Scheduler(self.store, {"DEFAULT": {"allow_resize_to_same_host": True}})
        self.agent = Agent(self.store, hosts[-1])

    def place(self, instance, functions, **keys):
        request = make_request(1, 512, {"accel:functions": ",".join(functions)}, instance=instance, **keys)
        return self.scheduler.schedule(request)[0].reconfigurations

    @property
    def configured(self):
        return "".join(self.scheduler.fleet.hosts[-1].devices[0].configured)


def programming(program, replaces=""):
    return Reconfiguration(FPGA, tuple(program), tuple(replaces))


def test_schedulers_go_by_what_the_device_really_holds(store_url):  # noqa: F811
    cloud = Cloud("AB", store_url)
    with cloud.store:
        assert cloud.agent.report_configured("10:00.0", ["C"]) is None
        assert cloud.configured == "C"
        assert (cloud.place("one", "C"), cloud.place("two", "A")) == ((), (programming("A"),))


def test_a_function_in_use_that_is_lacking_is_owed():
    cloud = Cloud("AB")
    cloud.place("vm", "A")
    assert cloud.agent.report_configured(FPGA, []) == programming("A")
    assert cloud.agent.report_configured(FPGA, ["C", "D"]) == programming("A", "C")
    assert cloud.configured == "D"


def test_a_report_during_programming_does_not_bring_back_what_is_being_replaced():
    cloud = Cloud("AB")
    assert cloud.place("vm", "C") == (programming("C", "A"),)
    assert cloud.agent.report_configured(FPGA, ["B", "A"]) == programming("C", "A")
    cloud.scheduler.release("vm")
    assert cloud.place("next", "A") == (programming("A"),)


@pytest.mark.parametrize(
    ("address", "functions", "message"),
    [
        ("0000:10:00.1", [], "no such reconfigurable device; did you mean 0000:10:00.0"),
        (FPGA, ["E"], "'E': is not among the device's functions"),
        (FPGA, ["A", "A"], "is listed twice"),
        (FPGA, ["A", "B", "C"], "more functions than the device has regions"),
        (FPGA, None, "must be a list"),
    ],
)
def test_an_impossible_report_changes_nothing(address, functions, message):
    cloud = Cloud("A")
    with pytest.raises(InvalidFleet, match=message):
        cloud.agent.report_configured(address, functions)
    assert cloud.configured == "A"


def test_after_a_failure_the_device_holds_neither_the_new_function_nor_the_old(store_url):  # noqa: F811
    cloud = Cloud("AB", store_url)
    with cloud.store:
        assert cloud.place("vm", "BC") == (programming("C", "A"),)
        assert cloud.agent.report_failed("vm") == cloud.agent.report_failed("vm") == ()
        assert (cloud.configured, cloud.agent.fetch("vm")) == ("B", None)
        assert cloud.place("next", "C") == (programming("C"),)


def test_guests_that_counted_on_the_function_must_program_it_themselves(store_url):  # noqa: F811
    cloud = Cloud("AB", store_url)
    with cloud.store:
        cloud.place("first", "C")
        assert cloud.place("second", "CC") == cloud.place("third", "BC") == cloud.place("other", "B") == ()
        assert cloud.agent.report_failed("first") == ("second", "third")
        duties = [cloud.agent.fetch(name).reconfigurations for name in ("second", "third", "other")]
        assert duties == [(programming("C", "A"),), (programming("C", "A"),), ()]
        assert cloud.agent.report_failed("second") == ("third",)
        assert cloud.agent.report_failed("third") == ()
        assert (cloud.configured, guests(cloud.store.host("a"))) == ("B", ["other"])
        assert cloud.place("next", "C") == (programming("C"),)


def test_an_heir_keeps_its_own_programming():
    cloud = Cloud("AB")
    cloud.place("first", "C")
    assert cloud.place("second", "CD") == (programming("D", "B"),)
    cloud.agent.report_failed("first")
    assert cloud.agent.fetch("second").reconfigurations == (programming("CD", "AB"),)


def test_a_move_whose_programming_fails_is_reverted(store_url):  # noqa: F811
    cloud = Cloud("", store_url, hosts="ab")
    with cloud.store:
        cloud.place("vm", "A")
        cloud.scheduler.schedule({"instance": "vm", "operation": "migrate"})
        with pytest.warns(NumaschedWarning, match="its claim stays"):
            Agent(cloud.store, "a").report_failed("vm")
        assert cloud.agent.report_failed("vm") == ()
        source, destination = cloud.store.export_fleet().hosts
        assert ([allocation.role for allocation in source.allocations], source.devices[0].configured) == (
            [None],
            ("A",),
        )
        assert (destination.allocations, destination.devices[0].configured) == ((), ())


def test_repeating_the_report_of_a_resize_on_one_host_leaves_the_running_guest():
    cloud = Cloud("")
    cloud.place("vm", "A")
    cloud.place("vm", "B", operation="resize")
    cloud.agent.report_failed("vm")
    with pytest.warns(NumaschedWarning, match="nothing to program"):
        cloud.agent.report_failed("vm")
    running = cloud.agent.fetch("vm")
    assert (running.role, running.devices[0].function, cloud.configured) == (None, "A", "A")
