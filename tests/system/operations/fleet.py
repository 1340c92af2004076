"""The operator's changes: hosts, aggregates, imports and the reshape."""

import attrs

from numasched import Fleet, InvalidFleet, Request
from numasched.operations import reshape
from tests import brute_force
from tests.system import oracle
from tests.system.catalogue import (
    AGGREGATES,
    CONF,
    FLAVORS,
    HOST_KINDS,
    HOSTS,
    RACKED,
    SEAT,
    SEATS,
    host_of_kind,
)
from tests.system.model import Claim, Guest, cpus_of, described, hardware_of, inventory_of
from tests.system.operations import Call, draw_host, expect, expect_error, expect_success, operation


def _sketch(host):
    sets = "legacy" if host.legacy else f"dedicated {host.cpu_dedicated_set}"
    state = ", down" * (not host.up) + ", disabled" * (not host.enabled)
    guests = [held.instance for held in host.allocations]
    return f"{host.name} ({sets}, {len(host.devices)} devices{state}) {guests or ''}"


@attrs.frozen
class PutHost(Call):
    host: object

    def __str__(self):
        return f"{self.topic} {_sketch(self.host)}"

    def check(self, scene, answer):
        old = scene.host(self.host.name)
        if (old is None) != self.is_new or (old and oracle.must_refuse(old, self.host)):
            return expect_error(answer, InvalidFleet)
        if old and isinstance(answer, InvalidFleet) and oracle.may_refuse(old, self.host):
            return "refused"
        expect(answer, None)
        scene.model.hosts[self.host.name] = described(old, self.host)
        if old and old.labels != self.host.labels:
            scene.model.forced_groups.add(RACKED)
        return "done"


class AddHost(PutHost):
    is_new = True

    def make(self, scheduler):
        return scheduler.store.add_host(self.host)


class UpdateHost(PutHost):
    is_new = False

    def make(self, scheduler):
        return scheduler.store.update_host(self.host)


@attrs.frozen
class RemoveHost(Call):
    name: str

    def make(self, scheduler):
        return scheduler.store.remove_host(self.name)

    def check(self, scene, answer):
        model = scene.model
        if self.name not in model.hosts or model.claims_on(self.name):
            return expect_error(answer, InvalidFleet)
        expect(answer, None)
        del model.hosts[self.name]
        model.aggregates = {name: hosts - {self.name} for name, hosts in model.aggregates.items()}
        return "done"


@attrs.frozen
class SwitchHost(Call):
    name: str
    enabled: bool

    def make(self, scheduler):
        return (scheduler.store.enable_host if self.enabled else scheduler.store.disable_host)(self.name)

    def check(self, scene, answer):
        if self.name not in scene.model.hosts:
            return expect_error(answer, InvalidFleet)
        expect(answer, None)
        scene.model.hosts[self.name] = inventory_of(attrs.evolve(scene.host(self.name), enabled=self.enabled))
        return "done"


@attrs.frozen
class SetAggregate(Call):
    name: str
    hosts: tuple

    def make(self, scheduler):
        aggregate = {"name": self.name, "hosts": list(self.hosts), "metadata": AGGREGATES[self.name]}
        return scheduler.store.set_aggregate(aggregate)

    def check(self, scene, answer):
        if not set(self.hosts) <= set(scene.model.hosts):
            return expect_error(answer, InvalidFleet)
        expect(answer, [])
        scene.model.aggregates[self.name] = set(self.hosts)
        return "done"


@attrs.frozen
class RemoveAggregate(Call):
    name: str

    def make(self, scheduler):
        return scheduler.store.remove_aggregate(self.name)

    def check(self, scene, answer):
        if scene.model.aggregates.pop(self.name, None) is None:
            return expect_error(answer, InvalidFleet)
        expect(answer, [])
        return "done"


@attrs.frozen
class SharePool(Call):
    hosts: tuple

    def make(self, scheduler):
        return scheduler.store.set_shared_provider(
            {"name": "seats", "resources": {SEAT: SEATS}, "hosts": self.hosts}
        )

    def check(self, scene, answer):
        if not set(self.hosts) <= set(scene.model.hosts) or _loses_seats(scene.before.hosts, self.hosts):
            return expect_error(answer, InvalidFleet)
        expect(answer, None)
        # If it found the pool as it should be, it wrote nothing, and a rival's change is the later one.
        assert scene.earlier or set(scene.after.shared_providers[0].hosts) == set(self.hosts)
        return "done"


