"""The rules for moves, through every call that moves a guest or plans to."""

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from numasched import (
    InvalidConfig,
    InvalidFleet,
    NoValidHost,
    Scheduler,
    dump,
    load_config,
    load_fleet,
    open_store,
)
from numasched.operations import Agent
from numasched.planning import apply_plan, drain, make_room, unabsorbed_failures
from numasched.testing import (
    CONFIG,
    DEVICE_PROFILES,
    assert_valid_move,
    make_fleet,
    make_fpga,
    make_gpus,
    make_nic,
    make_request,
    strategies,
)
from tests.scheduler.support import names, small_host

LIVE = "live-migrate"
RELOCATIONS = (LIVE, "migrate", "evacuate")
OLD = {"cpu_info": {"features": ["avx"]}}
NEW = {"cpu_info": {"features": ["avx", "avx512f"]}}
MIGRATABLE = {"live_migratable": "true"}
GPU = {"pci_passthrough:alias": "gpu:1"}
TPM = {"hw:tpm_version": "2.0"}
SECURE = {
    "traits": [
        "HW_CPU_X86_AMD_SEV",
        *[f"COMPUTE_SECURITY_TPM_{end}" for end in ("2_0", "TIS", "SECRET_SECURITY_USER")],
    ],
    "resources": {"MEM_ENCRYPTION_CONTEXT": 4},
}
SEV = {"extra_specs": {"hw:mem_encryption": "true"}, "image_properties": {"hw_firmware_type": "uefi"}}
BIG_GPU = {"product_id": "2330"}


def move(operation=LIVE, **keys):
    return {"instance": "vm", "operation": operation, **keys}


def cloud(hosts, config=CONFIG, store=None, **request):
    """A scheduler with the guest ``vm`` on the first of the hosts, which are given by name."""
    fleet = make_fleet(
        [small_host(name, **keys) for name, keys in hosts.items()], device_profiles=DEVICE_PROFILES
    )
    if store is not None:
        store.import_fleet(fleet)
    scheduler = Scheduler(fleet if store is None else store, config)
    scheduler.schedule(make_request(instance="vm", force_hosts=list(hosts)[:1], **request))
    return scheduler


def destinations(scheduler, operation=LIVE, **keys):
    return sorted(names(scheduler.rank(move(operation, **keys))))


def moved_to(scheduler, host, operation=LIVE):
    scheduler.schedule(move(operation, force_hosts=[host]))
    scheduler.confirm("vm")


def cpu(**facts):
    return {"cpu_info": facts}


def custom(*models):
    return {"cpu_mode": "custom", "cpu_models": list(models)}


def gpus(count=1, **keys):
    return {"devices": [make_gpus(count, **keys)]}


FPGA = {"devices": [make_fpga({"A": 2})]}
# Each rule: its code, the operations that it refuses, the source, the destination and the request.
RULES = [
    ("host-down", RELOCATIONS, {}, {"up": False}, {}),
    ("source-down", RELOCATIONS[:2], {"up": False}, {}, {}),
    ("other-architecture", RELOCATIONS, cpu(arch="x86_64"), cpu(arch="aarch64"), {}),
    (
        "other-architecture",
        RELOCATIONS,
        {"supported_instances": [["x86_64", "kvm", "hvm"], ["aarch64", "qemu", "hvm"]]},
        {"traits": ["HW_ARCH_AARCH64"]},
        {},
    ),
    ("other-nova-cell", RELOCATIONS, {"metadata": {"nova_cell": "1"}}, {"metadata": {"nova_cell": "2"}}, {}),
    ("other-hypervisor", [LIVE], {"hypervisor_type": "QEMU"}, {"hypervisor_type": "VMware"}, {}),
    ("older-hypervisor", [LIVE], {"hypervisor_version": 8002000}, {"hypervisor_version": 8001999}, {}),
    ("other-cpu-vendor", [LIVE], cpu(vendor="Intel"), cpu(vendor="AMD"), {}),
    ("missing-cpu-features", [LIVE], NEW, OLD, {}),
    ("device-not-migratable", [LIVE], gpus(), gpus(tags=MIGRATABLE), {"extra_specs": GPU}),
    ("device-not-migratable", [LIVE], gpus(tags=MIGRATABLE), gpus(), {"extra_specs": GPU}),
    (
        "missing-device-model",
        [LIVE],
        gpus(tags=MIGRATABLE),
        gpus(tags=MIGRATABLE, **BIG_GPU),
        {"extra_specs": GPU},
    ),
    ("accelerator-not-migratable", [LIVE], FPGA, FPGA, {"extra_specs": {"accel:functions": "A"}}),
    (
        "accelerator-not-migratable",
        [LIVE],
        gpus(),
        gpus(),
        {"extra_specs": {"accel:device_profile": "one-gpu"}},
    ),
    ("feature-not-migratable", [LIVE], SECURE, SECURE, SEV),
    ("feature-not-migratable", [LIVE], SECURE, SECURE, {"extra_specs": TPM}),
    ("vtpm-not-rebuildable", ["evacuate"], SECURE, SECURE, {"extra_specs": TPM}),
]
every_rule = pytest.mark.parametrize(
    ("code", "operations", "source", "destination", "asks"), RULES, ids=[row[0] for row in RULES]
)


