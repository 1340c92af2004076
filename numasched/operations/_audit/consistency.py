"""The findings that need no list of instances: claims checked against each other and their hosts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import chain

from numasched.conf import Config
from numasched.errors import some_of
from numasched.fleet._internal import FleetView, broken_scopes
from numasched.formats import dump
from numasched.formats._internal import repeated_instances
from numasched.hardware._internal import (
    fit_config,
    has_layout_of,
    shared_violations,
    slot_fault,
    violations_of,
)
from numasched.model import Fleet, Host, Operation, Role, SharedProvider
from numasched.operations._audit.report import AuditFinding


def inconsistencies(fleet: Fleet, conf: Config, now: datetime, grace: timedelta) -> Iterator[AuditFinding]:
    # The two ends of a resize on one host may have the same fault.
    yield from dict.fromkeys(_violations(fleet.hosts, fleet.shared_providers, conf))
    yield from _long_waits(fleet.hosts, now, grace)
    yield from _broken_scopes(fleet, conf)


def _violations(
    hosts: Sequence[Host], shared: tuple[SharedProvider, ...], conf: Config
) -> Iterator[AuditFinding]:
    for instance, first, second in repeated_instances(hosts):
        problem = "has claims on two hosts that are not the ends of a move"
        yield AuditFinding(kind="on-two-hosts", instances=(instance,), hosts=(first, second), problem=problem)
    yield from _changed_layouts(hosts)
    yield from _failed_slots(hosts)
    on_hosts = [violations_of(host, conf, every_claim=True) for host in hosts if host.allocations]
    for violation in chain(*on_hosts, shared_violations(shared, hosts)):
        yield AuditFinding(
            kind=violation.kind,
            instances=violation.instances,
            hosts=(violation.host,),
            problem=violation.problem,
        )


def _changed_layouts(hosts: Sequence[Host]) -> Iterator[AuditFinding]:
    """Find the open live migrations that libvirt will refuse, because the guest would see other hardware."""
    ends = {
        (held.instance, held.role): (held, host) for host in hosts for held in host.allocations if held.role
    }
    for (instance, role), (held, host) in ends.items():
        live = role is Role.DESTINATION and held.request and held.request.operation is Operation.LIVE_MIGRATE
        source = ends.get((instance, Role.SOURCE))
        if live and source and not has_layout_of(*source, held, host):
            yield AuditFinding(
                kind="layout-changed",
                instances=(instance,),
                hosts=(source[1].name, host.name),
                problem="is migrating live, but its CPU topology or PCI addresses differ at the two ends",
            )


def _failed_slots(hosts: Sequence[Host]) -> Iterator[AuditFinding]:
    for host in hosts:
        for held in host.allocations:
            if held.is_unused_slot and held.role is None and (fault := slot_fault(held, host)) is not None:
                problem = f"can take no guest, since {fault}; repair its reservation"
                yield AuditFinding(
                    kind="slot-failed", instances=(held.instance,), hosts=(host.name,), problem=problem
                )


def _long_waits(hosts: Sequence[Host], now: datetime, grace: timedelta) -> Iterator[AuditFinding]:
    """Find claims whose victims nobody has released. A claim without a time counts as new."""
    for host in hosts:
        for held in host.allocations:
            if held.waits_for and now - (held.claimed_at or now) >= grace:
                since = f", since {dump(held.claimed_at)}" if held.claimed_at else ""
                problem = f"waits for the release of {some_of(list(held.waits_for))}{since}"
                yield AuditFinding(
                    kind="waiting", instances=(held.instance,), hosts=(host.name,), problem=problem
                )


def _broken_scopes(fleet: Fleet, conf: Config) -> Iterator[AuditFinding]:
    grouped = [host for host in fleet.hosts if any(held.server_group for held in host.allocations)]
    view = FleetView(Fleet(hosts=grouped, aggregates=fleet.aggregates), fit_config(conf).defaults)
    for group in view.scoped_groups():
        for _, scope, instances, hosts, problem in broken_scopes(view, group):
            kind = "scopes-disagree" if scope is None else "scope-broken"
            yield AuditFinding(kind=kind, instances=instances, hosts=hosts, problem=problem)
