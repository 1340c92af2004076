"""The example controller on PostgreSQL. The manual's test runs it on SQLite."""

import subprocess
import sys

from numasched import open_store
from tests.controller.support import guests, query
from tests.shared import ROOT


def test_the_example_controller_runs_on_postgresql_and_clears_up(postgres):
    with postgres.database() as url:
        command = [sys.executable, "-W", "error", ROOT / "examples" / "controller", url]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert (done.returncode, done.stderr) == (0, "")
        assert done.stdout.endswith("claims, guests and rows agree: db-1, dns-1, web-1, web-2\n")
        with open_store(url) as store:
            assert guests(store) == query(url, "SELECT id FROM example_servers") == []
