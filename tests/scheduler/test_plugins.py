import dataclasses
import math

import numpy as np
import pytest
from oslo_config import cfg

from numasched import InvalidConfig, InvalidRequest, NumaschedWarning, PluginError, Reason, Scheduler
from numasched.filters import ArrayFilter, Check, Filter, KeyedFilter
from numasched.model import Code
from numasched.prefilters import Prefilter
from numasched.testing import make_fleet, make_request
from numasched.weighers import ArrayWeigher, FactWeigher, Weigher
from tests.scheduler.support import conf, held, names, small_fleet, small_host

HERE = __name__


class NotOnA(Filter):
    options = (cfg.StrOpt("shunned", default="a"),)

    def host_passes(self, host, request):
        return host.name != self.conf.numasched.shunned


def our_filters():
    return [NotOnA]


@pytest.mark.parametrize(
    ("config", "handed"),
    [
        (None, [NotOnA()]),
        (None, [NotOnA]),
        (None, NotOnA()),
        (None, [f"{HERE}.NotOnA"]),
        (conf(enabled_filters=[f"{HERE}.NotOnA"]), ()),
        (conf(enabled_filters=[f"{HERE}:NotOnA"]), ()),
        (conf(enabled_filters=["NotOnA"], available_filters=["not.installed.Other", f"{HERE}.NotOnA"]), ()),
        (conf(enabled_filters=["NotOnA"], available_filters=[f"{HERE}.our_filters"]), ()),
    ],
)
def test_a_filter_is_an_object_a_class_or_a_path(config, handed):
    assert names(Scheduler(small_fleet(), config, filters=handed).rank(make_request())) == ["b"]


def test_a_plugin_reads_its_own_option():
    scheduler = Scheduler(small_fleet(), {"numasched": {"shunned": "b"}}, filters=[NotOnA()])
    assert names(scheduler.rank(make_request())) == ["a"]


def test_a_second_scheduler_does_not_reconfigure_the_firsts_plugin():
    shared = NotOnA()
    first = Scheduler(small_fleet(), {"numasched": {"shunned": "b"}}, filters=[shared])
    second = Scheduler(small_fleet(), filters=[shared])
    assert [names(one.rank(make_request())) for one in (first, second)] == [["a"], ["b"]]


def test_a_misspelt_option_in_a_plugins_own_group_is_told(tmp_path):
    (tmp_path / "nova.conf").write_text("[own]\nshuned = b\nunrelated = 1\n")
    with pytest.warns(NumaschedWarning, match="did you mean shunned") as told:
        Scheduler(
            small_fleet(), tmp_path / "nova.conf", filters=[type("Own", (NotOnA,), {"option_group": "own"})]
        )
    assert len(told) == 1


def test_a_column_of_text_takes_longer_values_later():
    def last_owner(host):
        return host.allocations[-1].project_id if host.allocations else "-"

    class NoNeighbours(ArrayFilter):
        def checks(self, fleet, request, candidates):
            yield Check("neighbour", fleet.column(last_owner, dtype=str) != request.project_id)

    scheduler = Scheduler(small_fleet(), filters=[NoNeighbours()])
    scheduler.schedule(make_request(project_id="acme"))
    assert names(scheduler.rank(make_request(project_id="acme"))) == ["b"]


def test_a_frozen_dataclass_can_be_a_plugin():
    @dataclasses.dataclass(frozen=True)
    class Only(Filter):
        host: str

        def host_passes(self, host, request):
            return host.name == self.host

    assert names(Scheduler(small_fleet(), filters=[Only("b")]).rank(make_request())) == ["b"]


def test_two_names_of_one_filter_run_it_once():
    listed = ["AggregateExtraSpecs", "AggregateInstanceExtraSpecsFilter", "PCIPassthrough"]
    request = make_request(extra_specs={"aggregate_instance_extra_specs:ssd": "true"})
    explanation = Scheduler(small_fleet(), conf(enabled_filters=listed)).explain(request)
    assert explanation.stages["AggregateInstanceExtraSpecsFilter"] == 2
    twice = conf(weight_classes=["RAMWeigher", "nova.scheduler.weights.ram.RAMWeigher"])
    assert Scheduler(small_fleet(), twice).rank(make_request())[0].weight == 1.0


@pytest.mark.parametrize(
    "name", ["RetryFilter", "AvailabilityZoneFilter", "nova.scheduler.filters.ram_filter.RamFilter"]
)
def test_a_retired_filter_is_accepted_with_a_warning(name):
    with pytest.warns(NumaschedWarning, match="retired"):
        assert len(Scheduler(small_fleet(), conf(enabled_filters=[name])).rank(make_request())) == 2


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (conf(enabled_filters=["ComputeFiltre"]), "did you mean ComputeFilter.*known ones are .*JsonFilter"),
        (conf(weight_classes=["Nothing"]), r"weight_classes = 'Nothing'.*RAMWeigher"),
        (conf(enabled_filters=["no.such.Filter"]), r"no\.such\.Filter.*ModuleNotFoundError"),
        (conf(enabled_filters=[f"{HERE}.Missing"]), "Missing.*AttributeError"),
        (conf(enabled_filters=["collections.Counter"]), "Counter is not a filter"),
        (conf(enabled_filters=["numasched.filters.Filter"]), "Filter cannot be made.*abstract"),
        (conf(weight_classes=[f"{HERE}.NotOnA"]), "NotOnA is not a weigher"),
        ({"numasched": {"enabled_prefilters": ["Nothing"]}}, "CpuPolicyToPcpu"),
    ],
)
def test_a_plugin_that_cannot_be_loaded_is_named(config, words):
    with pytest.raises(InvalidConfig, match=words):
        Scheduler(small_fleet(), config)


