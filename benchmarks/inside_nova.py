"""Our filter for Nova's scheduler beside the two stock filters, on the same HostState objects. Needs Nova."""

from __future__ import annotations

import copy
import logging
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from benchmarks.shared import parser_for, peer_module, publish, table
from numasched.formats import load_request
from numasched.formats._documents.fleet import read_allocation, read_host
from numasched.testing import assert_valid_allocation

KINDS = ("pinned", "hugepages-2cell", "asymmetric", "sriov", "gpu-4cell")
FILLS = {"30% full": 0.3, "85% full": 0.85}
_ENOUGH_SECONDS = 0.5


def offered(peer: Any, spec: Any) -> list[Any]:
    """The host states that Placement lets through, each with its allocation candidates."""
    queries, states = peer.queries(spec), []
    for host in peer.hosts.values():
        if candidates := [query.candidate for query in queries if query.admits(host)]:
            states.append(copy.copy(host.state))
            states[-1].allocation_candidates = candidates
    return states


def timed(filters: Sequence[Any], states: list[Any], spec: Any, rounds: int) -> tuple[float, set[str]]:
    """The least CPU time of one request, and the hosts that passed."""
    times: list[float] = []
    while len(times) < rounds and sum(times) < _ENOUGH_SECONDS:
        left = [copy.copy(state) for state in states]
        start = time.process_time()
        for plugin in filters:
            left = list(plugin.filter_all(left, spec))
        times.append(time.process_time() - start)
    return min(times), {state.host for state in left}


def novas_claim_is_valid(peer: Any, name: str, request: dict[str, Any]) -> bool:
    claim, conf = peer.fit(request, name), peer_module("workloads").CONFIG
    if claim is None:
        return False
    host, allocation = read_host(peer.hosts[name].doc), read_allocation(claim)
    try:
        assert_valid_allocation(host, load_request(request), allocation, conf)
    except AssertionError as broken:
        print(f"Nova's placement on {name} is invalid: {' '.join(str(broken).split())}")
        return False
    return True


def cases(quick: bool) -> Iterator[tuple[str, str, Any, dict[str, Any]]]:
    workloads, nova = peer_module("workloads"), peer_module("nova_peer")
    for label, fill in FILLS.items():
        # With hosts of 16 cells, the stock filters would make a run far too long.
        usual = (host for host in workloads.iter_hosts(1000, 1, fill) if len(host["cells"]) <= 8)
        peer = nova.NovaPeer({"hosts": list(islice(usual, 10 if quick else 100))}, workloads.CONFIG)
        for kind in KINDS:
            yield label, kind, peer, workloads.requests()[kind]
    for cells in (6,) if quick else (8, 10):
        for fits in (False, True):
            fleet, request = workloads.worst_case(fits, cells)
            guest = f"{cells // 2} cells, {'only just fits' if fits else 'does not fit'}"
            yield f"1 host, {cells} cells", guest, nova.NovaPeer(fleet, workloads.CONFIG), request


def main(argv: Sequence[str] | None = None) -> None:
    args = parser_for(__doc__).parse_args(argv)
    peer_module("nova_peer")
    from nova.scheduler.filters.numa_topology_filter import NUMATopologyFilter
    from nova.scheduler.filters.pci_passthrough_filter import PciPassthroughFilter

    from numasched.openstack.nova import NumaschedFilter

    # At a service's usual level, so that we pay for working out our reasons.
    logging.disable(logging.NOTSET)
    logging.basicConfig(level=logging.INFO, handlers=[logging.NullHandler()], force=True)
    rows = []
    for fleet, guest, peer, request in cases(args.quick):
        spec = peer.request_spec(request)
        states, rounds = offered(peer, spec), 1 if args.quick else 5
        if not states:
            continue
        stock, theirs = timed([PciPassthroughFilter(), NUMATopologyFilter()], states, spec, rounds)
        ours, passed = timed([NumaschedFilter()], states, spec, rounds)
        if not passed <= theirs:
            raise SystemExit(f"{fleet}, {guest}: we pass {sorted(passed - theirs)}, which Nova refuses")
        for name in theirs - passed:
            if novas_claim_is_valid(peer, name, request):
                raise SystemExit(f"{fleet}, {guest}: we refuse {name}, where Nova's placement is valid")
        print(f"{fleet}, {guest}: {stock:.3f} s and {ours:.3f} s", flush=True)
        counts = len(states), len(theirs), len(passed)
        rows.append(
            (fleet, guest, *counts, f"{stock * 1e3:,.1f}", f"{ours * 1e3:,.1f}", f"{stock / ours:,.1f}")
        )
    header = ("Fleet", "Guest", "Offered", "Stock pass", "Ours pass", "Stock, ms", "Ours, ms", "Times faster")
    publish("inside_nova", table(header, rows), args)


if __name__ == "__main__":
    main()
