"""A check's hosts and requests, kept as builder arguments so that they are easy to shrink and print."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from numasched.formats import dump
from numasched.model import Aggregate, Host, Request
from numasched.testing._builders import make_host
from numasched.testing._cards import Document

_HARDWARE = ("cells", "cpu_shared_set", "cpu_dedicated_set", "vcpu_pin_set")


class BuilderCall(NamedTuple):
    keys: Document
    guessed: bool = False  # it has made-up values, which a correct plugin may reject

    def as_call(self, builder: str) -> str:
        return f"{builder}({', '.join(f'{key}={value!r}' for key, value in self.keys.items())})"


class CheckInput(NamedTuple):
    hosts: tuple[BuilderCall, ...]
    requests: tuple[BuilderCall, ...]

    def lines(self) -> list[str]:
        hosts = [call.as_call("make_host") for call in self.hosts]
        return hosts + [call.as_call("make_request") for call in self.requests]


def host_call(host: Host, aggregates: list[Aggregate]) -> BuilderCall:
    keys, default = dump(host), dump(make_host())
    if all(keys.get(key) == default.get(key) for key in _HARDWARE):
        keys = {key: value for key, value in keys.items() if key not in _HARDWARE}
    else:
        keys |= {"legacy": True} if host.legacy else {}
        keys |= {} if host.cells else {"vcpus": host.vcpus, "memory_mb": host.memory_mb}
    if aggregates:
        keys["aggregates"] = [
            {"name": aggregate.name, "metadata": dump(aggregate.metadata)} for aggregate in aggregates
        ]
    return BuilderCall(keys)


def request_call(request: Request) -> BuilderCall:
    keys = dump(request)
    return BuilderCall(keys.pop("flavor", {}) | keys)


def shrink(sample: CheckInput, still_fails: Callable[[CheckInput], bool]) -> CheckInput:
    """Leave out hosts, requests and keys for as long as the failure stays."""
    while simpler := next(filter(still_fails, _simpler(sample)), None):
        sample = simpler
    return sample


def _simpler(sample: CheckInput) -> Iterator[CheckInput]:
    hosts, requests = sample
    yield from (CheckInput(hosts, fewer) for fewer in _shorter(requests) if fewer)
    yield from (CheckInput(fewer, requests) for fewer in _shorter(hosts) if fewer)
    yield from (CheckInput(simpler, requests) for simpler in _with_one_simplified(hosts))
    yield from (CheckInput(hosts, simpler) for simpler in _with_one_simplified(requests))


def _shorter(items: Any) -> Iterator[Any]:
    """Yield the items without each half, then without each quarter, and so on down to one item."""
    size = len(items)
    while size:
        size = size // 2 or 1
        yield from (items[:start] + items[start + size :] for start in range(0, len(items), size))
        size -= size == 1


def _with_one_simplified(calls: tuple[BuilderCall, ...]) -> Iterator[tuple[BuilderCall, ...]]:
    for index, call in enumerate(calls):
        for keys in _simplified(call.keys):
            if keys.get("name") == call.keys.get("name") or len(calls) == 1:
                yield (*calls[:index], call._replace(keys=keys), *calls[index + 1 :])


def _simplified(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        yield from map(dict, _shorter(list(value.items())))
        for key, item in value.items():
            if key != "cells":  # half a machine is seldom valid, and never easier to read
                yield from ({**value, key: simpler} for simpler in _simplified(item))
    elif isinstance(value, list):
        yield from _shorter(value)
        for index, item in enumerate(value):
            yield from ([*value[:index], simpler, *value[index + 1 :]] for simpler in _simplified(item))