def explode(*arguments):
    raise KeyError("sensor")


def plugin(base, **methods):
    working = {"host_passes": lambda *_: True, "key": lambda *_: 0, "weigh": lambda *_: 1.0}
    return type(
        "Faulty",
        (base,),
        {**{name: working[name] for name in base.__abstractmethods__ & working.keys()}, **methods},
    )


FAULTY = {
    "filters": [
        plugin(Filter, host_passes=explode),
        plugin(Filter, applies=explode),
        plugin(Filter, host_passes=lambda *_: Reason(Code("slip", "over {limit}"))),
        plugin(Filter, configure=explode),
        plugin(KeyedFilter, key=explode),
        plugin(KeyedFilter, key=lambda *_: []),
        plugin(KeyedFilter, host_passes=explode),
        plugin(ArrayFilter, checks=explode),
    ],
    "weighers": [
        plugin(Weigher, weigh=explode),
        plugin(Weigher, multiplier=explode),
        plugin(Weigher, weigh=lambda *_: math.nan),
        plugin(Weigher, weigh=lambda *_: None),
        plugin(Weigher, weigh=lambda *_: "heavy"),
        plugin(FactWeigher, fact=explode),
        plugin(FactWeigher, fact=lambda *_: math.inf),
        plugin(ArrayWeigher, weigh_all=lambda *_: np.zeros(7)),
    ],
    "prefilters": [
        plugin(Prefilter, rewrite=explode),
        plugin(Prefilter, rewrite=lambda *_: None),
        plugin(Prefilter, rewrite=explode, cacheable=True),
    ],
}


@pytest.mark.parametrize(("kind", "faulty"), [(kind, one) for kind, ones in FAULTY.items() for one in ones])
def test_a_faulty_plugin_is_named_and_never_taken_for_a_refusal(kind, faulty):
    with pytest.raises(PluginError, match="plugin Faulty "):
        Scheduler(small_fleet(), **{kind: [faulty]}).schedule(make_request())


def test_a_filter_that_fails_in_a_batch_names_the_host_and_leaves_nothing_claimed():
    fails_late = plugin(Filter, host_passes=lambda self, host, request: not host.allocations or explode())
    scheduler = Scheduler(small_fleet(), filters=[fails_late])
    with pytest.raises(PluginError, match="KeyError on host a") as raised:
        scheduler.schedule(make_request(num_instances=2))
    assert isinstance(raised.value.__cause__, KeyError)
    assert held(scheduler) == {}


@pytest.mark.parametrize("base", [Filter, KeyedFilter])
@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (False, "refused"),
        (None, "refused"),
        (np.False_, "refused"),
        ("too-hot", "too-hot"),
        (Reason("x"), "x"),
    ],
)
def test_every_way_to_say_no_refuses_with_a_code(base, answer, code):
    scheduler = Scheduler(small_fleet("a"), filters=[plugin(base, host_passes=lambda *_: answer)])
    assert not scheduler.rank(make_request())
    assert [reason.code for reason in scheduler.explain(make_request()).hosts["a"].reasons] == [code]


def test_a_per_host_filter_sees_only_the_hosts_that_fit():
    asked = []
    spy = plugin(Filter, host_passes=lambda self, host, request: asked.append(host.name) or np.True_)
    fleet = make_fleet([small_host("a"), small_host("b", enabled=False), small_host("c", cores=2)])
    assert names(Scheduler(fleet, filters=[spy]).rank(make_request(4, pinned=True))) == asked == ["a"]


def test_a_prefilter_rewrites_each_request_but_the_stored_one_is_the_callers():
    class PinGold(Prefilter):
        def rewrite(self, request):
            if request.project_id == "banned":
                raise InvalidRequest("may not boot", key="project_id", value=request.project_id)
            return request.with_extra_specs({"hw:cpu_policy": "dedicated"}) if request.project_id else request

    scheduler = Scheduler(small_fleet(), prefilters=[PinGold()])
    gold, plain = (
        scheduler.schedule(make_request(**keys))[0].allocation for keys in ({"project_id": "gold"}, {})
    )
    assert ("PCPU" in gold.resources, "PCPU" in plain.resources) == (True, False)
    assert gold.request.flavor.extra_specs == {}
    with pytest.raises(InvalidRequest, match="may not boot"):
        scheduler.rank(make_request(project_id="banned"))


@pytest.mark.parametrize("cacheable", [True, False])
def test_a_keyed_filter_recovers_once_no_host_has_the_value_that_it_fails_on(cacheable):
    tiers = plugin(
        KeyedFilter,
        cacheable=cacheable,
        key=lambda self, host: host.metadata["tier"],
        host_passes=lambda self, host, request: int(self.key(host)) > 1,
    )
    hosts = [small_host(name, metadata={"tier": tier}) for name, tier in zip("abc", "x12", strict=True)]
    scheduler = Scheduler(make_fleet(hosts), filters=[tiers])
    with pytest.raises(PluginError):
        scheduler.rank(make_request())
    scheduler.store.update_host(small_host("a", metadata={"tier": "3"}))
    assert names(scheduler.rank(make_request())) == ["a", "c"]
    scheduler.store.update_host(small_host("c", metadata={"tier": "1"}))
    assert scheduler.explain(make_request()).stages["Faulty"] == 2
