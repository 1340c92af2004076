"""What must hold after every step, whatever the step was."""

from collections import Counter
from itertools import product

import attrs

from numasched import Scheduler
from numasched.model import Allocation
from numasched.operations import audit
from numasched.testing._rules import in_place
from numasched.testing._rules.groups import scope_violations
from numasched.testing._rules.preemption import endings, without
from tests.domain.checks import guest_view
from tests.system import oracle
from tests.system.catalogue import CONF, GROUPS, PER_RACK, PROJECTS, PROVIDERS, RACKED, SEATS
from tests.system.model import cpus_of, hardware_of, inventory_of


def store_matches_model(model, fleet):
    stored = {}
    for host in fleet.hosts:
        for held in host.allocations:
            stored.setdefault((held.instance, held.role), []).append((host.name, hardware_of(held)))
    expected = {
        (instance, role): [(claim.host, claim.hardware)]
        for instance, claims in model.claims().items()
        for role, claim in zip(("source", "destination") if claims[1:] else [None], claims, strict=True)
    }
    in_slots = {held.instance: held.slot for host in fleet.hosts for held in host.allocations if held.slot}
    _assert_same("slots", in_slots, {slot.guest or name: name for name, slot in model.slots.items()})
    waits = {
        held.instance: set(held.waits_for)
        for host in fleet.hosts
        for held in host.allocations
        if held.waits_for
    }
    _assert_same("waits", waits, model.waits)
    _assert_same("claims", stored, expected)
    _assert_same("hosts", {host.name: inventory_of(host) for host in fleet.hosts}, model.hosts)
    _assert_same("aggregates", {each.name: set(each.hosts) for each in fleet.aggregates}, model.aggregates)


def look_ups_match_the_fleet(store, fleet):
    holdings = [(host.name, held) for host in fleet.hosts for held in host.allocations]
    for project in PROJECTS:
        own = {
            (host, held.instance, held.role): held for host, held in holdings if held.project_id == project
        }
        found = {(host, held.instance, held.role): held for host, held in store.find_project(project)}
        assert found == own, f"the index of project {project} is stale"
        sizes = {}
        for held in own.values():
            size = sum((Counter(entry.resources) for entry in held.providers), Counter(held.resources))
            sizes[held.instance] = size | sizes.get(held.instance, Counter())
        assert store.usage(project) == dict(sum(sizes.values(), Counter())), (
            f"the usage of {project} is wrong"
        )


def _assert_same(what, stored, expected):
    differences = [
        f"{key}: {stored.get(key)} in the store, {expected.get(key)} in the model"
        for key in {*stored, *expected}
        if stored.get(key) != expected.get(key)
    ]
    assert not differences, "\n".join([f"the store has other {what} than the model", *differences])


def nothing_is_given_twice(fleet):
    """A claim may overlap its victims or its old size, so judge each way in which that could end."""
    guests = [held for host in fleet.hosts for held in host.allocations]
    for gone, ended in product(endings(Allocation("nobody"), guests), in_place.resize_endings(guests)):
        hosts = [without(in_place.without_ends(host, ended), gone) for host in fleet.hosts]
        _nothing_is_given_twice(attrs.evolve(fleet, hosts=hosts))


def _nothing_is_given_twice(fleet):
    assert oracle.seats_taken(fleet) <= SEATS, "given twice: a seat of the shared pool"
    for host in fleet.hosts:
        provided = [entry for held in host.allocations for entry in held.providers]
        for provider in PROVIDERS:
            used = sum(
                (Counter(entry.resources) for entry in provided if entry.name == provider.name), Counter()
            )
            assert used <= Counter(provider.resources), f"given twice on {host.name}: {used}"
        entries = [entry for held in host.allocations for entry in held.devices]
        exclusive = Counter(cpu for held in host.allocations for cpu in cpus_of(held))
        exclusive.update(entry.address for entry in entries if entry.function is entry.slice is None)
        sizes = {"1g.6gb": 1, "2g.12gb": 2}
        exclusive.update((e.address, e.start + n) for e in entries for n in range(sizes.get(e.slice, 0)))
        assert max(exclusive.values(), default=1) == 1, f"given twice on {host.name}: {exclusive}"
        unmarked = [held for held in host.allocations if not held.former_hardware]
        assert all(oracle.keeps_pins(held, host) for held in unmarked), f"stray pins on {host.name}"
        for device in host.devices:
            shares = Counter(e.function for e in entries if e.address == device.address and e.function)
            fits = len(shares) <= device.regions and shares <= Counter(dict(device.functions))
            assert fits, f"given twice on {host.name}: {shares}"
        guest_cells = [cell for held in host.allocations for cell in held.cells]
        for cell in host.cells:
            for size_kb, pages in cell.hugepages.items():
                used = sum(
                    c.memory_mb for c in guest_cells if (c.host_cell, c.page_size_kb) == (cell.id, size_kb)
                )
                assert used * 1024 <= pages * size_kb, f"given twice on {host.name}: huge pages"


