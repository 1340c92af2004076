"""The fit beside an exhaustive search that shares no code with it."""

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numasched import Scheduler
from numasched.conf import load_config
from numasched.formats import dump
from numasched.hardware import claim, fit
from numasched.model import AllocatedCell, Allocation, CpuSet
from numasched.model._frozen import freeze
from numasched.testing import CONFIG, DEVICE_PROFILES, assert_valid_allocation
from numasched.testing.strategies import FEATURES, fleets, hosts, requests
from tests import brute_force

AREAS = {
    "totals": {"totals"},
    "cpus": {"cpus"},
    "cells": {"cells", "cpus"},
    "l3": {"l3", "cpus"},
    "pages": {"pages", "cells"},
    "networks": {"networks", "cells", "pci"},
    "pci": {"pci", "cells"},
    "profiles": {"profiles", "cells", "pci"},
    "functions": {"functions", "cells"},
    "locality": {"locality", "pci", "cells"},
    "accelerator locality": {"locality", "profiles", "functions", "pci", "cells"},
    "slices": {"slices", "cells"},
    "slice locality": {"slices", "locality", "functions", "pci", "cells"},
    "providers": {"providers", "cells"},
    "bandwidth": {"providers", "pci", "cells", "locality"},
    "everything": FEATURES,
}
CONF = load_config(CONFIG)
confs = st.sampled_from(
    [
        CONF,
        CONF.with_overrides({"compute": {"packing_host_numa_cells_allocation_strategy": True}}),
        CONF.with_overrides({"DEFAULT": {"cpu_allocation_ratio": 1.5, "ram_allocation_ratio": 1.25}}),
        CONF.with_overrides({"workarounds": {"disable_fallback_pcpu_query": True}}),
    ]
)


@st.composite
def cases(draw, features, of=None):
    host = draw(hosts(features=features) if of is None else of)
    return host, draw(requests(host, features=features))


def check(host, request, conf=CONF):
    """Assert that the fit is exact here, and return what it found."""
    found = fit(host, request, conf, DEVICE_PROFILES)
    expected = brute_force.find(host, request, conf, DEVICE_PROFILES)
    if not found:
        assert expected is None, f"refused ({found}) though this is valid: {dump(expected)}"
        return found
    assert_valid_allocation(host, request, found, conf, DEVICE_PROFILES)
    assert expected is not None, f"the search missed {dump(found)}"
    if changes := brute_force.changes(host, found):
        assert changes == brute_force.fewest_changes(host, request, conf, DEVICE_PROFILES), dump(found)
    return found


@pytest.mark.parametrize("area", AREAS)
@given(data=st.data(), conf=confs)
def test_the_fit_is_valid_misses_nothing_and_reconfigures_least(area, data, conf):
    check(*data.draw(cases(AREAS[area])), conf)


@pytest.mark.parametrize("area", ["l3", "pages", "slices", "accelerator locality", "bandwidth", "everything"])
@given(data=st.data())
def test_it_stays_exact_until_the_host_is_full(area, data):
    host, request = data.draw(cases(AREAS[area]))
    for number in range(8):
        found = check(host, attrs.evolve(request, instance=f"more{number}"))
        if not found:
            break
        host = claim(host, found)


