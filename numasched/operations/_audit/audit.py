"""Comparing a fleet's claims with the instances that really exist."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta

import attrs

from numasched.conf import load_config
from numasched.conf._internal import ConfigSource
from numasched.errors import LOG, InvalidInput, printable, some_of
from numasched.fleet._internal import Holding
from numasched.formats import load_fleet
from numasched.formats._internal import Source, fields
from numasched.hardware._internal import fleet_without_expired
from numasched.model import Fleet, Host
from numasched.operations._audit.consistency import inconsistencies
from numasched.operations._audit.listing import Listing, ListingSource, Phase, load_listing
from numasched.operations._audit.report import AuditFinding, AuditReport
from numasched.operations._audit.rules import ClaimProblem, HostNames, find_problem
from numasched.scheduler._internal import keep_only
from numasched.stores import Store
from numasched.stores._internal import Backend, Transaction, backend_of, transact

GRACE = timedelta(hours=1)
_MAX_MISSING = 100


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
    findings += inconsistencies(attrs.evolve(fleet, hosts=tuple(hosts.values())), conf, now, grace)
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
