import importlib.metadata
from datetime import timedelta

import pytest

import numasched
from numasched.openstack import MirroredStore, Placement
from numasched.openstack._placement.mirror import two_phase
from numasched.stores import _transaction
from numasched.testing import make_fleet, make_host
from tests.placement.service import Service
from tests.placement.support import CONF, Line
from tests.shared import require


@pytest.fixture(scope="session")
def running_service(tmp_path_factory):
    for package in ("openstack-placement", "gunicorn", "keystoneauth1"):
        require(list(importlib.metadata.distributions(name=package)), package)
    service = Service(tmp_path_factory.mktemp("placement"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        yield service
    service.stop()


@pytest.fixture
def service(running_service):
    running_service.empty()
    return running_service


@pytest.fixture
def line(service):
    return Line(service.url)


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path / 'fleet.db'}"


@pytest.fixture
def plain(url):
    """The store as a process without the mirror has it."""
    with numasched.open_store(url) as store:
        yield store


@pytest.fixture(scope="session")
def two_hosts(running_service):
    """A fleet, and the service's database once it mirrors that."""
    fleet = make_fleet([make_host("a"), make_host("b")])
    running_service.empty()
    MirroredStore(numasched.open_store("memory://"), Placement(Line(running_service.url))).import_fleet(fleet)
    return fleet, running_service.snapshot()


@pytest.fixture
def store(two_hosts, service, url, line, plain):
    """The mirrored store, with the hosts a and b."""
    fleet, mirrored = two_hosts
    plain.import_fleet(fleet)
    service.restore(mirrored)
    with MirroredStore(numasched.open_store(url), Placement(line), CONF) as store:
        yield store


@pytest.fixture
def scheduler(store):
    return numasched.Scheduler(store, CONF)


@pytest.fixture
def other(service, url, store):
    """The mirrored store as a second process has it."""
    with MirroredStore(numasched.open_store(url), Placement(Line(service.url)), CONF) as second:
        yield second


@pytest.fixture(params=["optimistic", "exclusive"])
def both_commit_modes(request, monkeypatch):
    """A scheduler that has lost too many races commits in a transaction that locks the others out."""
    if request.param == "exclusive":
        monkeypatch.setattr(_transaction, "_MAX_CONFLICTS", 0)


@pytest.fixture
def no_head_start(monkeypatch):
    """Finish another call's pending claim without waiting for it."""
    monkeypatch.setattr(two_phase, "HEAD_START", timedelta())
