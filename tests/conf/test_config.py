import json
import pickle
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st
from oslo_config import cfg, types

from numasched.conf import list_opts, load_config
from numasched.conf._config import aliases_of
from numasched.errors import InvalidConfig, NumaschedWarning

pytestmark = pytest.mark.filterwarnings("error")

GPU = {"name": "gpu", "vendor_id": "10DE", "product_id": "20b5"}
PAGES = {"node": "0", "size": "2MB", "count": "64"}


def test_the_defaults_are_built_once_and_a_config_is_returned_as_is():
    conf = load_config()
    assert load_config() is conf
    assert load_config(conf) is conf
    assert conf.files == ()
    assert conf.numasched.search_limit == 200_000
    assert "NUMATopologyFilter" in conf.filter_scheduler.enabled_filters


@pytest.mark.parametrize(
    ("group", "option", "values", "meant"),
    [
        (
            "filter_scheduler",
            "enabled_filters",
            ["A, B,", "A,,B", ["A", "B"], ("A", "B"), {"B", "A"}],
            ("A", "B"),
        ),
        ("filter_scheduler", "enabled_filters", ["", []], ()),
        ("filter_scheduler", "available_filters", ["a.B", ["a.B"]], ("a.B",)),
        ("filter_scheduler", "available_filters", [[]], ()),
        ("filter_scheduler", "ram_weight_multiplier", ["-2", -2, -2.0], -2.0),
        ("filter_scheduler", "pci_in_placement", ["yes", "True", True, 1], True),
        ("scheduler", "max_attempts", ["", None], 3),
        ("DEFAULT", "cpu_allocation_ratio", ["", None, 0.0], None),
        (
            "DEFAULT",
            "reserved_huge_pages",
            ["node:0,size:2MB,count:64", [PAGES], {**PAGES, "node": 0}],
            (PAGES,),
        ),
        ("compute", "cpu_shared_set", ["", None], None),
        ("compute", "cpu_shared_set", ["3", 3], "3"),
        ("pci", "alias", [GPU, [GPU], json.dumps(GPU), [json.dumps(GPU)]], (json.dumps(GPU),)),
    ],
)
def test_a_mapping_takes_python_values_and_strings_alike(group, option, values, meant):
    for value in values:
        found = getattr(getattr(load_config({group: {option: value}}), group), option)
        assert (found, type(found)) == (meant, type(meant))