def live_migrations_keep_what_guests_see(fleet):
    ends = {(held.instance, held.role): (held, host) for host in fleet.hosts for held in host.allocations}
    for (instance, role), (held, host) in ends.items():
        source = ends.get((instance, "source"))
        if role == "destination" and source and held.request.operation == "live-migrate":
            same_view(source, (held, host))


def same_view(before, after, but_for=None):
    """Compare the domains of two (allocation, host) pairs. One whose hardware is gone has no domain."""
    if before[0].former_hardware or after[0].former_hardware:
        return
    views = [guest_view(*pair) for pair in (before, after)]
    for view in views:
        view.devices.pop(but_for, None)
    assert views[0] == views[1], f"the guest saw {views[0]}, and now sees {views[1]}"


def audit_finds_no_clash(fleet):
    """It names only guests whose hardware has changed. A host may be overfull, since totals may fall."""
    findings = [finding for finding in audit(fleet, conf=CONF).findings if finding.kind != "overfull"]
    of_scopes = [finding for finding in findings if finding.kind == "scope-broken"]
    assert bool(of_scopes) == any(scope_violations(fleet)), f"of the scopes, the audit finds {of_scopes}"
    findings = [finding for finding in findings if finding not in of_scopes]
    named = {(*finding.hosts, instance) for finding in findings for instance in finding.instances}
    broken = {(host.name, instance) for host in fleet.hosts for instance in oracle.broken_guests(host)}
    assert named == broken, f"the audit finds {findings}, but the broken claims are {broken}"


def broken_groups(model):
    """The groups that break their rule if the open moves end in the worst way."""
    broken = {RACKED} if _breaks_scopes(model) else set()
    for group in filter(lambda group: group.policy, GROUPS):
        members = model.members(group).values()
        hosts = Counter(host for guest in members for host in guest.hosts)
        split = len(members) > 1 and len(hosts) > 1
        if split if group.policy == "affinity" else max(hosts.values(), default=1) > 1:
            broken.add(group)
    return broken


def _breaks_scopes(model):
    members = model.members(RACKED).values()
    racks = Counter(rack for guest in members for rack in model.domains(guest, "rack"))
    leaves = {leaf for guest in members for leaf in model.domains(guest, "leaf")}
    split = len(members) > 1 and len(leaves) > 1
    return split or None in {*racks, *leaves} or max(racks.values(), default=0) > PER_RACK


def groups_keep_their_rules(model):
    broken = broken_groups(model) - model.forced_groups
    assert not broken, f"the server group is broken: {broken}"


def schedulers_answer_as_a_fresh_one(schedulers, model, fleet, request):
    if oracle.names_an_unknown_label(model, request):
        request = attrs.evolve(request, server_group=None)
    fresh = Scheduler(fleet, CONF).rank(request)
    fitting = oracle.open_hosts(model, fleet, oracle.Wish("probe", request, frozenset(model.hosts)))
    for scheduler in schedulers:
        assert contents(scheduler.fleet) == contents(fleet), "a scheduler's fleet is stale"
        ranking = scheduler.rank(request)
        hosts = {ranked.host for ranked in ranking}
        assert hosts == fitting, f"a scheduler ranks {hosts}, but {fitting} fit {request}"
        assert ranking == fresh, f"a scheduler ranks {ranking}, and a fresh one {fresh}"


def contents(fleet):
    """The fleet, without the order of its parts."""
    hosts = {
        host.name: (
            attrs.evolve(host, allocations=()),
            {(held.instance, held.role): held for held in host.allocations},
        )
        for host in fleet.hosts
    }
    aggregates = {each.name: (set(each.hosts), dict(each.metadata)) for each in fleet.aggregates}
    return hosts, aggregates, {pool.name: set(pool.hosts) for pool in fleet.shared_providers}
