"""Nested and shared providers: vGPUs, the bandwidth of ports, and pools of storage."""

import json
import multiprocessing
from collections import Counter
from xml.etree import ElementTree

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numasched
from numasched import (
    InvalidFleet,
    InvalidRequest,
    NoValidHost,
    NumaschedWarning,
    Scheduler,
    dump,
    hardware,
    load_fleet,
    load_request,
    open_store,
    planning,
)
from numasched.formats import domain_xml, fleet_html, host_picture, host_text
from numasched.operations import Agent, audit
from numasched.testing import (
    CONFIG,
    DEVICE_PROFILES,
    assert_valid_allocation,
    make_fleet,
    make_host,
    make_nic,
    make_request,
    strategies,
)
from tests import brute_force

EGRESS, RATE = "NET_BW_EGR_KILOBIT_PER_SEC", "NET_PACKET_RATE_KILOPACKET_PER_SEC"
POLICY = "hw:pci_numa_affinity_policy"
SMALL = {"name": "small", "cell": 0, "resources": {"VGPU": 8}, "traits": ["CUSTOM_SMALL"]}
LARGE = {"name": "large", "cell": 1, "resources": {"VGPU": 1}, "traits": ["CUSTOM_LARGE"]}
A_LARGE_VGPU = {"resources:VGPU": 1, "trait:CUSTOM_LARGE": "required"}


def gpu_host(name="a", providers=(SMALL, LARGE), **keys):
    return make_host(name, providers=providers, **keys)


def nic_host(name="a", **keys):
    """The first PF has few VFs and much bandwidth, and the second the reverse."""
    return make_host(
        name, devices=[make_nic(vfs=1, bandwidth=10_000), make_nic(vfs=4, cell=1, bandwidth=3_000)], **keys
    )


def port(kbps, name="p", **keys):
    asked = {"resources": {EGRESS: kbps}, "required": ["CUSTOM_PHYSNET_PHYSNET0", "CUSTOM_VNIC_TYPE_DIRECT"]}
    return {"id": name, "vnic_type": "direct", "physnet": "physnet0", "resource_request": asked, **keys}


def pool_fleet(size=100, hosts=("a", "b"), **keys):
    ceph = {"name": "ceph", "resources": {"DISK_GB": size}, "hosts": hosts}
    return make_fleet([make_host(name, **keys) for name in hosts], shared_providers=[ceph])


def disk(instance, gb=30, **keys):
    return make_request(1, 128, root_gb=gb, instance=instance, **keys)


def held(allocation):
    return [(entry.name, dict(entry.resources), entry.requester) for entry in allocation.providers]


def boot(scheduler, request):
    (selection,) = scheduler.schedule(request)
    return selection.allocation


def refusal(scheduler, request):
    with pytest.raises(NoValidHost) as raised:
        scheduler.schedule(request)
    return next(iter(raised.value.explanation.hosts.values())).reasons[0]


@pytest.fixture(params=["memory", "sqlite"])
def store(request, tmp_path):
    with open_store("memory://" if request.param == "memory" else f"sqlite:///{tmp_path}/fleet.db") as store:
        yield store


@pytest.mark.parametrize("suffix", ["", "1"])
def test_a_trait_must_be_on_the_provider_that_serves_it(suffix):
    specs = {f"resources{suffix}:VGPU": 1, f"trait{suffix}:CUSTOM_LARGE": "required"}
    scheduler = Scheduler(make_fleet([gpu_host()]))
    first = boot(scheduler, make_request(extra_specs=specs))
    assert held(first) == [("large", {"VGPU": 1}, suffix or None)] and "VGPU" not in first.resources
    assert (
        str(refusal(scheduler, make_request(extra_specs=specs))) == "0 VGPU with CUSTOM_LARGE free, 1 needed"
    )
    assert (
        refusal(scheduler, make_request(extra_specs={"trait:CUSTOM_SMALL": "required"})).code
        == "missing-trait"
    )


