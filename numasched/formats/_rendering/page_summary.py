"""The top of the page: totals, shared providers, label domains, reservations and violations."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from markupsafe import Markup

from numasched.formats._documents.dump import dump
from numasched.formats._rendering.host_html import bar, host_link, in_words
from numasched.formats._rendering.markup import Content, tag
from numasched.formats._rendering.page_hosts import IN_MB, MEASURES, HostList, HostRow
from numasched.formats._rendering.picture import Amount, total_of
from numasched.formats._words import counted
from numasched.hardware._internal import SharedPools
from numasched.model import Allocation, Fleet
from numasched.model._internal import inventories_of, is_enabled


def sections(fleet: Fleet, hosts: HostList) -> Content:
    return (
        tag("p.note", _summary(fleet, len(hosts.violations))),
        _cards(_totals(hosts.rows)),
        _shared_providers(fleet),
        _violations(hosts.violations),
        _reservations(fleet),
        _domains(hosts.rows),
    )


def _summary(fleet: Fleet, violations: int) -> str:
    guests = {held.instance for host in fleet.hosts for held in host.allocations if not held.is_unused_slot}
    idle = sum(not (is_enabled(host) and host.up) for host in fleet.hosts)
    hosts = counted(len(fleet.hosts), "host") + (f" ({idle} disabled or down)" if idle else "")
    return f"{hosts}, {counted(len(guests), 'guest')}, {counted(violations, 'violation')}."


def _totals(rows: Iterable[HostRow]) -> dict[str, Amount]:
    parts: dict[str, list[Amount]] = {name: [] for name in MEASURES}
    for row in rows:
        for name, amount in row.amounts.items():
            parts.setdefault(name, []).append(amount)
    return {name: total_of(amounts) for name, amounts in parts.items() if amounts}


def _count(measure: str, amount: Amount) -> str:
    if measure in IN_MB:
        amount = Amount(-(-amount.used // 1024), -(-amount.total // 1024))
    return in_words(amount)


def _cards(amounts: Mapping[str, Amount]) -> Markup:
    cards = [
        tag(
            "div",
            tag("h2", label),
            tag("b", f"{amount.used / amount.total:.0%}" if amount.total else "over"),
            bar(amount),
            tag("p.note", _count(label, amount)),
        )
        for label, amount in amounts.items()
    ]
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
    return tag("h2", "Shared providers"), _cards(amounts)


def _violations(violations: Mapping[str, Sequence[str]]) -> Content:
    items = [
        tag("li", tag("span.violation", text), [(" ", host_link(host)) for host in dict.fromkeys(hosts)])
        for text, hosts in violations.items()
    ]
    return (tag("h2", "Violations"), tag("ul.violations", items)) if items else None


def _table(titles: Iterable[str], rows: Iterable[Iterable[Content]]) -> Markup:
    header = tag("tr", [tag("th", title) for title in titles])
    body = [tag("tr", [tag("td", value) for value in row]) for row in rows]
    return tag("div.scrolls", tag("table.listing", header, body))


def _search_link(text: str, word: str) -> Markup:
    return tag("button.link", text, data_search=word)


def _reservations(fleet: Fleet) -> Content:
    slots: dict[str, dict[str | None, Allocation]] = defaultdict(dict)
    for host in fleet.hosts:
        for held in host.allocations:
            if held.reservation is not None:
                slots[held.reservation.name][held.slot] = held
    rows = []
    for name, by_slot in sorted(slots.items()):
        first, used = next(iter(by_slot.values())), sum(not held.is_unused_slot for held in by_slot.values())
        expiry = first.reservation and dump(first.reservation.expires_at)
        link = _search_link(name, f"reservation={name}")
        rows.append((link, first.project_id, first.flavor, f"{used} of {len(by_slot)}", expiry or "never"))
    titles = ("name", "project", "flavor", "slots in use", "expires")
    return (tag("h2", "Reservations"), _table(titles, rows)) if rows else None


def _domains(rows: Sequence[HostRow]) -> Content:
    by_label: dict[str, dict[str, list[HostRow]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        for label, domain in row.labels.items():
            by_label[label][domain].append(row)
    measures = [name for name in _totals(rows) if name in MEASURES]

    def line(label: str, domain: str, members: list[HostRow]) -> list[Content]:
        totals = _totals(members)
        amounts = [_count(name, totals[name]) if name in totals else "" for name in measures]
        guests = sum(member.guests for member in members)
        return [_search_link(domain, f"{label}={domain}"), len(members), guests, *amounts]

    parts = [
        tag(
            "details",
            tag("summary", f"{label}: {counted(len(domains), 'domain')}"),
            _table(
                (label, "Hosts", "Guests", *measures),
                [line(label, *entry) for entry in sorted(domains.items())],
            ),
        )
        for label, domains in sorted(by_label.items())
    ]
    return (tag("h2", "Labels"), parts) if parts else None
