import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from numasched import dump
from numasched.formats import fleet_html, host_picture, host_text
from numasched.testing import make_fleet, make_host, strategies
from tests.cli.samples import FLEET, UNRULY, UNRULY_AS_SHOWN, pinned, saved
from tests.command import run

COLOR = re.compile(r"\x1b\[[0-9;]*m")


def marks(text):
    """Each CPU's mark."""
    found = re.findall(r"(?<= )(\d+)([.~!-]|[A-Za-z]+)(?= )", text)
    assert len(dict(found)) == len(found), "a CPU is drawn twice"
    return {int(cpu): mark for cpu, mark in found}


def test_a_host_shows_who_is_pinned_where_and_its_pages_and_devices():
    status, out, err = run("show", "nfv-1", "--fleet", FLEET, "--width", 80)
    assert (status, err) == (0, "")
    assert [cpu for cpu, mark in marks(out).items() if mark == "A"] == [9, 10, 25, 26]
    assert [cpu for cpu, mark in marks(out).items() if mark == "~"] == [0, 16, 8, 24]
    assert re.search(r"^A +router-1 +nfv.small +4 +8192 +1 +9-10, 25-26$", out, re.MULTILINE)
    for fact in (
        "1 GB pages [##........] 8192 of 49152 MB",
        "0000:81:00.0 PF 8086:1572 physnet1: blocked",
        "0000:81:02.0 VF 8086:154c physnet1: A",
        "0000:81:02.1 +2 more VF 8086:154c physnet1: free",
    ):
        assert fact in out
    assert "\x1b" not in out


def test_json_is_the_librarys_picture():
    picture = run("show", "nfv-2", "--fleet", FLEET, "--format", "json").json
    assert picture["resources"]["PCPU"] == {"used": 2, "total": 20}
    assert picture["cells"][1]["cores"][1]["threads"] == [
        {"cpu": 7, "use": "pinned", "instances": ["db-1"], "vcpu": 0},
        {"cpu": 19, "use": "pinned", "instances": ["db-1"], "vcpu": 1},
    ]
    assert picture["cells"][1]["pages"][1] == {"size_kb": 2048, "used_mb": 4096, "total_mb": 8192}


def test_each_use_of_a_cpu_has_its_own_mark():
    guests = [pinned("one", [2, 3], reserved_cpus=[4]), pinned("two", [3])]
    host = make_host(sockets=1, threads=1, cpu_shared_set="1", cpu_dedicated_set="2-7", allocations=guests)
    text = host_text(host)
    assert "".join(marks(text).values()) == "-~A!a..."
    assert "violation: host host: CPUs 3 are given out twice (one, two)" in text


def test_a_legacy_host_says_so_and_keeps_what_is_outside_its_pin_set():
    text = host_text(make_host(sockets=1, cores=4, threads=1, vcpu_pin_set="1-3", enabled=False))
    assert text.startswith("host (disabled; legacy")
    assert "".join(marks(text).values()) == "-..."


def test_a_host_that_is_disabled_by_its_trait_is_drawn_as_disabled():
    host = make_host(traits=["COMPUTE_STATUS_DISABLED"])
    assert host_text(host).startswith("host (disabled)")
    assert "1 host (1 disabled or down)" in fleet_html(make_fleet(host))


def test_a_bar_parts_the_l3_caches():
    assert "0~ 1. | 2. 3." in host_text(make_host(sockets=1, cores=4, threads=1, l3_groups=2))


def test_a_reconfigurable_device_shows_its_shares():
    device = {"address": "0000:5e:00.0", "functions": {"zip": 4, "aes": 2}, "configured": ["zip"]}
    guest = {"instance": "vm", "devices": [{"address": "0000:5e:00.0", "function": "zip"}]}
    text = host_text(make_host(devices=[device], allocations=[guest]))
    assert re.search("on no known cell.*00.0: A.*zip: 1 of 4 shares.*not programmed: aes", text, re.DOTALL)


def test_a_host_without_cells_shows_its_totals():
    assert host_text(make_host(vcpus=4, memory_mb=1024)).splitlines() == [
        "host (enabled)",
        "VCPU      [..........] 0 of 16",
        "MEMORY_MB [..........] 0 of 512",
    ]


@pytest.mark.parametrize("width", [40, 80, 200])
def test_256_cpus_in_16_cells_with_more_guests_than_letters_fit_the_width(width):
    guests = [pinned(f"vm-{cpu}", [cpu], cpu // 8) for cpu in range(128) if cpu % 8 > 1]
    host = make_host(sockets=2, cells_per_socket=8, memory_mb=1 << 20, allocations=guests)
    text = host_text(host, width=width, ascii_only=True)
    assert text.isascii() and max(map(len, text.splitlines())) <= width
    assert sorted(marks(text)) == list(range(256))
    assert (marks(text)[2], marks(text)[127]) == ("A", "CR")


@settings(max_examples=25)
@given(strategies.hosts(), st.integers(40, 120))
def test_any_host_shows_each_cpu_once_and_the_same_in_color(host, width):
    text = host_text(host, width=width)
    assert sorted(marks(text)) == sorted(cpu for cell in host.cells for cpu in cell.cpus)
    assert max(map(cell_len, text.splitlines())) <= width
    assert COLOR.sub("", host_text(host, width=width, color=True)).split() == text.split()
    assert dump(host_picture(host))["name"] == host.name


def test_names_are_neither_markup_nor_escapes():
    device = {"address": UNRULY, "tags": {"physical_network": UNRULY}, "functions": {UNRULY: 1}}
    host = make_host(UNRULY, devices=[device], allocations=[pinned(UNRULY, [4]) | {"flavor": UNRULY}])
    text = host_text(host, width=400)
    assert text.count(UNRULY_AS_SHOWN) == 6
    assert all(line.isprintable() for line in COLOR.sub("", host_text(host, color=True)).split("\n"))
    assert host_text(host, ascii_only=True).isascii()


@pytest.mark.parametrize(("language", "corner"), [("C", "+- cell 0"), ("C.UTF-8", "┌─ cell 0")])
def test_frames_follow_the_locale(monkeypatch, language, corner):
    monkeypatch.delenv("LC_ALL", raising=False)
    monkeypatch.setenv("LANG", language)
    assert corner in run("show", "nfv-1", "--fleet", FLEET).out


def test_color_is_for_terminals_unless_it_is_asked_for():
    assert COLOR.search(run("show", "nfv-1", "--fleet", FLEET, "--color", "always").out)


@pytest.mark.filterwarnings("ignore::numasched.errors.NumaschedWarning")
def test_the_configuration_gives_the_ratio_that_a_host_does_not_state(tmp_path):
    fleet = saved(
        tmp_path, make_fleet(make_host(allocations=[{"instance": "vm", "resources": {"VCPU": 40}}]))
    )
    (tmp_path / "nova.conf").write_text("[DEFAULT]\ncpu_allocation_ratio = 16")
    status, out, err = run("show", "--fleet", fleet, "--config-file", tmp_path / "nova.conf")
    assert (status, err) == (0, "") and "40 of 128" in out
    status, out, err = run("show", "--fleet", fleet)
    assert status == 0 and "overfull" in err and "violation: host host: overfull" in out


@pytest.mark.parametrize(
    ("arguments", "message"), [([], "name the host to show: nfv-1, nfv-2"), (["nfv1"], "did you mean nfv-1?")]
)
def test_a_fleet_of_several_needs_a_known_name(arguments, message):
    status, out, err = run("show", *arguments, "--fleet", FLEET)
    assert (status, out) == (2, "") and message in err
