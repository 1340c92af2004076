"""For each rule about totals, cells, CPUs and memory: an allocation that keeps it, and one that does not."""

import subprocess
import sys

import attrs
import pytest

from numasched.model import Reason
from numasched.testing import assert_valid_allocation, make_host, make_request
from tests.kit.allocations import broken, cell, holding, other

GB, MB2 = 1048576, 2048
EMULATOR = {"hw:emulator_threads_policy": "isolate"}
REQUIRE, ISOLATE = {"hw:cpu_thread_policy": "require"}, {"hw:cpu_thread_policy": "isolate"}
L3 = {"locality:l3": "required"}


def host(*allocations, **keys):
    """Cell 0 has cores (0, 8) to (3, 11) and cell 1 the next four; the first core of each is shared."""
    return make_host(**{"cores": 4, "memory_mb": 8192, **keys}, allocations=allocations)


def floating(vcpus=1, specs=None, mb=1024, **keys):
    return make_request(vcpus, mb, specs, **keys)


def pinned(vcpus=1, specs=None, mb=1024, **keys):
    return make_request(vcpus, mb, specs, pinned=True, **keys)


def on_legacy(*parts):
    return holding(*parts, PCPU=0, VCPU=sum(len(part.vcpus) for part in parts))


def test_the_error_names_the_guest_the_host_the_rule_and_the_facts():
    with pytest.raises(AssertionError) as error:
        assert_valid_allocation(host(other(cell([1]))), pinned(), holding(cell([1])))
    assert str(error.value) == (
        "the allocation of vm on host is not valid\n"
        "  C2: CPUs [1] are held by another guest (guest cell 0 on host cell 0)"
    )


def test_a_refusal_is_not_a_valid_allocation():
    with pytest.raises(AssertionError, match="no allocation on host: too-hot"):
        assert_valid_allocation(host(), pinned(), Reason("too-hot"))


def test_a_host_that_holds_the_allocation_is_judged_without_it():
    mine = holding(cell([1]))
    assert not broken(host(mine), pinned(), mine)
    assert broken(host(mine), pinned(), attrs.evolve(mine, instance="twin")) == {"C2"}


def test_the_check_survives_optimisation():
    script = (
        "from numasched.testing import *; from numasched.model import Allocation\n"
        "assert_valid_allocation(make_host(), make_request(), Allocation('vm'))"
    )
    result = subprocess.run([sys.executable, "-O", "-c", script], capture_output=True, text=True)
    assert "  T1: " in result.stderr


@pytest.mark.parametrize(
    "wrong", [{"VCPU": 2}, {"MEMORY_MB": 0}, {"PCPU": 1}, {"DISK_GB": 0}, {"DISK_GB": 10}]
)
def test_t1_resources_are_exact(wrong):
    request = floating(root_gb=10, swap=1)
    assert not broken(host(disk_gb=100), request, holding(DISK_GB=11))
    assert broken(host(disk_gb=100), request, holding(**{"DISK_GB": 11, **wrong})) == {"T1"}


def test_t1_untracked_disk_may_be_left_out_but_not_be_wrong():
    assert not broken(host(), floating(root_gb=10), holding())
    assert not broken(host(), floating(root_gb=10), holding(DISK_GB=10))
    assert broken(host(), floating(root_gb=10), holding(DISK_GB=9)) == {"T1"}


@pytest.mark.parametrize(
    ("keys", "name", "room"),
    [
        ({}, "VCPU", 16),
        ({"reserved_host_cpus": 1, "cpu_allocation_ratio": 1.5}, "VCPU", 4),
        ({"legacy": True}, "VCPU", 64),
        ({"vcpus": 3}, "VCPU", 12),
        ({}, "MEMORY_MB", 8192 - 512),
        ({"ram_allocation_ratio": 2.0, "reserved_host_memory_mb": 0}, "MEMORY_MB", 16384),
        ({"disk_gb": 10, "reserved_host_disk_mb": 1}, "DISK_GB", 9),
        ({"resources": {"CUSTOM_X": 3}}, "CUSTOM_X", 3),
    ],
)
def test_t2_a_class_is_used_up_to_its_capacity(keys, name, room):
    request, mine = floating(specs={f"resources:{name}": "1"}), holding(**{name: 1})
    assert not broken(host(other(**{name: room - 1}), **keys), request, mine)
    assert broken(host(other(**{name: room}), **keys), request, mine) == {"T2"}


def test_t2_no_guest_is_larger_than_the_total_whatever_the_ratio():
    assert not broken(host(), floating(4), holding(VCPU=4))
    assert broken(host(), floating(5), holding(VCPU=5)) == {"T2"}