def test_groups_may_want_opposite_traits_and_isolate_keeps_them_apart():
    two = {"resources1:VGPU": 1, "resources2:VGPU": 1}
    opposite = {**two, "trait1:CUSTOM_LARGE": "required", "trait2:CUSTOM_LARGE": "forbidden"}
    assert held(hardware.fit(gpu_host(), make_request(extra_specs=opposite))) == [
        ("large", {"VGPU": 1}, "1"),
        ("small", {"VGPU": 1}, "2"),
    ]
    assert hardware.fit(gpu_host(providers=[SMALL]), make_request(extra_specs=two))
    isolated = make_request(extra_specs={**two, "group_policy": "isolate"})
    for host in (gpu_host(providers=[SMALL]), make_host(resources={"VGPU": 8})):
        assert refusal(Scheduler(make_fleet([host])), isolated).code == "groups-not-isolated"


def test_many_equal_groups_are_refused_without_trying_every_arrangement():
    gpus = [{"name": f"gpu{n}", "resources": {"VGPU": 2 * n + 1}} for n in range(8)]
    groups = {f"resources{n}:VGPU": 2 for n in range(1, 30)}
    assert (
        hardware.fit(gpu_host(providers=gpus), make_request(extra_specs=groups)).code
        == "insufficient-resource"
    )
    del groups["resources29:VGPU"]
    assert hardware.fit(gpu_host(providers=gpus), make_request(extra_specs=groups))


@pytest.mark.parametrize(
    ("terms", "amount", "guests", "code"),
    [
        ({"reserved": 2}, 2, 3, "insufficient-resource"),
        ({"allocation_ratio": 1.5}, 4, 3, "insufficient-resource"),
        ({"min_unit": 2}, 1, 0, "provider-units"),
        ({"max_unit": 2}, 3, 0, "provider-units"),
        ({"step_size": 2}, 3, 0, "provider-units"),
    ],
)
def test_reserves_ratios_and_units(terms, amount, guests, code):
    scheduler = Scheduler(
        make_fleet([gpu_host(providers=[{"name": "g", "resources": {"VGPU": {"total": 8, **terms}}}])])
    )
    found = planning.capacity(scheduler, make_request(1, 128, {"resources:VGPU": amount}))
    assert (found.total, found.hosts["a"].limit.code) == (guests, code)


def test_a_local_provider_is_preferred_and_a_policy_requires_it():
    scheduler = Scheduler(make_fleet([gpu_host()]))
    assert (
        boot(scheduler, make_request(pinned=True, extra_specs=A_LARGE_VGPU, instance="x")).cells[0].host_cell
        == 1
    )
    scheduler.release("x")
    assert (
        boot(
            scheduler,
            make_request(
                12, pinned=True, extra_specs={"resources:VGPU": 1, "trait:CUSTOM_SMALL": "required"}
            ),
        )
        .cells[0]
        .host_cell
        == 0
    )
    small = {"resources:VGPU": 1, "trait:CUSTOM_SMALL": "required"}
    for policy in ("required", "socket"):
        assert (
            refusal(scheduler, make_request(pinned=True, extra_specs={**small, POLICY: policy})).code
            == "provider-not-local"
        )
    assert boot(scheduler, make_request(pinned=True, extra_specs=small)).cells[0].host_cell == 1


def charged_and_used(allocation):
    """The PF that each port is charged to, and that of its VF."""
    charged = {entry.requester: entry.name for entry in allocation.providers}
    return charged, {entry.requester: entry.address[:-1] + "0" for entry in allocation.devices}


def test_bandwidth_is_charged_to_the_pf_of_the_ports_own_vf():
    scheduler = Scheduler(make_fleet([nic_host()]))
    charged, used = charged_and_used(boot(scheduler, make_request(ports=[port(2000, "x"), port(5000, "y")])))
    assert charged == used == {"x": "0000:11:00.0", "y": "0000:10:00.0"}
    # One PF has bandwidth left and the other has VFs.
    assert refusal(scheduler, make_request(ports=[port(2000)])).code == "provider-lacks-device"
    assert refusal(scheduler, make_request(ports=[port(6000)])).code == "insufficient-resource"
    charged, used = charged_and_used(boot(scheduler, make_request(ports=[port(1000, "z")])))
    assert charged == used == {"z": "0000:11:00.0"}


