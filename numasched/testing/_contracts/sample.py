"""Hosts and requests as arguments for the builders, in which form they are easy to shrink and to print."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from numasched.formats import dump
from numasched.model import Aggregate, Host, Request
from numasched.testing._builders import make_host
from numasched.testing._cards import Document

_HARDWARE = ("cells", "cpu_shared_set", "cpu_dedicated_set", "vcpu_pin_set")


class Recipe(NamedTuple):
    keys: Document
    guessed: bool = False  # it has free-form values that the plugin may be right not to expect

    def as_call(self, builder: str) -> str:
        return f"{builder}({', '.join(f'{key}={value!r}' for key, value in self.keys.items())})"


class Sample(NamedTuple):
    hosts: tuple[Recipe, ...]
    requests: tuple[Recipe, ...]

    def lines(self) -> list[str]:
        hosts = [recipe.as_call("make_host") for recipe in self.hosts]
        return hosts + [recipe.as_call("make_request") for recipe in self.requests]


def host_recipe(host: Host, aggregates: list[Aggregate]) -> Recipe:
    keys, usual = dump(host), dump(make_host())
    if all(keys.get(key) == usual.get(key) for key in _HARDWARE):
        keys = {key: value for key, value in keys.items() if key not in _HARDWARE}
    else:
        keys |= {"legacy": True} if host.legacy else {}
        keys |= {} if host.cells else {"vcpus": host.vcpus, "memory_mb": host.memory_mb}
    if aggregates:
        keys["aggregates"] = [{"name": each.name, "metadata": dump(each.metadata)} for each in aggregates]
    return Recipe(keys)


def request_recipe(request: Request) -> Recipe:
    keys = dump(request)
    return Recipe(keys.pop("flavor", {}) | keys)


def shrink(sample: Sample, still_fails: Callable[[Sample], bool]) -> Sample:
    """Leave out hosts, requests and keys for as long as the failure stays."""
    while simpler := next(filter(still_fails, _simpler(sample)), None):
        sample = simpler
    return sample


def _simpler(sample: Sample) -> Iterator[Sample]:
    hosts, requests = sample
    yield from (Sample(hosts, fewer) for fewer in _shorter(requests) if fewer)
    yield from (Sample(fewer, requests) for fewer in _shorter(hosts) if fewer)
    yield from (Sample(plainer, requests) for plainer in _one_plainer(hosts))
    yield from (Sample(hosts, plainer) for plainer in _one_plainer(requests))


def _shorter(items: Any) -> Iterator[Any]:
    """Without a half, then without a quarter, and so on down to one item."""
    size = len(items)
    while size:
        size = size // 2 or 1
        yield from (items[:start] + items[start + size :] for start in range(0, len(items), size))
        size -= size == 1


def _one_plainer(recipes: tuple[Recipe, ...]) -> Iterator[tuple[Recipe, ...]]:
    for index, recipe in enumerate(recipes):
        for keys in _plainer(recipe.keys):
            if keys.get("name") == recipe.keys.get("name") or len(recipes) == 1:
                yield (*recipes[:index], recipe._replace(keys=keys), *recipes[index + 1 :])


def _plainer(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        yield from map(dict, _shorter(list(value.items())))
        for key, item in value.items():
            if key != "cells":  # half a machine is seldom valid, and never easier to read
                yield from ({**value, key: plainer} for plainer in _plainer(item))
    elif isinstance(value, list):
        yield from _shorter(value)
        for index, item in enumerate(value):
            yield from ([*value[:index], plainer, *value[index + 1 :]] for plainer in _plainer(item))
