import json

import pytest

from numasched import InvalidRequest, Scheduler, dump
from numasched.filters import Filter
from numasched.model import Fleet
from numasched.planning import lint
from numasched.testing import CONFIG, DEVICE_PROFILES, make_gpus, make_host
from tests.command import run
from tests.planning.fleets import boot, pinning_host, scheduler_of, with_filters
from tests.shared import ROOT

PINNED = {"hw:cpu_policy": "dedicated", "hw:mem_page_size": "small"}


def flavor(specs=None, vcpus=2, memory_mb=2048, name="f"):
    return {"name": name, "vcpus": vcpus, "memory_mb": memory_mb, "extra_specs": specs or {}}


def found(scheduler, *flavors):
    return [(each.severity, each.code, each.key) for each in lint(scheduler, flavors)]


@pytest.mark.parametrize(
    "specs",
    [
        {},
        PINNED,
        {**PINNED, "pci_passthrough:alias": "big-gpu:1", "locality:l3": "required"},
        {"quota:cpu_shares": "1024", "aggregate_instance_extra_specs:ssd": "<or> a <or> b"},
        {"accel:device_profile": "unknown-without-a-fleet"},
    ],
)
def test_a_sound_flavor_has_no_finding(specs):
    assert found(Scheduler(Fleet(), CONFIG), flavor(specs)) == []


@pytest.mark.parametrize(
    ("specs", "severity", "code", "words"),
    [
        ({"hw:cpu_polcy": "dedicated"}, "error", "unknown-key", "did you mean hw:cpu_policy?"),
        ({"locality:l2": "required"}, "error", "unknown-key", "did you mean locality:l3?"),
        ({"trait:HW_CPU_X86_AVX22": "required"}, "warning", "unknown-key", "HW_CPU_X86_AVX2?"),
        ({"hw:cpu_policy": "dedicted"}, "error", "invalid-flavor", "did you mean dedicated?"),
        ({**PINNED, "resources:PCPU": "2"}, "error", "invalid-flavor", "resources:PCPU"),
        ({"hw:numa_nodes": "3"}, "error", "invalid-flavor", "hw:numa_nodes"),
        ({"pci_passthrough:alias": "gpu"}, "error", "invalid-flavor", "name:count"),
        ({"pci_passthrough:alias": "gpus:1"}, "error", "unknown-alias", "did you mean gpu?"),
        ({"hw:mem_page_size": "16GB"}, "error", "partial-page", "16 GB pages"),
        ({"hw:numa_nodes": "1"}, "warning", "no-page-size", "can overfill its small pages"),
        ({"hw:cpu_policy": "dedicated"}, "warning", "no-page-size", "small pages"),
        ({"hw:numa_cpus.0": "0,1"}, "warning", "idle-key", "without hw:numa_nodes"),
        ({"locality:l3": "required"}, "warning", "idle-key", "without pinned CPUs"),
        ({"pci_passthrough:alias": "big-gpu:1"}, "warning", "idle-key", "a device on any cell"),
        ({"hw:pci_numa_affinity_policy": "required"}, "warning", "idle-key", "a device on any cell"),
        ({"hide_hypervisor_id": "true"}, "warning", "unscoped-key", "wants an aggregate"),
        ({"capabilities:vcpus_total": ">=4"}, "warning", "operator-without-space", "after >="),
    ],
)
def test_each_fault_is_found_without_a_fleet(specs, severity, code, words):
    (finding,) = lint(Scheduler(Fleet(), CONFIG), [flavor(specs)])
    assert (finding.flavor, finding.severity, finding.code) == ("f", severity, code)
    assert words in str(finding)


def test_one_fault_hides_neither_the_flavors_others_nor_other_flavors():
    specs = {"accel:function": "A", "pci_passthrough:alias": "x:1,y:1", "hw:numa_nodes": "3"}
    findings = lint(Scheduler(Fleet()), [flavor(specs), flavor({"hw:numa_nodes": "1"}, name=None)])
    assert [(each.flavor, each.code) for each in findings] == [
        ("f", "unknown-key"),
        ("f", "unknown-alias"),
        ("f", "unknown-alias"),
        ("f", "invalid-flavor"),
        ("flavor 2", "no-page-size"),
    ]


