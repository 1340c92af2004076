"""The state machine, and how long it runs."""

import os
import time
from collections import Counter
from random import Random

import hypothesis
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

# An operation draws its details from dice, since they depend on the cloud. If Hypothesis drew them, an
# interrupt that lands a little later on a replay would change what it is asked to draw.
SEEDS = st.integers(0, 2**32)
ANY_STORE = [None, *["rival in the decision", "interrupt"] * 2]
WITH_DRIVER = [
    None,
    *["rival before the write"] * 3,
    *["lost reply", "cut connection"] * 2,
    "many lost races",
]


def machine_for(database, scheduler_class, tally):
    names = [name for name, operation in OPERATIONS.items() for _ in range(operation.weight)]
    troubles = ANY_STORE + WITH_DRIVER * database.has_driver

    class System(RuleBasedStateMachine):
        cloud = None

        @initialize(seed=SEEDS, guests=st.sampled_from([0, 3, 5, 7]))
        def start(self, seed, guests):
            self.seed, dice = seed, Random(seed)
            self.cloud = cloud = Cloud(database, scheduler_class, tally)
            kinds = ["full", dice.choice(["full", "legacy"]), dice.choice(["narrow", "bare", "legacy"])]
            for name, kind in zip(HOSTS, kinds, strict=False):
                cloud.perform(fleet.AddHost(host_of_kind(name, kind)), dice)
            cloud.perform(fleet.SetAggregate("east", ("a", "b")), dice)
            cloud.perform(fleet.SharePool(HOSTS[:3]), dice)
            for _ in range(guests):
                cloud.perform(placing.boot(cloud, dice), dice)

        # There is one rule, because Hypothesis turns rules off at random, and most operations need others.
        @rule(name=st.sampled_from([None, *names]), trouble=st.sampled_from(troubles), seed=SEEDS)
        def step(self, name, trouble, seed):
            if name is None:  # Hypothesis starts with its simplest step, over and over
                return
            cloud, dice = self.cloud, Random(f"{self.seed} {name} {trouble} {seed}")
            OPERATIONS[name].run(cloud, dice, trouble)
            cloud.check_schedulers(placing.draw_description(dice), everyone=dice.random() < 0.1)
            invariants.audit_finds_no_clash(cloud.fleet)
            tally["all", "steps"] += 1

        def teardown(self):
            if self.cloud:
                self.cloud.close()

    return System


def run(database, examples, scheduler_class=Scheduler, *, seed=None, **options):
    """Run so many examples, and return how often each (topic, outcome) came up."""
    tally = Counter()
    machine = machine_for(database, scheduler_class, tally)
    chosen = settings(
        max_examples=examples,
        stateful_step_count=STEPS,
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
        phases=[Phase.generate],  # shrinking takes many minutes, and gains little with seeded steps
        **options,
    )
    run_state_machine_as_test(machine if seed is None else hypothesis.seed(seed)(machine), settings=chosen)
    return tally


def run_as_configured(database, examples, wanted):
    """A quick run is so many examples. If it misses some of the outcomes ``wanted``, it goes on a little."""
    tally = Counter()
    if settings.default.derandomize:
        for seed in range(5):
            tally += run(database, examples, seed=seed)
            if wanted <= set(tally):
                break
    elif minutes := os.environ.get("SYSTEM_MINUTES"):
        deadline = time.monotonic() + 60 * float(minutes)
        while time.monotonic() < deadline:
            tally += run(database, examples)
    else:
        tally += run(database, int(os.environ.get("SYSTEM_EXAMPLES", settings.default.max_examples)))
    return tally
