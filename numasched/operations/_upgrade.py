"""The status of the upgrade from ``vcpu_pin_set``, and the migration of stored requests to PCPU."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from enum import IntEnum, auto

import attrs

from numasched.conf import load_config
from numasched.conf._internal import ConfigSource
from numasched.errors import InvalidFleet, InvalidInput, InvalidRequest, some_of, warn
from numasched.formats import load_fleet
from numasched.formats._internal import fields
from numasched.model import Allocation, Fleet, Host, Request
from numasched.model._internal import with_allocations
from numasched.operations._arguments import checked_backend
from numasched.operations._reshape.guests import floating_vcpus, pin_count
from numasched.specs._internal import with_pcpu_spec
from numasched.stores import Store
from numasched.stores._internal import Backend, edit_host


@attrs.frozen
class UpgradeStatus:
    """The progress of the upgrade. ``next_step`` is a sentence, or None once the upgrade is complete.

    Each ``dedicated`` guest is counted once: ``on_legacy_hosts``, or on an upgraded host with a stored
    request that is ``pending`` or already ``migrated``. One whose request is pending but cannot be
    rewritten yet is ``moving``. ``fallback`` is whether such guests may still go to legacy hosts.
    """

    legacy_hosts: tuple[str, ...]
    upgraded_hosts: int
    on_legacy_hosts: int
    pending: int
    moving: int
    migrated: int
    fallback: bool
    next_step: str | None


@attrs.frozen
class RequestMigration:
    """The instances whose requests were ``migrated``, or in a dry run would be, and how many are ``left``."""

    migrated: tuple[str, ...]
    left: int
    dry_run: bool


class _UpgradeStage(IntEnum):
    """One guest's progress. A guest that is being moved is at the earlier stage of its two allocations."""

    ON_LEGACY_HOST = auto()
    MOVING = auto()
    PENDING = auto()
    MIGRATED = auto()


def upgrade_status(fleet_or_store: Fleet | Store, conf: ConfigSource = None) -> UpgradeStatus:
    """Report the remaining legacy hosts, the stored requests that await migration, and the next step."""
    conf = load_config(conf)
    fleet = (
        fleet_or_store.export_fleet()
        if isinstance(fleet_or_store, Store)
        else load_fleet(fleet_or_store, conf=conf)
    )
    legacy = _legacy_hosts(fleet)
    stages = Counter(_stages(fleet).values())
    fallback = not conf.workarounds.disable_fallback_pcpu_query
    return UpgradeStatus(
        legacy_hosts=tuple(legacy),
        upgraded_hosts=len(fleet.hosts) - len(legacy),
        on_legacy_hosts=stages[_UpgradeStage.ON_LEGACY_HOST],
        pending=stages[_UpgradeStage.PENDING],
        moving=stages[_UpgradeStage.MOVING],
        migrated=stages[_UpgradeStage.MIGRATED],
        fallback=fallback,
        next_step=_next_step(bool(legacy), stages, fallback),
    )


def migrate_requests(
    store: Store,
    max_count: int | None = None,
    dry_run: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> RequestMigration:
    """Rewrite the stored requests of ``dedicated`` guests on upgraded hosts to name ``resources:PCPU``.

    The guests of one host are one transaction, so it is safe beside running schedulers, and can be
    interrupted and repeated. A guest that is being moved is left until its move ends. A migrated request
    fits no legacy host, so it warns if there are any.

    :param max_count: stop after this many requests.
    :param progress: is called with the requests done and their total, after each transaction.
    """
    if max_count is not None:
        max_count = fields.argument("max_count", max_count, fields.positive, InvalidInput)
    backend, fleet = checked_backend(store), store.export_fleet()
    stages = _stages(fleet)
    pending = [instance for instance, stage in stages.items() if stage is _UpgradeStage.PENDING]
    chosen = set(pending[:max_count])
    if chosen and (legacy := _legacy_hosts(fleet)):
        warn(f"a migrated request no longer fits a legacy host, and {len(legacy)} remain: {some_of(legacy)}")
    if dry_run:
        return RequestMigration(
            migrated=tuple(pending[:max_count]), left=_unmigrated(stages) - len(chosen), dry_run=dry_run
        )
    migrated: list[str] = []
    for host in fleet.hosts:
        if any(allocation.instance in chosen for allocation in host.allocations):
            migrated += _migrate_host(backend, host.name, chosen)
            if progress:
                progress(len(migrated), len(chosen))
    left = _unmigrated(_stages(store.export_fleet()) if chosen else stages)
    return RequestMigration(migrated=tuple(migrated), left=left, dry_run=False)


def _migrate_host(backend: Backend, name: str, chosen: set[str]) -> list[str]:
    migrated: list[str] = []

    def edit(host: Host) -> Host:
        migrated.clear()
        allocations = []
        for allocation in host.allocations:
            if allocation.instance in chosen and _stage(host, allocation) is _UpgradeStage.PENDING:
                allocation = attrs.evolve(allocation, request=_rewritten(allocation))
                migrated.append(allocation.instance)
            allocations.append(allocation)
        return with_allocations(host, tuple(allocations))

    try:
        edit_host(backend, name, edit)
    except InvalidFleet:  # the host was emptied and removed meanwhile
        return []
    return migrated


def _rewritten(allocation: Allocation) -> Request | None:
    try:
        return allocation.request and with_pcpu_spec(allocation.request)
    except InvalidRequest as error:
        warn(f"the stored request of {allocation.instance} is not valid, and stays as it is: {error}")
        return allocation.request


def _stage(host: Host, allocation: Allocation) -> _UpgradeStage | None:
    """Return the guest's stage, or None if it is not ``dedicated`` or has no stored request to rewrite."""
    request = allocation.request
    if not pin_count(allocation) or floating_vcpus(allocation):
        return None
    if host.legacy:
        return _UpgradeStage.ON_LEGACY_HOST
    if _rewritten(allocation) is not request:
        return _UpgradeStage.PENDING if allocation.role is None else _UpgradeStage.MOVING
    names_pcpu = request and request.flavor and "resources:PCPU" in request.flavor.extra_specs
    return _UpgradeStage.MIGRATED if names_pcpu else None


def _stages(fleet: Fleet) -> dict[str, _UpgradeStage]:
    stages: dict[str, _UpgradeStage] = {}
    for host in fleet.hosts:
        for allocation in host.allocations:
            if stage := _stage(host, allocation):
                stages[allocation.instance] = min(stage, stages.get(allocation.instance, stage))
    return stages


def _unmigrated(stages: dict[str, _UpgradeStage]) -> int:
    return sum([stage in (_UpgradeStage.PENDING, _UpgradeStage.MOVING) for stage in stages.values()])


def _legacy_hosts(fleet: Fleet) -> list[str]:
    return sorted([host.name for host in fleet.hosts if host.legacy])


def _next_step(legacy: bool, stages: Counter[_UpgradeStage], fallback: bool) -> str | None:
    if legacy and not fallback:
        return (
            "reshape the legacy hosts, which take no pinned guests while disable_fallback_pcpu_query is set"
        )
    if legacy:
        return "reshape the legacy hosts"
    if stages[_UpgradeStage.PENDING]:
        return "migrate the stored requests"
    if stages[_UpgradeStage.MOVING]:
        return "confirm or revert the moves, then migrate the stored requests"
    return "set [workarounds] disable_fallback_pcpu_query = true" if fallback else None
