"""The contract of a filter."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import numpy as np

from numasched.filters import ArrayFilter, Check, Filter, KeyedFilter
from numasched.filters._internal import reason_for
from numasched.fleet import Columns, HostState
from numasched.hardware._internal import Mask
from numasched.model import Reason
from numasched.plugins import RequestContext
from numasched.testing._contracts.answers import (
    FIXED,
    INDEPENDENT,
    Answer,
    Answers,
    alike,
    changing_fleet,
    shown,
    steady_answers,
)
from numasched.testing._contracts.variants import after_a_pick, like_request
from numasched.testing._contracts.world import READ_ONLY, Broken, Excused, World

_REASON = "it must give True, or a Reason for a refusal"
_CACHEABLE = (
    "being cacheable, it may read only a host's inventory and aggregates, "
    "and a request's flavor, image, ports and zone"
)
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
    """Raise `Broken`, or say what the sample left untried."""
    plugin = world.subject.fresh()
    answers = steady_answers(world, _verdict)
    _check_applies(world, plugin)
    if isinstance(plugin, KeyedFilter):
        _check_key(world, plugin, answers)
    if isinstance(plugin, ArrayFilter):
        for when, columns in changing_fleet(world):
            for request, row in answers:
                with suppress(Excused):
                    _check_arrays(world, plugin, columns, request, row, when)
    if isinstance(plugin, KeyedFilter | ArrayFilter):
        for request, row in answers:
            if plugin.cacheable:
                _check_cacheable(world, plugin, request, row)
            if plugin.cacheable or plugin.local:
                _check_local(world, plugin, request, row)
    verdicts = {bool(answer.value) for _, row in answers for answer in row.values()}
    return None if len(verdicts) == 2 else "passed no host" if True not in verdicts else "refused no host"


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
) -> None:
    if not world.call(plugin.applies, request):
        return
    everyone = np.ones(len(columns), bool)
    for candidates in (everyone, np.arange(len(columns)) % 2 == 1):
        given = candidates.copy()
        passes = _passing_checks(world, plugin, columns, request, given)
        narrowed = world.call(plugin.narrow, columns, request, given, on=columns.hosts)
        _check_mask(narrowed, "narrow gave", columns, request)
        if not np.array_equal(given, candidates):
            raise Broken(READ_ONLY, "it changed the candidates", request)
        for index, host in enumerate(columns.hosts):
            if narrowed[index] != passes[index]:
                role = "a candidate" if candidates[index] else "no candidate"
                facts = f"narrow gave {narrowed[index]} for host {host.name}{when}, which was {role}"
                raise Broken(_AGREE, f"{facts}, but checks {passes[index]}", request, [host])
            answer = row.get((when, host.name))
            if answer and candidates[index] and passes[index] != bool(answer.value):
                is_derived = type(plugin).host_passes is ArrayFilter.host_passes
                afresh = _passing_checks(world, plugin, Columns(columns.hosts), request, given)
                rule = FIXED if afresh[index] != passes[index] else INDEPENDENT if is_derived else _AGREE
                facts = f"host_passes gave {answer}, but the checks of the whole fleet {passes[index]}"
                raise Broken(rule, facts, request, [host])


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
        later = after_a_pick(request, picked.name)
        for answer in answers:
            with suppress(Excused):
                verdict = _verdict(world, plugin, answer.host, later, "")
                is_exempt = answer.host is picked and not getattr(plugin, "cacheable", False)
                if bool(verdict) != bool(answer.value) and not is_exempt:
                    local = "being local, a pick must not change its verdict on other hosts"
                    facts = f"it gave {answer}, but {shown(verdict)} after a pick of {picked.name}"
                    rule = _CACHEABLE if getattr(plugin, "cacheable", False) else local
                    raise Broken(rule, facts, request, [answer.host, picked])
