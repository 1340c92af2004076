"""Render a fleet as one self-contained HTML page."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Callable, Iterator, Sequence
from importlib import resources

import attrs
from markupsafe import Markup

from numasched._collector import collector_paused
from numasched.conf import load_config
from numasched.conf._internal import ConfigSource
from numasched.formats._documents.consistency import repeated_instances
from numasched.formats._documents.fleet import load_fleet, on_two_hosts
from numasched.formats._rendering import captions
from numasched.formats._rendering.host_html import bar, host_html, in_words
from numasched.formats._rendering.markup import Content, tag
from numasched.formats._rendering.picture import Amount, HostPicture, host_picture
from numasched.formats._words import counted
from numasched.hardware._internal import SharedPools, shared_violations
from numasched.model import Aggregate, Fleet, Host
from numasched.model._internal import inventories_of, is_enabled

_MEASURES = ("PCPU", "VCPU", "Memory, GB", "Huge pages, GB", "Disk, GB", "Devices")
_COUNTED_IN_MB = ("Memory, GB", "Huge pages, GB")
_NOTHING = Amount(0, 0)
_MAX_NAME_WIDTH = 64  # characters


@attrs.frozen
class _HostRow:
    """A host's rendered table row, with what the totals and the list of violations need from it."""

    row: Markup
    amounts: tuple[Amount, ...]
    violations: tuple[str, ...]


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
    aggregates: dict[str, list[Aggregate]] = {host.name: [] for host in fleet.hosts}
    for aggregate in fleet.aggregates:
        for name in aggregate.hosts:
            aggregates.setdefault(name, []).append(aggregate)
    zone = config.DEFAULT.default_availability_zone
    entries: dict[str, _HostRow] = {}
    with collector_paused():
        for host in sorted(fleet.hosts, key=lambda host: host.name):
            entries[host.name] = _entry(host, host_picture(host, config), aggregates[host.name], zone)
            if progress:
                progress(len(entries), len(fleet.hosts))
    violations = [(name, violation) for name, entry in entries.items() for violation in entry.violations]
    violations += [(repeat[1], on_two_hosts(*repeat)) for repeat in repeated_instances(fleet.hosts)]
    violations += [(v.host, str(v)) for v in shared_violations(fleet.shared_providers, fleet.hosts)]
    body = (
        tag("h1", title),
        tag("p.note", _summary(fleet, len(violations))),
        _totals(list(entries.values())),
        _shared_providers(fleet),
        _violations(violations),
        _host_list([entry.row for entry in entries.values()], max(map(len, entries), default=0)),
    )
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


def _summary(fleet: Fleet, violations: int) -> str:
    guests = {allocation.instance for host in fleet.hosts for allocation in host.allocations}
    idle = sum(not (is_enabled(host) and host.up) for host in fleet.hosts)
    hosts = counted(len(fleet.hosts), "host") + (f" ({idle} disabled or down)" if idle else "")
    return f"{hosts}, {counted(len(guests), 'guest')}, {counted(violations, 'violation')}."


def _sum(amounts: Sequence[Amount]) -> Amount:
    return Amount(sum(amount.used for amount in amounts), sum(amount.total for amount in amounts))


def _totals(entries: Sequence[_HostRow]) -> Markup:
    totals = [_sum([entry.amounts[index] for entry in entries]) for index in range(len(_MEASURES))]
    cards = (
        tag(
            "div",
            tag("h2", label),
            tag("b", _percent(total)),
            bar(total),
            tag("p.note", _count(label, total)),
        )
        for label, total in zip(_MEASURES, totals, strict=True)
        if total != _NOTHING
    )
    return tag("section.totals", cards)


def _shared_providers(fleet: Fleet) -> Content:
    if not fleet.shared_providers:
        return None
    used = SharedPools(fleet.shared_providers, fleet.hosts).used
    amounts = {
        f"{provider.name} {name}": Amount(used[provider.name].get(name, 0), inventory.capacity)
        for provider in fleet.shared_providers
        for name, inventory in inventories_of(provider).items()
    }
    cards = [
        tag("div", tag("h2", label), tag("b", _percent(amount)), bar(amount), tag("p.note", in_words(amount)))
        for label, amount in amounts.items()
    ]
    return tag("h2", "Shared providers"), tag("section.totals", cards)


