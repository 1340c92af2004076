"""What an operator does to a store."""

import json
import warnings

import attrs
import pytest

from numasched.errors import InvalidFleet, NumaschedWarning
from numasched.formats import dump, load_fleet
from numasched.formats._documents.fleet import read_host
from numasched.model import Aggregate, Allocation, DeviceProfile, Fleet, Host
from numasched.stores import open_store
from numasched.stores._backend import Write
from numasched.stores._edits import edit_host
from numasched.stores._store import backend_of
from tests.stores.support import FPGA, NIC, Mirror, cell, change, claim, floating, fpga, guests, host, pinned

pytestmark = pytest.mark.filterwarnings("error::numasched.errors.NumaschedWarning")

EVERYTHING = {
    "aggregates": [{"name": "z", "hosts": ["y", "x"], "metadata": {"pinned": "true"}}, {"name": "empty"}],
    "device_profiles": [{"name": "crypto", "groups": [{"resources:FPGA": "1"}]}],
    "hosts": [
        host(
            "y",
            cells=[cell(0, l3_groups=["0-1", "2-3"], distances={0: 10, 1: 21}), cell(1)],
            devices=[{"address": NIC, "pcie_switch": "s", "iommu_group": 17}, fpga(configured=["B"])],
            link_groups=[[NIC, FPGA]],
            metadata={"rack": {"row": 1, "hot": True}},
            allocations=[
                pinned("vm-2", 1, page_size_kb=2048, role="source", claimed_at="2026-01-31T12:00:00.5Z"),
                floating("vm-1", request={"flavor": {"vcpus": 1, "memory_mb": 64}}),
            ],
        ),
        host("x", allocations=[pinned("vm-2", 5, role="destination")]),
    ],
}


@pytest.mark.parametrize("form", ["mapping", "fleet", "path"])
def test_an_export_is_what_was_imported_in_its_order(store_url, tmp_path, form):
    path = tmp_path / "fleet.json"
    path.write_text(json.dumps(EVERYTHING))
    with open_store(store_url) as store:
        store.import_fleet({"mapping": EVERYTHING, "fleet": load_fleet(EVERYTHING), "path": path}[form])
        assert store.export_fleet() == load_fleet(EVERYTHING)


def test_an_import_heeds_what_happens_while_it_is_being_worked_out(store, backend, monkeypatch):
    def meddle_first(action):
        monkeypatch.undo()
        claim(backend, "a", pinned("late", 3))
        store.remove_host("b")
        return backend.exclusively(action)

    monkeypatch.setattr(backend, "exclusively", meddle_first)
    store.import_fleet(
        {"aggregates": [{"name": "x", "hosts": ["b"]}], "hosts": [host("a", up=False), host("b")]}
    )
    assert Mirror(backend).guests() == {"a": ["late"], "b": []}
    assert not store.host("a").up


@pytest.mark.parametrize("released", [False, True], ids=["claimed", "claimed and released"])
def test_an_import_leaves_out_an_instance_that_the_store_meets_meanwhile(
    store, backend, monkeypatch, released
):
    def meddle_first(action):
        monkeypatch.undo()
        claim(backend, "b", floating("vm"))
        if released:
            claim(backend, "b", drop=["vm"])
        return backend.exclusively(action)

    monkeypatch.setattr(backend, "exclusively", meddle_first)
    with pytest.warns(UserWarning, match="left out: vm"):
        store.import_fleet({"hosts": [host("a", allocations=[floating("vm"), floating("other")])]})
    assert Mirror(backend).guests() == {"a": ["other"], "b": [] if released else ["vm"]}


def test_importing_the_same_again_writes_nothing(store, backend):
    store.import_fleet(EVERYTHING)
    mirror = Mirror(backend)
    store.import_fleet(EVERYTHING)
    assert mirror.catch_up()[1:5] == ({}, {}, None, None)


def test_an_import_updates_and_adds_but_drops_nothing(store, backend):
    claim(backend, "a", pinned("vm", 1))
    store.import_fleet({"hosts": [host("a", traits=["CUSTOM_NEW"]), host("c")]})
    assert Mirror(backend).guests() == {"a": ["vm"], "b": [], "c": []}
    assert store.host("a").traits == {"CUSTOM_NEW"}


def test_an_import_takes_an_instance_that_the_store_never_knew(store, backend):
    claim(backend, "a", pinned("ours", 1))
    store.import_fleet({"hosts": [host("a", allocations=[pinned("theirs", 2)])]})
    assert guests(store.host("a")) == ["ours", "theirs"]


