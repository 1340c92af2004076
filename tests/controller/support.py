"""A small fleet, and the database as a controller's own code sees it."""

import multiprocessing
import sqlite3
import time
from contextlib import closing, contextmanager, suppress

from numasched import Scheduler, open_store
from numasched.testing import make_fleet, make_host, make_request
from tests.stores.support import finish, start

FLEET = make_fleet([make_host(name) for name in "abc"])


def boot(instance, vcpus=1, **keys):
    return make_request(vcpus, 256, instance=instance, **{"project_id": "acme", **keys})


def connect(url):
    if url.startswith("sqlite"):
        return closing(sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None))
    import psycopg

    return closing(psycopg.connect(url, autocommit=True, prepare_threshold=None))


def query(url, sql):
    with connect(url) as connection:
        cursor = connection.execute(sql)
        return sorted(cursor.fetchall()) if cursor.description else None


@contextmanager
def claims_locked(url):
    """Make every claim wait, as a stuck writer would."""
    with connect(url) as connection:
        if url.startswith("sqlite"):
            connection.execute("BEGIN IMMEDIATE")
        else:
            connection.execute("BEGIN; SELECT FROM numasched_store_generations FOR UPDATE")
        yield
        connection.execute("ROLLBACK")


def insert_servers(cursor, selections):
    for selection in selections:
        cursor.execute(f"INSERT INTO servers VALUES ('{selection.instance}', '{selection.host}')")


def guests(store):
    return sorted(held.instance for host in store.export_fleet().hosts for held in host.allocations)


class OverQuota(Exception):
    pass


def race_for_quota(url, vcpus):
    """Let three processes ask for twice the quota. Each has its own host, so that no claims conflict."""
    together = multiprocessing.get_context("fork").Barrier(3)

    def work(host):
        def record(cursor, selections):
            if store.usage("acme")["VCPU"] > vcpus:
                raise OverQuota
            insert_servers(cursor, selections)
            time.sleep(0.02)  # long enough for the others to count without this claim, if they could

        with open_store(url) as store:
            scheduler = Scheduler(store)
            together.wait(30)
            for number in range(2 * vcpus // 3):
                with suppress(OverQuota):
                    scheduler.schedule(boot(f"{host}{number}", force_hosts=[host]), in_transaction=record)

    finish(*[start(work, host) for host in "abc"])
