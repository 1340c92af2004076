"""The checks find a planted fault of each kind, and leave sound plugins alone."""

import itertools
import math
import random
import threading
from typing import ClassVar

import numpy as np
import pytest
from oslo_config import cfg

from numasched import InvalidRequest, NumaschedWarning, Reason, load_config
from numasched.filters import ArrayFilter, Check, Filter, KeyedFilter
from numasched.model import Code
from numasched.prefilters import Prefilter
from numasched.testing import (
    check_filter,
    check_prefilter,
    check_weigher,
    make_fleet,
    make_host,
    make_request,
)
from numasched.weighers import ArrayWeigher, FactWeigher, Weigher
from tests.kit.racks import OnePerRackFilter, Unscoped

pytestmark = pytest.mark.filterwarnings("error::numasched.errors.NumaschedWarning")

NO = Reason("no")
TURNS = itertools.count()


class InletTemperatureFilter(Filter):
    limit_c = 35

    def host_passes(self, host, request):
        inlet_c = host.metrics.get("inlet.celsius")
        if inlet_c is None or inlet_c <= self.limit_c:
            return True
        return Reason("inlet-too-hot", needed=self.limit_c, found=inlet_c)


@pytest.mark.parametrize("metrics", [{"inlet.celsius": 35}, {}], ids=["at the limit", "no sensor"])
def test_a_host_not_known_to_be_hot_passes(metrics):
    assert InletTemperatureFilter().host_passes(make_host(metrics=metrics), make_request()) is True


def test_a_hot_host_is_refused_with_its_reading():
    verdict = InletTemperatureFilter().host_passes(make_host(metrics={"inlet.celsius": 36}), make_request())
    assert verdict == Reason("inlet-too-hot", needed=35, found=36)


def test_it_keeps_the_plugin_contract():
    check_filter(InletTemperatureFilter())


def plugin(base, **members):
    """A plugin whose methods are these functions, which take no ``self``."""
    body = {name: staticmethod(value) if callable(value) else value for name, value in members.items()}
    return type("Planted", (base,), body)()


def judge(host_passes, **members):
    return plugin(KeyedFilter if "key" in members else Filter, host_passes=host_passes, **members)


def masks(mask, **members):
    return plugin(ArrayFilter, checks=lambda *arguments: [Check("no", mask(*arguments[:2]))], **members)


def failure(check, planted, **keys):
    with pytest.raises(AssertionError) as caught:
        check(planted, **keys)
    return str(caught.value)


def free_ram(host):
    return host.free_ram_mb


def inlet(host):
    return host.metrics.get("inlet", 0)


@pytest.mark.parametrize(
    ("host_passes", "example"),
    [
        (lambda host, _: host.metrics.get("inlet", 0) != 3571, "metrics={'inlet': 3571}"),
        (lambda host, _: host.metadata.get("tier") != "tin", "metadata={'tier': 'tin'}"),
        (lambda host, _: int(host.metadata.get("rack", 0)) < 700, "metadata={'rack': "),
        (lambda host, _: "tin" not in host.aggregate_metadata.get("tier", ()), "{'tier': 'tin'}"),
        (
            lambda host, _: all(aggregate.metadata.get("tier") != "tin" for aggregate in host.aggregates),
            "'tin'",
        ),
        (lambda host, _: not any(key.startswith("ban:") for key in host.metadata), "{'ban:a': "),
        (
            lambda host, _: not any(allocation.metadata.get("loud") for allocation in host.allocations),
            "{'loud': ",
        ),
        (lambda host, _: all(device.tags.get("firmware") != "old" for device in host.devices), "'old'"),
        (lambda host, _: "CUSTOM_OLD" not in host.traits, "traits=['CUSTOM_OLD']"),
        (lambda host, _: host.cpu_info.get("vendor") != "AMD", "cpu_info={'vendor': 'AMD'}"),
        (lambda host, _: "a" not in host.metadata or "b" not in host.metrics, "metrics={'b': "),
        (lambda host, asked: host.name != asked.scheduler_hints.get("avoid"), "hints={'avoid': "),
        (lambda _, asked: asked.flavor.extra_specs.get("my:tier") != "tin", "{'my:tier': 'tin'}"),
        (lambda _, asked: asked.image.properties.get("licence") != "eval", "{'licence': 'eval'}"),
        (lambda _, asked: asked.project_id != "banned", "project_id='banned'"),
        (
            lambda host, asked: host.metadata.get("rack", ...) != asked.scheduler_hints.get("rack"),
            "scheduler_hints={'rack': ",
        ),
    ],
)
def test_a_refusal_without_a_reason_is_found_whatever_it_depends_on(host_passes, example):
    text = failure(check_filter, judge(host_passes))
    assert "a Reason for a refusal" in text
    assert example in text


