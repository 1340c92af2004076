"""Names stay on their line in what the planning commands print."""

import json

import pytest

from numasched import dump, open_store
from numasched.testing import make_request
from tests.command import run
from tests.planning.fleets import boot, flat_host, scheduler_of

A, B, GUEST, FLAVOR = (f"{name}\nFORGED" for name in ("a", "b", "vm", "flavor"))


@pytest.mark.parametrize(
    "command",
    [
        ("drain", A),
        ("drain", A, "--immovable", GUEST),
        ("capacity", "--request", "1.json"),
        ("make-room", "--request", "1.json"),
        ("make-room", "--request", "4.json"),
        ("apply", "plan.json"),
        ("apply", "stale.json"),
    ],
)
def test_a_newline_in_a_name_forges_no_line(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    scheduler = scheduler_of(flat_host(A, 4), flat_host(B, 2))
    boot(scheduler, GUEST, A)
    url = f"sqlite:///{tmp_path}/fleet.db"
    with open_store(url) as store:
        store.import_fleet(scheduler.fleet)
    documents = {
        "plan": {"moves": [{"instance": GUEST, "source": A, "destination": B}], "empties": [B]},
        "stale": {"moves": [{"instance": GUEST, "source": B, "destination": "c"}]},
    }
    for vcpus in (1, 4):
        documents[vcpus] = dump(make_request(vcpus, 512))
        documents[vcpus]["flavor"]["name"] = FLAVOR
    for name, document in documents.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(document))
    out = run(*command, "--store", url).out
    assert "\\nFORGED" in out and "\nFORGED" not in out
