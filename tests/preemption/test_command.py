import json

from numasched import dump
from tests.command import run
from tests.preemption.support import cloud, guest, host


def test_a_preemption_from_beginning_to_end(tmp_path):
    store, fleet, request = (
        ["--store", f"sqlite:///{tmp_path}/store.db"],
        tmp_path / "f.json",
        tmp_path / "r.json",
    )
    fleet.write_text(json.dumps(dump(cloud([host("a", 4)]).fleet)))
    assert run("load", "--fleet", fleet, *store).status == 0

    def ask(command, instance, *flags, **keys):
        request.write_text(json.dumps(dump(guest(instance, **keys))))
        return run(command, *store, "--request", request, *flags)

    assert ask("schedule", "spot", "--preemptible", "--priority", "-1").status == 0
    assert "A higher priority would help: 0 or more" in ask("explain", "vm", "--priority=-1", "--preempt").out
    assert ask("explain", "vm", "--format", "json", preempt=True).json["victims"] == ["spot"]
    assert "waits for   spot" in ask("schedule", "vm", "--preempt").out
    assert "may not start until these are released: spot" in run("domain", "vm", *store).err
    assert "waits for the release of spot" in run("audit", *store, "--grace", "0").out

    fleet.write_text(run("export", *store, "--format", "json").out)
    copy = ["--store", f"sqlite:///{tmp_path}/copy.db"]
    assert run("load", "--fleet", fleet, *copy)[::2] == (0, "")
    assert "waits for spot" in " ".join(run("show", "a", *copy).out.split())
    assert run("release", "spot", *copy).status == run("audit", *copy, "--grace", "0").status == 0
    assert "<name>vm</name>" in run("domain", "vm", *copy).out
