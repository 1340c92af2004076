"""Connection options, logging in at Keystone, timeouts, retries and bad answers."""

import http.server
import importlib.util
import json
import logging
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import numasched
from numasched import InvalidConfig, InvalidInput, StoreError, StoreUnavailable
from numasched.openstack import MirroredStore, Placement
from numasched.openstack._placement import client
from numasched.testing import make_fleet, make_host, make_request
from tests.command import run
from tests.shared import ROOT, require

SECRET = "hunter2"
STALL, HANG_UP = "stall", "hang up"


@pytest.fixture
def keystoneauth():
    require(importlib.util.find_spec("keystoneauth1"), "keystoneauth1")


@pytest.fixture
def server(keystoneauth, monkeypatch):
    """A loopback server that notes the tokens it is sent. ``answers`` has one, or a list, for each path."""
    finished = threading.Event()
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.seen.append((self.path, self.headers.get("X-Auth-Token")))
            answer = server.answers[self.path]
            answer = answer.pop(0) if isinstance(answer, list) else answer
            if answer == STALL:
                finished.wait()
            if answer in (STALL, HANG_UP):
                return
            status, headers, body = answer
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        do_POST = do_GET

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.answers, server.seen = f"http://127.0.0.1:{server.server_port}", {}, []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        finished.set()
        server.shutdown()


VERSIONED = {"OpenStack-API-Version": "placement 1.39"}


@pytest.mark.parametrize(
    ("answer", "unavailable", "words"),
    [
        ((503, {}, SECRET), True, "answered 503"),
        ((429, {}, SECRET), True, "answered 429"),
        ((401, {}, SECRET), False, "check the credentials"),
        ((200, {}, "<html>"), False, "not as Placement 1.39 does"),
        ((200, VERSIONED, "<html>"), False, "not as Placement 1.39 does"),
        ((406, {}, {"errors": [{"detail": "too old"}]}), False, "not as Placement 1.39 does"),
        ((302, {"Location": "/elsewhere"}, ""), False, "answered 302"),
        ((400, VERSIONED, {"errors": [{"detail": f"no {SECRET}\x1b[2J"}]}), False, r"no ***\x1b[2J"),
    ],
)
def test_a_bad_answer_is_a_store_error_without_the_token(server, answer, unavailable, words):
    server.answers["/resource_providers"] = answer
    with pytest.raises(StoreError) as failure:
        Placement(server.url, SECRET).export([])
    assert isinstance(failure.value, StoreUnavailable) == unavailable
    assert words in str(failure.value)
    assert SECRET not in str(failure.value)
    assert server.seen == [("/resource_providers", SECRET)]


@pytest.mark.parametrize("section", ["placement", "service_user"])
def test_novas_options_log_in_and_find_the_service_in_the_catalogue(server, tmp_path, caplog, section):
    caplog.set_level(logging.DEBUG)
    endpoints = [
        {
            "interface": interface,
            "region": region,
            "region_id": region,
            "url": f"{server.url}/{interface}{region}",
        }
        for interface in ("public", "internal")
        for region in "12"
    ]
    token = {"expires_at": "2999-01-01T00:00:00Z", "catalog": [{"type": "placement", "endpoints": endpoints}]}
    server.answers["/v3/auth/tokens"] = 201, {"X-Subject-Token": "issued-t0ken"}, {"token": token}
    server.answers["/internal2/resource_providers"] = 200, VERSIONED, {"resource_providers": []}
    elsewhere = "" if section == "placement" else f"auth_section = {section}\n[{section}]\n"
    (tmp_path / "nova.conf").write_text(
        f"[placement]\nregion_name = 2\n{elsewhere}auth_type = v3password\nauth_url = {server.url}/v3\n"
        f"username = nova\npassword = {SECRET}\nuser_domain_name = Default\nproject_id = service\n"
    )
    assert Placement.from_config(tmp_path / "nova.conf").export([]) == ()
    assert server.seen[-1] == ("/internal2/resource_providers", "issued-t0ken")
    assert SECRET not in caplog.text
    assert "issued-t0ken" not in caplog.text

    server.answers["/v3/auth/tokens"] = 401, {}, SECRET
    with pytest.raises(StoreError, match=r"cannot log in to Placement \(Unauthorized\)"):
        Placement.from_config(tmp_path / "nova.conf").export([])


