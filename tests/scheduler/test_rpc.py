"""Results go through JSON and are taken back. Decisions say why, as things were."""

import json

import pytest

import numasched
from numasched import InvalidRequest, NoValidHost, Scheduler, dump, hardware, planning, unshelve_request
from numasched.filters import Filter
from numasched.formats import fleet_html, host_picture, host_text
from numasched.operations import audit
from numasched.testing import CONFIG, assert_valid_allocation, make_fleet, make_gpus, make_host, make_request

REQUEST = make_request(
    2, 2048, {"pci_passthrough:alias": "gpu:1"}, pinned=True, instance="vm", request_id="r"
)
FLEET = make_fleet([make_host(name, devices=[make_gpus(2)]) for name in "ab"])


def sent(value):
    return json.loads(json.dumps(dump(value)))


def test_another_process_claims_a_selection_or_its_alternate():
    (selection,) = Scheduler(FLEET, CONFIG).select(REQUEST)
    for document, host in [(sent(selection), "a"), (sent(selection)["alternates"][0], "b")]:
        scheduler = Scheduler(sent(FLEET), CONFIG)
        assert scheduler.claim(document).host == host == scheduler.schedule(REQUEST)[0].host


@pytest.mark.parametrize("document", [{}, {"host": "a"}, "a", None])
def test_anything_else_cannot_be_claimed(document):
    with pytest.raises(InvalidRequest, match="only what select"):
        Scheduler(FLEET).claim(document)


def test_every_function_takes_dumps_for_objects():
    scheduler = Scheduler(FLEET, CONFIG)
    held = scheduler.schedule(REQUEST)[0].allocation
    empty, host, conf = FLEET.host("a"), scheduler.fleet.host("a"), scheduler.conf
    for function, arguments in [
        (numasched.domain_xml, (held, host)),
        (hardware.fit, (empty, REQUEST, conf)),
        (hardware.claim, (empty, held)),
        (hardware.release, (host, "vm")),
        (host_text, (host,)),
        (host_picture, (host,)),
        (fleet_html, (scheduler.fleet,)),
        (audit, (scheduler.fleet,)),
        (unshelve_request, (held,)),
        (assert_valid_allocation, (host, REQUEST, held, conf)),
    ]:
        assert dump(function(*map(sent, arguments))) == dump(function(*arguments)), function


def test_a_dumped_plan_is_applied():
    scheduler = Scheduler(FLEET)
    scheduler.schedule(make_request(instance="vm"))
    planning.apply_plan(scheduler, sent(planning.drain(scheduler, ["a"]).plan))
    assert not scheduler.fleet.host("a").allocations


def test_a_configuration_loads_back_without_its_secrets():
    options = {"DEFAULT": {"default_schedule_zone": "a$$b"}, "database": {"connection": "mysql://u:secret@h"}}
    document = sent(Scheduler(FLEET, {**CONFIG, **options}).conf)
    assert "secret" not in json.dumps(document)
    conf = Scheduler(FLEET, document).conf
    assert conf.DEFAULT.default_schedule_zone == "a$b" and dump(conf) == document


def test_metadata_goes_to_the_allocation_and_can_be_changed(store):
    store.import_fleet(FLEET)
    scheduler = Scheduler(store)
    batch = make_request(instances=["vm", "other"], metadata={"owner": "x"})
    assert [placed.allocation.metadata for placed in scheduler.schedule(batch)] == [{"owner": "x"}] * 2
    (moved,) = scheduler.schedule({"instance": "vm", "operation": "migrate", "metadata": {"n": 1}})
    assert moved.allocation.metadata == {"owner": "x", "n": 1}
    scheduler.set_metadata("vm", {"movable": False})
    scheduler.revert("vm")
    assert not Scheduler(store).rank({"instance": "vm", "operation": "migrate"})
    with pytest.raises(InvalidRequest, match="holds no allocation"):
        scheduler.set_metadata("nobody", {})


def test_a_stopped_guest_boots_again_under_its_own_id():
    scheduler = Scheduler(FLEET, CONFIG)
    scheduler.schedule({**dump(REQUEST), "metadata": {"owner": "x"}})
    old = scheduler.attach_device("vm", "gpu").allocation
    scheduler.release("vm")
    assert scheduler.select(old.request)[0].instance != "vm"
    new = scheduler.schedule(unshelve_request(old, request_id="again"))[0].allocation
    assert (new.instance, new.metadata, new.devices, new.cells) == (
        "vm",
        old.metadata,
        old.devices,
        old.cells,
    )


def test_an_imported_guest_needs_its_host_and_never_loses_a_device_in_silence():
    held = {"instance": "vm", "resources": {"VCPU": 2, "MEMORY_MB": 512}, "project_id": "p"}
    with pytest.raises(InvalidRequest, match="give the host"):
        unshelve_request(held)
    request = unshelve_request(held, FLEET.host("a"))
    assert (request.instance, request.flavor.vcpus, request.project_id) == ("vm", 2, "p")
    with pytest.raises(InvalidRequest, match="the device 0000:10:00"):
        unshelve_request({**held, "devices": [{"address": "0000:10:00.0"}]}, FLEET.host("a"))


class NotE(Filter):
    def host_passes(self, host, request):
        return host.name != "e" or "is-e"


def test_a_decision_says_why_as_things_were_then():
    hosts = [make_host("a"), make_host("b", memory_mb=32768), make_host("c", cores=2)]
    fleet = make_fleet([*hosts, make_host("d", enabled=False), make_host("e")])
    decisions, request = [], make_request(6, pinned=True)
    scheduler = Scheduler(fleet, filters=[NotE()], on_decision=decisions.append)
    explanation = scheduler.explain(request)
    for _ in range(4):
        scheduler.schedule(request)
    scheduler.store.remove_host("c")
    first = decisions[0]
    assert first.request == request
    assert [(best.host, best.weight) for best in first.best] == [
        (name, explanation.hosts[name].weight) for name in "ab"
    ]
    assert first.best[1].shares == pytest.approx(explanation.hosts["b"].shares)
    assert {(line.stage, line.count, line.examples) for line in first.tally} == {
        (line.stage, line.count, (line.nearest,)) for line in explanation.tally
    }
    assert sent(first)["tally"][0]["examples"][0]["reason"]["code"] == "host-disabled"


def test_a_refused_batch_has_no_best_host_and_a_tally_of_every_host():
    decisions = []
    with pytest.raises(NoValidHost):
        Scheduler(FLEET, on_decision=decisions.append).schedule(
            make_request(12, pinned=True, num_instances=5)
        )
    assert not decisions[0].best and sum(line.count for line in decisions[0].tally) == 2
