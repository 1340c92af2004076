"""The hosts of the page, as compact data. The page's script lists them, and unpacks a picture to show it."""

from __future__ import annotations

import base64
import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from markupsafe import Markup

from numasched.conf import Config
from numasched.errors import printable
from numasched.fleet._internal import domain_of
from numasched.formats._documents.consistency import repeated_instances
from numasched.formats._documents.fleet import on_two_hosts
from numasched.formats._rendering import captions
from numasched.formats._rendering.host_html import guest_words, host_html
from numasched.formats._rendering.markup import tag
from numasched.formats._rendering.picture import Amount, HostPicture, host_picture, total_of
from numasched.hardware._internal import shared_violations
from numasched.model import Aggregate, Fleet, Host

#: The amounts in the list of hosts.
MEASURES = ("PCPU", "VCPU", "Memory, GB", "Huge pages, GB", "Disk, GB", "Devices")
#: Those that are counted in MB.
IN_MB = ("Memory, GB", "Huge pages, GB")
# Pictures are made of few different pieces of HTML, so each is stored as the numbers of its pieces.
_PIECE_START = re.compile(r"(?=<span|<td|<tr)")
# Opening a host unpacks this many pictures.
_PICTURES_PER_PACK = 128


class HostRow(NamedTuple):
    name: str
    state: str
    zone: str
    labels: Mapping[str, str]
    guests: int
    #: The `MEASURES` that the host has, and the totals of its slices' slots and its nested providers.
    amounts: Mapping[str, Amount]


class HostList:
    """Collects the rows, search words and pictures of a fleet's hosts, and the violations on them."""

    def __init__(self, fleet: Fleet, conf: Config) -> None:
        self.rows: list[HostRow] = []
        #: The hosts of each violation.
        self.violations: dict[str, list[str]] = defaultdict(list)
        self._conf = conf
        self._records: list[list[object]] = []
        self._words: list[str] = []
        self._pieces: dict[str, int] = {}
        self._pictures: list[list[int]] = []
        self._packs: list[str] = []
        #: Many hosts have the same search words for their hardware, so each such text is stored once.
        self._common_words: dict[str, int] = {}
        self._aggregates: dict[str, list[Aggregate]] = defaultdict(list)
        for aggregate in fleet.aggregates:
            for name in aggregate.hosts:
                self._aggregates[name].append(aggregate)
        self._shared: dict[str, list[str]] = defaultdict(list)
        for provider in fleet.shared_providers:
            for name in provider.hosts:
                self._shared[name].append(provider.name)
        self._hosts_of: dict[str, list[str]] = defaultdict(list)
        for host in fleet.hosts:
            for held in host.allocations:
                self._hosts_of[held.instance].append(host.name)
        self._label_keys = sorted(_label_keys(fleet))
        self._between_hosts: dict[str, list[str]] = defaultdict(list)
        for instance, *names in repeated_instances(fleet.hosts):
            for name in names:
                self._between_hosts[name].append(on_two_hosts(instance, *names))
        for violation in shared_violations(fleet.shared_providers, fleet.hosts):
            self._between_hosts[violation.host].append(str(violation))

    def add(self, host: Host) -> None:
        picture, aggregates = host_picture(host, self._conf), tuple(self._aggregates[host.name])
        faults = (*picture.faults, *self._between_hosts[host.name])
        for fault in faults:
            self.violations[fault].append(host.name)
        zones = {aggregate.metadata.get("availability_zone", "") for aggregate in aggregates} - {""}
        row = HostRow(
            name=host.name,
            state=captions.state_of(picture) + (", violations" if faults else ""),
            zone=", ".join(sorted(zones)) or self._conf.DEFAULT.default_availability_zone,
            labels={key: value for key in self._label_keys if (value := domain_of(host, aggregates, key))},
            guests=len({held.instance for held in host.allocations if not held.is_unused_slot}),
            amounts=_amounts(host, picture),
        )
        self.rows.append(row)
        labels = [f"{key}={value}" for key, value in row.labels.items()]
        notes = {
            "labels": labels,
            "aggregates": [aggregate.name for aggregate in aggregates],
            "shared providers": self._shared[host.name],
            "traits": sorted(host.traits),
        }
        guests = [word for held in host.allocations for word in guest_words(held)]
        self._words.append(_joined([*notes["aggregates"], *self._shared[host.name], *guests]))
        hardware = _joined(_hardware_words(host, picture))
        common = self._common_words.setdefault(hardware, len(self._common_words))
        amounts = [(amount.used, amount.total) if (amount := row.amounts.get(m)) else 0 for m in MEASURES]
        texts = map(printable, (row.name, row.state, row.zone, " ".join(labels)))
        self._records.append([*texts, row.guests, amounts, common])
        pieces = _PIECE_START.split(host_html(picture, notes, faults, self._hosts_of))
        self._pictures.append([self._pieces.setdefault(piece, len(self._pieces)) for piece in pieces])
        if len(self._pictures) == _PICTURES_PER_PACK:
            self._pack()

    def _pack(self) -> None:
        self._packs.append(_packed(self._pictures))
        self._pictures = []

    def data(self) -> Markup:
        """Return the element that the page's script reads. Call it after the last host."""
        self._pack()
        data = {
            "measures": MEASURES,
            "inMb": IN_MB,
            "hosts": self._records,
            "commonWords": list(self._common_words),
            "words": _packed(self._words),
            "pieces": _packed(list(self._pieces)),
            "picturesPerPack": _PICTURES_PER_PACK,
            "packs": self._packs,
        }
        # Without a "<", no name can end the element.
        text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
        return tag("script", Markup(text), type="application/json", id="fleet")


