"""The contract of a pre-filter."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from numasched.errors import InvalidRequest
from numasched.fleet import HostState
from numasched.plugins import RequestContext
from numasched.prefilters import Prefilter
from numasched.testing._contracts.variants import like_request
from numasched.testing._contracts.world import Broken, Excused, World, facts_of

_CACHEABLE = (
    "being cacheable, it may read only the flavor, the image, the ports and the aggregates, "
    "and may add only traits and aggregates"
)
_DERIVED = ("guest", "constraints")


def exercise(plugin: Prefilter, host: HostState, request: RequestContext) -> None:
    plugin.rewrite(request)


def check(world: World) -> str | None:
    """Raise `Broken`, or say what the sample left untried."""
    plugin = world.subject.fresh()
    if not world.call(plugin.is_enabled):
        return "is not enabled by its configuration"
    results = []
    for request in world.requests:
        with suppress(Excused):
            result = _outcome(world, plugin, request)
            if changed := _differences(result, _outcome(world, plugin, request)):
                raise Broken("it must be deterministic", f"two calls differ in {changed}", request)
            results.append((request, result))
    for request, result in results:
        with suppress(Excused):
            if changed := _differences(result, _outcome(world, world.subject.fresh(), request)):
                rule = "its answer must not depend on earlier calls"
                raise Broken(rule, f"a new one's result differs in {changed}", request)
            if plugin.cacheable:
                _check_cacheable(world, plugin, request, result)
    return None if any(result != facts_of(request) for request, result in results) else "changed no request"


def _outcome(world: World, plugin: Prefilter, request: RequestContext) -> dict[str, Any]:
    def rewrite(request: RequestContext) -> dict[str, Any] | tuple[object]:
        try:
            result = plugin.rewrite(request)
            return facts_of(result) if isinstance(result, RequestContext) else (result,)
        except InvalidRequest as error:
            return {"refusal": str(error)}

    outcome = world.call(rewrite, request)
    if isinstance(outcome, tuple):
        raise Broken("it must give the request to go on with", f"rewrite gave {outcome[0]!r}", request)
    return outcome


def _check_cacheable(
    world: World, plugin: Prefilter, request: RequestContext, result: dict[str, Any]
) -> None:
    before = facts_of(request)
    if "refusal" not in result and (changed := _differences(before, result, but=_DERIVED)):
        raise Broken(_CACHEABLE, f"it changed the {changed}", request)
    other = _outcome(world, plugin, like_request(request, zone=False))
    if any(result.get(key) != other.get(key) for key in _DERIVED):
        raise Broken(_CACHEABLE, "its result is another if the request has nothing else", request)


def _differences(first: dict[str, Any], second: dict[str, Any], but: tuple[str, ...] = ()) -> str:
    return ", ".join(key for key in first | second if key not in but and first.get(key) != second.get(key))
