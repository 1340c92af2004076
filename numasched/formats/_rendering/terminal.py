"""Render one host as text for a terminal. Colour is optional: the symbols carry the same information."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import Console, Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from numasched.conf._internal import ConfigSource
from numasched.errors import printable
from numasched.formats._rendering import captions
from numasched.formats._rendering.picture import (
    Amount,
    CellPicture,
    Core,
    DevicePicture,
    HostPicture,
    Thread,
    Use,
    host_picture,
)
from numasched.model import Host

_MIN_WIDTH, _MAX_WIDTH = 40, 1000
_FRAME = 4  # a panel's two borders and their padding
_BAR = 10
_GUEST_STYLES = ("cyan", "magenta", "yellow", "blue", "bright_cyan", "bright_magenta", "bright_blue")
_STYLES = {Use.FREE: "green", Use.SHARED: "", Use.HOST: "dim", Use.GIVEN_TWICE: "bold reverse red"}


def host_text(
    host: Host, conf: ConfigSource = None, *, width: int = 80, color: bool = False, ascii_only: bool = False
) -> str:
    """Draw a host for a terminal: its cells, cores, pinned threads, pages and devices.

    :param conf: gives the ratios and reserves that the host does not state.
    :param width: the longest line, in columns. Less than 40 counts as 40.
    :param color: add ANSI colours. The picture says the same without them.
    :param ascii_only: draw the frames in ASCII, and escape any other characters in names.
    """
    width = min(max(width, _MIN_WIDTH), _MAX_WIDTH)
    drawn = io.StringIO()
    console = Console(
        file=drawn,
        width=width,
        height=_MAX_WIDTH,  # rich heeds the width of a dumb terminal only if it is also told a height
        color_system="standard" if color else None,
        force_terminal=color,
        no_color=False,
        force_jupyter=False,
        legacy_windows=False,
    )
    for index, part in enumerate(_Drawing(host_picture(host, conf), width, ascii_only).parts()):
        if index:
            console.line()
        console.print(part)
    return "".join(line.rstrip() + "\n" for line in drawn.getvalue().splitlines())


class _Drawing:
    """Builds the parts of the picture. It gives rich only `Text`, because rich parses markup in strings."""

    def __init__(self, picture: HostPicture, width: int, ascii_only: bool) -> None:
        self.picture = picture
        self.width = width
        self.ascii_only = ascii_only
        self.keys = captions.guest_keys(picture)
        self.styles = {name: _GUEST_STYLES[n % len(_GUEST_STYLES)] for n, name in enumerate(self.keys)}
        self.unused_slots = {held.instance for held in picture.allocations if held.is_unused_slot}
        self.threads = [thread for cell in picture.cells for core in cell.cores for thread in core.threads]
        self.digits = max((len(str(thread.cpu)) for thread in self.threads), default=0)
        self.letters = max((len(captions.mark_of(thread, self.keys)) for thread in self.threads), default=0)

    def text(self, words: str, style: str = "") -> Text:
        safe = printable(words)
        return Text(safe.encode("ascii", "backslashreplace").decode() if self.ascii_only else safe, style)

    def parts(self) -> Iterator[RenderableType]:
        picture = self.picture
        title = Text.assemble(self.text(picture.name, "bold"), f" ({captions.subtitle_of(picture)})")
        labels = ", ".join(f"{label}={domain}" for label, domain in picture.labels.items())
        yield Group(
            title,
            *([self.text(f"labels: {labels}")] if labels else []),
            *self.amounts(captions.host_amounts(picture)),
        )
        if picture.cells or picture.devices:
            yield Group(*self.panels(), *self.legend())
        if picture.allocations:
            yield self.guests()
        if picture.faults:
            yield Group(*(self.text(f"violation: {violation}", "red") for violation in picture.faults))

    def amounts(self, amounts: Iterable[tuple[str, Amount, str]]) -> Iterator[Text]:
        rows = list(amounts)
        label_width = max((len(label) for label, _, _ in rows), default=0)
        for label, amount, unit in rows:
            # Never round to an empty or a full bar: those mean exactly nothing used and nothing left.
            share = captions.share_used(amount)
            filled = _BAR if share == 1 else min(max(round(share * _BAR), share > 0), _BAR - 1)
            bar = Text("#" * filled + "." * (_BAR - filled), "red" if amount.used > amount.total else "")
            count = f"{amount.used} of {amount.total} {unit}".rstrip()
            yield Text.assemble(self.text(label.ljust(label_width)), " [", bar, "] ", count)

    def panels(self) -> Iterator[RenderableType]:
        """Yield rows of cell panels. Cells go side by side if they fit without wrapping their cores."""
        devices = captions.devices_by_cell(self.picture)
        room = self.width - _FRAME
        boxes = [
            (
                captions.cell_title(cell),
                [*self.cores(cell, room), *self.facts(cell), *self.devices(devices[cell.id])],
            )
            for cell in self.picture.cells
        ]
        if devices[None]:
            boxes.append(("on no known cell", list(self.devices(devices[None]))))
        longest = max(max([len(title) + 2, *(line.cell_len for line in lines)]) for title, lines in boxes)
        width = min(longest + _FRAME, self.width)
        across = (self.width + 1) // (width + 1)
        frame = box.ASCII2 if self.ascii_only else box.SQUARE
        for start in range(0, len(boxes), across):
            row = boxes[start : start + across]
            height = max(len(lines) for _, lines in row) + 2 if len(row) > 1 else None
            grid = Table.grid(padding=(0, 1))
            grid.add_row(
                *(
                    Panel(
                        Group(*lines),
                        frame,
                        title=Text(title),
                        title_align="left",
                        width=width,
                        height=height,
                    )
                    for title, lines in row
                )
            )
            yield grid

    def cores(self, cell: CellPicture, room: int) -> Iterator[Text]:
        """Draw each core as a column of its threads. A bar separates the cores of two L3 caches."""
        if not cell.cores:
            yield Text("no CPUs", "dim")
        for index, row in enumerate(
            _rows(captions.cores_by_cache(cell), self.digits + self.letters + 1, room)
        ):
            depth = max(len(core.threads) for group in row for core in group)
            if index and depth > 1:
                yield Text()
            for level in range(depth):
                groups = (Text(" ").join([self.thread(core, level) for core in group]) for group in row)
                yield Text(" | ").join(groups)

    def thread(self, core: Core, level: int) -> Text:
        if level >= len(core.threads):
            return Text(" " * (self.digits + self.letters))
        thread = core.threads[level]
        mark = captions.mark_of(thread, self.keys)
        return Text(f"{thread.cpu:>{self.digits}}{mark:<{self.letters}}", self.style(thread))

    def style(self, thread: Thread) -> str:
        if thread.use in _STYLES:
            return _STYLES[thread.use]
        runs = thread.use is Use.PINNED and thread.instances[0] not in self.unused_slots
        return self.styles[thread.instances[0]] + (" reverse" if runs else "")

    def facts(self, cell: CellPicture) -> Iterator[Text]:
        yield from self.amounts(captions.cell_amounts(cell))
        if networks := captions.networks_of(cell):
            yield self.text(f"networks: {networks}")

    def devices(self, devices: list[DevicePicture]) -> Iterator[Text]:
        for device, name in captions.device_runs(devices):
            holders = Text(" ").join(
                Text(self.keys[instance], self.styles[instance]) for instance in device.instances
            )
            state = holders or Text(device.state, "green" if device.state == "free" else "dim")
            yield Text.assemble(self.text(f"{name} {device.description}".rstrip()), ": ", state)
            yield from (self.text(f"  {line}") for line in captions.parts_of(device))

    def legend(self) -> Iterator[Text]:
        uses = {thread.use for thread in self.threads}
        entries = [" ".join(entry) for use, entry in captions.LEGEND.items() if use in uses]
        if slots := [key for instance, key in self.keys.items() if instance in self.unused_slots]:
            entries.append(f"{' '.join(slots)} held for a reservation")
        if any(len(captions.cores_by_cache(cell)) > 1 for cell in self.picture.cells):
            entries.append("| between L3 caches")
        line = ""
        for entry in entries:
            if line and len(f"{line}   {entry}") > self.width:
                yield Text(line, "dim")
                line = ""
            line = f"{line}   {entry}".lstrip()
        if line:
            yield Text(line, "dim")

    def guests(self) -> Table:
        table = Table(box=None, pad_edge=False)
        for title in ("", *captions.GUEST_COLUMNS):
            numeric = title in ("vCPUs", "MB")
            table.add_column(Text(title), justify="right" if numeric else "left", overflow="fold")
        for allocation in captions.in_key_order(self.picture):
            key = Text(self.keys[allocation.instance], self.styles[allocation.instance])
            table.add_row(key, *map(self.text, captions.guest_row(allocation)))
        return table


def _rows(groups: Sequence[list[Core]], slot: int, room: int) -> Iterator[list[list[Core]]]:
    """Split the L3 groups into lines. A long group is split evenly, and short groups share a line."""
    per_line = (room + 1) // slot
    row: list[list[Core]] = []
    for group in groups:
        if row and sum(len(placed) * slot + 2 for placed in row) + len(group) * slot - 1 > room:
            yield row
            row = []
        if len(group) <= per_line:
            row.append(group)
        else:
            length = -(-len(group) // -(-len(group) // per_line))
            yield from ([group[start : start + length]] for start in range(0, len(group), length))
    if row:
        yield row
