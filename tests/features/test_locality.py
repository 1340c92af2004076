"""L3 groups, PCIe switches, linked GPUs, distinct ports and IOMMU groups, through the scheduler."""

import attrs
import pytest

from numasched import Scheduler
from numasched.testing import CONFIG, make_gpus, make_host, make_nic, make_request
from tests.features.support import devices_of, fill, placed, ranked, refusals, scheduler_of

AUDIO = {
    "pci": {
        "alias": [*CONFIG["pci"]["alias"], '{"name": "audio", "product_id": "1aef", "vendor_id": "10de"}']
    }
}


def guest(gpus=0, ports=0, vcpus=2, cells=1, **locality):
    specs = {f"locality:{key}": value for key, value in locality.items()}
    specs |= {"pci_passthrough:alias": f"gpu:{gpus}"} if gpus else {}
    return make_request(vcpus, 1024, specs, pinned=True, cells=cells, sriov=["physnet0"] * ports)


def switched(name, *switches):
    """A switch is a text with g for each GPU under it and n for each NIC."""
    make = {"g": make_gpus, "n": make_nic}
    cards = [make[kind](pcie_switch=f"s{n}") for n, kinds in enumerate(switches) for kind in kinds]
    return make_host(name, devices=cards)


def switches_of(scheduler, request):
    return [device.pcie_switch for device in devices_of(scheduler, placed(scheduler, request))]


def caches_of(scheduler, selection):
    """How many L3 groups each guest cell's pins touch."""
    cells = {cell.id: cell for cell in scheduler.fleet.host(selection.host).cells}
    return [
        sum(not group.isdisjoint(cell.pins.values()) for group in cells[cell.host_cell].l3_groups)
        for cell in selection.allocation.cells
    ]


def test_pins_stay_in_one_cache_while_they_can_and_a_flavor_can_require_it(store):
    scheduler = scheduler_of(make_host(sockets=1, shared_cores=0, l3_groups=2), store=store)
    assert [caches_of(scheduler, placed(scheduler, guest(vcpus=6))) for _ in range(2)] == [[1], [1]]
    assert refusals(Scheduler(store), guest(vcpus=4, l3="required")) == {"host": "l3-split"}
    assert caches_of(scheduler, placed(scheduler, guest(vcpus=4))) == [2]


def test_a_guest_that_is_larger_than_a_cache_may_span_as_many_as_it_must():
    scheduler = scheduler_of(make_host("four", shared_cores=0, l3_groups=4), make_host("one"))
    request = guest(vcpus=12, cells=2, l3="required")
    assert sorted(ranked(scheduler, request)) == ["four", "one"]
    assert caches_of(scheduler, placed(scheduler, attrs.evolve(request, force_hosts=("four",)))) == [2, 2]


def test_devices_share_a_switch_where_they_can_and_a_flavor_can_require_it(store):
    unknown = make_host("unknown", devices=[make_gpus(2), make_nic()])
    scheduler = scheduler_of(switched("a", "gn", "gg", "ggn"), unknown, store=store)
    assert refusals(Scheduler(store, CONFIG), guest(2, 1, pcie="required")) == {"unknown": "no-common-switch"}
    assert switches_of(scheduler, attrs.evolve(guest(2, 1), force_hosts=("a",))) == ["s2"] * 3
    assert refusals(scheduler, guest(2, 1, pcie="required"))["a"] == "no-common-switch"
    assert sorted(ranked(scheduler, guest(2, 1))) == ["a", "unknown"]


@pytest.mark.parametrize("pcie", ["paired", "preferred"])
def test_each_port_is_paired_with_a_gpu_of_its_own(pcie):
    scheduler = scheduler_of(switched("a", "n", "gg", "gn", "gn"))
    assert switches_of(scheduler, guest(2, 2, pcie=pcie)) == ["s2", "s3"] * 2


def test_two_ports_cannot_be_paired_with_the_same_gpu():
    scheduler = scheduler_of(switched("one", "gnn", "g"), switched("two", "ggn"))
    assert refusals(scheduler, guest(2, 2, pcie="paired")) == {"one": "not-paired"}
    assert len(ranked(scheduler, guest(2, 2))) == 2


def test_a_port_that_is_attached_later_keeps_the_pairing():
    scheduler = scheduler_of(switched("a", "n", "gn", "gn"))
    instance = placed(scheduler, guest(2, 1, pcie="paired")).instance
    selection = scheduler.attach_port(instance, {"id": "late", "vnic_type": "direct", "physnet": "physnet0"})
    assert [device.pcie_switch for device in devices_of(scheduler, selection)] == ["s1", "s1", "s2", "s2"]


def linked(name, *sizes):
    return make_host(name, devices=[make_gpus(size, linked=size > 1) for size in sizes])


def sets_of(scheduler, request):
    """The buses of the guest's GPUs, which tell the link groups apart."""
    return {entry.address[5:7] for entry in placed(scheduler, request).allocation.devices}


@pytest.mark.parametrize("links", ["required", "preferred"])
def test_gpus_come_from_the_smallest_linked_set_that_serves(links, store):
    scheduler = scheduler_of(linked("a", 1, 8, 4, 2), store=store)
    taken = [sets_of(scheduler, guest(count, links=links)) for count in (2, 4, 2)]
    assert taken == [{"13"}, {"12"}, {"11"}]


def test_links_that_are_required_refuse_a_host_and_preferred_ones_do_not():
    scheduler = scheduler_of(linked("pairs", 2, 2), linked("loose", 1, 1, 1, 1), linked("four", 4))
    assert refusals(scheduler, guest(4, links="required")) == {"pairs": "not-linked", "loose": "not-linked"}
    assert len(ranked(scheduler, guest(4))) == len(ranked(scheduler, guest(1, links="required"))) == 3