@pytest.mark.parametrize(
    ("entry", "name", "key"),
    [
        (flavor(vcpus=0, name="bad"), "bad", "vcpus"),
        ({"name": "bad", "vcpus": 1}, "bad", "memory_mb"),
        ({"Name": "bad", "VCPUs": 1, "RAM": "lots"}, "bad", "RAM"),
        (flavor({"hw:numa_nodes": [1]}, name=None), "flavor 2", "extra_specs.hw:numa_nodes"),
        (flavor(name=["bad"]), "flavor 2", "name"),
        ("m1.small", "flavor 2", None),
    ],
)
@pytest.mark.parametrize("under_a_key", [False, True])
def test_a_malformed_flavor_is_one_finding_among_the_others(tmp_path, entry, name, key, under_a_key):
    flavors = [flavor({"hw:cpu_polcy": "dedicated"}), entry, flavor({"hw:numa_nodes": "1"}, name=None)]
    (tmp_path / "flavors.json").write_text(json.dumps({"flavors": flavors} if under_a_key else flavors))
    findings = lint(Scheduler(Fleet()), tmp_path / "flavors.json")
    assert [(each.flavor, each.severity, each.code, each.key) for each in findings] == [
        ("f", "error", "unknown-key", "hw:cpu_polcy"),
        (name, "error", "invalid-flavor", key),
        ("flavor 3", "warning", "no-page-size", "hw:mem_page_size"),
    ]
    assert lint(Scheduler(Fleet()), flavors) == findings
    outcome = run("lint", tmp_path / "flavors.json", "--format", "json")
    assert (outcome.status, outcome.json) == (1, [dump(finding) for finding in findings])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ([{"Name": name, "RAM": 512, "VCPUs": 1, "Is Public": True} for name in "ab"], "with --long"),
        ({"flavors": [flavor()], "flavours": []}, "unknown key"),
        (flavor(vcpus=0), "must be at least 1"),
        ("m1.small", "must be a list"),
    ],
)
def test_a_file_that_is_wrong_as_a_whole_is_refused(tmp_path, content, words):
    (tmp_path / "flavors.json").write_text(json.dumps(content))
    assert run("lint", tmp_path / "flavors.json").status == 2
    with pytest.raises(InvalidRequest, match=rf"flavors\.json: .*{words}"):
        lint(Scheduler(Fleet()), tmp_path / "flavors.json")


class Anything(Filter):
    def host_passes(self, host, request):
        return True


@pytest.mark.parametrize("key", ["aggregate_instance_extra_specs:ssd", "capabilities:cpu_info:vendor"])
def test_a_key_needs_its_filter_unless_a_plugin_might_read_it(key):
    keyed = flavor({key: "x"})
    assert found(Scheduler(Fleet()), keyed) == []
    assert found(Scheduler(Fleet(), with_filters()), keyed) == [("error", "ignored-key", key)]
    assert found(Scheduler(Fleet(), with_filters(), filters=[Anything]), keyed) == [
        ("warning", "ignored-key", key)
    ]


def test_the_short_name_of_the_aggregate_filter_counts():
    assert found(Scheduler(Fleet(), with_filters("AggregateExtraSpecs")), flavor({"ssd": "true"})) == []
    assert found(Scheduler(Fleet(), with_filters()), flavor({"ssd": "true"})) == [
        ("warning", "ignored-key", "ssd")
    ]


def test_profiles_are_checked_against_the_fleet():
    scheduler = scheduler_of(make_host(devices=[make_gpus()]), device_profiles=DEVICE_PROFILES)
    assert found(scheduler, flavor({"accel:device_profile": "one-gpu"})) == []
    (finding,) = lint(scheduler, [flavor({"accel:device_profile": "one-gpus"})])
    assert (finding.code, "did you mean one-gpu?" in finding.message) == ("unknown-profile", True)


