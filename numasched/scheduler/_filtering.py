"""Running the filters, over the whole fleet or for one host."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from numasched.errors import PluginError
from numasched.filters import ArrayFilter, Filter, KeyedFilter
from numasched.filters._internal import needs_whole_fleet, usage_read_by, verdict_in_fleet
from numasched.fleet import Columns, Groups, HostState
from numasched.fleet._internal import (
    FleetView,
    GroupValues,
    groups_version,
    inventory_version,
    members_of,
    merged,
    row_of,
)
from numasched.hardware._internal import Array, Mask
from numasched.model import Code, Reason
from numasched.plugins import RequestContext
from numasched.scheduler._plugins import FleetFilter, as_plugin_error
from numasched.scheduler._prepared import Narrowing, PreparedRequest

REFUSED = Code("refused", "refused by {subject}")
HOST_GONE = Code("host-gone", "no longer in the fleet")


class FeasibleHosts(NamedTuple):
    #: The rows of the hosts that pass every filter.
    rows: Array
    #: What each per-host filter answered for the rows that it refused. Such a filter is asked only once.
    refusals: Sequence[tuple[Filter, Mapping[int, object]]]
    #: Each of the other filters that ran, with the hosts that were left before it and after it.
    narrowings: Sequence[Narrowing] = ()


def find_feasible(prepared: PreparedRequest, view: FleetView) -> FeasibleHosts:
    request, chain, columns = prepared.request, prepared.chain, view.columns
    candidates = _eligible(prepared, columns)
    narrowings = list(prepared.request_class.narrowings)
    if prepared.vetoes:
        candidates = candidates & (columns.by_name(dict.fromkeys(prepared.vetoes, 1)) == 0)
    candidates = _narrow(chain.uncached, columns, request, candidates, narrowings)
    refusals = []
    for plugin in chain.per_host:
        if answers := _ask_each(plugin, columns.hosts, request, candidates):
            refusals.append((plugin, answers))
            candidates = candidates.copy()
            candidates[np.fromiter(answers, np.intp, len(answers))] = False
    return FeasibleHosts(candidates.nonzero()[0], refusals, narrowings)


def feasible_mask(prepared: PreparedRequest, view: FleetView) -> Mask:
    """Tell for each host whether it passes the filters."""
    passes = np.zeros(len(view.columns), np.bool_)
    passes[find_feasible(prepared, view).rows] = True
    return passes


def _eligible(prepared: PreparedRequest, columns: Columns) -> Mask:
    """Return the hosts that pass the cacheable filters. The answer is kept in the request's class."""
    shared, chain = prepared.request_class, prepared.chain
    # A keyed filter's verdicts stand until a host changes its key, but an array filter may read anything.
    version = inventory_version(columns) if chain.caches_arrays else groups_version(columns)
    if shared.eligible is None or shared.version != version:
        everyone = np.ones(len(columns), np.bool_)
        shared.eligible, shared.narrowings = None, []
        eligible = _narrow(
            chain.cacheable, columns, prepared.request, everyone, shared.narrowings, shared.verdicts
        )
        eligible.flags.writeable = False
        shared.eligible, shared.version = eligible, version
    return shared.eligible


def scopes_of(prepared: PreparedRequest) -> list[str]:
    """Collect the scopes that the filters read, which the commit must guard."""
    scopes: list[str] = []
    for plugin in prepared.chain.scoped:
        try:
            named = plugin.scopes(prepared.request)
            scopes += [named] if isinstance(named, str) else named
        except Exception as error:
            raise as_plugin_error(plugin, error)  # noqa: B904
        if scopes and not all(isinstance(scope, str) and scope for scope in scopes):
            raise PluginError(plugin.name, "gave a scope that is empty or is not text")
    return scopes


def filters_reading(prepared: PreparedRequest, *levels: str | None) -> tuple[Filter, ...]:
    """Return the filters that apply to the request and declare one of these values of ``reads_usage``."""
    filters = prepared.chain.filters
    return tuple([f for f in filters if usage_read_by(f) in levels and f.applies(prepared.request)])