def test_same_subtree_keeps_a_ports_groups_under_one_agent():
    providers = [
        {"name": "ovs-1", "resources": {RATE: 10}},
        {"name": "br-1", "parent": "ovs-1", "resources": {EGRESS: 100}},
        {"name": "ovs-2", "resources": {RATE: 100}},
        {"name": "br-2", "parent": "ovs-2", "resources": {EGRESS: 10}},
    ]
    groups = [{"id": "bw", "resources": {EGRESS: 50}}, {"id": "pps", "resources": {RATE: 50}}]

    def fit(together):
        ports = [{"resource_request": {"request_groups": groups, "same_subtree": together}}]
        return hardware.fit(make_host(providers=providers), make_request(ports=ports))

    assert [entry.name for entry in fit([]).providers] == ["br-1", "ovs-2"]
    assert fit(["bw", "pps"]).code == "provider-conflict"


def test_a_trusted_port_takes_only_a_vf_tagged_so():
    host = make_host(devices=[make_nic(vfs=1), make_nic(vfs=1, tags={"trusted": "true"})])
    scheduler, trusted = (
        Scheduler(make_fleet([host])),
        {"vnic_type": "direct", "physnet": "physnet0", "trusted": True},
    )
    assert boot(scheduler, make_request(ports=[trusted])).devices[0].address == "0000:11:00.1"
    assert "trusted" in str(refusal(scheduler, make_request(ports=[trusted])))


@pytest.mark.parametrize("stored", ["request", "flavor", "nothing"])
@pytest.mark.parametrize("keys", [{}, {"ports": [{"id": "p", "vnic_type": "direct", "physnet": "physnet0"}]}])
def test_a_move_keeps_the_bandwidth_and_the_kind_of_vgpu(stored, keys):
    request = make_request(extra_specs=A_LARGE_VGPU, ports=[port(5000)], instance="vm")
    hosts = [nic_host(name, providers=[SMALL, LARGE]) for name in "ab"]
    claim = hardware.fit(hosts[0], request)
    kept = {"request": claim.request, "flavor": attrs.evolve(claim.request, ports=()), "nothing": None}[
        stored
    ]
    if stored == "flavor" and keys:
        kept = attrs.evolve(kept, ports=load_request({"flavor": request.flavor, **keys}).ports)
    scheduler = Scheduler(make_fleet(hardware.claim(hosts[0], attrs.evolve(claim, request=kept)), hosts[1]))
    for _ in range(2):
        moved = boot(scheduler, {"instance": "vm", "operation": "migrate", **keys})
        assert [entry[:2] for entry in sorted(held(moved))] == [
            ("0000:10:00.0", {EGRESS: 5000}),
            ("large", {"VGPU": 1}),
        ]
        assert [(entry.address, entry.requester) for entry in moved.devices] == [("0000:10:00.1", "p")]
        scheduler.confirm("vm")


def test_a_live_migration_keeps_the_type_and_the_uuid_of_a_mediated_device():
    hosts = [
        gpu_host(
            name, [{"name": "gpu", "device": "0000:84:00.0", "mdev_type": kind, "resources": {"VGPU": 2}}]
        )
        for name, kind in zip("abc", ["nvidia-35", "nvidia-36", "nvidia-35"], strict=True)
    ]
    scheduler = Scheduler(make_fleet(hosts))
    before = boot(
        scheduler, make_request(extra_specs={"resources:VGPU": 2}, instance="vm", force_hosts=["a"])
    )
    assert len(scheduler.rank({"instance": "vm", "operation": "migrate"})) == 2
    assert [ranked.host for ranked in scheduler.rank({"instance": "vm", "operation": "live-migrate"})] == [
        "c"
    ]
    after = boot(scheduler, {"instance": "vm", "operation": "live-migrate"})
    source, destination = (
        ElementTree.fromstring(domain_xml(*end)) for end in ((before, hosts[0]), (after, hosts[2]))
    )
    uuids = [
        [node.get("uuid") for node in domain.iterfind("devices/hostdev[@type='mdev']/source/address")]
        for domain in (source, destination)
    ]
    assert uuids[0] == uuids[1] and len(set(uuids[0])) == 2
    notes = [
        (node.get("uuid"), node.get("type"), node.get("address"))
        for node in source.iterfind("metadata//*[@kind]")
    ]
    assert notes == [(uuid, "nvidia-35", "0000:84:00.0") for uuid in uuids[0]]


