"""Several schedulers on one store. Each call is made here, and judged against the model."""

import itertools
from contextlib import ExitStack, nullcontext
from datetime import timedelta
from functools import partial
from unittest import mock

from numasched import InvalidInput, NoValidHost, StoreUnavailable
from numasched.stores._store import backend_of
from tests.system import invariants
from tests.system.catalogue import CONF
from tests.system.model import Model
from tests.system.operations import UNHEARD, Scene, draw_rival
from tests.system.troubles import Doorway, Wire, press_control_c


class Cloud:
    def __init__(self, database, scheduler_class, tally):
        self.database, self.tally = database, tally
        self.wire = Wire()
        self.log = []
        with ExitStack() as stack:
            stack.enter_context(database.running(self.wire))
            self._observer, *stores = [stack.enter_context(database.open()) for _ in range(4)]
            # One has no plugin, since a filter that sees hosts one by one turns some short cuts off.
            self.schedulers = [
                scheduler_class(store, CONF, filters=[Doorway(self.wire)] if number else [], seed=number)
                for number, store in enumerate(stores)
            ]
            self._clock_lead = timedelta(0)
            stack.enter_context(self._with_own_clock(type(backend_of(self._observer))))
            self.close = stack.pop_all().close
        # Checking a scheduler brings it up to date. So one is checked only after its own calls, and lags.
        *self._watched, self.laggard = self.schedulers
        self._unchecked = set()
        self.model, self.fleet = Model(), self._observer.export_fleet()
        self.sent = []  # the calls with a request id, which may arrive again
        self.selections = []  # what select gave, to be claimed later
        self.exports = []
        self.backup = None
        self._numbers = itertools.count(1)

    def _with_own_clock(self, backend):
        real = backend.now
        return mock.patch.object(backend, "now", lambda own: (now := real(own)) and now + self._clock_lead)

    def note(self, line):
        self.log.append(line)

    def now(self):
        return backend_of(self._observer).now()

    def skip_to(self, moment):
        """Set the clock of every store forward, and not this process's."""
        self._clock_lead += moment - self.now()

    def new_name(self, prefix):
        return f"{prefix}-{next(self._numbers)}"

    def pick_scheduler(self, dice, besides=None):
        return dice.choice([each for each in (*self.schedulers, self.laggard) if each is not besides])

    def perform(self, call, dice, trouble=None, scheduler=None):
        """Make the call and judge it. A caller who hears no answer may repeat it."""
        without_plugin = self.schedulers[0] if trouble in _IN_THE_DECISION else None
        scheduler = scheduler or self.pick_scheduler(dice, without_plugin)
        self._unchecked.add(scheduler)
        # Clocks that are read over the network differ a little, which must not decide which call is older.
        self._clock_lead += timedelta(seconds=1)
        earlier = self.model, self.fleet
        failures = []

        def run_rival(cut):
            self.note(f"  a rival gets in, {trouble}:")
            try:
                self.perform(draw_rival(self, dice, call), dice, None, self.pick_scheduler(dice, scheduler))
            except Exception as failure:  # the product must not take it for a plugin's or a driver's
                failures.append(failure)

        self.note(f"scheduler {self.schedulers.index(scheduler)}: {call}")
        if call.request_id and call not in self.sent:
            self.sent.append(call)
        try:
            with self._troubled(trouble, dice, run_rival):
                answer = call.make(scheduler)
        except (InvalidInput, NoValidHost) as refusal:
            answer = refusal
        except (KeyboardInterrupt, StoreUnavailable) as error:
            expected = isinstance(error, KeyboardInterrupt) == (trouble in _INTERRUPTS)
            if not (trouble in _SILENCING and self.wire.sprung and expected):
                raise
            answer = UNHEARD
        if failures:
            raise failures[0]
        if trouble and self.wire.sprung:
            self.tally["trouble", trouble] += 1
        self.judge(call, answer, earlier, f" ({trouble})" if trouble and self.wire.sprung else "")
        if answer is UNHEARD and dice.random() < 0.6:
            return self.perform(call, dice, None, dice.choice([scheduler, None]))
        return answer

    def _troubled(self, trouble, dice, run_rival):
        match trouble:
            case "rival in the decision":
                return self.wire.trap("decision", run_rival)
            case "rival before the write":
                return self.wire.trap("write", run_rival)
            case "many lost races":
                return self.wire.trap("write", partial(self._win_races, 8, dice.random() < 0.5))
            case "lost reply":
                return self.wire.trap("commit", lambda cut: cut())
            case "cut connection":
                return self.wire.trap("statement", lambda cut: cut(), dice.randrange(dice.choice([3, 10])))
            case "interrupt in the decision":
                return self.wire.trap("decision", press_control_c)
            case "interrupt":
                return self.wire.interrupt(dice.randrange(dice.choice([60, 250, 1000])))
        return nullcontext()

    def _win_races(self, count, then_lose_reply, cut):
        """Write to every open host and leave it as it was, until the loser shuts other writers out."""
        for name in [host.name for host in self.fleet.hosts if host.enabled]:
            self._observer.disable_host(name)
            self._observer.enable_host(name)
        if count > 1:
            self.wire.set_again("write", partial(self._win_races, count - 1, then_lose_reply))
        elif then_lose_reply:
            self.wire.set_again("commit", lambda cut: cut())

    def judge(self, call, answer, earlier=None, remark=""):
        """Check a call that has been made, and bring the model up to date."""
        after = self._observer.export_fleet()
        unchanged = invariants.contents(after) == invariants.contents(self.fleet)
        if answer is UNHEARD and unchanged:
            self.note(f"  -> nothing happened{remark}")
            return
        invariants.nothing_is_given_twice(after)
        invariants.live_migrations_keep_what_guests_see(after)
        raced = earlier is not None and earlier[0] is not self.model
        scene = Scene(self.model.copy(), self.fleet, after, earlier if raced else None)
        try:
            outcome = call.check(scene, answer)
        except AssertionError:
            if not (raced and unchanged):
                self.note(f"  -> {answer!r}{remark}")
                raise
            # A call that changed nothing may have come before its rival.
            outcome = call.check(Scene(earlier[0].copy(), earlier[1], earlier[1]), answer)
            scene.model = self.model
        self.note(f"  -> {outcome}{remark} {call.whereabouts(scene.model)}")
        self.tally[call.topic, outcome] += 1
        self.model, self.fleet = scene.model, after
        invariants.store_matches_model(self.model, after)
        invariants.look_ups_match_the_fleet(self._observer, after)
        invariants.groups_keep_their_rules(self.model)
        self.model.forced_groups &= invariants.broken_groups(self.model)

    def go_back_to(self, model):
        self.model, self.fleet = model, self._observer.export_fleet()
        invariants.store_matches_model(self.model, self.fleet)

    def check_schedulers(self, request, *, everyone=False):
        due = self.schedulers if everyone or self.laggard in self._unchecked else self._watched
        self._unchecked.clear()
        invariants.schedulers_answer_as_a_fresh_one(due, self.model, self.fleet, request)


_IN_THE_DECISION = ("rival in the decision", "interrupt in the decision")
_INTERRUPTS = ("interrupt", "interrupt in the decision")
_SILENCING = ("lost reply", "many lost races", "cut connection", *_INTERRUPTS)
