"""Whatever the input, the result is a fleet that loads again or a NumaschedError."""

import contextlib
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from numasched.errors import NumaschedError
from numasched.formats import dump, import_hosts, load_fleet
from numasched.formats._importers.device_spec import parse_device_specs
from tests.importers.helpers import EXAMPLES, Link, as_archive, as_directory, example, sysfs, written

pytestmark = pytest.mark.filterwarnings("ignore::numasched.errors.NumaschedWarning")

DATA = "nova_object.data"
CELL = {"id": 0, "cpuset": [0], "pcpuset": [1], "siblings": [[0, 1]], "memory": 64, "socket": 0}
CELL["mempages"] = [{DATA: {"size_kb": size, "total": 2, "reserved": 1}} for size in (4, 2048)]
POOL = {"count": 2, "numa_node": 0, "vendor_id": "10de", "tags": {"dev_type": "type-VF", "address": "a"}}
SAMPLES = {path.name: example(path.name) for path in sorted(EXAMPLES.iterdir())} | {
    "parsable": "# CPU,Core,Socket,Node,,L1d,L3\n0,0,0,0,,0,0\n1,0,0,0,,0,0\n2,1,1,1,,1,1\n",
    "summary": "CPU(s): 4\nThread(s) per core: 2\nCore(s) per socket: 2\n"
    "Socket(s): 1\nNUMA node0 CPU(s): 0-3\n",
    "table.json": '{"cpus": [{"cpu": 0, "node": 0, "core": 0, "l2:l3": "0:0", "online": true}]}',
    "summary.json": '{"lscpu": [{"field": "CPU(s):", "data": "2", '
    '"children": [{"field": "a", "data": null}]}]}',
    "numa_topology": json.dumps({"nova_object.name": "NUMATopology", DATA: {"cells": [{DATA: CELL}]}}),
    "pci_stats": json.dumps({"nova_object.name": "PciDevicePoolList", DATA: {"objects": [{DATA: POOL}]}}),
    "hwloc 1": """<topology><object type="Machine" cpuset="0x1"><distances latency_base="10">
        <latency value="1.0"/></distances><object type="NUMANode" os_index="0" cpuset="0x1"
        local_memory="9999999">
        <page_type size="4096" count="1"/><object type="PU" os_index="0"/></object></object></topology>""",
}
ODD = [
    "",
    "0",
    "1",
    "2",
    "-1",
    "-",
    "65536",
    "9" * 20,
    "9" * 5000,
    "0x",
    "nan",
    "1e999",
    "²",
    "0-9",
    "null",
    "[]",
    "{}",
]
words = st.sampled_from(ODD) | st.text(max_size=4)
json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | words
    | st.sampled_from(["*", "0a:00.*", "(", "a{99999999999}"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["address", "bus", "vendor_id", "devname", "traits", "managed"]), inner
        )
    ),
    max_leaves=6,
)


@st.composite
def damaged(draw, text):
    """The text with a few of its values replaced, or its lines dropped or doubled."""
    for _ in range(draw(st.integers(1, 3))):
        pattern = draw(st.sampled_from([r"\b\d\w*", r"\b\d\w*", r"\w+", r"\[[^][]*\]", r".*\n"]))
        if found := list(re.finditer(pattern, text)):
            part = found[draw(st.integers(0, len(found) - 1))]
            text = text[: part.start()] + draw(words | st.just(part[0] * 2)) + text[part.end() :]
    return text


def survive(*paths):
    try:
        fleet = import_hosts(paths, memory_mb=4096, threads_per_core=1, device_specs=[{}])
    except NumaschedError as error:
        assert str(error).isprintable()
    else:
        assert load_fleet(dump(fleet)) == fleet


@pytest.mark.parametrize("name", SAMPLES)
@given(data=st.data())
def test_a_damaged_description(tmp_path_factory, name, data):
    file = written(tmp_path_factory.getbasetemp(), "fuzzed", data.draw(damaged(SAMPLES[name])))
    survive(file)
    survive(file, EXAMPLES / "compute-1.xml")


@given(
    st.dictionaries(
        st.sampled_from(sorted(sysfs())), words | words.map(Link) | st.none(), min_size=1, max_size=3
    ),
    st.booleans(),
)
def test_a_damaged_sysfs(tmp_path_factory, changes, packed):
    tree = {name: content for name, content in (sysfs() | changes).items() if content is not None}
    folder = tmp_path_factory.mktemp("sysfs")
    with contextlib.suppress(OSError, ValueError):  # a link that the file system cannot hold
        as_directory(folder, {} if packed else tree)
    survive(written(folder, "a.tar", as_archive(tree)) if packed else folder)


@given(st.sampled_from(["", "gz", "bz2", "xz"]), st.integers(0, 1500), st.binary(min_size=1, max_size=4))
def test_a_damaged_archive(tmp_path_factory, compression, position, noise):
    packed = as_archive(sysfs(), compression)
    damaged = packed[:position] + noise + packed[position + len(noise) :]
    survive(written(tmp_path_factory.getbasetemp(), "fuzzed", damaged))


@given(st.binary() | st.text())
def test_anything_at_all(tmp_path_factory, content):
    survive(written(tmp_path_factory.getbasetemp(), "fuzzed", content))


@given(json_values.map(json.dumps) | json_values.map(lambda value: [value]))
def test_any_device_spec(source):
    try:
        specs = parse_device_specs(source)
    except NumaschedError as error:
        assert error.key == "device_spec"
    else:
        assert all(len(spec.address) == 4 for spec in specs)
