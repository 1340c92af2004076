"""A claim, the audit and a host update apply rules C3, M2, M3 and M4 as the test kit does.

The allocations are drawn at random, so most are ones that the fit would not make.
"""

import warnings

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from numasched import Fleet, InvalidFleet, NumaschedWarning, load_config, open_store
from numasched.hardware import claim
from numasched.model import AllocatedCell, Allocation, Cell, CpuPolicy, CpuSet, Guest, GuestCell, Host
from numasched.operations import audit
from numasched.testing._rules.case import Case
from numasched.testing._rules.cells import memory_violations
from numasched.testing._rules.cpus import floating_violations

pytestmark = pytest.mark.filterwarnings("ignore::numasched.NumaschedWarning")
CONF = load_config()


def host_of(memory_mb=1024, pages=0, reserved=0, shared=2, ratio=1.0):
    """Two like cells. Each has eight dedicated CPUs, and then ``shared`` shared ones."""
    cells = [
        Cell(
            id=cell,
            cores=[[cpu] for cpu in range(16 * cell, 16 * cell + 16)],
            memory_mb=memory_mb + 2 * pages,
            hugepages={2048: pages},
            reserved_hugepages={4: 256 * reserved},
        )
        for cell in (0, 1)
    ]
    return Host(
        name="a",
        cells=cells,
        memory_mb=2 * (memory_mb + 2 * pages),
        cpu_dedicated_set=CpuSet.parse("0-7,16-23"),
        cpu_shared_set=CpuSet(first + cpu for first in (8, 24) for cpu in range(shared)),
        cpu_allocation_ratio=ratio,
        ram_allocation_ratio=ratio,
    )


def allocation_of(number, *shapes):
    """Each shape is the pins (0 or 1), floating vCPUs, MB and page size of one guest cell."""
    cells = [
        AllocatedCell(
            guest_cell=cell,
            host_cell=cell,
            vcpus=CpuSet(range(8 * cell, 8 * cell + pins + floating)),
            memory_mb=memory_mb,
            pins={8 * cell: 16 * cell + number} if pins else {},
            page_size_kb=page_size_kb,
        )
        for cell, (pins, floating, memory_mb, page_size_kb) in enumerate(shapes)
    ]
    resources = {"PCPU": 1} if any(cell.pins for cell in cells) else {}
    return Allocation(instance=f"vm{number}", resources=resources, cells=cells)


def broken_rules(host, others, allocation):
    """What the test kit has against this allocation, if it comes after the others."""
    cells = tuple(
        GuestCell(cell.guest_cell, cell.vcpus, CpuSet(cell.pins), cell.memory_mb, cell.page_size_kb)
        for cell in allocation.cells
    )
    pinned = all(cell.pinned == cell.vcpus for cell in cells)
    policy = CpuPolicy.DEDICATED if pinned else CpuPolicy.MIXED
    guest = Guest(vcpus=0, memory_mb=0, resources={}, cpu_policy=policy, cells=cells)
    case = Case(attrs.evolve(host, allocations=others), guest, CONF)
    return [
        fault
        for asked, cell in zip(cells, host.cells, strict=False)
        for fault in (
            *floating_violations(case, asked, cell),
            *memory_violations(case, asked, cell, asked.page_size),
        )
    ]


def accepts(call, *arguments, **keywords):
    try:
        call(*arguments, **keywords)
    except InvalidFleet:
        return False
    return True


def update_objects(host, allocations):
    """Whether shrinking a roomy host to this one is refused, or warned of."""
    roomy = attrs.evolve(host_of(8192, 4096, shared=8, ratio=4.0), allocations=allocations)
    with open_store("memory://") as store:
        store.add_host(roomy)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", NumaschedWarning)
            return not accepts(store.update_host, host) or bool(caught)


hosts = st.builds(
    host_of,
    st.sampled_from([1024, 2048]),
    st.sampled_from([256, 512]),
    st.sampled_from([0, 512]),
    st.integers(1, 3),
    st.sampled_from([0.5, 1.0, 2.0]),
)
shapes = st.tuples(
    st.integers(0, 1),
    st.sampled_from([0, 0, 1, 1, 2, 3]),
    st.sampled_from([256, 511, 512, 1024, 2048]),
    st.sampled_from([None, None, 4, 2048]),
).filter(lambda shape: shape[0] or shape[1])
guests = st.lists(st.lists(shapes, min_size=1, max_size=2), min_size=1, max_size=4)


@given(hosts, guests)
def test_a_claim_is_refused_exactly_if_it_breaks_a_rule(host, guests):
    *others, last = [allocation_of(number, *cells) for number, cells in enumerate(guests)]
    before = attrs.evolve(host, allocations=others)
    valid = not broken_rules(host, others, last)
    assert accepts(claim, before, last, conf=CONF) == valid
    assert accepts(claim, before, last) or not valid


@given(hosts, guests)
def test_the_audit_and_an_update_accept_what_came_in_a_valid_order_and_nothing_invalid_in_all(host, guests):
    held = []
    for number, cells in enumerate(guests):
        new = allocation_of(number, *cells)
        everyone = [*held, new]
        clean = audit(Fleet(hosts=[attrs.evolve(host, allocations=everyone)])).clean
        whole_pages = all(size != 2048 or mb % 2 == 0 for _, _, mb, size in cells)
        if whole_pages:
            assert update_objects(host, everyone) != clean
        if not broken_rules(host, held, new):
            assert clean
            held.append(new)
        elif broken_rules(host, [], new):
            assert not clean


def test_the_unpinned_cell_of_a_mixed_guest_needs_free_small_pages():
    host, mixed = host_of(ratio=4.0), allocation_of(0, (1, 0, 512, None), (0, 1, 2048, None))
    assert [fault.rule for fault in broken_rules(host, [], mixed)] == ["M3"]
    with pytest.raises(InvalidFleet, match="cell 1"):
        claim(host, mixed)
    pair = [allocation_of(number, (1, 0, 256, None), (0, 1, 768, None)) for number in (0, 1)]
    (finding,) = audit(Fleet(hosts=[attrs.evolve(host, allocations=pair)])).findings
    assert finding.problem == "cell 1 is overfull, with 1536 MB in use of 1024 in 4 KB pages"
