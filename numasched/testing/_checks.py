"""The public checks of a plugin's contract."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any

from numasched.conf import load_config
from numasched.conf._internal import ConfigSource
from numasched.errors import InvalidInput, InvalidRequest, NumaschedWarning, warn
from numasched.filters import Filter
from numasched.formats import load_fleet, load_request
from numasched.model import Fleet, Host, Request
from numasched.plugins import Plugin
from numasched.prefilters import Prefilter
from numasched.testing._arguments import listed
from numasched.testing._builders import make_fleet
from numasched.testing._cards import DEVICE_PROFILES
from numasched.testing._contracts import filter_rules, prefilter_rules, weigher_rules
from numasched.testing._contracts.guesses import sample_for
from numasched.testing._contracts.harness import ContractViolation, Harness, PluginUnderTest, copy_of
from numasched.testing._contracts.introspection import SharedState
from numasched.testing._contracts.sample import BuilderCall, CheckInput, host_call, request_call, shrink
from numasched.weighers import Weigher

Hosts = Fleet | Iterable[Host | Mapping[str, Any]] | None
Requests = Iterable[Request | Mapping[str, Any]] | None

_MAX_SHOWN = 6


def check_filter(
    plugin: Filter | type[Filter],
    *,
    hosts: Hosts = None,
    requests: Requests = None,
    conf: ConfigSource = None,
) -> None:
    """Raise `AssertionError`, with the smallest example found, if the filter breaks its contract.

    A filter must not raise or change its arguments, must give a `Reason` when it refuses, and must be
    deterministic. Only an `ArrayFilter` that is neither ``local`` nor ``cacheable`` may look at other hosts.
    ``scopes`` must give the same strings each time, and at least one if the filter reads other hosts' guests.
    ``key``, ``checks``, ``narrow``, ``applies``, ``cacheable``, ``local``, ``reads_usage`` and ``fixed``
    must all be consistent with the filter's verdicts.

    The check runs a copy of the filter, configured by ``conf`` if that is given, on each of the ``hosts``
    with each of the ``requests``. Each host is also tried empty and full. The default hosts and requests are
    varied, and have the metrics, metadata, hints and extra specs that the filter is seen to read. If the
    filter passes all hosts or refuses all, the check proves little and gives a `NumaschedWarning`.
    """
    __tracebackhide__ = True
    _check(plugin, Filter, filter_rules, hosts, requests, conf)


def check_weigher(
    plugin: Weigher | type[Weigher],
    *,
    hosts: Hosts = None,
    requests: Requests = None,
    conf: ConfigSource = None,
) -> None:
    """Like `check_filter`, for a weigher.

    Its values must be finite numbers, ``weigh_all`` and ``fact`` must agree with ``weigh``, and its
    ``multiplier`` may read only the aggregates.
    """
    __tracebackhide__ = True
    _check(plugin, Weigher, weigher_rules, hosts, requests, conf)


def check_prefilter(
    plugin: Prefilter | type[Prefilter],
    *,
    hosts: Hosts = None,
    requests: Requests = None,
    conf: ConfigSource = None,
) -> None:
    """Like `check_filter`, for a pre-filter. Of the ``hosts`` it sees only the aggregates."""
    __tracebackhide__ = True
    _check(plugin, Prefilter, prefilter_rules, hosts, requests, conf)


def _check(
    plugin: Any, kind: type[Plugin], rules: ModuleType, hosts: Hosts, requests: Requests, conf: ConfigSource
) -> None:
    __tracebackhide__ = True
    plugin = plugin() if isinstance(plugin, type) and issubclass(plugin, kind) else plugin
    if not isinstance(plugin, kind):
        raise AssertionError(f"{plugin!r} is not a {kind.__name__}")
    config = plugin.conf if conf is None else load_config(conf)
    plugin = copy_of(plugin)
    plugin.configure(config)
    fleet = hosts if hosts is None or isinstance(hosts, Fleet) else make_fleet(hosts)
    fleet = fleet and load_fleet(fleet, conf=config)
    profiles = (fleet and fleet.device_profiles) or DEVICE_PROFILES
    subject = PluginUnderTest(
        plugin=plugin,
        conf=config,
        device_profiles=profiles,
        exercise=rules.exercise,
        shared_state=SharedState(plugin),
    )
    given = _host_calls(fleet), _request_calls(requests)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NumaschedWarning)  # they would be about guessed values
        sample = sample_for(subject, *given)
        harness = Harness(subject, sample)
        try:
            untested = _run(rules, harness)
        except ContractViolation as first:
            sample, violation = _smallest(rules, harness, sample, first)
            lines = [
                f"{plugin.name} breaks its contract: {violation.rule}.",
                violation.details,
                *sample.lines(),
            ]
            raise AssertionError("\n  ".join(lines)) from violation.__cause__
        finally:
            subject.shared_state.restore()
    if untested:
        warn(f"{plugin.name} {untested}, so its check proves little; give it hosts, requests or conf")


def _host_calls(fleet: Fleet | None) -> list[BuilderCall] | None:
    if fleet is None:
        return None
    if not fleet.hosts:
        raise AssertionError("hosts is empty, so nothing would be checked")
    return [
        host_call(host, [aggregate for aggregate in fleet.aggregates if host.name in aggregate.hosts])
        for host in fleet.hosts
    ]


def _request_calls(requests: Requests) -> list[BuilderCall] | None:
    if requests is None:
        return None
    calls = [request_call(load_request(request)) for request in listed("requests", requests, InvalidRequest)]
    if not calls:
        raise AssertionError("requests is empty, so nothing would be checked")
    return calls


def _run(rules: ModuleType, harness: Harness) -> str | None:
    try:
        return rules.check(harness)  # type: ignore[no-any-return]
    finally:
        harness.check_unchanged()  # a mutation may have caused any other failure, so it is reported first


def _smallest(
    rules: ModuleType, harness: Harness, sample: CheckInput, first: ContractViolation
) -> tuple[CheckInput, ContractViolation]:
    """Shrink the input for as long as it breaks the same rule."""
    found = [first]

    def still_fails(smaller: CheckInput) -> bool:
        try:
            _run(rules, Harness(harness.subject, smaller))
        except InvalidInput:
            return False
        except ContractViolation as violation:
            if violation.rule == first.rule:
                found.append(violation)
                return True
        return False

    pairs = zip(sample.requests, harness.requests, strict=True)
    requests = tuple(call for call, request in pairs if request is first.request) or sample.requests
    hosts = tuple(call for call in sample.hosts if call.keys["name"] in first.hosts) or sample.hosts
    # A plugin that reads the clock or uses random numbers may never fail in the same way again.
    start = next(
        filter(still_fails, [CheckInput(hosts, requests), CheckInput(sample.hosts, requests), sample]), None
    )
    if start is None:
        return CheckInput(hosts[:_MAX_SHOWN], requests[:_MAX_SHOWN]), first
    return shrink(start, still_fails), found[-1]