def test_the_example_is_the_smallest():
    assert failure(check_filter, judge(lambda host, asked: host.up or not asked.guest.cells)) in [
        "Planted breaks its contract: it must give True, or a Reason for a refusal.\n"
        "  host_passes gave False for host host\n"
        "  make_host(up=False)\n"
        f"  make_request({keys})"
        for keys in ("pinned=True", "cells=2", "page_size='2MB'")
    ]


def test_the_example_is_code_that_shows_the_fault():
    planted = judge(lambda host, asked: not (host.aggregate_metadata.get("old") and asked.project_id))
    host, request = (eval(line) for line in failure(check_filter, planted).splitlines()[2:])
    assert planted.host_passes(host, request) is False


class Hottest(Filter):
    hottest = -math.inf

    def host_passes(self, host, request):
        self.hottest = max(self.hottest, inlet(host))
        return inlet(host) == self.hottest or NO


class Remembers(Filter):
    def __init__(self):
        self.verdicts = {}

    def host_passes(self, host, request):
        return self.verdicts.setdefault(host.name, host.free_ram_mb > 1024 or NO)


class First(Filter):
    seen: ClassVar[set] = set()

    def host_passes(self, host, request):
        self.seen.add(host.name)
        return sorted(self.seen).index(host.name) < 1 or NO


class Largest(Filter):
    largest = 0

    def host_passes(self, host, request):
        Largest.largest = max(Largest.largest, host.memory_mb)
        return host.memory_mb == Largest.largest or NO


VERDICTS = {}


def forgets(host, request):
    if "stale" in host.metadata:
        del host.metadata["stale"]
    return True


def overwrites_the_candidates(fleet, request, candidates):
    candidates &= fleet.column(inlet) < 30
    return candidates


def is_cool(fleet, request):
    return fleet.column(inlet) < 30


def has_memory(host, request):
    return host.free_ram_mb > 0 or NO


def has_no_pins(host, request):
    return not any(guest.cells for guest in host.allocations) or NO


def is_coolest_half(fleet, request):
    return fleet.column(inlet) <= fleet.column(inlet).mean()


def is_emptiest(fleet, fixed=False):
    return fleet.column(free_ram, fixed=fixed) == fleet.column(free_ram, fixed=fixed).max()


def first_candidate(fleet, request, candidates):
    return [Check("no", np.arange(len(fleet)) == candidates.argmax())]


def sometimes_in_company(fleet, request):
    return np.full(len(fleet), len(fleet) == 1 or next(TURNS) % 2 == 0)


