from numasched.filters import Filter
from numasched.testing import make_fleet, make_host


def small_host(name, **keys):
    """One cell with four dedicated CPUs and two shared ones."""
    return make_host(name, **{"sockets": 1, "cores": 3, "memory_mb": 16384, **keys})


def small_fleet(names="ab", **keys):
    return make_fleet([small_host(name, **keys) for name in names])


def held(scheduler):
    """The instances on each host that has any."""
    hosts = scheduler.fleet.hosts
    return {host.name: [one.instance for one in host.allocations] for host in hosts if host.allocations}


def names(ranked):
    return [one.host for one in ranked]


def conf(**options):
    return {"filter_scheduler": options}


class Meanwhile(Filter):
    """Lets a rival act between a scheduler's reading and its commit, once for each action."""

    def __init__(self, *actions):
        self.actions = list(actions)
        self.asked = []

    def applies(self, request):
        if self.actions:
            self.actions.pop(0)()
        return True

    def host_passes(self, host, request):
        self.asked.append(host.name)
        return True
