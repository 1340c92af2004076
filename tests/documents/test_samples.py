"""The examples, and the shared fleets and requests."""

import json
import runpy

import pytest

from numasched.formats import dump, load_fleet, load_request
from tests.shared import ROOT, SHARED, needs_shared


@pytest.mark.filterwarnings("error::numasched.errors.NumaschedWarning")
def test_the_examples_load_without_a_warning():
    fleet = load_fleet(ROOT / "examples" / "fleet.yaml")
    assert [host.name for host in fleet.hosts] == ["nfv-1", "nfv-2", "gpu-1", "web-1"]
    assert load_request(ROOT / "examples" / "request.yaml").ports[0].physnet == "physnet1"


@needs_shared
@pytest.mark.filterwarnings("ignore::numasched.errors.NumaschedWarning")
@pytest.mark.parametrize("path", sorted(SHARED.glob("conformance/*.json")), ids=lambda path: path.stem)
def test_every_conformance_document_loads_and_survives_a_dump(path):
    for scenario in json.loads(path.read_text()):
        fleet = load_fleet(scenario["fleet"])
        assert load_fleet(dump(fleet)) == fleet
        for request in (load_request(case["request"]) for case in scenario["cases"] if "invalid" not in case):
            assert load_request(dump(request)) == request


@needs_shared
@pytest.mark.filterwarnings("error::numasched.errors.NumaschedWarning")
def test_the_benchmark_workloads_load_without_a_warning():
    workloads = runpy.run_path(str(SHARED / "peer" / "workloads.py"))
    fleet = load_fleet(workloads["fleet"](100, 1))
    assert len(fleet.hosts) == 100 and load_fleet(dump(fleet)) == fleet
    assert len(load_fleet(workloads["worst_case"]()[0]).hosts[0].cells) == 16
    assert all(load_request(request).flavor.name == name for name, request in workloads["requests"]().items())
