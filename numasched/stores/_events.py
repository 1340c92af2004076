"""Events: what a write did, worked out from the write itself, so that no call has to report its own."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any, TypeVar

import attrs

from numasched.errors import LOG, printable
from numasched.fleet._internal import Holding, destination_last
from numasched.formats import dump
from numasched.formats._internal import register
from numasched.model import Allocation, Operation, Role
from numasched.model._internal import at_rest
from numasched.stores._backend import Backend, HostChange, Write

T = TypeVar("T")

RENEWED = "renewed"
_identity = attrgetter("resources", "cells", "devices", "providers", "request", "claimed_at", "request_id")


@attrs.frozen(kw_only=True)
class Event:
    """One effect of a committed write, as `Store.subscribe` delivers it.

    ``name`` is that of the instance, host, aggregate, profile or provider. An instance's event has its
    ``host`` and its ``allocation`` after the write, or before it if it was released.
    """

    kind: str
    name: str
    host: str | None = None
    allocation: Allocation | None = attrs.field(default=None, repr=False)
    #: What happened, in words for a log.
    message: str = ""


@register(Event)
def _dump_event(event: Event) -> dict[str, Any]:
    values = attrs.asdict(event, recurse=False)
    return {key: dump(value) for key, value in values.items() if value is not None}


def events_of(write: Write) -> list[Event]:
    """Return an event for each host, instance and entry of the catalogue that the write changes."""
    events = [_host_event(change) for change in write.hosts if change.inventory_changed or not change.after]
    for name, status in write.statuses.items():
        kind, words = ("host-down", "reported down") if status.up is False else ("host-reported", "reported")
        events.append(Event(kind=kind, name=name, host=name, message=f"host {name}: {words}"))
    for noun, entries in (
        ("aggregate", write.aggregates),
        ("device profile", write.device_profiles),
        ("shared provider", write.shared_providers),
    ):
        for name, entry in entries.items():
            verb = "removed" if entry is None else "set"
            kind = f"{noun.replace(' ', '-')}-{verb}"
            events.append(Event(kind=kind, name=name, message=f"{noun} {name}: {verb}"))
    ends: dict[str, tuple[list[Holding], list[Holding]]] = {}
    for change in write.hosts:
        for side, allocations in enumerate((change.removed, change.added)):
            for held in allocations:
                ends.setdefault(held.instance, ([], []))[side].append((change.name, held))
    taken = {held.slot for change in write.hosts for held in change.added if not held.is_unused_slot}
    for instance, (before, after) in ends.items():
        kind, words, (host, held) = _what_happened(destination_last(before), destination_last(after))
        message = f"instance {instance}: {words} on {host}"
        if after and held.waits_for:
            message += f", waiting for {', '.join(held.waits_for)}"
        if held.is_unused_slot:
            words = "held" if after else "taken" if instance in taken else "freed"
            kind, message = f"slot-{words}", f"slot {instance}: {words} on {host}"
        events.append(Event(kind=kind, name=instance, host=host, allocation=held, message=message))
    return events


def _host_event(change: HostChange) -> Event:
    name, host = change.name, change.after
    verb = "removed" if host is None else "changed" if change.generation else "added"
    state = ", and is disabled" if host and not host.enabled else ""
    return Event(kind=f"host-{verb}", name=name, host=name, message=f"host {name}: {verb}{state}")


def _what_happened(before: list[Holding], after: list[Holding]) -> tuple[str, str, Holding]:
    """Return an event's kind, words and allocation from what an instance lost and got.

    A move's destination comes last in each list.
    """
    if not after:
        return "released", "released", before[-1]
    host, new = holding = after[-1]
    was_moving = bool(before) and before[-1][1].role is Role.DESTINATION
    if not before or (new.role is Role.DESTINATION and not was_moving):
        operation = new.request.operation if new.request else Operation.BOOT
        return "move-started" if new.role is Role.DESTINATION else "claimed", f"{operation} placed", holding
    old_host, old = before[-1]
    if old.role and not new.role:
        if was_moving and (host, _identity(new)) == (old_host, _identity(at_rest(old))):
            return "move-confirmed", "move confirmed", holding
        return "move-reverted", "move reverted", holding
    if old.waits_for and not new.waits_for:
        return "ready", "ready to start", holding
    for noun, parts in (("port", _ports), ("device", _devices)):
        for verb, names in (("attached", parts(new) - parts(old)), ("detached", parts(old) - parts(new))):
            if names:
                return f"{noun}-{verb}", f"{noun} {', '.join(sorted(names))} {verb}", holding
    if attrs.evolve(old, claimed_at=new.claimed_at) == new:
        return RENEWED, "claim renewed", holding
    return "changed", "allocation changed", holding


def _ports(held: Allocation) -> set[str]:
    return {port.id for port in held.request.ports if port.id} if held.request else set()


def _devices(held: Allocation) -> set[str]:
    return {entry.address for entry in held.devices}


def wants_events(backend: Backend) -> bool:
    """Whether anyone would see the events. If not, they need not be made."""
    return bool(backend.listeners) or LOG.isEnabledFor(logging.INFO)


class _Outbox(threading.local):
    #: Set while this thread's commits are not durable yet.
    events: list[Event] | None = None


_outbox = _Outbox()


def publish(backend: Backend, events: Sequence[Event]) -> None:
    """Log each event and give it to the store's listeners."""
    if _outbox.events is not None:
        _outbox.events += events
        return
    for event in events:
        level = logging.DEBUG if event.kind == "host-reported" else logging.INFO  # a heartbeat
        if LOG.isEnabledFor(level):
            LOG.log(level, "%s", printable(event.message), extra=dict(_log_fields(event)))
        for listener in tuple(backend.listeners):
            try:
                listener(event)
            except Exception:  # the write is made, and its caller must hear of that
                LOG.exception("a listener raised for %s", printable(event.message))


def _log_fields(event: Event) -> Iterator[tuple[str, object]]:
    yield "numasched_event", event.kind
    if event.allocation:
        yield "instance_id", event.name


def publish_after(backend: Backend, action: Callable[[], T]) -> T:
    """Call the action, and publish the events of its commits only if it returns."""
    outer, events = _outbox.events, list[Event]()
    try:
        _outbox.events = events
        result = action()
    finally:
        _outbox.events = outer
    publish(backend, events)
    return result