@pytest.mark.parametrize(
    "area", ["l3", "profiles", "functions", "slices", "accelerator locality", "bandwidth", "everything"]
)
@settings(max_examples=settings().max_examples // 2)
@given(data=st.data(), conf=confs)
def test_the_scheduler_ranks_exactly_the_hosts_that_fit_with_the_fewest_changes_first(area, data, conf):
    fleet = data.draw(fleets(hosts(features=AREAS[area]), min_hosts=2, max_hosts=3))
    request = data.draw(requests(fleet.hosts[0], features=AREAS[area]))
    scheduler = Scheduler(fleet, conf)
    for _ in range(3):
        before = scheduler.fleet
        least = {h.name: brute_force.fewest_changes(h, request, conf, DEVICE_PROFILES) for h in before.hosts}
        ranked = scheduler.rank(request)
        assert {each.host: each.changes for each in ranked} == {
            k: n for k, n in least.items() if n is not None
        }
        assert [each.changes for each in ranked] == sorted(each.changes for each in ranked)
        verdicts = scheduler.explain(request).hosts
        assert all(bool(verdicts[name].reasons) == (least[name] is None) for name in least)
        if not ranked:
            break
        (selection,) = scheduler.schedule(request)
        host = before.host(selection.host)
        assert_valid_allocation(host, request, selection.allocation, conf, DEVICE_PROFILES)
        assert brute_force.changes(host, selection.allocation) == ranked[0].changes


DEVICES = {"pci", "profiles", "functions", "locality"}
# Without the feature "cells" the cells of a host are all alike, so that only devices tell them apart.
CROWDED = {
    "pins": ({"l3", "cpus"}, {"max_cells": 2, "max_cores": 7}, {"l3", "cpus"}),
    "nics and gpus": ({"pci", "locality"}, {"max_cells": 6, "max_cards": 7}, {"pci", "locality", "cells"}),
    "accelerators": (DEVICES - {"pci"}, {"max_cells": 5, "max_cards": 6}, DEVICES - {"pci"} | {"cells"}),
    "all devices": (
        DEVICES | {"networks"},
        {"max_cells": 5, "max_cards": 8},
        DEVICES | {"networks", "cells"},
    ),
}


@pytest.mark.parametrize("area", CROWDED)
@given(data=st.data())
def test_it_is_exact_along_the_edge_between_fitting_and_not(area, data):
    host_features, sizes, features = CROWDED[area]
    host = data.draw(hosts(features=host_features, max_guests=1, **sizes))
    request = data.draw(requests(host, features=features, max_devices=6))
    walk_the_edge(host, request, data.draw(st.lists(st.integers(0, 19), min_size=10, max_size=10)))


def walk_the_edge(host, request, choices):
    """After a fit, take away something that it used. After a refusal, ask for less."""
    for choice in choices:
        found = check(host, request)
        steps = [(h, request) for h in spoilt(host, found)] if found else [(host, r) for r in eased(request)]
        if not steps:
            return
        host, request = steps[choice % len(steps)]


def spoilt(host, found):
    """The host with another guest on one of these devices, or, if there are none, on one of these CPUs."""
    name = f"rival{len(host.allocations)}"
    rivals = [Allocation(name, devices=(entry,)) for entry in found.devices] or [
        Allocation(name, cells=(AllocatedCell(0, cell.host_cell, CpuSet([0]), pins=freeze({0: cpu})),))
        for cell in found.cells
        for cpu in cell.pins.values()
    ]
    return [attrs.evolve(host, allocations=(*host.allocations, rival)) for rival in rivals]


def eased(request):
    """The request without one of its ports, or of its demands on devices and locality."""
    ports, specs = request.ports, request.flavor.extra_specs
    optional = [key for key in specs if key.startswith(("accel:", "locality:", "pci_", "hw:pci_"))]
    fewer_ports = [attrs.evolve(request, ports=ports[:n] + ports[n + 1 :]) for n in range(len(ports))]
    return fewer_ports + [without_specs(request, {key}) for key in optional]


def without_specs(request, keys):
    specs = {key: value for key, value in request.flavor.extra_specs.items() if key not in keys}
    return attrs.evolve(request, flavor=attrs.evolve(request.flavor, extra_specs=freeze(specs)))


@st.composite
def shrunken(draw, of):
    """A host that has lost capacity under its guests."""
    host = draw(of)
    ratios = st.sampled_from([None, 1.0, 0.5, 0.25])
    cells = [
        attrs.evolve(cell, reserved_hugepages=cell.hugepages) if draw(st.booleans()) else cell
        for cell in host.cells
    ]
    devices = [
        attrs.evolve(
            d, regions=1, configured=d.configured[:1], functions=freeze(dict.fromkeys(d.functions, 1))
        )
        if d.functions and draw(st.booleans())
        else d
        for d in host.devices
    ]
    return attrs.evolve(
        host,
        cells=tuple(cells),
        devices=tuple(devices),
        cpu_allocation_ratio=draw(ratios),
        ram_allocation_ratio=draw(ratios),
    )


OVERFILLED = {"cpus", "cells", "pages", "functions"}


@given(cases(OVERFILLED, of=shrunken(hosts(features=OVERFILLED, max_guests=8))))
def test_an_overfull_pool_refuses_exactly_the_guests_that_need_it(case):
    check(*case)


def without_locality(host, request):
    cells = [attrs.evolve(cell, l3_groups=(), distances=freeze({})) for cell in host.cells]
    devices = [attrs.evolve(device, pcie_switch=None) for device in host.devices]
    keys = {key for key in request.flavor.extra_specs if key.startswith("locality:")}
    bare_host = attrs.evolve(host, cells=tuple(cells), devices=tuple(devices), link_groups=())
    return bare_host, without_specs(request, keys)


@given(cases({"l3", "locality", "pci", "profiles", "functions", "cells"}))
def test_locality_that_is_only_preferred_never_changes_the_verdict(case):
    host, _ = case
    bare_host, request = without_locality(*case)
    assert bool(check(host, request)) == bool(fit(bare_host, request, CONF, DEVICE_PROFILES))
