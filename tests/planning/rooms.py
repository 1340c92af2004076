"""Small fleets to make room in."""

import attrs

from numasched import NoValidHost, Scheduler
from numasched.testing import make_fleet, make_request


def pinned(vcpus, instance="new", memory_mb=1024, **keys):
    return make_request(vcpus, memory_mb, pinned=True, instance=instance, **keys)


def occupied(*pairs, conf=None, **plugins):
    """A scheduler for (host, its guests) pairs. A number is a pinned guest, named as in a1, a2."""
    scheduler = Scheduler(make_fleet([each for each, _ in pairs]), conf, **plugins)
    for each, guests in pairs:
        for number, guest in enumerate(guests, 1):
            request = pinned(guest, f"{each.name}{number}") if isinstance(guest, int) else guest
            scheduler.schedule(attrs.evolve(request, force_hosts=(each.name,)))
    return scheduler


def fits(scheduler, request):
    try:
        return bool(scheduler.select(request))
    except NoValidHost:
        return False
