"""The contract of a weigher."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from numasched.fleet import Columns, HostState
from numasched.plugins import RequestContext
from numasched.testing._contracts.answers import (
    FIXED,
    INDEPENDENT,
    Answer,
    Answers,
    changing_fleet,
    steady_answers,
)
from numasched.testing._contracts.world import Broken, Excused, World
from numasched.weighers import ArrayWeigher, FactWeigher, Weigher


def exercise(plugin: Weigher, host: HostState, request: RequestContext) -> None:
    plugin.multiplier(host)
    if plugin.applies(request):
        plugin.weigh(host, request)
        if isinstance(plugin, FactWeigher):
            plugin.fact(host)
        if isinstance(plugin, ArrayWeigher) and type(plugin).weigh is not ArrayWeigher.weigh:
            ArrayWeigher.weigh(plugin, host, request)


def check(world: World) -> str | None:
    """Raise `Broken`, or say what the sample left untried."""
    plugin = world.subject.fresh()
    if plugin.minval is not None and plugin.maxval is not None and plugin.minval >= plugin.maxval:
        raise Broken("its minval must be below its maxval", f"they are {plugin.minval} and {plugin.maxval}")
    answers = steady_answers(world, _weight)
    _check_multiplier(world, plugin)
    if isinstance(plugin, FactWeigher):
        _check_fact(world, plugin, answers)
    if isinstance(plugin, ArrayWeigher):
        _check_arrays(world, plugin, answers)
    varies = any(len({answer.value for answer in row.values()}) > 1 for _, row in answers)
    return None if varies else "gave all hosts the same weight"


def _weight(world: World, plugin: Weigher, host: HostState, request: RequestContext, when: str) -> Any:
    if not world.call(plugin.applies, request):
        return None
    return _number(world, plugin.weigh, host, when, request)


def _number(
    world: World, method: Callable[..., object], host: HostState, when: str, *request: RequestContext
) -> float:
    value = world.call(method, host, *request, when=when)
    if not isinstance(value, Real | np.bool_) or not math.isfinite(value):
        facts = f"{method.__name__} gave {Answer(host, when, value)}"
        raise Broken("it must give a finite number", facts, request[0] if request else None, [host])
    return float(value)


def _check_multiplier(world: World, plugin: Weigher) -> None:
    firsts: dict[object, Answer] = {}
    for when, hosts in world.states.items():
        for host in hosts:
            with suppress(Excused):
                answer = Answer(host, when, _number(world, plugin.multiplier, host, when))
                first = firsts.setdefault(host.aggregates, answer)
                if first.value != answer.value:
                    rule = "its multiplier may read only a host's aggregates"
                    raise Broken(rule, f"multiplier gave {first} and {answer}", hosts=[first.host, host])


def _check_fact(world: World, plugin: FactWeigher, answers: Answers) -> None:
    for request, row in answers:
        for (when, name), answer in row.items():
            if answer.value is None:
                continue
            with suppress(Excused):
                if (fact := _number(world, plugin.fact, answer.host, when)) != answer.value:
                    facts = f"weigh gave {answer}, but fact {fact!r}"
                    raise Broken("weigh and fact must agree", facts, request, [answer.host])
            now = row.get(("", name), answer)
            if plugin.fixed and now.value != answer.value:
                raise Broken(FIXED, f"fact gave {now}, but {answer}", request, [answer.host])


def _check_arrays(world: World, plugin: ArrayWeigher, answers: Answers) -> None:
    is_derived = type(plugin).weigh is ArrayWeigher.weigh
    for when, columns in changing_fleet(world):
        for request, row in answers:
            with suppress(Excused):
                values = _all_weights(world, plugin, columns, request)
                for index, (host, value) in enumerate(zip(columns.hosts, values, strict=False)):
                    answer = row.get((when, host.name))
                    if answer and not math.isclose(value, answer.value, rel_tol=1e-6, abs_tol=1e-12):
                        is_stale = (
                            _all_weights(world, plugin, Columns(columns.hosts), request)[index] != value
                        )
                        rule = INDEPENDENT if is_derived else "weigh and weigh_all must agree"
                        facts = f"weigh gave {answer}, but weigh_all of the whole fleet {value!r}"
                        raise Broken(FIXED if is_stale else rule, facts, request, [host])


def _all_weights(
    world: World, plugin: ArrayWeigher, columns: Columns, request: RequestContext
) -> list[float]:
    if not world.call(plugin.applies, request):
        return []
    values = world.call(plugin.weigh_all, columns, request, on=columns.hosts)
    if not isinstance(values, np.ndarray) or values.shape != (len(columns),):
        raise Broken("it must give an array with one number for each host", f"it gave {values!r}", request)
    return [float(value) for value in values]
