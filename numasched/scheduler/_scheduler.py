"""The scheduler's front door."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from random import Random, SystemRandom
from typing import Any, TypeVar

from numasched._collector import collector_paused
from numasched.conf import Config, load_config
from numasched.conf._load import ConfigSource
from numasched.errors import LOG, InvalidRequest, NoValidHost, printable
from numasched.filters import Filter
from numasched.formats import load_fleet
from numasched.formats._request import read_port, tidy_request
from numasched.formats._sources import Source
from numasched.model import Fleet, Port, Reason, Request
from numasched.model._frozen import FrozenDict
from numasched.model._request import instances_of
from numasched.prefilters import Prefilter
from numasched.scheduler import _endings, _ports
from numasched.scheduler._engine import Engine, Stopwatch, untimed
from numasched.scheduler._evidence import Refused
from numasched.scheduler._explaining import explain, explained
from numasched.scheduler._explanation import Explanation
from numasched.scheduler._lineup import Lineup
from numasched.scheduler._placing import Placing
from numasched.scheduler._results import Decision, RankedHost, Selection
from numasched.stores import Store
from numasched.stores._fork import fork_safe_lock
from numasched.stores._memory import MemoryBackend
from numasched.stores._store import backend_of
from numasched.weighers import Weigher

T = TypeVar("T")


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
        self._start(fleet, Lineup(load_config(conf), filters, weighers, prefilters), seed, on_decision)

    def _start(
        self,
        fleet: Store | Fleet | Source,
        lineup: Lineup,
        seed: int | None,
        on_decision: Callable[[Decision], object] | None,
    ) -> None:
        # The system's generator has no state that forked schedulers could share.
        random = SystemRandom() if seed is None else Random(seed)
        with collector_paused():
            self._store = (
                fleet
                if isinstance(fleet, Store)
                else Store(MemoryBackend(load_fleet(fleet, conf=lineup.conf), clock=False))
            )
            self._engine = Engine(lineup, backend_of(self._store), random)
        self._lock = fork_safe_lock()
        self._on_decision = on_decision

    @property
    def conf(self) -> Config:
        """The configuration, with the options of its plugins."""
        return self._engine.lineup.conf

    @property
    def store(self) -> Store:
        """Where its claims are. Hosts are added, changed and removed through it, in memory too."""
        return self._store

    @property
    def fleet(self) -> Fleet:
        """The fleet with its allocations, as it is now."""
        return self._transact(self._engine.live.snapshot)

    def rank(self, request: Request | Source) -> Sequence[RankedHost]:
        """Every host that can take one instance, best first, and by name among equals. It claims nothing."""
        return self._transact(self._engine.rank, tidy_request(request))

    def explain(self, request: Request | Source) -> Explanation:
        """How every host would fare with the request. It claims nothing."""
        return self._transact(explain, self._engine, tidy_request(request))

    def schedule(self, request: Request | Source) -> list[Selection]:
        """Place and claim: one selection for each instance, or `NoValidHost` and no claim at all.

        An instance that already holds a claim for the same request gets that claim back, so a call that
        names its instances is safe to repeat. A move holds both its hosts until `confirm` or `revert`.
        """
        return self._decide(tidy_request(request), claims=True)

    def select(self, request: Request | Source) -> list[Selection]:
        """What `schedule` would answer, without claiming. Give a selection to `claim` to take it."""
        return self._decide(tidy_request(request), claims=False)

    def claim(self, selection: Selection) -> Selection | Reason:
        """Claim on the host of a selection or an alternate, or give the reason, which is falsy, why not.

        The host is filtered and fitted again, so use the allocation that comes back. An instance that
        holds a claim for the request already, on whichever host, gets that one.
        """
        if not isinstance(selection, Selection) or selection._request is None:
            raise InvalidRequest("only what select() or schedule() gave can be claimed", value=selection)
        placing = Placing(self._engine, selection._request, (selection.instance,), claims=True)
        claimed = self._transact(placing.attempt_on, selection.host, selection.weight)
        _log(
            selection.instance,
            f"claimed on {claimed.host}" if claimed else f"not claimed on {selection.host}: {claimed}",
        )
        return claimed

    def release(self, instance: str) -> bool:
        """Free all that the instance holds, at both ends of a move. False if it held nothing."""
        return self._end(instance, "released", _endings.release)

    def confirm(self, instance: str) -> bool:
        """End a move by freeing its source. False if the instance is not being moved."""
        return self._end(instance, "move confirmed", partial(_endings.end_move, keep_destination=True))

    def revert(self, instance: str) -> bool:
        """End a move by freeing its destination. False if the instance is not being moved."""
        return self._end(instance, "move reverted", partial(_endings.end_move, keep_destination=False))

    def attach_port(self, instance: str, port: Port | Mapping[str, Any]) -> Selection:
        """Give a running guest a port, which needs an ``id``. Its pins and devices stay.

        It is safe to repeat. Raises `NoValidHost` if its host has no device for the port near enough.
        """
        return self._transact(_ports.attach_port, self._engine, instance, read_port(port))

    def detach_port(self, instance: str, port_id: str) -> Selection:
        """Take a port and its device from a running guest. A port that it does not have is only a warning."""
        return self._transact(_ports.detach_port, self._engine, instance, port_id)

    def _transact(self, work: Callable[..., T], *arguments: object) -> T:
        with self._lock:
            return self._engine.replica.transact(partial(work, *arguments))

    def _end(self, instance: str, words: str, ending: Callable[..., bool]) -> bool:
        if not isinstance(instance, str):
            raise InvalidRequest("must be an instance's id, as text", key="instance", value=instance)
        backend_of(self._store).holdings(instance)  # a mirror takes this as its cue to finish half-made work
        if changed := self._transact(ending, self._engine.replica, instance):
            _log(instance, words)
        return changed

    def _decide(self, request: Request, claims: bool) -> list[Selection]:
        engine, instances = self._engine, instances_of(request)
        watch = None if self._on_decision is None else Stopwatch()
        selections, refusal = [], None
        with self._lock:
            lap = engine.lap = untimed if watch is None else watch.lap
            lap("wait")
            lost_before = engine.replica.lost_races
            try:
                selections = engine.replica.transact(Placing(engine, request, instances, claims).attempt)
            except Refused as refused:
                refusal = explained(refused.evidence, engine.lineup, request, instances)
                lap("explain")
            finally:
                engine.lap = untimed
            conflicts = engine.replica.lost_races - lost_before
        outcome = "refused" if refusal else "placed" if claims else "selected"
        if LOG.isEnabledFor(logging.INFO):
            for selection in selections:
                _log(selection.instance, f"{request.operation} {outcome} on {selection.host}")
            if refusal:
                head, *tally = [" ".join(line.split()) for line in refusal.summary().split("\n")]
                _log(refusal.instance or instances[0], f"{head} {'; '.join(tally)}")
        if watch is not None:
            hosts = tuple([selection.host for selection in selections])
            self._tell(
                Decision(instances, request.operation, outcome, hosts, conflicts, FrozenDict(watch.seconds))
            )
        if refusal:
            raise NoValidHost(refusal)
        return selections

    def _tell(self, decision: Decision) -> None:
        assert self._on_decision is not None
        try:
            self._on_decision(decision)
        except Exception:  # the claim is made, and the caller must hear of it
            LOG.exception("on_decision raised for instance %r", decision.instances[0])


def _log(instance: str, words: str) -> None:
    if LOG.isEnabledFor(logging.INFO):
        LOG.info("instance %s: %s", printable(instance), printable(words), extra={"instance_id": instance})
