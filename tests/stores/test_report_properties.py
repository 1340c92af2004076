"""Any hardware may be reported under any guests."""

import attrs
import pytest
from hypothesis import given, settings

from numasched import Scheduler, dump, hardware, load_fleet, open_store
from numasched.formats import host_text
from numasched.openstack import provider_trees
from numasched.operations import audit
from numasched.planning import drain, make_room
from numasched.testing import CONFIG, DEVICE_PROFILES, assert_valid_allocation
from numasched.testing.strategies import hosts, requests

pytestmark = pytest.mark.filterwarnings("ignore::numasched.NumaschedWarning")


def named(store):
    return {instance for finding in audit(store, conf=CONFIG).findings for instance in finding.instances}


@settings(max_examples=max(settings.default.max_examples // 2, 10))
@given(first=hosts(), second=hosts(), request=requests())
def test_a_host_may_turn_into_any_other_and_back(first, second, request):
    store = open_store("memory://")
    store.import_fleet({"hosts": [dump(first)], "device_profiles": dump(DEVICE_PROFILES)})
    before, named_before = store.host("host"), named(store)
    other = dump(second) | {"allocations": []}
    refused = store.preview_import({"hosts": [other]}).hosts
    affected = store.report("host", hardware=other)
    assert affected == [instance for host in refused for instance in host.affected]
    assert set(affected) <= named(store)
    assert store.report("host", hardware=other) == affected

    host = store.host("host")
    assert load_fleet(dump(store.export_fleet())).hosts == (host,)
    assert host_text(host) and provider_trees(store)
    if found := hardware.fit(host, attrs.evolve(request, instance="new"), CONFIG, DEVICE_PROFILES):
        assert_valid_allocation(host, request, found, CONFIG, DEVICE_PROFILES)
        assert hardware.claim(host, found).allocations[-1] == found

    store.report("spare", hardware=dump(first) | {"name": "spare", "allocations": []})
    scheduler = Scheduler(store, CONFIG)
    assert dump(drain(scheduler, "host", operation="evacuate"))
    assert dump(make_room(scheduler, request, max_moves=1, effort=0.05, solver=False))

    if store.report("host", hardware=before):
        # A claim that still held is on the second hardware now, and its cell may be renumbered going back.
        findings = [
            finding for finding in audit(store, conf=CONFIG).findings if "is now cell" in str(finding)
        ]
        assert findings and all(set(affected).isdisjoint(finding.instances) for finding in findings)
        return
    assert store.host("host").allocations == before.allocations
    assert named(store) == named_before