def _loses_seats(hosts, members):
    return oracle.seats_taken(Fleet([host for host in hosts if host.name not in members])) > 0


@attrs.frozen
class Import(Call):
    """``description`` is that of the fleet's one new guest, if it has one."""

    topic: str
    fleet: Fleet
    description: Request | None = None

    def __str__(self):
        return f"{self.topic}: {', '.join(map(_sketch, self.fleet.hosts))}"

    def make(self, scheduler):
        return scheduler.store.import_fleet(self.fleet)

    def check(self, scene, answer):
        model = scene.model
        stored = [host for host in scene.before.hosts if host.name in {own.name for own in self.fleet.hosts}]
        if (
            any(_loses_seats(stored, pool.hosts) for pool in self.fleet.shared_providers)
            and not scene.earlier
        ):
            return expect_error(answer, InvalidFleet)
        if isinstance(answer, InvalidFleet) and answer.key == "shared provider" and scene.earlier:
            return "refused"
        if isinstance(answer, InvalidFleet):
            assert any(self._clashes(scene, host, oracle.may_refuse) for host in self.fleet.hosts), (
                f"wrongly refused: {answer!r}"
            )
            return "refused"
        expect(answer, None)
        # What it found as the document has it, it need not write. A rival's change to that is the later one.
        found = scene.earlier[0] if scene.earlier else None
        hosts_after = {host.name: inventory_of(host) for host in scene.after.hosts}
        for host in self.fleet.hosts:
            newcomers = self._newcomers(model, host)
            earlier = found and found.hosts.get(host.name)
            needless = earlier and not newcomers and earlier == described(earlier, host)
            if needless and hosts_after.get(host.name) == model.hosts.get(host.name):
                continue
            assert not self._clashes(scene, host, oracle.must_refuse), (
                f"the import breaks the claim of a guest of {host.name}"
            )
            old = model.hosts.get(host.name)
            model.hosts[host.name] = described(old, host)
            if old and old.labels != model.hosts[host.name].labels:
                model.forced_groups.add(RACKED)
            for held in newcomers:
                model.guests[held.instance] = Guest((Claim(host.name, hardware_of(held), self.description),))
                model.ever_placed.add(held.instance)
        members_after = {each.name: set(each.hosts) for each in scene.after.aggregates}
        for each in self.fleet.aggregates:
            needless = found and found.aggregates.get(each.name) == self._members(found, each)
            if not (needless and members_after.get(each.name) == model.aggregates.get(each.name)):
                model.aggregates[each.name] = self._members(model, each)
        return "done"

    def _members(self, model, aggregate):
        described = {host.name for host in self.fleet.hosts}
        return {*aggregate.hosts} | (model.aggregates.get(aggregate.name, set()) - described)

    def _newcomers(self, model, host):
        return [held for held in host.allocations if held.instance not in model.ever_placed]

    def _clashes(self, scene, host, refuses):
        old = scene.host(host.name)
        if old is None:
            return False
        wanted = {cpu for held in self._newcomers(scene.model, host) for cpu in cpus_of(held)}
        return refuses(old, host) or any(wanted & {*cpus_of(held)} for held in old.allocations)


