"""Why a request went where it did, or nowhere. Each part is worked out when it is first asked for."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from numasched.errors import PluginError, printable
from numasched.filters._internal import RequestedHosts
from numasched.formats import dump
from numasched.formats._internal import counted, fields, register
from numasched.hardware._internal import SEARCH_LIMIT
from numasched.model import Reason
from numasched.model._internal import FrozenDict, unknown_host
from numasched.scheduler._explain.diagnosis import Diagnosis, Rejection
from numasched.scheduler._explain.domains import HostOutcome, host_outcomes, tally_by_label
from numasched.scheduler._explain.findings import (
    DomainTally,
    HostVerdict,
    Miss,
    Preemption,
    Suggestion,
    Tally,
)
from numasched.scheduler._filtering import reasons_on
from numasched.scheduler._plugins import FleetFilter
from numasched.scheduler._ranking import Ranking
from numasched.scheduler._results import Grounds, LazyList, Refusals
from numasched.scheduler._scoring import UNIT

_SHOWN = 3
_MAX_TALLY_LINES = 20
_GANG_FINDINGS = ("reason", "placement")
_FINDINGS = (
    "instance",
    "placed",
    "fitting",
    "total",
    "stages",
    "tally",
    "nearest",
    "suggestions",
    "best",
    "preemption",
    "victims",
)


class Explanation:
    """How every host fared with one request, as the fleet was at that moment.

    `str` gives the whole of it for people, and `numasched.dump` for programs.
    """

    #: The instance. For a refused batch, it is the one that found no host.
    instance: str | None
    #: Whether the request would be placed.
    placed: bool
    #: How many hosts could take the instance.
    fitting: int
    #: How many hosts there are.
    total: int
    #: Why instances that each fit alone were refused together, as in ``search-limit``. Otherwise None.
    reason: Reason | None
    #: For a gang that would be placed, the host of each instance. The rest is then about its first.
    placement: Mapping[str, str]
    #: For a request to ``preempt`` that does not fit as things are: the victims, or what is in the way.
    preemption: Preemption | None

    def __init__(self) -> None:
        raise TypeError("an Explanation comes from Scheduler.explain() or from NoValidHost")

    _diagnosis: Diagnosis
    _ranking: Ranking | None
    _suggest: Callable[[], tuple[Suggestion, ...]]
    _subject: str

    @cached_property
    def stages(self) -> Mapping[str, int]:
        """How many hosts each stage refused, in the order in which they ran."""
        counts = dict.fromkeys(self._diagnosis.stages, 0)
        for rejection in self._diagnosis.rejections:
            counts[rejection.stage] += len(rejection.rows)
        return FrozenDict(counts)

    @cached_property
    def tally(self) -> tuple[Tally, ...]:
        """The refused hosts, counted by their first reason. The commonest comes first."""
        merged: dict[tuple[str, str], Tally] = {}
        for rejection in self._diagnosis.rejections:
            (miss,) = self._misses(rejection, 1)
            text = miss.reason.summary()
            earlier = merged.get((rejection.stage, text))
            count = len(rejection.rows) + (earlier.count if earlier else 0)
            merged[rejection.stage, text] = Tally(count, rejection.stage, str(miss.reason.code), text, miss)
        return tuple(sorted(merged.values(), key=lambda tally: -tally.count))

    @cached_property
    def nearest(self) -> tuple[Miss, ...]:
        """The few refused hosts that passed the most checks, and then fell short by the least."""
        rejections = [
            rejection
            for rejection in reversed(self._diagnosis.rejections)
            if rejection.stage != RequestedHosts.__name__
        ]
        return tuple(
            islice((miss for rejection in rejections for miss in self._misses(rejection, _SHOWN)), _SHOWN)
        )

    @cached_property
    def suggestions(self) -> tuple[Suggestion, ...]:
        """For a refusal, changes to the request that were tried and would fit. The smallest comes first."""
        return () if self.placed else self._suggest()

    @cached_property
    def victims(self) -> tuple[str, ...]:
        """The guests that the request would preempt."""
        return self.preemption.victims if self.preemption else ()

    @cached_property
    def best(self) -> tuple[str, ...]:
        """The first few hosts of the ranking, or the one to preempt on."""
        if self.preemption and self.preemption.victims:
            return (self.preemption.host or "",)
        ranking = self._ranking
        return tuple(map(ranking.name, ranking.best(_SHOWN))) if ranking else ()

    @cached_property
    def hosts(self) -> Mapping[str, HostVerdict]:
        """The verdict on each host, by name."""
        return _Verdicts(self._diagnosis, self._ranking)

    def by_label(self, label: str) -> tuple[DomainTally, ...]:
        """Count the hosts in each domain of a label, such as each rack. The most fitting come first.

        Raises `InvalidRequest` if no host has the label.
        """
        return tally_by_label(self._outcomes, fields.name_argument("label", label))

    @cached_property
    def _outcomes(self) -> list[HostOutcome]:
        return host_outcomes(self._diagnosis)

    def _misses(self, rejection: Rejection, count: int) -> list[Miss]:
        hosts = self._diagnosis.hosts
        return [
            Miss(hosts[row].name, rejection.stage, rejection.reason(row, hosts[row]))
            for row in rejection.nearest(count)
        ]

    def summary(self) -> str:
        """Return the outcome and the tally as text."""
        fit = f"{self.fitting} of {self.total} fit"
        head = (
            f"Best host for {self._subject}: {self.best[0]}; {fit}."
            if self.placed
            else f"No valid host for {self._subject}: {fit}."
        )
        if self.reason is not None and self.reason.code == SEARCH_LIMIT:
            head = f"No host was found for {self._subject}."
        width = len(str(self.total))
        lines = [
            f"  {tally.count:>{width}}  {tally.text}{_nearest(tally.nearest)}"
            for tally in self.tally[:_MAX_TALLY_LINES]
        ]
        if rest := sum(tally.count for tally in self.tally[_MAX_TALLY_LINES:]):
            lines.append(f"  {rest:>{width}}  for other reasons")
        if self.preemption:
            lines.append(str(self.preemption))
        return "\n".join(map(printable, [*self._gang_lines(head), *lines]))

    def _gang_lines(self, head: str) -> list[str]:
        if not self.placement:
            return [head] if self.reason is None else [head, f"  {self.reason.code}: {self.reason}"]
        lines = [f"  {name} on {host}" for name, host in islice(self.placement.items(), _MAX_TALLY_LINES)]
        if more := len(self.placement) - len(lines):
            lines.append(f"  and {more} more")
        return [
            f"All {len(self.placement)} instances fit together.",
            *lines,
            "By itself, the first would fare like this:",
            head,
        ]

    def describe(self, host: str) -> str:
        """Describe one host's reasons, or its weight. Raises `InvalidFleet` if there was no such host."""
        host = fields.name_argument("host", host)
        if host not in self.hosts:
            raise unknown_host(host, list(self.hosts))
        verdict = self.hosts[host]
        if verdict.weight is None:
            return printable(f"{host} is refused by {verdict.stage}: {'; '.join(map(str, verdict.reasons))}")
        shares = ", ".join(f"{name} {share:+.3f}" for name, share in verdict.shares.items() if share)
        once = f" once it programs {counted(verdict.changes, 'function')}" if verdict.changes else ""
        return printable(
            f"{host} fits{once}, with weight {verdict.weight:.3f}" + (f": {shares}" if shares else "")
        )

    def __str__(self) -> str:
        sections: dict[str, list[Any]] = {"Ranking:": [self.describe(host) for host in self.best]}
        if self.victims:
            sections = {"Victims:": list(self.victims)}
        elif not self.placed:
            sections = {
                "In the way:": list(self.preemption.blockers if self.preemption else ()),
                "Nearest misses:": list(self.nearest),
                "It would fit if you:": [
                    f"{suggestion.text} ({counted(suggestion.hosts, 'host')})"
                    for suggestion in self.suggestions
                ],
            }
        lines = [self.summary()]
        for title, entries in sections.items():
            lines += [title, *[f"  {printable(str(entry))}" for entry in entries]] if entries else []
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Explanation for {self._subject!r}: {self.fitting} of {self.total} hosts fit>"

    def __getstate__(self) -> dict[str, Any]:
        """Pickle only the findings, not the fleet and the plugins behind them."""
        return {
            **{name: getattr(self, name) for name in (*_FINDINGS, *_GANG_FINDINGS, "_subject")},
            "hosts": FrozenDict(self.hosts),
            "_outcomes": self._outcomes,
        }


