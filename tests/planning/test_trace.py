import contextlib
import gzip
import warnings

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from numasched import (
    InvalidFleet,
    InvalidInput,
    NumaschedError,
    NumaschedWarning,
    Scheduler,
    dump,
    load_fleet,
)
from numasched.model import Flavor, Request
from numasched.planning import Arrival, load_nodes, load_trace, uniform_fleet
from numasched.planning._simulate import csv_table as _trace_table
from tests.shared import SHARED, needs_shared

HEADER = "arrival,departure,vcpus,memory_mb\n"
CLEAN = HEADER + "0,60.5,2,4096\n30,,1,1024\n"
PINNED = {"hw:cpu_policy": "dedicated"}
EXPECTED = (
    Arrival(0, 60.5, Flavor(2, 4096, extra_specs=PINNED)),
    Arrival(30, None, Flavor(1, 1024, extra_specs=PINNED)),
)


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "trace.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        gzip.compress(CLEAN.encode(), mtime=0),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("60.5", "60,5").replace("4096", "4.096"),
        "Guests in May\n\n" + CLEAN.replace("\n", ",,\n") + ",,,\n",
        ' Memory MB , VCPUs,Arrival,lifetime,note\n"1,024",1,30,NULL,x\n4096.0,02,0,60.5,"a, b"\n',
        "name," + HEADER + "#1,0,60.5,2,4096\nname,30,,1,1024",
        HEADER + "0,60.5,2,4096\n# later\n" + HEADER + "30,,1,1024",
    ],
    ids=["clean", "gzip", "utf-16", "tabs", "german", "title", "typed", "names", "joined"],
)
def test_a_trace_reads_the_same_however_it_was_saved(saved, content):
    assert load_trace(saved(content)) == EXPECTED


def test_times_may_be_dates(saved):
    (arrival,) = load_trace(saved(HEADER + "2026-01-31T12:00:00Z,2026-01-31 14:00:00+01:00,1,1024\n"))
    assert arrival.departure - arrival.time == 3600


def test_columns_with_a_colon_are_extra_specs_that_win_over_the_defaults(saved):
    path = saved(
        "arrival,vcpus,memory_mb,root_gb,gpus,gpu_models,hw:cpu_policy,hw:numa_nodes\n"
        "0,4,8192,20,2,T4 | A10,shared,1\n1,4,8192,,,,,\n"
    )
    own, plain = load_trace(path, split_above_mb=4096)
    assert own.flavor == Flavor(
        4, 8192, root_gb=20, extra_specs={"hw:cpu_policy": "shared", "hw:numa_nodes": 1}
    )
    assert (own.gpus, own.gpu_models) == (2, {"T4", "A10"})
    assert plain.flavor.extra_specs == {**PINNED, "hw:numa_nodes": "2"}
    assert load_trace(path, pinned=False)[1].flavor.extra_specs == {}


def test_a_guest_of_odd_size_is_split_as_evenly_as_it_can_be(saved):
    odd, single = load_trace(saved(HEADER + "0,,5,4097\n1,,1,4097\n"), split_above_mb=4096)
    cells = Scheduler(uniform_fleet(1)).schedule(Request(odd.flavor))[0].allocation.cells
    assert [(len(cell.pins), cell.memory_mb) for cell in cells] == [(2, 2048), (3, 2049)]
    assert single.flavor.extra_specs == PINNED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no header line"),
        (HEADER, "has no rows"),
        ("arrival,vcpus\n0,1\n", "has no column memory_mb"),
        ("arrival,vcpus,memory_mb,vcpus\n0,1,1,1\n", "'vcpus': is the name of two columns"),
        (HEADER + "0,1,2,4096\n0,1,two,4096\n", "line 3, vcpus = 'two': must be a number"),
        (HEADER + "0,1,0,4096\n", "vcpus = '0': must be at least 1"),
        (HEADER + "0,1,1.5,4096\n", "vcpus = '1.5': must be a whole number"),
        (HEADER + "0,1,99999999,4096\n", "above the limit"),
        (HEADER + "0,1,,4096\n", "line 2, vcpus: is empty"),
        (HEADER + "-1,1,1,4096\n", "must not be negative"),
        (HEADER + "5,1,1,4096\n", "departure = '1': is before the guest arrives"),
        ("name," + HEADER + "a,0,1,1,1\nTotal,0,1,1,1\n", "line 3 = 'Total': looks like a row of sums"),
        (HEADER + "0,1,1\n", "line 2: has 3 values"),
        (HEADER + "0,1,1,4,096\n", "line 2: has 5 values"),
        (HEADER + '"1,500",,1,4096\n', "is ambiguous"),
        (HEADER + "01/02/2026,,1,4096\n", "must be seconds, or a time such as"),
        (HEADER + "0,2026-01-31,1,4096\n", "must be written as the arrival is"),
        (HEADER + "0,,1,1\n2026-01-31,,1,1\n", "must be written as the earlier arrivals are"),
        (HEADER + '0,1,1,"4096\n', "is not valid CSV"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged gzip"),
        ("sn,cpu_milli,memory_mib,gpu,model\na,1000,1,0,\n", "lists hosts, not guests"),
    ],
)
def test_a_fault_is_named_with_its_file_and_line(saved, content, message):
    with pytest.raises(InvalidInput, match=message) as caught:
        load_trace(saved(content))
    assert caught.value.file.endswith("trace.csv")


