import dataclasses
import enum
import json
from collections.abc import Mapping
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

import attrs
import numpy as np
import pytest
import yaml

from numasched import model
from numasched.formats import dump, load_fleet
from numasched.formats._documents.dump import register, to_json, to_yaml
from numasched.model import AllocatedCell, Allocation, Code, CpuSet, Flavor, Host, Reason, Request, Role
from numasched.model._frozen import FrozenDict
from tests.documents.samples import DATA, EVERY_KEY


def parts_of(value):
    if attrs.has(type(value)):
        yield value
        value = tuple(getattr(value, field.name) for field in attrs.fields(type(value)) if field.init)
    if isinstance(value, tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from parts_of(item)


def test_the_sample_sets_every_field_of_the_model():
    parts = list(parts_of(load_fleet(EVERY_KEY)))
    for kind in (getattr(model, name) for name in model.__all__):
        if attrs.has(kind) and kind not in (model.Guest, model.GuestCell, Reason):
            for field in attrs.fields(kind):
                values = [getattr(part, field.name) for part in parts if type(part) is kind]
                assert not field.init or any(value != field.default for value in values), field.name


@pytest.mark.parametrize("write", [json.dumps, yaml.safe_dump, to_json, to_yaml])
def test_every_field_survives_a_dump(saved, write):
    loaded = load_fleet(EVERY_KEY)
    assert load_fleet(saved(write(dump(loaded)))) == loaded


def test_what_release_1_0_wrote_still_opens():
    expected = dump(load_fleet(EVERY_KEY))
    mover = expected["hosts"][0]["allocations"][0]
    del mover["request_id"], mover["request_digest"], mover["earlier_request_ids"]
    del mover["request"]["request_id"], mover["layout"], expected["hosts"][1]["allocations"][1]["layout"]
    del expected["hosts"][0]["absent_devices"], expected["hosts"][0]["devices"][1]["enabled"]
    del expected["hosts"][1]["allocations"][0]["former_hardware"]
    del expected["hosts"][1]["allocations"][1]["started_cpu"]
    del expected["hosts"][1]["cpu_mode"], expected["hosts"][1]["cpu_models"]
    del expected["hosts"][0]["devices"][-1], mover["devices"][-1]
    del expected["shared_providers"], expected["hosts"][0]["providers"], mover["providers"]
    del mover["request"]["boot_from_volume"]
    del mover["priority"], mover["preemptible"], mover["waits_for"]
    del mover["request"]["priority"], mover["request"]["preemptible"], mover["request"]["preempt"]
    del expected["hosts"][1]["allocations"][1]["preempted_by"]
    del mover["request"]["ports"][0]["trusted"], mover["request"]["ports"][1]["resource_request"]
    del expected["hosts"][0]["labels"], expected["hosts"][1]["allocations"][2], mover["attach_request_ids"]
    request = mover["request"]
    del request["in_place"], request["attached_devices"], request["metadata"], request["ports"][0]["segments"]
    del request["image"]["min_ram"], request["image"]["min_disk"], request["server_group"]["scopes"]
    assert load_fleet(DATA / "written-by-1.0.json") == load_fleet(expected)


def test_defaults_are_left_out():
    assert dump(load_fleet({"hosts": [{"name": "a", "up": True}]})) == {
        "version": 1,
        "hosts": [{"name": "a"}],
    }
    assert dump(Request(Flavor(1, 2))) == {"flavor": {"vcpus": 1, "memory_mb": 2}}
    assert dump(Allocation("vm")) == {"instance": "vm", "resources": {}}


def test_a_stated_zero_or_empty_set_is_not_a_default():
    host = Host("a", cpu_shared_set=CpuSet(), disk_gb=0, reserved_host_memory_mb=0)
    assert dump(host) == {"name": "a", "cpu_shared_set": "", "disk_gb": 0, "reserved_host_memory_mb": 0}


def test_a_held_cell_has_lists_of_numbers_and_pins_by_number():
    pinned = AllocatedCell(0, 1, CpuSet([0, 1]), 512, FrozenDict({0: 2, 1: 10}), CpuSet([3]), 2048)
    floating = AllocatedCell(1, 0, CpuSet([2]), 512)
    assert dump([pinned, floating]) == [
        {"guest_cell": 0, "host_cell": 1, "vcpus": [0, 1], "pins": {0: 2, 1: 10}, "reserved_cpus": [3]}
        | {"memory_mb": 512, "page_size_kb": 2048},
        {"guest_cell": 1, "host_cell": 0, "vcpus": [2], "reserved_cpus": [], "memory_mb": 512},
    ]


def test_a_dump_is_the_callers_to_change():
    loaded = load_fleet(EVERY_KEY)
    dump(loaded)["hosts"][0]["metadata"]["feeds"].clear()
    assert dump(loaded)["hosts"][0]["metadata"]["feeds"] == ["a", "b"]


def test_a_subclass_dumps_as_its_base():
    @attrs.frozen
    class Busy(Host):
        load: int = 3

    assert dump(Busy("a")) == {"name": "a"}


def test_any_other_result_gives_its_public_fields_as_plain_data():
    class Colour(enum.Enum):
        RED = 1

    class Pair(NamedTuple):
        left: object
        right: object = None

    @dataclasses.dataclass
    class Box:
        content: object

    @attrs.frozen
    class Result:
        parts: object
        _cache: object = object()

    noon = datetime(2026, 1, 31, 13, tzinfo=timezone(timedelta(hours=1)))
    parts = (
        Pair(Role.SOURCE),
        Box({3, 1}),
        noon,
        np.float32(0.5),
        np.arange(2),
        {Colour.RED: CpuSet([1, 2])},
    )
    expected = [{"left": "source", "right": None}, {"content": [1, 3]}, "2026-01-31T12:00:00Z", 0.5, [0, 1]]
    assert repr(dump(Result(parts))) == repr({"parts": [*expected, {1: "1-2"}]})


def test_a_reason_has_its_facts_and_its_sentence():
    reason = Reason(
        Code("hot", "too hot", "{found} is above {needed}"), needed=np.int64(35), found=float("inf")
    )
    facts = {"code": "hot", "needed": 35, "found": None, "subject": None, "cell": None}
    assert repr(dump(reason)) == repr({**facts, "message": "inf is above 35"})
    assert dump(Reason("odd", found=1j))["found"] == "1j"


def test_a_type_without_a_form_is_refused_until_it_registers_one():
    class Ticket:
        pass

    with pytest.raises(TypeError, match="Ticket"):
        dump(Ticket())
    register(Ticket, lambda ticket: "admit one")
    assert dump([Ticket()]) == ["admit one"]


@pytest.mark.parametrize(
    "word", ["y", "No", "null", "~", "", "1e3", "0o7", "08", "1:30", "2026-01-31", "<<", "="]
)
def test_text_that_some_yaml_reader_would_take_for_something_else_is_quoted(word):
    assert to_yaml({"key": word}) == f'key: "{word}"\n'


def test_what_is_short_stays_on_one_line():
    data = {"cells": [{"cores": [[0, 2], [1, 3]], "hugepages": {2048: 4}}]}
    assert to_yaml(data) == "cells:\n- cores: [[0, 2], [1, 3]]\n  hugepages: {2048: 4}\n"
    assert '      "cores": [[0, 2], [1, 3]],\n      "hugepages": {"2048": 4}\n' in to_json(data)


@pytest.mark.parametrize("write", [to_json, to_yaml])
def test_written_text_cannot_drive_a_terminal(write):
    assert write({"name": "\x1b[2J\x9b\r"}).strip().isprintable()