@attrs.frozen
class Reshape(Call):
    name: str
    dedicated: tuple

    def make(self, scheduler):
        return reshape(scheduler.store, self.name, self.dedicated, conf=CONF)

    def check(self, scene, answer):
        old = scene.host(self.name)
        if old is None or {*self.dedicated} - {cpu for cell in old.cells for cpu in cell.cpus}:
            return expect_error(answer, InvalidFleet)
        broken = oracle.broken_guests(old)
        if any(
            {*cpus_of(held)} - {*self.dedicated} for held in old.allocations if held.instance not in broken
        ):
            return expect_error(answer, InvalidFleet)
        if broken and isinstance(answer, InvalidFleet):
            return "refused"
        floats = any(
            held.resources.get("VCPU", 0) > _pins(held.cells) * old.legacy for held in old.allocations
        )
        if floats and isinstance(answer, InvalidFleet):
            return "crowded"  # the shared set may be too small for them
        expect_success(answer)
        new = scene.after.host(self.name)
        shared = {cpu for cell in old.cells for cpu in cell.cpus} - {*self.dedicated}
        expect(({*new.cpu_dedicated_set}, {*new.cpu_shared_set}), ({*self.dedicated}, shared))
        sets = {"cpu_dedicated_set": new.cpu_dedicated_set, "cpu_shared_set": new.cpu_shared_set}
        scene.model.hosts[self.name] = inventory_of(attrs.evolve(old, **sets))
        for instance, guest in list(scene.model.guests.items()):
            scene.model.keep(instance, *map(self._converted, guest.claims))
        for name, slot in scene.model.slots.items():
            scene.model.slots[name] = attrs.evolve(slot, claims=tuple(map(self._converted, slot.claims)))
        return "converted" if old.legacy and any(map(cpus_of, old.allocations)) else "done"

    def _converted(self, claim):
        resources, cells, devices = claim.hardware
        if claim.host != self.name or "PCPU" in resources or not _pins(cells):
            return claim
        others = {name: amount for name, amount in resources.items() if name != "VCPU"}
        pcpus = _pins(cells) + sum(len(cell.reserved_cpus) for cell in cells)
        return attrs.evolve(claim, hardware=({**others, "PCPU": pcpus}, cells, devices))


def _pins(cells):
    return sum(len(cell.pins) for cell in cells)


@operation(weight=3)
def put_host(cloud, dice):
    host = host_of_kind(dice.choice(HOSTS), dice.choice(["full", *HOST_KINDS]))
    is_right = dice.random() < 0.9
    return UpdateHost(host) if (host.name in cloud.model.hosts) == is_right else AddHost(host)


@operation(weight=1)
def remove_host(cloud, dice):
    empty = [name for name in sorted(cloud.model.hosts) if not cloud.model.claims_on(name)]
    return RemoveHost(dice.choice([*empty, *empty, draw_host(cloud, dice)]))


@operation(weight=2)
def switch_host(cloud, dice):
    disabled = [host.name for host in cloud.fleet.hosts if not host.enabled]
    return SwitchHost(dice.choice(disabled), True) if disabled else SwitchHost(draw_host(cloud, dice), False)


@operation(weight=3)
def change_aggregate(cloud, dice):
    name = dice.choice(sorted(AGGREGATES))
    if dice.random() < 0.3:
        return RemoveAggregate(name)
    return SetAggregate(name, tuple(dice.sample(HOSTS, 2 if name == "east" else 1)))


@operation(weight=1)
def share_pool(cloud, dice):
    return SharePool(tuple(name for name in sorted(cloud.model.hosts) if dice.random() < 0.8))


@operation(weight=2)
def import_a_guest(cloud, dice):
    """It comes without its request. The document may not know the host's other guests, and so clash."""
    if not cloud.fleet.hosts:
        return put_host(cloud, dice)
    host = dice.choice(cloud.fleet.hosts)
    empty = attrs.evolve(host, allocations=())
    description = Request(FLAVORS[dice.choice(["floating", "pinned", "wide"])])
    request = attrs.evolve(description, instance=cloud.new_name("imported"))
    found = brute_force.find(dice.choice([host, host, empty]), request, CONF)
    return Import(
        "import a guest", Fleet((oracle.with_guest(empty, found) if found else empty,)), description
    )


@operation(weight=2)
def import_an_old_export(cloud, dice):
    return Import("import an export", dice.choice(cloud.exports or [cloud.fleet]))


@operation(weight=2)
def reshape_host(cloud, dice):
    """The dedicated set is the usual one, and mostly also whatever is pinned."""
    legacy = [host for host in cloud.fleet.hosts if host.legacy] or cloud.fleet.hosts
    if not legacy:
        return put_host(cloud, dice)
    host = dice.choice(legacy)
    dedicated = {*host_of_kind(host.name, "narrow").cpu_dedicated_set}
    pinned = {cpu for held in host.allocations for cpu in cpus_of(held)}
    leaves_shared = all({*cell.cpus} - dedicated - pinned for cell in host.cells)
    return Reshape(
        host.name, tuple(sorted(dedicated | pinned if leaves_shared and dice.random() < 0.8 else dedicated))
    )
