"""The filter for Nova's scheduler, beside the two stock filters that it replaces."""

import copy
import json
import logging
from collections import Counter

import pytest
from hypothesis import given

import numasched
from numasched.specs import guest_of
from numasched.testing import make_fleet, make_gpus, make_host, make_nic, make_request
from numasched.testing.strategies import hosts, requests
from numasched.testing.strategies._dice import rolled
from tests import brute_force
from tests.nova.clouds import ALIASES, HARDWARE
from tests.nova.known_faults import ACCEPTS_WRONGLY, REFUSES_WRONGLY, vcpu_query_admits_a_new_host
from tests.nova.test_differential import nova  # noqa: F401
from tests.shared import SHARED, needs_shared

pytestmark = [needs_shared, pytest.mark.filterwarnings("ignore")]

CONFIG = {"pci": {"alias": ALIASES}}


class Bench:
    """Nova's own host states for a fleet, and the filters to put them to."""

    def __init__(self, peers, caplog):
        from nova.scheduler.filters.numa_topology_filter import NUMATopologyFilter
        from nova.scheduler.filters.pci_passthrough_filter import PciPassthroughFilter

        from numasched.openstack.nova import NumaschedFilter

        self.peers, self.caplog = peers, caplog
        self.stock, self.ours = [PciPassthroughFilter(), NUMATopologyFilter()], [NumaschedFilter()]

    def load(self, fleet, config=CONFIG):
        self.fleet, self.conf = numasched.load_fleet(fleet), numasched.load_config(config)
        self.peer = self.peers.NovaPeer(numasched.dump(self.fleet), config)
        return self

    def spec(self, request):
        return self.peer.request_spec(request if isinstance(request, dict) else numasched.dump(request))

    def passed(self, filters, spec, names=None, candidates=({"mappings": {"": ["root"]}},)):
        """For each host that passes, its limits and the candidates that are left."""
        states = [copy.copy(self.peer.hosts[name].state) for name in names or self.peer.hosts]
        for state in states:
            state.limits, state.allocation_candidates = {}, list(candidates)
        for plugin in filters:
            states = list(plugin.filter_all(states, spec))
        return {
            state.host: (
                {key: str(limit) for key, limit in state.limits.items()},
                state.allocation_candidates,
            )
            for state in states
        }

    def compare(self, name, document):
        """Check one host that Placement would offer, and say what came of it."""
        spec, before = self.spec(document), self.peer.hosts[name].state
        if not any(query.admits(self.peer.hosts[name]) for query in self.peer.queries(spec)):
            return "Placement refuses"
        pools, asked = (
            copy.deepcopy(before.pci_stats.pools),
            spec.numa_topology and spec.numa_topology._to_json(),
        )
        self.caplog.clear()
        ours = self.passed(self.ours, spec, [name])
        assert (before.pci_stats.pools, spec.numa_topology and spec.numa_topology._to_json()) == (
            pools,
            asked,
        )
        assert "Cannot check" not in self.caplog.text
        stock = self.passed(self.stock, spec, [name])
        if ours:
            assert ours == stock
            return "both pass"
        assert "0 of 1 hosts fit. 1: " in self.caplog.text
        host, request = self.fleet.host(name), numasched.load_request(document)
        case = host, guest_of(request, self.conf), request
        if stock:
            assert brute_force.find(host, request, self.conf) is None
            assert any(fault(*case) for fault in ACCEPTS_WRONGLY)
            return "Nova's answer is invalid"
        if "Nova's own" not in self.caplog.text:
            assert brute_force.find(host, request, self.conf) is None
            return "ours refuses first"
        assert any(fault(*case) for fault in [*REFUSES_WRONGLY, vcpu_query_admits_a_new_host])
        return "only Nova's fit refuses"


@pytest.fixture
def bench(nova, caplog):  # noqa: F811
    silenced = logging.root.manager.disable  # by the peer
    logging.disable(logging.NOTSET)
    with caplog.at_level(logging.INFO, "numasched"):
        yield Bench(nova, caplog)
    logging.disable(silenced)


def _host_with_requests(dice):
    features = dice.narrowed(to=4).features
    host = dice.draw(hosts(features=features))
    return host, [numasched.dump(dice.draw(requests(host, features=features))) for _ in range(5)]