def test_a_flavor_must_fit_some_empty_host():
    scheduler = scheduler_of(pinning_host("a", 4))
    boot(scheduler, "vm", "a", 8, pinned=True, cells=2)
    scheduler.store.disable_host("a")
    before = scheduler.fleet
    assert found(scheduler, flavor(PINNED, vcpus=4)) == []
    (finding,) = lint(scheduler, [flavor(PINNED, vcpus=6)])
    assert (finding.severity, finding.code) == ("error", "never-fits")
    assert "1 host: no cell has 6 free dedicated CPUs" in finding.message
    assert scheduler.fleet == before


def test_hosts_reserved_for_a_project_or_an_image_count():
    aggregates = [{"name": "theirs", "hosts": ["a"], "metadata": {"filter_tenant_id": "p1"}}]
    conf = with_filters(
        "AggregateMultiTenancyIsolation", "IsolatedHostsFilter", isolated_hosts=["a"], isolated_images=["x"]
    )
    assert found(scheduler_of(make_host("a"), conf=conf, aggregates=aggregates), flavor()) == []


def test_a_host_that_is_disabled_by_its_trait_counts():
    assert found(scheduler_of(make_host("a", traits=["COMPUTE_STATUS_DISABLED"])), flavor()) == []


@pytest.mark.parametrize(("zoned", "default"), [("large", "nova"), ("small", "z")])
def test_hosts_outside_the_default_schedule_zone_count(zoned, default):
    scheduler = scheduler_of(
        make_host("small", memory_mb=2048),
        make_host("large"),
        conf={"DEFAULT": {"default_schedule_zone": default}},
        aggregates=[{"name": "z", "hosts": [zoned], "metadata": {"availability_zone": "z"}}],
    )
    assert found(scheduler, flavor(memory_mb=4096)) == []


def test_the_two_kinds_can_meet_on_a_reserved_legacy_host_though_both_fit_elsewhere():
    scheduler = scheduler_of(
        make_host("open"),
        make_host("old", legacy=True),
        conf=with_filters("AggregateMultiTenancyIsolation"),
        aggregates=[{"name": "theirs", "hosts": ["old"], "metadata": {"filter_tenant_id": "p1"}}],
    )
    assert found(scheduler, flavor(), flavor(PINNED)) == [("warning", "pinned-and-floating", None)]


def test_a_flavor_too_large_for_a_reserved_host_is_told_its_shortage():
    aggregates = [{"name": "theirs", "hosts": ["a"], "metadata": {"filter_tenant_id": "p1"}}]
    conf = with_filters("AggregateMultiTenancyIsolation")
    (finding,) = lint(scheduler_of(make_host("a"), conf=conf, aggregates=aggregates), [flavor(vcpus=500)])
    assert finding.code == "never-fits"
    assert "VCPU" in finding.message


def test_pinned_and_floating_flavors_may_not_meet_on_a_legacy_host():
    flavors = [flavor(name="floating"), flavor(PINNED, name="pinned")]
    assert found(scheduler_of(make_host("a")), *flavors) == []
    (finding,) = lint(scheduler_of(make_host("a", legacy=True)), flavors)
    assert (finding.flavor, finding.code) == ("pinned", "pinned-and-floating")
    assert "the floating flavor floating fits too (a)" in finding.message


def test_aggregates_that_keep_the_two_kinds_apart_avoid_the_trap():
    aggregates = [{"name": kind, "hosts": [kind], "metadata": {"pinned": kind}} for kind in ("yes", "no")]
    scheduler = scheduler_of(*[make_host(kind, legacy=True) for kind in ("yes", "no")], aggregates=aggregates)
    key = "aggregate_instance_extra_specs:pinned"
    assert found(scheduler, flavor({key: "no"}), flavor({**PINNED, key: "yes"})) == []


def test_guests_that_already_run_on_a_legacy_host_count():
    scheduler = scheduler_of(make_host("a", legacy=True))
    boot(scheduler, "pinned", "a", pinned=True)
    assert "pinned guests already run (a)" in lint(scheduler, [flavor()])[0].message
    assert lint(scheduler, []) == ()
    boot(scheduler, "floating", "a")
    assert [(each.flavor, each.code) for each in lint(scheduler, [])] == [(None, "pinned-and-floating")]