def test_an_old_export_brings_back_nothing_that_was_released_moved_or_resized(store, backend):
    claim(backend, "a", pinned("released", 1), pinned("moved", 2), pinned("resized", 3))
    export = store.export_fleet()
    claim(backend, "a", pinned("resized", 5), pinned("heir", 1), drop=["released", "resized"])
    assert backend.commit(
        Write((change(backend, "a", drop=["moved"]), change(backend, "b", pinned("moved", 1))))
    )
    now = store.export_fleet()
    with pytest.warns(NumaschedWarning, match="left out: released, moved$"):
        store.import_fleet(export)
    assert store.export_fleet() == now


@pytest.mark.parametrize(
    ("ours", "theirs", "cause"),
    [
        (pinned("ours", 1), pinned("theirs", 1), "CPUs 1"),
        (floating("ours", devices=[{"address": NIC}]), floating("theirs", devices=[{"address": NIC}]), NIC),
        (
            pinned("ours", 1, page_size_kb=2048),
            pinned("theirs", 2, memory_mb=514, page_size_kb=2048),
            "2 MB pages",
        ),
        (*[floating(vm, devices=[{"address": FPGA, "function": "C"}]) for vm in ("ours", "theirs")], "of C"),
    ],
    ids=["CPU", "device", "pages", "share"],
)
def test_an_import_that_conflicts_with_a_claim_is_refused_whole(store, backend, ours, theirs, cause):
    claim(backend, "b", ours)
    before = store.export_fleet()
    with pytest.raises(InvalidFleet, match=f"ours, theirs .*{cause}"):
        store.import_fleet(
            {"aggregates": [{"name": "x"}], "hosts": [host("c"), host("b", allocations=[theirs])]}
        )
    assert store.export_fleet() == before


@pytest.mark.parametrize("name", ["a", "new"])
def test_what_a_document_itself_gives_out_twice_is_imported_for_the_audit(store, name):
    with pytest.warns(NumaschedWarning, match="twice"):
        store.import_fleet({"hosts": [host(name, allocations=[pinned("one", 1), pinned("two", 1)])]})
    assert guests(store.host(name)) == ["one", "two"]


@pytest.mark.parametrize("second", ["a", "b"])
def test_an_instance_that_is_there_twice_is_refused_by_name(store, second):
    hosts = [host("a", allocations=[floating("vm")]), host("b", allocations=[])]
    hosts["ab".index(second)]["allocations"].append(floating("vm"))
    with warnings.catch_warnings(action="ignore"), pytest.raises(InvalidFleet, match="'vm'"):
        store.import_fleet({"hosts": hosts})


def test_an_update_that_would_break_a_claim_is_refused_whole(store, backend):
    claim(backend, "b", pinned("safe", 1), pinned("victim", 3))
    before = store.export_fleet()
    smaller = host("b", cpu_dedicated_set="1-2")
    for update in (
        lambda: store.update_host(smaller),
        lambda: store.import_fleet({"hosts": [host("c"), smaller]}),
    ):
        with pytest.raises(InvalidFleet, match=r"'b': the update would break the claims of victim \(CPUs 3 "):
            update()
    assert store.export_fleet() == before


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ({"iommu_group": 7}, {"iommu_group": 7}, "one IOMMU group"),
        ({"type": "type-PF"}, {"type": "type-VF", "parent": NIC}, "and its VF"),
    ],
)
def test_an_update_may_not_tie_the_devices_of_two_guests_together(store, backend, first, second, cause):
    other = "0000:81:00.1"
    tied = [{"address": NIC, **first}, {"address": other, **second}]
    guests = [floating("one", devices=[{"address": NIC}]), floating("two", devices=[{"address": other}])]
    store.update_host(host("a", devices=[{"address": NIC}, {"address": other}]))
    claim(backend, "a", *guests)
    with pytest.raises(InvalidFleet, match=rf"would break the claims of one, two \(.*{cause}"):
        store.update_host(host("a", devices=tied))

    claim(backend, "a", drop=["two"])
    store.update_host(host("a", devices=tied))
    claim(backend, "a", guests[1])  # a clash that was there before does not stop the next update
    store.update_host(host("a", devices=tied[::-1], up=False))
    assert not store.host("a").up