@every_rule
def test_every_way_to_move_obeys_the_rule(code, operations, source, destination, asks):
    # Without ComputeFilter, only the rules keep a move off a host that is down.
    config = {**CONFIG, "filter_scheduler": {"enabled_filters": []}}
    lenient = {**config, "numasched": {"disabled_move_rules": [code]}}
    for operation in operations:
        scheduler = cloud({"a": source, "b": destination}, config, **asks)
        for keys in ({}, {"force_hosts": ["b"]}):
            with pytest.raises(NoValidHost) as refused:
                scheduler.schedule(move(operation, **keys))
            assert refused.value.explanation.hosts["b"].reasons[0].code == code
        assert Agent(scheduler.store, "b", config).claim(move(operation)).code == code
        assert drain(scheduler, "a", operation=operation).outcome == "impossible"

        unchecked = Scheduler(scheduler.store, lenient)
        (selection,) = unchecked.select(move(operation))
        assert scheduler.claim(selection).code == code
        (held,) = scheduler.fleet.host("a").allocations
        ends = scheduler.fleet.host("a"), held, scheduler.fleet.host("b"), selection.allocation, operation
        with pytest.raises(AssertionError, match=code):
            assert_valid_move(*ends)
        assert_valid_move(*ends, lenient)
        plan = drain(unchecked, "a", operation=operation).plan
        assert apply_plan(scheduler, plan).outcome == "changed"
        assert apply_plan(unchecked, plan).made == plan.moves != ()


@every_rule
def test_a_rule_leaves_other_operations_alone(code, operations, source, destination, asks):
    scheduler = cloud({"a": source, "b": destination}, **asks)
    for operation in set(RELOCATIONS) - set(operations):
        reasons = scheduler.explain(move(operation)).hosts["b"].reasons
        assert code not in [reason.code for reason in reasons]
    assert destinations(scheduler, "migrate") == ([] if "migrate" in operations else ["b"])


def test_a_fact_that_either_host_does_not_state_refuses_nothing():
    stated = {
        **cpu(arch="aarch64", vendor="ARM", features=["sve"]),
        "hypervisor_type": "QEMU",
        "hypervisor_version": 8002000,
        "metadata": {"nova_cell": "cell1"},
    }
    assert destinations(cloud({"a": stated, "b": {}})) == destinations(cloud({"a": {}, "b": stated})) == ["b"]


def test_two_spellings_of_a_fact_are_alike():
    linux = {**cpu(vendor="GenuineIntel", features=["sse4_1"]), "hypervisor_type": "qemu"}
    libvirt = {**cpu(vendor="Intel", features=["sse4.1"]), "hypervisor_type": "QEMU"}
    assert destinations(cloud({"a": linux, "b": libvirt})) == ["b"]


def test_novas_workaround_allows_an_older_hypervisor():
    hosts = {"a": {"hypervisor_version": 8002000}, "b": {"hypervisor_version": 6002000}}
    config = {"workarounds": {"skip_hypervisor_version_check_on_lm": True}}
    assert destinations(cloud(hosts, config)) == ["b"]


def test_an_unknown_rule_is_an_error_that_names_the_key_and_the_value():
    with pytest.raises(
        InvalidConfig, match=r"\[numasched\] disabled_move_rules.*older-hypervsor.*older-hypervisor"
    ):
        load_config({"numasched": {"disabled_move_rules": "host-down,older-hypervsor"}})


def test_an_emulated_guest_needs_neither_its_hosts_architecture_nor_its_cpu():
    hosts = {
        "a": cpu(arch="x86_64", vendor="Intel"),
        "amd": cpu(arch="x86_64", vendor="AMD"),
        "arm": cpu(arch="aarch64", vendor="ARM"),
    }
    emulated = cloud(hosts, image_properties={"hw_emulation_architecture": "s390x"})
    assert destinations(emulated) == ["amd", "arm"]
    native = cloud(hosts, image_properties={"hw_emulation_architecture": "x86_64"})
    assert (destinations(native), destinations(native, "migrate")) == ([], ["amd", "arm"])


