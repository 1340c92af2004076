import json
import warnings
from functools import partial

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from numasched.conf import load_config
from numasched.errors import InvalidRequest
from numasched.formats import load_request
from numasched.model import Image, Operation, Request
from numasched.specs import guest_of
from numasched.specs._image import KNOWN_PROPERTIES
from numasched.specs._known_keys import _KEYS
from tests.shared import ROOT, SHARED, needs_shared
from tests.specs.requests import keys, request
from tests.specs.strategies import requests

pytestmark = pytest.mark.filterwarnings("error")

GPU = {"name": "gpu", "vendor_id": "10de", "product_id": "20b5"}
DEDICATED = "hw:cpu_policy=dedicated"
SIZED = "hw:numa_nodes=2 hw:numa_cpus.0=0 hw:numa_cpus.1=1-3 hw:numa_mem.0=1024 hw:numa_mem.1=3072"

# Extra specs | image properties | what the message must name.
INVALID = f"""
hw:cpu_policy=Dedicated | | hw:cpu_policy dedicated?
hw:cpu_policy=shared | hw_cpu_policy=mixed | hw:cpu_policy hw_cpu_policy
hw:cpu_policy=mixed hw:cpu_dedicated_mask=0 | hw_cpu_policy=dedicated | hw:cpu_policy hw_cpu_policy
resources:PCPU=4 | hw_cpu_policy=dedicated | resources:PCPU hw_cpu_policy
resources1:PCPU=2 resources:VCPU=2 | | resources1:PCPU resources:VCPU
resources:PCPU=3 | | resources:PCPU vcpus
resources:PCPU=4 hw:emulator_threads_policy=isolate | | resources:PCPU hw:emulator_threads_policy
hw:emulator_threads_policy=isolate | | hw:emulator_threads_policy hw:cpu_policy
resources:VCPU=4 | hw_cpu_thread_policy=prefer | resources:VCPU hw_cpu_thread_policy
trait:HW_CPU_HYPERTHREADING=required | | trait:HW_CPU_HYPERTHREADING hw:cpu_policy
hw:cpu_thread_policy=isolate | hw_cpu_thread_policy=prefer | hw:cpu_thread_policy hw_cpu_thread_policy
{DEDICATED} hw:cpu_thread_policy=prefer | trait:HW_CPU_HYPERTHREADING=required | hw:cpu_thread trait:
{DEDICATED} hw:cpu_dedicated_mask=0 | | hw:cpu_policy hw:cpu_dedicated_mask
hw:cpu_policy=mixed | | hw:cpu_policy hw:cpu_dedicated_mask
hw:cpu_policy=mixed hw:cpu_dedicated_mask=0-3 | | hw:cpu_dedicated_mask vcpus
hw:cpu_policy=mixed hw:cpu_dedicated_mask=4 | | hw:cpu_dedicated_mask vcpus
hw:cpu_policy=mixed hw:cpu_dedicated_mask=0-99999999999 | | hw:cpu_dedicated_mask limit
hw:cpu_policy=mixed hw:cpu_dedicated_mask=0 hw:cpu_realtime=y | hw_cpu_realtime_mask=0 | _mask realtime
hw:cpu_realtime=yes hw:cpu_realtime_mask=^0 | | hw:cpu_realtime hw:cpu_policy
{DEDICATED} hw:cpu_realtime=yes | | hw:cpu_realtime_mask hw:emulator_threads_policy
{DEDICATED} hw:cpu_realtime=yes | hw_cpu_realtime_mask=^0-3 | hw_cpu_realtime_mask none
hw:numa_nodes=2 | hw_numa_nodes=2 | hw:numa_nodes hw_numa_nodes
hw:numa_nodes=3 | | hw:numa_nodes vcpus
hw:numa_nodes=0 | | hw:numa_nodes least
hw:numa_nodes=1000000000 | | hw:numa_nodes limit
{SIZED} | hw_numa_mem.0=1024 | hw:numa_mem.0 hw_numa_mem.0
{SIZED} hw:numa_nodes=1 | | hw:numa_cpus.1 hw:numa_nodes
{SIZED} hw:numa_nodes=3 | | hw:numa_cpus.2 hw:numa_nodes
hw:numa_nodes=1 hw:numa_cpus.0=0-3 | | hw:numa_cpus.0 hw:numa_mem.0
{SIZED} hw:numa_cpus.0=0-1 | | hw:numa_cpus.0 hw:numa_cpus.1
{SIZED} hw:numa_cpus.1=1-2 | | hw:numa_cpus.1 vcpus
{SIZED} hw:numa_mem.1=3073 | | hw:numa_mem.1 memory_mb
hw:mem_page_size=2M | | hw:mem_page_size 2MB?
hw:mem_page_size=100B | | hw:mem_page_size KiB
| hw_mem_page_size=large | hw:mem_page_size hw_mem_page_size
hw:mem_page_size=2MB | hw_mem_page_size=2MB | hw:mem_page_size hw_mem_page_size
hw:locked_memory=true | | hw:locked_memory hw:mem_page_size
hw:pci_numa_affinity_policy=socket | hw_pci_numa_affinity_policy=legacy | hw:pci_numa hw_pci_numa
pci_passthrough:alias=gpu | | pci_passthrough:alias name:count
pci_passthrough:alias=gpu:-1 | | pci_passthrough:alias name:count
pci_passthrough:alias=gpu:200 accel:functions={"A," * 57} | | accel:functions limit
resources:CUSTOM_A=-1 | | resources:CUSTOM_A least
resources:CUSTOM_A=2147483647 resources1:CUSTOM_A=1 | | resources1:CUSTOM_A limit
trait:CUSTOM_A=true | | trait:CUSTOM_A required
trait1:CUSTOM_A=forbidden | trait:CUSTOM_A=required | trait1:CUSTOM_A trait:CUSTOM_A
accel:device_profile.0=a | | accel:device_profile.0 hw:numa_nodes
hw:numa_nodes=2 accel:functions.2=A | | accel:functions.2 hw:numa_nodes
accel:functions=A | accel_functions=A,A | accel:functions accel_functions
accel:functions=, | | accel:functions
accel:function=A | | accel:functions?
accel:device_profile_1=a | | accel:device_profile.1?
locality:L3=required | | locality:l3?
locality:pcie=true | | locality:pcie paired
locality:distinct_pfs=required | | locality:distinct_pfs true
hw:tpm_version=1.2 | hw_tpm_model=tpm-crb | hw:tpm_version hw_tpm_model
hw:mem_encryption=true | | hw:mem_encryption hw_firmware_type
hw:pmu=false | hw_pmu=true | hw:pmu hw_pmu
hw:cpu_max_cores=2 | hw_cpu_cores=4 | hw:cpu_max_cores hw_cpu_cores
| architecture=arm64 | architecture 'arm64'
| img_hv_requested_version=6.2 | img_hv_requested_version
"""