def test_it_passes_what_the_stock_filters_pass_unless_their_answer_is_invalid(bench):
    outcomes = Counter()

    @given(rolled(HARDWARE, _host_with_requests))
    def compare(drawn):
        host, asked = drawn
        bench.load(make_fleet(host))
        for request in asked:
            outcomes[bench.compare(host.name, request)] += 1

    compare()
    print(outcomes)
    assert min(outcomes["both pass"], outcomes["ours refuses first"]) > outcomes.total() / 10


def test_where_nova_is_known_to_be_wrong_it_only_ever_refuses_more(bench):
    outcomes = set()
    for scenario in json.loads((SHARED / "conformance" / "beyond-nova.json").read_text()):
        bench.load(scenario["fleet"], scenario["config"])
        outcomes.update(
            bench.compare(host, case["request"]) for case in scenario["cases"] for host in bench.peer.hosts
        )
    assert {"Nova's answer is invalid", "only Nova's fit refuses", "both pass"} <= outcomes


def test_only_the_candidates_whose_device_is_near_enough_are_left(bench):
    host = make_host(
        devices=[make_gpus(cell=0), make_gpus(cell=1)], cpu_dedicated_set="8-15", cpu_shared_set="0"
    )
    bench.load(make_fleet(host))
    for pool in bench.peer.hosts["host"].state.pci_stats.pools:
        pool["rp_uuid"] = f"gpu-on-{pool['numa_node']}"
    specs = {"pci_passthrough:alias": "gpu:1", "hw:pci_numa_affinity_policy": "required"}
    spec = bench.spec(make_request(pinned=True, extra_specs=specs))
    group = f"{spec.pci_requests.requests[0].request_id}-0"
    offered = [
        {"mappings": {"": ["root"], group: [f"gpu-on-{cell}"]}, "allocations": cpus}
        for cell in (0, 1)
        for cpus in ("PCPU", "VCPU")
    ]
    ours = bench.passed(bench.ours, spec, candidates=offered)
    assert ours["host"][1] == offered[2:]
    assert ours == bench.passed(bench.stock, spec, candidates=offered)


def test_any_tag_of_a_request_counts(bench):
    trusted = make_host("trusted", devices=[make_nic(tags={"trusted": "true"})])
    spec = bench.load(make_fleet(trusted, make_host("plain", devices=[make_nic()]))).spec(
        make_request(sriov="physnet0")
    )
    request = spec.pci_requests.requests[0]
    request.spec = [{**request.spec[0], "trusted": "True"}]
    with bench.caplog.at_level(logging.DEBUG, "numasched"):
        assert list(bench.passed(bench.ours, spec)) == ["trusted"]
    assert "Refused plain: 0 free devices for SR-IOV ports on physnet0, 1 needed" in bench.caplog.text


def test_a_refusal_is_tallied_with_its_nearest_miss_and_a_success_is_quiet(bench):
    bench.load(make_fleet(make_host("a", cores=4), make_host("b", cores=8), make_host("c", vcpus=64)))
    assert bench.passed(bench.ours, bench.spec(make_request(8, pinned=True))).keys() == {"b"}
    assert not bench.caplog.records
    spec = bench.spec(make_request(14, pinned=True))
    assert not bench.passed(bench.ours, spec)
    [line] = bench.caplog.messages
    assert line.startswith(
        f"[instance: {spec.instance_uuid}] 0 of 3 hosts fit. "
        "2: no cell has 14 free dedicated CPUs (nearest: b, cell 0 has 12 free dedicated CPUs, 14 needed);"
    )


def test_a_rebuild_is_not_judged(bench):
    spec = bench.load(make_fleet(1)).spec(make_request(14, pinned=True))
    spec.scheduler_hints = {"_nova_check_type": ["rebuild"]}
    assert bench.passed(bench.ours, spec) == bench.passed(bench.stock, spec) != {}


def test_a_host_state_that_we_cannot_read_is_left_to_nova(bench):
    spec = bench.load(make_fleet(make_host(devices=[make_nic()]))).spec(
        make_request(extra_specs={"pci_passthrough:alias": "vf:1"})
    )
    for pool in bench.peer.hosts["host"].state.pci_stats.pools:
        pool["dev_type"] = "a-type-of-the-future"
    assert bench.passed(bench.ours, spec) == bench.passed(bench.stock, spec) != {}
    assert "Cannot check host host" in bench.caplog.text


def test_nova_loads_the_filter_by_its_promised_path():
    from nova.scheduler.filters import BaseHostFilter, HostFilterHandler

    [found] = HostFilterHandler().get_matching_classes(["numasched.openstack.nova.NumaschedFilter"])
    assert found.__name__ == "NumaschedFilter" and issubclass(found, BaseHostFilter)
