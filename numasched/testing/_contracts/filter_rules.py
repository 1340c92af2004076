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
    alike,
    changing_fleet,
    shown,
    steady_answers,
)
from numasched.testing._contracts.variants import like_request
from numasched.testing._contracts.world import READ_ONLY, Broken, Excused, World, copy_of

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


def check(world: World) -> str | None:
    """Raise `Broken` if the filter breaks its contract. Otherwise say what the sample left untested."""
    plugin = world.subject.fresh()
    answers = steady_answers(world, _verdict)
    verdicts = {bool(answer.value) for _, row in answers for answer in row.values()}
    _check_applies(world, plugin)
    if isinstance(plugin, KeyedFilter):
        _check_key(world, plugin, answers)
    if isinstance(plugin, ArrayFilter):
        for when, columns in changing_fleet(world):
            for request, row in answers:
                with suppress(Excused):
                    verdicts.update(_check_arrays(world, plugin, columns, request, row, when))
    for request, row in answers:
        with suppress(Excused):
            scopes = _check_scopes(world, plugin, request)
            if _is_cacheable(plugin):
                _check_cacheable(world, plugin, request, row)
            if _is_cacheable(plugin) or plugin.local:
                _check_local(world, plugin, request, row)
            elif not scopes:
                _check_needs_no_scope(world, plugin, request)
    return None if len(verdicts) == 2 else "passed no host" if True not in verdicts else "refused no host"


def _is_cacheable(plugin: Filter) -> bool:
    return isinstance(plugin, KeyedFilter | ArrayFilter) and plugin.cacheable


def _verdict(world: World, plugin: Filter, host: HostState, request: RequestContext, when: str) -> Any:
    if not world.call(plugin.applies, request):
        return True
    verdict: object = world.call(plugin.host_passes, host, request, when=when)
    if verdict is True or verdict is np.True_:
        return True
    _check_reason(verdict, f"host_passes gave {Answer(host, when, verdict)}", host, request)
    return verdict


def _check_reason(reason: object, facts: str, host: HostState, request: RequestContext) -> None:
    if not isinstance(reason, Reason) or not isinstance(reason.code, str) or not reason.code:
        raise Broken(_REASON, facts, request, [host])
    try:
        str(reason)
    except Exception as error:
        raise Broken(_REASON, f"{facts}, and its text raised {error!r}", request, [host]) from error


def _check_applies(world: World, plugin: Filter) -> None:
    for request in world.requests:
        with suppress(Excused):
            for host in () if world.call(plugin.applies, request) else world.hosts:
                verdict: object = True
                with suppress(Exception):  # it may count on not being asked
                    verdict = plugin.host_passes(host, request)
                if not verdict:
                    facts = f"applies gave False, but host_passes {Answer(host, '', verdict)}"
                    raise Broken("every host must pass where it does not apply", facts, request, [host])


def _check_key(world: World, plugin: KeyedFilter, answers: Answers) -> None:
    keys: dict[tuple[str, str], Hashable] = {}
    for when, hosts in world.states.items():
        for host in hosts:
            with suppress(Excused):
                key, again = (world.call(plugin.key, host, when=when) for _ in range(2))
                try:
                    is_steady = len({key, again}) == 1
                except TypeError:
                    is_steady = False
                if not is_steady:
                    facts = f"key gave {Answer(host, when, key)}"
                    raise Broken("its key must be hashable, and the same each time", facts, hosts=[host])
                keys[when, host.name] = key
    for request, row in answers:
        firsts: dict[Hashable, Answer] = {}
        for case, answer in row.items():
            first = firsts.setdefault(keys[case], answer) if case in keys else answer
            if not alike(first.value, answer.value):
                facts = f"it gave {first} and {answer}, though both have the key {keys[case]!r}"
                rule = "its key must hold all that host_passes reads of a host"
                raise Broken(rule, facts, request, [first.host, answer.host])


def _check_arrays(
    world: World, plugin: ArrayFilter, columns: Columns, request: RequestContext, row: Row, when: str
) -> list[bool]:
    """Compare `checks` on the whole fleet with `narrow` and `host_passes`, and return its verdicts."""
    if not world.call(plugin.applies, request):
        return []
    everyone = np.ones(len(columns), bool)
    passes, repeated = (_passing_checks(world, plugin, columns, request, everyone.copy()) for _ in range(2))
    for host in _differing(columns.hosts, passes, repeated):
        raise Broken(DETERMINISTIC, f"checks gave two answers for host {host.name}{when}", request, [host])
    afresh = _passing_checks(world, plugin, Columns(columns.hosts), request, everyone.copy())
    for host in _differing(columns.hosts, passes, afresh):
        raise Broken(FIXED, f"checks gave a stale answer for host {host.name}{when}", request, [host])
    _check_narrow(world, plugin, columns, request, everyone, when)
    for parity in (0, 1):  # a claim asks about one candidate, and must get the same answer
        half = np.arange(len(columns)) % 2 == parity
        fewer = _check_narrow(world, plugin, columns, request, half, when)
        for host in _differing(columns.hosts, passes & half, fewer):
            facts = f"checks gave another answer for host {host.name}{when} among fewer candidates"
            raise Broken(_CANDIDATES, facts, request, [host])
    is_derived = type(plugin).host_passes is ArrayFilter.host_passes
    if plugin.local or plugin.cacheable or not is_derived:  # any other may look across hosts
        for host, passed in zip(columns.hosts, passes, strict=True):
            if (answer := row.get((when, host.name))) and passed != bool(answer.value):
                rule = _AGREE if not is_derived else _CACHEABLE if plugin.cacheable else _LOCAL
                facts = f"host_passes gave {answer}, but the checks of the whole fleet {passed}"
                raise Broken(rule, facts, request, [host])
    return [bool(passed) for passed in passes]