LOGIN, LISTING = "/v3/auth/tokens", "/placement/resource_providers"
NO_PROVIDERS = 200, VERSIONED, {"resource_providers": []}


@pytest.fixture
def connect(server, tmp_path):
    """Gives a `Placement` that logs in at the server, with further lines of ``[placement]``."""
    catalog = [
        {"type": "placement", "endpoints": [{"interface": "public", "url": f"{server.url}/placement"}]}
    ]
    token = {"expires_at": "2999-01-01T00:00:00Z", "catalog": catalog}
    server.answers[LOGIN] = 201, {"X-Subject-Token": "issued-t0ken"}, {"token": token}
    server.answers[LISTING] = NO_PROVIDERS

    def connect(options="", auth_type="v3password"):
        (tmp_path / "nova.conf").write_text(
            f"[placement]\nauth_type = {auth_type}\nauth_url = {server.url}/v3\n"
            f"user_id = nova\npassword = {SECRET}\nproject_id = service\n{options}"
        )
        return Placement.from_config(tmp_path / "nova.conf")

    return connect


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setattr(client, "_TIMEOUT_S", 0.5)


def requests_for(server, path):
    return [seen for seen, _ in server.seen].count(path)


@pytest.mark.parametrize(("auth_type", "stalled"), [("v3password", LOGIN), ("password", "/v3")])
def test_a_stalled_keystone_gets_one_timeout_in_all(server, connect, short_timeout, auth_type, stalled):
    working = server.answers[LOGIN]
    server.answers |= {"/v3": STALL, LOGIN: STALL}
    placement = connect(auth_type=auth_type)
    with pytest.raises(StoreUnavailable, match="cannot be reached"):
        placement.export([])
    assert server.seen == [(stalled, None)]
    server.answers |= {"/v3": (404, {}, ""), LOGIN: working}
    assert placement.export([]) == ()


def test_threads_do_not_queue_up_for_a_stalled_keystone(server, connect, short_timeout):
    server.answers[LOGIN] = STALL
    placement, start = connect(), time.monotonic()
    with ThreadPoolExecutor(12) as pool:
        calls = [pool.submit(placement.export, []) for _ in range(12)]
    assert all(isinstance(call.exception(), StoreUnavailable) for call in calls)
    assert time.monotonic() - start < 3  # one after another, they would take 6 seconds


def test_the_callers_session_gets_the_timeout_but_is_not_changed(server, connect, short_timeout):
    from keystoneauth1.identity.v3 import Password
    from keystoneauth1.session import Session

    session = Session(Password(f"{server.url}/v3", SECRET, user_id="nova", project_id="service"))
    before = dict(vars(session))
    # Placement refuses the token, and Keystone stalls when it is asked for a new one.
    server.answers |= {LOGIN: [server.answers[LOGIN], STALL], LISTING: (401, {}, "")}
    with pytest.raises(StoreUnavailable, match="cannot be reached"):
        Placement(session).export([])
    assert (requests_for(server, LOGIN), vars(session)) == (2, before)


def test_a_claim_is_not_sent_again_once_its_time_is_up(server, connect):
    server.answers["/placement/resource_classes/VCPU"] = 200, VERSIONED, {}
    server.answers["/placement/allocations"] = STALL
    store = numasched.open_store("memory://")
    store.import_fleet(make_fleet([make_host("a")]))
    with pytest.raises(StoreUnavailable):
        numasched.Scheduler(MirroredStore(store, connect("timeout = 1"))).schedule(make_request())
    assert requests_for(server, "/placement/allocations") == 1


@pytest.mark.parametrize(
    ("answer", "unavailable", "words"),
    [
        *[((status, {}, SECRET), True, f"Keystone answered {status}") for status in (408, 429, 500, 503)],
        *[((status, {}, SECRET), False, "check the credentials") for status in (401, 403, 404)],
        ((201, {}, {"token": {}}), False, "cannot log in"),
    ],
)
def test_a_busy_keystone_is_told_from_bad_credentials(server, connect, answer, unavailable, words):
    server.answers[LOGIN] = answer
    with pytest.raises(StoreError, match=words) as failure:
        connect().export([])
    assert isinstance(failure.value, StoreUnavailable) == unavailable
    assert SECRET not in str(failure.value)


