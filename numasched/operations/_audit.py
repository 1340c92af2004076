"""Comparing a fleet's claims with the instances that really exist."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta

import attrs

from numasched.conf import Config, load_config
from numasched.conf._internal import ConfigSource
from numasched.errors import LOG, InvalidInput, printable, some_of
from numasched.formats import load_fleet
from numasched.formats._internal import Source, repeated_instances
from numasched.hardware._internal import faults_of
from numasched.model import Fleet, Host
from numasched.operations._audit_listing import Life, Listing, ListingSource, load_listing
from numasched.operations._audit_rules import Holding, HostNames, Verdict, judge
from numasched.scheduler._internal import keep_only
from numasched.stores import Store
from numasched.stores._internal import Backend, Transaction, backend_of, transact

GRACE = timedelta(hours=1)
_MOST_MISSING = 100


@attrs.frozen
class AuditFinding:
    """One thing that an `audit` found. `str` gives a sentence.

    ``kind`` is ``missing``, ``deleted``, ``offloaded``, ``failed``, ``abandoned-move``, ``wrong-host``,
    ``unclaimed``, ``on-two-hosts``, ``given-twice``, ``overfull`` or ``misplaced``. ``remedy`` is
    ``release``, ``confirm`` or ``revert``, or None where that takes a person's judgement. ``done`` says
    whether the audit has applied it.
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
    """The ``findings`` of an `audit` of this many ``instances``.

    ``spared`` are those that would have been findings, but whose claims are too young to be judged or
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
    """Find claims that no instance uses, and anything that is given out twice or overfull.

    :param instances: every instance that exists. It maps each to its state in Nova's words, or to
        ``{"state", "task_state", "host", "flavor"}``; or it is what ``openstack server list --long -f json``
        prints; or a file with either. Without it, claims are only checked against each other.
    :param release: apply the remedies, which needs a store. A claim that has changed since it was judged
        is left alone, so schedulers may go on running.
    :param grace: spare claims that were made less than this before the list was, or since.
    :param max_missing: with ``release``, raise `InvalidInput` and release nothing if more instances than
        this are missing from the list. The default is a tenth of them, but from 1 to 100, and 0 for a list
        that has none of them.
    """
    conf = load_config(conf)
    _check_options(fleet_or_store, instances, release, grace, max_missing)
    backend = backend_of(fleet_or_store) if isinstance(fleet_or_store, Store) else None
    # The time comes first: a claim that is made while the list and the fleet are read is younger than it.
    now = (backend and backend.now()) or datetime.now(UTC)
    listing = None if instances is None else load_listing(instances)
    source = fleet_or_store.export_fleet() if isinstance(fleet_or_store, Store) else fleet_or_store
    fleet = load_fleet(source, conf=conf)
    hosts = {host.name: host for host in fleet.hosts}
    claims = _claims_in(fleet)
    findings: list[AuditFinding] = []
    spared: list[str] = []
    if listing is not None:
        names = HostNames(hosts)
        verdicts = {}
        for instance, holdings in claims.items():
            if verdict := judge(holdings, listing.find(instance), names):
                times = [allocation.claimed_at for _, allocation in holdings if allocation.claimed_at]
                if times and now - max(times) - listing.age < grace:
                    spared.append(instance)
                else:
                    verdicts[instance] = verdict
        if release:
            _doubt_listing(listing, claims, verdicts, max_missing)
        for instance, verdict in verdicts.items():
            if release and backend and verdict.remedy:
                if (after := _apply(backend, instance, claims[instance], verdict)) is None:
                    spared.append(instance)
                    continue
                hosts |= after
            findings.append(_finding(instance, claims[instance], verdict, release))
        findings += _unclaimed(listing, claims, names)
    findings += _faults(list(hosts.values()), conf)
    return AuditReport(len(claims), tuple(findings), tuple(spared))


def _check_options(
    source: object, instances: object, release: bool, grace: timedelta, max_missing: int | None
) -> None:
    if release and not isinstance(source, Store):
        raise InvalidInput("needs a store, since a fleet document is never written to", key="release")
    if release and instances is None:
        raise InvalidInput("needs the list of the instances that exist", key="release")
    if not isinstance(grace, timedelta) or grace < timedelta():
        raise InvalidInput("must be a timedelta of zero or more", key="grace", value=grace)
    if max_missing is not None and (not isinstance(max_missing, int) or max_missing < 0):
        raise InvalidInput("must be a whole number, 0 or more", key="max_missing", value=max_missing)


def _claims_in(fleet: Fleet) -> dict[str, list[Holding]]:
    claims: dict[str, list[Holding]] = {}
    for host in fleet.hosts:
        for allocation in host.allocations:
            claims.setdefault(allocation.instance, []).append((host.name, allocation))
    return claims


def _doubt_listing(
    listing: Listing, claims: Mapping[str, object], verdicts: Mapping[str, Verdict], limit: int | None
) -> None:
    """A list of one project, of another cloud or of nothing looks just like a cloud that was deleted."""
    missing = [instance for instance, verdict in verdicts.items() if verdict.kind == "missing"]
    if limit is None:
        knows_any = any(map(listing.ids_of, claims))
        limit = min(max(len(claims) // 10, 1), _MOST_MISSING) if knows_any else 0
    if len(missing) > limit:
        raise InvalidInput(
            f"the list lacks {len(missing)} of the store's {len(claims)} instances ({some_of(missing)}), "
            "so nothing was released",
            hint="list every project and cell, or if they are really gone allow that many with "
            f"--max-missing {len(missing)} (max_missing in a call)",
            file=listing.file,
        )


def _apply(
    backend: Backend, instance: str, judged: Sequence[Holding], verdict: Verdict
) -> dict[str, Host] | None:
    """The hosts after the remedy, or None if the instance no longer holds exactly what was judged."""

    def attempt(txn: Transaction) -> dict[str, Host] | None:
        holdings = txn.holdings(instance)
        if len(holdings) != len(judged) or any(holding not in judged for holding in holdings):
            return None
        keep_only(txn, instance, next((held for _, held in holdings if held == verdict.kept), None))
        txn.commit()
        return {name: txn.host(name) for name, _ in holdings}

    after = transact(backend, attempt)
    if after is not None:
        LOG.info("%s", printable(f"audit: {verdict.remedy} {instance}, which {verdict.problem}"))
    return after


def _finding(instance: str, holdings: Sequence[Holding], verdict: Verdict, applied: bool) -> AuditFinding:
    hosts = tuple(dict.fromkeys(name for name, _ in holdings))
    done = applied and verdict.remedy is not None
    return AuditFinding(verdict.kind, (instance,), hosts, verdict.problem, verdict.remedy, done)


def _unclaimed(listing: Listing, claims: Mapping[str, object], names: HostNames) -> Iterator[AuditFinding]:
    """Guests on the fleet's hosts whose CPUs and memory the fleet takes for free."""
    claimed = {each for instance in claims for each in listing.ids_of(instance)}
    for instance, listed in listing.by_id.items():
        if listed.life is Life.SETTLED and instance not in claimed and (host := names.ours(listed.host)):
            yield AuditFinding("unclaimed", (instance,), (host,), f"is {listed.state}, but has no claim")


def _faults(hosts: Sequence[Host], conf: Config) -> Iterator[AuditFinding]:
    for instance, first, second in repeated_instances(hosts):
        problem = "has claims on two hosts that are not the ends of a move"
        yield AuditFinding("on-two-hosts", (instance,), (first, second), problem)
    for host in hosts:
        for fault in faults_of(host, conf) if host.allocations else ():
            yield AuditFinding(fault.kind, fault.instances, (fault.host,), fault.problem)
