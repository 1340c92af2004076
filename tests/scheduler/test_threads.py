"""Threads that call one scheduler at once share a commit, and each hears only of its own call."""

import contextvars
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from numasched import InvalidRequest, NoValidHost, PluginError, Scheduler, open_store
from numasched.filters import Filter
from numasched.operations import audit
from numasched.testing import make_request
from tests.postgres import durable_url  # noqa: F401
from tests.scheduler.support import small_fleet

CALLER = contextvars.ContextVar("caller")


class Gate(Filter):
    """Holds the decision for the instance "first" until the other calls have queued up behind it."""

    def __init__(self, observer):
        self.entered, self.opened = threading.Event(), threading.Event()
        self.observer = observer
        #: For each instance, the caller whose context it was decided in and the claims that were durable.
        self.seen = {}

    def applies(self, request):
        if request.instance == "first":
            self.entered.set()
            self.opened.wait(30)
        if request.instance == "broken":
            raise ZeroDivisionError
        if request.instance == "interrupted":
            raise KeyboardInterrupt
        self.seen[request.instance] = CALLER.get(None), stored(self.observer)
        return False

    def host_passes(self, host, request):
        return True


def stored(store):
    return {held.instance for host in store.export_fleet().hosts for held in host.allocations}


def vm(instance, vcpus=1, **keys):
    return make_request(vcpus, 512, pinned=True, instance=instance, **keys)


class Cloud:
    def __init__(self, store, observer):
        store.import_fleet(small_fleet("ab"))
        self.observer, self.gate = observer, Gate(observer)
        self.scheduler = Scheduler(store, filters=[self.gate])

    def at_once(self, *calls):
        """Queue the calls in order behind a boot. Return each one's answer or exception."""
        with ThreadPoolExecutor(len(calls) + 1) as pool:
            pool.submit(self.scheduler.schedule, vm("first"))
            assert self.gate.entered.wait(30)
            futures = []
            for call in calls:
                futures.append(pool.submit(call))
                time.sleep(0.1)
            self.gate.opened.set()
        return [future.exception() or future.result() for future in futures]

    def boot(self, request):
        def call():
            CALLER.set(request.instance)
            selections = self.scheduler.schedule(request)
            assert {selection.instance for selection in selections} <= stored(self.observer)
            return selections

        return call


@pytest.fixture
def cloud(durable_url):  # noqa: F811
    with open_store(durable_url) as store, open_store(durable_url) as observer:
        yield Cloud(store, observer)


def test_queued_calls_share_one_commit_and_keep_their_contexts(cloud):
    instances = [f"vm-{number}" for number in range(5)]
    answers = cloud.at_once(*[cloud.boot(vm(instance)) for instance in instances])
    assert [answer[0].instance for answer in answers] == instances
    assert [cloud.gate.seen[instance] for instance in instances] == [(name, {"first"}) for name in instances]
    assert not audit(cloud.observer).findings


def test_members_of_a_group_see_each_other_within_a_commit(cloud):
    group = {"name": "apart", "policy": "anti-affinity"}
    first, second, third = cloud.at_once(*[cloud.boot(vm(name, server_group=group)) for name in "xyz"])
    assert {first[0].host, second[0].host} == {"a", "b"}
    assert isinstance(third, NoValidHost)


def test_an_error_or_a_refused_batch_harms_no_other_caller(cloud):
    answers = cloud.at_once(
        cloud.boot(vm("x")),
        cloud.boot(vm("broken")),
        cloud.boot(vm("batch", 2, num_instances=9)),
        lambda: cloud.scheduler.schedule({"instance": "nobody", "operation": "migrate"}),
        cloud.boot(vm("y")),
    )
    assert list(map(type, answers)) == [list, PluginError, NoValidHost, InvalidRequest, list]
    assert stored(cloud.observer) == {"first", "x", "y"}


def test_calls_for_one_instance_take_effect_in_turn(cloud):
    boot = vm("x", request_id="req-1")
    placed, released = cloud.at_once(
        lambda: cloud.scheduler.schedule(boot), lambda: cloud.scheduler.release("x")
    )
    assert (placed[0].instance, released) == ("x", True)
    with pytest.raises(InvalidRequest, match="released"):
        cloud.scheduler.schedule(boot)


def test_the_others_go_on_when_their_leader_is_interrupted(cloud):
    leader, *others = cloud.at_once(*[cloud.boot(vm(name)) for name in ("interrupted", "x", "y")])
    assert isinstance(leader, KeyboardInterrupt)
    assert [answer[0].instance for answer in others] == ["x", "y"]
    assert stored(cloud.observer) == {"first", "x", "y"}