def refusal_on(prepared: PreparedRequest, view: FleetView, name: str) -> Reason | None:
    """Filter one host. Return the first reason why `find_feasible` would leave it out, if any."""
    if name not in view.hosts:
        return Reason(HOST_GONE)
    if name in prepared.vetoes:
        return prepared.vetoes[name]
    return next(reasons_on(view.state(name), prepared.request, prepared.chain.filters, view.columns), None)


def reasons_on(
    host: HostState, request: RequestContext, filters: Iterable[Filter], fleet: Columns | None = None
) -> Iterator[Reason]:
    """Yield the reason of each filter that refuses the host. Without a fleet, skip those that need one."""
    for plugin in filters:
        try:
            if not plugin.applies(request):
                continue
            if not needs_whole_fleet(plugin):
                answer = plugin.host_passes(host, request)
            elif fleet is not None and (row := row_of(fleet, host.name)) is not None:
                answer = verdict_in_fleet(plugin, fleet, row, request)
            else:
                continue
            if is_yes(answer):
                continue
        except Exception as error:
            raise as_plugin_error(plugin, error, f" on host {host.name}")  # noqa: B904
        yield reason_in(answer, plugin)


def is_yes(answer: object) -> bool:
    """Tell whether a filter's answer passes the host. Text is a reason's code, and so a refusal."""
    return answer is True or (not isinstance(answer, str) and bool(answer))


def reason_in(answer: object, plugin: Filter) -> Reason:
    if isinstance(answer, Reason):
        return answer
    return Reason(answer) if answer and isinstance(answer, str) else Reason(REFUSED, subject=plugin.name)


def groups_of(keyed: KeyedFilter, columns: Columns, request: RequestContext) -> Groups:
    groups = columns.groups(keyed.key, fixed=keyed.cacheable)
    # With an aggregate for each rack, few hosts have the same aggregates. So the built-in filters name the
    # metadata that a request makes them read. A subclass may read more, and does not inherit this.
    metadata_keys = vars(type(keyed)).get("_metadata_keys")
    return merged(groups, _metadata, metadata_keys(keyed, request)) if metadata_keys else groups


def _metadata(host: HostState, keys: tuple[str, ...]) -> Hashable:
    return tuple(map(host.aggregate_metadata.get, keys))


def _narrow(
    filters: Iterable[FleetFilter],
    columns: Columns,
    request: RequestContext,
    passing: Mask,
    narrowings: list[Narrowing],
    cached: dict[int, GroupValues] | None = None,
) -> Mask:
    for position, plugin in enumerate(filters):
        try:
            if not plugin.applies(request):
                continue
            before = passing
            if isinstance(plugin, ArrayFilter):
                passing = plugin.narrow(columns, request, passing)
            else:
                verdicts = GroupValues() if cached is None else cached.setdefault(position, GroupValues())
                passing = _narrow_by_key(plugin, columns, request, passing, verdicts)
            if passing is not before:
                narrowings.append((plugin, before, passing))
        except Exception as error:
            raise as_plugin_error(plugin, error)  # noqa: B904
    return passing


def _narrow_by_key(
    keyed: KeyedFilter, columns: Columns, request: RequestContext, passing: Mask, verdicts: GroupValues
) -> Mask:
    groups = groups_of(keyed, columns, request)
    passes = verdicts.update(groups, lambda host: is_yes(keyed.host_passes(host, request)))
    return passing if passes.all() else passing & passes.take(members_of(groups)[1])


def _ask_each(
    plugin: Filter, hosts: Sequence[HostState], request: RequestContext, candidates: Mask
) -> dict[int, object]:
    host, passes = None, plugin.host_passes
    try:
        if not plugin.applies(request):
            return {}
        answers: dict[int, object] = {}
        for row in candidates.nonzero()[0].tolist():
            host = hosts[row]
            answer = passes(host, request)
            if answer is not True and (answer is False or not is_yes(answer)):
                answers[row] = answer
    except Exception as error:
        raise as_plugin_error(plugin, error, "" if host is None else f" on host {host.name}")  # noqa: B904
    return answers
