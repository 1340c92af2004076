"""A small fleet of racks, and requests for members of a group."""

from numasched.testing import make_fleet, make_racks

TOGETHER = {"label": "rack", "policy": "affinity"}
APART = {"label": "rack", "policy": "anti-affinity"}


def racks(count=3, hosts=2, vcpus=8, extra=()):
    """Hosts ``r0-0``, ``r0-1`` and so on. Each pair of racks shares a leaf."""
    return make_fleet(make_racks(count, hosts, vcpus=vcpus, cpu_allocation_ratio=1), *extra)


def member(instance, *scopes, on=None, policy=None, vcpus=2, group="g", **keys):
    return {
        "instance": instance,
        "flavor": {"vcpus": vcpus, "memory_mb": 512},
        "server_group": {"name": group, "policy": policy, "scopes": list(scopes)},
        "force_hosts": on,
        **keys,
    }


def move(instance, to=None, operation="live-migrate", **keys):
    return {"instance": instance, "operation": operation, "force_hosts": to, **keys}


def racks_for(scheduler, request):
    return {ranked.host[:2] for ranked in scheduler.rank(request)}
