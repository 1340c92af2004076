"""What Nova schedules on is honoured, refused or named in a warning. See also test_providers.py."""

import warnings

import attrs
import pytest

from numasched import InvalidRequest, NoValidHost, NumaschedWarning, Scheduler, dump, load_fleet, load_request
from numasched.formats import load_image
from numasched.operations import audit
from numasched.testing import CONFIG, make_fleet, make_host, make_request

A100 = {"vendor_id": "10de", "product_id": "20b5"}
DEFAULT_CLASS = "CUSTOM_PCI_10DE_20B5"


@pytest.fixture(autouse=True)
def no_other_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error", NumaschedWarning)
        yield


def fitting(fleet, request, conf=None):
    return sorted(ranked.host for ranked in Scheduler(fleet, conf).rank(request))


@pytest.mark.parametrize(
    "specs", [{"group_policy": "none"}, {"group_policy": "isolate"}, {"hide_hypervisor_id": "true"}]
)
def test_novas_own_keys_without_a_scope_need_no_aggregate(specs):
    assert fitting(make_fleet([make_host("a")]), make_request(extra_specs=specs)) == ["a"]


def test_another_key_without_a_scope_gets_a_warning_if_only_our_default_filters_refuse_it():
    hosts, request = [make_host("a"), make_host("b")], make_request(extra_specs={"tier": "gold"})
    with pytest.warns(NumaschedWarning, match="tier has no scope.*enabled_filters"):
        assert fitting(make_fleet(hosts), request) == []
    for name, expected in {"ComputeFilter": ["a", "b"], "AggregateInstanceExtraSpecsFilter": []}.items():
        assert (
            fitting(make_fleet(hosts), request, {"filter_scheduler": {"enabled_filters": [name]}}) == expected
        )
    gold = {"name": "gold", "hosts": ["b"], "metadata": {"tier": "gold"}}
    assert fitting(make_fleet(hosts, aggregates=[gold]), request) == ["b"]


def gpu_hosts(alias, **devices):
    hosts = [make_host(name, devices=[{"address": "0000:3b:00.0", **own}]) for name, own in devices.items()]
    conf = {"pci": {"alias": [{"name": "gpu", **alias}]}, "filter_scheduler": {"pci_in_placement": True}}
    return fitting(make_fleet(hosts), make_request(extra_specs={"pci_passthrough:alias": "gpu:1"}), conf)


@pytest.mark.parametrize(
    ("alias", "expected"),
    [
        ({"resource_class": DEFAULT_CLASS}, ["marked", "plain", "stated"]),
        ({"resource_class": "pci_10de_20b5"}, ["marked", "plain", "stated"]),
        ({"resource_class": DEFAULT_CLASS, "traits": "fast"}, ["marked"]),
        ({"resource_class": DEFAULT_CLASS, "product_id": "2330"}, []),
    ],
)
def test_an_alias_for_novas_default_class_takes_a_device_that_states_none(alias, expected):
    found = gpu_hosts(
        alias,
        plain=A100,
        marked={**A100, "traits": ["CUSTOM_FAST"]},
        stated={**A100, "resource_class": DEFAULT_CLASS},
        classed={**A100, "resource_class": "CUSTOM_GPU"},
        other={**A100, "product_id": "2330"},
    )
    assert found == expected


def test_a_one_time_device_has_novas_trait():
    once = {**A100, "tags": {"one_time_use": "true"}}
    assert gpu_hosts({**A100, "traits": "HW_PCI_ONE_TIME_USE"}, plain=A100, once=once) == ["once"]


def test_an_alias_of_ids_gets_a_warning_if_it_takes_a_device_with_a_class_of_its_own():
    assert gpu_hosts(A100, plain=A100, stated={**A100, "resource_class": DEFAULT_CLASS}) == [
        "plain",
        "stated",
    ]
    with pytest.warns(
        NumaschedWarning, match="alias gpu has no resource_class.*CUSTOM_GPU.*pci_in_placement"
    ):
        assert gpu_hosts(A100, classed={**A100, "resource_class": "CUSTOM_GPU"}) == ["classed"]


@pytest.mark.parametrize(("on_volume", "expected"), [(False, ["qcow2"]), (True, ["qcow2", "raw"])])
def test_only_a_guest_on_a_local_disk_needs_its_images_type(on_volume, expected):
    hosts = [make_host(name, traits=[f"COMPUTE_IMAGE_TYPE_{name.upper()}"]) for name in ("qcow2", "raw")]
    request = make_request(image={"disk_format": "qcow2"}, boot_from_volume=on_volume)
    conf = {"scheduler": {"query_placement_for_image_type_support": True}}
    assert fitting(make_fleet(hosts), request, conf) == expected


def sized(memory_mb, root_gb, **keys):
    image = load_image({"status": "active", "min_ram": 1024, "min_disk": 10})
    return {"flavor": {"vcpus": 1, "memory_mb": memory_mb, "root_gb": root_gb}, "image": image, **keys}


@pytest.mark.parametrize("asked", [sized(1024, 10), sized(1024, 0), sized(1024, 9, boot_from_volume=True)])
def test_a_flavor_may_just_meet_its_images_minimums(asked):
    assert fitting(make_fleet([make_host("a")]), asked) == ["a"]