def warnings_of(asked):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        load_request(asked)
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize("row", INVALID.strip().splitlines(), ids=lambda row: row[-60:])
@pytest.mark.parametrize(
    "check", [load_request, partial(guest_of, conf=load_config({"pci": {"alias": GPU}}))]
)
def test_an_invalid_request_names_its_keys(check, row):
    specs, image, named = row.split("|")
    with pytest.raises(InvalidRequest) as caught:
        check(request(specs, image))
    assert [word for word in named.split() if word not in str(caught.value)] == []


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        (request(ports=[{"vnic_type": "driect"}]), "did you mean direct"),
        (request(ports=[{"vnic_type": "accelerator-direct"}]), "cannot be honoured"),
        (request(ports=[{"id": "p"}, {"id": "p"}]), r"ports\[1\].id"),
        (request(ports=[{}] * 257), "limit of 256"),
        (request(DEDICATED, vcpus=16_385), "flavor.vcpus"),
        (request(memory_mb=0), "flavor.memory_mb"),
        (request(root_gb=2**31 - 1, swap=1), "flavor.root_gb"),
        (Request(), "flavor"),
    ],
)
def test_bad_ports_and_sizes_are_refused(asked, cause):
    with pytest.raises(InvalidRequest, match=cause):
        guest_of(asked)


def test_a_request_at_the_limits_is_valid():
    guest = guest_of(request(f"{DEDICATED} hw:numa_nodes=128", ports=[{}] * 256, vcpus=16_384))
    assert len(guest.cells) == 128


def test_a_move_is_not_refused_for_what_it_omits():
    boot = request("hw:cpu_thread_policy=isolate")  # the instance's image may name the policy
    load_request(attrs.evolve(boot, instance="vm", operation=Operation.RESIZE))
    load_request(
        Request(
            instance="vm", image=Image(properties=keys("hw_mem_page_size=1GB")), operation=Operation.REBUILD
        )
    )
    with pytest.raises(InvalidRequest, match="hw_cpu_policy"):
        load_request(
            Request(
                instance="vm", image=Image(properties=keys("hw_cpu_policy=yes")), operation=Operation.REBUILD
            )
        )