def test_t2_the_configuration_gives_what_the_host_leaves_unsaid():
    conf, busy = {"DEFAULT": {"cpu_allocation_ratio": 1.0}}, other(VCPU=4)
    assert broken(host(busy), floating(), holding(), conf) == {"T2"}
    assert not broken(host(busy, cpu_allocation_ratio=2.0), floating(), holding(), conf)


def test_t3_a_legacy_host_books_pins_as_vcpu_until_the_fallback_is_off():
    legacy, mine = host(legacy=True), on_legacy(cell([1], reserved=[2]))
    assert not broken(legacy, pinned(1, EMULATOR), mine)
    assert broken(legacy, pinned(), holding(cell([1]))) == {"T1"}
    ended = {"workarounds": {"disable_fallback_pcpu_query": True}}
    assert broken(legacy, pinned(1, EMULATOR), mine, ended) == {"T3"}


def test_t3_a_legacy_host_takes_neither_mixed_nor_pcpu():
    mixed = floating(2, {"hw:cpu_policy": "mixed", "hw:cpu_dedicated_mask": "0"})
    assert broken(host(legacy=True), mixed, on_legacy(cell([1], vcpus=[0, 1]))) == {"T3"}
    assert broken(host(legacy=True), floating(1, {"resources:PCPU": "1"}), on_legacy(cell([1]))) == {"T3"}


def test_traits_are_required_or_forbidden():
    having, lacking = host(traits=["CUSTOM_A"]), host()
    required, forbidden = (floating(specs={"trait:CUSTOM_A": word}) for word in ("required", "forbidden"))
    assert not broken(having, required, holding()) | broken(lacking, forbidden, holding())
    assert broken(lacking, required, holding()) == broken(having, forbidden, holding()) == {"traits"}


def test_forbidding_the_smt_trait_rules_out_a_legacy_host_with_smt():
    request = pinned(1, {"trait:HW_CPU_HYPERTHREADING": "forbidden"})
    assert not broken(host(legacy=True, threads=1), request, on_legacy(cell([1])))
    assert broken(host(legacy=True), request, on_legacy(cell([1], reserved=[9]))) == {"traits"}


@pytest.mark.parametrize(
    ("second", "rule"),
    [
        ({"vcpus": [2]}, "N1"),
        ({"guest": 2}, "N1"),
        ({"mb": 512}, "N1"),
        ({"on": 0}, "N2"),
        ({"on": 7}, "N2"),
    ],
)
def test_n1_n2_each_guest_cell_is_as_asked_and_has_a_host_cell_of_its_own(second, rule):
    def with_second(**keys):
        return holding(cell(vcpus=[0]), cell(**{"vcpus": [1], "guest": 1, "on": 1, **keys}), MEMORY_MB=2048)

    assert not broken(host(), floating(2, mb=2048, cells=2), with_second())
    assert broken(host(), floating(2, mb=2048, cells=2), with_second(**second)) == {rule}


def test_n1_only_a_guest_that_asks_has_cells():
    assert broken(host(), floating(), holding(cell(vcpus=[0]))) == {"N1"}
    assert broken(host(), floating(cells=1), holding()) == {"N1"}


@pytest.mark.parametrize(
    ("port", "declared"), [({"physnet": "red"}, {"physnets": ["red"]}), ({"tunneled": True},) * 2]
)
def test_n3_a_guest_with_cells_is_near_each_declared_network(port, declared):
    cells = [
        {"id": 0, "cores": [[0]], "memory_mb": 4096},
        {"id": 1, "cores": [[1]], "memory_mb": 4096, **declared},
    ]
    request = floating(cells=1, ports=[port])
    assert not broken(host(cells=cells), request, holding(cell(vcpus=[0], on=1)))
    assert broken(host(cells=cells), request, holding(cell(vcpus=[0], on=0))) == {"N3"}
    assert not broken(host(), request, holding(cell(vcpus=[0], on=0)))
    assert not broken(host(cells=cells), floating(ports=[port]), holding())


def test_c1_exactly_the_vcpus_of_the_mask_are_pinned():
    def mixed(mask):
        return floating(2, {"hw:cpu_policy": "mixed", "hw:cpu_dedicated_mask": mask})

    assert not broken(host(), mixed("0"), holding(cell([1], vcpus=[0, 1])))
    assert broken(host(), mixed("1"), holding(cell([1], vcpus=[0, 1]))) == {"C1"}


