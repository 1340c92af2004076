"""A real Placement service on a loopback port, with plain HTTP to look at it from outside."""

import json
import os
import socket
import sqlite3
import subprocess
import sys
import urllib.error
import urllib.request
import uuid
from collections import Counter
from contextlib import closing

TOKEN = "s3cret-t0ken"
_HEADERS = {
    "X-Auth-Token": "admin",
    "X-Roles": "admin,service",
    "OpenStack-API-Version": "placement 1.39",
    "Content-Type": "application/json",
    "Accept": "application/json",
}


class Service:
    """Runs Placement with one worker, since its SQLite database cannot serve more."""

    def __init__(self, folder):
        self._folder = folder
        self._database = folder / "placement.db"
        (folder / "placement.conf").write_text(
            "[api]\nauth_strategy = noauth2\n"
            f"[placement_database]\nconnection = sqlite:///{self._database}\n"
            "sync_on_startup = true\nsqlite_synchronous = false\n"
        )
        with socket.create_server(("127.0.0.1", 0)) as listener, (folder / "log").open("w") as log:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            arguments = ["-b", f"fd://{listener.fileno()}", "-t", "300", "placement.wsgi.api:application"]
            self._process = subprocess.Popen(
                [sys.executable, "-m", "gunicorn", *arguments],
                env={**os.environ, "OS_PLACEMENT_CONFIG_DIR": str(folder), "HOME": str(folder)},
                cwd=folder,
                pass_fds=[listener.fileno()],
                stdout=log,
                stderr=log,
            )
        try:
            self.call("GET", "/")
        except OSError:
            self.stop()
            raise RuntimeError(f"Placement did not start:\n{(folder / 'log').read_text()}") from None
        self._empty = self.snapshot()

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def snapshot(self):
        copy = sqlite3.connect(":memory:")
        with closing(sqlite3.connect(self._database)) as database:
            database.backup(copy)
        return copy

    def restore(self, snapshot):
        with closing(sqlite3.connect(self._database)) as database:
            database.execute("PRAGMA synchronous = OFF")
            snapshot.backup(database)

    def empty(self):
        self.restore(self._empty)

    def call(self, method, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, _HEADERS, method=method)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request, None, 120
            ) as reply:
                return json.loads(reply.read() or "{}")
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{method} {path}: {error.code} {error.read().decode()}") from None

    def providers(self):
        return {
            provider["name"]: provider
            for provider in self.call("GET", "/resource_providers")["resource_providers"]
        }

    def get(self, name, part):
        return self.call("GET", f"/resource_providers/{self.providers()[name]['uuid']}/{part}")[part]

    def consumers(self, name):
        return {consumer: held["resources"] for consumer, held in self.get(name, "allocations").items()}

    def used(self, name):
        return dict(+Counter(self.get(name, "usages")))

    def add_provider(self, name, parent=None, **totals):
        """Add a provider that belongs to someone else."""
        made = self.call("POST", "/resource_providers", {"name": name, "parent_provider_uuid": parent})
        inventories = {name: {"total": total} for name, total in totals.items()}
        body = {"resource_provider_generation": 0, "inventories": inventories}
        self.call("PUT", f"/resource_providers/{made['uuid']}/inventories", body)

    def add_consumer(self, name, kind="INSTANCE", user="nova", **resources):
        """Add a consumer that belongs to someone else."""
        consumer = str(uuid.uuid4())
        body = {
            "allocations": {self.providers()[name]["uuid"]: {"resources": resources}},
            "consumer_generation": None,
            "consumer_type": kind,
            "project_id": "theirs",
            "user_id": user,
        }
        self.call("PUT", f"/allocations/{consumer}", body)
        return consumer
