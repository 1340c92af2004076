"""An exception at any point of a call leaves a scheduler answering as a fresh one does."""

import contextlib
import gc
import inspect
import itertools
import sys

import pytest

from numasched import PluginError, Scheduler, dump
from numasched.operations import audit
from numasched.testing import make_request
from tests.scheduler.support import small_fleet, small_host

CONF = {"filter_scheduler": {"enabled_filters": ["AggregateMultiTenancyIsolation"]}}
PROBE = make_request(
    2, 512, pinned=True, project_id="other", server_group={"name": "g", "policy": "anti-affinity"}
)


@contextlib.contextmanager
def raising_at(point, error):
    """Raise where a signal handler could: as a function starts, or as a built-in one returns."""
    points = itertools.count()

    def profile(frame, event, argument):
        # An unfinished generator is entered once more to be closed, and Python drops what that raises.
        starts = event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
        if (starts or event == "c_return") and next(points) == point:
            raise error

    gc.disable()  # an exception in a finalizer would be dropped too
    sys.setprofile(profile)
    try:
        yield
    finally:
        sys.setprofile(None)
        gc.enable()


def vm(instance, **keys):
    return make_request(1, 512, pinned=True, instance=instance, server_group={"name": "g"}, **keys)


def change_everything(store):
    store.set_aggregate({"name": "own", "hosts": ["a"], "metadata": {"filter_tenant_id": "owner"}})
    store.add_host(small_host("d"))
    store.remove_host("c")


BOOT, BATCH = vm("new", request_id="r"), vm("new", num_instances=3)
CASES = {
    "catching up with hosts": (change_everything, lambda scheduler: scheduler.rank(PROBE)),
    "catching up with a release": (
        lambda store: Scheduler(store).release("old"),
        lambda scheduler: scheduler.fleet,
    ),
    "a boot": (None, lambda scheduler: scheduler.schedule(BOOT)),
    "a batch": (None, lambda scheduler: scheduler.schedule(BATCH)),
    "a move": (None, lambda scheduler: scheduler.schedule({"instance": "old", "operation": "migrate"})),
    "a release": (None, lambda scheduler: scheduler.release("old")),
    "removing a host": (None, lambda scheduler: scheduler.store.remove_host("c")),
}


@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])
@pytest.mark.parametrize("case", CASES)
def test_a_scheduler_is_right_after_an_exception_at_any_point(case, error):
    before, call = CASES[case]
    fleet, fresh_answers = small_fleet("abc"), {}
    # Every seventh point keeps it quick. The two errors take different ones.
    for point in itertools.count(3 * (error is TimeoutError), 7):
        scheduler = Scheduler(fleet, CONF)
        scheduler.schedule(vm("old"))
        scheduler.rank(PROBE)
        if before:
            before(scheduler.store)
        injected = error()
        with contextlib.suppress(error, PluginError), raising_at(point, injected):
            call(scheduler)
        stored = scheduler.store.export_fleet()
        if stored not in fresh_answers:
            assert audit(stored).clean
            fresh_answers[stored] = dump(Scheduler(stored, CONF).explain(PROBE))
        assert scheduler.fleet == stored, point
        assert dump(scheduler.explain(PROBE)) == fresh_answers[stored], point
        assert scheduler.release("old") == any(
            host.allocations and host.allocations[0].instance == "old" for host in stored.hosts
        )
        if injected.__traceback__ is None:
            break
    assert point > 7 and len(fresh_answers) <= 2  # the call was done whole, or not at all