@pytest.mark.parametrize("path", [LOGIN, LISTING])
@pytest.mark.parametrize(
    ("trouble", "options"),
    [
        (HANG_UP, "connect_retries = 2\nconnect_retry_delay = 0.01"),
        (STALL, "connect_retries = 2\nconnect_retry_delay = 0.01\ntimeout = 0.7"),
        ((503, {}, ""), "status_code_retries = 2\nstatus_code_retry_delay = 0.01"),
        (
            (429, {}, ""),
            "status_code_retries = 2\nstatus_code_retry_delay = 0.01\nretriable_status_codes = 429",
        ),
    ],
)
def test_the_retry_options_apply_to_both_services(server, connect, path, trouble, options):
    working = server.answers[path]
    server.answers[path] = [trouble, trouble, working]
    assert connect(options).export([]) == ()
    server.answers[path] = [trouble, trouble, trouble, working]
    with pytest.raises(StoreUnavailable):
        connect(options).export([])
    assert requests_for(server, path) == 6


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "[placement] auth_type: must be set"),
        ("auth_type = pasword", "did you mean password?"),
        (f"auth_type = password\npassword = {SECRET}", "auth_url"),
        ("auth_type = admin_token\nendpoint = {url}", "[placement] token: must be given"),
        (f"auth_type = admin_token\ntoken = {SECRET}", "[placement] endpoint: must be a URL"),
        (f"auth_type = admin_token\nendpoint = {{url}}\ntoken = {SECRET} é", "[placement] token"),
        (
            f"auth_type = admin_token\nendpoint = {{url}}/?token={SECRET}\ntoken = t",
            "no user, password, query",
        ),
        (
            "auth_type = admin_token\nendpoint = {url}\ntoken = t\ntimeout = soon",
            "[placement] timeout = 'soon'",
        ),
        ("auth_type = admin_token\nendpoint = {url}\ntoken = t\ntimeout = -1", "[placement] timeout"),
        ("auth_type = admin_token\nendpoint = {url}\ntoken = t\nconnect_retries = -1", "connect_retries"),
        ("auth_type = admin_token\nendpoint = {url}\ntoken = t\nvalid_interfaces = inner", "'inner'"),
    ],
)
def test_a_bad_option_is_named_and_leaves_no_store(server, tmp_path, options, words):
    conf = tmp_path / "nova.conf"
    conf.write_text(
        f"[numasched]\nmirror_to_placement = true\n[placement]\n{options.format(url=server.url)}\n"
    )
    outcome = run(
        "load",
        "--fleet",
        ROOT / "examples/fleet.yaml",
        "--store",
        tmp_path / "fleet.db",
        "--config-file",
        conf,
    )
    assert (outcome.status, server.seen, list(tmp_path.iterdir())) == (2, [], [conf])
    assert str(conf) in outcome.err
    assert words in outcome.err
    assert SECRET not in outcome.err


def test_wrong_arguments_are_refused_by_name(server):
    for arguments in [
        (server.url,),
        (server.url, f"{SECRET}\n"),
        (server.url.replace("//", f"//u:{SECRET}@"), "t"),
    ]:
        with pytest.raises(InvalidConfig) as failure:
            Placement(*arguments)
        assert SECRET not in str(failure.value)
    with pytest.raises(InvalidConfig, match="through dict"):
        Placement({"token": SECRET})
    placement = Placement(server.url, SECRET)
    assert repr(placement) == f"<Placement at {server.url}>"
    with pytest.raises(InvalidInput, match="store: must be what open_store returns"):
        MirroredStore(MirroredStore(numasched.open_store("memory://"), placement), placement)


def test_only_reaching_the_service_needs_keystoneauth():
    program = (
        "import sys; sys.modules['keystoneauth1'] = None\n"
        "from numasched import MissingExtra, openstack\n"
        "print(openstack.candidate_queries({'flavor': {'vcpus': 1, 'memory_mb': 1}})[0].flat)\n"
        "try: openstack.Placement.from_config(None)\n"
        "except MissingExtra as error: print(error.extra)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.split() == ["True", "placement"], done.stderr
