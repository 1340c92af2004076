"""The contract of a pre-filter."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import attrs

from numasched.errors import InvalidRequest
from numasched.fleet import HostState
from numasched.plugins import RequestContext
from numasched.prefilters import Prefilter
from numasched.testing._contracts.answers import DETERMINISTIC
from numasched.testing._contracts.harness import (
    ContractViolation,
    Harness,
    SkippedCase,
    cache_equivalent,
    declared_usage,
    request_state,
)

_CACHEABLE = (
    "being cacheable, it may read only the flavor, the image, the ports and the aggregates, "
    "and may add only traits and aggregates"
)
_DERIVED = ("guest", "constraints")


def exercise(plugin: Prefilter, host: HostState, request: RequestContext) -> None:
    plugin.rewrite(request)


def check(harness: Harness) -> str | None:
    """Raise `ContractViolation` if the contract is broken. Otherwise say what the input left untested."""
    plugin = harness.subject.fresh()
    if not harness.call(plugin.is_enabled):
        return "is not enabled by its configuration"
    results = []
    for request in harness.requests:
        with suppress(SkippedCase):
            result = _outcome(harness, plugin, request)
            if changed := _differences(result, _outcome(harness, plugin, request)):
                raise ContractViolation(DETERMINISTIC, f"two calls differ in {changed}", request)
            results.append((request, result))
    for request, result in results:
        with suppress(SkippedCase):
            if changed := _differences(result, _outcome(harness, harness.subject.fresh(), request)):
                rule = "its answer must not depend on earlier calls"
                raise ContractViolation(rule, f"a new instance's result differs in {changed}", request)
            if plugin.cacheable:
                _check_cacheable(harness, plugin, request, result)
            if declared_usage(plugin):
                renamed = _outcome(harness, plugin, attrs.evolve(request, instance="another"))
                if changed := _differences(result, renamed, but=("instance",)):
                    rule = "with reads_usage, it must ignore the instance's name"
                    raise ContractViolation(rule, f"another name changes the {changed}", request)
    return (
        None if any(result != request_state(request) for request, result in results) else "changed no request"
    )


def _outcome(harness: Harness, plugin: Prefilter, request: RequestContext) -> dict[str, Any]:
    def rewrite(request: RequestContext) -> dict[str, Any] | tuple[object]:
        try:
            result = plugin.rewrite(request)
            return request_state(result) if isinstance(result, RequestContext) else (result,)
        except InvalidRequest as error:
            return {"refusal": str(error)}

    outcome = harness.call(rewrite, request)
    if isinstance(outcome, tuple):
        raise ContractViolation("it must return a request", f"rewrite gave {outcome[0]!r}", request)
    return outcome


def _check_cacheable(
    harness: Harness, plugin: Prefilter, request: RequestContext, result: dict[str, Any]
) -> None:
    before = request_state(request)
    if "refusal" not in result and (changed := _differences(before, result, but=_DERIVED)):
        raise ContractViolation(_CACHEABLE, f"it changed the {changed}", request)
    other = _outcome(harness, plugin, cache_equivalent(request, zone=False))
    if any(result.get(key) != other.get(key) for key in _DERIVED):
        raise ContractViolation(_CACHEABLE, "its result differs without the request's other keys", request)


def _differences(first: dict[str, Any], second: dict[str, Any], but: tuple[str, ...] = ()) -> str:
    return ", ".join(key for key in first | second if key not in but and first.get(key) != second.get(key))
