import json

import pytest

from numasched import InvalidRequest, NumaschedWarning
from numasched.testing import make_host, make_request
from tests.plugins.support import passing, running, scheduler_with


def hinting(**hints):
    return make_request(scheduler_hints=hints)


@pytest.mark.parametrize(
    ("hints", "expected"),
    [
        ({"same_host": "vm1"}, "a"),
        ({"same_host": ["vm1", "vm3"]}, "ab"),
        ({"same_host": ["gone"]}, ""),
        ({"same_host": []}, "abc"),
        ({"different_host": ["vm2", "gone"]}, "bc"),
        ({"same_host": ["vm1", "vm3"], "different_host": "vm2"}, "b"),
    ],
)
def test_hints_name_instances(hints, expected):
    hosts = [running("a", "vm1", "vm2"), running("b", "vm3"), running("c")]
    assert (
        passing(scheduler_with(hosts, ["SameHostFilter", "DifferentHostFilter"]), hinting(**hints))
        == expected
    )


def test_a_hint_follows_its_instance():
    scheduler = scheduler_with([running("a", "vm"), running("b")], ["DifferentHostFilter"])
    assert passing(scheduler, hinting(different_host="vm")) == "b"
    scheduler.release("vm")
    assert passing(scheduler, hinting(different_host="vm")) == "ab"


@pytest.fixture(scope="module")
def by_network():
    addresses = {"a": "10.0.0.255", "b": "10.0.1.0", "c": "fd00::1", "d": "::a00:1", "e": None}
    hosts = [make_host(name, host_ip=address) for name, address in addresses.items()]
    return scheduler_with(hosts, ["SimpleCIDRAffinityFilter"])


@pytest.mark.parametrize(
    ("near", "cidr", "expected"),
    [
        ("10.0.0.1", {}, "a"),
        ("10.0.0.1", {"cidr": "/23"}, "ab"),
        ("10.0.0.1", {"cidr": "/255.255.254.0"}, "ab"),
        ("10.0.1.0", {"cidr": "/32"}, "b"),
        ("1.1.1.1", {"cidr": "/0"}, "ab"),
        ("fd00::ffff", {"cidr": "/64"}, "c"),
    ],
)
def test_a_host_must_be_in_the_hinted_network(by_network, near, cidr, expected):
    assert passing(by_network, hinting(build_near_host_ip=near, **cidr)) == expected


@pytest.mark.parametrize(
    ("near", "cidr", "named"),
    [("here", "/24", "build_near_host_ip = 'here'"), ("10.0.0.1", "/33", "cidr"), ("10.0.0.1", "24", "cidr")],
)
def test_a_bad_network_is_refused_by_name(by_network, near, cidr, named):
    with pytest.raises(InvalidRequest, match=named):
        by_network.rank(hinting(build_near_host_ip=near, cidr=cidr))


@pytest.fixture(scope="module")
def by_query():
    hosts = [
        make_host("a", memory_mb=4608, stats={"rack": 4}, cpu_info={"arch": "x86_64"}),
        running("b", "vm", memory_mb=8704),
    ]
    return scheduler_with(hosts, ["JsonFilter"])


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (["=", "$free_ram_mb", 4096], "a"),
        ([">", "$free_ram_mb", 4096], "b"),
        ([">=", "$free_ram_mb", 4096, 1], "ab"),
        (["<", "$free_ram_mb", 8192], "a"),
        (["<=", "$free_ram_mb"], ""),
        (["<", "$free_ram_mb", "text"], ""),
        (["in", "$hypervisor_hostname", "b", "z"], "b"),
        (["=", "$stats.rack", "4"], "a"),
        (["=", "$cpu_info.arch", "x86_64"], "a"),
        (["not", ["=", "$num_instances", 1]], "a"),
        (["and", ["=", "$host", "a"], ["=", "$num_instances", 1]], ""),
        (["or", ["=", "$host", "a"], ["=", "$num_instances", 1]], "ab"),
    ],
)
def test_a_query_is_text_or_data(by_query, query, expected):
    forms = [query, json.dumps(query), [json.dumps(query)]]
    assert [passing(by_query, hinting(query=form)) for form in forms] == [expected] * 3


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("[1, ", "is not JSON"),
        ('{"a": 1}', "must be a list"),
        ('["~", 1]', "must open with one of"),
        ('["=", {}]', "no objects"),
        ('["or", ' * 40 + "1" + "]" * 40, "nested deeper"),
        ("[" * 5000, "nested deeper"),
        (json.dumps(["in", *range(2000)]), "1024 terms"),
        (["=", "x" * 40000, "y" * 40000], "65536 characters"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_a_bad_query_is_refused_by_name(by_query, query, words):
    with pytest.raises(InvalidRequest, match=f"scheduler_hints.query.*{words}"):
        by_query.rank(hinting(query=query))


@pytest.mark.parametrize(
    ("query", "words", "expected"),
    [
        ([">", "$free_ram", 1], "did you mean free_ram_mb", ""),
        (["=", "$__class__.__name__", "HostState"], "no host has", ""),
        (["and", ["not", ["=", 1, 1]]], "always counts as true", "ab"),
    ],
)
def test_a_doubtful_query_is_warned_of(by_query, query, words, expected):
    with pytest.warns(NumaschedWarning, match=words):
        assert passing(by_query, hinting(query=query)) == expected