@pytest.mark.parametrize(
    ("group", "option", "value", "cause"),
    [
        ("scheduler", "max_attempts", 0, "at least 1"),
        ("scheduler", "max_attempts", True, "whole number"),
        ("scheduler", "max_attempts", 1.5, "whole number"),
        ("scheduler", "max_attempts", [1], "whole number"),
        ("filter_scheduler", "ram_weight_multiplier", "nan", "finite"),
        ("filter_scheduler", "pci_weight_multiplier", -1, "at least 0"),
        ("filter_scheduler", "pci_in_placement", "maybe", "true or false"),
        ("filter_scheduler", "isolated_hosts", "a," * 20_001, "limit"),
        ("DEFAULT", "cpu_allocation_ratio", 10_001, "at most"),
        ("DEFAULT", "initial_cpu_allocation_ratio", 0, "above zero"),
        ("DEFAULT", "reserved_huge_pages", "node:0,size:2MB", "a count"),
        ("DEFAULT", "vcpu_pin_set", "3-1", "backwards"),
        ("compute", "cpu_dedicated_set", "0-99999999999", "limit"),
        ("compute", "cpu_shared_set", "0..3", "not a CPU id"),
        ("metrics", "weight_setting", "cpu.percent", "name=number"),
        ("numasched", "preset", "packed", "did you mean pack"),
        ("pci", "device_spec", "{address: 1}", "not JSON"),
        ("pci", "device_spec", "[1]", "JSON object"),
        ("pci", "alias", json.dumps([GPU]), "one JSON object"),
        ("pci", "alias", '{"name": "a", "name": "b"}', "name twice"),
        ("pci", "alias", "[" * 100_000, "nested"),
        ("pci", "alias", {**GPU, "name": " "}, "needs a name"),
        ("pci", "alias", {**GPU, "dev_type": "type-PF"}, "did you mean device_type"),
        ("pci", "alias", {**GPU, "device_type": "vdpa"}, "device_type must be"),
        ("pci", "alias", {**GPU, "vendor_id": 8086}, "double quotes"),
        ("pci", "alias", {**GPU, "vendor_id": "0x10de"}, "four hex"),
        ("pci", "alias", {**GPU, "live_migratable": "perhaps"}, "yes or no"),
        ("pci", "alias", {"name": "gpu", "resource_class": "GPU"}, "needs vendor_id"),
        ("pci", "alias", [GPU, {**GPU, "numa_policy": "required"}], "same numa_policy"),
        ("pci", "alias", [GPU, {**GPU, "device_type": "type-PF"}], "same device_type"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_value_is_refused_at_load(group, option, value, cause):
    with pytest.raises(InvalidConfig, match=cause) as caught:
        load_config({group: {option: value}})
    assert caught.value.key == f"[{group}] {option}"


@pytest.mark.parametrize(
    "source", [5, b"nova.conf", [{}], {"max_attempts": 3}, {1: {}}, {"pci": {1: 2}}, "a\0"]
)
def test_what_is_no_source_is_refused(source):
    with pytest.raises(InvalidConfig):
        load_config(source)


def test_entries_of_one_name_are_alternatives_except_under_pci_in_placement():
    conf = load_config({"pci": {"alias": [GPU, GPU, {**GPU, "product_id": "1DB4"}]}})
    assert [entry.product_id for entry in aliases_of(conf)["gpu"]] == ["20b5", "1db4"]
    with pytest.raises(InvalidConfig, match="second entry"):
        conf.with_overrides({"filter_scheduler": {"pci_in_placement": True}})


def test_a_preset_supplies_only_what_the_source_does_not_set():
    conf = load_config({"numasched": {"preset": "pack"}, "filter_scheduler": {"cpu_weight_multiplier": 1.0}})
    weights = conf.filter_scheduler
    assert (weights.ram_weight_multiplier, weights.cpu_weight_multiplier) == (-1.0, 1.0)
    assert conf.compute.packing_host_numa_cells_allocation_strategy is False
    assert conf.is_set("filter_scheduler", "cpu_weight_multiplier")
    assert not conf.is_set("filter_scheduler", "ram_weight_multiplier")
    assert (
        conf.with_overrides({"numasched": {"preset": "spread"}}).filter_scheduler.ram_weight_multiplier == 1
    )


def test_an_override_replaces_a_value_in_a_copy():
    conf = load_config({"pci": {"alias": GPU}, "scheduler": {"max_attempts": 5}})
    changed = conf.with_overrides({"pci": {"alias": {**GPU, "name": "other"}}})
    assert (list(aliases_of(conf)), list(aliases_of(changed))) == (["gpu"], ["other"])
    assert changed.scheduler.max_attempts == 5


def test_a_config_is_read_only_and_does_not_follow_its_mapping():
    source = {"heat": {"hosts": ["a"]}}
    conf = load_config(source)
    source["heat"]["hosts"].append("b")
    assert conf.with_options("heat", [cfg.ListOpt("hosts")]).heat.hosts == ("a",)
    for target in (conf, conf.scheduler):
        with pytest.raises(AttributeError, match="read-only"):
            target.max_attempts = 1
    assert len({conf, conf, load_config(source)}) == 2


def test_a_config_survives_pickling_and_prints_no_secret():
    source = {"pci": {"alias": GPU}, "database": {"connection": "hunter2"}, "heat": {"limit": "3"}}
    conf = pickle.loads(pickle.dumps(load_config({**source, "DEFAULT": {"reserved_huge_pages": PAGES}})))
    assert aliases_of(conf)["gpu"][0].vendor_id == "10de"
    assert conf.with_options("heat", [cfg.IntOpt("limit")]).heat.limit == 3
    assert "hunter2" not in repr(conf) + repr(conf.database)


def test_a_plugins_options_come_from_the_same_source(write):
    conf = load_config(write("[neutron_physnet_Fast]\nnuma_nodes = 0, 1\n[heat]\nold = 30\nbad = x"))
    nodes = cfg.ListOpt("numa_nodes", item_type=types.Integer())
    heat = [cfg.IntOpt("limit", deprecated_name="old"), cfg.StrOpt("unit", default="C")]
    wider = conf.with_options("neutron_physnet_Fast", [nodes]).with_options("heat", heat)
    assert (wider.neutron_physnet_Fast.numa_nodes, wider.heat.limit, wider.heat.unit) == ((0, 1), 30, "C")
    assert wider.with_options("heat", heat) is wider
    assert wider.with_overrides({"heat": {"limit": 5}}).heat.limit == 5
    assert not hasattr(conf, "heat")


@pytest.mark.parametrize(
    ("group", "opt", "cause"),
    [
        ("heat", cfg.IntOpt("bad"), r"\[heat\] bad = 'x'"),
        ("heat", cfg.IntOpt("absent", required=True), "must be set"),
        ("scheduler", cfg.StrOpt("max_attempts"), "declared twice"),
        ("files", cfg.StrOpt("any"), "cannot be used"),
    ],
)
def test_a_plugins_options_are_validated(group, opt, cause):
    with pytest.raises(InvalidConfig, match=cause):
        load_config({"heat": {"bad": "x"}}).with_options(group, [opt])


@pytest.mark.parametrize(
    ("source", "hint"),
    [
        ({"scheduler": {"max_atempts": 1}}, "did you mean max_attempts"),
        ({"filter_schedular": {"enabled_filters": []}}, r"under \[filter_scheduler\]"),
        ({"filter_scheduler": {"rm_weight_multiplier": 1}}, "did you mean ram_weight_multiplier"),
        ({"numasched": {"colour": "red"}}, "no plugin declares it"),
    ],
)
def test_an_option_that_nothing_reads_is_told_once(source, hint):
    with pytest.warns(NumaschedWarning, match=hint) as told:
        load_config(source).warn_unread()
    assert len(told) == 1


@pytest.mark.filterwarnings("error")
def test_the_options_for_reaching_placement_are_not_told():
    load_config({"placement": {"auth_type": "password", "region_name": "one"}}).warn_unread()


def test_an_option_that_a_plugin_declares_later_is_not_told():
    conf = load_config({"filter_scheduler": {"gpu_weight_multiplier": 2}})
    conf = conf.with_options("filter_scheduler", [cfg.FloatOpt("gpu_weight_multiplier")])
    conf.warn_unread()
    assert conf.filter_scheduler.gpu_weight_multiplier == 2.0


PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6) | st.binary(max_size=2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from([*GPU, *PAGES, 1]), inner),
    max_leaves=4,
)


@given(st.sampled_from([(group, opt.dest) for group, opts in list_opts() for opt in opts]), PLAIN)
def test_any_python_value_loads_or_is_refused_by_name(key, value):
    with warnings.catch_warnings(action="ignore", category=NumaschedWarning):
        try:
            assert load_config({key[0]: {key[1]: value}}).files == ()
        except InvalidConfig as error:
            assert error.key == f"[{key[0]}] {key[1]}"