def test_single_gpus_use_up_a_broken_set_before_they_break_another():
    scheduler = scheduler_of(make_host(devices=[make_gpus(2, cell=cell, linked=True) for cell in (0, 1)]))
    assert sets_of(scheduler, guest(1)) == sets_of(scheduler, guest(1))
    assert ranked(scheduler, guest(2, links="required")) == ["host"]


def test_the_vfs_of_a_bonded_guest_come_from_different_ports(store):
    two_ports = make_host("two", devices=[make_nic(vfs=2), make_nic(vfs=4)])
    scheduler = scheduler_of(two_ports, make_host("one", devices=[make_nic()]), store=store)
    bonded = guest(ports=2, distinct_pfs="true")
    selections = fill(scheduler, bonded)
    assert [len({device.parent for device in devices_of(scheduler, each)}) for each in selections] == [2, 2]
    assert refusals(scheduler, bonded) == {"one": "shared-pf", "two": "shared-pf"}
    assert len(ranked(scheduler, guest(ports=2))) == 2


def test_a_gpu_and_its_audio_function_never_go_to_different_guests(store):
    gpus = [make_gpus(iommu_group=group) for group in (1, 2)]
    audio = [make_gpus(iommu_group=group, product_id="1aef") for group in (2, 1)]
    scheduler = scheduler_of(make_host(devices=gpus + audio), store=store, conf=AUDIO)

    def asking(alias):
        return make_request(2, 512, {"pci_passthrough:alias": alias})

    both = placed(scheduler, asking("gpu:1,audio:1"))
    assert [device.iommu_group for device in devices_of(scheduler, both)] == [1, 1]
    only_gpu = placed(scheduler, asking("gpu:1"))
    assert refusals(Scheduler(store, AUDIO), asking("audio:1")) == {"host": "no-free-device"}
    scheduler.release(only_gpu.instance)
    assert ranked(scheduler, asking("audio:1")) == ["host"]


def test_all_of_it_is_solved_together_with_cells_pins_and_pages():
    """Each of four cells falls short in one way, and the last one is the only place."""
    cards = []
    for cell in range(5):
        switches = (f"a{cell}", f"b{cell}")
        cards += [make_gpus(2, cell=cell, linked=cell != 0, pcie_switch=switches[0])]
        cards += [
            make_nic(cell=cell, pcie_switch=switches[0]),
            make_nic(cell=cell, pcie_switch=switches[cell == 1]),
        ]
    host = make_host(sockets=5, shared_cores=0, l3_groups=2, hugepages={2048: 512}, devices=cards)
    cells = [attrs.evolve(cell, hugepages={}) if cell.id == 2 else cell for cell in host.cells]
    rival = {"guest_cell": 0, "host_cell": 3, "vcpus": [0, 1], "pins": {0: 24, 1: 28}}
    crowded = make_host(
        cells=cells,
        shared_cores=0,
        devices=host.devices,
        link_groups=host.link_groups,
        allocations=[{"instance": "rival", "cells": [rival]}],
    )
    strict = guest(2, 2, 8, l3="required", pcie="paired", links="required", distinct_pfs="true")
    request = make_request(8, 1024, strict.flavor.extra_specs, page_size="2MB", sriov=["physnet0"] * 2)
    assert [each.allocation.cells[0].host_cell for each in fill(scheduler_of(crowded), request)] == [4]


def test_a_request_without_the_keys_gets_the_same_hosts_and_weights_whatever_the_fleet_says():
    def fleet(described):
        facts = {"pcie_switch": "s0"} if described else {}
        cards = [make_gpus(2, linked=described, **facts), make_nic(**facts)]
        return [
            make_host(f"h{n}", cores=2 + n, l3_groups=1 + described, devices=cards[n % 2 :]) for n in range(4)
        ]

    for request in (guest(vcpus=6), guest(2, 1), guest(ports=2)):
        plain, described = (list(scheduler_of(*fleet(flag)).rank(request)) for flag in (False, True))
        assert plain == described != []


def test_a_links_refusal_names_the_alias_at_fault():
    aliases = ['{"name": "x", "product_id": "000a", "vendor_id": "10de", "numa_policy": "required"}']
    aliases += [aliases[0].replace('"x"', '"y"').replace("000a", "000b")]
    devices = [
        {"address": f"0000:0{bus}:00.0", "vendor_id": "10de", "product_id": product, "cell": cell}
        for bus, (product, cell) in enumerate([("000a", 0)] * 2 + [("000b", 0)] * 2 + [("000b", 1)])
    ]
    links = [["0000:00:00.0", "0000:01:00.0"], ["0000:03:00.0", "0000:04:00.0"]]
    cells = [{"id": n, "cores": [[n]], "memory_mb": 4096} for n in range(2)]
    host = {"name": "a", "cells": cells, "devices": devices, "link_groups": links}
    scheduler = Scheduler({"hosts": [host]}, {"pci": {"alias": aliases}})
    specs = {"pci_passthrough:alias": "x:2,y:2", "locality:links": "required"}
    summary = scheduler.explain(make_request(1, 512, specs, cells=1)).summary()
    assert "free devices for alias y where" in summary


def test_doing_without_an_alias_is_not_called_asking_for_none():
    suggestions = scheduler_of(make_host("a")).explain(guest(1)).suggestions
    assert [suggestion.text for suggestion in suggestions] == ["drop the alias gpu"]