def new_explanation(
    diagnosis: Diagnosis,
    ranking: Ranking | None,
    instance: str | None,
    subject: str,
    suggest: Callable[[], tuple[Suggestion, ...]] = tuple,
) -> Explanation:
    explanation = Explanation.__new__(Explanation)
    explanation.instance = instance
    explanation.fitting = len(ranking or ())
    explanation.preemption = diagnosis.preemption
    explanation.placed = explanation.fitting > 0 or bool(explanation.victims)
    explanation.total = len(diagnosis.hosts)
    explanation.reason, explanation.placement = diagnosis.reason, diagnosis.placement
    explanation._ranking = ranking
    explanation._diagnosis, explanation._subject, explanation._suggest = diagnosis, subject, suggest
    return explanation


def grounds_of_refusal(explanation: Explanation) -> Grounds:
    """Sum up a refusal by stage. Each example is the nearest miss for one of the stage's reasons."""

    def tally() -> list[Refusals]:
        misses = [line.nearest for line in explanation.tally]
        return [
            Refusals(stage, count, tuple([miss for miss in misses if miss.stage == stage][:_SHOWN]))
            for stage, count in sorted(explanation.stages.items(), key=lambda entry: -entry[1])
            if count
        ]

    return Grounds((), LazyList(tally))


