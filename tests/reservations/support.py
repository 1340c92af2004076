"""Small hosts, each with room for four `PINNED` guests."""

from datetime import UTC, datetime, timedelta

from numasched.testing import CONFIG, make_fleet, make_fpga, make_gpus, make_host, make_mig_gpus, make_nic

CONF = {**CONFIG, "DEFAULT": {"allow_resize_to_same_host": True}}
GPU = "0000:11:00.0"


def request(vcpus=2, specs=None, **keys):
    specs = {"hw:cpu_policy": "dedicated", **(specs or {})}
    return {"flavor": {"vcpus": vcpus, "memory_mb": 512, "extra_specs": specs}, "project_id": "p", **keys}


PINNED = request()
WITH_GPU = request(specs={"pci_passthrough:alias": "gpu:1"})


def host(name, gpu_tags=None, **keys):
    cards = [
        make_nic(vfs=2, cell=0, bandwidth=1000),
        make_gpus(cell=0, tags=gpu_tags or {}),
        make_fpga({"gzip": 2, "aes": 2}),
        make_mig_gpus(cell=0),
    ]
    return make_host(name, **{"cores": 3, "hugepages": {2048: 1024}, "devices": cards, **keys})


def fleet(names="ab", **keys):
    return make_fleet([host(name, **keys) for name in names])


def port(name, kbps=400):
    needs = {"resources": {"NET_BW_EGR_KILOBIT_PER_SEC": kbps}}
    return {"id": name, "vnic_type": "direct", "physnet": "physnet0", "resource_request": needs}


def boot(scheduler, instance, asked=PINNED, **keys):
    (selection,) = scheduler.schedule({**asked, "instance": instance, "reservation": "acme", **keys})
    return selection


def held(fleet):
    """The host and the allocation of each instance and unused slot."""
    return {own.instance: (host.name, own) for host in fleet.hosts for own in host.allocations}


def slots(scheduler):
    (status,) = scheduler.reservations()
    return [(slot.host, slot.instance) for slot in status.slots]


def in_an_hour():
    return datetime.now(UTC) + timedelta(hours=1)
