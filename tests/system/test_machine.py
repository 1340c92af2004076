"""The machine, on each kind of store."""

import pytest

from tests.system.databases import Memory, Postgresql, Sqlite
from tests.system.machine import ANY_STORE, WITH_DRIVER, run_as_configured

pytestmark = pytest.mark.filterwarnings("ignore::numasched.NumaschedWarning")

#: What a run must reach, or its operations have stopped meeting each other. Rarer outcomes are left out.
USUAL_OUTCOMES = {
    "placed": ["boot", "unshelve", "batch", "resize", "migrate", "live-migrate", "evacuate", "rebuild"],
    "refused": ["boot", "batch", "resize", "attach", "UpdateHost"],
    "repeated": ["boot"],
    "late": ["boot"],
    "done": ["confirm", "revert", "release", "attach", "detach", "UpdateHost", "Reshape", "import a guest"],
    "mended": ["Audit"],
    "reloaded": ["export"],
}
USUAL = {(topic, outcome) for outcome, topics in USUAL_OUTCOMES.items() for topic in topics}
USUAL |= {("agent claim", "placed"), ("planned move", "placed"), ("select", "selected")}


def outcomes_of(database, examples):
    tally = run_as_configured(database, examples)
    for topic in sorted({topic for topic, _ in tally}):
        counts = [f"{count} {outcome}" for (of, outcome), count in sorted(tally.items()) if of == topic]
        print(f"{topic}: {', '.join(counts)}")
    return set(tally)


def troubles(names):
    return {("trouble", name) for name in names if name}


def test_in_memory():
    assert not (USUAL | troubles(ANY_STORE)) - outcomes_of(Memory(), 25)


def test_on_sqlite():
    assert not {("backup", "restored"), *troubles(ANY_STORE + WITH_DRIVER)} - outcomes_of(Sqlite(), 14)


def test_on_postgresql(postgres):
    outcomes = outcomes_of(Postgresql(postgres), 10)
    assert not {("backup", "restored"), *troubles(ANY_STORE + WITH_DRIVER)} - outcomes
