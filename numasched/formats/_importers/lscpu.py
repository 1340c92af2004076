"""Read ``lscpu``: its summary and its tables (``-p``, ``-e``), as text or as JSON."""

from __future__ import annotations

import re
from collections.abc import Iterator

from numasched.errors import InvalidFleet
from numasched.formats._importers.facts import CellFacts, Facts, grouped
from numasched.formats._importers.processor import cpu_info
from numasched.formats._importers.values import cpu_id, cpu_list, known_number, number
from numasched.model import CpuSet
from numasched.model._internal import MAX_CPU_ID

Row = dict[str, str]
Fields = list[tuple[str, str]]

# The names of the columns: "# CPU,Core,Socket" for -p, and "CPU NODE SOCKET" for -e.
_HEADER = re.compile(
    r"^[ \t]*+(?=.*\bCPU\b)(?:#[ \t]*+(?P<p>[\w%:]++,[\w%:,]++)[ \t]*+"
    r"|(?=.*\b(?:CORE|SOCKET|NODE)\b)(?P<e>[\w%: \t]++))$",
    re.MULTILINE,
)
_ROW = re.compile(r"[ \t]*(?:[0-9]++(?!:)|,|-\s|(?:yes|no|Y|N)\b)")
_SUMMARY = re.compile(r"^[ \t]*CPU\(s\):[ \t]*[0-9]", re.MULTILINE)
_NODE_FIELD = re.compile(r"NUMA node([0-9]+) CPU\(s\)")


def is_lscpu(text: str) -> bool:
    return bool(_HEADER.search(text) or _SUMMARY.search(text))


def table_rows(text: str) -> list[Row] | None:
    """Return the rows of ``-p`` or ``-e`` by column name, or None if the text has no such table."""
    header = _HEADER.search(text)
    if not header:
        return None
    separator = "," if header["p"] else None
    columns = (header["p"] or header["e"]).split(separator)
    rows = []
    first_line = text.count("\n", 0, header.end()) + 1
    for line_number, line in enumerate(text[header.end() :].split("\n"), first_line):
        values = line.split(separator)
        if not _ROW.match(line) and (line.startswith("# ") or not separator or len(values) != len(columns)):
            continue  # a prompt, or the output of the next command
        # An offline CPU has fewer cache columns, and a model name has spaces.
        if len(values) < len(columns) and (separator is None or not line.rstrip().endswith((",", "N"))):
            raise InvalidFleet(f"line {line_number} has {len(values)} of the {len(columns)} columns")
        rows.append(_row(dict(zip(columns, values, strict=False))))
    return rows


def json_rows(entries: object) -> list[Row]:
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InvalidFleet("must be a list of objects", key="cpus")
    return [_row({key: "" if value is None else str(value) for key, value in e.items()}) for e in entries]


def _row(values: Row) -> Row:
    """Normalise a row: use lower-case names, and split ``L1d:L1i:L2:L3`` into a column for each cache."""
    return {
        name.strip(): part.strip()
        for names, value in values.items()
        for name, part in zip(names.lower().split(":"), value.split(":"), strict=False)
    }


def read_table(rows: list[Row], facts: Facts) -> None:
    online = _online(rows)

    def column(name: str) -> dict[int, int | None]:
        return {cpu: known_number(row.get(name), f"CPU {cpu} {name}") for cpu, row in online.items()}

    def groups(name: str) -> dict[int, CpuSet]:
        return grouped((key, cpu) for cpu, key in column(name).items())

    for cell_id, cpus in sorted(groups("node").items()):
        facts.add_cell(cell_id, CellFacts(cpus))
    facts.cpus = facts.cpus or CpuSet(online)
    facts.warn_of_cpus_outside_cells(CpuSet(online) - facts.cpus)
    facts.sockets = groups("socket")
    facts.l3_groups = list(groups("l3").values())
    # Core ids start again in each socket, and for each kind of core. Threads of one core share their L2.
    scopes = [column(name) for name in ("node", "socket", "cluster", "l2")]
    cores = grouped(
        ((core, *(scope[cpu] for scope in scopes)), cpu)
        for cpu, core in column("core").items()
        if core is not None
    )
    facts.cores = list(cores.values())