def _nearest(miss: Miss) -> str:
    reason = miss.reason
    if not (
        isinstance(reason.found, int | float) and isinstance(reason.needed, int | float) and reason.found
    ):
        return ""
    unit = (
        f" {reason.subject}"
        if reason.cell is not None and str(reason.subject) not in reason.summary()
        else ""
    )
    cell = "" if reason.cell is None else f" cell {reason.cell}"
    return f" (nearest: {miss.host}{cell}, with {reason.found:.10g}{unit})"


class _Verdicts(Mapping[str, HostVerdict]):
    def __init__(self, diagnosis: Diagnosis, ranking: Ranking | None) -> None:
        self._ranking = ranking
        self._diagnosis = diagnosis
        self._rows = {host.name: row for row, host in enumerate(diagnosis.hosts)}
        self._rejection_of = np.full(len(diagnosis.hosts), -1)
        for number, rejection in enumerate(diagnosis.rejections):
            self._rejection_of[rejection.rows] = number
        terms = ranking.terms if ranking else []
        self._scores = [(term.weigher.name, term.scores()) for term in terms]

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __getitem__(self, name: str) -> HostVerdict:
        row, ranking = self._rows[name], self._ranking
        if self._rejection_of[row] >= 0 or ranking is None:
            return self._refused(self._diagnosis.rejections[self._rejection_of[row]], row)
        position = int(ranking.rows.searchsorted(row))
        shares: dict[str, float] = {}
        for weigher, scores in self._scores:
            share = 0.0 if scores is None else round(scores.item(position)) / UNIT
            shares[weigher] = shares.get(weigher, 0.0) + share
        changes = 0 if ranking.changes is None else ranking.changes.item(position)
        return HostVerdict(True, weight=ranking.weight(position), shares=FrozenDict(shares), changes=changes)

    def _refused(self, rejection: Rejection, row: int) -> HostVerdict:
        host, prepared = self._diagnosis.hosts[row], self._diagnosis.prepared
        reasons = [rejection.reason(row, host)]
        if prepared is not None:
            filters = [plugin for plugin in prepared.chain.filters if isinstance(plugin, FleetFilter)]
            names = [plugin.name for plugin in filters]
            later = filters[names.index(rejection.stage) + 1 :] if rejection.stage in names else ()
            # A plugin need not cope with a host that an earlier stage refused.
            with contextlib.suppress(PluginError):
                for reason in reasons_on(host, prepared.request, later):
                    reasons += [] if reason in reasons else [reason]
        return HostVerdict(False, rejection.stage, tuple(reasons))


@register(Explanation)
def _dump_explanation(explanation: Explanation) -> dict[str, Any]:
    of_gang = [name for name in _GANG_FINDINGS if getattr(explanation, name) not in (None, {})]
    fields = (*_FINDINGS, *of_gang, "hosts")
    return {"summary": explanation.summary(), **{name: dump(getattr(explanation, name)) for name in fields}}
