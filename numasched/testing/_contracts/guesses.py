"""Guessing test data: find the free-form keys that a plugin reads, and try likely values for them."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterable, Mapping
from random import Random
from typing import Any

from numasched.errors import InvalidInput
from numasched.model._internal import freeze
from numasched.testing._builders import make_host, make_request
from numasched.testing._cards import Document
from numasched.testing._contracts.default_sample import default_hosts, default_requests
from numasched.testing._contracts.harness import Harness, PluginUnderTest, idle_guest, may_be_caused_by_guess
from numasched.testing._contracts.introspection import Constants, constants_of
from numasched.testing._contracts.sample import BuilderCall, CheckInput
from numasched.testing._contracts.spies import IN_FIELDS, IN_PARTS, KeyRead, spied_host, spied_request

_ON_HOSTS = (*IN_FIELDS, *IN_PARTS, "aggregates")
_ON_REQUESTS = ("extra_specs", "image_properties", "scheduler_hints")
_AS_TEXT = ("aggregates", "devices.tags", "extra_specs", "image_properties", "labels")
_DEFAULT_KEYS = frozenset(
    {"availability_zone", "same_host", "different_host", "io_workload", "failed_builds"}
)
_SPARE_ADDRESS = {"address": "0000:99:00.0"}
_MAX_KEYS = 8  # for each mapping, such as metadata
_MAX_ROUNDS = 6

Values = dict[tuple[str, str], list[Any]]  # by place and key


def sample_for(
    subject: PluginUnderTest, hosts: list[BuilderCall] | None, requests: list[BuilderCall] | None
) -> CheckInput:
    """Return the given hosts and requests. For either that is None, use the defaults with guessed keys."""
    constants = constants_of(subject.plugin)
    plain_hosts, plain_requests = default_hosts(constants), default_requests(constants)
    places = (_ON_HOSTS if hosts is None else ()) + (_ON_REQUESTS if requests is None else ())
    values: Values = {}
    # A key may be read only once another is there, and a value may prove to be of the wrong kind.
    for _ in range(_MAX_ROUNDS):
        sample = CheckInput(
            tuple(hosts or _with_guesses(plain_hosts, values, _ON_HOSTS)),
            tuple(requests or _with_guesses(plain_requests, values, _ON_REQUESTS)),
        )
        before = copy.deepcopy(values)
        if places:
            reads, rejected = _record_reads(subject, sample)
            _update_guesses(values, [read for read in reads if read.place in places], rejected, constants)
        if values == before:
            break
    subject.known_keys.update(key for _, key in values)
    return sample


def _record_reads(subject: PluginUnderTest, sample: CheckInput) -> tuple[Iterable[KeyRead], set[KeyRead]]:
    """Return every key and value that the plugin reads, and those after which it always raises."""
    reads: list[KeyRead] = []
    suspects: dict[KeyRead, bool] = {}
    harness, plugin = Harness(subject, sample), subject.fresh()
    requests = [spied_request(plain, reads) for plain in harness.requests]
    # A plugin may read a key only in the requests of a host's guests, so one more host has each of those.
    hosts = [spied_host(host, reads) for host in harness.hosts]
    hosts += [spied_host(harness.hosts[0], reads, idle_guest("guest", request)) for request in requests]
    for request, host in itertools.product(requests, hosts):
        reads.clear()
        try:
            subject.exercise(plugin, host, request)
        except Exception as error:
            is_suspect = may_be_caused_by_guess(error, {read.key for read in reads})
        else:
            is_suspect = False
        for read in reads:
            suspects[read] = is_suspect and suspects.get(read, True)
    return suspects, {read for read, is_suspect in suspects.items() if is_suspect}


def _update_guesses(
    values: Values, reads: list[KeyRead], rejected: set[KeyRead], constants: Constants
) -> None:
    # Where the plugin goes through all keys, it probably looks for one of its words, or for a prefix.
    likely = [f"{word}a" if word[-1] in ":._" else word for word in constants.words]
    named = [(read.place, read.key) for read in reads if read.key is not None]
    searched = [(read.place, key) for read in reads if read.key is None for key in likely]
    for place, key in dict.fromkeys(named + searched):
        room = sum(place == other for other, _ in values) < _MAX_KEYS
        if (place, key) not in values and key not in _DEFAULT_KEYS and room:
            values[place, key] = [
                value for value in _values(place, key, constants) if _is_valid_value(place, key, value)
            ]
    for (place, key), options in values.items():
        if place != "metrics":  # a plugin must cope with any number as a metric
            options[:] = [value for value in options if rejected.isdisjoint(_as_read(place, key, value))]


def _as_read(place: str, key: str, value: Any) -> list[KeyRead]:
    return [KeyRead(place, key, freeze(value)), KeyRead(place, key, frozenset([str(value)]))]


def _values(place: str, key: str, constants: Constants) -> list[Any]:
    numbers = list(dict.fromkeys([*constants.numbers, 0, 1, 50, 10_000]))
    if place == "metrics":
        return numbers
    words = list(dict.fromkeys(["a", "b", "true", *(word for word in constants.words if word != key)]))
    if place in _AS_TEXT:
        return [*words, *map(str, numbers), "false"]
    return [*words, *numbers, True, ["a"], "1"]


def _is_valid_value(place: str, key: str, value: Any) -> bool:
    build: Callable[..., object] = make_request
    if place in _ON_HOSTS:
        build = lambda **keys: make_host(vcpus=1, **keys)  # noqa: E731
    try:
        build(**_with({}, {place: {key: value}}, "x"))
    except InvalidInput:
        return False
    return True


def _with_guesses(documents: list[Document], values: Values, places: tuple[str, ...]) -> list[BuilderCall]:
    """Add guessed values to all documents but the first. Each key's values take turns, with some gaps."""
    random = Random(0)
    turns = {}
    for (place, key), options in values.items():
        if place in places and options:
            drawn = [*options, *[None] * (1 + len(options) // 6)]
            turns[place, key] = itertools.cycle(random.sample(drawn, len(drawn)))
    calls = [BuilderCall(documents[0])]
    for document in documents[1:]:
        guesses: dict[str, Document] = {}
        for (place, key), turn in turns.items():
            if (value := next(turn)) is not None:
                guesses.setdefault(place, {})[key] = value
        keys = _with(document, guesses, f"of-{document.get('name')}")
        if places == _ON_REQUESTS and guesses and not _is_valid_request(keys):
            keys = document
        calls.append(BuilderCall(keys, guessed=bool(guesses.keys() - {"metrics"})))
    return calls


def _is_valid_request(keys: Document) -> bool:
    try:
        return bool(make_request(**keys).guest)
    except InvalidInput:
        return False


def _with(document: Document, guesses: Mapping[str, Document], name: str) -> Document:
    """Add guesses to a document. Those for an aggregate, allocation or device go on a new one."""
    keys = dict(document)
    parts: dict[str, Document] = {}
    for place, entries in guesses.items():
        part, _, field = ("aggregates.metadata" if place == "aggregates" else place).partition(".")
        if field:
            parts.setdefault(part, {})[field] = entries
        else:
            keys[place] = {**keys.get(place, {}), **entries}
    labels = {"aggregates": {"name": name}, "allocations": {"instance": name}, "devices": _SPARE_ADDRESS}
    return keys | {part: [*keys.get(part, ()), labels[part] | fields] for part, fields in parts.items()}
