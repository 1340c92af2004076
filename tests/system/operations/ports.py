"""A running guest gains or drops a port."""

import attrs

from numasched import InvalidRequest, NoValidHost
from tests.system.catalogue import EGRESS, PORTS
from tests.system.invariants import same_view
from tests.system.model import allocations_of, hardware_of
from tests.system.operations import UNHEARD, Call, draw_guest, expect, expect_error, expect_success, operation


@attrs.frozen
class ChangePort(Call):
    topic: str
    instance: str
    port: object

    @property
    def instances(self):
        return (self.instance,)

    def make(self, scheduler):
        if self.topic == "attach":
            return scheduler.attach_port(self.instance, self.port)
        return scheduler.detach_port(self.instance, self.port.id)

    def twin(self, cloud, dice):
        return attach_port(cloud, dice)

    def check(self, scene, answer):
        guest = scene.model.guests.get(self.instance)
        if guest is None or guest.moving:
            expect_error(answer, InvalidRequest)
            return "invalid"
        (claim,) = guest.claims
        (resources, cells, devices), ports = claim.hardware, claim.description.ports
        bandwidth = {(EGRESS, "link", self.port.id): 600} if self.port.resource_request else {}
        if self.topic == "detach":
            resources = {key: amount for key, amount in resources.items() if key not in bandwidth}
            ports = tuple(port for port in ports if port != self.port)
            devices = frozenset(entry for entry in devices if entry.requester != self.port.id)
        elif self.port not in ports:
            usable = self._usable_vfs(scene.host(claim.host), cells)
            if not usable or (bandwidth and not self._has_bandwidth(scene.host(claim.host))):
                return expect_error(answer, NoValidHost)
            expect_success(answer)
            ((_, stored),) = allocations_of(scene.after, self.instance)
            added = [entry for entry in stored.devices if entry.requester == self.port.id]
            assert len(added) == 1 and added[0].address in usable, (
                f"the port has {added}, not one of {usable}"
            )
            ports, devices = (*ports, self.port), devices | {*added}
            resources = {**resources, **bandwidth}
        expect_success(answer)
        ((_, before),), ((_, after),) = (
            allocations_of(fleet, self.instance) for fleet in (scene.before, scene.after)
        )
        same_view((before, scene.host(claim.host)), (after, scene.after.host(claim.host)), self.port.id)
        hardware, description = (resources, cells, devices), attrs.evolve(claim.description, ports=ports)
        if answer is not UNHEARD:
            expect((answer.host, hardware_of(answer.allocation)), (claim.host, hardware))
        scene.model.keep(self.instance, attrs.evolve(claim, hardware=hardware, description=description))
        return "idle" if hardware == claim.hardware else "done"

    def _has_bandwidth(self, host):
        """The link has enough for one port."""
        taken = any(entry.name == "link" for held in host.allocations for entry in held.providers)
        return host.providers and not taken

    def _usable_vfs(self, host, cells):
        held = {entry.address for allocation in host.allocations for entry in allocation.devices}
        anywhere = not cells or self.port.numa_affinity_policy == "preferred"
        near = {cell.host_cell for cell in cells}
        return {
            vf.address
            for vf in host.devices
            if vf.type == "type-VF"
            and vf.enabled
            and vf.tags["physical_network"] == self.port.physnet
            and (anywhere or vf.cell in near)
        } - held


@operation(weight=3)
def attach_port(cloud, dice):
    return ChangePort("attach", draw_guest(cloud, dice, lambda guest: not guest.moving), dice.choice(PORTS))


@operation(weight=2)
def detach_port(cloud, dice):
    instance = draw_guest(cloud, dice, lambda guest: guest.description.ports)
    guest = cloud.model.guests.get(instance)
    return ChangePort("detach", instance, dice.choice((guest and guest.description.ports) or PORTS))