def _differing(hosts: Sequence[HostState], first: Mask, second: Mask) -> list[HostState]:
    return [hosts[index] for index in np.flatnonzero(first != second)]


def _check_narrow(
    world: World, plugin: ArrayFilter, columns: Columns, request: RequestContext, candidates: Mask, when: str
) -> Mask:
    """Compare `narrow` with `checks`, and return the candidates that pass."""
    given = candidates.copy()
    passes = _passing_checks(world, plugin, columns, request, given)
    narrowed = world.call(plugin.narrow, columns, request, given, on=columns.hosts)
    _check_mask(narrowed, "narrow gave", columns, request)
    if not np.array_equal(given, candidates):
        raise Broken(READ_ONLY, "it changed the candidates", request)
    for index in np.flatnonzero(narrowed != passes):
        host, role = columns.hosts[index], "a candidate" if candidates[index] else "no candidate"
        facts = f"narrow gave {narrowed[index]} for host {host.name}{when}, which was {role}"
        raise Broken(_AGREE, f"{facts}, but checks {passes[index]}", request, [host])
    return passes


def _passing_checks(
    world: World, plugin: ArrayFilter, columns: Columns, request: RequestContext, candidates: Mask
) -> Mask:
    def checks(request: RequestContext) -> list[Check]:
        return list(plugin.checks(columns, request, candidates))

    passes = candidates.copy()
    for one in world.call(checks, request, on=columns.hosts):
        _check_mask(getattr(one, "passes", one), "a check has", columns, request)
        for index in np.flatnonzero(passes & ~one.passes)[:2].tolist():
            host = columns.hosts[index]
            reason = world.call(reason_for, one, index, host)
            _check_reason(reason, f"a check gave {Answer(host, '', reason)}", host, request)
        passes &= one.passes
    return passes


def _check_mask(mask: object, source: str, columns: Columns, request: RequestContext) -> None:
    if not isinstance(mask, np.ndarray) or mask.dtype != bool or mask.shape != (len(columns),):
        raise Broken("it must give an array with one bool for each host", f"{source} {mask!r}", request)


def _check_cacheable(world: World, plugin: Filter, request: RequestContext, row: Row) -> None:
    like = like_request(request)
    for (when, name), answer in row.items():
        now = row.get(("", name), answer)
        if bool(answer.value) != bool(now.value):
            raise Broken(_CACHEABLE, f"it gave {now}, but {answer}", request, [answer.host])
        with suppress(Excused):
            if not when and bool(other := _verdict(world, plugin, now.host, like, "")) != bool(now.value):
                facts = f"it gave {now}, but {shown(other)} if the request has nothing else"
                raise Broken(_CACHEABLE, facts, request, [now.host])


def _check_local(world: World, plugin: Filter, request: RequestContext, row: Row) -> None:
    answers = [answer for answer in row.values() if not answer.when]
    for picked in [answer.host for answer in answers if answer.value][-1:]:
        later = next_in_batch(request, picked.name, request.instance)
        for answer in answers:
            with suppress(Excused):
                verdict = _verdict(world, plugin, answer.host, later, "")
                is_exempt = answer.host is picked and not _is_cacheable(plugin)
                if bool(verdict) != bool(answer.value) and not is_exempt:
                    facts = f"it gave {answer}, but {shown(verdict)} after a pick of {picked.name}"
                    rule = _CACHEABLE if _is_cacheable(plugin) else _LOCAL
                    raise Broken(rule, facts, request, [answer.host, picked])


def _check_scopes(world: World, plugin: Filter, request: RequestContext) -> set[str]:
    """Check that `scopes` gives the same names each time, and return them."""

    def scopes(request: RequestContext, plugin: Filter) -> object:
        names: object = plugin.scopes(request)
        return [names] if isinstance(names, str) else list(names) if isinstance(names, Iterable) else names

    answers = []
    for instance in (plugin, plugin, copy_of(world.subject.plugin)):
        names = world.call(scopes, request, instance)
        if not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
            raise Broken("its scopes must be non-empty strings", f"scopes gave {names!r}", request)
        answers.append(sorted(set(names)))
        if answers[-1] != answers[0]:
            facts = f"scopes gave {answers[0]}, and then {answers[-1]}"
            raise Broken("its scopes must be the same each time for one request", facts, request)
    return set(answers[0])


def _check_needs_no_scope(world: World, plugin: Filter, request: RequestContext) -> None:
    """Check that claims on some hosts, which a racing scheduler could make, change no verdict on the rest."""

    def passing(hosts: Sequence[HostState], request: RequestContext) -> Mask:
        if isinstance(plugin, ArrayFilter) and world.call(plugin.applies, request):
            return _passing_checks(world, plugin, Columns(hosts), request, np.ones(len(hosts), bool))
        return np.array([bool(_verdict(world, plugin, host, request, "")) for host in hosts])

    before = passing(world.hosts, request)
    for parity, (when, changed) in itertools.product((0, 1), world.states.items()):
        unchanged = np.arange(len(world.hosts)) % 2 == parity
        hosts = [old if same else new for old, new, same in zip(world.hosts, changed, unchanged, strict=True)]
        later = request
        if request.server_group and not when:
            members = {host.name: 1 for host in itertools.compress(hosts, ~unchanged)}
            later = attrs.evolve(request, group_hosts=FrozenDict({**members, **request.group_hosts}))
        for host in _differing(hosts, before & unchanged, passing(hosts, later) & unchanged):
            facts = f"it names none, but its verdict on host {host.name} changed with other hosts' guests"
            raise Broken("it must name a scope if it reads the guests of other hosts", facts, request)
