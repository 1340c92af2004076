"""The state machine, and the fixed examples that take the same steps on every computer."""

import os
import time
from collections import Counter
from contextlib import closing, contextmanager
from random import Random

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from numasched import Scheduler
from tests.system import invariants
from tests.system.catalogue import HOSTS, host_of_kind
from tests.system.cloud import Cloud
from tests.system.operations import (
    OPERATIONS,
    agent,
    endings,
    fleet,
    fleet_plans,
    gangs,
    labels,
    placing,
    plans,
    ports,
    preemption,
    recovery,
    reports,
    reservations,
    running,
)

# Importing one registers its operations.
TOPICS = (
    agent,
    endings,
    fleet,
    fleet_plans,
    gangs,
    labels,
    placing,
    plans,
    ports,
    preemption,
    recovery,
    reports,
    reservations,
    running,
)
STEPS = 50
SEEDS = st.integers(0, 2**32)
ANY_STORE = (None, None, "rival in the decision", "rival in the decision", "interrupt in the decision")
WITH_DRIVER = (*["rival before the write"] * 3, *["lost reply", "cut connection"] * 2, "many lost races")


def repeatable_troubles(database):
    """All but "interrupt". Where that lands depends on warm caches and on the version of Python."""
    return ANY_STORE + WITH_DRIVER * database.has_driver


def _by_weight():
    return [name for name in sorted(OPERATIONS) for _ in range(OPERATIONS[name].weight)]


def draw_steps(dice, troubles, length=STEPS, names=None):
    """Pairs of an operation's name and a trouble. Without ``names``, operations come up by their weights."""
    names = names or _by_weight()
    return [(dice.choice(names), dice.choice(troubles)) for _ in range(length)]


def play(database, steps, dice, scheduler_class=Scheduler):
    """Take the steps in a new cloud, and return how often each (topic, outcome) came up."""
    tally = Counter()
    with closing(Cloud(database, scheduler_class, tally)) as cloud, _logged(cloud):
        _populate(cloud, dice)
        for name, trouble in steps:
            _take_step(cloud, name, trouble, dice)
    return tally


def _take_step(cloud, name, trouble, dice):
    cloud.note(f"step: {name}")
    OPERATIONS[name].run(cloud, dice, trouble)
    cloud.check_schedulers(placing.draw_description(dice), everyone=dice.random() < 0.1)
    invariants.audit_finds_no_clash(cloud.fleet)
    cloud.tally["all", "steps"] += 1


@contextmanager
def _logged(cloud):
    try:
        yield
    except Exception as failure:
        failure.add_note("\n".join(cloud.log))
        raise


def _populate(cloud, dice):
    kinds = ["full", dice.choice(["full", "legacy"]), dice.choice(["narrow", "bare", "legacy"])]
    for name, kind in zip(HOSTS, kinds, strict=False):
        cloud.perform(fleet.AddHost(host_of_kind(name, kind)), dice)
    cloud.perform(fleet.SetAggregate("east", ("a", "b")), dice)
    cloud.perform(fleet.SharePool(HOSTS[:3]), dice)
    for _ in range(dice.choice([0, 3, 5, 7])):
        cloud.perform(placing.boot(cloud, dice), dice)


def fixed_example(database, seed):
    """It is the same on every computer up to its last call, so what it reaches before that is certain."""
    dice = Random(seed)
    steps = draw_steps(dice, repeatable_troubles(database))
    steps += draw_steps(dice, ["interrupt"], 1, ["boot", "batch", "move", "end_move", "release", "report"])
    return play(database, steps, dice)


def run_fixed(database, examples, wanted):
    """Run so many examples, and up to five times as many while ``wanted`` outcomes are missing."""
    tally = Counter()
    for seed in range(5 * examples):
        if seed < examples or not wanted <= set(tally):
            tally += fixed_example(database, seed)
    return tally


def machine_for(database, troubles, tally):
    class System(RuleBasedStateMachine):
        cloud = None

        # Details come from dice, since they depend on the cloud. If Hypothesis drew them, an
        # interrupt that lands a little later on a replay would change what it is asked to draw.
        @initialize(seed=SEEDS)
        def start(self, seed):
            self.seed, self.cloud = seed, Cloud(database, Scheduler, tally)
            with _logged(self.cloud):
                _populate(self.cloud, Random(seed))

        # There is one rule, because Hypothesis turns rules off at random, and most operations need others.
        @rule(name=st.sampled_from([None, *_by_weight()]), trouble=st.sampled_from(troubles), seed=SEEDS)
        def step(self, name, trouble, seed):
            if name is not None:  # Hypothesis starts with its simplest step, over and over
                with _logged(self.cloud):
                    _take_step(self.cloud, name, trouble, Random(f"{self.seed} {name} {trouble} {seed}"))

        def teardown(self):
            if self.cloud:
                self.cloud.close()

    return System


def run_machine(database, examples, troubles):
    """Let Hypothesis choose the steps. Shrinking is off: it takes minutes, and gains little with dice."""
    tally = Counter()
    chosen = settings(
        max_examples=examples,
        stateful_step_count=STEPS,
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
        phases=[Phase.generate],
    )
    run_state_machine_as_test(machine_for(database, troubles, tally), settings=chosen)
    return tally


def run_fresh(database):
    troubles = (*repeatable_troubles(database), "interrupt")
    if not (minutes := os.environ.get("SYSTEM_MINUTES")):
        return run_machine(
            database, int(os.environ.get("SYSTEM_EXAMPLES", settings.default.max_examples)), troubles
        )
    tally, deadline = Counter(), time.monotonic() + 60 * float(minutes)
    while time.monotonic() < deadline:
        tally += run_machine(database, 10, troubles)
    return tally
