"""Writes a fleet document and two databases as this release stores them. Run it once for each release."""

import sys
from importlib.metadata import version
from pathlib import Path

from numasched import Scheduler, dump, open_store
from numasched.formats._documents.dump import to_json, to_yaml
from numasched.testing import (
    CONFIG,
    DEVICE_PROFILES,
    make_fleet,
    make_fpga,
    make_gpus,
    make_host,
    make_mig_gpus,
    make_nic,
    make_request,
)
from tests.postgres import Postgres

GROUP = {"name": "pair", "policy": "affinity"}
REQUESTS = [
    make_request(
        pinned=True, page_size="1GB", sriov="physnet0", instance="mover", project_id="p", force_hosts=["a"]
    ),
    make_request(extra_specs={"accel:functions.0": "zip"}, cells=1, instance="zipper", force_hosts=["a"]),
    make_request(extra_specs={"accel:device_profile": "one-gpu"}, instance="größer", server_group=GROUP),
    make_request(instance="gone"),
]


def fleet():
    cards = [make_nic(vfs=2), make_gpus(2, linked=True), make_fpga({"zip": 2, "aes": 1}, configured=["aes"])]
    hosts = [make_host(name, cores=3, hugepages={1048576: 4}, devices=cards) for name in "ab"]
    zone = {"name": "zone", "hosts": ["a", "b"], "metadata": {"availability_zone": "az1"}}
    others = [make_host(name, cores=2, legacy=True, enabled=False) for name in ("old", "removed")]
    newer = make_host(
        "racked",
        devices=[make_mig_gpus(), make_nic("physnet1", bandwidth=1000), make_gpus(product_id="2330")],
        providers=[{"name": "vgpus", "resources": {"VGPU": 2}, "cell": 0}],
        labels={"rack": "r1"},
        resources={"CUSTOM_LICENCE": 1},
    )
    return make_fleet(
        [*hosts, *others, newer],
        aggregates=[zone],
        device_profiles=DEVICE_PROFILES[:1],
        shared_providers=[{"name": "ceph", "resources": {"DISK_GB": 100}, "hosts": ["racked"]}],
    )


def _use_newer_features(scheduler):
    def racked(instance, specs=None, vcpus=2, **keys):
        return make_request(
            vcpus, 512, specs, instance=instance, project_id="p", force_hosts=["racked"], **keys
        )

    port = {"id": "fast", "vnic_type": "direct", "physnet": "physnet1"}
    port["resource_request"] = {"resources": {"NET_BW_EGR_KILOBIT_PER_SEC": 100}}
    group = {"name": "spread", "scopes": [{"label": "rack", "policy": "affinity"}]}
    licence = {"resources:CUSTOM_LICENCE": "1"}
    scheduler.schedule_all(
        [
            racked(
                "sliced", {"accel:slices": "3g.40gb", "resources:VGPU": "1"}, root_gb=10, server_group=group
            ),
            racked(
                "shrinks", vcpus=4, pinned=True, ports=[port], request_id="boot", metadata={"owner": "ops"}
            ),
            racked("spot", licence, preemptible=True, priority=-1),
        ]
    )
    scheduler.attach_device("shrinks", "gpu", request_id="attach")
    smaller = racked("shrinks", pinned=True).flavor
    scheduler.schedule({"instance": "shrinks", "operation": "resize", "flavor": smaller, "in_place": True})
    scheduler.schedule(racked("waits", licence, preempt=True))
    scheduler.reserve("held", racked(None), count=2)
    scheduler.schedule(racked("in-slot", reservation="held"))
    scheduler.store.report("racked", metrics={"inlet.celsius": 24})
    scheduler.store.disable_device("racked", "0000:11:00.4")


def _fill(url, document):
    with open_store(url) as store:
        store.import_fleet(fleet())
        scheduler = Scheduler(store, CONFIG)
        for request in REQUESTS:
            scheduler.schedule(request)
        scheduler.schedule({"instance": "mover", "operation": "migrate"})
        scheduler.release("gone")
        _use_newer_features(scheduler)
        store.remove_host("removed")
        write = to_yaml if document.suffix == ".yaml" else to_json
        document.write_text(write(dump(store.export_fleet())), encoding="utf-8")


def main():
    folder = Path(__file__).with_name(version("numasched"))
    if folder.exists():
        sys.exit(f"{folder} is there already, and what was released is never written again")
    folder.mkdir()
    _fill(f"sqlite:///{folder}/sqlite.db", folder / "sqlite.yaml")
    with Postgres() as server:
        _fill(url := server.new_database(), folder / "postgresql.json")
        lines = server.run("pg_dump", "--no-owner", url).splitlines(keepends=True)
    kept = [
        line for line in lines if line.strip() and not line.startswith(("--", "\\restrict", "\\unrestrict"))
    ]
    (folder / "postgresql.sql").write_text("".join(kept), encoding="utf-8")


if __name__ == "__main__":
    main()