@pytest.mark.parametrize(
    "keys",
    [
        lambda value: {"stats": {"ssd": value}},
        lambda value: {"cpu_info": {"topology": {"smt": value}}},
        lambda value: {"metadata": {"racks": [value]}},
        lambda value: {"devices": [{"address": NIC, "metadata": {"spare": value}}]},
    ],
    ids=["stats", "cpu_info", "metadata", "device"],
)
def test_an_update_tells_one_from_true(store, keys):
    for value in (1, True, 1.0):
        updated = host("a", **keys(value))
        store.update_host(updated)
        assert json.dumps(dump(store.host("a"))) == json.dumps(dump(read_host(updated)))


def test_a_total_may_be_lowered_below_its_use_with_a_warning(store, backend):
    claim(backend, "a", floating("vm", resources={"CUSTOM_LICENSE": 3, "DISK_GB": 9}))
    store.update_host(host("a", resources={"CUSTOM_LICENSE": 3}, disk_gb=9))
    with pytest.warns(NumaschedWarning, match="a: overfull, with 3 CUSTOM_LICENSE in use of 2"):
        store.update_host(host("a", resources={"CUSTOM_LICENSE": 2}))
    store.update_host(host("a", resources={"CUSTOM_LICENSE": 2}, up=False))
    assert store.host("a").resources == {"CUSTOM_LICENSE": 2}


def test_updating_from_a_stale_copy_keeps_the_claims_made_since(store, backend):
    copy = store.host("a")
    claim(backend, "a", pinned("vm", 1))
    store.update_host(attrs.evolve(copy, up=False))
    assert (store.host("a").up, guests(store.host("a"))) == (False, ["vm"])


@pytest.mark.parametrize(
    ("described", "configured"),
    [
        (fpga(configured=["C"]), ("A", "B")),
        (fpga(functions={"B": 1, "C": 1}), ("B",)),
        (fpga(regions=1), ("B",)),
    ],
    ids=["the document says otherwise", "a function is gone", "a region is gone"],
)
def test_what_a_device_is_configured_with_outlives_an_import(store, backend, described, configured):
    programmed = read_host(host("a", devices=[fpga(configured=["A", "B"])])).devices
    edit_host(backend, "a", lambda old: attrs.evolve(old, devices=programmed))
    claim(backend, "a", floating("vm", devices=[{"address": FPGA, "function": "B"}]))
    store.import_fleet({"hosts": [host("a", devices=[described])]})
    assert store.host("a").devices[0].configured == configured


def test_a_document_speaks_only_for_the_members_that_it_describes(store):
    store.set_aggregate({"name": "x", "hosts": ["a", "b"], "metadata": {"k": "old"}})
    store.set_aggregate({"name": "unmentioned", "hosts": ["b"]})
    aggregate = {"name": "x", "hosts": ["c"], "metadata": {"k": "new"}}
    store.import_fleet({"aggregates": [aggregate], "hosts": [host("b"), host("c")]})
    assert store.export_fleet().aggregates == (
        Aggregate("x", ("a", "c"), {"k": "new"}),
        Aggregate("unmentioned", ("b",)),
    )


def test_a_host_is_added_once_and_updated_only_if_it_is_there(store):
    store.add_host(host("compute", allocations=[floating("vm")]))
    assert guests(store.host("compute")) == ["vm"]
    with pytest.raises(InvalidFleet, match="'compute': the store has this host already"):
        store.add_host(host("compute"))
    for call in (
        store.host,
        store.disable_host,
        store.remove_host,
        lambda name: store.update_host(host(name)),
    ):
        with pytest.raises(InvalidFleet, match="did you mean compute"):
            call("compote")


def test_disabling_a_host_keeps_its_guests(store, backend):
    claim(backend, "a", floating("vm"))
    store.disable_host("a")
    assert (store.host("a").enabled, guests(store.host("a"))) == (False, ["vm"])
    store.enable_host("a")
    assert store.host("a").enabled


def test_a_host_is_removed_only_when_empty_and_then_leaves_its_aggregates(store, backend):
    store.set_aggregate(Aggregate("x", ("a", "b")))
    claim(backend, "a", floating("one"), floating("two"))
    with pytest.raises(InvalidFleet, match="while it has guests: one, two"):
        store.remove_host("a")
    claim(backend, "a", drop=["one", "two"])
    store.remove_host("a")
    assert store.export_fleet() == Fleet((read_host(host("b")),), (Aggregate("x", ("b",)),))


