"""Hosts and guests that differ only in their number of vCPUs."""

import pytest

from numasched import NoValidHost
from numasched.testing import make_fleet, make_host


def hosts(*sizes, **keys):
    """Hosts ``a``, ``b`` and so on."""
    names = "abcdefghijklmnopqrstuvwxyz"
    return make_fleet(
        *[
            make_host(name, vcpus=size, cpu_allocation_ratio=1, **keys)
            for name, size in zip(names, sizes, strict=False)
        ]
    )


def guests(*sizes, **keys):
    return [
        {"instance": f"vm-{number}", "flavor": {"vcpus": size, "memory_mb": 64}, **keys}
        for number, size in enumerate(sizes)
    ]


def where(selections):
    return [selection.host for selection in selections]


def refusal(scheduler, requests):
    before = scheduler.fleet
    with pytest.raises(NoValidHost) as caught:
        scheduler.schedule_all(requests)
    assert scheduler.fleet == before
    return caught.value.explanation
