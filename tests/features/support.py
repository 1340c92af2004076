from concurrent.futures import ThreadPoolExecutor

from numasched import NoValidHost, Scheduler, dump
from numasched.testing import CONFIG, DEVICE_PROFILES, make_fleet


def fleet_of(*hosts, **parts):
    return make_fleet(hosts, **{"device_profiles": DEVICE_PROFILES, **parts})


def scheduler_of(*hosts, store=None, conf=None, **parts):
    fleet = fleet_of(*hosts, **parts)
    if store is not None:
        store.import_fleet(fleet)
    return Scheduler(store or fleet, {**CONFIG, **(conf or {})})


def ranked(scheduler, request):
    return [each.host for each in scheduler.rank(request)]


def placed(scheduler, request):
    (selection,) = scheduler.schedule(request)
    return selection


def refusals(scheduler, request):
    """The code of each refusing host's first reason."""
    verdicts = dump(scheduler.explain(request))["hosts"]
    return {name: verdict["reasons"][0]["code"] for name, verdict in verdicts.items() if verdict["reasons"]}


def devices_of(scheduler, selection):
    by_address = {device.address: device for device in scheduler.fleet.host(selection.host).devices}
    return [by_address[entry.address] for entry in selection.allocation.devices]


def fill(scheduler, request):
    """The selections for as many such guests as fit."""
    selections = []
    try:
        while True:
            selections += scheduler.schedule(request)
    except NoValidHost:
        return selections


def together(*jobs):
    """Run the functions at once, and return their results."""
    with ThreadPoolExecutor(len(jobs)) as pool:
        return [future.result() for future in [pool.submit(job) for job in jobs]]
