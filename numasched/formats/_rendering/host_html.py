"""Render one host as HTML."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from markupsafe import Markup

from numasched.formats._rendering import captions
from numasched.formats._rendering.markup import Content, tag
from numasched.formats._rendering.picture import Amount, CellPicture, DevicePicture, HostPicture, Thread, Use
from numasched.formats._words import amounts_in_words
from numasched.model import Allocation, CpuSet

_GUEST_COLORS = 8  # the classes g0 to g7 of the style sheet
_MORE_COLUMNS = ("reserved CPUs", "devices", "project")


def bar(amount: Amount) -> Markup:
    kind = "span.bar.over" if amount.used > amount.total else "span.bar"
    return tag(kind, style=f"--used:{captions.share_used(amount):.0%}")


def in_words(amount: Amount, unit: str = "") -> str:
    return f"{amount.used:,} of {amount.total:,} {unit}".rstrip()


def host_link(name: str) -> Markup:
    return tag("button.link", name, data_host=name)


def guest_words(allocation: Allocation) -> list[str | None]:
    """Return the words that a search finds a guest by. Its devices' addresses are among the host's words."""
    return [allocation.instance, allocation.flavor, allocation.project_id, *_unshown_words(allocation)]


def _unshown_words(allocation: Allocation) -> list[str | None]:
    reservation = allocation.reservation
    return [allocation.server_group, f"reservation={reservation.name}" if reservation else None]


def host_html(
    picture: HostPicture,
    notes: Mapping[str, Iterable[str]],
    faults: Iterable[str],
    hosts_of: Mapping[str, Iterable[str]],
) -> Markup:
    """Render a host. ``notes`` are lists to show above the cells, and ``hosts_of`` has each guest's hosts."""
    guests = _GuestLabels(picture)
    devices = captions.devices_by_cell(picture)
    boxes = [_cell(cell, devices[cell.id], guests) for cell in picture.cells]
    if devices[None]:
        boxes.append(tag("section.cell", tag("h4", "on no known cell"), _devices(devices[None], guests)))
    return tag(
        "div.picture",
        tag("h3", picture.name, " ", tag("small", captions.subtitle_of(picture))),
        (tag("p.violation", violation) for violation in faults),
        (tag("p.note", f"{label}: {', '.join(names)}") for label, names in notes.items() if names),
        _amounts(captions.host_amounts(picture)),
        tag("div.cells", boxes),
        _legend(picture),
        _guest_table(picture, guests, hosts_of) if picture.allocations else tag("p.note", "No guests."),
    )


class _GuestLabels:
    def __init__(self, picture: HostPicture) -> None:
        self.keys = captions.guest_keys(picture)
        self.colors = {name: f"g{number % _GUEST_COLORS}" for number, name in enumerate(self.keys)}

    def chip(self, instance: str) -> Markup:
        return tag(
            f"span.pinned.{self.colors[instance]}", self.keys[instance], data_guest=self.keys[instance]
        )


def _amounts(amounts: Iterable[tuple[str, Amount, str]]) -> Markup:
    rows = (
        (tag("span", label), bar(amount), tag("span", in_words(amount, unit)))
        for label, amount, unit in amounts
    )
    return tag("div.amounts", rows)


def _cell(cell: CellPicture, devices: list[DevicePicture], guests: _GuestLabels) -> Markup:
    caches = [
        tag("div.cache", (tag("div", (_thread(thread, guests) for thread in core.threads)) for core in cores))
        for cores in captions.cores_by_cache(cell)
    ]
    networks = captions.networks_of(cell)
    return tag(
        "section.cell",
        tag("h4", captions.cell_title(cell)),
        tag("div.cores", caches) if caches else tag("p.note", "no CPUs"),
        _amounts(captions.cell_amounts(cell)),
        tag("p.note", f"networks: {networks}") if networks else None,
        _devices(devices, guests),
    )


def _thread(thread: Thread, guests: _GuestLabels) -> Markup:
    label = f"{thread.cpu}{captions.mark_of(thread, guests.keys)}"
    if not thread.instances:
        return tag(f"span.{thread.use}", label)
    first, *others = thread.instances
    # The page's script gives a thread of one guest its title, which keeps the picture small.
    return tag(
        f"span.{thread.use}.{guests.colors[first]}",
        label,
        data_guest=guests.keys[first],
        data_vcpu=thread.vcpu,
        title=", ".join(thread.instances) if others else None,
    )


def _devices(devices: list[DevicePicture], guests: _GuestLabels) -> Content:
    items = [
        tag(
            "li",
            tag("code", name),
            f" {device.description} ",
            map(guests.chip, device.instances)
            if device.instances
            else tag(f"span.{device.state}", device.state),
            (tag("p.note", line) for line in captions.parts_of(device)),
        )
        for device, name in captions.device_runs(devices)
    ]
    return tag("ul.devices", items) if items else None


def _legend(picture: HostPicture) -> Markup:
    uses: set[Use] = {thread.use for cell in picture.cells for core in cell.cores for thread in core.threads}
    entries = (
        (tag(f"span.{use}.g0", mark), f" {meaning} ")
        for use, (mark, meaning) in captions.LEGEND.items()
        if use in uses
    )
    return tag("p.legend", entries)


def _guest_table(picture: HostPicture, guests: _GuestLabels, hosts_of: Mapping[str, Iterable[str]]) -> Markup:
    rows = [
        _guest_row(held, guests, [name for name in hosts_of[held.instance] if name != picture.name])
        for held in captions.in_key_order(picture)
    ]
    header = tag("tr", tag("td"), (tag("th", title) for title in (*captions.GUEST_COLUMNS, *_MORE_COLUMNS)))
    return tag("div.scrolls", tag("table.guests", header, rows))


def _guest_row(held: Allocation, guests: _GuestLabels, other_hosts: list[str]) -> Markup:
    label, *values = captions.guest_row(held)
    reserved = CpuSet(cpu for cell in held.cells for cpu in cell.reserved_cpus)
    devices = list(_devices_in_words(held))
    name = (
        tag("span.name", held.instance),
        label.removeprefix(held.instance),
        [tag("p.elsewhere", "also on ", host_link(host)) for host in other_hosts],
    )
    return tag(
        "tr",
        tag("td", guests.chip(held.instance)),
        [tag("td", value) for value in (name, *values, str(reserved).replace(",", ", "))],
        tag("td", [tag("div", device) for device in devices]),
        tag("td", held.project_id),
        data_guest=guests.keys[held.instance],
        data_words=" ".join(filter(None, _unshown_words(held))) or None,
    )


def _devices_in_words(held: Allocation) -> Iterator[str]:
    for entry in held.devices:
        yield " ".join(filter(None, [entry.address, entry.slice, entry.function]))
    for provider in held.providers:
        yield f"{provider.name}: {amounts_in_words(provider.resources)}"
