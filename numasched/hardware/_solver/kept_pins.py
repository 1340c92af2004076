"""The CPUs of a guest cell that changes its size in place, and so keeps as many of its pins as it can."""

from __future__ import annotations

from collections.abc import Mapping

from numasched.hardware._resources import cpus
from numasched.hardware._topology import CellLayout
from numasched.hardware._usage import CellCounts
from numasched.model import AllocatedCell, CpuSet, Guest, GuestCell, ThreadPolicy
from numasched.model._internal import FrozenDict, bits_of, positions


def keep_pins(
    counts: CellCounts, guest: Guest, cell: GuestCell, old: AllocatedCell
) -> tuple[Mapping[int, int], CpuSet]:
    """Return the cell's pins and reserved CPUs. ``counts`` must have the ``old`` cell's CPUs free."""
    fresh_pins, fresh_reserved = cpus.assign(counts, guest, cell, 1)
    layout, fresh = counts.layout, bits_of(fresh_pins.values())
    # If pins must go, those of the vCPUs that go do so first.
    own = [old.pins[vcpu] for vcpu in sorted(old.pins, key=lambda vcpu: (vcpu not in cell.pinned, vcpu))]
    chosen = _choose_cpus(counts.free, layout, guest, len(fresh_pins), own, fresh, old.reserved_cpus.bits)
    if guest.locality.l3 and _l3_groups(layout, bits_of(chosen)) > _l3_groups(layout, fresh):
        near = sum([group for group in layout.l3_groups if group & fresh])
        chosen = _choose_cpus(counts.free & near, layout, guest, len(fresh_pins), own, fresh, 0)
    pins = {vcpu: cpu for vcpu, cpu in old.pins.items() if vcpu in cell.pinned and cpu in chosen}
    pins.update(
        zip(
            [vcpu for vcpu in cell.pinned if vcpu not in pins],
            [cpu for cpu in chosen if cpu not in pins.values()],
            strict=True,
        )
    )
    reserved = _reserved(counts, guest, cell, bits_of(chosen), old.reserved_cpus.bits, fresh_reserved.bits)
    return FrozenDict(sorted(pins.items())), CpuSet.from_bits(reserved)


def _l3_groups(layout: CellLayout, pinned: int) -> int:
    return sum([bool(group & pinned) for group in layout.l3_groups])


def _choose_cpus(
    free: int, layout: CellLayout, guest: Guest, count: int, own: list[int], fresh: int, reserved: int
) -> list[int]:
    """Return ``count`` CPUs: the guest's ``own``, their siblings, and then those of a ``fresh`` fit."""
    policy, own_bits = guest.thread_policy, bits_of(own) & free
    min_threads = {ThreadPolicy.PREFER: 1, ThreadPolicy.REQUIRE: 2, ThreadPolicy.ISOLATE: layout.width}[
        policy
    ]
    cores = [core & free for core in layout.cores if (core & free).bit_count() >= min_threads]
    core_of = {cpu: core for core in cores for cpu in positions(core)}
    kept = [cpu for cpu in own if cpu in core_of]
    if policy is ThreadPolicy.REQUIRE:  # core by core, so that only the last pin can lack a sibling
        paired = [core for core in dict.fromkeys(map(core_of.get, kept)) if core]
        kept = [
            cpu for core in paired if (core & own_bits).bit_count() > 1 for cpu in kept if core >> cpu & 1
        ]

    def cost(core: int) -> tuple[bool, ...]:
        lone_pin = (core & own_bits).bit_count() == 1
        return not lone_pin, not core & own_bits, bool(core & reserved), not core & fresh

    others = [
        cpu
        for core in sorted(cores, key=cost)
        for cpu in sorted(positions(core), key=lambda cpu: cpu not in own)
    ]
    if policy is ThreadPolicy.PREFER:  # the emulator keeps its CPU unless the pins need it
        others.sort(key=lambda cpu: reserved >> cpu & 1)
    ordered = list(dict.fromkeys(kept + others))
    if policy is ThreadPolicy.ISOLATE:
        first_on_core = {core_of[cpu]: cpu for cpu in reversed(ordered)}
        ordered = [cpu for cpu in ordered if first_on_core[core_of[cpu]] == cpu]
    return ordered[:count]


def _reserved(counts: CellCounts, guest: Guest, cell: GuestCell, pinned: int, old: int, fresh: int) -> int:
    """Return the idle siblings of isolated pins, and the emulator's CPU or core."""
    layout, left = counts.layout, counts.free & ~pinned
    if guest.thread_policy is ThreadPolicy.ISOLATE:
        idle = sum([core for core in layout.cores if core & pinned]) & ~pinned
        units = [core for core in layout.cores if (core & left).bit_count() == layout.width]
    else:
        idle, units = 0, [1 << cpu for cpu in positions(left)]
    if not cpus.emulator_cpus(guest, cell):
        return idle
    return idle | min(units, key=lambda unit: (not unit & old, not unit & fresh))