@pytest.mark.parametrize(
    ("pins", "emulator"),
    [([1, 0], 9), ([1, 5], 9), ([1, 1], 9), ([1, 3], 9), ([1, 11], 9), ([1, 2], 2), ([1, 2], 3), ([1, 2], 8)],
    ids=[
        "shared",
        "far",
        "twice",
        "pinned",
        "reserved",
        "emulator on own",
        "emulator on held",
        "emulator shared",
    ],
)
def test_c2_cpus_are_dedicated_local_and_held_once(pins, emulator):
    busy = host(other(cell([3], reserved=[11])))
    assert not broken(busy, pinned(2, EMULATOR), holding(cell([1, 2], reserved=[9]), PCPU=3))
    assert broken(busy, pinned(2, EMULATOR), holding(cell(pins, reserved=[emulator]), PCPU=3)) == {"C2"}


def test_c3_floating_vcpus_are_bounded_by_the_shared_cpus_of_the_cell():
    assert not broken(host(), floating(2, cells=1), holding(cell(vcpus=range(2))))
    assert broken(host(), floating(3, cells=1), holding(cell(vcpus=range(3)))) == {"C3"}
    assert not broken(host(other(cell(vcpus=range(7)))), floating(cells=1), holding(cell(vcpus=[0])))
    assert broken(host(other(cell(vcpus=range(8)))), floating(cells=1), holding(cell(vcpus=[0]))) == {"C3"}


def test_an_overfull_pool_does_not_matter_to_a_guest_that_does_not_use_it():
    assert not broken(host(other(cell(vcpus=range(9)))), pinned(), holding(cell([1])))


def test_c5_require_needs_smt():
    assert "C5" in broken(host(threads=1), pinned(1, REQUIRE), holding(cell([1])))


def test_c5_at_most_one_core_takes_a_single_pin_and_it_had_two_free_threads():
    assert not broken(host(), pinned(3, REQUIRE), holding(cell([1, 9, 2])))
    assert broken(host(), pinned(3, REQUIRE), holding(cell([1, 2, 3]))) == {"C5"}
    assert broken(host(other(cell([10]))), pinned(3, REQUIRE), holding(cell([1, 9, 2]))) == {"C5"}


def test_c5_the_odd_sibling_is_not_reserved_but_may_serve_the_emulator():
    assert broken(host(), pinned(1, REQUIRE), holding(cell([1], reserved=[9]))) == {"C7"}
    assert not broken(host(), pinned(1, REQUIRE | EMULATOR), holding(cell([1], reserved=[9]), PCPU=2))


def test_c6_isolate_needs_a_legacy_host_or_one_without_smt():
    assert not broken(host(threads=1), pinned(1, ISOLATE), holding(cell([1])))
    assert "C6" in broken(host(), pinned(1, ISOLATE), holding(cell([1], reserved=[9])))
    assert "C6" in broken(
        host(threads=1, traits=["HW_CPU_HYPERTHREADING"]), pinned(1, ISOLATE), holding(cell([1]))
    )


@pytest.mark.parametrize(
    ("pins", "reserved"),
    [([0, 1], [8]), ([0, 8], []), ([0, 3], [8])],
    ids=["sibling left free", "two on one core", "narrow core"],
)
def test_c6_each_pin_has_a_whole_core_of_full_width(pins, reserved):
    legacy = host(vcpu_pin_set="0-10")
    assert not broken(legacy, pinned(2, ISOLATE), on_legacy(cell([0, 1], reserved=[8, 9])))
    assert broken(legacy, pinned(2, ISOLATE), on_legacy(cell(pins, reserved=reserved))) == {"C6"}


@pytest.mark.parametrize("reserved", [[8], [8, 1], [8, 1, 10], [8, 1, 9, 2, 10], [8, 3]])
def test_c7_under_isolate_the_emulator_has_one_whole_core(reserved):
    legacy, request = host(vcpu_pin_set="0-10"), pinned(1, ISOLATE | EMULATOR)
    assert not broken(legacy, request, on_legacy(cell([0], reserved=[8, 1, 9])))
    assert broken(legacy, request, on_legacy(cell([0], reserved=reserved))) == {"C7"}


def test_c7_under_isolate_nothing_but_siblings_is_reserved():
    assert broken(host(legacy=True), pinned(1, ISOLATE), on_legacy(cell([0], reserved=[8, 1, 9]))) == {"C7"}


