"""Read the summary that plain ``lscpu`` prints, as text or as JSON."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from numasched.conf._internal import ARCHITECTURES
from numasched.errors import InvalidFleet, warn
from numasched.formats._importers.facts import IN_ENGLISH, CellFacts, Facts
from numasched.formats._importers.processor import VENDORS, cpu_info
from numasched.formats._importers.values import cpu_list, cpu_mask, known_number, number
from numasched.model import CpuSet
from numasched.model._internal import MAX_CPU_ID

Fields = list[tuple[str, str]]

_SUMMARY = re.compile(r"^[ \t]*CPU\(s\):[ \t]*[0-9]", re.MULTILINE)
_FIELD = re.compile("([^:\uff1a]*).?(.*)")  # Chinese has a colon of its own
_WRAPPED_FLAGS = re.compile(r"^[^:\n]*+:[ \t]*+fpu? .*+(\n[ \t]*+[a-z0-9_][a-z0-9_ ]*+$)++", re.MULTILINE)
_NODE_FIELD = re.compile(r"NUMA node([0-9]+) CPU\(s\)")
# No translation changes these words.
_IN_ANY_LANGUAGE = re.compile(r"\b(BogoMIPS|(Little|Big) Endian|GenuineIntel|AuthenticAMD|32-bit, 64-bit)\b")
# The English names of the fields that can hold a plain number.
_ENGLISH_NUMBER = re.compile(
    r"(CPU |NUMA )?(CPU|Thread|Core|Socket|Book|Drawer|Cluster|socket|node)\(s\)"
    r"( per (core|socket|book|drawer|cluster))?|NUMA node[0-9]+ CPU\(s\)|O(n|ff)-line CPU\(s\) (list|mask)"
    r"|(BIOS )?CPU family|Model|Stepping|Machine type|BogoMIPS|CPU [a-z ]*MHz|Physical [a-z/]+"
)


def is_summary(text: str) -> bool:
    return _SUMMARY.search(text) is not None


def is_translated_summary(text: str) -> bool:
    """Return whether the text has a summary in which not even the count of CPUs is in English."""
    return len(set(_IN_ANY_LANGUAGE.findall(text))) > 1 and not is_summary(text) and "vendor_id" not in text


def summary_fields(text: str) -> Fields | None:
    """Return the name and value of each line of plain ``lscpu``, or None for any other text."""
    if not is_summary(text):
        return None
    text = _WRAPPED_FLAGS.sub(_unwrapped, text)
    lines = (_FIELD.findall(line)[0] for line in text.split("\n") if line.strip())
    return [(name.strip(), value.strip()) for name, value in lines]


def _unwrapped(flags: re.Match[str]) -> str:
    """Join the lines of the flags. lscpu fills each line, even in mid-word; an editor breaks at spaces."""
    first, *rest = (line.rstrip() for line in flags[0].split("\n"))
    indent = min(len(line) - len(line.lstrip()) for line in rest)
    width = max(map(len, [first, *rest]))
    if any(len(line) < width - 1 for line in [first, *rest[:-1]]) or not indent:
        return " ".join([first, *rest])
    return first.ljust(width) + "".join(line.ljust(width)[indent:] for line in rest)


def json_fields(entries: object) -> Iterator[tuple[str, str]]:
    waiting = [entries]
    for entry in waiting:
        if isinstance(entry, list):
            waiting.extend(entry)
        elif isinstance(entry, dict):
            yield str(entry.get("field")).rstrip(":\uff1a "), str(entry.get("data") or "")
            waiting.append(entry.get("children", []))
        else:
            raise InvalidFleet("must be a list of objects", key="lscpu")


def read_summary(fields: Fields, facts: Facts) -> None:
    first = dict(reversed(fields))
    if "CPU(s)" not in first:
        raise InvalidFleet("is missing", key="CPU(s)", hint=IN_ENGLISH)
    parse = _mask if "On-line CPU(s) mask" in first else _list
    online, offline = _online_and_offline(fields, parse, facts)
    _read_cells(fields, parse, online, offline, facts)
    facts.cpus = facts.cpus or online
    facts.warn_of_cpus_outside_cells(online - facts.cpus)
    _read_counts(fields, online, facts)
    # A translated name is no obstacle where the value speaks for itself.
    values = [value for _, value in fields]
    arch = first.get("Architecture") or next(filter(ARCHITECTURES.__contains__, values), None)
    vendor = first.get("Vendor ID") or next(filter(VENDORS.__contains__, values), None)
    flags = first.get("Flags") or next((text for text in values if text.startswith(("fpu ", "fp asimd"))), "")
    facts.cpu_info = cpu_info(arch, vendor, first.get("Model name"), flags.split())


def _list(text: str, key: str) -> CpuSet:
    """Parse a list of CPUs. Newer versions write every second CPU of a range as ``0-62:2``."""
    parts = [part.partition(":") for part in text.split(",")]
    cpus = cpu_list(",".join(span for span, colon, _ in parts if not colon), key)
    for span, _, stride in filter(lambda part: part[1], parts):
        cpus |= CpuSet(list(cpu_list(span, key))[:: number(stride, key) or 1])
    return cpus


def _mask(text: str, key: str) -> CpuSet:
    """Parse a mask of ``lscpu -x``, which has no commas between its words."""
    digits = text.removeprefix("0x").replace(",", "").lstrip("0")
    digits = digits.zfill(len(digits) + -len(digits) % 8)
    return cpu_mask(",".join(re.findall(".{8}", digits)), key)


def _online_and_offline(
    fields: Fields, parse: Callable[[str, str], CpuSet], facts: Facts
) -> tuple[CpuSet, CpuSet]:
    names = [name for name, _ in fields]
    position = names.index("CPU(s)")
    count = number(fields[position][1], "CPU(s)")
    if count > MAX_CPU_ID + 1:
        raise InvalidFleet(f"is above the limit of {MAX_CPU_ID + 1}", key="CPU(s)", value=count)
    online, offline = (
        next((parse(value, name) for name, value in fields if name.startswith(f"{state}-line CPU(s)")), None)
        for state in ("On", "Off")
    )
    offline = offline or CpuSet()
    if online is not None:
        if len(online | offline) < count:
            warn(f"{facts.file}: counts {count} CPUs, but lists only {len(online)} as online")
        return online, offline
    for name, value in fields[position + 1 : position + 2]:
        if re.fullmatch("[0-9a-fx,-]+", value) and not _ENGLISH_NUMBER.fullmatch(name):
            facts.translated = True
            if not re.fullmatch(f"0|0[,-]{count - 1}", value):
                raise InvalidFleet("is not in English", key=name, value=value, hint=IN_ENGLISH)
    return CpuSet(range(count)) - offline, offline


def _read_cells(
    fields: Fields, parse: Callable[[str, str], CpuSet], online: CpuSet, offline: CpuSet, facts: Facts
) -> None:
    facts.offline = dict.fromkeys(offline)
    nodes = [(name, value) for name, value in fields if "NUMA" in name and re.search("[0-9]", name)]
    # A shell prompt may have such a name too, but no CPUs as its value.
    nodes = [(name, value) for name, value in nodes if _NODE_FIELD.match(name) or _is_cpus(name, value)]
    if not all(_NODE_FIELD.fullmatch(name) for name, _ in nodes):
        facts.translated = True
        facts.unread_cells = len(nodes)
        return
    for name, value in nodes:
        cell_id, cpus = number(_NODE_FIELD.findall(name)[0], name), parse(value, name)
        facts.add_cell(cell_id, CellFacts(cpus & online))
        facts.offline |= dict.fromkeys(offline if len(nodes) == 1 else offline & cpus, cell_id)
    count = known_number(dict(fields).get("NUMA node(s)"), "NUMA node(s)") or 0
    if count > len(nodes):
        problem = f"only {len(nodes)} are listed"
        raise InvalidFleet(problem, key="NUMA node(s)", value=count, hint="is the file cut short?")


def _is_cpus(name: str, value: str) -> bool:
    return re.search("[$#@|]", name) is None and re.fullmatch("[0-9a-fx,:-]*", value) is not None


def _read_counts(fields: Fields, online: CpuSet, facts: Facts) -> None:
    """Use the thread and socket counts only if they add up. With mixed cores or offline CPUs they do not."""

    def counts(name: str) -> list[int | None]:
        return [known_number(value, name) for field, value in fields if field == name] or [None]

    threads, cores, sockets = map(counts, ("Thread(s) per core", "Core(s) per socket", "Socket(s)"))
    if threads == [None] or sockets == [None]:
        unknown = [
            name for name, value in fields if value.isdecimal() and not _ENGLISH_NUMBER.fullmatch(name)
        ]
        facts.translated = facts.translated or bool(unknown) or None
    facts.socket_count = sockets[0]
    if set(threads) == {1}:
        facts.threads_per_core = 1
    elif threads[0] and cores[0] and sockets[0] and threads[0] * cores[0] * sockets[0] == len(online):
        facts.threads_per_core = threads[0]
    populated = [cell.cpus for _, cell in sorted(facts.cells.items()) if cell.cpus]
    if set(sockets) == {1}:
        facts.sockets = {0: online}
    elif sockets == [len(populated)]:
        facts.sockets = dict(enumerate(populated))
