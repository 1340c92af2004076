"""An index of a store in memory, from projects and server groups to the hosts of their allocations."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from numasched.fleet._internal import Holding
from numasched.model import Host
from numasched.stores._backend import Owner, StoredHost


class OwnerIndex:
    """It catches up when it is read, so commits pay nothing. A host may stay listed after its guest left."""

    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._hosts: dict[str | None, set[str]] = {}
        #: The last commit that it has seen.
        self.commit: int | None = None

    def update(self, changed: Iterable[Host], commit: int) -> None:
        for host in changed:
            for held in host.allocations:
                self._hosts.setdefault(getattr(held, self._owner), set()).add(host.name)
        self.commit = commit

    def find(self, name: str, stored: Mapping[str, StoredHost], pending: Mapping[str, Host]) -> list[Holding]:
        """Return the owner's allocations. A ``pending`` host takes the place of the stored one."""
        hosts = {host: stored[host].host for host in self._hosts.get(name, ()) if host in stored}
        found = [
            (host.name, held)
            for host in {**hosts, **pending}.values()
            for held in host.allocations
            if getattr(held, self._owner) == name
        ]
        if not pending:  # which may yet be rolled back
            self._hosts[name] = {host for host, _ in found}
            if not found:
                del self._hosts[name]
        return found
