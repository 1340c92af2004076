from numasched import Scheduler
from numasched.testing import make_fleet, make_host, make_request


def host_in(name, *metadata, **keys):
    """A host in one aggregate of its own for each mapping."""
    aggregates = [{"name": f"{name}{number}", "metadata": each} for number, each in enumerate(metadata)]
    return make_host(name, aggregates=aggregates, **keys)


def running(name, *instances, group=None, **keys):
    labels = {"server_group": group} if group else {}
    return make_host(name, allocations=[{"instance": each, **labels} for each in instances], **keys)


def scheduler_with(hosts, filters=(), weighers=(), groups=None, **options):
    options |= {"enabled_filters": list(filters), "weight_classes": list(weighers)}
    return Scheduler(make_fleet(hosts), {"filter_scheduler": options, **(groups or {})})


def passing(scheduler, request=None):
    """The names of the hosts that pass, run together. Each of the others has a reason in words."""
    request = request or make_request()
    names = sorted(one.host for one in scheduler.rank(request))
    for name, verdict in scheduler.explain(request).hosts.items():
        assert verdict.fits == (name in names)
        assert verdict.fits or " " in str(verdict.reasons[0]) or verdict.reasons[0].code.startswith("host-")
    return "".join(names)


def weights(scheduler, request=None):
    return {one.host: one.weight for one in scheduler.rank(request or make_request())}