def test_a_guest_can_go_back_to_the_cpu_that_started_it(store):
    scheduler = cloud({"old": OLD, "new": NEW, "newer": NEW}, store=store)
    moved_to(scheduler, "new")
    moved_to(Scheduler(store), "newer")
    assert destinations(Scheduler(store)) == ["new", "old"]
    assert destinations(Scheduler(dump(store.export_fleet()))) == ["new", "old"]
    moved_to(scheduler, "old")
    assert store.host("old").allocations[0].started_cpu is None


@pytest.mark.parametrize(
    ("operation", "ending", "restarts"),
    [
        ("migrate", "confirm", True),
        ("evacuate", "confirm", True),
        ("resize", "confirm", True),
        ("migrate", "revert", True),
        ("rebuild", "confirm", True),
        (LIVE, "revert", False),
    ],
)
def test_a_restart_gives_the_guest_the_cpu_of_its_host(operation, ending, restarts):
    scheduler = cloud({"old": OLD, "new": NEW, "newer": NEW})
    moved_to(scheduler, "new")
    keys = {"flavor": {"vcpus": 1, "memory_mb": 512}} if operation == "resize" else {}
    scheduler.schedule(move(operation, ignore_hosts=["old"], **keys))
    getattr(scheduler, ending)("vm")
    assert ("old" not in destinations(scheduler)) is restarts


def test_hosts_that_present_the_guests_cpu_model_are_alike():
    hosts = {
        "a": NEW | custom("Haswell", "Skylake"),
        "same": OLD | custom("haswell"),
        "later": OLD | custom("Skylake"),
        "plain": OLD,
        "superset": NEW,
    }
    scheduler = cloud(hosts)
    assert destinations(scheduler) == ["same", "superset"]
    moved_to(scheduler, "superset")
    assert destinations(scheduler) == ["a", "same"]


def test_a_guest_that_started_with_its_hosts_cpu_gains_no_model_by_moving():
    scheduler = cloud({"a": NEW, "b": NEW | custom("Haswell"), "c": OLD | custom("Haswell")})
    moved_to(scheduler, "b")
    assert destinations(scheduler) == ["a"]


@pytest.mark.parametrize("how", ["update", "report"])
@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (OLD, NEW, ["b"]),
        (NEW | {"cpu_mode": "host-model"}, NEW | custom("Haswell"), []),
        (NEW, NEW | custom("Haswell"), ["b"]),
        ({}, NEW, []),
    ],
    ids=["more features", "a new model", "a model first stated", "features first stated"],
)
def test_a_running_guest_keeps_its_cpu_when_its_host_changes(store, how, before, after, expected):
    scheduler = cloud({"a": before, "b": OLD | custom("Haswell")}, store=store)
    host = small_host("a", **after)
    store.update_host(host) if how == "update" else store.report("a", hardware=host)
    assert destinations(scheduler) == expected


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"cpu_mode": "host_model"}, "cpu_mode = 'host_model'.*did you mean host-model"),
        ({"cpu_mode": "custom"}, "cpu_models"),
        ({"cpu_models": ["Haswell"]}, "cpu_models"),
    ],
)
def test_a_hosts_cpu_mode_and_models_must_agree(keys, words):
    with pytest.raises(InvalidFleet, match=words):
        load_fleet({"hosts": [{"name": "a", "vcpus": 1, "memory_mb": 1, **keys}]})


def test_a_guest_keeps_its_device_model_whatever_its_alias_has_come_to_mean():
    both = {"devices": [make_gpus(tags=MIGRATABLE, **BIG_GPU), make_gpus(), make_gpus(tags=MIGRATABLE)]}
    booted = cloud({"a": gpus(tags=MIGRATABLE), "b": both, "c": both}, extra_specs=GPU)
    alias = {"name": "gpu", "vendor_id": "10de", **BIG_GPU}
    scheduler = Scheduler(booted.store, {"pci": {"alias": [alias]}})
    for host, operation, bus in (("b", LIVE, "12"), ("c", LIVE, "12"), ("b", "migrate", "10")):
        moved_to(scheduler, host, operation)
        (device,) = scheduler.fleet.host(host).allocations[0].devices
        assert (device.requester, device.address) == ("gpu", f"0000:{bus}:00.0")


def test_an_alias_that_gave_two_models_gives_one_of_each_again():
    small, big = make_gpus(tags=MIGRATABLE), make_gpus(tags=MIGRATABLE, **BIG_GPU)
    hosts = {"a": [small, big], "b": [small, small], "c": [big, big, small]}
    scheduler = cloud(
        {name: {"devices": cards} for name, cards in hosts.items()},
        extra_specs={"pci_passthrough:alias": "gpu:2"},
    )
    assert destinations(scheduler) == ["c"]
    assert "0000:12:00.0" in [entry.address for entry in scheduler.schedule(move())[0].allocation.devices]


