"""Offline CPUs that a host's CPU sets name. Nova's power management puts idle dedicated CPUs offline."""

from __future__ import annotations

from collections.abc import Mapping

from oslo_config import cfg

from numasched.conf import Config
from numasched.errors import InvalidFleet, warn
from numasched.formats._importers.compute_conf import options_of
from numasched.formats._importers.facts import Facts, union
from numasched.model import CpuSet

_DESCRIBE_AWAKE = "describe the host while they are online, or import Nova's database"


def add_sleeping_cpus(
    facts: Facts, conf: Config, cpu_sets: Mapping[str, CpuSet], threads_per_core: int | None
) -> None:
    """Add the CPUs that Nova has put to sleep to ``facts``, and refuse any other offline CPU in a set."""
    if _powers_down(conf):
        absent = cpu_sets.get("cpu_dedicated_set", CpuSet()) - (facts.cpus or CpuSet())
        if unlisted := absent - CpuSet(facts.offline):
            raise InvalidFleet(
                f"CPUs {unlisted} are not described",
                key="cpu_dedicated_set",
                hint=f"if cpu_power_management has put them offline, add a copy of sysfs, {_DESCRIBE_AWAKE}",
            )
        if absent:
            _wake(facts, absent, threads_per_core)
    for key, cpus in cpu_sets.items():
        if offline := (cpus & CpuSet(facts.offline)) - (facts.cpus or CpuSet()):
            hint = "take them out of the set"
            if key == "cpu_dedicated_set":
                hint += ", or add the nova.conf that turns on [libvirt] cpu_power_management"
            raise InvalidFleet(f"CPUs {offline} are offline", key=key, value=str(cpus), hint=hint)


def _powers_down(conf: Config) -> bool:
    libvirt = options_of(
        conf,
        "libvirt",
        cfg.BoolOpt("cpu_power_management", default=False),
        cfg.StrOpt("cpu_power_management_strategy", default="cpu_state", choices=["cpu_state", "governor"]),
    )
    return bool(libvirt.cpu_power_management and libvirt.cpu_power_management_strategy == "cpu_state")


def _wake(facts: Facts, asleep: CpuSet, threads_per_core: int | None) -> None:
    """Give each CPU its core and cell. Linux hides an offline CPU's core, so that is mostly inferred."""
    cell_of = {cpu: cell_id for cpu, cell_id in facts.offline.items() if cell_id in facts.cells}
    cell_of |= {cpu: cell_id for cell_id, cell in facts.cells.items() for cpu in cell.cpus}
    cores = facts.cores
    inferred = not asleep <= union(cores)
    if inferred:
        cores = _inferred_cores(facts, asleep, cell_of, threads_per_core)
    cores = [core for core in dict.fromkeys(cores) if core & asleep]
    for core in cores if facts.cells else ():
        cell_id = next((cell_of[cpu] for cpu in core if cpu in cell_of), None)
        if cell_id is None:
            raise InvalidFleet(
                f"CPUs {asleep} are offline, and the cell of CPU {min(core & asleep)} is not stated",
                key="[libvirt] cpu_power_management",
                hint=f"add a copy of sysfs, {_DESCRIBE_AWAKE}",
            )
        facts.cells[cell_id].cpus |= core & asleep
    facts.cpus = asleep | (facts.cpus or CpuSet())
    facts.l3_groups = [
        cache | union(core for core in cores if core & cache) for cache in dict.fromkeys(facts.l3_groups)
    ]
    lost_caches = bool(facts.l3_groups) and not asleep <= union(facts.l3_groups)
    if lost_caches:
        facts.l3_groups = []
    if inferred:
        example = max(cores, key=len)
        guess = (
            f"cores such as {example}" if len(example) > 1 else "no siblings (else add --threads-per-core)"
        )
        warn(
            f"{facts.file}: CPUs {asleep} are offline, and stay usable under cpu_power_management; assuming "
            f"{guess}{', and no L3 groups' if lost_caches else ''}. To be sure, {_DESCRIBE_AWAKE}"
        )


def _inferred_cores(
    facts: Facts, asleep: CpuSet, cell_of: Mapping[int, int | None], threads_per_core: int | None
) -> list[CpuSet]:
    """Set the cores to the first usual numbering of threads that agrees with all that is known."""
    online = facts.cpus or CpuSet()
    known = {core & online for core in facts.cores} - {CpuSet()}
    threads = max(facts.threads_per_core or 0, threads_per_core or 0, *map(len, known))
    if not threads:
        raise InvalidFleet(
            f"CPUs {asleep} are offline, so the threads of a core are not known",
            hint="add --threads-per-core N",
        )
    cpus = list(online | CpuSet(facts.offline))
    count, rest = divmod(len(cpus), threads)
    spread = [CpuSet(cpus[first::count]) for first in range(count)]
    adjacent = [CpuSet(cpus[first : first + threads]) for first in range(0, len(cpus), threads)]
    for cores in () if rest else (spread, adjacent):
        in_one_cell = all(len({cell_of[cpu] for cpu in core if cpu in cell_of}) < 2 for core in cores)
        if in_one_cell and (not known or known == {core & online for core in cores} - {CpuSet()}):
            facts.cores = cores
            return cores
    raise InvalidFleet(
        f"CPUs {asleep} are offline, and their cores cannot be inferred from the others",
        key="[libvirt] cpu_power_management",
        hint=_DESCRIBE_AWAKE,
    )
