import json

import pytest

from numasched import open_store
from tests.command import run
from tests.reservations.support import PINNED, fleet


@pytest.fixture
def command(tmp_path):
    url, file = f"sqlite:///{tmp_path}/fleet.db", tmp_path / "request.json"
    file.write_text(json.dumps(PINNED))
    with open_store(url) as store:
        store.import_fleet(fleet())

    def command(line):
        return run(*line.split(), "--store", url, *(["--request", file] if " make " in line else []))

    return command


def test_a_reservation_is_made_listed_repaired_and_ended(command):
    made = command("reservation make acme --count 5 --expires-at 2999-01-01")
    assert made.out.startswith("acme has 5 of 5 slots available until 2999-01-01T00:00:00Z.")
    command("host disable a")
    assert "failed: the slot's host is disabled" in command("reservation list acme").out
    assert command("reservation repair acme").status == 1
    (listed,) = command("reservation list --format json").json
    assert (listed["available"], len(listed["slots"])) == (4, 5)
    assert command("reservation end acme --format json").json == {"reservation": "acme", "ended": True}
    assert command("reservation list").out == "There are no reservations.\n"


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("make acme --count 9", 1, "No valid host"),
        ("make acme --count 0", 2, "count"),
        ("make acme --expires-at tomorrow", 2, "must be a time"),
        ("repair acme", 2, "no reservation has this name"),
        ("list acme", 2, "no reservation has this name"),
    ],
)
def test_refusals(command, line, status, words):
    outcome = command(f"reservation {line}")
    assert outcome.status == status
    assert words in outcome.out + outcome.err


def test_a_guest_takes_a_slot_and_only_a_guest_has_a_domain(command, tmp_path):
    command("reservation make acme")
    assert "is an unused slot, not a guest" in command("domain acme/slot-1").err
    (placed,) = command(f"schedule --request {tmp_path}/request.json --reservation acme --format json").json
    assert placed["allocation"]["slot"] == "acme/slot-1"
    assert command(f"domain {placed['instance']}").status == 0