FAULTY_FILTERS = {
    "forgot to return": (judge(lambda host, _: host.up or None), "gave None"),
    "text as a refusal": (judge(lambda host, _: host.up or "down"), "gave 'down'"),
    "bad wording": (judge(lambda *_: Reason(Code("no", "{watts}"))), "may use only"),
    "absent metric": (judge(lambda host, _: host.metrics["inlet"] < 9 or NO), "must not raise KeyError"),
    "absent beside a hint": (
        judge(lambda host, asked: "rack" not in asked.scheduler_hints or bool(host.metadata["rack"]) or NO),
        "must not raise KeyError",
    ),
    "full host": (judge(lambda host, _: 1 / host.free_ram_mb < 1), "once it is full"),
    "deletes a key": (judge(forgets), "must not mutate"),
    "sets a field": (judge(lambda host, _: setattr(host, "up", True)), "must not mutate"),
    "forces a field": (judge(lambda host, _: not object.__setattr__(host, "up", True)), "changed the up"),
    "forces the request": (
        judge(lambda _, asked: not object.__setattr__(asked, "project_id", "p")),
        "changed the project_id of the request",
    ),
    "random": (judge(lambda *_: random.random() < 0.9 or NO), "deterministic"),
    "random when hot": (
        judge(lambda host, _: inlet(host) < 30 or next(TURNS) % 2 == 0 or NO),
        "deterministic",
    ),
    "remembers others": (Hottest(), "must not depend on the other hosts"),
    "remembers in its class": (First(), "must not depend on the other hosts"),
    "rebinds in its class": (Largest(), "must not depend on the other hosts"),
    "remembers in its module": (
        judge(lambda host, _: VERDICTS.setdefault(host.name, host.free_ram_mb > 0 or NO)),
        "or on earlier calls",
    ),
    "remembers by name": (Remembers(), "or on earlier calls"),
    "skips too much": (judge(lambda host, _: host.up or NO, applies=lambda _: False), "does not apply"),
    "short key": (
        judge(lambda host, _: inlet(host) < 30 or NO, key=lambda host: host.up),
        "its key must hold",
    ),
    "key without usage": (
        judge(lambda host, _: host.num_instances < 50 or NO, key=lambda host: host.name),
        "its key must hold",
    ),
    "unhashable key": (judge(lambda *_: True, key=lambda host: [host.up]), "hashable"),
    "cached usage": (
        judge(lambda host, _: host.free_ram_mb > 0 or NO, key=free_ram, cacheable=True),
        "being cacheable",
    ),
    "cached hint": (
        judge(lambda _, asked: "x" not in asked.scheduler_hints or NO, key=inlet, cacheable=True),
        "being cacheable",
    ),
    "cached picks": (judge(lambda _, asked: not asked.picks or NO, key=inlet, cacheable=True), "cacheable"),
    "not local": (
        masks(lambda fleet, asked: fleet.by_name(asked.picks) >= len(asked.picks), local=True),
        "being local",
    ),
    "relative": (
        masks(is_coolest_half, local=True),
        "must not depend on the other hosts",
    ),
    "relative and cached": (masks(is_coolest_half, cacheable=True), "being cacheable"),
    "local racks": (type("Planted", (OnePerRackFilter,), {"local": True})(), "being local"),
    "not local, one host at a time": (
        judge(lambda host, asked: len(asked.picks) == (host.name in asked.picks) or NO, local=True),
        "being local",
    ),
    "relative to the candidates": (plugin(ArrayFilter, checks=first_candidate), "are candidates"),
    "random across hosts": (masks(sometimes_in_company), "deterministic"),
    "stale across hosts": (masks(lambda fleet, _: is_emptiest(fleet, fixed=True)), "declared fixed"),
    "racks without a scope": (Unscoped(), "must name a scope"),
    "load without a scope": (masks(lambda fleet, _: is_emptiest(fleet), scopes=lambda _: ()), "name a scope"),
    "members without a scope": (
        judge(lambda _, asked: not asked.group_hosts or NO, scopes=lambda _: ()),
        "must name a scope",
    ),
    "reads some usage": (judge(has_memory, local=True, reads_usage="none"), "reads_usage = 'none'"),
    "reads cells": (judge(has_no_pins, local=True, reads_usage="counts"), "reads_usage = 'counts'"),
    "reads the name": (
        judge(lambda _, asked: asked.instance != "moving" or NO, local=True, reads_usage="all"),
        "the instance's name",
    ),
    "unknown usage": (judge(has_memory, local=True, reads_usage="some"), "it is 'some'"),
    "no scopes returned": (masks(is_cool, scopes=lambda _: None), "scopes gave None"),
    "group as a scope": (masks(is_cool, scopes=lambda asked: [asked.server_group]), "non-empty strings"),
    "empty scope": (masks(is_cool, scopes=lambda _: [""]), "non-empty strings"),
    "changing scope": (masks(is_cool, scopes=lambda _: [str(next(TURNS))]), "the same each time"),
    "scope of an absent group": (
        masks(is_cool, applies=lambda asked: asked.server_group, scopes=lambda r: [r.server_group.name]),
        "scopes raised AttributeError",
    ),
    "not fixed": (masks(lambda fleet, _: fleet.column(free_ram, fixed=True) > 0), "declared fixed"),
    "narrow differs": (
        masks(is_cool, narrow=lambda fleet, _, candidates: candidates & (fleet.column(inlet) <= 30)),
        "must agree",
    ),
    "narrow widens": (masks(is_cool, narrow=lambda fleet, asked, _: is_cool(fleet, asked)), "no candidate"),
    "narrow overwrites": (masks(is_cool, narrow=overwrites_the_candidates), "changed the candidates"),
    "host_passes differs": (
        masks(is_cool, host_passes=lambda host, _: inlet(host) <= 30 or NO),
        "must agree",
    ),
    "numbers as a mask": (masks(lambda fleet, _: np.ones(len(fleet))), "one bool for each host"),
    "writes a column": (masks(lambda fleet, _: fleet.column(inlet).fill(0)), "must not mutate"),
}