def test_a_port_takes_its_bandwidth_when_attached_and_frees_it_when_detached(store):
    store.import_fleet(make_fleet([nic_host()]))
    scheduler = Scheduler(store)
    bare = boot(scheduler, make_request(instance="vm"))
    scheduler.attach_port("vm", port(5000, "x"))
    charged, used = charged_and_used(scheduler.attach_port("vm", port(3000, "y")).allocation)
    assert charged == used == {"x": "0000:10:00.0", "y": "0000:11:00.0"}
    with pytest.raises(NoValidHost):
        scheduler.attach_port("vm", port(1, "z"))
    assert held(scheduler.detach_port("vm", "x").allocation) == [("0000:11:00.0", {EGRESS: 3000}, "y")]
    assert scheduler.detach_port("vm", "y").allocation.providers == bare.providers == ()


def test_attaching_again_with_another_bandwidth_is_an_error():
    scheduler = Scheduler(make_fleet([nic_host()]))
    boot(scheduler, make_request(instance="vm"))
    first = scheduler.attach_port("vm", port(100)).allocation
    assert scheduler.attach_port("vm", port(100)).allocation == first
    with pytest.raises(InvalidRequest, match="another port"):
        scheduler.attach_port("vm", port(200))


def test_detaching_frees_bandwidth_that_has_no_requester():
    host = nic_host()
    claim = numasched.hardware.fit(host, make_request(instance="vm", ports=[port(100)]))
    entries = [attrs.evolve(entry, requester=None) for entry in claim.providers]
    imported = numasched.hardware.claim(host, attrs.evolve(claim, request=None, providers=entries))
    left = Scheduler(make_fleet([imported])).detach_port("vm", "p").allocation
    assert (left.devices, left.providers) == ((), ())


def test_the_page_of_a_fleet_shows_a_pool_once():
    pool = {"name": "ceph", "resources": {"DISK_GB": 100}, "hosts": ["a", "b"]}
    fleet = make_fleet([make_host("a"), make_host("b")], shared_providers=[pool])
    assert fleet_html(fleet).count("ceph DISK_GB") == 1


def test_an_attached_port_obeys_its_policy_and_may_be_served_by_the_host_itself():
    traits = ["CUSTOM_PHYSNET_PHYSNET0", "CUSTOM_VNIC_TYPE_DIRECT"]
    bridge = {"name": "br", "cell": 1, "resources": {EGRESS: 500}, "traits": traits}
    scheduler = Scheduler(make_fleet([make_host("a", providers=[bridge], resources={RATE: 10})]))
    bare = boot(scheduler, make_request(pinned=True, instance="vm"))
    with pytest.raises(NoValidHost, match="too far"):
        scheduler.attach_port("vm", port(100, vnic_type="normal", numa_affinity_policy="required"))
    rate = {"id": "r", "resource_request": {"resources": {RATE: 10}}}
    assert scheduler.attach_port("vm", rate).allocation.resources[RATE] == 10
    with pytest.raises(NoValidHost):
        scheduler.attach_port("vm", {**rate, "id": "s"})
    assert scheduler.detach_port("vm", "r").allocation.resources == bare.resources


