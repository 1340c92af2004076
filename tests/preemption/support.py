"""Small clouds that are full of spot guests."""

from numasched import Scheduler
from numasched.operations import audit
from numasched.testing import CONFIG, make_fleet, make_host, make_request


def host(name, cpus=8, **keys):
    """One cell of dedicated CPUs, without SMT."""
    return make_host(name, **{"sockets": 1, "cores": cpus, "threads": 1, "shared_cores": 0, **keys})


def guest(instance, cpus=4, priority=0, on=None, specs=None, memory_mb=1024, **keys):
    keys |= {"force_hosts": [on]} if on else {}
    return make_request(cpus, memory_mb, specs, pinned=True, instance=instance, priority=priority, **keys)


def spot(instance, cpus=4, priority=0, on=None, **keys):
    return guest(instance, cpus, priority, on, preemptible=True, **keys)


def urgent(instance="new", cpus=4, priority=10, **keys):
    return guest(instance, cpus, priority, preempt=True, **keys)


def cloud(hosts, *guests, conf=CONFIG, **keys):
    scheduler = Scheduler(make_fleet(hosts, **keys), conf)
    for request in guests:
        scheduler.schedule(request)
    return scheduler


def outcome(selections):
    return [(selection.host, *selection.victims) for selection in selections]


def held(scheduler, instance):
    return scheduler.store.find(instance)[-1][1]


def pins(allocation):
    return {cpu for cell in allocation.cells for cpu in cell.pins.values()}


def findings(scheduler, **keys):
    return [finding.kind for finding in audit(scheduler.fleet, conf=scheduler.conf, **keys).findings]
