"""What the tests of the mirror share."""

from collections import Counter

import pytest
from keystoneauth1 import exceptions
from keystoneauth1.session import Session
from keystoneauth1.token_endpoint import Token

from numasched import StoreUnavailable
from numasched.testing import make_request
from tests.placement.service import TOKEN

CLAIMING, RELEASING = "POST /allocations", "DELETE /allocations"
KEY = "numasched:placement"
CONF = {"DEFAULT": {"allow_resize_to_same_host": True}}


class Line(Session):
    """A session to the real service, which runs ``before(call)`` and ``after(call)`` around each call."""

    def __init__(self, url):
        super().__init__(auth=Token(url, TOKEN))
        self.calls = []
        self.mend()

    def mend(self):
        self.before = self.after = lambda call: None

    def request(self, url, method, **keys):
        call = f"{method} {url}"
        self.calls.append(call)
        self.before(call)
        response = super().request(url, method, **keys)
        self.after(call)
        return response


def at(start, action, times=1):
    """A hook that runs ``action`` at the first ``times`` calls that begin with ``start``."""

    def hook(call):
        nonlocal times
        if call.startswith(start) and times > 0:
            times -= 1
            action()

    return hook


def cut(start="", times=1_000):
    def fail():
        raise exceptions.ConnectFailure

    return at(start, fail, times)


def interrupted(line, side, start, call, *arguments):
    setattr(line, side, cut(start))
    with pytest.raises(StoreUnavailable):
        call(*arguments)
    line.mend()


def pinned(instance, vcpus=4, **keys):
    return make_request(vcpus, pinned=True, instance=instance, **keys)


def move(instance, operation="live-migrate", **keys):
    return {"instance": instance, "operation": operation, **keys}


def rows(plain):
    """Each allocation's host, instance, role and state, as the database has them."""
    return sorted(
        (host.name, held.instance, held.role or "", held.metadata.get(KEY, {}).get("state"))
        for host in plain.export_fleet().hosts
        for held in host.allocations
    )


def assert_mirrored(service, plain):
    """Placement has a consumer for each allocation, with its amounts, and nothing else."""
    hosts = plain.export_fleet().hosts
    assert set(service.providers()) == {host.name for host in hosts}
    for host in hosts:
        marks = [held.metadata[KEY] for held in host.allocations]
        assert all(mark["state"] == "active" for mark in marks)
        wanted = {
            mark["consumer"]: held.resources for mark, held in zip(marks, host.allocations, strict=True)
        }
        assert service.consumers(host.name) == wanted
        assert service.used(host.name) == sum(
            (Counter(held.resources) for held in host.allocations), Counter()
        )


def kinds(drifts):
    return sorted((drift.kind, drift.host, drift.repaired) for drift in drifts)