def test_aggregates_and_profiles_are_set_and_removed_by_name(store):
    store.set_aggregate({"name": "fast", "hosts": ["a"]})
    store.set_aggregate({"name": "fast", "hosts": ["b"]})
    store.set_device_profile({"name": "crypto", "groups": [{"resources:FPGA": 1}]})
    fleet = store.export_fleet()
    assert fleet.aggregates == (Aggregate("fast", ("b",)),)
    assert fleet.device_profiles == (DeviceProfile("crypto", ({"resources:FPGA": "1"},)),)
    with pytest.raises(InvalidFleet, match="'nowhere': no host has this name"):
        store.set_aggregate({"name": "fast", "hosts": ["nowhere"]})
    with pytest.raises(InvalidFleet, match="did you mean fast"):
        store.remove_aggregate("fats")
    with pytest.raises(InvalidFleet, match="did you mean crypto"):
        store.remove_device_profile("krypto")
    store.remove_aggregate("fast")
    store.remove_device_profile("crypto")
    assert dump(store.export_fleet()).keys() == {"version", "hosts"}


@pytest.mark.parametrize(
    "fleet",
    [
        Fleet((Host("c", vcpus=-1),)),
        Fleet((Host("c"), Host("c"))),
        Fleet(aggregates=(Aggregate("x", ("c",)),)),
    ],
    ids=["bad value", "name twice", "unknown member"],
)
def test_a_fleet_made_by_hand_is_checked_like_a_document(store, fleet):
    with pytest.raises(InvalidFleet):
        store.import_fleet(fleet)
    assert len(store.export_fleet().hosts) == 2


def test_a_claim_that_could_not_be_read_back_is_never_stored(durable_url):
    with open_store(durable_url) as store:
        store.add_host(host("a"))
        with pytest.raises(InvalidFleet, match="NUL"):
            edit_host(backend_of(store), "a", lambda old: attrs.evolve(old, allocations=(Allocation("a\0"),)))
        assert guests(store.host("a")) == []


HOSTILE = [
    "'; DROP TABLE numasched_hosts; --",
    '%s %(name)s :name ? $1 "{a,b}" 100%',
    "back\\slash\\u0041\\",
    "line\nbreak\t\x1b[2J",
    "né 主机 \u202e",
    "".join(chr(0x1F300 + number * 7919 % 0xD0000) for number in range(255)),
    "007",
    " NULL ",
]


def test_any_text_stays_text(store, backend):
    mirror = Mirror(backend)
    fleet = load_fleet(
        {
            "aggregates": [{"name": text, "hosts": [text], "metadata": {text: text}} for text in HOSTILE],
            "device_profiles": [{"name": text} for text in HOSTILE],
            "hosts": [host(text, metadata={text: text}) for text in HOSTILE],
        }
    )
    store.import_fleet(fleet)
    assert store.export_fleet() == attrs.evolve(fleet, hosts=store.export_fleet().hosts[:2] + fleet.hosts)
    for text in HOSTILE:
        claim(backend, text, floating(text))
        assert backend.commit(Write(groups={text: 0}))
        assert list(mirror.catch_up().groups) == [text]
        assert mirror.guests()[text] == [text]
        assert backend.holdings(text)[0][0] == text
        claim(backend, text, drop=[text])
        store.remove_host(text)
        assert mirror.catch_up().hosts == {text: None}
    assert backend.released(HOSTILE) == set(HOSTILE)


@pytest.mark.parametrize("name", ["a\0", "\ud800", "A", "a ", "%", "x" * 100_000], ids=range(6))
def test_a_name_that_nothing_has_finds_nothing(backend, name):
    assert (backend.read_host(name), backend.holdings(name)) == (None, [])


@pytest.mark.parametrize(
    ("call", "argument"),
    [
        ("add_host", {"name": "c"}),
        ("remove_host", "b"),
        ("remove_aggregate", "x"),
        ("remove_device_profile", "x"),
    ],
)
def test_a_repeat_that_is_refused_says_that_the_first_call_may_have_worked(store, call, argument):
    store.set_aggregate({"name": "x"})
    store.set_device_profile({"name": "x", "groups": [{"resources:FPGA": "1"}]})
    getattr(store, call)(argument)
    with pytest.raises(InvalidFleet, match=r"if this repeats a call that failed, that call may have"):
        getattr(store, call)(argument)
