"""A plugin under test, and the hosts and requests of a sample as a scheduler would show them to it."""

from __future__ import annotations

import copy
import functools
import re
from collections.abc import Callable, Container, Iterable
from typing import Any, TypeVar

import attrs

from numasched.conf import Config
from numasched.errors import InvalidRequest, NumaschedError
from numasched.fleet import HostState
from numasched.fleet._internal import state_of, usage_in
from numasched.formats import dump
from numasched.hardware import fit
from numasched.hardware._internal import policy_of
from numasched.model import Allocation, DeviceProfile
from numasched.model._internal import FrozenDict, with_allocations
from numasched.plugins import Plugin, RequestContext
from numasched.plugins._internal import constraints_of
from numasched.testing._builders import make_fleet, make_host, make_request
from numasched.testing._contracts.reach import Memory
from numasched.testing._contracts.sample import Sample

T = TypeVar("T")

READ_ONLY = "it must not mutate what it is given"

_CROWD = 64  # guests on a full host, which is past Nova's default limit
_TRIED_TO_WRITE = re.compile(
    r"read-only|item (assignment|deletion)|has no attribute '(add|append|discard|extend|pop|remove|sort)'"
)


class Broken(Exception):
    """A rule of the contract is broken, on these hosts and for this request if they are known."""

    def __init__(
        self, rule: str, facts: str, request: RequestContext | None = None, hosts: Iterable[HostState] = ()
    ) -> None:
        super().__init__(rule, facts)
        self.rule, self.facts, self.request = rule, facts, request
        self.hosts = {host.name for host in hosts}


class Excused(Exception):
    """The plugin refused the request as invalid, or raised on a value that we made up."""


@attrs.frozen
class Subject:
    plugin: Any  # configured, and never asked anything
    conf: Config
    device_profiles: tuple[DeviceProfile, ...]
    #: Calls every method of a plugin that reads a host or a request.
    exercise: Callable[[Any, HostState, RequestContext], object]
    memory: Memory
    known_keys: set[str] = attrs.Factory(set)

    def fresh(self) -> Any:
        self.memory.restore()
        return copy_of(self.plugin)


def copy_of(plugin: Plugin) -> Any:
    try:
        return copy.deepcopy(plugin, {id(plugin.conf): plugin.conf})
    except Exception:  # it holds a lock, a connection or the like
        return copy.copy(plugin)


class World:
    def __init__(self, subject: Subject, sample: Sample) -> None:
        self.subject = subject
        self._defaults = policy_of(subject.conf).defaults
        built = sorted((make_host(**recipe.keys) for recipe in sample.hosts), key=lambda host: host.name)
        self.fleet = fleet = make_fleet(built, device_profiles=subject.device_profiles)
        self.hosts = [
            state_of(host, tuple(one for one in fleet.aggregates if host.name in one.hosts), self._defaults)
            for host in fleet.hosts
        ]
        self.requests = [
            make_request(**recipe.keys, fleet=fleet, conf=subject.conf) for recipe in sample.requests
        ]
        self._guessed_hosts = {recipe.keys.get("name", "host") for recipe in sample.hosts if recipe.guessed}
        self._guessed_requests = [
            request for request, recipe in zip(self.requests, sample.requests, strict=True) if recipe.guessed
        ]
        self._before = self._snapshot()

    @functools.cached_property
    def states(self) -> dict[str, list[HostState]]:
        """The hosts as they are, and as claims and releases could leave them."""
        return {
            "": self.hosts,
            " once it is empty": [self._holding(host, (), 0) for host in self.hosts],
            " once it is full": [self._filled(host) for host in self.hosts],
        }

    def _holding(self, host: HostState, allocations: tuple[Allocation, ...], building: int) -> HostState:
        return state_of(with_allocations(host, allocations), host.aggregates, self._defaults, building)

    def _filled(self, host: HostState) -> HostState:
        held = [*host.allocations, *(Allocation(f"{host.name}-idle{number}") for number in range(_CROWD))]
        pinned = fit(with_allocations(host, host.allocations), _pinned_guest(), self.subject.conf)
        usage = usage_in(self._holding(host, (*held, *([pinned] if pinned else [])), 0))
        rest = {resource: room for resource in usage.inventory.totals if (room := usage.room(resource)) > 0}
        held += [*([pinned] if pinned else []), Allocation(f"{host.name}-rest", FrozenDict(rest))]
        return self._holding(host, tuple(held), _CROWD)

    def call(
        self, method: Callable[..., T], *arguments: Any, on: Iterable[HostState] = (), when: str = ""
    ) -> T:
        """Call a method of the plugin, and turn whatever it raises into `Broken` or `Excused`."""
        try:
            return method(*arguments)
        except InvalidRequest:
            raise Excused from None
        except Exception as error:
            hosts = [*on, *(each for each in arguments if isinstance(each, HostState))]
            request = next((each for each in arguments if isinstance(each, RequestContext)), None)
            where = f" on host {hosts[0].name}{when}" if len(hosts) == 1 else ""
            facts = f"{getattr(method, '__name__', 'it').lstrip('_')} raised {error!r}{where}"
            if _tried_to_write(error):
                raise Broken(READ_ONLY, facts, request, hosts) from error
            if may_be_the_data(error, self.subject.known_keys) and self._has_guesses(hosts, request):
                raise Excused from None
            raise Broken(f"it must not raise {type(error).__name__}", facts, request, hosts) from error

    def _has_guesses(self, hosts: list[HostState], request: RequestContext | None) -> bool:
        """Whether a call with these arguments could see a value that the check made up."""
        keys = self.subject.known_keys
        seen = [host.name for host in hosts] or [  # a request shows hosts only through their aggregates
            name for group in self.fleet.aggregates if keys & group.metadata.keys() for name in group.hosts
        ]
        return not self._guessed_hosts.isdisjoint(seen) or request in self._guessed_requests

    def check_unchanged(self) -> None:
        for (value, before), (_, after) in zip(self._before, self._snapshot(), strict=True):
            if before != after:
                changed = ", ".join(key for key in before | after if before.get(key) != after.get(key))
                if isinstance(value, HostState):
                    raise Broken(READ_ONLY, f"it changed the {changed} of a host", hosts=[value])
                raise Broken(READ_ONLY, f"it changed the {changed} of the request", value)

    def _snapshot(self) -> list[tuple[Any, dict[str, Any]]]:
        hosts = [(host, {**dump(host), "aggregates": dump(host.aggregates)}) for host in self.hosts]
        return [*hosts, *((request, facts_of(request)) for request in self.requests)]


def _tried_to_write(error: Exception) -> bool:
    return isinstance(error, attrs.exceptions.FrozenError) or bool(_TRIED_TO_WRITE.search(str(error)))


def may_be_the_data(error: Exception, optional_keys: Container[str | None]) -> bool:
    """Whether a sound plugin could raise this on a value of the wrong kind."""
    if isinstance(error, KeyError) and any(str(key) in optional_keys for key in error.args):
        return False  # it counts on a key that may be absent
    wrong_kind = NumaschedError | ValueError | TypeError | LookupError | AttributeError
    return isinstance(error, wrong_kind) and not _tried_to_write(error)


def facts_of(request: RequestContext) -> dict[str, Any]:
    """All that a request says, which is more than its equality covers."""
    known = {name: dump(getattr(request, name)) for name in ("group_hosts", "picks", "hinted_hosts")}
    return {**dump(request), **known, "guest": request.guest, "constraints": constraints_of(request)}


@functools.cache
def _pinned_guest() -> RequestContext:
    return make_request(1, 512, pinned=True, instance="pinned")