@pytest.mark.parametrize("name", FAULTY_FILTERS)
def test_a_faulty_filter_is_found(name):
    planted, words = FAULTY_FILTERS[name]
    text = failure(check_filter, planted)
    assert words in text
    if name != "random":  # chance decides how far that shrinks
        assert text.count("make_host") <= 2 and text.count("make_request") == 1


@pytest.mark.parametrize(
    "sound",
    [
        OnePerRackFilter(),
        masks(is_coolest_half),
        masks(is_coolest_half, scopes=lambda _: ()),
        masks(lambda fleet, _: is_emptiest(fleet)),
        masks(lambda fleet, _: is_emptiest(fleet), scopes=lambda _: "memory"),
        masks(lambda fleet, _: is_emptiest(fleet), scopes=lambda _: iter(["memory"])),
    ],
    ids=["racks", "inventory", "inventory, no scope", "guests", "scope as text", "scopes as an iterator"],
)
def test_an_array_filter_may_look_across_hosts(sound):
    check_filter(sound)


@pytest.mark.parametrize(("host_passes", "level"), [(has_memory, "counts"), (has_no_pins, "all")])
def test_a_filter_may_read_the_usage_that_it_declares(host_passes, level):
    check_filter(judge(host_passes, local=True, reads_usage=level))


def test_what_a_plugin_keeps_outside_itself_is_put_back():
    failure(check_filter, First())
    failure(check_filter, Largest())
    assert (First.seen, Largest.largest) == (set(), 0)


def weigher(weigh, **members):
    return plugin(Weigher, weigh=weigh, **members)


def array_weigher(values, **members):
    return plugin(ArrayWeigher, weigh_all=lambda fleet, _: values(fleet), **members)


FAULTY_WEIGHERS = {
    "none": (weigher(lambda host, _: host.metrics.get("inlet")), "finite number"),
    "infinite": (weigher(lambda host, _: math.inf if "old" in host.metadata else 0), "finite number"),
    "divides": (weigher(lambda host, _: 1 / host.metrics.get("inlet", 1)), "raise ZeroDivisionError"),
    "random": (weigher(lambda *_: random.random()), "deterministic"),
    "mutates": (weigher(lambda host, _: host.metrics.setdefault("inlet", 0)), "must not mutate"),
    "upside down": (weigher(lambda *_: 0, minval=1, maxval=0), "minval"),
    "multiplier": (weigher(lambda *_: 0, multiplier=inlet), "only a host's aggregates"),
    "not fixed": (plugin(FactWeigher, fact=free_ram, fixed=True), "declared fixed"),
    "fact differs": (plugin(FactWeigher, fact=inlet, weigh=lambda *_: 0), "must agree"),
    "relative": (array_weigher(lambda fleet: fleet.column(inlet) - fleet.column(inlet).min()), "other hosts"),
    "stale column": (array_weigher(lambda fleet: fleet.column(free_ram, fixed=True)), "declared fixed"),
    "weigh differs": (array_weigher(lambda fleet: fleet.column(inlet), weigh=lambda *_: 0), "must agree"),
    "one number": (array_weigher(lambda fleet: np.zeros(1)), "one number for each host"),
}


@pytest.mark.parametrize("name", FAULTY_WEIGHERS)
def test_a_faulty_weigher_is_found(name):
    planted, words = FAULTY_WEIGHERS[name]
    assert words in failure(check_weigher, planted)


def for_projects(request):
    return request.with_traits(["CUSTOM_A"]) if request.project_id else request


