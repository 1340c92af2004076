"""Read the tables of ``lscpu -p`` and ``lscpu -e``, as text or as JSON."""

from __future__ import annotations

import re

from numasched.errors import InvalidFleet
from numasched.formats._importers.facts import IN_ENGLISH, CellFacts, Facts, grouped
from numasched.formats._importers.values import cpu_id, known_number
from numasched.model import CpuSet

Row = dict[str, str]

# The names of the columns: "# CPU,Core,Socket" for -p, and "CPU NODE SOCKET" for -e.
_HEADER = re.compile(
    r"^[ \t]*+(?=.*\bCPU\b)(?:#[ \t]*+(?P<p>[\w%:]++,[\w%:,]++)[ \t]*+"
    r"|(?=.*\b(?:CORE|SOCKET|NODE)\b)(?P<e>[\w%: \t]++))$",
    re.MULTILINE,
)
_ROW = re.compile(r"[ \t]*(?:[0-9]++(?!:)|,|-\s|(?:yes|no|Y|N)\b)")
_ELLIPSIS = re.compile(r"[ \t]*[\[(<]?[ \t]*(\.\.\.|\u2026|snip\b|output (omitted|truncated))", re.IGNORECASE)
_USED_COLUMN = re.compile(r"CPU|CORE|SOCKET|NODE|CLUSTER|ONLINE|L[23]|.*:L[23]", re.IGNORECASE)
_SPLIT_COLUMN = re.compile(r"MODELNAME|BOGOMIPS|.*MHZ", re.IGNORECASE)
# Some versions write JSON with a bare dash for no value, or with the locale's decimal comma.
_BARE_DASH = re.compile(r'(":\s*)-(?=\s*[,}])')
_DECIMAL_COMMA = re.compile(r'(":\s*[0-9]+),(?=[0-9])')
_WHOLE = "give the whole output of lscpu"
_ONLINE, _OFFLINE = ("yes", "y", "true", ""), ("no", "n", "false")


def is_table(text: str) -> bool:
    return _HEADER.search(text) is not None


def repaired_json(text: str) -> str:
    return _DECIMAL_COMMA.sub(r"\1.", _BARE_DASH.sub(r"\1null", text)) if '"cpus"' in text else text


def table_rows(text: str) -> list[Row] | None:
    """Return the rows of ``-p`` or ``-e`` by column name, or None if the text has no such table."""
    header = _HEADER.search(text)
    if not header:
        return None
    separator = "," if header["p"] else None
    columns = (header["p"] or header["e"]).split(separator)
    rows: list[Row] = []
    unread = None
    first_line = text.count("\n", 0, header.end()) + 1
    for line_number, line in enumerate(text[header.end() :].split("\n"), first_line):
        values = line.split(separator)
        if not _is_row(line, values, columns, separator):
            if _ELLIPSIS.match(line):
                raise InvalidFleet(f"line {line_number} stands for rows that were left out", hint=_WHOLE)
            if line.strip() and not line.lstrip().startswith("#"):  # a prompt, or the next command's output
                unread = unread or line_number
            continue
        if len(values) > len(columns) and (shifting := _shifting_column(columns)):
            hint = f"leave that column out, and {IN_ENGLISH}"
            raise InvalidFleet(
                f"line {line_number} has a {shifting} that reads as several columns", hint=hint
            )
        # An offline CPU has fewer cache columns, and a model name has spaces.
        if len(values) < len(columns) and (separator is None or not line.rstrip().endswith((",", "N"))):
            raise InvalidFleet(f"line {line_number} has {len(values)} of the {len(columns)} columns")
        rows.append(_row(dict(zip(columns, values, strict=False))))
        if unread and not _follows(rows):
            raise InvalidFleet(f"line {unread} is inside the table, but is not a row of it", hint=_WHOLE)
        unread = None
    return rows


def _is_row(line: str, values: list[str], columns: list[str], separator: str | None) -> bool:
    if _ROW.match(line):
        return True
    if line.startswith("# ") or len(values) != len(columns):
        return False
    return separator is not None or dict(zip(columns, values, strict=True)).get("CPU", "").isdecimal()


def _follows(rows: list[Row]) -> bool:
    """Return whether the last row is of the next CPU, so that none can have been lost before it."""
    *earlier, last = (cpu_id(row.get("cpu"), "the CPU column") for row in rows[-2:])
    return last <= (earlier[0] + 1 if earlier else 0)


def _shifting_column(columns: list[str]) -> str | None:
    """Return a column that may hold spaces or a decimal comma, if one that is used comes after it."""
    last_used = max(index for index, name in enumerate(columns) if _USED_COLUMN.fullmatch(name) or not index)
    return next(filter(_SPLIT_COLUMN.fullmatch, columns[:last_used]), None)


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
    by_cpu = _by_cpu(rows)
    online = _online(by_cpu)

    def column(name: str) -> dict[int, int | None]:
        return {cpu: known_number(row.get(name), f"CPU {cpu} {name}") for cpu, row in online.items()}

    def groups(name: str) -> dict[int, CpuSet]:
        return grouped((key, cpu) for cpu, key in column(name).items())

    for cell_id, cpus in sorted(groups("node").items()):
        facts.add_cell(cell_id, CellFacts(cpus))
    facts.cpus = facts.cpus or CpuSet(online)
    facts.warn_of_cpus_outside_cells(CpuSet(online) - facts.cpus)
    facts.sockets = groups("socket")
    facts.offline = {cpu: _cell_of_offline(row, facts) for cpu, row in by_cpu.items() if cpu not in online}
    facts.l3_groups = list(groups("l3").values())
    # Core ids start again in each socket, and for each kind of core. Threads of one core share their L2.
    scopes = [column(name) for name in ("node", "socket", "cluster", "l2")]
    cores = grouped(
        ((core, *(scope[cpu] for scope in scopes)), cpu)
        for cpu, core in column("core").items()
        if core is not None
    )
    facts.cores = list(cores.values())


def _by_cpu(rows: list[Row]) -> dict[int, Row]:
    by_cpu: dict[int, Row] = {}
    for row in rows:
        cpu = cpu_id(row.get("cpu"), "the CPU column")
        if by_cpu.setdefault(cpu, row) is not row:
            raise InvalidFleet(f"CPU {cpu} is listed twice", hint="give each machine its own file")
    return by_cpu


def _online(by_cpu: dict[int, Row]) -> dict[int, Row]:
    online = {
        cpu: row
        for cpu, row in by_cpu.items()
        if row.get("online", "").lower() not in _OFFLINE and row.get("core") not in ("", "-")
    }
    # If all have the same word, it means yes in some language.
    words = sorted({row.get("online", "").lower() for row in online.values()})
    if len(words) > 1 and not set(words) <= set(_ONLINE):
        raise InvalidFleet(
            "is not in English", key="the ONLINE column", value=", ".join(words), hint=IN_ENGLISH
        )
    return online


def _cell_of_offline(row: Row, facts: Facts) -> int | None:
    if row.get("node", "").isdecimal():
        return known_number(row["node"], "node")
    beside = next(
        (cpus for socket, cpus in facts.sockets.items() if str(socket) == row.get("socket")), CpuSet()
    )
    cells = [cell_id for cell_id, cell in facts.cells.items() if cell.cpus & beside]
    return cells[0] if len(cells) == 1 else None