@pytest.mark.parametrize(
    ("key", "likely"),
    [
        ("hw:cpu_polcy", "hw:cpu_policy"),
        ("hw:numa_cpu.1", "hw:numa_cpus.1"),
        ("hw:numa_mem", "hw:numa_mem.0"),
        ("hw:zzz", None),
        ("hw_cpu_policy", "hw:cpu_policy"),
        ("HW:CPU_POLICY", "hw:cpu_policy"),
        ("localty:l3", "locality:l3"),
        ("pci_passthrough:aliases", "pci_passthrough:alias"),
        ("resource:VGPU", "resources:VGPU"),
        ("resources:VCPUS", "resources:VCPU"),
        ("resources:license", "resources:CUSTOM_LICENSE"),
        ("aggregate_instance_extra_spec:ssd", "aggregate_instance_extra_specs:ssd"),
    ],
)
def test_an_unknown_key_gives_a_warning_but_still_parses(key, likely):
    asked = request(f"{key}=1")
    guest_of(asked)
    (warning,) = warnings_of(asked)
    assert warning.endswith(f"unknown extra spec {key}" + (f"; did you mean {likely}?" if likely else ""))


def test_the_operators_own_keys_are_not_unknown():
    specs = (
        "pinned=true site:note=a quota:cpu_shares=1 hw_rng:allowed=1 hide_hypervisor_id=1 capabilities:a=b"
    )
    assert warnings_of(request(f"{specs} trait:HW_CPU_X86_AVX2=required resources:CUSTOM_A=1")) == []


@pytest.mark.parametrize(
    ("specs", "image"),
    [
        ("hw:numa_cpus.0=0-3", ""),
        ("hw:numa_nodes=2 hw:numa_mem.1=2048", ""),
        (f"{DEDICATED} hw:cpu_realtime_mask=^0", ""),
        ("", "trait:CUSTOM_A=forbidden"),
        ("", "accel_function=A"),
    ],
)
def test_a_key_without_effect_gives_a_warning(specs, image):
    assert "has no effect" in warnings_of(request(specs, image))[0]


def test_the_manual_has_every_key():
    page = (ROOT / "doc" / "flavors.rst").read_text()
    assert [key for key in _KEYS if f"``{key}``" not in page] == []


@needs_shared
@pytest.mark.filterwarnings("ignore:.*has no effect")
def test_exactly_the_invalid_conformance_cases_are_refused():
    verdicts = set()
    for path in (SHARED / "conformance").glob("*.json"):
        for scenario in json.loads(path.read_text()):
            conf = load_config(scenario.get("config"))
            for case in scenario["cases"]:
                try:
                    guest_of(load_request(case["request"]), conf)
                    refused = False
                except InvalidRequest:
                    refused = True
                assert refused == case.get("invalid", False), case
                verdicts.add(refused)
    assert verdicts == {True, False}


ODD_VALUES = st.text("0123-^,:. ²٣KMBe_", max_size=6) | st.text(max_size=4) | st.just("9" * 5000)
PER_CELL = ["hw:numa_cpus.0", "hw:numa_mem.1", "accel:functions.0", "accel:device_profile.1"]
ODD_SPECS = st.sampled_from([*sorted(_KEYS), *PER_CELL, "resources1:PCPU", "trait:", "resources:"])
ODD_PROPERTIES = st.sampled_from([*sorted(KNOWN_PROPERTIES), "hw_numa_mem.0", "accel_functions", "trait:"])


@given(
    requests(),
    st.dictionaries(ODD_SPECS | st.tuples(ODD_SPECS, ODD_VALUES).map("".join), ODD_VALUES, max_size=2),
    st.dictionaries(ODD_PROPERTIES, ODD_VALUES, max_size=1),
)
def test_any_strings_give_a_whole_guest_or_an_invalid_request(base, specs, image):
    asked = request(base.flavor.extra_specs | specs, base.image.properties | image)
    try:
        warnings_of(asked)
        guest = guest_of(asked)
    except InvalidRequest as error:
        assert error.key and str(error).isprintable()
    else:
        assert hash(guest) == hash(guest_of(asked))
        assert sorted(cpu for cell in guest.cells for cpu in cell.vcpus) in ([], [0, 1, 2, 3])
        assert sum(cell.memory_mb for cell in guest.cells) in (0, 4096)
