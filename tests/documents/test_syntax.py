"""JSON and YAML as people write them."""

import json
import re
import subprocess
import sys
from datetime import UTC, datetime

import pytest
import yaml

from numasched.formats import dump, load_fleet, load_request
from numasched.formats._documents.dump import to_yaml
from numasched.model import CpuSet
from tests.documents.samples import EVERY_KEY, fleet, fleet_refusal, request_refusal


@pytest.fixture
def host_in(saved):
    return lambda keys: load_fleet(saved(f"hosts:\n- name: a\n  {keys}\n")).hosts[0]


@pytest.mark.parametrize("name", ["fleet.json", "fleet.yaml", "fleet"])
@pytest.mark.parametrize("write", [json.dumps, yaml.safe_dump, repr])
def test_the_content_decides_the_format_not_the_ending(saved, name, write):
    assert load_fleet(str(saved(write(fleet()), name))) == load_fleet(fleet())


def test_a_file_from_windows_is_the_same_fleet(saved):
    assert load_fleet(saved(EVERY_KEY.read_text().replace("\n", "\r\n").encode("utf-16"))) == load_fleet(
        EVERY_KEY
    )


def test_yaml_is_read_and_written_alike_without_its_c_library(monkeypatch, saved):
    expected = load_fleet(EVERY_KEY)
    monkeypatch.delattr(yaml, "CSafeLoader", raising=False)
    monkeypatch.delattr(yaml, "CSafeDumper", raising=False)
    assert load_fleet(EVERY_KEY) == expected
    assert load_fleet(saved(to_yaml(dump(expected)))) == expected


@pytest.mark.parametrize(
    "word",
    ["no", "on", "y", "0710", "1e3", "1.10", "1.5", "007", "101", "0x1f", "2026-01-31", "12:30", "1_0", "="],
)
def test_an_unquoted_name_is_the_text_that_was_typed(saved, word):
    assert load_fleet(saved(f"hosts:\n- name: {word}\n")).hosts[0].name == word


def test_unquoted_device_ids_are_what_their_author_meant(host_in):
    [device] = host_in("devices: [{address: 0000:41:00.1, vendor_id: 0x8086, product_id: 0710}]").devices
    assert (device.address, device.vendor_id, device.product_id) == ("0000:41:00.1", "8086", "0710")
    [device] = host_in("devices: [{address: 3B:00.1, vendor_id: 1e30, product_id: 1572}]").devices
    assert (device.address, device.vendor_id, device.product_id) == ("0000:3b:00.1", "1e30", "1572")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{name: a, devices: [{address: 0000:41:00.1}]}", "address = 2460.1: .*quotes"),
        ("{name: a, devices: [{address: x, product_id: 0710}]}", "product_id = 456: .*quotes"),
        ("{name: no}", "name = False: .*quotes"),
    ],
)
def test_what_another_parser_has_already_misread_is_refused(text, words):
    assert re.search(words, fleet_refusal({"hosts": [yaml.safe_load(text)]}))


@pytest.mark.parametrize("cpus", ["0,1,8,9", "0-1, 8-9", "'0-9,^2-7'", "[0, 1, 8, 9]", "[0-1, '8', 9]"])
def test_a_cpu_set_has_several_spellings(host_in, cpus):
    assert host_in(f"cpu_shared_set: {cpus}").cpu_shared_set == CpuSet([0, 1, 8, 9])


def test_one_number_is_one_cpu_and_no_text_is_none(host_in):
    assert host_in("cpu_shared_set: 4").cpu_shared_set == CpuSet([4])
    assert host_in("cpu_shared_set: ''").cpu_shared_set == CpuSet()
    assert host_in("cpu_shared_set:").cpu_shared_set is None


@pytest.mark.parametrize("spelling", ["1000", "'1000'", "1e3", "1_000", "1000.0", "+1000", "!!int 1000"])
def test_a_whole_number_has_several_spellings(host_in, spelling):
    disk_gb = host_in(f"disk_gb: {spelling}").disk_gb
    assert (disk_gb, type(disk_gb)) == (1000, int)


@pytest.mark.parametrize(
    "spelling", ["0100", "1.000", "1,000", "1:30", "1.5", "1TB", "true", ".inf", "-1", "[1]"]
)
def test_a_number_that_could_be_misread_is_refused(saved, spelling):
    assert "hosts[a].disk_gb = " in fleet_refusal(saved(f"hosts:\n- name: a\n  disk_gb: {spelling}\n"))


@pytest.mark.parametrize("spelling", ["false", "False", "no", "off", "'false'", "0"])
def test_false_has_several_spellings(host_in, spelling):
    assert host_in(f"enabled: {spelling}").enabled is False


def test_aggregate_metadata_is_text(saved):
    text = "aggregates: [{name: g, metadata: {a: true, b: False, c: yes, d: 1.50, e: 2, f: 'True', 7: 010}}]"
    expected = {"a": "true", "b": "false", "c": "yes", "d": "1.50", "e": "2", "f": "True", "7": "010"}
    assert load_fleet(saved(text)).aggregates[0].metadata == expected


