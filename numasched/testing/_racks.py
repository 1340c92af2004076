"""A builder of fleets whose hosts are labelled with their racks."""

from __future__ import annotations

from typing import Any

from numasched.fleet import HostState
from numasched.formats._internal import fields
from numasched.testing._arguments import mapping
from numasched.testing._builders import make_host


def make_racks(racks: int = 2, hosts: int = 2, *, racks_per_leaf: int = 2, **keys: Any) -> list[HostState]:
    """Build ``racks`` racks of ``hosts`` like hosts, for `make_fleet`. Other keys go to `make_host`.

    The first host is ``r0-0``, with the labels ``rack: r0`` and ``leaf: l0``.
    """
    racks = fields.argument("racks", racks, fields.amount)
    hosts = fields.argument("hosts", hosts, fields.amount)
    racks_per_leaf = fields.argument("racks_per_leaf", racks_per_leaf, fields.positive)
    labels = mapping("labels", keys.pop("labels", None))
    return [
        make_host(
            f"r{rack}-{host}",
            labels={"rack": f"r{rack}", "leaf": f"l{rack // racks_per_leaf}", **labels},
            **keys,
        )
        for rack in range(racks)
        for host in range(hosts)
    ]
