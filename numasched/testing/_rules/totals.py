"""The rules about a host as a whole: totals, traits and the kind of host."""

from __future__ import annotations

import math
from collections.abc import Mapping

from numasched.model import CpuPolicy, ThreadPolicy
from numasched.testing._rules.case import SMT_TRAIT, BrokenRule, Case, Violations


def expected_resources(case: Case) -> dict[str, int]:
    """The resources that the guest must claim on this host."""
    expected = dict(case.guest.resources)
    if case.host.legacy and expected.pop("PCPU", 0):
        expected["VCPU"] = case.guest.vcpus
    return expected


def resource_violations(case: Case, resources: Mapping[str, int]) -> Violations:
    expected, claimed = expected_resources(case), dict(resources)
    if case.host.disk_gb is None and "DISK_GB" not in claimed:
        expected.pop("DISK_GB", None)
    if claimed != expected:
        yield BrokenRule("T1", f"the resources are {claimed}, not {expected}")


def host_violations(case: Case) -> Violations:
    """Check the rules that hold whichever cells, CPUs and devices are chosen."""
    yield from _legacy_violations(case)
    yield from _thread_violations(case)
    if not case.by_providers:
        yield from total_violations(case, expected_resources(case))
        yield from _trait_violations(case)


def _legacy_violations(case: Case) -> Violations:
    guest = case.guest
    if not case.host.legacy or "PCPU" not in guest.resources:
        return
    if guest.cpu_policy is not CpuPolicy.DEDICATED or not guest.cpu_policy_named:
        yield BrokenRule(
            "T3", "a legacy host has no PCPU, and only the dedicated policy may take VCPU instead"
        )
    elif case.conf.workarounds.disable_fallback_pcpu_query:
        yield BrokenRule("T3", "a legacy host has no PCPU, and disable_fallback_pcpu_query is set")


def total_violations(case: Case, resources: Mapping[str, int]) -> Violations:
    """Check that the host itself has room for these resources."""
    for name, amount in resources.items():
        if name == "DISK_GB" and case.host.disk_gb is None and name not in case.provided_classes:
            continue
        total, reserved, ratio = _inventory(case, name)
        used = sum(other.resources.get(name, 0) for other in case.host.allocations)
        if amount > total:
            yield BrokenRule("T2", f"{amount} {name} is more than the host's total of {total}")
        elif used + amount > (total - reserved) * ratio:
            yield BrokenRule(
                "T2", f"{used} {name} in use + {amount} is over ({total} - {reserved}) x {ratio}"
            )


def _inventory(case: Case, name: str) -> tuple[int, int, float]:
    """The total, the reserve and the ratio of a resource class."""
    host = case.host
    if name == "VCPU":
        counted_only = host.legacy and not host.cells and host.vcpu_pin_set is None
        total = host.vcpus if counted_only else len(case.shared)
        return total, case.reserve("reserved_host_cpus"), case.ratio("cpu")
    if name == "PCPU":
        return len(case.dedicated), 0, 1.0
    if name == "MEMORY_MB":
        return host.memory_mb, case.reserve("reserved_host_memory_mb"), case.ratio("ram")
    if name == "DISK_GB":
        return host.disk_gb or 0, math.ceil(case.reserve("reserved_host_disk_mb") / 1024), case.ratio("disk")
    return host.resources.get(name, 0), 0, 1.0


def _thread_violations(case: Case) -> Violations:
    policy = case.guest.thread_policy
    if policy is ThreadPolicy.REQUIRE and not case.smt:
        yield BrokenRule("C5", "require needs a host with SMT")
    if policy is ThreadPolicy.ISOLATE and case.smt and not case.host.legacy:
        yield BrokenRule("C6", "isolate needs a legacy host or one without SMT")


def _trait_violations(case: Case) -> Violations:
    traits = case.host.traits | ({SMT_TRAIT} if case.smt else set())
    if missing := case.guest.required_traits - traits:
        yield BrokenRule("traits", f"the host lacks {sorted(missing)}")
    if present := case.guest.forbidden_traits & traits:
        yield BrokenRule("traits", f"the host has the forbidden {sorted(present)}")
