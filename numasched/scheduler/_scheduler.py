"""The `Scheduler` class: it checks each call's arguments, and hands the call to the committer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from numbers import Integral
from random import Random, SystemRandom
from typing import Any

from numasched._collector import collector_paused
from numasched.conf import Config, load_config
from numasched.conf._internal import ConfigSource
from numasched.errors import InvalidRequest, NoValidHost
from numasched.filters import Filter
from numasched.formats import load_fleet, load_request
from numasched.formats._internal import GangSource, Source, fields, load_requests, read_instance, read_port
from numasched.model import Fleet, Port, Reason, Request
from numasched.model._internal import instances_of
from numasched.prefilters import Prefilter
from numasched.scheduler._claims import Claim, Schedule
from numasched.scheduler._commits import Committer, Edit
from numasched.scheduler._cycle import Outcome
from numasched.scheduler._explain.explaining import explain, explain_call, explanation_of
from numasched.scheduler._explain.explanation import Explanation
from numasched.scheduler._gang.call import ScheduleAll
from numasched.scheduler._in_transaction import Record
from numasched.scheduler._lifecycle import devices, hotplug
from numasched.scheduler._lifecycle.metadata import set_metadata
from numasched.scheduler._lifecycle.release import ENDINGS
from numasched.scheduler._lifecycle.request_ids import read_request_id
from numasched.scheduler._pipeline import Pipeline, Stopwatch
from numasched.scheduler._plugins import PluginSet
from numasched.scheduler._reporting import log_decision, log_instance, notify
from numasched.scheduler._reservations.listing import ReservationStatus, list_reservations
from numasched.scheduler._reservations.reserving import Repair, Reserve, Unreserve, new_reservation, read_name
from numasched.scheduler._results import Decision, RankedHost, Selection, read_selection
from numasched.specs._internal import check_slice_names
from numasched.stores import Store
from numasched.stores._internal import FleetCache, MemoryBackend, backend_of
from numasched.weighers import Weigher


class Scheduler:
    """Places guests on the hosts of a fleet. It is safe across threads, and may be made before a fork.

    :param fleet: a `Store`, which other schedulers may share; or a `Fleet` or its document, which is left
        unchanged while the claims stay in memory.
    :param conf: whatever `load_config` takes.
    :param filters: objects, classes or names, to run beside the configured ones. So are ``weighers`` and
        ``prefilters``.
    :param seed: makes ``host_subset_size`` and ``shuffle_best_same_weighed_hosts`` repeatable.
    :param on_decision: is given a `Decision` after each `schedule` and `select`. If it raises, that is
        logged and the decision stands.

    On a database, concurrent calls share a commit, so a plugin may run in the thread of another caller.

    A call that writes takes ``in_transaction``, a function ``record(cursor, selections)``. It runs in the
    call's SQL transaction, with the selections that the call changes, and not at all if there are none. It
    may run again after a rollback. If it raises, the call writes nothing and raises that exception.

    A request may be a `Request` or whatever `load_request` takes. Any call may raise `StoreError`, and
    one that takes a request `InvalidRequest` or `PluginError`.
    """

    def __init__(
        self,
        fleet: Store | Fleet | Source,
        conf: ConfigSource = None,
        *,
        filters: Iterable[Filter | type[Filter] | str] = (),
        weighers: Iterable[Weigher | type[Weigher] | str] = (),
        prefilters: Iterable[Prefilter | type[Prefilter] | str] = (),
        seed: int | None = None,
        on_decision: Callable[[Decision], object] | None = None,
    ) -> None:
        self._start(fleet, PluginSet(load_config(conf), filters, weighers, prefilters), seed, on_decision)

    def _start(
        self,
        fleet: Store | Fleet | Source,
        plugins: PluginSet,
        seed: int | None,
        on_decision: Callable[[Decision], object] | None,
    ) -> None:
        # The system's generator has no state that forked schedulers could share.
        random = SystemRandom() if seed is None else Random(int(seed) if isinstance(seed, Integral) else seed)
        with collector_paused():
            self._store = (
                fleet
                if isinstance(fleet, Store)
                else Store(MemoryBackend(load_fleet(fleet, conf=plugins.conf), clock=False))
            )
            timeout = plugins.conf.numasched.host_timeout
            cache = FleetCache(backend_of(self._store), plugins.policy.defaults, timeout)
            cache.view.columns  # noqa: B018 - built now, so that forked workers share them
        self._pipeline = Pipeline(plugins, random, records_grounds=on_decision is not None)
        self._committer = Committer(cache)
        self._on_decision = on_decision

    @property
    def conf(self) -> Config:
        """The configuration, with the options of its plugins."""
        return self._pipeline.plugins.conf

    @property
    def store(self) -> Store:
        """The store of its claims. Hosts are added, changed and removed through it, in memory too."""
        return self._store

    @property
    def fleet(self) -> Fleet:
        """The fleet with its allocations, as it is now."""
        return self._committer.read(lambda txn: txn.view.to_fleet())

    def rank(self, request: Request | Source) -> Sequence[RankedHost]:
        """Return every host that can take one instance, best first and by name among equals."""
        loaded = load_request(request)
        return self._committer.read(lambda txn: self._pipeline.rank(loaded, txn.view))

    def explain(self, request: Request | Source) -> Explanation:
        """Explain how every host would fare with the request, without claiming."""
        return self._committer.read(
            partial(explain, self._pipeline, load_request(request), committer=self._committer)
        )

    def schedule(self, request: Request | Source, *, in_transaction: Record | None = None) -> list[Selection]:
        """Place and claim: one selection for each instance, or `NoValidHost` and no claim at all.

        An instance that already holds a claim for the same request gets that claim back, so a call that
        names its instances is safe to repeat. With a ``request_id`` it is safe however late it comes.
        A move holds both its hosts until `confirm` or `revert`.
        """
        return self._decide(self._call(request), claims=True, in_transaction=in_transaction)

    def select(self, request: Request | Source) -> list[Selection]:
        """Answer as `schedule` would, without claiming. Give a selection to `claim` to take it."""
        return self._decide(self._call(request), claims=False)

    def schedule_all(self, requests: GangSource, *, in_transaction: Record | None = None) -> list[Selection]:
        """Place and claim several requests in one commit: a selection for each instance, in order, or none.

        ``requests`` is a list, or a document that has one. Boots and moves may be mixed, and the members of
        an affinity group that it moves go together. It is safe to repeat, as `schedule` is. If the weighers'
        choices leave an instance without a host, it searches for another arrangement.
        """
        call = ScheduleAll(self._pipeline, load_requests(requests))
        return self._decide(call, claims=True, in_transaction=in_transaction) if call.instances else []

    def select_all(self, requests: GangSource) -> list[Selection]:
        """Answer as `schedule_all` would, without claiming."""
        call = ScheduleAll(self._pipeline, load_requests(requests))
        return self._decide(call, claims=False) if call.instances else []

    def explain_all(self, requests: GangSource) -> Explanation:
        """Explain where `schedule_all` would put the instances, or which of them finds no host."""
        call = ScheduleAll(self._pipeline, load_requests(requests))
        if not call.instances:
            raise InvalidRequest("must have at least one request", key="requests")
        return self._committer.read(partial(explain_call, self._pipeline, call, committer=self._committer))

    def claim(
        self, selection: Selection | Mapping[str, Any], *, in_transaction: Record | None = None
    ) -> Selection | Reason:
        """Claim on the host of a selection or an alternate. If that fails, return a falsy `Reason`.

        The host is filtered and fitted again, so use the allocation that comes back. An instance that
        holds a claim for the request already, on whichever host, gets that one. The selection may be given
        as `dump` made it.
        """
        selection = read_selection(selection)
        assert selection._request is not None
        claimed = self._committer.write(Claim(self._pipeline, selection._request, selection), in_transaction)
        if not claimed:
            log_instance(selection.instance, f"not claimed on {selection.host}: {claimed}")
        return claimed

    def release(
        self, instance: str, request_id: str | None = None, *, in_transaction: Record | None = None
    ) -> bool:
        """Free all that the instance holds, at both ends of a move. False if it held nothing.

        With a ``request_id`` it acts only if that is the id of the instance's boot or of a move since.
        """
        return self._end("released", instance, request_id, in_transaction)

    def confirm(
        self, instance: str, request_id: str | None = None, *, in_transaction: Record | None = None
    ) -> bool:
        """End a move by freeing its source. False if no move is open, or none of this ``request_id``."""
        return self._end("move confirmed", instance, request_id, in_transaction)

    def revert(
        self, instance: str, request_id: str | None = None, *, in_transaction: Record | None = None
    ) -> bool:
        """End a move by freeing its destination. False if no move is open, or none of this ``request_id``."""
        return self._end("move reverted", instance, request_id, in_transaction)

    def reserve(
        self,
        name: str,
        request: Request | Source,
        count: int | None = None,
        expires_at: datetime | str | None = None,
        *,
        in_transaction: Record | None = None,
    ) -> list[Selection]:
        """Place and hold slots for guests of this request: one selection for each, or `NoValidHost` and none.

        ``count`` is by default the request's number of instances. ``expires_at`` goes by the store's clock.
        A repeat gets the slots as they are, after doing what `repair_reservation` does.
        """
        call = Reserve(self._pipeline, new_reservation(name, load_request(request), count, expires_at))
        outcome = self._committer.write(call, in_transaction)
        if not outcome.selections:
            raise NoValidHost(explanation_of(outcome, self._pipeline, call.slots, self._committer))
        return outcome.selections

    def unreserve(self, name: str, *, in_transaction: Record | None = None) -> bool:
        """End a reservation and free its unused slots. Its guests stay. False if there is no such one."""
        return self._committer.write(Unreserve(read_name(name)), in_transaction)

    def repair_reservation(self, name: str, *, in_transaction: Record | None = None) -> ReservationStatus:
        """Place again the unused slots that have failed or were released. One that fits nowhere stays."""
        return self._committer.write(Repair(self._pipeline, read_name(name)), in_transaction)

    def reservations(self) -> list[ReservationStatus]:
        """List the reservations that have not expired, by name, with the state of each slot."""
        return self._committer.read(lambda txn: list_reservations(txn.view))

    def attach_port(
        self, instance: str, port: Port | Mapping[str, Any], *, in_transaction: Record | None = None
    ) -> Selection:
        """Give a running guest a port, which needs an ``id``. Its pins and devices stay.

        It is safe to repeat. Raises `NoValidHost` if its host has no device for the port near enough.
        """
        edit = Edit(hotplug.attach_port, read_instance(instance), read_port(port), self._pipeline.preparer)
        return self._committer.write(edit, in_transaction)

    def detach_port(self, instance: str, port_id: str, *, in_transaction: Record | None = None) -> Selection:
        """Take a port and its device from a running guest. A port that it does not have is only a warning."""
        edit = Edit(hotplug.detach_port, read_instance(instance), _read_id("port_id", port_id))
        return self._committer.write(edit, in_transaction)

    def attach_device(
        self,
        instance: str,
        alias: str,
        request_id: str | None = None,
        *,
        in_transaction: Record | None = None,
    ) -> Selection:
        """Give a running guest one more device of a PCI alias. Its pins and other devices stay.

        The new device is the last of the allocation's. The call is safe to repeat only with a ``request_id``.
        Raises `NoValidHost` if the guest's host has no such device near enough.
        """
        call_id = read_request_id(request_id)
        arguments = _read_id("alias", alias), call_id, self._pipeline.preparer
        edit = Edit(devices.attach_device, read_instance(instance), *arguments)
        return self._committer.write(edit, in_transaction)

    def detach_device(
        self, instance: str, address: str, *, in_transaction: Record | None = None
    ) -> Selection:
        """Take an alias's device from a running guest. A device that it does not have is only a warning."""
        address = fields.argument("address", address, fields.address, InvalidRequest)
        edit = Edit(devices.detach_device, read_instance(instance), address, self._pipeline.preparer)
        return self._committer.write(edit, in_transaction)

    def set_metadata(
        self, instance: str, metadata: Mapping[str, Any], *, in_transaction: Record | None = None
    ) -> Selection:
        """Replace the ``metadata`` of the instance's allocation, at both ends of a move."""
        data = fields.argument("metadata", metadata, fields.free_form(), InvalidRequest)
        return self._committer.write(Edit(set_metadata, read_instance(instance), data), in_transaction)

    def _end(self, ending: str, instance: str, request_id: str | None, record: Record | None) -> bool:
        instance, request_id = read_instance(instance), read_request_id(request_id)
        backend_of(self._store).resume(instance)
        return self._committer.write(Edit(ENDINGS[ending], instance, request_id), record)

    def _call(self, source: Request | Source) -> Schedule:
        request = load_request(source)
        return Schedule(self._pipeline, request, instances_of(request))

    def _decide(self, call: Schedule, claims: bool, in_transaction: Record | None = None) -> list[Selection]:
        committer, listener = self._committer, self._on_decision
        watch = None if listener is None else Stopwatch()
        if watch is not None:
            call.lap = watch.lap
        outcome = committer.write(call, in_transaction) if claims else committer.read(call.select, call.lap)
        refusal = None if outcome.selections else self._explain_refusal(outcome, call.instances)
        if refusal or not claims:  # a commit logs its own claims
            log_decision(call, outcome, refusal)
        if listener is not None and watch is not None:
            notify(listener, call, outcome, refusal, claims, watch)
        if refusal:
            raise NoValidHost(refusal)
        return outcome.selections

    def _explain_refusal(self, outcome: Outcome, instances: Sequence[str]) -> Explanation:
        """Raises `InvalidRequest` instead if the flavor misspells a slice's name."""
        refused = outcome.prepared
        if refused and refused.given.flavor and refused.demand.slices:
            specs = refused.given.flavor.extra_specs
            self._committer.read(lambda txn: check_slice_names(specs, txn.view.hosts.values()), sync=False)
        return explanation_of(outcome, self._pipeline, instances, self._committer)


def _read_id(key: str, value: str) -> str:
    return fields.argument(key, value, fields.name, InvalidRequest)