def test_a_guest_on_a_volume_needs_no_root_disk_and_no_image_type():
    conf = {"scheduler": {"query_placement_for_image_type_support": True}}
    scheduler = Scheduler(make_fleet([make_host(name, disk_gb=10) for name in "ab"]), conf)
    keys = {"root_gb": 50, "ephemeral_gb": 2, "image": {"disk_format": "qcow2"}, "instance": "vm"}
    assert not scheduler.rank(make_request(**keys))
    assert boot(scheduler, make_request(**keys, boot_from_volume=True)).resources["DISK_GB"] == 2
    assert boot(scheduler, {"instance": "vm", "operation": "migrate"}).resources["DISK_GB"] == 2


def test_a_pool_is_counted_once_by_every_scheduler_and_agent(store):
    store.import_fleet(pool_fleet())
    first, second = Scheduler(store), Scheduler(store)
    assert planning.capacity(first, disk(None)).total == 3
    with pytest.raises(NoValidHost):
        first.schedule(disk("batch", num_instances=4))
    assert held(boot(first, disk("x", force_hosts=["a"]))) == [("ceph", {"DISK_GB": 30}, None)]
    boot(second, disk("y", force_hosts=["a"]))
    assert Agent(store, "b").claim(disk("z"))
    assert (
        str(Agent(store, "a").claim(disk("w")))
        == str(refusal(first, disk("w")))
        == "10 DISK_GB free, 30 needed"
    )
    second.release("x")
    assert len(first.rank(disk("w"))) == 2
    exported = store.export_fleet()
    assert load_fleet(json.loads(json.dumps(dump(exported)))) == exported
    assert planning.capacity(Scheduler(exported), disk(None)).total == 1


def test_a_hosts_own_disk_goes_first():
    scheduler = Scheduler(pool_fleet(hosts=["a"], disk_gb=40))
    own, shared = boot(scheduler, disk("x")), boot(scheduler, disk("y"))
    assert (own.resources["DISK_GB"], own.providers) == (30, ())
    assert "DISK_GB" not in shared.resources and held(shared) == [("ceph", {"DISK_GB": 30}, None)]


@pytest.mark.parametrize("rival", ["claim", "removal"])
def test_a_claim_is_decided_again_if_its_pool_changes_before_the_commit(store, rival):
    store.import_fleet(pool_fleet(50, disk_gb=0))
    moves = {
        "claim": lambda: Scheduler(store).schedule(disk("rival", force_hosts=["b"])),
        "removal": lambda: store.remove_shared_provider("ceph"),
    }
    waiting = [moves[rival]]

    class Intruder(numasched.filters.Filter):
        local = True

        def host_passes(self, host, request):
            while waiting:
                waiting.pop()()
            return host.name == "a"

    with pytest.raises(NoValidHost):
        Scheduler(store, filters=[Intruder()]).schedule(disk("vm"))


def _fill(url, host):
    with open_store(url) as store:
        scheduler = Scheduler(store)
        for number in range(30):
            try:
                scheduler.schedule(disk(f"{host}-{number}", 1, force_hosts=[host]))
            except NoValidHost:
                return


def test_processes_on_different_hosts_never_overfill_a_pool(tmp_path):
    url = f"sqlite:///{tmp_path}/fleet.db"
    with open_store(url) as store:
        store.import_fleet(pool_fleet(40, tuple("abc")))
        workers = [
            multiprocessing.get_context("fork").Process(target=_fill, args=(url, host)) for host in "abc"
        ]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        assert [worker.exitcode for worker in workers] == [0, 0, 0]
        assert sum(len(host.allocations) for host in store.export_fleet().hosts) == 40


