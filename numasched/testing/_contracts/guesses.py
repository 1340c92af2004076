"""Samples that have the free-form keys which a plugin reads, with values that are likely to matter to it."""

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
from numasched.testing._contracts.constants import Constants, constants_of
from numasched.testing._contracts.sample import Recipe, Sample
from numasched.testing._contracts.spies import IN_FIELDS, IN_PARTS, Read, spied_host, spied_request
from numasched.testing._contracts.variety import usual_hosts, usual_requests
from numasched.testing._contracts.world import Subject, World, may_be_the_data

_ON_HOSTS = (*IN_FIELDS, *IN_PARTS, "aggregates")
_ON_REQUESTS = ("extra_specs", "image_properties", "scheduler_hints")
_AS_TEXT = ("aggregates", "devices.tags", "extra_specs", "image_properties")
_USUAL_KEYS = frozenset({"availability_zone", "same_host", "different_host", "io_workload", "failed_builds"})
_SPARE_SLOT = {"address": "0000:99:00.0"}
_MOST_KEYS = 8  # in one place
_MOST_ROUNDS = 6

Values = dict[tuple[str, str], list[Any]]  # by place and key


def sample_for(subject: Subject, hosts: list[Recipe] | None, requests: list[Recipe] | None) -> Sample:
    """The given hosts and requests; for either that is None, our own."""
    constants = constants_of(subject.plugin)
    plain_hosts, plain_requests = usual_hosts(constants), usual_requests(constants)
    places = (_ON_HOSTS if hosts is None else ()) + (_ON_REQUESTS if requests is None else ())
    values: Values = {}
    # A key may be read only once another is there, and a value may prove to be of the wrong kind.
    for _ in range(_MOST_ROUNDS):
        sample = Sample(
            tuple(hosts or _with_guesses(plain_hosts, values, _ON_HOSTS)),
            tuple(requests or _with_guesses(plain_requests, values, _ON_REQUESTS)),
        )
        before = copy.deepcopy(values)
        if places:
            reads, unwelcome = _watch(subject, sample)
            _learn(values, [read for read in reads if read.place in places], unwelcome, constants)
        if values == before:
            break
    subject.known_keys.update(key for _, key in values)
    return sample


def _watch(subject: Subject, sample: Sample) -> tuple[Iterable[Read], set[Read]]:
    """All that the plugin reads, and those reads after which it always balks."""
    reads: list[Read] = []
    suspects: dict[Read, bool] = {}
    world, plugin = World(subject, sample), subject.fresh()
    hosts = [spied_host(host, reads) for host in world.hosts]
    for request, host in itertools.product([spied_request(each, reads) for each in world.requests], hosts):
        reads.clear()
        try:
            subject.exercise(plugin, host, request)
        except Exception as error:
            is_suspect = may_be_the_data(error, {read.key for read in reads})
        else:
            is_suspect = False
        for read in reads:
            suspects[read] = is_suspect and suspects.get(read, True)
    return suspects, {read for read, is_suspect in suspects.items() if is_suspect}


def _learn(values: Values, reads: list[Read], unwelcome: set[Read], constants: Constants) -> None:
    # Where the plugin goes through all keys, it probably looks for one of its words, or for a prefix.
    likely = [f"{word}a" if word[-1] in ":._" else word for word in constants.words]
    named = [(read.place, read.key) for read in reads if read.key is not None]
    searched = [(read.place, key) for read in reads if read.key is None for key in likely]
    for place, key in dict.fromkeys(named + searched):
        room = sum(place == other for other, _ in values) < _MOST_KEYS
        if (place, key) not in values and key not in _USUAL_KEYS and room:
            values[place, key] = [each for each in _values(place, key, constants) if _loads(place, key, each)]
    for (place, key), options in values.items():
        if place != "metrics":  # any number is a fair metric
            options[:] = [each for each in options if unwelcome.isdisjoint(_as_read(place, key, each))]


def _as_read(place: str, key: str, value: Any) -> list[Read]:
    return [Read(place, key, freeze(value)), Read(place, key, frozenset([str(value)]))]


def _values(place: str, key: str, constants: Constants) -> list[Any]:
    numbers = list(dict.fromkeys([*constants.numbers, 0, 1, 50, 10_000]))
    if place == "metrics":
        return numbers
    words = list(dict.fromkeys(["a", "b", "true", *(word for word in constants.words if word != key)]))
    if place in _AS_TEXT:
        return [*words, *map(str, numbers), "false"]
    return [*words, *numbers, True, ["a"], "1"]


def _loads(place: str, key: str, value: Any) -> bool:
    build: Callable[..., object] = make_request
    if place in _ON_HOSTS:
        build = lambda **keys: make_host(vcpus=1, **keys)  # noqa: E731
    try:
        build(**_with({}, {place: {key: value}}, "x"))
    except InvalidInput:
        return False
    return True


def _with_guesses(documents: list[Document], values: Values, places: tuple[str, ...]) -> list[Recipe]:
    """The first stays plain. The others take each key's values in turn, now and then none."""
    dice = Random(0)
    turns = {}
    for (place, key), options in values.items():
        if place in places and options:
            drawn = [*options, *[None] * (1 + len(options) // 6)]
            turns[place, key] = itertools.cycle(dice.sample(drawn, len(drawn)))
    recipes = [Recipe(documents[0])]
    for document in documents[1:]:
        guesses: dict[str, Document] = {}
        for (place, key), turn in turns.items():
            if (value := next(turn)) is not None:
                guesses.setdefault(place, {})[key] = value
        keys = _with(document, guesses, f"of-{document.get('name')}")
        if places == _ON_REQUESTS and guesses and not _is_valid_request(keys):
            keys = document
        recipes.append(Recipe(keys, guessed=bool(guesses.keys() - {"metrics"})))
    return recipes


def _is_valid_request(keys: Document) -> bool:
    try:
        return bool(make_request(**keys).guest)
    except InvalidInput:
        return False


def _with(document: Document, guesses: Mapping[str, Document], name: str) -> Document:
    """Guesses for a kind of part go on one more such part, of this ``name``."""
    keys = dict(document)
    parts: dict[str, Document] = {}
    for place, entries in guesses.items():
        part, _, field = ("aggregates.metadata" if place == "aggregates" else place).partition(".")
        if field:
            parts.setdefault(part, {})[field] = entries
        else:
            keys[place] = {**keys.get(place, {}), **entries}
    labels = {"aggregates": {"name": name}, "allocations": {"instance": name}, "devices": _SPARE_SLOT}
    return keys | {part: [*keys.get(part, ()), labels[part] | fields] for part, fields in parts.items()}