def _count(measure: str, amount: Amount) -> str:
    if measure in _COUNTED_IN_MB:
        amount = Amount(-(-amount.used // 1024), -(-amount.total // 1024))
    return in_words(amount)


def _percent(amount: Amount) -> str:
    return f"{amount.used / amount.total:.0%}" if amount.total else "over"


def _violations(violations: Sequence[tuple[str, str]]) -> Content:
    items = [tag("li", tag("button.violation", violation, data_host=host)) for host, violation in violations]
    return (tag("h2", "Violations"), tag("ul.violations", items)) if items else None


def _host_list(rows: Sequence[Markup], longest_name: int) -> Content:
    words = [tag("th", tag("button", title)) for title in ("State", "Zone")]
    numbers = [tag("th.number", tag("button", title)) for title in ("Guests", *_MEASURES)]
    header = tag("tr", tag("th", tag("button", "Host")), words, numbers)
    prompt = 'Search hosts, guests, flavors, aggregates, traits, devices; "exact word"'
    return (
        tag("h2", "Hosts"),
        tag("p", tag("input", type="search", placeholder=prompt, aria_label=prompt), " ", tag("output.note")),
        tag("noscript", tag("p", "Searching, sorting and the pictures of hosts need JavaScript.")),
        tag("table.hosts", tag("thead", header), rows, style=f"--name:{min(longest_name, _MAX_NAME_WIDTH)}"),
    )


def _entry(host: Host, picture: HostPicture, aggregates: Sequence[Aggregate], default_zone: str) -> _HostRow:
    amounts = _amounts(host, picture)
    zone = ", ".join(
        sorted({aggregate.metadata.get("availability_zone", "") for aggregate in aggregates} - {""})
    )
    zone = zone or default_zone
    labels = {"aggregates": [aggregate.name for aggregate in aggregates], "traits": sorted(host.traits)}
    state = captions.state_of(picture) + (", violations" if picture.faults else "")
    words = [host.name, state, zone, *labels["aggregates"], *labels["traits"], *_search_terms(host, picture)]
    row = tag(
        "tbody",
        tag(
            "tr",
            tag("th", tag("button", host.name, aria_expanded="false"), scope="row"),
            tag("td" if state == "enabled" else "td.violation", state),
            tag("td", zone),
            tag("td.number", len(host.allocations), data_order=len(host.allocations)),
            map(_amount_cell, _MEASURES, amounts),
        ),
        # A browser keeps a script as text, so the page loads faster than with a <template> for each host.
        tag("script", host_html(picture, labels), type="text/html"),
        data_host=host.name,
        data_words=" ".join(dict.fromkeys(filter(None, words))),
    )
    return _HostRow(Markup(f"\n{row}"), amounts, picture.faults)


def _search_terms(host: Host, picture: HostPicture) -> Iterator[str | None]:
    yield "legacy" if host.legacy else None
    for allocation in host.allocations:
        yield from (allocation.instance, allocation.flavor, allocation.project_id, allocation.server_group)
    yield from (device.description for device in picture.devices)
    yield from map(captions.networks_of, picture.cells)


def _amounts(host: Host, picture: HostPicture) -> tuple[Amount, ...]:
    """Return the values of `_MEASURES` for one host."""
    huge = [
        Amount(pages.used_mb, pages.total_mb)
        for cell, drawn in zip(host.cells, picture.cells, strict=True)
        for pages in drawn.pages
        if pages.size_kb != cell.small_page_kb
    ]
    devices = Amount(sum(device.state != "free" for device in picture.devices), len(picture.devices))
    dedicated, floating, memory, disk = (
        picture.resources.get(name, _NOTHING) for name in ("PCPU", "VCPU", "MEMORY_MB", "DISK_GB")
    )
    return dedicated, floating, memory, _sum(huge), disk, devices


def _amount_cell(measure: str, amount: Amount) -> Markup:
    if amount == _NOTHING:
        return tag("td.number")
    share = amount.used / max(amount.total, 1)
    return tag("td.number", _count(measure, amount), bar(amount), data_order=f"{share:.4f}")