def test_a_misspelt_column_is_pointed_out(saved):
    with pytest.warns(NumaschedWarning, match="depature is ignored; did you mean departure"):
        load_trace(saved(CLEAN.replace("departure", "depature")))


def test_input_past_a_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr(_trace_table, "MAX_TABLE_BYTES", 1024)
    with pytest.raises(InvalidInput, match="unpacks to more than the limit of 1 KiB"):
        load_trace(saved(gzip.compress(CLEAN.encode() * 100, mtime=0)))
    monkeypatch.setattr(_trace_table, "MAX_ROWS", 1)
    with pytest.raises(InvalidInput, match="limit of 1 rows"):
        load_trace(saved(CLEAN))


HEADERS = [
    "arrival,departure,vcpus,memory_mb,gpu_models",
    "arrival,lifetime,vcpus,memory_mb,hw:numa_nodes",
    "vmid,cpu,mem,at,lt",
    "cpu_milli,memory_mib,num_gpu,creation_time,deletion_time",
    "sn,cpu_milli,memory_mib,gpu,model",
]
ODD = [
    "",
    "1e308",
    "1e999",
    "nan",
    "-0",
    "1,5",
    '"',
    "²",
    "٣",
    "9" * 5000,
    "0001-01-01T00:00+23:00",
    "2026-13-01",
]
VALUES = st.one_of(st.integers(1, 4000).map(str), st.just("2000"), st.sampled_from(ODD), st.text(max_size=4))


@settings(suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from(HEADERS),
    st.lists(st.lists(VALUES, min_size=5, max_size=5).map(",".join), max_size=2),
    st.just(b"") | st.binary(max_size=6),
    st.booleans(),
)
def test_only_our_own_errors_escape(saved, header, rows, tail, packed):
    data = "\n".join([header, *rows]).encode()
    path = saved((gzip.compress(data, mtime=0) if packed else data) + tail)
    for load in (load_trace, load_nodes):
        with contextlib.suppress(NumaschedError), warnings.catch_warnings(action="ignore"):
            assert load(path)


@pytest.mark.parametrize("gigabytes", ["0", "1e300", "1e308"])
def test_huaweis_memory_must_be_a_size_that_a_guest_can_have(tmp_path, gigabytes):
    (tmp_path / "trace.csv").write_text(f"cpu,mem,at,lt\n1,{gigabytes},0,1\n")
    with pytest.raises(InvalidInput, match=r"line 2, mem = .*: must be above 0, and at most"):
        load_trace(tmp_path / "trace.csv")


@needs_shared
def test_huaweis_trace_splits_guests_above_10_gb():
    trace = load_trace(SHARED / "traces" / "huawei-east-1-part1.csv.gz")
    assert len(trace) == 58_000
    assert trace[0] == Arrival(0, 194, Flavor(4, 16384, extra_specs={**PINNED, "hw:numa_nodes": "2"}))
    assert trace[3] == Arrival(55, 609, Flavor(1, 1024, extra_specs=PINNED))


@needs_shared
@pytest.mark.parametrize(("name", "with_models"), [("default", 0), ("gpuspec33", 1158)])
def test_alibabas_tasks_get_whole_cpus_and_gpus(name, with_models):
    with pytest.warns(NumaschedWarning, match="part of a CPU or a GPU"):
        trace = load_trace(SHARED / "traces" / f"openb-pods-{name}-part1.csv.gz")
    assert len(trace) == 4076
    assert trace[1] == Arrival(427061, 12902960, Flavor(6, 12288, extra_specs=PINNED), gpus=1)
    assert sum(bool(arrival.gpu_models) for arrival in trace) == with_models


@needs_shared
def test_alibabas_nodes_become_a_fleet():
    hosts = load_nodes(SHARED / "traces" / "openb-nodes.csv.gz").hosts
    assert (len(hosts), sum(len(host.devices) for host in hosts)) == (1523, 6212)


def test_hosts_are_shared_out_among_their_cells_and_are_valid(saved):
    path = saved("sn,cpu_milli,memory_mib,gpu,model\nn1,5000,1025,3,V100 M16\n")
    (host,) = load_nodes(path).hosts
    assert [(len(cell.cpus), cell.memory_mb) for cell in host.cells] == [(2, 512), (3, 513)]
    assert [(d.cell, *d.traits) for d in host.devices] == [
        (cell, "CUSTOM_GPU_V100_M16") for cell in (0, 0, 1)
    ]
    for fleet in (load_nodes(path), uniform_fleet(2, cells=3, cpus=7, gpus=2, pinned=False)):
        assert load_fleet(dump(fleet)) == fleet


def test_bad_hosts_are_refused(saved):
    with pytest.raises(InvalidFleet, match="sn = 'a': is the name of two hosts"):
        load_nodes(saved("sn,cpu_milli,memory_mib\na,1000,1\na,1000,1\n"))
    with pytest.raises(InvalidFleet, match="cpus = 1: must be at least 2"):
        uniform_fleet(cpus=1)