@pytest.mark.parametrize(
    ("memory_mb", "root_gb", "words"),
    [(1023, 10, "memory_mb = 1023.*min_ram of 1024"), (1024, 9, "root_gb = 9.*min_disk of 10")],
)
def test_a_flavor_below_its_images_minimums_is_refused_in_a_boot_and_a_resize(memory_mb, root_gb, words):
    with pytest.raises(InvalidRequest, match=words):
        load_request(sized(memory_mb, root_gb))
    scheduler = Scheduler(make_fleet([make_host("a"), make_host("b")]))
    scheduler.schedule(sized(2048, 10, instance="vm"))
    with pytest.raises(InvalidRequest, match=words):
        scheduler.schedule(
            {"instance": "vm", "operation": "resize", "flavor": sized(memory_mb, root_gb)["flavor"]}
        )


def routed():
    segments = {"s1": ["a", "b"], "s2": ["c"], "t1": ["b", "c"]}
    aggregates = [{"name": f"Neutron segment id {name}", "hosts": hosts} for name, hosts in segments.items()]
    return make_fleet([make_host(name) for name in "abcd"], aggregates=aggregates)


def test_each_port_needs_a_host_on_one_of_its_segments():
    scheduler = Scheduler(routed())
    for ports, expected in [
        ([[]], "abcd"),
        ([["s1"]], "ab"),
        ([["s1", "s2"]], "abc"),
        ([["s1"], ["t1"]], "b"),
    ]:
        request = make_request(ports=[{"segments": segments} for segments in ports])
        assert "".join(sorted(ranked.host for ranked in scheduler.rank(request))) == expected
    explanation = scheduler.explain(make_request(ports=[{"segments": ["s9"]}]))
    assert "4  on none of a port's network segments (s9)" in str(explanation)


@pytest.mark.parametrize("restated", [[], [{"id": "p"}]], ids=["stored", "restated without them"])
def test_a_port_keeps_its_segments_in_a_move(restated):
    first = Scheduler(routed())
    first.schedule(make_request(instance="vm", ports=[{"id": "p", "segments": ["s1"]}], force_hosts=["a"]))
    move = {"instance": "vm", "operation": "live-migrate", "ports": restated}
    assert fitting(load_fleet(dump(first.fleet)), move) == ["b"]


def test_a_port_is_attached_only_on_its_segment():
    scheduler = Scheduler(routed())
    scheduler.schedule(make_request(instance="vm", force_hosts=["a"]))
    with pytest.raises(NoValidHost, match="network segments"):
        scheduler.attach_port("vm", {"id": "p", "segments": ["s2"]})
    (port,) = scheduler.attach_port("vm", {"id": "p", "segments": ["s1"]}).allocation.request.ports
    assert port.segments == ("s1",)


@pytest.mark.parametrize(
    ("group", "option", "value"),
    [
        ("scheduler", "query_placement_for_routed_network_aggregates", True),
        ("cinder", "cross_az_attach", False),
    ],
)
def test_an_option_that_needs_another_service_gets_a_warning(group, option, value):
    Scheduler(routed(), {group: {option: not value}})
    with pytest.warns(NumaschedWarning, match=rf"\[{group}\] {option}"):
        Scheduler(routed(), {group: {option: value}})


def test_each_model_of_memory_encryption_has_its_own_contexts():
    providers = [
        {"name": model, "resources": {"MEM_ENCRYPTION_CONTEXT": total}, "traits": [f"HW_CPU_X86_AMD_{model}"]}
        for model, total in {"SEV": 3, "SEV_ES": 1}.items()
    ]
    scheduler = Scheduler(make_fleet([make_host("a", providers=providers)]))

    def encrypted(model):
        specs = {"hw:mem_encryption": "true", "hw:mem_encryption_model": model}
        return make_request(extra_specs=specs, image={"properties": {"hw_firmware_type": "uefi"}})

    assert [entry.name for entry in scheduler.schedule(encrypted("amd-sev-es"))[0].allocation.providers] == [
        "SEV_ES"
    ]
    assert not scheduler.rank(encrypted("amd-sev-es")) and scheduler.rank(encrypted("amd-sev"))


def test_hosts_that_share_a_search_for_their_devices_keep_their_own_providers():
    """Hosts with like devices are solved once. These differ only in the cell of their vGPUs."""
    device = {"address": "0000:3b:00.0", "cell": 0, **A100}
    hosts = [
        make_host(
            f"h{n:02}", devices=[device], providers=[{"name": "gpu", "cell": n % 2, "resources": {"VGPU": 1}}]
        )
        for n in range(20)
    ]
    specs = {
        "hw:numa_nodes": 1,
        "hw:pci_numa_affinity_policy": "required",
        "locality:distinct_pfs": "true",
        "pci_passthrough:alias": "gpu:1",
        "resources:VGPU": 1,
    }
    conf = {"pci": {"alias": [{"name": "gpu", **A100}]}}
    assert fitting(make_fleet(hosts), make_request(extra_specs=specs), conf) == [
        host.name for host in hosts[::2]
    ]


def test_the_audit_judges_a_guest_on_a_volume_whose_flavor_has_less_disk_than_its_image():
    scheduler = Scheduler(make_fleet([make_host("a", traits=["CUSTOM_X"])]), CONFIG)
    flavor = {"vcpus": 1, "memory_mb": 512, "root_gb": 1, "extra_specs": {"trait:CUSTOM_X": "required"}}
    scheduler.schedule({"flavor": flavor, "image": {"min_disk": 50}, "boot_from_volume": True})
    without_trait = make_fleet([attrs.evolve(scheduler.fleet.hosts[0], traits=())])
    assert [finding.kind for finding in audit(without_trait, conf=CONFIG).findings] == ["hardware-changed"]
