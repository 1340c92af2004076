"""The test harness: it builds hosts and requests as a scheduler shows them, and calls the plugin."""

from __future__ import annotations

import copy
import functools
import itertools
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
from numasched.hardware._internal import fit_config
from numasched.model import Allocation, DeviceProfile, Request
from numasched.model._internal import as_stored, with_allocations
from numasched.plugins import Plugin, RequestContext
from numasched.plugins._internal import constraints_of
from numasched.testing._builders import make_fleet, make_host, make_request
from numasched.testing._contracts.introspection import SharedState
from numasched.testing._contracts.sample import CheckInput

T = TypeVar("T")

READ_ONLY = "it must not mutate what it is given"

_GUESTS_WHEN_FULL = 64  # guests on a full host, which is past Nova's default limit
_TRIED_TO_WRITE = re.compile(
    r"read-only|item (assignment|deletion)|has no attribute '(add|append|discard|extend|pop|remove|sort)'"
)


class ContractViolation(Exception):
    """The plugin broke a rule. The hosts and the request, where known, are where shrinking starts."""

    def __init__(
        self, rule: str, details: str, request: RequestContext | None = None, hosts: Iterable[HostState] = ()
    ) -> None:
        super().__init__(rule, details)
        self.rule, self.details, self.request = rule, details, request
        self.hosts = {host.name for host in hosts}


class SkippedCase(Exception):
    """The plugin refused the request as invalid, or raised on a guessed value."""


@attrs.frozen
class PluginUnderTest:
    plugin: Any  # configured; only copies of it are called
    conf: Config
    device_profiles: tuple[DeviceProfile, ...]
    #: Calls every method of a plugin that reads a host or a request.
    exercise: Callable[[Any, HostState, RequestContext], object]
    shared_state: SharedState
    known_keys: set[str] = attrs.Factory(set)

    def fresh(self) -> Any:
        self.shared_state.restore()
        return copy_of(self.plugin)


def declared_usage(plugin: Plugin) -> str | None:
    """The plugin's ``reads_usage``, which is not inherited. Built-in markers promise nothing to check."""
    level: str | None = vars(type(plugin)).get("reads_usage")
    if level not in (None, "none", "counts", "all", "fit", "group"):
        raise ContractViolation("its reads_usage must be none, counts or all", f"it is {level!r}")
    return None if level in ("fit", "group") else level


def copy_of(plugin: Plugin) -> Any:
    try:
        return copy.deepcopy(plugin, {id(plugin.conf): plugin.conf})
    except Exception:  # it holds a lock, a connection or the like
        return copy.copy(plugin)


