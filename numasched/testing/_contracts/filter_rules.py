"""The contract of a filter."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import attrs
import numpy as np

from numasched.filters import ArrayFilter, Check, Filter, KeyedFilter
from numasched.filters._internal import reason_for
from numasched.fleet import Columns, HostState
from numasched.hardware._internal import Mask
from numasched.model import Reason
from numasched.model._internal import FrozenDict
from numasched.plugins import RequestContext
from numasched.plugins._internal import next_in_batch
from numasched.testing._contracts.answers import (
    DETERMINISTIC,
    FIXED,
    Answer,
    Answers,
    changing_fleet,
    consistent_answers,
    same_value,
    shown,
)
from numasched.testing._contracts.harness import (
    READ_ONLY,
    ContractViolation,
    Harness,
    SkippedCase,
    cache_equivalent,
    copy_of,
    declared_usage,
)

_REASON = "it must give True, or a Reason for a refusal"
_CACHEABLE = (
    "being cacheable, it may read only a host's inventory and aggregates, "
    "and a request's flavor, image, ports and zone"
)
_LOCAL = "being local, its verdict on a host must not depend on the other hosts or their guests"
_CANDIDATES = "its verdict on a host must not depend on which other hosts are candidates"
_AGREE = "checks, narrow and host_passes must agree"

Row = dict[tuple[str, str], Answer]


def exercise(plugin: Filter, host: HostState, request: RequestContext) -> None:
    if isinstance(plugin, KeyedFilter):
        plugin.key(host)
    if plugin.applies(request):
        plugin.host_passes(host, request)
        if isinstance(plugin, ArrayFilter) and type(plugin).host_passes is not ArrayFilter.host_passes:
            ArrayFilter.host_passes(plugin, host, request)


def check(harness: Harness) -> str | None:
    """Raise `ContractViolation` if the contract is broken. Otherwise say what the input left untested."""
    plugin = harness.subject.fresh()
    answers = consistent_answers(harness, _verdict)
    verdicts = {bool(answer.value) for _, row in answers for answer in row.values()}
    _check_applies(harness, plugin)
    if isinstance(plugin, KeyedFilter):
        _check_key(harness, plugin, answers)
    if isinstance(plugin, ArrayFilter):
        for when, columns in changing_fleet(harness):
            for request, row in answers:
                with suppress(SkippedCase):
                    verdicts.update(_check_arrays(harness, plugin, columns, request, row, when))
    for request, row in answers:
        with suppress(SkippedCase):
            scopes = _check_scopes(harness, plugin, request)
            if _is_cacheable(plugin):
                _check_cacheable(harness, plugin, request, row)
            if _is_cacheable(plugin) or plugin.local:
                _check_local(harness, plugin, request, row)
            elif not scopes:
                _check_needs_no_scope(harness, plugin, request)
            if level := declared_usage(plugin):
                _check_reads_usage(harness, plugin, level, request, row)
    return None if len(verdicts) == 2 else "passed no host" if True not in verdicts else "refused no host"


def _is_cacheable(plugin: Filter) -> bool:
    return isinstance(plugin, KeyedFilter | ArrayFilter) and plugin.cacheable


def _verdict(harness: Harness, plugin: Filter, host: HostState, request: RequestContext, when: str) -> Any:
    if not harness.call(plugin.applies, request):
        return True
    verdict: object = harness.call(plugin.host_passes, host, request, when=when)
    if verdict is True or verdict is np.True_:
        return True
    _check_reason(verdict, f"host_passes gave {Answer(host, when, verdict)}", host, request)
    return verdict


def _check_reason(reason: object, details: str, host: HostState, request: RequestContext) -> None:
    if not isinstance(reason, Reason) or not isinstance(reason.code, str) or not reason.code:
        raise ContractViolation(_REASON, details, request, [host])
    try:
        str(reason)
    except Exception as error:
        raise ContractViolation(
            _REASON, f"{details}, and its text raised {error!r}", request, [host]
        ) from error


def _check_applies(harness: Harness, plugin: Filter) -> None:
    for request in harness.requests:
        with suppress(SkippedCase):
            for host in () if harness.call(plugin.applies, request) else harness.hosts:
                verdict: object = True
                with suppress(Exception):  # it may rely on not being called here
                    verdict = plugin.host_passes(host, request)
                if not verdict:
                    details = f"applies gave False, but host_passes {Answer(host, '', verdict)}"
                    raise ContractViolation(
                        "every host must pass where it does not apply", details, request, [host]
                    )


def _check_key(harness: Harness, plugin: KeyedFilter, answers: Answers) -> None:
    keys: dict[tuple[str, str], Hashable] = {}
    for when, hosts in harness.states.items():
        for host in hosts:
            with suppress(SkippedCase):
                key, again = (harness.call(plugin.key, host, when=when) for _ in range(2))
                try:
                    is_stable = len({key, again}) == 1
                except TypeError:
                    is_stable = False
                if not is_stable:
                    details = f"key gave {Answer(host, when, key)}"
                    raise ContractViolation(
                        "its key must be hashable, and the same each time", details, hosts=[host]
                    )
                keys[when, host.name] = key
    for request, row in answers:
        firsts: dict[Hashable, Answer] = {}
        for case, answer in row.items():
            first = firsts.setdefault(keys[case], answer) if case in keys else answer
            if not same_value(first.value, answer.value):
                details = f"it gave {first} and {answer}, though both have the key {keys[case]!r}"
                rule = "its key must hold all that host_passes reads of a host"
                raise ContractViolation(rule, details, request, [first.host, answer.host])


def _check_arrays(
    harness: Harness, plugin: ArrayFilter, columns: Columns, request: RequestContext, row: Row, when: str
) -> list[bool]:
    """Compare `checks` on the whole fleet with `narrow` and `host_passes`, and return its verdicts."""
    if not harness.call(plugin.applies, request):
        return []
    everyone = np.ones(len(columns), bool)
    passes, repeated = (_passing_checks(harness, plugin, columns, request, everyone.copy()) for _ in range(2))
    for host in _differing(columns.hosts, passes, repeated):
        raise ContractViolation(
            DETERMINISTIC, f"checks gave two answers for host {host.name}{when}", request, [host]
        )
    afresh = _passing_checks(harness, plugin, Columns(columns.hosts), request, everyone.copy())
    for host in _differing(columns.hosts, passes, afresh):
        raise ContractViolation(
            FIXED, f"checks gave a stale answer for host {host.name}{when}", request, [host]
        )
    _check_narrow(harness, plugin, columns, request, everyone, when)
    for parity in (0, 1):  # a claim asks about one candidate, and must get the same answer
        half = np.arange(len(columns)) % 2 == parity
        fewer = _check_narrow(harness, plugin, columns, request, half, when)
        for host in _differing(columns.hosts, passes & half, fewer):
            details = f"checks gave another answer for host {host.name}{when} among fewer candidates"
            raise ContractViolation(_CANDIDATES, details, request, [host])
    is_derived = type(plugin).host_passes is ArrayFilter.host_passes
    if plugin.local or plugin.cacheable or not is_derived:  # any other may look across hosts
        for host, passed in zip(columns.hosts, passes, strict=True):
            if (answer := row.get((when, host.name))) and passed != bool(answer.value):
                rule = _AGREE if not is_derived else _CACHEABLE if plugin.cacheable else _LOCAL
                details = f"host_passes gave {answer}, but the checks of the whole fleet {passed}"
                raise ContractViolation(rule, details, request, [host])
    return [bool(passed) for passed in passes]


def _differing(hosts: Sequence[HostState], first: Mask, second: Mask) -> list[HostState]:
    return [hosts[index] for index in np.flatnonzero(first != second).tolist()]


def _check_narrow(
    harness: Harness,
    plugin: ArrayFilter,
    columns: Columns,
    request: RequestContext,
    candidates: Mask,
    when: str,
) -> Mask:
    """Compare `narrow` with `checks`, and return the candidates that pass."""
    given = candidates.copy()
    passes = _passing_checks(harness, plugin, columns, request, given)
    narrowed = harness.call(plugin.narrow, columns, request, given, on=columns.hosts)
    _check_mask(narrowed, "narrow gave", columns, request)
    if not np.array_equal(given, candidates):
        raise ContractViolation(READ_ONLY, "it changed the candidates", request)
    for index in np.flatnonzero(narrowed != passes).tolist():
        host, role = columns.hosts[index], "a candidate" if candidates[index] else "no candidate"
        details = f"narrow gave {narrowed[index]} for host {host.name}{when}, which was {role}"
        raise ContractViolation(_AGREE, f"{details}, but checks {passes[index]}", request, [host])
    return passes


def _passing_checks(
    harness: Harness, plugin: ArrayFilter, columns: Columns, request: RequestContext, candidates: Mask
) -> Mask:
    def checks(request: RequestContext) -> list[Check]:
        return list(plugin.checks(columns, request, candidates))

    passes = candidates.copy()
    for test in harness.call(checks, request, on=columns.hosts):
        _check_mask(getattr(test, "passes", test), "a check has", columns, request)
        for index in np.flatnonzero(passes & ~test.passes)[:2].tolist():
            host = columns.hosts[index]
            reason = harness.call(reason_for, test, index, host)
            _check_reason(reason, f"a check gave {Answer(host, '', reason)}", host, request)
        passes &= test.passes
    return passes


def _check_mask(mask: object, source: str, columns: Columns, request: RequestContext) -> None:
    if not isinstance(mask, np.ndarray) or mask.dtype != bool or mask.shape != (len(columns),):
        raise ContractViolation(
            "it must give an array with one bool for each host", f"{source} {mask!r}", request
        )


def _check_cacheable(harness: Harness, plugin: Filter, request: RequestContext, row: Row) -> None:
    like = cache_equivalent(request)
    for (when, name), answer in row.items():
        now = row.get(("", name), answer)
        if bool(answer.value) != bool(now.value):
            raise ContractViolation(_CACHEABLE, f"it gave {now}, but {answer}", request, [answer.host])
        with suppress(SkippedCase):
            if not when and bool(other := _verdict(harness, plugin, now.host, like, "")) != bool(now.value):
                details = f"it gave {now}, but {shown(other)} without the request's other keys"
                raise ContractViolation(_CACHEABLE, details, request, [now.host])


def _check_local(harness: Harness, plugin: Filter, request: RequestContext, row: Row) -> None:
    answers = [answer for answer in row.values() if not answer.when]
    for picked in [answer.host for answer in answers if answer.value][-1:]:
        later = next_in_batch(request, picked.name, request.instance)
        for answer in answers:
            with suppress(SkippedCase):
                verdict = _verdict(harness, plugin, answer.host, later, "")
                is_exempt = answer.host is picked and not _is_cacheable(plugin)
                if bool(verdict) != bool(answer.value) and not is_exempt:
                    details = f"it gave {answer}, but {shown(verdict)} after a pick of {picked.name}"
                    rule = _CACHEABLE if _is_cacheable(plugin) else _LOCAL
                    raise ContractViolation(rule, details, request, [answer.host, picked])


def _check_reads_usage(
    harness: Harness, plugin: Filter, level: str, request: RequestContext, row: Row
) -> None:
    """Check that the verdicts stay the same without what the filter promises not to read."""
    renamed = attrs.evolve(request, instance="another")
    for answer in row.values():
        host = answer.host
        if level != "all":
            bare = [attrs.evolve(guest, cells=(), devices=(), layout=None) for guest in host.allocations]
            building = host.num_io_ops - harness.with_guests(host, (), 0).num_io_ops  # a batch, not usage
            host = harness.with_guests(host, tuple(bare) if level == "counts" else (), building)
        verdict = _verdict(harness, plugin, host, renamed, answer.when)
        if bool(verdict) != bool(answer.value):
            rule = f"with reads_usage = {level!r}, it must ignore the instance's name and any other usage"
            raise ContractViolation(
                rule, f"it gave {answer}, but {shown(verdict)} without them", request, [host]
            )


def _check_scopes(harness: Harness, plugin: Filter, request: RequestContext) -> set[str]:
    """Check that `scopes` gives the same names each time, and return them."""

    def scopes(request: RequestContext, plugin: Filter) -> object:
        names: object = plugin.scopes(request)
        return [names] if isinstance(names, str) else list(names) if isinstance(names, Iterable) else names

    answers = []
    for instance in (plugin, plugin, copy_of(harness.subject.plugin)):
        names = harness.call(scopes, request, instance)
        if not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
            raise ContractViolation("its scopes must be non-empty strings", f"scopes gave {names!r}", request)
        answers.append(sorted(set(names)))
        if answers[-1] != answers[0]:
            details = f"scopes gave {answers[0]}, and then {answers[-1]}"
            raise ContractViolation("its scopes must be the same each time for one request", details, request)
    return set(answers[0])


def _check_needs_no_scope(harness: Harness, plugin: Filter, request: RequestContext) -> None:
    """Check that claims on some hosts, which a racing scheduler could make, change no verdict on the rest."""

    def passing(hosts: Sequence[HostState], request: RequestContext) -> Mask:
        if isinstance(plugin, ArrayFilter) and harness.call(plugin.applies, request):
            return _passing_checks(harness, plugin, Columns(hosts), request, np.ones(len(hosts), bool))
        return np.array([bool(_verdict(harness, plugin, host, request, "")) for host in hosts])

    before = passing(harness.hosts, request)
    for parity, (when, changed) in itertools.product((0, 1), harness.states.items()):
        unchanged = np.arange(len(harness.hosts)) % 2 == parity
        hosts = [
            old if same else new for old, new, same in zip(harness.hosts, changed, unchanged, strict=True)
        ]
        later = request
        if request.server_group and not when:
            members = {host.name: 1 for host in itertools.compress(hosts, ~unchanged)}
            later = attrs.evolve(request, group_hosts=FrozenDict({**members, **request.group_hosts}))
        for host in _differing(hosts, before & unchanged, passing(hosts, later) & unchanged):
            details = f"it names none, but its verdict on host {host.name} changed with other hosts' guests"
            raise ContractViolation(
                "it must name a scope if it reads the guests of other hosts", details, request
            )
