"""A throwaway pgbouncer in transaction mode, in front of the tests' PostgreSQL."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.postgres import free_port
from tests.shared import require

PROGRAM = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
# With round robin, a client's next transaction runs in another session of the server.
_SETTINGS = """
[databases]
* = host=127.0.0.1 port={server} user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
"""


@contextmanager
def pooling(server):
    """Yield a function that turns a URL of the server into the pooler's."""
    require(PROGRAM, "pgbouncer")
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        settings = Path(folder, "pgbouncer.ini")
        settings.write_text(_SETTINGS.format(server=server.port, port=port))
        user = ["--user", "postgres"] if os.geteuid() == 0 else []  # it refuses to run as root
        with subprocess.Popen([PROGRAM, "--quiet", *user, settings]) as process:
            try:
                while not _listens(port):
                    assert process.poll() is None, "pgbouncer did not start"
                    time.sleep(0.02)
                yield lambda url: url.replace(f":{server.port}/", f":{port}/")
            finally:
                process.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    with pooling(postgres) as pooled:
        yield pooled