def _packed(data: object) -> str:
    return base64.b64encode(zlib.compress(json.dumps(data, separators=(",", ":")).encode())).decode()


def _label_keys(fleet: Fleet) -> set[str]:
    """Return the hosts' own labels, and those that groups' scopes read from the aggregates."""
    requests = [held.request for host in fleet.hosts for held in host.allocations if held.request]
    scoped = {s.label for request in requests if request.server_group for s in request.server_group.scopes}
    return (scoped | {key for host in fleet.hosts for key in host.labels}) - {"availability_zone"}


def _joined(words: Iterable[str | None]) -> str:
    return printable(" ".join(dict.fromkeys(filter(None, words))))


def _hardware_words(host: Host, picture: HostPicture) -> Iterator[str | None]:
    yield "legacy" if host.legacy else None
    yield from sorted(host.traits)
    yield from map(captions.networks_of, picture.cells)
    for device, drawn in zip(host.devices, picture.devices, strict=True):
        yield from (device.address, drawn.description, *device.slices, *device.functions)
    for provider in host.providers:
        yield from (provider.name, *provider.resources, *sorted(provider.traits))


def _amounts(host: Host, picture: HostPicture) -> dict[str, Amount]:
    huge = [
        Amount(pages.used_mb, pages.total_mb)
        for cell, drawn in zip(host.cells, picture.cells, strict=True)
        for pages in drawn.pages
        if pages.size_kb != cell.small_page_kb
    ]
    dedicated, floating, memory, disk = (
        [picture.resources[name]] if name in picture.resources else []
        for name in ("PCPU", "VCPU", "MEMORY_MB", "DISK_GB")
    )
    devices = [Amount(device.state != "free", 1) for device in picture.devices]
    parts = dict(zip(MEASURES, (dedicated, floating, memory, huge, disk, devices), strict=True))
    parts["Slice slots"] = [
        Amount(
            len({at for part in slots.held for at in range(part.start, part.start + part.size)}), slots.total
        )
        for device in picture.devices
        if (slots := device.slots)
    ]
    for provider in picture.providers:
        for name, amount in provider.resources.items():
            parts.setdefault(f"{name} of providers", []).append(amount)
    return {name: total for name, own in parts.items() if (total := total_of(own)).used or total.total}
