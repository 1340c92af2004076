"""A user's filter that looks across hosts holds while schedulers race, if it names its scope."""

from collections import Counter

import pytest

from numasched import Scheduler, open_store
from numasched.testing import make_fleet, make_host, make_request
from tests.claims.support import together
from tests.kit.racks import OnePerRackFilter, Unscoped
from tests.postgres import durable_url, postgres  # noqa: F401

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
    pytest.mark.parametrize("call", ["schedule", "claim"]),
]

GROUPS, WORKERS, RACKS = 25, 3, "abc"


@pytest.fixture
def store(durable_url):  # noqa: F811
    """Each worker has its own host in each rack, so that no conflict over a host can hide a race."""
    hosts = [
        make_host(f"{rack}{worker}", metadata={"rack": rack}) for rack in RACKS for worker in range(WORKERS)
    ]
    with open_store(durable_url) as opened:
        opened.import_fleet(make_fleet(hosts))
        yield opened


def broken_groups(store, filter_class, call, overlap):
    """Let every worker place one member of each group, and count the groups with two in a rack.

    With ``overlap`` the workers wait for each other inside the filter, so all read before any commits.
    """

    def work(worker, meet):
        waits = []

        class Waiting(filter_class):
            def checks(self, *arguments):
                while waits:
                    waits.pop()()
                return super().checks(*arguments)

        # Without weighers, all workers prefer the same rack.
        scheduler = Scheduler(store, {"filter_scheduler": {"weight_classes": []}}, filters=[Waiting()])
        others = [f"{rack}{other}" for rack in RACKS for other in range(WORKERS) if other != worker]
        for number in range(GROUPS):
            group = {"name": f"g{number}", "policy": "anti-affinity"}
            member = make_request(
                1, 256, instance=f"{number}-{worker}", server_group=group, ignore_hosts=others
            )
            (best,) = scheduler.select(member) if call == "claim" else [None]
            meet()
            waits += [meet] * overlap
            if best is None:
                scheduler.schedule(member)
            else:
                assert any(scheduler.claim(selection) for selection in (best, *best.alternates))

    together(WORKERS, work)
    members = Counter(
        (allocation.server_group, host.metadata["rack"])
        for host in store.export_fleet().hosts
        for allocation in host.allocations
    )
    assert members.total() == GROUPS * WORKERS
    return len({group for (group, _), count in members.items() if count > 1})


@pytest.mark.parametrize("overlap", [False, True], ids=["free-running", "overlapping"])
def test_no_group_gets_two_members_in_a_rack(store, call, overlap):
    assert broken_groups(store, OnePerRackFilter, call, overlap) == 0


def test_without_a_scope_the_same_race_breaks_every_group(store, call):
    assert broken_groups(store, Unscoped, call, overlap=True) == GROUPS
