import pytest

from tests.domain.hypervisor import libvirt_daemon


@pytest.fixture(scope="session")
def hypervisor():
    with libvirt_daemon() as driver:
        yield driver
