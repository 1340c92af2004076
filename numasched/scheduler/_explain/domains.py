"""Counting a decision's verdicts by the domains of a label."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from numasched.model._internal import FrozenDict, unknown_label
from numasched.scheduler._explain.diagnosis import Diagnosis
from numasched.scheduler._explain.findings import DomainTally


class HostOutcome(NamedTuple):
    labels: Mapping[str, str]
    #: The text under which the tally counts the host, or None if it fits.
    refusal: str | None


def host_outcomes(diagnosis: Diagnosis) -> list[HostOutcome]:
    hosts, refusals = diagnosis.hosts, dict[int, str]()
    for rejection in diagnosis.rejections:
        (row,) = rejection.nearest(1)
        refusals |= dict.fromkeys(rejection.rows.tolist(), rejection.reason(row, hosts[row]).summary())
    return [HostOutcome(host.all_labels, refusals.get(row)) for row, host in enumerate(hosts)]


def tally_by_label(outcomes: Sequence[HostOutcome], label: str) -> tuple[DomainTally, ...]:
    by_domain: dict[str | None, Counter[str | None]] = {}
    for labels, refusal in outcomes:
        by_domain.setdefault(labels.get(label), Counter())[refusal] += 1
    if not any(by_domain):
        raise unknown_label(label, {name for labels, _ in outcomes for name in labels})
    tallies = [
        DomainTally(
            domain=domain,
            hosts=counts.total(),
            fitting=counts[None],
            refused=FrozenDict({text: count for text, count in counts.most_common() if text is not None}),
        )
        for domain, counts in by_domain.items()
    ]
    return tuple(sorted(tallies, key=lambda tally: (-tally.fitting, tally.domain is None, tally.domain)))
