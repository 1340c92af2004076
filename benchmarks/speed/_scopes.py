"""What a member of a group with scopes costs, on a fleet in racks."""

from __future__ import annotations

import attrs

from benchmarks.speed._common import workloads
from benchmarks.speed._timing import Pair, compare_decisions
from numasched import Fleet, Request, Scheduler, load_request
from numasched.model import GroupScope, ServerGroup

#: The scopes of each measured group.
SCOPES = {
    "hard scopes": (GroupScope("leaf", "affinity"), GroupScope("rack", "anti-affinity", 4)),
    "soft scope": (GroupScope("rack", "soft-anti-affinity"),),
}

_HOSTS_PER_RACK = 20
_RACKS_PER_LEAF = 8
_MEMBERS = 16


def in_racks(fleet: Fleet) -> Fleet:
    def labels(rack: int) -> dict[str, str]:
        return {"rack": f"r{rack}", "leaf": f"l{rack // _RACKS_PER_LEAF}"}

    hosts = [attrs.evolve(host, labels=labels(n // _HOSTS_PER_RACK)) for n, host in enumerate(fleet.hosts)]
    return attrs.evolve(fleet, hosts=hosts)


def first_member(request: Request) -> Request:
    group = ServerGroup("new", scopes=[GroupScope("rack", "affinity")])
    return load_request(attrs.evolve(request, server_group=group))


def next_member(scheduler: Scheduler, request: Request, name: str) -> Request:
    """Place the group's first members, and return the request for one more."""
    member = load_request(attrs.evolve(request, server_group=ServerGroup(name, scopes=SCOPES[name])))
    # Placed one by one, they would start in the tightest leaf, which may not hold them all.
    last, *_ = scheduler.schedule(attrs.evolve(member, num_instances=_MEMBERS))
    scheduler.release(last.instance)
    if not scheduler.rank(member):
        raise AssertionError("the group has no room for another member")
    return member


def costs(plain: Scheduler, request: Request) -> dict[str, Pair]:
    racked = Scheduler(in_racks(plain.fleet), workloads.CONFIG)

    def cost(member: Request) -> Pair:
        return compare_decisions((racked, member), (plain, request))

    pairs = {name: cost(next_member(racked, request, name)) for name in SCOPES}
    return {**pairs, "first member": cost(first_member(request))}
