"""The awaited calls: their signatures, their timeouts, and what goes on while a claim waits for a lock."""

import asyncio
import contextvars
import inspect
import threading

import pytest

from numasched import (
    AsyncScheduler,
    AsyncStore,
    InvalidInput,
    NoValidHost,
    Scheduler,
    Store,
    StoreUnavailable,
)
from numasched.planning import capacity
from tests.controller.support import FLEET, boot, claims_locked, guests, query
from tests.stores.support import finish, start

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

NEVER_BLOCK = {"subscribe", "unsubscribe"}


@pytest.mark.parametrize(("blocking", "awaited"), [(Scheduler, AsyncScheduler), (Store, AsyncStore)])
def test_every_call_has_an_awaited_twin_that_passes_on_its_typed_arguments(blocking, awaited, monkeypatch):
    instance = awaited(Scheduler(FLEET).store)
    for name, member in vars(blocking).items():
        if name.startswith("_") or name in NEVER_BLOCK:
            continue
        twin = getattr(awaited, name)
        if isinstance(member, property):
            continue
        wanted, found = inspect.signature(member), inspect.signature(twin)
        *parameters, timeout = found.parameters.values()
        assert inspect.iscoroutinefunction(twin), name
        assert found.replace(parameters=parameters) == wanted, name
        assert (timeout.name, timeout.annotation) == ("timeout", "float | None"), name
        monkeypatch.setattr(blocking, name, lambda *args, bind=wanted.bind, **kw: bind(*args, **kw).arguments)
        given = {parameter.name: object() for parameter in parameters[1:]}
        assert given.items() <= asyncio.run(twin(instance, **given)).items(), name


def test_every_call_that_writes_takes_in_transaction():
    reads = ("select", "rank", "explain", "reservations")
    for name, call in inspect.getmembers(Scheduler, inspect.isfunction):
        if not name.startswith(("_", *reads)):
            assert "in_transaction" in inspect.signature(call).parameters, name


def test_results_errors_and_context_come_through(store):
    user, seen = contextvars.ContextVar("user"), []

    def record(cursor, selections):
        seen.append((user.get(), threading.current_thread() is threading.main_thread()))

    async def main():
        user.set("ann")
        scheduler = AsyncScheduler(store)
        (placed,) = await scheduler.schedule(boot("vm"), in_transaction=record)
        assert await AsyncStore(store).find("vm") == [(placed.host, placed.allocation)]
        assert await scheduler.fleet == store.export_fleet()
        assert await scheduler.run(capacity, boot("next")) == capacity(Scheduler(store), boot("next"))
        with pytest.raises(NoValidHost):
            await scheduler.schedule(boot("huge", 4000))
        with pytest.raises(RuntimeError, match="StopIteration"):
            await scheduler.release("vm", in_transaction=lambda *_: next(iter(())))

    asyncio.run(main())
    assert seen == [("ann", False)]


def test_concurrent_calls_share_commits(durable, monkeypatch):
    commit, sizes = durable._backend.commit, []

    def counting(write):
        sizes.append(sum(len(change.added) for change in write.hosts))
        threading.Event().wait(0.05)
        return commit(write)

    async def main():
        scheduler = AsyncScheduler(durable)
        await asyncio.gather(*[scheduler.schedule(boot(f"vm{n}"), in_transaction=record) for n in range(12)])

    def record(cursor, selections):
        recorded.extend(selection.instance for selection in selections)

    recorded = []
    monkeypatch.setattr(durable._backend, "commit", counting)
    asyncio.run(main())
    assert sum(sizes) == 12 and max(sizes) > 1 and sorted(recorded) == guests(durable)


