import json
import os

import pytest
import yaml

from numasched._io import size_in_words
from numasched.formats import load_fleet, load_request
from numasched.formats._documents import limits as documents
from numasched.model import _limits as model
from tests.documents.samples import cell, fleet, fleet_refusal, request, request_refusal
from tests.shared import ROOT


def nested(levels):
    data = 1
    for _ in range(levels):
        data = {"a": data}
    return data


def laughs(levels):
    lines = [f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, levels + 1)]
    return "\n".join(["x-0: &a0 ha", *lines, ""])


FLEETS = [
    (model.MAX_CPU_ID, lambda n: fleet(cells=[cell(cores=[[n]])])),
    (model.MAX_CPU_ID, lambda n: fleet(cells=[], cpu_shared_set=f"0-{n}")),
    (model.MAX_CPU_ID, lambda n: fleet(cells=[], cpu_shared_set=[n])),
    (model.MAX_CELL_ID, lambda n: fleet(cells=[cell(id=n)])),
    (model.MAX_CELLS, lambda n: fleet(cells=[cell(id=index, cores=[]) for index in range(n)])),
    (model.MAX_DEVICES, lambda n: fleet(devices=[{"address": f"d{index}"} for index in range(n)])),
    (model.MAX_AMOUNT, lambda n: fleet(disk_gb=n)),
    (int(model.MAX_RATIO), lambda n: fleet(ram_allocation_ratio=n)),
    (model.MAX_NAME_LENGTH, lambda n: fleet(name="a" * n)),
    (documents.MAX_TEXT_LENGTH, lambda n: fleet(metadata={"note": "a" * n})),
    (documents.MAX_FREE_FORM_NESTING, lambda n: fleet(metadata=nested(n))),
    (documents.MAX_FREE_FORM_VALUES, lambda n: fleet(metadata={"list": [0] * (n - 1)})),
]
REQUESTS = [
    (model.MAX_INSTANCES, lambda n: request(num_instances=n)),
    (model.MAX_INSTANCES, lambda n: request(instances=[f"vm{index}" for index in range(n)])),
    (model.MAX_GUEST_DEVICES, lambda n: request(ports=[{}] * n)),
    (model.MAX_GUEST_VCPUS, lambda n: {"flavor": {"vcpus": n, "memory_mb": 1}}),
]


@pytest.mark.parametrize(("limit", "document"), FLEETS)
def test_a_fleet_may_reach_a_limit_but_not_pass_it(limit, document):
    assert len(load_fleet(document(limit)).hosts) == 1
    assert f"limit of {limit}" in fleet_refusal(document(limit + 1))


@pytest.mark.parametrize(("limit", "document"), REQUESTS)
def test_a_request_may_reach_a_limit_but_not_pass_it(limit, document):
    assert load_request(document(limit)).flavor
    assert f"limit of {limit}" in request_refusal(document(limit + 1))


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        ({"cpu_dedicated_set": "0-99999999999"}, "above the limit"),
        ({"cpu_dedicated_set": range(10**12)}, "the limit"),
        ({"disk_gb": 10**5000}, "beyond the limit"),
        ({"name": "a\0b"}, "NUL"),
        ({"metadata": {"note": "\ud800"}}, "lone surrogate"),
        ({"metadata": {"\ud800": 1}}, "lone surrogate"),
        ({"metadata": {"x": float("nan")}}, "finite"),
        ({"metrics": {"x": float("inf")}}, "finite"),
        ({"metadata": {"x": object()}}, "must be text"),
    ],
)
def test_what_no_machine_or_database_could_hold_is_refused(facts, message):
    refusal = fleet_refusal(fleet(**facts))
    assert message in refusal and refusal.isprintable()


def test_a_file_past_its_limit_is_refused_unread(saved):
    path = saved("hosts: []\n")
    os.truncate(path, documents.MAX_FLEET_BYTES + 1)
    assert "limit of 1 GiB" in fleet_refusal(path)
    assert "limit of 16 MiB" in request_refusal(path)


@pytest.mark.parametrize(
    "text", ["[" * 100_000, "hosts: " + "[" * 100_000, "- " * 100_000, '{"a":' * 100_000]
)
def test_deep_nesting_is_refused(saved, text):
    assert "nested deeper than the limit of 64" in fleet_refusal(saved(text))


def test_yaml_may_nest_as_deep_as_the_limit_and_no_deeper(saved):
    def nested_lists(levels):
        return saved("x-deep: " + "[" * (levels - 1) + "]" * (levels - 1))

    assert load_fleet(nested_lists(documents.MAX_NESTING)).hosts == ()
    assert "limit of 64 levels" in fleet_refusal(nested_lists(documents.MAX_NESTING + 1))


def test_a_number_of_endless_digits_is_refused(saved):
    assert "digits" in fleet_refusal(saved('{"version": ' + "9" * 100_000 + "}"))
    assert "must be a number" in fleet_refusal(saved("version: " + "9" * 10_000))


def test_aliases_may_stand_for_much_but_not_for_a_billion(saved):
    assert load_fleet(saved(laughs(6) + "hosts: []")).hosts == ()
    assert "the aliases expand to more than" in fleet_refusal(saved(laughs(9) + "hosts: []"))


@pytest.mark.parametrize("key", ["metadata", "cells", "name", "traits", "cpu_shared_set", "host_ip"])
def test_aliases_that_the_caller_has_expanded_are_never_walked(key):
    bomb = yaml.safe_load(laughs(30))["x-30"]
    assert key in fleet_refusal(fleet(**{key: {"x": bomb} if key == "metadata" else bomb}))


def test_data_that_holds_itself_is_refused():
    loop = {}
    loop["self"] = loop
    assert "nested deeper" in fleet_refusal(fleet(metadata=loop))


def test_a_large_json_file_that_was_cut_short_is_refused_as_json(saved):
    assert "not valid JSON" in fleet_refusal(saved(json.dumps({"hosts": [{"name": "a"}] * 100_000})[:-1]))


def test_the_manual_states_every_limit():
    page = (ROOT / "doc" / "limits.rst").read_text()
    for module in (model, documents):
        for name, limit in vars(module).items():
            if name.startswith("MAX_"):
                assert (size_in_words(limit) if name.endswith("BYTES") else f"{int(limit):,}") in page, name
