"""Processes that really die, and several at once."""

import itertools
import multiprocessing
import os
import random
import signal
from datetime import timedelta

import pytest

import numasched
from numasched import NoValidHost, Scheduler, operations
from numasched.openstack import MirroredStore, Placement
from numasched.testing import make_fleet, make_host, make_request
from tests.placement.support import CONF, assert_mirrored, move, pinned, rows
from tests.postgres import durable_url, postgres  # noqa: F401
from tests.stores.support import finish

NOW = timedelta()
BATCH = make_request(4, pinned=True, instances=["v1", "v2"])
ON_A, ON_B = [("a", "vm", "")], [("b", "vm", "")]
MOVING = [("a", "vm", "source"), ("b", "vm", "destination")]


def boot(store):
    Scheduler(store).schedule(pinned("vm"))


def boot_and_move(store):
    boot(store)
    Scheduler(store).schedule(move("vm"))


def boot_on_legacy(store):
    store.update_host(make_host("a", legacy=True))
    Scheduler(store).schedule(pinned("vm", force_hosts=["a"]))


# What comes first, the step that dies, and the allocations before and after it.
STEPS = {
    "batch": (None, lambda store: Scheduler(store).schedule(BATCH), [], [("a", "v1", ""), ("b", "v2", "")]),
    "move": (boot, lambda store: Scheduler(store).schedule(move("vm")), ON_A, MOVING),
    "confirm": (boot_and_move, lambda store: Scheduler(store).confirm("vm"), MOVING, ON_B),
    "revert": (boot_and_move, lambda store: Scheduler(store).revert("vm"), MOVING, ON_A),
    "release": (boot_and_move, lambda store: Scheduler(store).release("vm"), MOVING, []),
    "reshape": (boot_on_legacy, lambda store: operations.reshape(store, "a"), ON_A, ON_A),
}


def die_at(line, point):
    """Kill this process at one of the moments just before and just after its writes to Placement."""
    moments = itertools.count()

    def hook(call):
        if not call.startswith("GET") and next(moments) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    line.before = line.after = hook


def forked(work, *arguments):
    process = multiprocessing.get_context("fork").Process(target=work, args=arguments)
    process.start()
    return process


def died(work):
    process = forked(work)
    process.join(120)
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


@pytest.mark.parametrize("point", [0, 1], ids=["before Placement", "after Placement"])
@pytest.mark.parametrize(
    ("name", "mender"),
    [*((name, "audit") for name in STEPS), *((name, "repeat") for name in STEPS if name != "reshape")],
)
def test_a_death_between_the_two_is_mended(service, line, store, plain, no_head_start, name, mender, point):
    prepare, step, before, after = STEPS[name]
    if prepare:
        prepare(store)
    assert died(lambda: (die_at(line, point), step(store)))
    if mender == "repeat":
        step(store)
    else:
        drifts = store.audit(lease=NOW)
        assert all(drift.repaired for drift in drifts)
        assert drifts or (name, point) == ("reshape", 1)
    undone = mender == "audit" and name in ("batch", "move")
    assert [row[:3] for row in rows(plain)] == (before if undone else after)
    assert_mirrored(service, plain)


@pytest.fixture
def shared(durable_url, line):  # noqa: F811
    """A plain store and its mirror, opened before the forks, with room for 12 guests."""
    with numasched.open_store(durable_url) as plain:
        store = MirroredStore(plain, Placement(line), CONF)
        store.import_fleet(make_fleet([make_host(name) for name in "ab"]))
        yield plain, store


def test_racing_processes_fill_the_fleet_and_claim_each_instance_once(service, shared):
    plain, store = shared

    def fill(seed):
        scheduler = Scheduler(store)
        for number in random.Random(seed).sample(range(12), 12):
            scheduler.schedule(pinned(f"vm{number}"))
        with pytest.raises(NoValidHost):
            scheduler.schedule(pinned(f"extra{seed}"))

    finish(*[forked(fill, seed) for seed in range(4)])
    assert (service.used("a")["PCPU"], service.used("b")["PCPU"], len(rows(plain))) == (24, 24, 12)
    assert_mirrored(service, plain)


def test_no_acknowledged_claim_is_lost_among_deaths_and_audits(service, line, shared, tmp_path):
    plain, store = shared

    def life(name):
        dice, scheduler = random.Random(name), Scheduler(store)
        die_at(line, dice.randrange(2, 10))
        scheduler.schedule(pinned(name, 1))
        (tmp_path / f"{name}.kept").touch()
        while True:
            scheduler.schedule(pinned(f"{name}-brief", 1))
            scheduler.schedule(move(f"{name}-brief"))
            dice.choice([scheduler.confirm, scheduler.revert])(f"{name}-brief")
            scheduler.release(f"{name}-brief")

    def lives(worker):
        assert all(died(lambda n=number: life(f"w{worker}-{n}")) for number in range(3))

    workers = [forked(lives, worker) for worker in range(3)]
    while any(worker.is_alive() for worker in workers):
        assert all(drift.repaired for drift in store.audit(lease=timedelta(seconds=1)))
    finish(*workers)
    store.audit(lease=NOW)
    kept = {file.stem for file in tmp_path.glob("*.kept")}
    assert kept
    assert kept <= {row[1] for row in rows(plain)}
    assert operations.audit(plain).findings == ()
    assert_mirrored(service, plain)
