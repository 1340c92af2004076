"""The parsers of single values, which a damaged document reaches too seldom."""

import json
import warnings

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from numasched.conf import load_config
from numasched.conf._aliases import _CHOICES, _FIELDS
from numasched.errors import InvalidConfig, InvalidRequest
from numasched.formats import load_flavor
from numasched.model import CpuSet
from numasched.specs._match import _ON_NUMBERS, _ON_TEXT, matches

words = st.sampled_from(["", "1", "nan", "-inf", "1e999", "10de", "yes", "²", "9" * 5000]) | st.text(
    max_size=3
)


@given(st.text("0123456789,-^ \t²", max_size=12))
def test_a_cpu_set_is_refused_or_prints_as_one_that_is_equal(text):
    try:
        cpus = CpuSet.parse(text)
    except ValueError as cause:
        assert "CPU id" in str(cause) or "backwards" in str(cause)
    else:
        assert CpuSet.parse(str(cpus)) == cpus


@given(words, st.lists(st.sampled_from([*_ON_NUMBERS, *_ON_TEXT, "<or>", "<all-in>"]) | words, max_size=4))
def test_any_requirement_matches_or_does_not(value, requirement):
    assert matches(value, " ".join(requirement)) in (True, False)


alias_values = words | st.sampled_from([value for choices in _CHOICES.values() for value in choices])
aliases = st.dictionaries(st.sampled_from(_FIELDS), alias_values | st.none() | st.lists(words), max_size=2)


@given(st.lists(aliases.map(lambda fields: json.dumps({"name": "gpu", **fields})), min_size=1, max_size=2))
def test_any_aliases_load_or_are_refused_by_name(entries):
    try:
        conf = load_config({"pci": {"alias": entries}})
    except InvalidConfig as error:
        assert error.key == "[pci] alias"
    else:
        assert len(conf.pci.alias) == len(entries)


references = st.lists(
    st.sampled_from(["$a", "${b}", "$host", "$pci.a", "$$", "\\$", "${", "}", "x"]), max_size=3
)


@given(st.fixed_dictionaries(dict.fromkeys(["a", "b", "host"], references.map("".join))))
def test_any_references_between_options_end_or_are_refused_by_name(tmp_path_factory, options):
    path = tmp_path_factory.getbasetemp() / "references.conf"
    path.write_text("".join(f"{name} = {value}\n" for name, value in options.items()))
    try:
        with warnings.catch_warnings(action="ignore"):
            host = load_config(path).DEFAULT.host
    except InvalidConfig as error:
        assert error.key == "[DEFAULT] host"
    else:
        assert "$" in options["host"] or (host or "") == options["host"]


@given(st.lists(st.sampled_from(["a", "b", "='", "', ", "'", "=", ","]), max_size=8).map("".join))
def test_an_old_clients_properties_are_refused_or_print_as_they_came(text):
    try:
        specs = load_flavor({"vcpus": 1, "ram": 1, "properties": text}).extra_specs
    except InvalidRequest as error:
        assert "properties" in error.key
    else:
        assert ", ".join(f"{key}='{value}'" for key, value in specs.items()) == text


def test_a_cpu_set_takes_numpys_integers_at_any_height():
    ids = np.array([0, 63, 64, 200])
    cpus = CpuSet(ids)
    assert str(cpus) == "0,63-64,200"
    assert [cpu in cpus for cpu in (*ids, np.int64(65), np.int64(-1))] == [True] * 4 + [False] * 2
    assert CpuSet.parse("60-70") & set(ids) == CpuSet([63, 64])
