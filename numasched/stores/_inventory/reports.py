"""Recording what hosts report of themselves."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from numasched.errors import warn
from numasched.formats._internal import Reader, read_reports
from numasched.hardware._internal import without_expired
from numasched.model import Host
from numasched.model._internal import STATUS_FIELDS, same_inventory, unknown_host
from numasched.stores._backend import Backend, Conflict, Status, StoredHost, Write
from numasched.stores._expiry import store_time
from numasched.stores._inventory.importing import ImportPlan
from numasched.stores._inventory.merge import broken_claims, overdrafts, reported
from numasched.stores._snapshot import commit
from numasched.stores._transaction import retry, write_of

# It is kept because hosts send the same cells and devices again and again.
_READER = Reader()


def record_reports(backend: Backend, reports: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Commit the reports together, and return the instances whose claims no longer hold."""
    checked = read_reports(reports)

    def attempt() -> tuple[list[tuple[StoredHost, Host]], ImportPlan | None]:
        now = store_time(backend)
        statuses, updates, new = {}, [], []
        for name, report in checked.items():
            statuses[name] = Status._make([*map(report.get, STATUS_FIELDS), now])
            if "hardware" in report:
                stored = backend.read_host(name)
                hardware = _READER.read_hardware(name, report["hardware"], is_new=stored is None)
                if stored:
                    updates.append((stored, reported(without_expired(stored.host, now), hardware)))
                else:
                    new.append(statuses.pop(name).apply_to(hardware))
        additions = _additions(backend, new) if new else None
        hosts = write_of(updates).hosts if updates else ()
        try:
            commit(backend, Write(hosts + (additions.write.hosts if additions else ()), statuses=statuses))
        except Conflict:
            known = backend.host_names()
            for name in sorted(statuses.keys() - known):
                if "hardware" not in checked[name]:
                    raise unknown_host(name, known) from None
            raise
        return updates, additions

    updates, additions = retry(backend, attempt)
    hosts = [after for _, after in updates]
    for stored, after in updates:
        for overdraft in () if same_inventory(stored.host, after) else overdrafts(stored.host, after):
            warn(overdraft)
    if additions:
        additions.give_warnings()
        hosts += [change.after for change in additions.write.hosts if change.after]
    return sorted({instance for host in hosts for instance in broken_claims(host)})


def _additions(backend: Backend, hosts: list[Host]) -> ImportPlan:
    instances = {allocation.instance for host in hosts for allocation in host.allocations}
    return ImportPlan(backend, hosts, {}, {instance for instance in instances if backend.holdings(instance)})