def test_a_pool_may_shrink_but_not_be_taken_from_a_guest(store):
    store.import_fleet(pool_fleet(hosts=tuple("abc")))
    scheduler = Scheduler(store)
    boot(scheduler, disk("vm", force_hosts=["a"]))
    ceph = {"name": "ceph", "resources": {"DISK_GB": 20}, "hosts": ["a", "b", "c"]}
    without_a = attrs.evolve(pool_fleet(), shared_providers=pool_fleet(hosts=["b"]).shared_providers)
    assert store.preview_import(without_a).refused
    for change in (
        lambda: store.remove_shared_provider("ceph"),
        lambda: store.set_shared_provider({**ceph, "hosts": ["b"]}),
        lambda: store.set_shared_provider({**ceph, "resources": {}}),
        lambda: store.import_fleet(without_a),
    ):
        with pytest.raises(InvalidFleet, match="claims of vm"):
            change()
    store.set_shared_provider(ceph)
    assert not scheduler.rank(disk("next", 1))
    (finding,) = audit(store).findings
    assert (finding.kind, finding.instances) == ("overfull", ("vm",))
    store.remove_host("c")
    with pytest.warns(NumaschedWarning, match="ceph is overfull, with 30 DISK_GB in use of 20"):
        assert load_fleet(dump(store.export_fleet())).shared_providers[0].hosts == ("a", "b")


@pytest.mark.parametrize(
    "providers", [[SMALL], [SMALL, {**LARGE, "resources": {"VGPU": 0}}], [SMALL, {**LARGE, "traits": []}]]
)
def test_an_update_may_not_break_a_claim_on_a_provider_and_a_report_names_it(store, providers):
    store.import_fleet(make_fleet([gpu_host()]))
    boot(Scheduler(store), make_request(extra_specs=A_LARGE_VGPU, instance="vm"))
    assert audit(store).clean
    with pytest.raises(InvalidFleet, match="vm"):
        store.update_host(gpu_host(providers=providers))
    assert store.report("a", hardware=gpu_host(providers=providers)) == ["vm"]
    assert {finding.instances for finding in audit(store).findings} == {("vm",)}
    with pytest.warns(NumaschedWarning):
        assert load_fleet(dump(store.export_fleet())) == store.export_fleet()
    assert store.report("a", hardware=gpu_host()) == []


def test_the_audit_names_a_port_that_is_charged_to_another_pf():
    claim = hardware.fit(nic_host(), make_request(ports=[port(5000)], instance="vm"))
    wrong = attrs.evolve(claim, devices=[attrs.evolve(claim.devices[0], address="0000:11:00.1")])
    (finding,) = audit(make_fleet([nic_host(allocations=[wrong])])).findings
    assert "does not have 0000:11:00.1" in finding.problem
    with pytest.raises(AssertionError, match="charged to another PF"):
        assert_valid_allocation(nic_host(), claim.request, wrong)


def test_the_planners_know_which_provider_has_room():
    scheduler = Scheduler(make_fleet([gpu_host("a"), gpu_host("b"), gpu_host("c", [SMALL])]))
    for instance in "xy":
        boot(scheduler, make_request(extra_specs=A_LARGE_VGPU, instance=instance))
    assert planning.drain(scheduler, "a").outcome == "impossible"
    scheduler.release(scheduler.fleet.host("b").allocations[0].instance)
    assert [move.destination for move in planning.drain(scheduler, "a").plan.moves] == ["b"]
    boot(
        scheduler,
        make_request(extra_specs={"resources:VGPU": 1, "trait:CUSTOM_SMALL": "required"}, force_hosts=["b"]),
    )
    room = planning.make_room(scheduler, make_request(extra_specs={"resources:VGPU": 8}, force_hosts=["b"]))
    assert len(room.plan.moves) == 1
    (finding,) = planning.lint(
        scheduler, [make_request(extra_specs={**A_LARGE_VGPU, "resources:VGPU": 2}).flavor]
    )
    assert "VGPU with CUSTOM_LARGE" in finding.message


def test_a_drain_and_making_room_use_the_pool():
    scheduler = Scheduler(pool_fleet(disk_gb=0))
    for instance in "xy":
        boot(scheduler, make_request(12, pinned=True, root_gb=30, instance=instance, force_hosts=["a"]))
    assert len(planning.drain(scheduler, "a").plan.moves) == 2
    assert planning.make_room(scheduler, make_request(12, pinned=True, root_gb=30, force_hosts=["a"]))


