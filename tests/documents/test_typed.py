"""A model object gets the result, the warnings and the error that the same data gets as a document."""

import copy
import pickle
import tempfile
import warnings
from pathlib import Path
from uuid import UUID

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numasched import Scheduler, hardware, open_store
from numasched.errors import InvalidFleet, InvalidInput, InvalidRequest, NoValidHost, NumaschedWarning
from numasched.formats import (
    domain_xml,
    dump,
    fleet_html,
    host_text,
    load_flavor,
    load_fleet,
    load_image,
    load_request,
)
from numasched.model import (
    Aggregate,
    AllocatedCell,
    AllocatedDevice,
    AllocatedProvider,
    Allocation,
    Cell,
    Device,
    DeviceProfile,
    Flavor,
    Fleet,
    FormerHardware,
    GroupScope,
    GuestCpu,
    GuestDevice,
    GuestLayout,
    Host,
    Image,
    NestedProvider,
    Port,
    Reconfiguration,
    Request,
    Reservation,
    ServerGroup,
    SharedProvider,
)
from numasched.operations import Agent, audit, upgrade_status
from numasched.planning import capacity
from numasched.testing import make_fleet, make_host, make_request
from tests.documents.samples import EVERY_KEY

PARTS = {
    Fleet: {
        "hosts": Host,
        "aggregates": Aggregate,
        "device_profiles": DeviceProfile,
        "shared_providers": SharedProvider,
    },
    Host: {
        "cells": Cell,
        "devices": Device,
        "absent_devices": Device,
        "allocations": Allocation,
        "providers": NestedProvider,
    },
    FormerHardware: {"cells": Cell, "devices": Device, "providers": NestedProvider},
    Allocation: {
        "cells": AllocatedCell,
        "devices": AllocatedDevice,
        "providers": AllocatedProvider,
        "reconfigurations": Reconfiguration,
        "request": Request,
        "former_hardware": FormerHardware,
        "layout": GuestLayout,
        "started_cpu": GuestCpu,
        "reservation": Reservation,
    },
    Reservation: {"request": Request},
    ServerGroup: {"scopes": GroupScope},
    GuestLayout: {"devices": GuestDevice},
    Request: {"flavor": Flavor, "image": Image, "ports": Port, "server_group": ServerGroup},
}
fewer_examples = settings(max_examples=max(settings.default.max_examples // 3, 10))
ID = UUID(int=7)
FLEET = {key: value for key, value in dump(load_fleet(EVERY_KEY)).items() if key != "version"}
REQUEST = {
    "instance": "vm",
    "num_instances": 1,
    "operation": "boot",
    "flavor": {"vcpus": 2, "memory_mb": 512, "root_gb": 1, "extra_specs": {"hw:cpu_policy": "dedicated"}},
    "image": {"id": "base", "properties": {"hw_numa_nodes": "1"}},
    "ports": [{"id": "lan", "tunneled": False, "numa_affinity_policy": "socket"}],
    "project_id": "video",
    "server_group": {"name": "pair", "policy": "anti-affinity", "max_server_per_host": 1},
    "scheduler_hints": {"different_host": ["other"]},
    "ignore_hosts": ["host1"],
}
ODD_VALUES = [
    *(None, True, False, -5, 0, 1, 3, 2.0, 2.5, 2**70, float("inf"), ID),
    *("", "4", "x", "a,b", "0-3", "a\0", "RESIZE", "41:00.1", "x" * 300),
    *([], [1, 1], ["b", ""], [[0], [-1]], {}, {"hw:cpu_polcy": 1}, {"group": [True]}, {2048: 1}),
]


def typed(model, data):
    """The model object that is built from exactly these lists, dicts and strings."""
    if isinstance(data, list):
        return [typed(model, item) for item in data]
    fields = attrs.fields_dict(model)
    required = {name for name, field in fields.items() if field.default is attrs.NOTHING}
    if not isinstance(data, dict) or not required <= data.keys() <= fields.keys():
        return data
    parts = PARTS.get(model, {})
    nested = {key for key in parts if key.endswith("s") == isinstance(data.get(key), list)}
    return model(**{key: typed(parts[key], item) if key in nested else item for key, item in data.items()})


def paths_in(data):
    entries = data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ()
    for key, value in entries:
        yield (key,)
        yield from ((key, *rest) for rest in paths_in(value))


def changed(document, path, value):
    part = document = copy.deepcopy(document)
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    return document


def variants(document):
    """The document with one value replaced, which may or may not break it."""
    return st.builds(
        changed, st.just(document), st.sampled_from(list(paths_in(document))), st.sampled_from(ODD_VALUES)
    )


def outcome(door, value):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", NumaschedWarning)
        try:
            result = door(value)
        except (InvalidInput, NoValidHost) as error:
            result = type(error), getattr(error, "key", None), str(error)
    return result, [str(warning.message) for warning in caught]


def in_sqlite(use):
    def door(value):
        with tempfile.TemporaryDirectory() as folder, open_store(f"sqlite:///{Path(folder) / 'db'}") as store:
            return use(store, value)

    return door


def imported(store, fleet):
    store.import_fleet(fleet)
    return [host.name for host in store.export_fleet().hosts]


def scheduled(scheduler, request):
    held = [selection.allocation for selection in scheduler.schedule(request)]
    return [attrs.evolve(allocation, instance="", claimed_at=None) for allocation in held]


def scheduled_in(store, request):
    store.import_fleet(make_fleet())
    return scheduled(Scheduler(store, seed=0), request)


def claimed_locally(request):
    store = Scheduler(make_fleet()).store
    return bool(Agent(store, "host0").claim(request))


def fitted(request):
    request = request if isinstance(request, Request) else load_request(request)
    found = hardware.fit(make_host(), request)
    return found and attrs.evolve(found, instance="")


FLEET_DOORS = {
    "load_fleet": lambda fleet: repr(dump(load_fleet(fleet))),
    "Scheduler": lambda fleet: Scheduler(fleet).fleet,
    "upgrade_status": upgrade_status,
    "audit": lambda fleet: audit(fleet).findings,
}
REQUEST_DOORS = {
    "load_request": lambda request: repr(load_request(request)),
    "rank": lambda request: [ranked.host for ranked in Scheduler(make_fleet()).rank(request)],
    "schedule": lambda request: scheduled(Scheduler(make_fleet(), seed=0), request),
    "SQLite": in_sqlite(scheduled_in),
    "Agent": claimed_locally,
    "capacity": lambda request: dump(capacity(Scheduler(make_fleet(1)), request)),
    "fit": fitted,
}


@pytest.mark.parametrize("door", FLEET_DOORS.values(), ids=FLEET_DOORS)
@fewer_examples
@given(document=variants(FLEET))
def test_a_fleet_fares_as_its_document(door, document):
    assert outcome(door, typed(Fleet, document)) == outcome(door, document)


@pytest.mark.parametrize("door", REQUEST_DOORS.values(), ids=REQUEST_DOORS)
@fewer_examples
@given(document=variants(REQUEST))
def test_a_request_fares_as_its_document(door, document):
    assert outcome(door, typed(Request, document)) == outcome(door, document)


def test_plain_values_are_kept_as_the_loader_gives_them():
    built, loaded = typed(Request, REQUEST), load_request(REQUEST)
    assert (built, hash(built), repr(built)) == (loaded, hash(loaded), repr(loaded))
    hosts = changed(FLEET, ("hosts", 0, "allocations", 0, "claimed_at"), None)["hosts"]
    built, loaded = typed(Host, hosts[0]), load_fleet({"hosts": hosts}).hosts[0]
    assert (built, hash(built)) == (loaded, hash(loaded))


def test_later_changes_to_the_arguments_do_not_reach_an_object():
    cores, pages, notes = [[0, 1]], {2048: 8}, {"racks": ["a"]}
    host = Host("a", cells=[Cell(0, cores, 1024, hugepages=pages)], metadata=notes)
    before = pickle.loads(pickle.dumps(host))
    cores[0].append(2)
    pages.clear()
    notes["racks"].append("b")
    assert host == before


def test_a_host_built_from_lists_and_dicts_takes_a_guest():
    cell = Cell(0, [[0, 2], [1, 3]], 4096, hugepages={2048: 1024})
    host = Host("a", cells=[cell], cpu_dedicated_set={0, 1, 2, 3})
    specs = {"hw:cpu_policy": "dedicated", "hw:mem_page_size": 2048}
    request = Request(Flavor(2, 1024, extra_specs=specs), instance=ID)
    allocation = hardware.fit(host, request)
    assert (allocation.instance, allocation.cells[0].page_size_kb) == (str(ID), 2048)
    assert hardware.release(hardware.claim(host, allocation), ID) == host
    assert Scheduler(Fleet([host])).schedule(request)[0].allocation.cells == allocation.cells


@pytest.mark.parametrize(
    "door",
    [
        lambda host: hardware.fit(host, make_request()),
        lambda host: hardware.claim(host, Allocation("vm")),
        lambda host: hardware.release(host, "vm"),
        lambda host: domain_xml(Allocation("vm"), host),
        lambda host: fleet_html(Fleet([host])),
        host_text,
        make_fleet,
    ],
)
def test_every_call_for_one_host_checks_it(door):
    with pytest.raises(InvalidFleet) as caught:
        door(Host("a", cells=[Cell(0, [[0]], -1)]))
    assert (caught.value.key, caught.value.value) == ("hosts[a].cells[id=0].memory_mb", -1)


@pytest.mark.parametrize(
    ("load", "value", "key"),
    [
        (load_flavor, Flavor(1, 1, root_gb=-5), "root_gb"),
        (load_image, Image(id=""), "id"),
        (load_request, Request(Flavor(1, 1), project_id=""), "project_id"),
        (load_request, Request(Flavor(1, 1), instances=[]), "instances"),
        (load_request, attrs.evolve(make_request(), instance=""), "instance"),
    ],
)
def test_a_bad_object_is_refused_every_time(load, value, key):
    for _ in range(2):
        with pytest.raises(InvalidRequest) as caught:
            load(value)
        assert caught.value.key == key


def test_a_sound_object_is_returned_as_it_is_and_warns_once():
    request = Request(Flavor(1, 1, extra_specs={"hw:cpu_polcy": "shared"}))
    with pytest.warns(NumaschedWarning) as caught:
        assert load_request(load_request(request)) is request
    assert len(caught) == 1


def test_a_sound_request_under_another_name_has_that_name_checked():
    sound = load_request(Request(Flavor(1, 1), instance="a"))
    assert load_request(attrs.evolve(sound, instance=ID)).instance == str(ID)
    with pytest.raises(InvalidRequest, match=r"instance = '': must not be empty"):
        load_request(attrs.evolve(sound, instance=""))
    with pytest.raises(InvalidRequest, match="num_instances"):
        load_request(attrs.evolve(sound, instance="b", num_instances=True))
