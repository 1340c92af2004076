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
    return make_fleet([*hosts, *others], aggregates=[zone], device_profiles=DEVICE_PROFILES[:1])


def _fill(url, document):
    with open_store(url) as store:
        store.import_fleet(fleet())
        scheduler = Scheduler(store, CONFIG)
        for request in REQUESTS:
            scheduler.schedule(request)
        scheduler.schedule({"instance": "mover", "operation": "migrate"})
        scheduler.release("gone")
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