def test_a_picture_shows_each_provider():
    host = hardware.claim(
        gpu_host(), hardware.fit(gpu_host(), make_request(extra_specs=A_LARGE_VGPU, instance="vm"))
    )
    assert "large (cell 1) [##########] 1 of 1 VGPU" in host_text(host)
    assert dump(host_picture(host))["providers"][1]["instances"] == ["vm"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"extra_specs": {"group_policy": "apart"}}, ["group_policy", "apart"]),
        ({"extra_specs": {"resources1:VGPU": "one"}}, ["resources1:VGPU", "one"]),
        ({"extra_specs": {"resources1:VGPU": 1, "trait1:CUSTOM_A": "yes"}}, ["trait1:CUSTOM_A", "yes"]),
        ({"resources": {EGRESS: -5}}, [f"resource_request.resources.{EGRESS}", "-5"]),
        ({"resources": {"VCPU": 1}}, ["resources.VCPU"]),
        ({"required": ["CUSTOM_A"]}, ["resource_request.required", "CUSTOM_A"]),
        ({"request_groups": [{"id": "a", "required": ["CUSTOM_A"]}]}, ["request_groups[a].resources"]),
        ({"request_groups": [{"id": "a", "resources": {EGRESS: 1}}] * 2}, ["request_groups", "'a'"]),
        (
            {"request_groups": [{"id": "a", "resources": {EGRESS: 1}}], "same_subtree": ["b"]},
            ["same_subtree", "'b'"],
        ),
        ({"request_groups": [{"resources": {EGRESS: 1}}], "resources": {EGRESS: 7}}, ["resources", "7"]),
    ],
)
def test_a_malformed_group_is_named(keys, words):
    with pytest.raises(InvalidRequest) as raised:
        make_request(**keys if "extra_specs" in keys else {"ports": [{"resource_request": keys}]})
    assert all(word in str(raised.value) for word in words), raised.value


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"providers": [SMALL, SMALL]}, ["providers", "small"]),
        ({"providers": [{**SMALL, "cell": 7}]}, ["providers[small].cell", "7"]),
        (
            {"providers": [{**SMALL, "parent": "larg"}, LARGE]},
            ["providers[small].parent", "did you mean large"],
        ),
        ({"providers": [{**SMALL, "parent": "small"}]}, ["providers[small].parent", "loop"]),
        (
            {"providers": [{"name": "g", "resources": {"VGPU": {"total": 1, "reserved": 2}}}]},
            ["VGPU.reserved", "2"],
        ),
        (
            {"allocations": [{"instance": "vm", "providers": [{"name": "cepf"}]}]},
            ["allocations[vm].providers", "cepf"],
        ),
    ],
)
def test_a_malformed_provider_is_named(keys, words):
    with pytest.raises(InvalidFleet) as raised:
        make_fleet([make_host(**keys)])
    assert all(word in str(raised.value) for word in words), raised.value


@settings(max_examples=settings().max_examples // 2)
@given(data=st.data())
def test_with_a_pool_the_scheduler_ranks_exactly_the_hosts_that_fit(data):
    features = {"providers", "totals"}
    fleet = data.draw(strategies.fleets(strategies.hosts(features=features), min_hosts=2, shared=True))
    request = data.draw(strategies.requests(fleet.hosts[0], features=features))
    request = attrs.evolve(request, flavor=attrs.evolve(request.flavor, root_gb=10))
    scheduler = Scheduler(fleet, CONFIG)
    for _ in range(4):
        before = scheduler.fleet
        fitting = {
            host.name
            for host in before.hosts
            if brute_force.find(host, request, CONFIG, DEVICE_PROFILES, before)
        }
        assert {ranked.host for ranked in scheduler.rank(request)} == fitting
        assert Counter(bool(verdict.reasons) for verdict in scheduler.explain(request).hosts.values())[
            False
        ] == len(fitting)
        if not fitting:
            break
        (chosen,) = scheduler.schedule(request)
        assert_valid_allocation(
            before.host(chosen.host), request, chosen.allocation, CONFIG, DEVICE_PROFILES, fleet=before
        )
