"""The machine, on each kind of store."""

import pytest

from tests.system.databases import Memory, Postgresql, Sqlite
from tests.system.machine import run_as_configured

pytestmark = pytest.mark.filterwarnings("ignore::numasched.NumaschedWarning")


def run(database, examples):
    tally = run_as_configured(database, examples)
    for topic in sorted({topic for topic, _ in tally}):
        print(
            f"{topic}:",
            ", ".join(f"{n} {outcome}" for (of, outcome), n in sorted(tally.items()) if of == topic),
        )
    return tally


def test_in_memory():
    run(Memory(), 30)


def test_on_sqlite():
    run(Sqlite(), 15)


def test_on_postgresql(postgres):
    run(Postgresql(postgres), 10)
