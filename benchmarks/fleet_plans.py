"""Time maintenance waves and rebalancing at two sizes, and compare the waves with Ganeti's hroller."""

from __future__ import annotations

import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from random import Random

from benchmarks import shared
from numasched import Fleet, Scheduler, load_fleet
from numasched.planning import maintenance_waves, rebalance
from numasched.testing import make_fleet, make_host, make_request

SEED = 1
CPUS_IN_USE = 0.6
FLAT_MEMORY_MB = 262_144
GANETI_POLICY = "128,1,1024,1,1,1|128,1,1024,1,1,1;65536,8,1048576,16,8,12|plain|4.0|32.0"


def numa_scheduler(hosts: int) -> Scheduler:
    """Hosts of two cells with 16 dedicated CPUs each, and pinned guests that the weighers spread."""
    machines = [make_host(f"h{number:04}", cores=8, threads=2, shared_cores=0) for number in range(hosts)]
    scheduler, random, used = Scheduler(make_fleet(machines)), Random(SEED), 0
    while used < CPUS_IN_USE * 32 * hosts:
        vcpus = random.choice([2, 4, 8])
        flavor = {"vcpus": vcpus, "memory_mb": vcpus * 1024, "extra_specs": {"hw:cpu_policy": "dedicated"}}
        scheduler.schedule({"instance": f"vm-{used}", "flavor": flavor})
        used += vcpus
    return scheduler


def planner_rows(hosts: int) -> list[list[object]]:
    scheduler = numa_scheduler(hosts)
    start = time.process_time()
    waves = maintenance_waves(scheduler)
    between = time.process_time()
    room = rebalance(scheduler, make_request(16, 16384, pinned=True), max_moves=hosts // 4)
    end = time.process_time()
    if waves.blocked:
        sys.exit(f"the waves leave out {len(waves.blocked)} hosts")
    results = [
        ("waves", f"{len(waves.waves)} waves, bound {waves.lower_bound}", waves.plan, between - start),
        ("rebalance", f"room for {room.after}, from {room.before}", room.plan, end - between),
    ]
    return [
        [
            name,
            f"{hosts:,}",
            result,
            f"{len(plan.moves):,}",
            f"{seconds:.2f}",
            f"{seconds * 1000 / len(plan.moves):.2f}",
        ]
        for name, result, plan, seconds in results
    ]


def flat_fleet(hosts: int, fill: float) -> Fleet:
    """Hosts without cells on which only memory is scarce, each filled to near ``fill``."""
    random, documents = Random(SEED), []
    for number in range(hosts):
        sizes: list[int] = []
        target = FLAT_MEMORY_MB * random.uniform(fill - 0.15, fill + 0.15)
        while sum(sizes) + (size := random.choice([8192, 16384, 32768, 65536])) / 2 < target:
            if sum(sizes) + size <= FLAT_MEMORY_MB:
                sizes.append(size)
        guests = [
            {"instance": f"vm-{number}-{index}", "resources": {"VCPU": 1, "MEMORY_MB": size}}
            for index, size in enumerate(sizes)
        ]
        keys = {
            "vcpus": 64,
            "memory_mb": FLAT_MEMORY_MB,
            "reserved_host_memory_mb": 0,
            "ram_allocation_ratio": 1.0,
        }
        documents.append({"name": f"h{number:04}", **keys, "allocations": guests})
    return load_fleet({"hosts": documents})


def ganeti_text(fleet: Fleet) -> str:
    """The fleet in the text format of htools: groups, nodes, instances, tags and policies."""
    nodes, instances = [], []
    for number, host in enumerate(fleet.hosts):
        sizes = {held.instance: held.resources["MEMORY_MB"] for held in host.allocations}
        memory = f"{host.memory_mb}|0|{host.memory_mb - sum(sizes.values())}"
        disk = f"4000000|{4_000_000 - 1024 * len(sizes)}"
        nodes.append(f"{host.name}|{memory}|{disk}|{host.vcpus}|{'N' if number else 'M'}|g|64||N|0|1|1.0")
        instances += [
            f"{name}|{size}|1024|1|running|Y|{host.name}||plain||1|-|N" for name, size in sizes.items()
        ]
    sections = [
        ["group|g|preferred||"],
        nodes,
        instances,
        [],
        [f"|{GANETI_POLICY}", f"group|{GANETI_POLICY}"],
    ]
    return "\n".join("".join(f"{line}\n" for line in lines) for lines in sections)


def hroller(fleet: Fleet) -> tuple[int, float]:
    """Return its number of reboot groups, and its CPU time."""

    def children_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "fleet.data")).write_text(ganeti_text(fleet))
        command = [
            "hroller",
            "-t",
            str(file),
            "--full-evacuation",
            "--no-headers",
            "--static-kvm-node-memory=0",
        ]
        start = children_seconds()
        groups = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
        seconds = children_seconds() - start
    if sorted(",".join(groups).split(",")) != sorted(host.name for host in fleet.hosts):
        sys.exit("hroller did not put each host in one group")
    return len(groups), seconds


def comparison_row(hosts: int, fill: float) -> list[object]:
    fleet = flat_fleet(hosts, fill)
    start = time.process_time()
    ours = maintenance_waves(Scheduler(fleet))
    seconds = time.process_time() - start
    if ours.blocked:
        sys.exit(f"the waves leave out {len(ours.blocked)} hosts")
    groups, their_seconds = hroller(fleet)
    guests = sum(len(host.allocations) for host in fleet.hosts)
    return [
        f"{fill:.0%}",
        guests,
        ours.lower_bound,
        len(ours.waves),
        f"{seconds:.2f}",
        groups,
        f"{their_seconds:.2f}",
    ]


def main(argv: Sequence[str] | None = None) -> None:
    args = shared.parser_for(__doc__).parse_args(argv)
    if shutil.which("hroller") is None:
        sys.exit("this benchmark needs hroller, from Debian's package ganeti-htools")
    sizes, flat_hosts = ((20, 60), 20) if args.quick else ((200, 2_000), 200)
    rows = sorted([row for hosts in sizes for row in planner_rows(hosts)], key=lambda row: row[0] != "waves")
    planners = shared.table(["Plan", "Hosts", "Result", "Moves", "CPU seconds", "ms a move"], rows)
    comparison = shared.table(
        ["Memory in use", "Guests", "Bound", "Waves", "CPU seconds", "hroller's waves", "Its CPU seconds"],
        [comparison_row(flat_hosts, fill) for fill in (0.45, 0.65, 0.8)],
    )
    text = (
        f"Hosts of two cells, with {CPUS_IN_USE:.0%} of their CPUs pinned. Rebalancing is for guests\n"
        f"of a whole cell,"
        f" with one move for every four hosts.\n\n{planners}\n"
        f"Beside ``hroller --full-evacuation``, on {flat_hosts} hosts without cells. Its time includes\n"
        "reading the fleet, and it plans every wave from the same start, as if the guests moved back.\n"
        f"\n{comparison}"
    )
    shared.publish("fleet_plans", text, args)


if __name__ == "__main__":
    main()
