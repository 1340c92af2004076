"""The rules about which provider serves each of a guest's request groups, as Placement has them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import product

from numasched.model import (
    AllocatedProvider,
    Allocation,
    Device,
    NestedProvider,
    NumaPolicy,
    ResourceInventory,
    SharedProvider,
)
from numasched.model._internal import RequestGroup
from numasched.testing._rules.case import SMT_TRAIT, BrokenRule, Case, Violations
from numasched.testing._rules.devices import near_enough
from numasched.testing._rules.totals import expected_resources, total_violations

#: Each request group with the name of its provider, or None for the host. The unnumbered group is there once
#: for each resource class.
Serving = Sequence[tuple[RequestGroup, str | None]]

_CPUS_AND_MEMORY = ("VCPU", "PCPU", "MEMORY_MB")


def _groups(case: Case) -> list[RequestGroup]:
    rest = Counter(expected_resources(case))
    if case.host.disk_gb is None and "DISK_GB" not in case.provided_classes:
        del rest["DISK_GB"]
    numbered = case.guest.groups[1:]
    for group in numbered:
        rest -= Counter(_amounts(case, group))
    return [*[RequestGroup(requester=None, resources={name: rest[name]}) for name in +rest], *numbered]


def _amounts(case: Case, group: RequestGroup) -> dict[str, int]:
    """A numbered group's CPUs and memory are counted with the guest's, since pinning may rename them."""
    if group.requester is None:
        return dict(group.resources)
    tracked = case.host.disk_gb is not None or "DISK_GB" in case.provided_classes
    left_out = _CPUS_AND_MEMORY if tracked else (*_CPUS_AND_MEMORY, "DISK_GB")
    return {name: amount for name, amount in group.resources.items() if name not in left_out}


def servings(case: Case, among: Collection[str] | None = None) -> Iterator[Serving]:
    """Yield every way to give each group the host, or a provider with its classes from ``among``."""
    groups = _groups(case)

    def candidates(group: RequestGroup) -> list[str | None]:
        names = case.providers if among is None or not group.resources else case.providers.keys() & among
        return [
            None,
            *sorted(n for n in names if group.resources.keys() <= case.providers[n].resources.keys()),
        ]

    for names in product(*map(candidates, groups)):
        yield list(zip(groups, names, strict=True))


def holdings(case: Case, serving: Serving) -> tuple[dict[str, int], tuple[AllocatedProvider, ...]]:
    """The ``resources`` and the ``providers`` of an allocation that is served in this way."""
    held: dict[tuple[str | None, str | None], Counter[str]] = {(None, None): Counter()}
    for group, name in serving:
        held.setdefault((name, name and group.requester), Counter()).update(_amounts(case, group))
    entries = [
        AllocatedProvider(name, held[name, requester], requester)
        for name, requester in held
        if name and held[name, requester]
    ]
    return dict(held[None, None]), tuple(entries)


def provider_violations(case: Case, allocation: Allocation) -> Violations:
    """Check that some valid serving gives what the allocation holds. An entry need not name its requester."""
    names = {entry.name for entry in allocation.providers}
    if unknown := names - case.providers.keys():
        yield BrokenRule("providers", f"the host has no provider {min(unknown)}, nor shares one")
        return
    host_cells = {cell.host_cell for cell in allocation.cells}
    verdicts = [
        [
            *serving_violations(case, serving),
            *distance_violations(case, serving, host_cells),
            *_port_violations(case, serving, allocation),
        ]
        for serving in servings(case, names)
        if _holds_the_same(allocation, *holdings(case, serving))
    ]
    if not verdicts:
        held = [
            dict(allocation.resources),
            *[(entry.name, dict(entry.resources)) for entry in allocation.providers],
        ]
        yield BrokenRule(
            "T1", f"{held} is no way to hold {expected_resources(case)}, each group from one provider"
        )
    elif all(verdicts):
        yield from min(verdicts, key=len)


def _sums(entries: Sequence[AllocatedProvider], requester: str | None = None) -> Counter[tuple[str, str]]:
    sums: Counter[tuple[str, str]] = Counter()
    for entry in entries:
        if requester in (None, entry.requester):
            sums.update({(entry.name, name): amount for name, amount in entry.resources.items()})
    return sums


def _holds_the_same(
    allocation: Allocation, own: Mapping[str, int], entries: Sequence[AllocatedProvider]
) -> bool:
    requesters = {None, *[entry.requester for entry in allocation.providers]}
    return allocation.resources == own and all(
        _sums(allocation.providers, requester) == _sums(entries, requester) for requester in requesters
    )


def serving_violations(case: Case, serving: Serving) -> Violations:
    """Check the rules that hold whichever cells and devices are chosen."""
    own, entries = holdings(case, serving)
    yield from total_violations(case, own)
    for (provider, name), amount in _sums(entries).items():
        terms, used = _inventory(case.providers[provider], name), case.provider_use[provider, name]
        if used + amount > (terms.total - terms.reserved) * terms.allocation_ratio or amount > terms.max_unit:
            yield BrokenRule(
                "providers", f"{provider} has no room for {amount} {name} beside {used}: {terms}"
            )
    for entry in entries:
        source = case.providers[entry.name]
        address = source.device if isinstance(source, NestedProvider) and source.mdev_type else None
        parent = case.devices.get(address or "")
        if parent and (not parent.enabled or parent.address in case.held_whole):
            yield BrokenRule("providers", f"{entry.name} is on {parent.address}, which is disabled or held")
    for group, server in serving:
        for name, amount in group.resources.items() if server else ():
            terms = _inventory(case.providers[server or ""], name)
            if amount < terms.min_unit or amount % terms.step_size:
                yield BrokenRule("providers", f"{server} does not give out {amount} {name}: {terms}")
    yield from _trait_violations(case, serving)
    numbered = [server for group, server in serving if group.requester is not None]
    if case.guest.isolates_groups and len(set(numbered)) < len(numbered):
        yield BrokenRule("group_policy", f"the groups are on {numbered}, where each needs its own provider")
    for port in {group.requester for group, _ in serving if group.same_subtree}:
        servers = [server for group, server in serving if group.same_subtree and group.requester == port]
        if not any(all(top in _ancestry(case, server) for server in servers) for top in servers):
            yield BrokenRule("same_subtree", f"none of {servers}, which serve {port}, is above the others")


def _inventory(provider: NestedProvider | SharedProvider, name: str) -> ResourceInventory:
    stated = provider.resources[name]
    return ResourceInventory(stated) if isinstance(stated, int) else stated


def _ancestry(case: Case, name: str | None) -> list[str | None]:
    provider = case.providers.get(name or "")
    return [name, *_ancestry(case, provider.parent)] if isinstance(provider, NestedProvider) else [name]


def _trait_violations(case: Case, serving: Serving) -> Violations:
    def traits(name: str | None) -> frozenset[str]:
        return (
            case.providers[name].traits if name else case.host.traits | ({SMT_TRAIT} if case.smt else set())
        )

    guest = case.guest
    unnumbered = traits(None).union(*[traits(server) for group, server in serving if group.requester is None])
    checks = [(guest.groups[0] if guest.groups else guest, "the unnumbered group", unnumbered)]
    checks += [
        (group, f"group {group.requester}", traits(server)) for group, server in serving if group.requester
    ]
    for wanted, name, present in checks:
        if missing := wanted.required_traits - present:
            yield BrokenRule("traits", f"the providers of {name} lack {sorted(missing)}")
        if forbidden := wanted.forbidden_traits & present:
            yield BrokenRule("traits", f"a provider of {name} has the forbidden {sorted(forbidden)}")


def distance_violations(case: Case, serving: Serving, host_cells: set[int]) -> Violations:
    for group, server in serving:
        provider, policy = case.providers.get(server or ""), group.policy or case.guest.provider_policy
        if isinstance(provider, NestedProvider) and provider.cell in case.cells:
            strict = policy if policy in (NumaPolicy.REQUIRED, NumaPolicy.SOCKET) else NumaPolicy.PREFERRED
            if not near_enough(case, host_cells, strict or NumaPolicy.PREFERRED, provider.cell):
                details = f"{server} is on cell {provider.cell} and the guest on {sorted(host_cells)}"
                yield BrokenRule("D5", f"{details}, which the {policy} policy does not allow")


def may_serve_port(case: Case, serving: Serving, port: str | None, device: Device) -> bool:
    """Whether the device is the PF of each of the port's providers that has one, or below that PF."""
    above = case.devices.get(device.parent or "")
    lineage = (None, device.address, device.parent, above and above.parent)
    servers = [
        case.providers.get(server or "")
        for group, server in serving
        if group.of_port and group.requester == port
    ]
    return all(provider.device in lineage for provider in servers if isinstance(provider, NestedProvider))


def _port_violations(case: Case, serving: Serving, allocation: Allocation) -> Violations:
    for entry in allocation.devices:
        device = case.devices.get(entry.address)
        if device and not may_serve_port(case, serving, entry.requester, device):
            yield BrokenRule(
                "providers", f"port {entry.requester} has {entry.address}, but is charged to another PF"
            )
