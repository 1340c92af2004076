"""The machine, on each kind of store."""

import pytest
from hypothesis import settings

from tests.system.databases import Memory, Postgresql, Sqlite
from tests.system.machine import (
    ANY_STORE,
    WITH_DRIVER,
    repeatable_troubles,
    run_fixed,
    run_fresh,
    run_machine,
)

pytestmark = pytest.mark.filterwarnings("ignore::numasched.NumaschedWarning")

#: What a run must reach, or its operations have stopped meeting each other. Rarer outcomes are left out.
USUAL_OUTCOMES = {
    "placed": ["boot", "unshelve", "batch", "resize", "migrate", "live-migrate", "evacuate", "rebuild"],
    "refused": ["boot", "batch", "resize", "attach", "UpdateHost"],
    "repeated": ["boot"],
    "late": ["boot"],
    "done": ["confirm", "revert", "release", "attach", "detach", "UpdateHost", "Reshape", "import a guest"],
    "mended": ["Audit"],
    "breaks": ["Report"],
    "mends": ["Report"],
    "held": ["SwitchDevice"],
    "reloaded": ["export"],
}
USUAL = {(topic, outcome) for outcome, topics in USUAL_OUTCOMES.items() for topic in topics}
USUAL |= {("agent claim", "placed"), ("planned move", "placed"), ("select", "selected")}
USUAL |= {("Reserve", "placed"), ("TakeSlot", "placed"), ("MoveSlot", "placed"), ("EndInSlot", "release")}
USUAL |= {("gang", "placed"), ("gang", "refused")}
USUAL |= {("resize in place", "placed"), ("attach a device", "done"), ("detach a device", "done")}
USUAL |= {("preempt", "waits"), ("preempt", "met"), ("Expiry", "done")}


TROUBLES = {("trouble", name) for name in (*ANY_STORE, "interrupt") if name}
DATABASE_TROUBLES = TROUBLES | {("trouble", name) for name in WITH_DRIVER} | {("backup", "restored")}


def run_and_reach(database, examples, wanted):
    is_fixed = settings.default.derandomize
    if is_fixed:
        tally = run_fixed(database, examples, wanted)
        tally += run_machine(database, examples // 2, repeatable_troubles(database))
    else:
        tally = run_fresh(database)
    for topic in sorted({topic for topic, _ in tally}):
        counts = [f"{count} {outcome}" for (of, outcome), count in sorted(tally.items()) if of == topic]
        print(f"{topic}: {', '.join(counts)}")
    if is_fixed:  # a fresh run may be cut too short for that
        assert not wanted - set(tally)


def test_in_memory():
    run_and_reach(Memory(), 16, USUAL | TROUBLES)


def test_on_sqlite():
    run_and_reach(Sqlite(), 7, DATABASE_TROUBLES)


def test_on_postgresql(postgres):
    run_and_reach(Postgresql(postgres), 5, DATABASE_TROUBLES)
