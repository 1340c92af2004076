import json
import traceback
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

from numasched.conf import list_opts, load_config
from numasched.conf._files import MAX_FILE_BYTES
from numasched.errors import InvalidConfig, NumaschedWarning
from tests.shared import SHARED, needs_shared

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = """\
[DEFAULT]
# Café
cpu_allocation_ratio = 2.5
[filter_scheduler]
enabled_filters = ComputeFilter,
    NUMATopologyFilter
"""


def alias(name):
    return json.dumps({"name": name, "vendor_id": "10de", "product_id": "20b5"})


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "cp1252"]
)
def test_a_file_reads_the_same_however_it_was_saved(write, encoding, newline):
    conf = load_config(write(CLEAN.replace("\n", newline).encode(encoding)))
    assert conf.DEFAULT.cpu_allocation_ratio == 2.5
    assert conf.filter_scheduler.enabled_filters == ("ComputeFilter", "NUMATopologyFilter")


@pytest.mark.parametrize("line", ["default_availability_zone = Zürich", "reserved_host_cpus\xa0= 2"])
def test_an_option_in_a_legacy_code_page_is_refused_and_not_misread(write, line):
    path = write(f"[DEFAULT]\n{line}\n".encode("cp1252"))
    with pytest.raises(InvalidConfig, match="line 2: is not valid UTF-8; save the file"):
        load_config(path)


def test_no_break_spaces_from_a_web_page_are_spaces(write):
    text = f"{CLEAN}[pci]\nalias = {alias('gpu')}"
    conf = load_config(write(text.replace(" ", "\xa0")))
    assert conf.pci.alias == (alias("gpu"),)
    assert conf.filter_scheduler.enabled_filters == ("ComputeFilter", "NUMATopologyFilter")


def test_options_before_any_group_belong_to_default(write):
    assert load_config(write("reserved_host_cpus = 2\n[pci]\n")).DEFAULT.reserved_host_cpus == 2


def test_group_names_ignore_case(write):
    assert load_config(write("[Scheduler]\nmax_attempts: 7")).scheduler.max_attempts == 7


def test_a_later_file_wins_and_repeated_options_add_up(write):
    first = write(f"[scheduler]\nmax_attempts = 4\n[pci]\nalias = {alias('a')}", "first.conf")
    second = write(f"[scheduler]\nmax_attempts = 5\n[pci]\nalias = {alias('b')}", "second.conf")
    conf = load_config([first, str(second)])
    assert conf.scheduler.max_attempts == 5
    assert conf.pci.alias == (alias("a"), alias("b"))
    assert conf.files == (str(first), str(second))


def test_a_directory_means_its_conf_files_in_order(write):
    last = write("[scheduler]\nmax_attempts = 9", "d/20.conf")
    write("[scheduler]\nmax_attempts = 8", "d/10.conf")
    write("not a configuration", "d/30.conf.bak")
    assert load_config(last.parent).scheduler.max_attempts == 9


@pytest.mark.parametrize(
    "line", ["[pci]\ndevice_spec", "[pci]\npassthrough_whitelist", "[DEFAULT]\npci_passthrough_whitelist"]
)
def test_former_names_are_read(write, line):
    assert load_config(write(line + ' = {"address": "*"}')).pci.device_spec == ('{"address": "*"}',)


def test_the_environment_is_ignored(write, monkeypatch):
    monkeypatch.setenv("OS_SCHEDULER__MAX_ATTEMPTS", "9")
    assert load_config(write("")).scheduler.max_attempts == 3


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("$my_ip", "10.0.0.1"),
        ("${neutron.region}-a", "one-a"),
        ("$default_availability_zone", "nova"),
        ("pa$$word", "pa$word"),
        (r"pa\$my_ip", "pa$my_ip"),
        ("sqlite:///$state_path/nova.db", "sqlite:///$state_path/nova.db"),
        ("^0000:81:.*$", "^0000:81:.*$"),
    ],
)
def test_references_are_replaced_where_known(write, written, meant):
    text = f"my_ip = 10.0.0.1\n[neutron]\nregion = one\n[database]\nconnection = {written}"
    assert load_config(write(text)).database.connection == meant


def test_circular_references_are_refused(write):
    with pytest.raises(InvalidConfig, match=r"host.*circular"):
        load_config(write("host = $other\nother = $host"))


def test_references_that_multiply_are_refused(write):
    lines = [f"a{n} = " + f"${{a{n + 1}}}" * 10 for n in range(15)]
    with pytest.raises(InvalidConfig, match="longer than the limit"):
        load_config(write("\n".join(["host = $a0", *lines, "a15 = x"])))


