"""Render a fleet as one self-contained HTML page."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Callable
from importlib import resources

from markupsafe import Markup

from numasched._collector import collector_paused
from numasched.conf import load_config
from numasched.conf._internal import ConfigSource
from numasched.formats._documents.fleet import load_fleet
from numasched.formats._rendering import page_summary
from numasched.formats._rendering.markup import Content, tag
from numasched.formats._rendering.page_hosts import MEASURES, HostList
from numasched.model import Fleet

_ORDERS = {"share": "share in use", "used": "most in use", "free": "fewest free"}


def fleet_html(
    fleet: Fleet,
    conf: ConfigSource = None,
    *,
    title: str = "Fleet",
    progress: Callable[[int, int], None] | None = None,
) -> str:
    """Return a page with totals, violations and a picture of each host. It needs no other file.

    The list of hosts can be sorted and searched. The same fleet gives the same page.

    :param conf: gives the ratios and reserves that a host does not state.
    :param progress: is called with the number of hosts drawn, and the total.
    """
    config = load_config(conf)
    fleet = load_fleet(fleet, conf=config)
    with collector_paused():
        hosts = HostList(fleet, config)
        for done, host in enumerate(sorted(fleet.hosts, key=lambda host: host.name), 1):
            hosts.add(host)
            if progress:
                progress(done, len(fleet.hosts))
    body = (tag("h1", title), page_summary.sections(fleet, hosts), _host_table(hosts), hosts.data())
    return _document(title, body)


def _document(title: str, body: Content) -> str:
    style, script = (
        Markup(resources.files(__package__).joinpath(name).read_text("utf-8"))
        for name in ("page.css", "page.js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("link", rel="icon", href="data:,"),
        tag("title", title),
        tag("style", style),
    )
    return f"<!DOCTYPE html>\n{tag('html', head, tag('body', body, tag('script', script)), lang='en')}\n"


def _host_table(hosts: HostList) -> Content:
    """Return the controls and the empty table. The page's script adds the rows."""
    has_labels = any(row.labels for row in hosts.rows)
    measures = [name for name in MEASURES if any(name in row.amounts for row in hosts.rows)]
    header = tag(
        "tr",
        [_heading("th", title) for title in ("Host", "State", "Zone", *["Labels"] * has_labels)],
        [_heading("th.number", title) for title in ("Guests", *measures)],
    )
    prompt = 'Search hosts, guests, labels, flavors, traits, devices; "exact word"'
    orders = tag("select", [tag("option", text, value=key) for key, text in _ORDERS.items()])
    longest = max([len(row.name) for row in hosts.rows], default=0)
    return (
        tag("h2", "Hosts"),
        tag(
            "p.controls",
            tag(
                "input", type="search", placeholder=prompt, aria_label=prompt, autocomplete="off", disabled=""
            ),
            tag("label", "Sort amounts by ", orders),
            tag("output.note"),
        ),
        tag("p.violation.missing", role="alert", tabindex=-1),
        tag("noscript", tag("p", "The list of hosts needs JavaScript.")),
        tag("table.hosts", tag("thead", header), style=f"--name:{longest}"),
    )


def _heading(kind: str, title: str) -> Markup:
    return tag(kind, tag("button", title), scope="col")
