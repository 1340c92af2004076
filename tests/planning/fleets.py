"""Small fleets for planning tests, and a replay that checks a plan by the public calls alone."""

from numasched import Scheduler, dump, load_fleet
from numasched.planning._group_moves import in_commits
from numasched.testing import CONFIG, make_fleet, make_host, make_request


def flat_host(name, vcpus, **keys):
    """A host without cells, on which only VCPU is scarce."""
    return make_host(name, vcpus=vcpus, legacy=True, cpu_allocation_ratio=1.0, **keys)


def pinning_host(name, cpus, cells=2, **keys):
    """A host with this many dedicated CPUs on each cell."""
    return make_host(name, sockets=cells, cores=cpus, threads=1, shared_cores=0, **keys)


def scheduler_of(*hosts, conf=CONFIG, aggregates=(), device_profiles=(), **plugins):
    fleet = make_fleet(list(hosts), aggregates=aggregates, device_profiles=device_profiles)
    return Scheduler(fleet, conf, **plugins)


def boot(scheduler, instance, host, vcpus=2, memory_mb=512, extra_specs=None, **keys):
    request = make_request(vcpus, memory_mb, extra_specs, instance=instance, force_hosts=[host], **keys)
    return scheduler.schedule(request)[0]


def with_stored_specs(scheduler, instance, extra_specs):
    """A scheduler on which this guest's stored flavor has these extra specs, however wrong they are."""
    document = dump(scheduler.fleet)
    for host in document["hosts"]:
        for held in host.get("allocations", ()):
            if held["instance"] == instance:
                held["request"]["flavor"]["extra_specs"] = extra_specs
    return Scheduler(load_fleet(document), scheduler.conf)


def with_filters(*names, **options):
    return {**CONFIG, "filter_scheduler": {"enabled_filters": ["ComputeFilter", *names], **options}}


def guests_by_host(scheduler):
    return {host.name: sorted(held.instance for held in host.allocations) for host in scheduler.fleet.hosts}


def replay(scheduler, plan, **plugins):
    """A scheduler on which the plan has been carried out, each move to a host that every filter passes."""
    after = Scheduler(scheduler.fleet, scheduler.conf, **plugins)
    for moves in in_commits(plan.moves):
        assert all(move.instance in guests_by_host(after)[move.source] for move in moves)
        names = {host.name for host in after.fleet.hosts}
        after.schedule_all(
            {
                "instance": move.instance,
                "operation": move.operation,
                "ignore_hosts": sorted(names - {move.destination}),
            }
            for move in moves
        )
        assert all(after.confirm(move.instance) for move in moves)
    return after