FAULTY_PREFILTERS = {
    "forgot to return": ({"rewrite": lambda asked: None if "x" in asked.scheduler_hints else asked}, "None"),
    "mutates": ({"rewrite": lambda asked: asked.flavor.extra_specs.update(a="b")}, "must not mutate"),
    "random": ({"rewrite": lambda asked: asked.in_aggregates([str(random.random())])}, "deterministic"),
    "reads the name": (
        {"rewrite": lambda asked: asked.in_aggregates([str(asked.instance)]), "reads_usage": "none"},
        "the instance's name",
    ),
    "cached project": ({"rewrite": for_projects, "cacheable": True}, "being cacheable"),
    "cached flavor": (
        {"rewrite": lambda asked: asked.with_extra_specs({"a": "b"}), "cacheable": True},
        "flavor",
    ),
}


@pytest.mark.parametrize("name", FAULTY_PREFILTERS)
def test_a_faulty_prefilter_is_found(name):
    members, words = FAULTY_PREFILTERS[name]
    assert words in failure(check_prefilter, plugin(Prefilter, **members))


class Racks(ArrayFilter):
    """It expects numbers in both places, and holds something that cannot be copied."""

    options = (cfg.IntOpt("rack_spread", default=2),)
    local = True

    def __init__(self):
        self.lock = threading.Lock()

    def applies(self, request):
        return "rack" in request.scheduler_hints

    def checks(self, fleet, request, candidates):
        if not isinstance(rack := request.scheduler_hints["rack"], int):
            raise InvalidRequest("must be a number", key="scheduler_hints.rack", value=rack)
        yield Check("far", abs(fleet.column(self.rack, fixed=True) - rack) <= self.conf.numasched.rack_spread)

    def rack(self, host):
        return int(host.metadata.get("rack", 0))


def test_sound_plugins_pass_although_made_up_values_may_not_suit_them():
    check_filter(Racks)
    check_weigher(weigher(lambda host, _: float(min(host.aggregate_metadata.get("price", ["0"])))))
    check_prefilter(plugin(Prefilter, rewrite=for_projects))


def deep(host, request):
    return host.metadata.get("power", {}).get("feeds", 2) > 1


def test_a_check_that_proves_little_says_so():
    with pytest.warns(NumaschedWarning, match="refused no host"):
        check_filter(judge(deep))
    with pytest.warns(NumaschedWarning, match="same weight"):
        check_weigher(weigher(lambda *_: 1))
    with pytest.warns(NumaschedWarning, match="not enabled"):
        check_prefilter(plugin(Prefilter, rewrite=for_projects, is_enabled=lambda: False))


@pytest.mark.parametrize("gather", [list, make_fleet])
@pytest.mark.parametrize("machine", [{}, {"cores": 2}, {"legacy": True}, {"vcpus": 4}])
def test_ones_own_hosts_are_used_and_shrunk(gather, machine):
    odd = make_host("b", metadata={"power": {"feeds": 1, "watts": 9}}, disk_gb=9, **machine)
    text = failure(check_filter, judge(deep), hosts=gather([make_host("a"), odd]), requests=[make_request(8)])
    assert text.endswith("make_host(metadata={'power': {'feeds': 1}})\n  make_request()")


def test_an_error_on_ones_own_data_is_never_excused():
    hosts, requests = [make_host(metadata={"rack": "top"})], [make_request(scheduler_hints={"rack": 1})]
    assert "must not raise ValueError" in failure(check_filter, Racks(), hosts=hosts, requests=requests)


def test_a_copy_is_configured_and_otherwise_its_own_configuration_holds():
    hosts = [make_host("a", metadata={"rack": 1}), make_host("b", metadata={"rack": 5})]
    case = {"hosts": hosts, "requests": make_request(scheduler_hints={"rack": 1})}
    racks, wide = Racks(), {"numasched": {"rack_spread": 9}}
    with pytest.warns(NumaschedWarning, match="refused no host"):
        check_filter(racks, conf=wide, **case)
    check_filter(racks, **case)
    racks.configure(load_config(wide))
    with pytest.warns(NumaschedWarning, match="refused no host"):
        check_filter(racks, **case)


@pytest.mark.parametrize(
    ("planted", "keys", "words"),
    [
        (weigher(inlet), {}, "is not a Filter"),
        (Racks, {"hosts": []}, "empty"),
        (Racks, {"requests": []}, "empty"),
    ],
)
def test_nothing_to_check_is_a_failure(planted, keys, words):
    assert words in failure(check_filter, planted, **keys)