def test_reads_and_reports_go_on_while_a_claim_waits_for_a_lock(durable, durable_url):
    async def main():
        scheduler, store = AsyncScheduler(durable, timeout=20), AsyncStore(durable, timeout=20)
        await scheduler.schedule(boot("old"))
        with claims_locked(durable_url):
            claims = asyncio.gather(*[scheduler.schedule(boot(f"vm{n}")) for n in range(3)])
            await asyncio.sleep(0.2)
            assert await scheduler.select(boot("other")) and await scheduler.explain(boot("other"))
            assert await store.find("old") and await store.usage("acme")
            if durable_url.startswith("postgresql"):  # SQLite has one lock for all writes
                await store.report_many({name: {"metrics": {"inlet": 20}} for name in "abc"})
                assert await scheduler.rank(boot("other"))
            assert not claims.done()
        await claims
        assert await scheduler.fleet == await store.export_fleet()

    asyncio.run(main())
    assert guests(durable) == ["old", "vm0", "vm1", "vm2"]


async def until_no_write_runs(scheduler):
    """A write with nothing to do takes its turn after the others, but needs no lock in the database."""
    assert await scheduler.release("nobody", timeout=20) is False


@pytest.mark.parametrize("how", ["timeout", "cancel"])
def test_giving_up_ends_the_wait_for_a_lock_and_the_call_can_be_repeated(durable, durable_url, how):
    async def main():
        scheduler = AsyncScheduler(durable)
        await until_no_write_runs(scheduler)
        with claims_locked(durable_url):
            with pytest.raises(TimeoutError) as caught:
                if how == "timeout":
                    await scheduler.schedule(boot("vm"), timeout=0.2)
                else:
                    await asyncio.wait_for(scheduler.schedule(boot("vm")), 0.2)
            assert isinstance(caught.value, StoreUnavailable) == (how == "timeout")
            await until_no_write_runs(scheduler)
        assert guests(durable) == []
        await scheduler.schedule(boot("vm"))

    asyncio.run(main())
    assert guests(durable) == ["vm"]


def test_a_timeout_in_a_shared_commit_leaves_the_other_calls_waiting(durable, durable_url):
    async def main():
        scheduler = AsyncScheduler(durable)
        await until_no_write_runs(scheduler)
        with claims_locked(durable_url):
            calls = {}
            for name, timeout in [("first", 0.3), ("patient", 30), ("hasty", 0.6), ("calm", 30)]:
                calls[name] = asyncio.create_task(scheduler.schedule(boot(name), timeout=timeout))
                await asyncio.sleep(0.03)
            await asyncio.wait([calls["first"], calls["hasty"]])
            await asyncio.sleep(0.3)
        return await asyncio.gather(*calls.values(), return_exceptions=True)

    assert [isinstance(result, TimeoutError) for result in asyncio.run(main())] == [True, False, True, False]
    assert guests(durable) == ["calm", "patient"]


@pytest.mark.parametrize("driver", ["postgresql", "postgresql+psycopg2"])
def test_a_timeout_ends_a_statement_of_the_callers_own(driver, postgres):
    async def main(url):
        async with await AsyncStore.open(url.replace("postgresql", driver)) as store:
            await store.import_fleet(FLEET)
            scheduler = AsyncScheduler(store)
            await until_no_write_runs(scheduler)
            with pytest.raises(TimeoutError):
                await scheduler.schedule(boot("vm"), in_transaction=sleep, timeout=0.3)
            await until_no_write_runs(scheduler)
            assert await store.find("vm") == []
            assert query(url, "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'") == []

    def sleep(cursor, selections):
        cursor.execute("SELECT pg_sleep(600)")

    with postgres.database() as url:
        asyncio.run(main(url))


def test_it_works_after_a_fork():
    scheduler = AsyncScheduler(FLEET, timeout=20)
    asyncio.run(scheduler.schedule(boot("parent")))
    finish(start(lambda: asyncio.run(scheduler.schedule(boot("child")))))


@pytest.mark.parametrize("timeout", [-1, float("nan"), "5", True])
def test_a_timeout_must_be_seconds(timeout):
    with pytest.raises(InvalidInput, match="timeout"):
        asyncio.run(AsyncScheduler(FLEET).release("vm", timeout=timeout))