def _online(rows: list[Row]) -> dict[int, Row]:
    by_cpu: dict[int, Row] = {}
    for row in rows:
        cpu = cpu_id(row.get("cpu"), "the CPU column")
        if by_cpu.setdefault(cpu, row) is not row:
            raise InvalidFleet(f"CPU {cpu} is listed twice", hint="give each machine its own file")
    return {
        cpu: row
        for cpu, row in by_cpu.items()
        if row.get("online", "").lower() not in ("no", "n", "false") and row.get("core") not in ("", "-")
    }


def summary_fields(text: str) -> Fields | None:
    """Return the name and value of each line of plain ``lscpu``, or None for any other text."""
    if not _SUMMARY.search(text):
        return None
    lines = (line.partition(":") for line in text.split("\n"))
    return [(name.strip(), value.strip()) for name, _, value in lines]


def json_fields(entries: object) -> Iterator[tuple[str, str]]:
    waiting = [entries]
    for entry in waiting:
        if isinstance(entry, list):
            waiting.extend(entry)
        elif isinstance(entry, dict):
            yield str(entry.get("field")).rstrip(":"), str(entry.get("data") or "")
            waiting.append(entry.get("children", []))
        else:
            raise InvalidFleet("must be a list of objects", key="lscpu")


def read_summary(fields: Fields, facts: Facts) -> None:
    first = dict(reversed(fields))
    online = _online_in_summary(first)
    for name, value in fields:
        if node := _NODE_FIELD.fullmatch(name):
            facts.add_cell(number(node[1], name), CellFacts(cpu_list(value, name) & online))
    nodes = known_number(first.get("NUMA node(s)"), "NUMA node(s)") or 0
    if nodes > len(facts.cells):
        problem = f"only {len(facts.cells)} are listed"
        raise InvalidFleet(problem, key="NUMA node(s)", value=nodes, hint="is the file cut short?")
    facts.cpus = facts.cpus or online
    facts.warn_of_cpus_outside_cells(online - facts.cpus)
    _read_counts(fields, online, facts)
    arch, vendor, model = (first.get(name) for name in ("Architecture", "Vendor ID", "Model name"))
    facts.cpu_info = cpu_info(arch, vendor, model, first.get("Flags", "").split())


def _online_in_summary(fields: Row) -> CpuSet:
    if "On-line CPU(s) list" in fields:
        return cpu_list(fields["On-line CPU(s) list"], "On-line CPU(s) list")
    count = number(fields.get("CPU(s)"), "CPU(s)")
    if count > MAX_CPU_ID + 1:
        raise InvalidFleet(f"is above the limit of {MAX_CPU_ID + 1}", key="CPU(s)", value=count)
    return CpuSet(range(count))


def _read_counts(fields: Fields, online: CpuSet, facts: Facts) -> None:
    """Use the thread and socket counts only if they add up. With mixed cores or offline CPUs they do not."""

    def counts(name: str) -> list[int | None]:
        return [known_number(value, name) for field, value in fields if field == name] or [None]

    threads, cores, sockets = map(counts, ("Thread(s) per core", "Core(s) per socket", "Socket(s)"))
    if set(threads) == {1}:
        facts.threads_per_core = 1
    elif threads[0] and cores[0] and sockets[0] and threads[0] * cores[0] * sockets[0] == len(online):
        facts.threads_per_core = threads[0]
    populated = [cell.cpus for _, cell in sorted(facts.cells.items()) if cell.cpus]
    if set(sockets) == {1}:
        facts.sockets = {0: online}
    elif sockets == [len(populated)]:
        facts.sockets = dict(enumerate(populated))
