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
    consistent_answers,
)
from numasched.testing._contracts.harness import ContractViolation, Harness, SkippedCase
from numasched.weighers import ArrayWeigher, FactWeigher, Weigher


def exercise(plugin: Weigher, host: HostState, request: RequestContext) -> None:
    plugin.multiplier(host)
    if plugin.applies(request):
        plugin.weigh(host, request)
        if isinstance(plugin, FactWeigher):
            plugin.fact(host)
        if isinstance(plugin, ArrayWeigher) and type(plugin).weigh is not ArrayWeigher.weigh:
            ArrayWeigher.weigh(plugin, host, request)


def check(harness: Harness) -> str | None:
    """Raise `ContractViolation` if the contract is broken. Otherwise say what the input left untested."""
    plugin = harness.subject.fresh()
    if plugin.minval is not None and plugin.maxval is not None and plugin.minval >= plugin.maxval:
        raise ContractViolation(
            "its minval must be below its maxval", f"they are {plugin.minval} and {plugin.maxval}"
        )
    answers = consistent_answers(harness, _weight)
    _check_multiplier(harness, plugin)
    if isinstance(plugin, FactWeigher):
        _check_fact(harness, plugin, answers)
    if isinstance(plugin, ArrayWeigher):
        _check_arrays(harness, plugin, answers)
    varies = any(len({answer.value for answer in row.values()}) > 1 for _, row in answers)
    return None if varies else "gave all hosts the same weight"


def _weight(harness: Harness, plugin: Weigher, host: HostState, request: RequestContext, when: str) -> Any:
    if not harness.call(plugin.applies, request):
        return None
    return _number(harness, plugin.weigh, host, when, request)


def _number(
    harness: Harness, method: Callable[..., object], host: HostState, when: str, *request: RequestContext
) -> float:
    value = harness.call(method, host, *request, when=when)
    if not isinstance(value, Real | np.bool_) or not math.isfinite(value):
        details = f"{method.__name__} gave {Answer(host, when, value)}"
        raise ContractViolation(
            "it must give a finite number", details, request[0] if request else None, [host]
        )
    return float(value)


def _check_multiplier(harness: Harness, plugin: Weigher) -> None:
    firsts: dict[object, Answer] = {}
    for when, hosts in harness.states.items():
        for host in hosts:
            with suppress(SkippedCase):
                answer = Answer(host, when, _number(harness, plugin.multiplier, host, when))
                first = firsts.setdefault(host.aggregates, answer)
                if first.value != answer.value:
                    rule = "its multiplier may read only a host's aggregates"
                    raise ContractViolation(
                        rule, f"multiplier gave {first} and {answer}", hosts=[first.host, host]
                    )


def _check_fact(harness: Harness, plugin: FactWeigher, answers: Answers) -> None:
    for request, row in answers:
        for (when, name), answer in row.items():
            if answer.value is None:
                continue
            with suppress(SkippedCase):
                if (fact := _number(harness, plugin.fact, answer.host, when)) != answer.value:
                    details = f"weigh gave {answer}, but fact {fact!r}"
                    raise ContractViolation("weigh and fact must agree", details, request, [answer.host])
            now = row.get(("", name), answer)
            if plugin.fixed and now.value != answer.value:
                raise ContractViolation(FIXED, f"fact gave {now}, but {answer}", request, [answer.host])


def _check_arrays(harness: Harness, plugin: ArrayWeigher, answers: Answers) -> None:
    is_derived = type(plugin).weigh is ArrayWeigher.weigh
    for when, columns in changing_fleet(harness):
        for request, row in answers:
            with suppress(SkippedCase):
                values = _all_weights(harness, plugin, columns, request)
                for index, (host, value) in enumerate(zip(columns.hosts, values, strict=False)):
                    answer = row.get((when, host.name))
                    if answer and not math.isclose(value, answer.value, rel_tol=1e-6, abs_tol=1e-12):
                        is_stale = (
                            _all_weights(harness, plugin, Columns(columns.hosts), request)[index] != value
                        )
                        rule = INDEPENDENT if is_derived else "weigh and weigh_all must agree"
                        details = f"weigh gave {answer}, but weigh_all of the whole fleet {value!r}"
                        raise ContractViolation(FIXED if is_stale else rule, details, request, [host])


def _all_weights(
    harness: Harness, plugin: ArrayWeigher, columns: Columns, request: RequestContext
) -> list[float]:
    if not harness.call(plugin.applies, request):
        return []
    values = harness.call(plugin.weigh_all, columns, request, on=columns.hosts)
    if not isinstance(values, np.ndarray) or values.shape != (len(columns),):
        raise ContractViolation(
            "it must give an array with one number for each host", f"it gave {values!r}", request
        )
    return [float(value) for value in values]
