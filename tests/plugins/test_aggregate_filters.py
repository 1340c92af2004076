import pytest

from numasched import NoValidHost, NumaschedWarning
from numasched.testing import make_request
from tests.plugins.support import host_in, passing, scheduler_with


@pytest.mark.parametrize(
    ("extra_specs", "expected"),
    [
        ({}, "abcd"),
        ({"aggregate_instance_extra_specs:disk": "ssd"}, "abc"),
        ({"disk": "nvme"}, "b"),
        ({"disk": "ssd", "lanes": ">= 8"}, "c"),
        ({"disk": "<or> tape <or> hdd"}, "c"),
        ({"disk": "s!= ssd"}, "bc"),
        ({"disk": "ss"}, ""),
        ({"disk": ">= 1"}, ""),
        ({"other:disk": "tape"}, "abcd"),
        ({"aggregate_instance_extra_specs:a:b": "1"}, "a"),
    ],
)
@pytest.mark.parametrize("name", ["AggregateInstanceExtraSpecsFilter", "AggregateExtraSpecs"])
def test_extra_specs_are_met_by_any_item_of_any_aggregate(name, extra_specs, expected):
    hosts = [
        host_in("a", {"disk": "ssd", "a:b": "1", "lanes": "4"}),
        host_in("b", {"disk": "nvme , ssd"}),
        host_in("c", {"disk": "hdd"}, {"disk": "ssd", "lanes": "4,8"}),
        host_in("d"),
    ]
    assert passing(scheduler_with(hosts, [name]), make_request(extra_specs=extra_specs)) == expected


def test_one_scheduler_tells_apart_requests_that_differ_only_in_their_project():
    hosts = [
        host_in("a", {"filter_tenant_id": "p1, p2"}),
        host_in("b", {"filter_tenant_id_2": "p2"}, {"filter_tenant_id": "p3"}),
        host_in("c", {"other": "p1"}),
    ]
    scheduler = scheduler_with(hosts, ["AggregateMultiTenancyIsolation"])
    found = {
        each: passing(scheduler, make_request(project_id=each)) for each in ("p1", "p2", "p3", "p", None)
    }
    assert found == {"p1": "ac", "p2": "abc", "p3": "bc", "p": "c", None: "c"}


def test_hosts_are_kept_for_the_flavors_that_they_name():
    hosts = [host_in("a", {"instance_type": "s, m"}, {"instance_type": "l"}), host_in("b", {"other": "s"})]
    scheduler = scheduler_with(hosts, ["AggregateTypeAffinityFilter"])
    found = {name: passing(scheduler, make_request(name=name)) for name in ("m", "l", "xl", None)}
    assert found == {"m": "ab", "l": "ab", "xl": "b", None: "b"}


@pytest.mark.parametrize(
    ("properties", "namespace", "expected"),
    [
        ({}, None, "abc"),
        ({"os_distro": "debian"}, None, "abc"),
        ({"os_distro": "alpine"}, None, "bc"),
        ({"vmware_ostype": "alpine"}, None, "bc"),
        ({"os_distro": "alpine"}, "os", "bc"),
        ({"os_distro": "alpine"}, "hw", "abc"),
        ({"hw_boot_menu": "yes"}, None, "ac"),
        ({"hw_boot_menu": "no"}, None, "abc"),
        ({"own": "other"}, None, "abc"),
    ],
)
def test_an_image_may_not_contradict_an_aggregate(properties, namespace, expected):
    hosts = [
        host_in("a", {"os_distro": "rhel,debian", "hw_boot_menu": "True"}),
        host_in("b", {"hw_boot_menu": "no", "own": "one"}),
        host_in("c"),
    ]
    stem = "aggregate_image_properties_isolation"
    options = {f"{stem}_namespace": namespace, f"{stem}_separator": "_"}
    scheduler = scheduler_with(hosts, ["AggregateImagePropertiesIsolation"], **options)
    assert passing(scheduler, make_request(image_properties=properties)) == expected


@pytest.mark.parametrize(
    ("name", "option", "load"),
    [
        ("NumInstancesFilter", "max_instances_per_host", lambda at: {"allocations": [{"instance": at}]}),
        ("IoOpsFilter", "max_io_ops_per_host", lambda at: {"stats": {"io_workload": 1}}),
    ],
)
class TestCeilings:
    def test_the_lowest_limit_of_the_aggregates_replaces_the_option(self, name, option, load):
        limits = {"a": [], "b": [2], "c": [9, 1]}
        hosts = [host_in(at, *[{option: n} for n in own], **load(at)) for at, own in limits.items()]
        assert passing(scheduler_with(hosts, [name], **{option: 1})) == ""
        assert passing(scheduler_with(hosts, [name], **{option: 2})) == "abc"
        assert passing(scheduler_with(hosts, [f"Aggregate{name}"], **{option: 1})) == "b"
        assert passing(scheduler_with(hosts, [f"Aggregate{name}"], **{option: 2})) == "ab"

    @pytest.mark.parametrize("text", ["many", "2.5", ""])
    def test_an_unreadable_limit_is_named_and_leaves_the_option(self, name, option, load, text):
        hosts = [host_in("a", {option: text}, {option: 1}, **load("a"))]
        with pytest.warns(NumaschedWarning, match=f"aggregate a0: {option}"):
            assert passing(scheduler_with(hosts, [f"Aggregate{name}"])) == "a"

    def test_the_limit_holds_within_a_batch(self, name, option, load):
        scheduler = scheduler_with([host_in("a"), host_in("b", **load("b"))], [name], **{option: 2})
        with pytest.raises(NoValidHost):
            scheduler.schedule(make_request(num_instances=4))
        assert sorted(one.host for one in scheduler.schedule(make_request(num_instances=3))) == list("aab")
