"""Comparing a fleet's claims with the instances that really exist."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import chain

import attrs

from numasched.conf import Config, load_config
from numasched.conf._internal import ConfigSource
from numasched.errors import LOG, InvalidInput, printable, some_of
from numasched.fleet._internal import FleetView, Holding, broken_scopes
from numasched.formats import dump, load_fleet
from numasched.formats._internal import Source, fields, repeated_instances
from numasched.hardware._internal import (
    fit_config,
    fleet_without_expired,
    has_layout_of,
    shared_violations,
    slot_fault,
    violations_of,
)
from numasched.model import Fleet, Host, Operation, Role, SharedProvider
from numasched.operations._audit.listing import Listing, ListingSource, Phase, load_listing
from numasched.operations._audit.rules import ClaimProblem, HostNames, find_problem
from numasched.scheduler._internal import keep_only
from numasched.stores import Store
from numasched.stores._internal import Backend, Transaction, backend_of, transact

GRACE = timedelta(hours=1)
_MAX_MISSING = 100


@attrs.frozen
class AuditFinding:
    """One problem that an `audit` found. `str` describes it in a sentence.

    ``kind`` is ``missing``, ``deleted``, ``offloaded``, ``failed``, ``abandoned-move``, ``wrong-host``,
    ``unclaimed``, ``on-two-hosts``, ``layout-changed``, ``slot-failed``, ``waiting``,
    ``given-twice``, ``overfull``, ``misplaced``,
    ``scope-broken``, ``scopes-disagree``,
    ``hardware-missing`` or ``hardware-changed``. ``remedy`` is ``release``, ``confirm`` or ``revert``, or
    None if an operator must decide. ``done`` says whether the audit has applied it.
    """

    kind: str
    instances: tuple[str, ...]
    hosts: tuple[str, ...]
    problem: str
    remedy: str | None = None
    done: bool = False

    def __str__(self) -> str:
        return printable(f"{some_of(list(self.instances))} ({', '.join(self.hosts)}): {self.problem}")


@attrs.frozen
class AuditReport:
    """The result of an `audit`: its ``findings``, and the number of ``instances`` that have claims.

    ``spared`` are those that would have been findings, but whose claims are too recent to be audited or
    have changed during the audit.
    """

    instances: int
    findings: tuple[AuditFinding, ...]
    spared: tuple[str, ...]

    @property
    def clean(self) -> bool:
        """Whether nothing is left to do."""
        return all(finding.done for finding in self.findings)


def audit(
    fleet_or_store: Store | Fleet | Source,
    instances: ListingSource | None = None,
    conf: ConfigSource = None,
    *,
    release: bool = False,
    grace: timedelta = GRACE,
    max_missing: int | None = None,
) -> AuditReport:
    """Find claims that no instance uses or whose hardware has changed, and what is given twice or overfull.

    :param instances: every instance that exists. It maps each to its state in Nova's words, or to
        ``{"state", "task_state", "host", "flavor"}``; or it is what ``openstack server list --long -f json``
        prints; or a file with either. Without it, claims are only checked against each other.
    :param release: apply the remedies, which needs a store. A claim that has changed since it was audited
        is left alone, so schedulers may go on running.
    :param grace: spare claims that were made after the list, or less than this long before it. A claim
        may also wait this long for its victims.
    :param max_missing: with ``release``, raise `InvalidInput` and release nothing if more instances than
        this are missing from the list. The default is a tenth of them, but from 1 to 100, and 0 for a list
        that has none of them.
    """
    conf = load_config(conf)
    _check_options(fleet_or_store, instances, release, grace)
    if max_missing is not None:
        max_missing = fields.argument("max_missing", max_missing, fields.amount, InvalidInput)
    backend = backend_of(fleet_or_store) if isinstance(fleet_or_store, Store) else None
    # Take the time first, so that a claim made while the list and the fleet are read counts as recent.
    now = (backend and backend.now()) or datetime.now(UTC)
    listing = None if instances is None else load_listing(instances)
    source = fleet_or_store.export_fleet() if isinstance(fleet_or_store, Store) else fleet_or_store
    fleet = fleet_without_expired(load_fleet(source, conf=conf), now)
    hosts = {host.name: host for host in fleet.hosts}
    claims = _claims_in(fleet)
    findings: list[AuditFinding] = []
    spared: list[str] = []
    if listing is not None:
        names = HostNames(hosts)
        problems = {}
        for instance, holdings in claims.items():
            if found := find_problem(holdings, listing.find(instance), names):
                times = [allocation.claimed_at for _, allocation in holdings if allocation.claimed_at]
                if times and now - max(times) - listing.age < grace:
                    spared.append(instance)
                else:
                    problems[instance] = found
        if release:
            _refuse_incomplete_listing(listing, claims, problems, max_missing)
        for instance, found in problems.items():
            if release and backend and found.remedy:
                if (after := _apply(backend, instance, claims[instance], found)) is None:
                    spared.append(instance)
                    continue
                hosts |= after
            findings.append(_finding(instance, claims[instance], found, release))
        findings += _unclaimed(listing, claims, names)
    # The two ends of a resize on one host may have the same fault.
    findings += dict.fromkeys(_violations(list(hosts.values()), fleet.shared_providers, conf))
    findings += _long_waits(list(hosts.values()), now, grace)
    findings += _broken_scopes(attrs.evolve(fleet, hosts=tuple(hosts.values())), conf)
    return AuditReport(instances=len(claims), findings=tuple(findings), spared=tuple(spared))


def _check_options(source: object, instances: object, release: bool, grace: timedelta) -> None:
    if release and not isinstance(source, Store):
        raise InvalidInput("needs a store, since a fleet document is never written to", key="release")
    if release and instances is None:
        raise InvalidInput("needs the list of the instances that exist", key="release")
    if not isinstance(grace, timedelta) or grace < timedelta():
        raise InvalidInput("must be a timedelta of zero or more", key="grace", value=grace)


def _claims_in(fleet: Fleet) -> dict[str, list[Holding]]:
    claims: dict[str, list[Holding]] = {}
    for host in fleet.hosts:
        for allocation in host.allocations:
            if not allocation.is_unused_slot:  # no list of instances has it
                claims.setdefault(allocation.instance, []).append((host.name, allocation))
    return claims


def _refuse_incomplete_listing(
    listing: Listing, claims: Mapping[str, object], problems: Mapping[str, ClaimProblem], limit: int | None
) -> None:
    """Refuse a list that lacks too many instances. It may cover only one project, or another cloud."""
    missing = [instance for instance, found in problems.items() if found.kind == "missing"]
    if limit is None:
        knows_any = any(map(listing.ids_of, claims))
        limit = min(max(len(claims) // 10, 1), _MAX_MISSING) if knows_any else 0
    if len(missing) > limit:
        raise InvalidInput(
            f"the list lacks {len(missing)} of the store's {len(claims)} instances ({some_of(missing)}), "
            "so nothing was released",
            hint="list every project and cell, or if they are really gone allow that many with "
            f"--max-missing {len(missing)} (max_missing in a call)",
            file=listing.file,
        )


def _apply(
    backend: Backend, instance: str, audited: Sequence[Holding], found: ClaimProblem
) -> dict[str, Host] | None:
    """Apply the remedy and return the changed hosts, or None if the claims changed during the audit."""

    def attempt(txn: Transaction) -> dict[str, Host] | None:
        txn.holdings(instance)  # this reads its hosts
        txn.free_expired()
        holdings = txn.holdings(instance)
        if len(holdings) != len(audited) or any(holding not in audited for holding in holdings):
            return None
        keep_only(txn, holdings, next((held for _, held in holdings if held == found.kept), None))
        txn.commit()
        return {name: txn.host(name) for name, _ in holdings}

    after = transact(backend, attempt)
    if after is not None:
        LOG.info("%s", printable(f"audit: {found.remedy} {instance}, which {found.problem}"))
    return after


def _finding(instance: str, holdings: Sequence[Holding], found: ClaimProblem, applied: bool) -> AuditFinding:
    hosts = tuple(dict.fromkeys(name for name, _ in holdings))
    done = applied and found.remedy is not None
    return AuditFinding(
        kind=found.kind,
        instances=(instance,),
        hosts=hosts,
        problem=found.problem,
        remedy=found.remedy,
        done=done,
    )


def _unclaimed(listing: Listing, claims: Mapping[str, object], names: HostNames) -> Iterator[AuditFinding]:
    """Find guests that run on the fleet's hosts without a claim, so that their resources look free."""
    claimed = {listed_id for instance in claims for listed_id in listing.ids_of(instance)}
    for instance, listed in listing.by_id.items():
        if listed.phase is Phase.ON_HOST and instance not in claimed and (host := names.resolve(listed.host)):
            yield AuditFinding(
                kind="unclaimed",
                instances=(instance,),
                hosts=(host,),
                problem=f"is {listed.state}, but has no claim",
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


def _broken_scopes(fleet: Fleet, conf: Config) -> Iterator[AuditFinding]:
    grouped = [host for host in fleet.hosts if any(held.server_group for held in host.allocations)]
    view = FleetView(Fleet(hosts=grouped, aggregates=fleet.aggregates), fit_config(conf).defaults)
    for group in view.scoped_groups():
        for _, scope, instances, hosts, problem in broken_scopes(view, group):
            kind = "scopes-disagree" if scope is None else "scope-broken"
            yield AuditFinding(kind=kind, instances=instances, hosts=hosts, problem=problem)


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
