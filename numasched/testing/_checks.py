"""Check that a plugin keeps the contract that a scheduler relies on."""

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
from numasched.testing._contracts import filter_rules as _filter_rules
from numasched.testing._contracts import prefilter_rules as _prefilter_rules
from numasched.testing._contracts import weigher_rules as _weigher_rules
from numasched.testing._contracts.guesses import sample_for
from numasched.testing._contracts.reach import Memory
from numasched.testing._contracts.sample import Recipe, Sample, host_recipe, request_recipe, shrink
from numasched.testing._contracts.world import Broken, Subject, World, copy_of
from numasched.weighers import Weigher

Hosts = Fleet | Iterable[Host | Mapping[str, Any]] | None
Requests = Iterable[Request | Mapping[str, Any]] | None

_MOST_SHOWN = 6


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
    ``key``, ``checks``, ``narrow``, ``applies``, ``cacheable``, ``local`` and ``fixed`` must all be
    consistent with the filter's verdicts.

    The check runs a copy of the filter, configured by ``conf`` if that is given, on each of the ``hosts``
    with each of the ``requests``. Each host is also tried empty and full. The default hosts and requests are
    varied, and have the metrics, metadata, hints and extra specs that the filter is seen to read. If the
    filter passes all hosts or refuses all, the check proves little and gives a `NumaschedWarning`.
    """
    __tracebackhide__ = True
    _check(plugin, Filter, _filter_rules, hosts, requests, conf)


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
    _check(plugin, Weigher, _weigher_rules, hosts, requests, conf)


def check_prefilter(
    plugin: Prefilter | type[Prefilter],
    *,
    hosts: Hosts = None,
    requests: Requests = None,
    conf: ConfigSource = None,
) -> None:
    """Like `check_filter`, for a pre-filter. Of the ``hosts`` it sees only the aggregates."""
    __tracebackhide__ = True
    _check(plugin, Prefilter, _prefilter_rules, hosts, requests, conf)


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
    fleet = (
        None
        if hosts is None
        else load_fleet(hosts, conf=config)
        if isinstance(hosts, Fleet)
        else make_fleet(hosts)
    )
    profiles = (fleet and fleet.device_profiles) or DEVICE_PROFILES
    subject = Subject(plugin, config, profiles, rules.exercise, Memory(plugin))
    given = _host_recipes(fleet), _request_recipes(requests)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NumaschedWarning)  # of the values that we made up
        sample = sample_for(subject, *given)
        world = World(subject, sample)
        try:
            untried = _run(rules, world)
        except Broken as first:
            sample, broken = _smallest(rules, world, sample, first)
            lines = [f"{plugin.name} breaks its contract: {broken.rule}.", broken.facts, *sample.lines()]
            raise AssertionError("\n  ".join(lines)) from broken.__cause__
        finally:
            subject.memory.restore()
    if untried:
        warn(f"{plugin.name} {untried}, so its check proves little; give it hosts, requests or conf")


def _host_recipes(fleet: Fleet | None) -> list[Recipe] | None:
    if fleet is None:
        return None
    if not fleet.hosts:
        raise AssertionError("hosts is empty, so nothing would be checked")
    return [
        host_recipe(host, [each for each in fleet.aggregates if host.name in each.hosts])
        for host in fleet.hosts
    ]


def _request_recipes(requests: Requests) -> list[Recipe] | None:
    if requests is None:
        return None
    if not (
        recipes := [
            request_recipe(load_request(request)) for request in listed("requests", requests, InvalidRequest)
        ]
    ):
        raise AssertionError("requests is empty, so nothing would be checked")
    return recipes


def _run(rules: ModuleType, world: World) -> str | None:
    try:
        return rules.check(world)  # type: ignore[no-any-return]
    finally:
        world.check_unchanged()  # a change would be the cause of whatever else went wrong


def _smallest(rules: ModuleType, world: World, sample: Sample, first: Broken) -> tuple[Sample, Broken]:
    found = [first]

    def still_fails(smaller: Sample) -> bool:
        try:
            _run(rules, World(world.subject, smaller))
        except InvalidInput:
            return False
        except Broken as broken:
            if broken.rule == first.rule:
                found.append(broken)
                return True
        return False

    pairs = zip(sample.requests, world.requests, strict=True)
    requests = tuple(recipe for recipe, request in pairs if request is first.request) or sample.requests
    hosts = tuple(recipe for recipe in sample.hosts if recipe.keys["name"] in first.hosts) or sample.hosts
    # A plugin that reads the clock or throws dice may never fail in the same way again.
    start = next(filter(still_fails, [Sample(hosts, requests), Sample(sample.hosts, requests), sample]), None)
    if start is None:
        return Sample(hosts[:_MOST_SHOWN], requests[:_MOST_SHOWN]), first
    return shrink(start, still_fails), found[-1]