def test_a_bad_value_names_file_option_and_value(write):
    path = write("[filter_scheduler]\nhost_subset_size = many")
    with pytest.raises(InvalidConfig) as caught:
        load_config([path, write("", "other.conf")])
    error = caught.value
    assert (error.file, error.key, error.value) == (str(path), "[filter_scheduler] host_subset_size", "many")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[neutron]\nhunter2\n", "line 2"),
        ("[neutron]\n  password = hunter2\n", "line 2.*indent"),
        ("[neutron password = hunter2\n", r"line 1.*\[name\]"),
        ("[scheduler]\nmax_attempts = 3\n  password = hunter2\n", "max_attempts.*indent"),
        ("password = hunter2\n[scheduler]\nmax_attempts = $password", "max_attempts.*whole number"),
        ("[database]\nconnection = mysql://a:hunter2$connection@db", "connection.*circular"),
        ("[scheduler]\nmax_attempts = 3 # tries", "a comment needs a line"),
        ('{"database": {"connection": "hunter2"}}', "format of nova.conf"),
        ("database:\n  connection: hunter2\n", "format of nova.conf"),
        (b"\x7fELF\0\0\0", "not a text file"),
    ],
)
def test_a_broken_file_is_refused_by_cause_and_keeps_its_secrets(write, text, cause):
    path = write(text)
    with pytest.raises(InvalidConfig, match=cause) as caught:
        load_config(path)
    assert caught.value.file == str(path)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InvalidConfig, match=r"absent\.conf: cannot be read"):
        load_config(tmp_path / "absent.conf")


def test_the_size_limit_is_exact(write):
    assert load_config(write("#" * MAX_FILE_BYTES)).scheduler.max_attempts == 3
    with pytest.raises(InvalidConfig, match="4 MiB"):
        load_config(write("#" * (MAX_FILE_BYTES + 1)))


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("[filter_scheduler]\nenabled_filter = A", "did you mean enabled_filters"),
        ("[numasched]\nsearch-limit = 5", "did you mean search_limit"),
        ("[scheduler]\nenabled_filters = A", r"belongs under \[filter_scheduler\]"),
        ("[default]\ncpu_allocation_ratio = 2", r"belongs under \[DEFAULT\]"),
        ("[DEFAULT]\ndebug = true\n  cpu_allocation_ratio = 2", "indented, so it continues debug"),
    ],
)
def test_a_slip_is_told(write, text, hint):
    with pytest.warns(NumaschedWarning, match=hint):
        load_config(write(text))


def test_the_rest_of_a_nova_conf_is_passed_over(write):
    text = "debug = $$\n[libvirt]\nhost = 1\n[scheduler]\nworkers = 4\n[filter_scheduler]\nsite_rule = x"
    conf = load_config(write(text))
    conf.warn_unread()
    assert conf.DEFAULT.host is None


@needs_shared
def test_operators_files_load_without_a_warning():
    confs = {path.stem: load_config(path) for path in (SHARED / "hosts" / "conf").glob("*.conf")}
    assert confs["nfv-compute"].compute.cpu_dedicated_set == "8-23,32-47"
    assert confs["nfv-compute"].neutron.physnets == ("dpdk1", "dpdk2")
    assert confs["cambridge-scheduler"].scheduler.limit_tenants_to_placement_aggregate is True
    assert confs["charm-compute"].DEFAULT.host == "removed"
    assert confs["gpu-alias"].filter_scheduler.pci_in_placement is True


OPTIONS = [f"[{group}]\n{opt.dest} = " for group, opts in list_opts() for opt in opts]
VALUES = st.text('{}[]":,=$\\ \n\t-^019anex.', max_size=20) | st.text(max_size=8)


@given(
    st.lists(st.tuples(st.sampled_from(OPTIONS), VALUES).map("".join) | VALUES, max_size=4),
    st.binary(max_size=2),
)
def test_any_file_loads_or_is_refused_by_name(tmp_path_factory, lines, tail):
    path = tmp_path_factory.getbasetemp() / "fuzz.conf"
    path.write_bytes("\n".join(lines).encode() + tail)
    with warnings.catch_warnings(action="ignore", category=NumaschedWarning):
        try:
            assert load_config(path).files == (str(path),)
        except InvalidConfig as error:
            assert error.file == str(path)


def test_an_option_that_nova_has_renamed_is_warned_of(tmp_path):
    path = tmp_path / "nova.conf"
    path.write_text("[DEFAULT]\nscheduler_default_filters = ComputeFilter\n")
    with pytest.warns(NumaschedWarning, match=r"scheduler_default_filters is not read; .* enabled_filters"):
        load_config(path)
