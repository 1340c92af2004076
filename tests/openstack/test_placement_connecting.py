"""Saying how to reach Placement, and answers that are not Placement's."""

import http.server
import importlib.util
import json
import logging
import subprocess
import sys
import threading

import pytest

import numasched
from numasched import InvalidConfig, InvalidInput, StoreError, StoreUnavailable
from numasched.openstack import MirroredStore, Placement
from tests.command import run
from tests.shared import ROOT, require

SECRET = "hunter2"


@pytest.fixture
def keystoneauth():
    require(importlib.util.find_spec("keystoneauth1"), "keystoneauth1")


@pytest.fixture
def server(keystoneauth, monkeypatch):
    """A loopback server that gives the ``answers`` for its paths, and notes the tokens that it is sent."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.seen.append((self.path, self.headers.get("X-Auth-Token")))
            status, headers, body = server.answers[self.path]
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        do_POST = do_GET

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.answers, server.seen = f"http://127.0.0.1:{server.server_port}", {}, []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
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