@pytest.mark.parametrize(("first", "second"), [([], []), ([], [6]), ([2], [6]), ([2, 3], [])])
def test_c7_the_emulator_has_one_cpu_beside_guest_cell_0(first, second):
    def reserving(first, second):
        return holding(
            cell([1], reserved=first), cell([5], vcpus=[1], guest=1, on=1, reserved=second), PCPU=3
        )

    request = pinned(2, EMULATOR, mb=2048, cells=2)
    assert not broken(host(), request, reserving([2], []))
    assert broken(host(), request, reserving(first, second)) == {"C7"}


@pytest.mark.parametrize(
    ("asked", "allowed"),
    [(None, {None}), ("small", {4}), ("large", {MB2, GB}), ("any", {4, MB2, GB}), ("2MB", {MB2}), (4, {4})],
)
def test_m1_the_page_size_is_one_that_was_asked_for(asked, allowed):
    paged = host(hugepages={MB2: 512, GB: 1})
    for size in (None, 4, 64, MB2, GB):
        verdict = broken(paged, pinned(page_size=asked), holding(cell([1], page=size)))
        assert verdict == (set() if size in allowed else {"M1"})


def test_m2_memory_is_whole_pages():
    paged = host(hugepages={MB2: 512})
    assert broken(paged, pinned(mb=511, page_size="large"), holding(cell([1], mb=511, page=MB2))) == {"M2"}


@pytest.mark.parametrize(("pages", "verdict"), [(3, set()), (2, {"M2"})])
def test_m2_pages_are_neither_reserved_nor_in_use(pages, verdict):
    only = {"id": 0, "cores": [[0], [1], [2]], "memory_mb": 4096, "reserved_hugepages": {GB: 1}}
    paged = host(other(cell([2], page=GB)), cells=[{**only, "hugepages": {GB: pages}}])
    assert broken(paged, pinned(page_size=GB), holding(cell([1], page=GB))) == verdict


def test_m2_m3_only_a_floating_guest_without_a_page_size_may_overcommit_small_pages():
    full = host(other(cell([2], mb=1025)), hugepages={GB: 2})
    assert not broken(full, floating(cells=1), holding(cell(vcpus=[0])))
    assert broken(full, floating(page_size="small"), holding(cell(vcpus=[0], page=4))) == {"M2"}
    assert broken(full, pinned(), holding(cell([1]))) == {"M3"}
    assert not broken(full, pinned(mb=1023), holding(cell([1], mb=1023)))


@pytest.mark.parametrize(("mb", "verdict"), [(2048, set()), (2049, {"M3"})])
def test_m3_no_guest_cell_is_larger_than_the_small_pool(mb, verdict):
    assert (
        broken(host(hugepages={GB: 2}), floating(mb=mb, cells=1), holding(cell(vcpus=[0], mb=mb))) == verdict
    )


@pytest.mark.parametrize(("used", "verdict"), [(1024, set()), (1025, {"M4"})])
def test_m4_all_memory_on_the_cell_is_within_the_ratio_unless_the_guest_is_dedicated(used, verdict):
    busy = host(other(cell([2], mb=used)), ram_allocation_ratio=0.5)
    assert broken(busy, floating(cells=1), holding(cell(vcpus=[0]))) == verdict
    assert not broken(busy, pinned(), holding(cell([1])))


def test_l3_pins_lie_in_as_few_groups_as_on_the_empty_cell():
    cached = host(l3_groups=2, shared_cores=0)  # 0-1,8-9 and 2-3,10-11
    assert not broken(cached, pinned(4, L3 | EMULATOR), holding(cell([0, 1, 8, 9], reserved=[2]), PCPU=5))
    assert broken(cached, pinned(4, L3), holding(cell([0, 1, 8, 2]))) == {"locality:l3"}
    assert not broken(cached, pinned(4), holding(cell([0, 1, 8, 2])))
    assert not broken(cached, pinned(5, L3), holding(cell([0, 1, 8, 2, 3])))


def test_l3_counts_under_the_thread_policy():
    legacy = host(l3_groups=2, legacy=True)
    assert not broken(legacy, pinned(3, L3 | ISOLATE), on_legacy(cell([0, 1, 2], reserved=[8, 9, 10])))
    assert broken(legacy, pinned(2, L3 | ISOLATE), on_legacy(cell([0, 2], reserved=[8, 10]))) == {
        "locality:l3"
    }
    ragged = host(l3_groups=2, cpu_dedicated_set="0-3,8,10")
    assert not broken(ragged, pinned(3, L3 | REQUIRE), holding(cell([0, 8, 2])))
    assert broken(ragged, pinned(3, L3), holding(cell([0, 8, 2]))) == {"locality:l3"}
