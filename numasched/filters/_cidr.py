from __future__ import annotations

import functools
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

import numpy as np

from numasched.errors import InvalidRequest
from numasched.filters._base import ArrayFilter, Check
from numasched.fleet import Columns, HostState
from numasched.hardware._internal import Mask
from numasched.model import Code, Reason
from numasched.plugins import RequestContext

OUTSIDE_NETWORK = Code(
    "outside-network", "not in the network {needed}", "host_ip is {found}, not in {needed}"
)

_NO_ADDRESS = "0" * 33


class SimpleCIDRAffinityFilter(ArrayFilter):
    """Keep hosts whose ``host_ip`` is in one network with the hint ``build_near_host_ip``.

    The hint ``cidr`` gives the network's size, by default ``/24``.
    """

    local = True
    reads_usage = "none"

    def applies(self, request: RequestContext) -> bool:
        return bool(request.scheduler_hints.get("build_near_host_ip"))

    def checks(self, fleet: Columns, request: RequestContext, candidates: Mask) -> Iterator[Check]:
        network, addresses = _network(request), fleet.column(_address_of, dtype=np.str_, fixed=True)
        first, last = _sortable(network.network_address), _sortable(network.broadcast_address)
        passes = (addresses >= first) & (addresses <= last)
        yield Check(OUTSIDE_NETWORK, passes, explain=functools.partial(_refusal, network))

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        if not self.applies(request):
            return True
        network = _network(request)
        return (host.host_ip is not None and ip_address(host.host_ip) in network) or _refusal(network, host)


def _refusal(network: IPv4Network | IPv6Network, host: HostState) -> Reason:
    return Reason(OUTSIDE_NETWORK, str(network), host.host_ip)


def _network(request: RequestContext) -> IPv4Network | IPv6Network:
    near, size = (
        request.scheduler_hints["build_near_host_ip"],
        str(request.scheduler_hints.get("cidr", "/24")),
    )
    try:
        address = ip_address(str(near))
    except ValueError:
        key = "scheduler_hints.build_near_host_ip"
        raise InvalidRequest("must be an IP address", key=key, value=near) from None
    try:
        if size.startswith("/"):
            return ip_network(f"{address}{size}", strict=False)
    except ValueError:
        pass
    problem = f"must be a slash and a prefix length from 0 to {address.max_prefixlen}, such as /24"
    raise InvalidRequest(problem, key="scheduler_hints.cidr", value=size)


def _address_of(host: HostState) -> str:
    return _NO_ADDRESS if host.host_ip is None else _sortable(ip_address(host.host_ip))


def _sortable(address: IPv4Address | IPv6Address) -> str:
    """Return the address as text of a fixed width, since numpy has no integers of 128 bits."""
    return f"{address.version}{int(address):032x}"