def test_free_form_data_is_a_number_only_where_nothing_is_lost(host_in):
    metadata = host_in(
        "metadata: {a: 7, b: 1.5, c: 1.10, d: 07, e: 2026-01-31, f: true, g: !!str 7}"
    ).metadata
    assert repr(metadata) == repr(
        {"a": 7, "b": 1.5, "c": "1.10", "d": "07", "e": "2026-01-31", "f": True, "g": "7"}
    )


@pytest.mark.parametrize("time", ["2026-01-31T12:00:00Z", "2026-01-31 13:00:00+01:00", "2026-01-31 12:00:00"])
def test_a_time_is_kept_in_utc(host_in, time):
    [allocation] = host_in(f"allocations: [{{instance: vm, claimed_at: {time}}}]").allocations
    assert allocation.claimed_at == datetime(2026, 1, 31, 12, tzinfo=UTC)


def test_a_hosts_own_keys_win_over_merged_ones_and_earlier_merges_over_later(saved):
    text = """
    x-small: &small {disk_gb: 1, vcpus: 1, memory_mb: 1}
    x-large: &large {disk_gb: 2, vcpus: 2, up: false}
    hosts: [{vcpus: 3, <<: [*small, *large], name: a}]
    """
    [host] = load_fleet(saved(text)).hosts
    assert (host.vcpus, host.disk_gb, host.memory_mb, host.up) == (3, 1, 1, False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hosts:\n- name: a\n  up: true\n  up: false", "hosts[a].up: is given twice, again in line 4"),
        ('{"hosts": [{"name": "a", "up": true, "up": false}]}', "hosts[a].up: is given twice"),
        ('{"hosts": [], "hosts": []}', "hosts: is given twice"),
        ('{"version": 1, "version": 1}', "version: is given twice"),
        ("hosts: [{name: a, metadata: {x: {y: 1, y: 1}}}]", "hosts[a].metadata.x.y: is given twice"),
        ("hosts: [{name: a, resources: {X: 1, 'X': 2}}]", "hosts[a].resources.X: is given twice"),
        ("", "is empty"),
        ("# nothing\n", "is empty"),
        ("[1]", "must be a mapping"),
        ("hosts: []\n---\nhosts: []", "line 2: a second document"),
        ("hosts:\n\t- name: a", "indent with spaces"),
        ("```yaml\nhosts: []\n```", "Markdown fence"),
        ("version:\xa01\nhosts: []", "no-break"),
        ("hosts: [{name: a\xa0}]", "no-break"),
        ("hosts: [{name: \u201ca\u201d}]", "curly quotes"),
        ("hosts: [{name: a, cpu_shared_set: 0,1}]", "a comma ends a value"),
        ("hosts: [{name: a, up:false}]", "put a space after the colon"),
        ("hosts: []\n\x1b[0m", "line 2 has the control character U+001B"),
        ("hosts: !!python/object/apply:os.getcwd []", "the tag"),
        ("hosts: *none", "the alias *none"),
        ("hosts: &self [*self]", "the alias *self"),
        ("<<: 1", "merges only mappings"),
        ("[a]: 1", "a key must be text"),
        ('{"hosts": [{"name": "a"}', "not valid JSON: line 1, column 25"),
        ('// exported\n{"hosts": []}', "JSON has no comments"),
        ('{\n// exported\n"hosts": []}', "JSON has no comments"),
        ('{"hosts": [{"name": "a", "disk_gb": NaN}]}', "disk_gb = nan: must be a finite number"),
        ("<capabilities/>", "is XML"),
    ],
)
def test_a_syntax_error_is_refused_with_the_file_and_the_cause(saved, text, message):
    path = saved(text)
    refusal = fleet_refusal(path)
    assert refusal.startswith(f"{path}: ") and message in refusal


@pytest.mark.parametrize(
    "text",
    ['{"hosts": [{"name": "a"},],}', "---\nhosts: [{name: a}]\n---\n", "%YAML 1.2\n---\nhosts: [{name: a}]"],
)
def test_a_harmless_slip_is_read(saved, text):
    assert load_fleet(saved(text)).hosts[0].name == "a"


def test_a_request_file_gets_the_same_care(saved):
    text = "flavor: {vcpus: 1, memory_mb: 1e3, extra_specs: {a: true, b: 010}}\ninstance: 0123\n"
    request = load_request(saved(text))
    assert (request.instance, request.flavor.extra_specs) == ("0123", {"a": "true", "b": "010"})
    assert "instance: is given twice" in request_refusal(saved(text + "instance: b"))


def test_reading_json_imports_neither_yaml_nor_the_importers(saved):
    code = (
        "import sys, numasched.formats as formats; formats.load_fleet(sys.argv[1]);"
        "print([name for name in sys.modules if name.startswith(('numasched.formats.', 'yaml'))])"
    )
    command = [sys.executable, "-c", code, saved(json.dumps(fleet()))]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "._documents" in modules and not re.search(r"yaml|_importers|_libvirt|_rendering", modules)