class Harness:
    def __init__(self, subject: PluginUnderTest, sample: CheckInput) -> None:
        self.subject = subject
        self._defaults = fit_config(subject.conf).defaults
        built = sorted((make_host(**call.keys) for call in sample.hosts), key=lambda host: host.name)
        self.fleet = fleet = make_fleet(built, device_profiles=subject.device_profiles)
        self.hosts = [
            state_of(
                host,
                tuple(aggregate for aggregate in fleet.aggregates if host.name in aggregate.hosts),
                self._defaults,
            )
            for host in fleet.hosts
        ]
        self.requests = [
            make_request(**call.keys, fleet=fleet, conf=subject.conf) for call in sample.requests
        ]
        self._guessed_hosts = {call.keys.get("name", "host") for call in sample.hosts if call.guessed}
        self._guessed_requests = [
            request for request, call in zip(self.requests, sample.requests, strict=True) if call.guessed
        ]
        self._before = self._snapshot()

    @functools.cached_property
    def states(self) -> dict[str, list[HostState]]:
        """The hosts as they are, and as claims and releases could leave them."""
        return {
            "": self.hosts,
            " once it is empty": [self.with_guests(host, (), 0) for host in self.hosts],
            " once it is full": [self._filled(host) for host in self.hosts],
        }

    def with_guests(self, host: HostState, allocations: tuple[Allocation, ...], building: int) -> HostState:
        return state_of(with_allocations(host, allocations), host.aggregates, self._defaults, building)

    def _filled(self, host: HostState) -> HostState:
        requests = zip(range(_GUESTS_WHEN_FULL), itertools.cycle(self.requests))
        idle = [idle_guest(f"{host.name}-idle{number}", request) for number, request in requests]
        pinned = fit(with_allocations(host, host.allocations), _pinned_guest(), self.subject.conf)
        held = (*host.allocations, *idle, *([pinned] if pinned else []))
        usage = usage_in(self.with_guests(host, held, 0))
        left = {resource: room for resource in usage.inventory.totals if (room := usage.room(resource)) > 0}
        rest = Allocation(instance=f"{host.name}-rest", resources=left)
        return self.with_guests(host, (*held, rest), _GUESTS_WHEN_FULL)

    def call(
        self, method: Callable[..., T], *arguments: Any, on: Iterable[HostState] = (), when: str = ""
    ) -> T:
        """Call a plugin's method, and turn any exception into `ContractViolation` or `SkippedCase`."""
        try:
            return method(*arguments)
        except InvalidRequest:
            raise SkippedCase from None
        except Exception as error:
            hosts = [*on, *(value for value in arguments if isinstance(value, HostState))]
            request = next((value for value in arguments if isinstance(value, RequestContext)), None)
            where = f" on host {hosts[0].name}{when}" if len(hosts) == 1 else ""
            details = f"{getattr(method, '__name__', 'it').lstrip('_')} raised {error!r}{where}"
            if _tried_to_write(error):
                raise ContractViolation(READ_ONLY, details, request, hosts) from error
            if may_be_caused_by_guess(error, self.subject.known_keys) and self._has_guesses(hosts, request):
                raise SkippedCase from None
            raise ContractViolation(
                f"it must not raise {type(error).__name__}", details, request, hosts
            ) from error

    def _has_guesses(self, hosts: list[HostState], request: RequestContext | None) -> bool:
        """Whether a call with these arguments could see a value that the check made up."""
        keys = self.subject.known_keys
        seen = [host.name for host in hosts] or [  # a request shows hosts only through their aggregates
            name for group in self.fleet.aggregates if keys & group.metadata.keys() for name in group.hosts
        ]
        requests = [request, *[held.request for host in hosts for held in host.allocations]]
        stored = [as_stored(guessed) for guessed in self._guessed_requests]
        return not self._guessed_hosts.isdisjoint(seen) or any(
            seen_request in self._guessed_requests or seen_request in stored for seen_request in requests
        )

    def check_unchanged(self) -> None:
        for (value, before), (_, after) in zip(self._before, self._snapshot(), strict=True):
            if before != after:
                changed = ", ".join(key for key in before | after if before.get(key) != after.get(key))
                if isinstance(value, HostState):
                    raise ContractViolation(READ_ONLY, f"it changed the {changed} of a host", hosts=[value])
                raise ContractViolation(READ_ONLY, f"it changed the {changed} of the request", value)

    def _snapshot(self) -> list[tuple[Any, dict[str, Any]]]:
        hosts = [(host, {**dump(host), "aggregates": dump(host.aggregates)}) for host in self.hosts]
        return [*hosts, *((request, request_state(request)) for request in self.requests)]


def idle_guest(instance: str, request: Request) -> Allocation:
    """Return an allocation that holds nothing, but has the request for a plugin to read."""
    return Allocation(
        instance=instance,
        project_id=request.project_id,
        flavor=request.flavor.name if request.flavor else None,
        request=as_stored(request),
        metadata=request.metadata,
    )


def _tried_to_write(error: Exception) -> bool:
    return isinstance(error, attrs.exceptions.FrozenError) or bool(_TRIED_TO_WRITE.search(str(error)))


def may_be_caused_by_guess(error: Exception, optional_keys: Container[str | None]) -> bool:
    """Whether a correct plugin could raise this on a value of the wrong type."""
    if isinstance(error, KeyError) and any(str(key) in optional_keys for key in error.args):
        return False  # it relies on a key that may be absent
    wrong_kind = NumaschedError | ValueError | TypeError | LookupError | AttributeError
    return isinstance(error, wrong_kind) and not _tried_to_write(error)


def request_state(request: RequestContext) -> dict[str, Any]:
    """Everything that a plugin can read from a request, which is more than ``==`` compares."""
    known = {name: dump(getattr(request, name)) for name in ("group_hosts", "picks", "hinted_hosts")}
    return {**dump(request), **known, "guest": request.guest, "constraints": constraints_of(request)}


@functools.cache
def _pinned_guest() -> RequestContext:
    return make_request(1, 512, pinned=True, instance="pinned")


def cache_equivalent(request: RequestContext, *, zone: bool = True) -> RequestContext:
    """A request with only the same flavor, image, ports and zone, which would share a cached result."""
    return RequestContext(
        flavor=request.flavor,
        image=request.image,
        ports=request.ports,
        attached_devices=request.attached_devices,
        availability_zone=request.availability_zone if zone else None,
        instance="another",
        environment=request._environment,
    )
