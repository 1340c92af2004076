"""Which of the valid cells, CPUs and pages a guest gets."""

from itertools import combinations

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from numasched.model import Cell, CpuSet
from numasched.model._frozen import freeze
from numasched.testing import make_fpga, make_gpus, make_host, make_nic, make_request
from tests.hardware.support import CONF, PACKING, cells_of, fit, pinned, pins_of, taken

GB = 1024 * 1024
EMULATOR = {"hw:emulator_threads_policy": "isolate"}


@st.composite
def one_cell(draw, l3_groups=1):
    """A cell with some CPUs taken, the free threads of each of its cores, and a count of pins that fits."""
    threads = draw(st.sampled_from([1, 2, 2, 4, 8]))
    host = make_host(sockets=1, cores=8, threads=threads, shared_cores=0, l3_groups=l3_groups)
    busy = draw(st.sets(st.sampled_from(list(host.cells[0].cpus)), max_size=5 * threads))
    cores = [set(core) - busy for core in host.cells[0].cores]
    return taken(host, str(CpuSet(busy))), cores, draw(st.integers(1, sum(map(len, cores))))


@given(one_cell())
def test_pins_fill_as_many_whole_cores_as_they_can_and_break_one_only_if_they_must(case):
    host, cores, count = case
    width, pins = len(host.cells[0].cores[0]), set(pins_of(fit(host, pinned(count))))
    whole = [core for core in cores if len(core) == width]
    filled = sum(core <= pins for core in whole)
    assert filled == min(count // width, len(whole))
    broken = sum(bool(core & pins) for core in whole) - filled
    roomiest_part = max((len(core) for core in cores if len(core) < width), default=0)
    assert broken <= (roomiest_part < count - filled * width)


def test_neighbouring_vcpus_are_siblings():
    (cell,) = fit(make_host(sockets=1, shared_cores=0), pinned(4)).cells
    assert cell.pins == {0: 0, 1: 8, 2: 1, 3: 9}


def test_an_isolated_emulator_takes_a_broken_core():
    host = taken(make_host(sockets=1, shared_cores=0), "5")
    assert list(fit(host, pinned(2, EMULATOR)).cells[0].reserved_cpus) == [13]


def test_a_cell_with_whole_cores_comes_before_one_with_more_single_threads():
    host = taken(make_host(shared_cores=0), "0-7,10-15,26-31")
    assert pins_of(fit(host, pinned(4))) == CpuSet.parse("8-9,24-25")


@given(one_cell(l3_groups=4), st.sampled_from(["prefer", "require"]))
def test_pins_lie_in_the_fewest_l3_groups_that_could_hold_them(case, policy):
    host, cores, count = case
    found = fit(host, pinned(count, {"hw:cpu_thread_policy": policy}))
    usable = {cpu for core in cores if policy == "prefer" or len(core) > 1 for cpu in core}
    groups = [set(group) & usable for group in host.cells[0].l3_groups]
    enough = [n for n in (1, 2, 3, 4) for some in combinations(groups, n) if sum(map(len, some)) >= count]
    used = sum(not group.isdisjoint(pins_of(found)) for group in groups) if found else None
    assert used == min(enough, default=None)


def test_a_small_guest_takes_the_tightest_l3_group_and_leaves_the_empty_one_whole():
    host = taken(make_host(sockets=1, shared_cores=0, l3_groups=2), "4,12")
    (cell,) = fit(host, pinned(2, EMULATOR)).cells
    assert (cell.pins, list(cell.reserved_cpus)) == ({0: 5, 1: 13}, [6])


@pytest.mark.parametrize("conf", [CONF, PACKING], ids=["spread", "pack"])
@pytest.mark.parametrize(("busy", "cell"), [("0,16,4,20,8-10,24-26", 1), ("8,24,12,28,0-2,16-18", 0)])
def test_the_cell_where_pins_share_one_cache_is_chosen(busy, cell, conf):
    assert cells_of(fit(taken(make_host(shared_cores=0, l3_groups=2), busy), pinned(8), conf)) == [cell]


@pytest.mark.parametrize("guest", [pinned(2), make_request(2, 1024, cells=1)], ids=["pinned", "floating"])
@pytest.mark.parametrize(("conf", "cells"), [(CONF, [0, 1, 0, 1]), (PACKING, [0, 0, 0, 0])])
def test_cells_are_filled_evenly_or_one_by_one_as_configured(guest, conf, cells):
    host = make_host()
    for number in range(4):
        found = fit(host, attrs.evolve(guest, instance=f"vm{number}"), conf)
        host = attrs.evolve(host, allocations=(*host.allocations, found))
    assert [cells_of(allocation)[0] for allocation in host.allocations] == cells


@pytest.mark.parametrize("conf", [CONF, PACKING], ids=["spread", "pack"])
@pytest.mark.parametrize("card", [make_nic, make_gpus, lambda cell: make_fpga({"A": 1}, cell=cell)])
@pytest.mark.parametrize("cell", [0, 1])
def test_a_cell_with_devices_is_left_to_guests_that_need_them(cell, card, conf):
    host = make_host(devices=[card(cell=cell)])
    assert cells_of(fit(host, pinned(2), conf)) == [1 - cell]
    other_is_full = taken(host, str(host.cells[1 - cell].cpus))
    assert cells_of(fit(other_is_full, pinned(2), conf)) == [cell]


def test_a_cell_whose_devices_are_all_held_is_not_spared():
    host = make_host(devices=[make_gpus(cell=0)])
    assert cells_of(fit(taken(host, devices=host.devices), pinned(2))) == [0]


@pytest.mark.parametrize("cell", [0, 1])
def test_a_guest_with_a_port_leaves_the_cell_with_the_gpus(cell):
    host = make_host(devices=[make_nic(cell=0), make_nic(cell=1), make_gpus(cell=cell)])
    assert cells_of(fit(host, pinned(2, sriov="physnet0"))) == [1 - cell]


def ring(a, b):
    return 10 + 6 * min((a - b) % 8, (b - a) % 8)


def sockets_on_boards(a, b):
    return 10 if a == b else 12 if a // 2 == b // 2 else 21 if a // 4 == b // 4 else 32


def interleaved(a, b):
    return 10 if a == b else 11 if a % 2 == b % 2 else 21


def sockets_of_four(a, b):
    return 10 if a == b else 12 if a // 4 == b // 4 else 21


@pytest.mark.parametrize("distance", [ring, sockets_on_boards, interleaved, sockets_of_four])
@given(
    full=st.sets(st.integers(0, 7), max_size=4), wanted=st.integers(2, 4), nic=st.none() | st.integers(0, 7)
)
def test_the_cells_of_a_guest_are_the_closest_that_have_room(distance, full, wanted, nic):
    host = make_host(cells_per_socket=4, cores=1, shared_cores=0, devices=[make_nic(cell=nic, vfs=1)])
    if distance is not sockets_of_four:  # which is what the sockets say when no distance is stated
        cells = [
            attrs.evolve(c, distances=freeze({n: distance(c.id, n) for n in range(8)})) for c in host.cells
        ]
        host = attrs.evolve(host, cells=tuple(cells))
    host = taken(host, ",".join(map(str, full - {nic})))
    found = fit(host, pinned(2 * wanted, memory_mb=512 * wanted, cells=wanted, sriov="physnet0"))

    def spread(cells):
        return sum(distance(a, b) for a, b in combinations(cells, 2))

    free = set(range(8)) - (full - {nic})
    valid = [cells for cells in combinations(free, wanted) if nic is None or nic in cells]
    assert spread(cells_of(found)) == min(map(spread, valid))


@pytest.mark.parametrize(
    ("size", "memory_mb", "size_kb"),
    [
        ("any", 2048, GB),
        ("large", 2048, GB),
        ("large", 1536, 2048),  # no whole number of the largest
        ("large", 3072, 2048),  # more than there are of them
        ("any", 1535, 4),
        ("any", 8192, 4),
        ("small", 2048, 4),
    ],
)
def test_the_page_size_is_the_largest_that_fits(size, memory_mb, size_kb):
    host = make_host(hugepages={2048: 2048, GB: 2})
    assert fit(host, make_request(2, memory_mb, page_size=size)).cells[0].page_size_kb == size_kb


def test_each_guest_cell_gets_the_largest_pages_of_its_own_host_cell():
    host = make_host(hugepages={2048: 2048})
    host = attrs.evolve(host, cells=(host.cells[0], attrs.evolve(host.cells[1], hugepages=freeze({GB: 2}))))
    found = fit(host, make_request(2, 2048, page_size="large", cells=2))
    assert {cell.host_cell: cell.page_size_kb for cell in found.cells} == {0: 2048, 1: GB}


def test_a_guest_cell_without_cpus_takes_the_memory_nearest_to_the_guests_cpus():
    host = make_host()
    far, near = [Cell(n, (), 4096, distances={0: distance, 1: 40}) for n, distance in [(2, 30), (3, 14)]]
    host = attrs.evolve(host, cells=(*host.cells, far, near))
    specs = {"hw:numa_nodes": 3, "hw:numa_cpus.0": "0", "hw:numa_cpus.1": "", "hw:numa_cpus.2": "1"}
    specs |= {f"hw:numa_mem.{cell}": 512 for cell in range(3)}
    assert fit(host, make_request(2, 1536, extra_specs=specs)).cells[1].host_cell == 3
