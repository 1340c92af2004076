"""Examples, which are random steps from a seed, and how many of them run."""

import os
import time
from collections import Counter
from contextlib import closing
from itertools import count, takewhile
from random import Random, SystemRandom

from hypothesis import settings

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
ANY_STORE = (None, None, "rival in the decision", "rival in the decision", "interrupt in the decision")
WITH_DRIVER = (*["rival before the write"] * 3, *["lost reply", "cut connection"] * 2, "many lost races")


def repeatable_troubles(database):
    """All but "interrupt". Where that lands depends on warm caches and on the version of Python."""
    return ANY_STORE + WITH_DRIVER * database.has_driver


def draw_steps(dice, troubles, length=STEPS, names=None):
    """Pairs of an operation's name and a trouble. Without ``names``, operations come up by their weights."""
    names = names or [name for name in sorted(OPERATIONS) for _ in range(OPERATIONS[name].weight)]
    return [(dice.choice(names), dice.choice(troubles)) for _ in range(length)]


def play(database, steps, dice, scheduler_class=Scheduler):
    """Take the steps in a new cloud, and return how often each (topic, outcome) came up."""
    tally = Counter()
    with closing(Cloud(database, scheduler_class, tally)) as cloud:
        try:
            _populate(cloud, dice)
            for name, trouble in steps:
                cloud.note(f"step: {name}")
                OPERATIONS[name].run(cloud, dice, trouble)
                cloud.check_schedulers(placing.draw_description(dice), everyone=dice.random() < 0.1)
                invariants.audit_finds_no_clash(cloud.fleet)
                tally["all", "steps"] += 1
        except Exception as failure:
            failure.add_note("\n".join(cloud.log))
            raise
    return tally


def _populate(cloud, dice):
    kinds = ["full", dice.choice(["full", "legacy"]), dice.choice(["narrow", "bare", "legacy"])]
    for name, kind in zip(HOSTS, kinds, strict=False):
        cloud.perform(fleet.AddHost(host_of_kind(name, kind)), dice)
    cloud.perform(fleet.SetAggregate("east", ("a", "b")), dice)
    cloud.perform(fleet.SharePool(HOSTS[:3]), dice)
    for _ in range(dice.choice([0, 3, 5, 7])):
        cloud.perform(placing.boot(cloud, dice), dice)


def fixed_example(database, seed):
    """It is the same on every machine up to its last call, so what it reaches before that is certain."""
    dice = Random(seed)
    steps = draw_steps(dice, repeatable_troubles(database))
    steps += draw_steps(dice, ["interrupt"], 1, ["boot", "batch", "move", "end_move", "release", "report"])
    return play(database, steps, dice)


def fresh_example(database, seed):
    dice = Random(seed)
    try:
        return play(database, draw_steps(dice, (*repeatable_troubles(database), "interrupt")), dice)
    except Exception as failure:
        failure.add_note(f"To run it again: HYPOTHESIS_PROFILE=thorough SYSTEM_SEED={seed}")
        raise


def run_fixed(database, examples, wanted):
    """Run so many examples, and up to five times as many while ``wanted`` outcomes are missing."""
    tally = Counter()
    for seed in range(5 * examples):
        if seed < examples or not wanted <= set(tally):
            tally += fixed_example(database, seed)
    return tally


def run_fresh(database):
    first = SystemRandom().randrange(2**32)
    if seed := os.environ.get("SYSTEM_SEED"):
        seeds = [int(seed)]
    elif minutes := os.environ.get("SYSTEM_MINUTES"):
        deadline = time.monotonic() + 60 * float(minutes)
        seeds = takewhile(lambda _: time.monotonic() < deadline, count(first))
    else:
        seeds = range(first, first + int(os.environ.get("SYSTEM_EXAMPLES", settings.default.max_examples)))
    return sum((fresh_example(database, seed) for seed in seeds), Counter())
