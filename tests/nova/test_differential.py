"""The same hosts and weights as real Nova, but for its known faults.

Run it with ``--hypothesis-show-statistics`` to see what was compared, and with
``HYPOTHESIS_PROFILE=thorough`` for many more cases.
"""

import importlib.util
import json
import sys
from importlib.metadata import entry_points

import pytest
from hypothesis import event, given, note

import numasched
from numasched.specs import guest_of
from numasched.testing import make_fleet, make_host, make_request
from tests import brute_force
from tests.nova.clouds import ALWAYS, FILTERS, WEIGHERS, clouds
from tests.nova.known_faults import ACCEPTS_WRONGLY, REFUSES_WRONGLY
from tests.shared import SHARED, needs_shared, require

pytestmark = [needs_shared, pytest.mark.filterwarnings("ignore")]

FIT_FILTERS = ("NUMATopologyFilter", "PciPassthroughFilter")


@pytest.fixture(scope="module")
def nova():
    require(importlib.util.find_spec("nova"), "Nova")
    if "nova_peer" not in sys.modules:
        spec = importlib.util.spec_from_file_location("nova_peer", SHARED / "peer" / "nova_peer.py")
        sys.modules["nova_peer"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["nova_peer"])
    return sys.modules["nova_peer"]


class Comparison:
    def __init__(self, nova, config, fleet):
        self.nova, self.config, self.fleet = nova, config, fleet
        self.scheduler, self.peer = numasched.Scheduler(fleet, config), nova.NovaPeer(fleet, config)

    def ours(self, request):
        try:
            return {ranked.host: ranked.weight for ranked in self.scheduler.rank(request)}
        except numasched.InvalidRequest:
            return None

    def theirs(self, request):
        try:
            return dict(self.peer.rank(request))
        except self.nova.Invalid:
            return None

    def check(self, request):
        """Return the names of the faults that explain where Nova differs."""
        ours, theirs = self.ours(request), self.theirs(request)
        assert (ours is None) == (theirs is None)
        if ours is None:
            return []
        disputed = sorted(ours.keys() ^ theirs.keys())
        faults = [self.fault_on(name, request, we_accept=name in ours) for name in disputed]
        if disputed:  # a weight depends on the rivals
            request = {**request, "ignore_hosts": [*request.get("ignore_hosts", ()), *disputed]}
            ours, theirs = self.ours(request), self.theirs(request)
        assert ours == pytest.approx(theirs, rel=0, abs=1e-6)
        return faults

    def fault_on(self, name, document, we_accept):
        host, request = self.scheduler.fleet.host(name), numasched.load_request(document)
        conf, verdict = self.scheduler.conf, self.scheduler.explain(request).describe(name)
        assert (brute_force.find(host, request, conf) is not None) == we_accept, verdict
        if we_accept:
            assert self.passes_all_but_the_fit(name, document), verdict
        elif request.force_hosts:
            return "a forced host must fit too"
        guest = guest_of(request, conf)
        faults = [
            fault
            for fault in (REFUSES_WRONGLY if we_accept else ACCEPTS_WRONGLY)
            if fault(host, guest, request)
        ]
        assert faults, verdict
        return faults[0].__name__

    def passes_all_but_the_fit(self, name, request):
        options = self.config.get("filter_scheduler", {})
        rest = [name for name in options.get("enabled_filters", ()) if name not in FIT_FILTERS]
        config = {**self.config, "filter_scheduler": {**options, "enabled_filters": rest}}
        return name in dict(self.nova.NovaPeer(self.fleet, config).rank(request))


@pytest.mark.parametrize("odd_hardware", [False, True], ids=["policies", "hardware"])
def test_we_give_novas_hosts_and_weights(nova, odd_hardware):
    @given(clouds(odd_hardware=odd_hardware))
    def compare(cloud):
        comparison = Comparison(nova, cloud.config, cloud.fleet)
        for request in cloud.requests:
            note(request)
            for fault in comparison.check(request):
                event("Nova differs", fault)
            event("hosts that fit", min(2, len(comparison.ours(request) or ())))

    compare()


def test_each_listed_fault_of_nova_is_recognised(nova):
    specs, image = {"hw:cpu_thread_policy": "prefer"}, {"hw_cpu_thread_policy": "require"}
    overridden = {
        "config": {},
        "fleet": numasched.dump(make_fleet(make_host(threads=1))),
        "cases": [
            {"request": numasched.dump(make_request(extra_specs=specs, image_properties=image, pinned=True))}
        ],
    }
    recognised = set()
    for scenario in [*json.loads((SHARED / "conformance" / "beyond-nova.json").read_text()), overridden]:
        comparison = Comparison(nova, scenario["config"], scenario["fleet"])
        recognised.update(fault for case in scenario["cases"] for fault in comparison.check(case["request"]))
    unseen = {fault.__name__ for fault in REFUSES_WRONGLY + ACCEPTS_WRONGLY} - recognised
    assert unseen == set()


def test_every_plugin_of_nova_is_compared(nova):
    from nova.scheduler import filters, weights

    assert {plugin.__name__ for plugin in filters.all_filters()} == {*ALWAYS, *FILTERS}
    assert {plugin.__name__ for plugin in filters.all_filters() if plugin.RUN_ON_REBUILD} == {
        point.name for point in entry_points(group="numasched.filters") if point.load().run_on_rebuild
    }
    # The peer's guests have no images, which that one reads.
    ours = {"ImagePropertiesWeigher", *(path.partition(".")[2] for path in WEIGHERS)}
    assert {plugin.__name__ for plugin in weights.all_weighers()} == ours
