"""Device profiles, anywhere on the host or attached to a guest cell."""

import pytest

from numasched import InvalidRequest, Scheduler, dump
from numasched.testing import make_fpga, make_gpus, make_host, make_request
from tests.features.support import devices_of, fill, placed, ranked, refusals, scheduler_of

PROFILES = [
    {"name": "crypto", "groups": [{"resources:FPGA": "1", "trait:CUSTOM_CRYPTO": "required"}]},
    {"name": "plain", "groups": [{"resources:FPGA": "1", "trait:CUSTOM_CRYPTO": "forbidden"}]},
    {"name": "both", "groups": [{"resources:FPGA": "1", "accel:bitstream_id": "x"}, {"resources:PGPU": "2"}]},
    {"name": "gpu", "groups": [{"resources:PGPU": "1"}]},
]
UNLIKE = {"hw:numa_cpus.0": "0-1", "hw:numa_cpus.1": "2-9", "hw:numa_mem.0": 1024, "hw:numa_mem.1": 1024}


def crypto(cell):
    return make_fpga(cell=cell, traits=["CUSTOM_CRYPTO"])


def cloud(*hosts, **keys):
    return scheduler_of(*hosts, device_profiles=PROFILES, **keys)


def guest(vcpus=2, cells=1, memory_mb=2048, specs=None, instance=None, **profiles):
    """``anywhere``, ``cell0`` and ``cell1`` name the profiles."""
    suffixes = {"anywhere": "", "cell0": ".0", "cell1": ".1"}
    accel = {f"accel:device_profile{suffixes[key]}": name for key, name in profiles.items()}
    return make_request(vcpus, memory_mb, accel | (specs or {}), pinned=True, cells=cells, instance=instance)


def test_a_profile_asks_by_class_traits_and_groups():
    scheduler = cloud(
        make_host("crypto", devices=[crypto(0), make_gpus(1)]),
        make_host("plain", devices=[make_fpga(), make_gpus(2, cell=1)]),
        make_host("shares", devices=[make_fpga({"A": 1}), make_gpus(2)]),
    )
    assert ranked(scheduler, guest(anywhere="crypto")) == ["crypto"]
    assert ranked(scheduler, guest(anywhere="plain")) == ["plain"]
    assert refusals(scheduler, guest(anywhere="both")) == dict.fromkeys(
        ["crypto", "shares"], "no-free-device"
    )
    found = devices_of(scheduler, placed(scheduler, make_request(2, 512, {"accel:device_profile": "both"})))
    assert [device.resource_class for device in found] == ["FPGA", "PGPU", "PGPU"]


@pytest.mark.parametrize("host_cell", [0, 1])
@pytest.mark.parametrize("guest_cell", [0, 1])
def test_the_suffix_names_a_guest_cell_which_goes_to_the_device(guest_cell, host_cell):
    scheduler = cloud(make_host(devices=[crypto(host_cell)]))
    allocation = placed(scheduler, guest(cells=2, **{f"cell{guest_cell}": "crypto"})).allocation
    assert allocation.cells[guest_cell].host_cell == host_cell
    assert dump(allocation)["devices"] == [
        {"address": "0000:10:00.0", "requester": "crypto", "guest_cell": guest_cell}
    ]


def test_one_host_cell_must_have_the_cpus_the_memory_and_the_device_together():
    def host(name, cpus, memory_mb):
        cells = [
            {"id": 0, "cores": [[cpu] for cpu in range(8)], "memory_mb": 8192},
            {"id": 1, "cores": [[8 + cpu] for cpu in range(cpus)], "memory_mb": memory_mb},
        ]
        return make_host(name, cells=cells, shared_cores=0, devices=[crypto(1)])

    unknown = make_host("unknown", devices=[crypto(None)])
    scheduler = cloud(host("cpus", 3, 8192), host("memory", 8, 2047), host("exact", 4, 2048), unknown)
    assert len(ranked(scheduler, guest(4, anywhere="crypto"))) == 4
    assert ranked(scheduler, guest(4, cell0="crypto")) == ["exact"]
    explanation = scheduler.explain(guest(4, cell0="crypto"))
    assert {
        name: str(verdict.reasons[0]) for name, verdict in explanation.hosts.items() if verdict.reasons
    } == {
        "cpus": "cell 1 has the device for profile crypto but 3 free dedicated CPUs, 4 needed",
        "memory": "cell 1 has the device for profile crypto but 2047 MB free in small pages, 2048 needed",
        "unknown": "no set of cells with room has all the devices for profile crypto near enough",
    }


def test_it_matters_which_of_two_unlike_guest_cells_has_the_device():
    scheduler = cloud(make_host(cpu_dedicated_set="0-7,8-9", devices=[crypto(1)]))
    assert ranked(scheduler, guest(10, cells=2, specs=UNLIKE, cell0="crypto")) == ["host"]
    assert refusals(scheduler, guest(10, cells=2, specs=UNLIKE, cell1="crypto")) == {
        "host": "device-not-local"
    }


def test_the_forms_add_up_and_each_cell_gets_its_own():
    scheduler = cloud(
        make_host("apart", devices=[make_gpus(2, cell=0), crypto(1)]),
        make_host("one-cell", devices=[make_gpus(2, cell=0), crypto(0)]),
    )
    request = guest(cells=2, anywhere="gpu", cell0="crypto", cell1="gpu")
    assert ranked(scheduler, request) == ["apart"]
    selection = placed(scheduler, request)
    assert [cell.host_cell for cell in selection.allocation.cells] == [1, 0]
    assert [(e.requester, e.guest_cell) for e in selection.allocation.devices] == [
        ("gpu", None),
        ("crypto", 0),
        ("gpu", 1),
    ]


def test_the_guest_cell_is_kept_in_the_store_and_through_a_move(store):
    scheduler = cloud(make_host("a", devices=[crypto(0)]), make_host("b", devices=[crypto(1)]), store=store)
    first = placed(scheduler, guest(cells=2, cell1="crypto", instance="vm"))
    assert store.host("a").allocations[0].devices == first.allocation.devices
    moved = placed(Scheduler(store), {"instance": "vm", "operation": "migrate"})
    assert (moved.host, moved.allocation.cells[1].host_cell, moved.allocation.devices[0].guest_cell) == (
        "b",
        1,
        1,
    )
    assert fill(scheduler, guest(cell0="crypto")) == []
    scheduler.confirm("vm")
    assert [selection.host for selection in fill(scheduler, guest(cell0="crypto"))] == ["a"]


def test_an_unknown_profile_or_guest_cell_is_an_invalid_request():
    with pytest.raises(InvalidRequest, match="did you mean crypto"):
        cloud(make_host()).rank(guest(cell0="cripto"))
    with pytest.raises(InvalidRequest, match=r"accel:device_profile\.1 = 'gpu': the guest has only cell 0"):
        guest(cell1="gpu")