def test_a_ports_device_needs_neither_the_tag_nor_the_model():
    hosts = {"a": {"devices": [make_nic()]}, "b": {"devices": [make_nic(vendor_id="15b3")]}}
    assert destinations(cloud(hosts, sriov="physnet0")) == ["b"]


def test_a_marked_guest_stays_unless_its_host_fails_and_can_be_resized_there():
    marked = {"instance": "vm", "resources": {"VCPU": 1, "MEMORY_MB": 512}, "metadata": {"movable": False}}
    fleet = make_fleet([small_host("a", allocations=[marked]), small_host("b")])
    scheduler = Scheduler(fleet, {"DEFAULT": {"allow_resize_to_same_host": True}})
    for operation in RELOCATIONS:
        (stuck,) = drain(scheduler, "a", operation=operation).stuck
        assert scheduler.explain(move(operation)).hosts["b"].reasons == (stuck.reason,)
    assert destinations(scheduler, "resize", flavor={"vcpus": 2, "memory_mb": 512}) == ["a"]
    assert destinations(Scheduler(fleet, {"numasched": {"disabled_move_rules": "marked-immovable"}})) == ["b"]
    scheduler.store.report("a", up=False)
    assert destinations(scheduler, "evacuate") == ["b"]


def test_a_failure_is_not_absorbed_by_hosts_of_another_architecture():
    scheduler = cloud({"a": cpu(arch="x86_64"), "b": cpu(arch="aarch64")})
    assert [failure.host for failure in unabsorbed_failures(scheduler)] == ["a"]


def test_the_rules_follow_a_host_that_is_upgraded():
    scheduler = cloud({"a": {"hypervisor_version": 8}, "b": {"hypervisor_version": 6}})
    assert destinations(scheduler) == []
    scheduler.store.update_host(small_host("b", hypervisor_version=8))
    assert destinations(scheduler) == ["b"]


@settings(phases=[Phase.generate])  # a fleet takes minutes to shrink
@given(st.data())
def test_every_claimed_move_in_a_mixed_fleet_is_valid(data):
    hosts = strategies.hosts(features={"pci"}, max_guests=2)
    scheduler = Scheduler(data.draw(strategies.fleets(hosts, min_hosts=2, mixed=True)), CONFIG)
    guests = [held.instance for host in scheduler.fleet.hosts for held in host.allocations]
    for instance in guests * 2:
        before, operation = scheduler.fleet, data.draw(st.sampled_from([LIVE, *RELOCATIONS]))
        ((source, held),) = [(h, a) for h in before.hosts for a in h.allocations if a.instance == instance]
        request = {"instance": instance, "operation": operation}
        explanation = scheduler.explain(request)
        assert {name for name, verdict in explanation.hosts.items() if verdict.fits} == set(
            names(scheduler.rank(request))
        )
        if explanation.fitting:
            (moved,) = scheduler.schedule(request)
            assert_valid_move(source, held, before.host(moved.host), moved.allocation, operation)
            scheduler.confirm(instance)


def test_make_room_tells_apart_equal_guests_on_unlike_hosts():
    def filled(name, pins, version):
        host = small_host(name, hypervisor_version=version)
        scheduler = Scheduler(make_fleet([host]))
        for number, vcpus in enumerate(pins):
            scheduler.schedule(make_request(vcpus, pinned=True, instance=f"{name}{number}"))
        return scheduler.fleet.host(name)

    for versions, expected in (((8, 6), ("b0", "a")), ((6, 8), ("a0", "b"))):
        fleet = make_fleet([filled(name, [2], version) for name, version in zip("ab", versions, strict=True)])
        room = make_room(Scheduler(fleet), make_request(4, pinned=True))
        assert [(step.instance, step.destination) for step in room.plan.moves] == [expected]


def test_the_destinations_follow_changes_to_the_hosts():
    store = open_store("memory://")
    scheduler = cloud({"a": NEW, "b": NEW, "c": OLD}, store=store)
    assert destinations(scheduler) == ["b"]
    store.update_host(small_host("c", **NEW))
    assert destinations(scheduler) == ["b", "c"]
    store.update_host(small_host("b", **OLD))
    assert destinations(scheduler) == ["c"]
    store.remove_host("b")
    store.import_fleet(make_fleet([small_host("d", **NEW)]))
    assert destinations(scheduler) == ["c", "d"]
