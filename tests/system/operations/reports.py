"""What hosts report of their status and hardware, and the devices that an operator disables."""

import attrs

from numasched import InvalidFleet
from tests.system import oracle
from tests.system.catalogue import HOSTS, REPORTED_KINDS, host_of_kind
from tests.system.model import described, inventory_of, switched
from tests.system.operations import Call, draw_host, expect, expect_error, operation


@attrs.frozen
class Report(Call):
    """``reports`` has each host's name, its status, and the kind of its hardware or None."""

    reports: tuple

    def make(self, scheduler):
        reports = {
            name: {**status, "hardware": kind and host_of_kind(name, kind)}
            for name, status, kind in self.reports
        }
        if len(reports) > 1:
            return scheduler.store.report_many(reports)
        ((name, report),) = reports.items()
        return scheduler.store.report(name, **report)

    def check(self, scene, answer):
        hosts = scene.model.hosts
        if any(name not in hosts and not kind for name, _, kind in self.reports):
            return expect_error(answer, InvalidFleet)
        was_broken, broken = set(), set()
        for name, status, kind in self.reports:
            if kind and name in hosts:
                old, hardware = hosts[name], host_of_kind(name, kind)
                hardware = attrs.evolve(hardware, enabled=old.enabled, up=old.up, metrics=old.metrics)
                hosts[name] = described(old, hardware, reported=True)
                was_broken |= oracle.broken_guests(scene.host(name))
                broken |= oracle.broken_guests(scene.host(name), hardware)
            elif kind:
                hosts[name] = inventory_of(host_of_kind(name, kind))
            hosts[name] = attrs.evolve(hosts[name], **status)
        expect(answer, sorted(broken))
        return "breaks" if broken - was_broken else "mends" if was_broken - broken else "done"


@attrs.frozen
class SwitchDevice(Call):
    name: str
    address: str
    enabled: bool

    def make(self, scheduler):
        store = scheduler.store
        return (store.enable_device if self.enabled else store.disable_device)(self.name, self.address)

    def check(self, scene, answer):
        host = scene.host(self.name)
        if host is None:
            return expect_error(answer, InvalidFleet)
        holders = {held.instance for held in host.allocations if self.address in oracle.addresses_of(held)}
        if not holders and all(
            device.address != self.address for device in host.devices + host.absent_devices
        ):
            return expect_error(answer, InvalidFleet)
        expect(answer, sorted(holders))
        scene.model.hosts[self.name] = switched(scene.model.hosts[self.name], {self.address}, self.enabled)
        return "held" if holders else "done"


def _draw_report(cloud, dice, name):
    status = dice.choice(
        [{}, {}, {"up": True}, {"up": dice.random() < 0.5}, {"metrics": {"load": dice.randrange(9)}}]
    )
    is_broken = any(host.name == name and oracle.broken_guests(host) for host in cloud.fleet.hosts)
    return name, status, dice.choice([None, *REPORTED_KINDS, *["full"] * (8 if is_broken else 1)])


@operation(weight=6)
def report(cloud, dice):
    names = dice.sample(HOSTS, 2) if dice.random() < 0.25 else [draw_host(cloud, dice)]
    return Report(tuple(_draw_report(cloud, dice, name) for name in names))


@operation(weight=3)
def switch_device(cloud, dice):
    hosts = cloud.fleet.hosts
    disabled = [(h.name, d.address) for h in hosts for d in h.devices + h.absent_devices if not d.enabled]
    if disabled and dice.random() < 0.6:
        return SwitchDevice(*dice.choice(disabled), True)
    return SwitchDevice(draw_host(cloud, dice), dice.choice(host_of_kind("a", "full").devices).address, False)
