"""Completing the request for a move from what its instance holds."""

from __future__ import annotations

from typing import NamedTuple

import attrs

from numasched.conf import Config
from numasched.errors import InvalidRequest, warn
from numasched.fleet._live import LiveFleet
from numasched.model import Allocation, Guest, Host, Operation, Request
from numasched.model._request import NO_IMAGE, as_stored, description_of
from numasched.scheduler._inference import Carried, held_cells, held_devices, infer_request
from numasched.specs import guest_of, name_pcpu

_UNSAID = description_of(Request())


class Move(NamedTuple):
    request: Request  # whole
    host: str
    held: Allocation
    stored: Request | None  # for the new allocation; None where the next move must infer again
    carried: Carried


def request_of(allocation: Allocation, host: Host) -> Request:
    """The request that made the allocation: the stored one, or else one that would make its like."""
    stored = allocation.request
    if stored is not None and stored.flavor is not None:
        return stored
    return (
        infer_request(allocation, host)
        if stored is None
        else _overlay(stored, infer_request(allocation, host))
    )


def _overlay(upper: Request, lower: Request) -> Request:
    layers = zip(description_of(upper), description_of(lower), _UNSAID, strict=True)
    return Request(*[below if above == unsaid else above for above, below, unsaid in layers])


def same_guest(one: Request | None, other: Request | None) -> bool:
    """Whether two requests describe one guest, though a data migration may have rewritten either."""
    if one is None or other is None:
        return one is other
    return description_of(one) == description_of(other) or name_pcpu(as_stored(one)) == name_pcpu(
        as_stored(other)
    )


def holdings_of(live: LiveFleet, instance: str | None, action: str) -> list[tuple[str, Allocation]]:
    holdings = live.holdings(instance or "")
    if not holdings:
        raise InvalidRequest(
            f"holds no allocation, so {action} is not possible", key="instance", value=instance
        )
    return holdings


def still_moving(instance: str | None, destination: str) -> InvalidRequest:
    problem = f"is being moved to {destination}"
    return InvalidRequest(problem, key="instance", value=instance, hint="confirm or revert that first")


def resolve(request: Request, live: LiveFleet, conf: Config) -> Move:
    operation = request.operation
    name, held = holdings_of(live, request.instance, f"the operation {operation}")[0]
    before = request_of(held, live.hosts[name])
    whole = _after_upgrade(_overlay(request, before), before, request)
    if whole.server_group is not None and whole.server_group.policy is None:
        whole = attrs.evolve(whole, server_group=live.server_group(whole.server_group.name))
    was_stored = held.request is not None and held.request.flavor is not None
    if was_stored and operation is not Operation.RESIZE:
        _check_size_kept(before, whole, operation)
    is_known = was_stored or request.flavor is not None
    carried = Carried() if is_known else held_devices(held, live.hosts[name])
    ignored, forced = request.ignore_hosts, request.force_hosts
    if operation is Operation.REBUILD:
        _check_fit_kept(
            attrs.evolve(before, flavor=before.flavor if was_stored else whole.flavor), whole, live, conf
        )
        forced = (name,)
    elif operation is not Operation.RESIZE or not conf.DEFAULT.allow_resize_to_same_host:
        ignored = (*ignored, name)
    if operation is Operation.LIVE_MIGRATE:
        carried = carried._replace(cells=held_cells(held))
    stored = whole if is_known else None
    whole = attrs.evolve(
        whole, ignore_hosts=ignored, force_hosts=forced, operation=operation, instance=request.instance
    )
    return Move(whole, name, held, stored, carried)


def _after_upgrade(whole: Request, before: Request, given: Request) -> Request:
    """The data migration turns an image's CPU policy into ``resources:PCPU`` in the stored flavor."""
    if before.flavor is None or whole.flavor is None or "resources:PCPU" not in before.flavor.extra_specs:
        return whole
    properties = dict(whole.image.properties)
    if given.flavor is None and properties.pop("hw_cpu_policy", None) == "dedicated":
        return attrs.evolve(whole, image=attrs.evolve(whole.image, properties=properties))
    if given.image == NO_IMAGE and whole.flavor.extra_specs.keys().isdisjoint(
        ("hw:cpu_policy", "resources:PCPU")
    ):
        warn(
            f"{given.instance} is pinned, and this flavor is not; if its image pins it, give the image again"
        )
    return whole


def _check_size_kept(before: Request, after: Request, operation: Operation) -> None:
    for size in ("vcpus", "memory_mb"):
        old, new = getattr(before.flavor, size), getattr(after.flavor, size)
        if old != new:
            problem = f"the instance has {old}, which the operation {operation} cannot change"
            raise InvalidRequest(problem, key=f"flavor.{size}", value=new, hint="use resize")


def _check_fit_kept(before: Request, after: Request, live: LiveFleet, conf: Config) -> None:
    old, new = (guest_of(request, conf, live.device_profiles) for request in (before, after))
    for field in ("cells", "cpu_policy", "thread_policy", "devices", "functions", "resources"):
        if getattr(old, field) != getattr(new, field):
            problem = (
                f"would change the guest's {field.replace('_', ' ')}, and a rebuild keeps its allocation"
            )
            key = (
                "image"
                if before.image != after.image
                else "flavor"
                if before.flavor != after.flavor
                else "ports"
            )
            raise InvalidRequest(problem, key=key, hint="use resize")


def carry(guest: Guest, carried: Carried) -> Guest:
    """The guest with what it keeps from its allocation."""
    cells = guest.cells
    if carried.cells and all(cell.vcpus and cell.memory_mb for cell in carried.cells):
        cells = carried.cells
        held = (
            sum(len(c.vcpus) for c in cells),
            sum(len(c.pinned) for c in cells),
            sum(c.memory_mb for c in cells),
        )
        if held != (guest.vcpus, sum(len(cell.pinned) for cell in guest.cells), guest.memory_mb):
            problem = (
                "differs from the running guest, which has {} vCPUs, {} of them pinned, and {} MB".format(
                    *held
                )
            )
            raise InvalidRequest(
                problem, key="flavor", hint="a live migration cannot change that; use resize"
            )
    return attrs.evolve(
        guest,
        cells=cells,
        devices=guest.devices + carried.devices,
        functions=guest.functions + carried.functions,
    )
