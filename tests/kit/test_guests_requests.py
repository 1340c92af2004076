"""The checks see a plugin that reads the stored requests of a host's guests."""

import pytest

from numasched import Reason
from numasched.filters import KeyedFilter
from numasched.testing import check_filter, check_weigher
from numasched.weighers import FactWeigher

READERS = {
    "hint": lambda request: request.scheduler_hints.get("tier") == "gold",
    "extra spec": lambda request: "noisy" in request.flavor.extra_specs,
    "image property": lambda request: request.image.properties.get("os_type") == "windows",
    "port": lambda request: bool(request.ports),
}


def count(host, reads):
    return sum(reads(held.request) for held in host.allocations if held.request and held.request.flavor)


def weigher(reads, is_fixed):
    class Neighbours(FactWeigher):
        fixed = is_fixed

        def fact(self, host):
            return count(host, reads)

    return Neighbours()


class GoldNeighbours(FactWeigher):
    fixed = True

    def fact(self, host):
        requests = [held.request for held in host.allocations if held.request]
        return sum(request.scheduler_hints.get("tier") == "gold" for request in requests)


@pytest.mark.parametrize("plugin", [GoldNeighbours(), *[weigher(reads, True) for reads in READERS.values()]])
def test_a_fact_that_reads_guests_requests_is_not_fixed(plugin):
    with pytest.raises(AssertionError, match="declared fixed"):
        check_weigher(plugin)


def test_such_a_filter_is_not_cacheable():
    class NoNoise(KeyedFilter):
        cacheable = True

        def key(self, host):
            return count(host, READERS["extra spec"])

        def host_passes(self, host, request):
            return not self.key(host) or Reason("noisy")

    with pytest.raises(AssertionError, match=r"cacheable|fixed"):
        check_filter(NoNoise())