@pytest.mark.parametrize(
    ("properties", "status", "summary"),
    [
        ("hw:numa_nodes='1'", 0, "0 errors and 1 warning in 1 flavor."),
        ("hw:numa_node='1'", 1, "1 error and 0 warnings in 1 flavor."),
    ],
)
def test_the_command_reads_openstacks_list_and_fails_on_errors_alone(tmp_path, properties, status, summary):
    listed = {"ID": "1", "Name": "m1", "RAM": 512, "Disk": 1, "VCPUs": 1, "Is Public": True}
    (tmp_path / "flavors.json").write_text(json.dumps([{**listed, "Properties": properties}]))
    outcome = run("lint", tmp_path / "flavors.json", "--fleet", ROOT / "examples/fleet.yaml")
    assert (outcome.status, outcome.out.splitlines()[-1], outcome.err) == (status, summary, "")
    (finding,) = run("lint", tmp_path / "flavors.json", "--format", "json").json
    assert finding.keys() == {"severity", "code", "flavor", "key", "message"}


@pytest.mark.parametrize(
    ("key", "right", "wrong"),
    [
        ("hw:watchdog_action", "reset", "explode"),
        ("hw:boot_menu", "True", "maybe"),
        ("hw:usb_model", "none", "x"),
    ],
)
def test_a_value_that_only_the_hypervisor_would_refuse_is_an_error(key, right, wrong):
    assert found(Scheduler(Fleet()), flavor({key: right})) == []
    assert found(Scheduler(Fleet()), flavor({key: wrong})) == [("error", "invalid-flavor", key)]


@pytest.mark.parametrize(
    ("aliases", "codes"), [("fast:1", []), ("fast:1,nic:1", ["no-live-migration"]), ("nic:1", [])]
)
def test_a_migratable_alias_is_of_no_use_beside_one_that_is_not(aliases, codes):
    fast = {"vendor_id": "10de", "product_id": "0001"}
    nic = {"vendor_id": "10de", "product_id": "0002"}
    config = {"pci": {"alias": [{"name": "fast", "live_migratable": "yes", **fast}, {"name": "nic", **nic}]}}
    host = make_host(devices=[make_gpus(tags={"live_migratable": "true"}, **fast), make_gpus(**nic)])
    findings = lint(Scheduler(Fleet(hosts=[host]), config), [flavor({"pci_passthrough:alias": aliases})])
    assert [finding.code for finding in findings] == codes


@pytest.mark.parametrize(
    ("key", "likely"),
    [
        ("hw:cpu_model", None),
        ("hw:vif_model", None),
        ("hw:cpu_mode", None),
        ("hw:cup_policy", "hw:cpu_policy"),
        ("hw:page_size", "hw:mem_page_size"),
        ("hw:numanodes", "hw:numa_nodes"),
        ("hw:usb_modle", "hw:usb_model"),
    ],
)
def test_only_a_slip_gets_a_suggestion(key, likely):
    (finding,) = lint(Scheduler(Fleet()), [flavor({key: "1"})])
    assert finding.message.partition("did you mean ")[2] == (f"{likely}?" if likely else "")


def test_a_flavor_is_checked_with_an_image(tmp_path):
    sev, uefi = flavor({"hw:mem_encryption": "true"}), {"properties": {"hw_firmware_type": "uefi"}}
    bare = Scheduler(Fleet())
    assert found(bare, sev) == [("error", "invalid-flavor", "hw:mem_encryption")]
    assert lint(bare, [sev], image=uefi) == lint(bare, {"flavor": sev, "image": uefi}) == ()
    for name, document in (("flavor", flavor()), ("image", {"properties": {"trait:CUSTOM_X": "required"}})):
        (tmp_path / name).write_text(json.dumps(document))
    command = ["lint", str(tmp_path / "flavor"), "--fleet", str(ROOT / "examples/fleet.yaml")]
    assert "never-fits" not in run(*command).out
    assert "never-fits" in run(*command, "--image", str(tmp_path / "image")).out
