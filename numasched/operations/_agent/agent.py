"""The public `Agent` class."""

from __future__ import annotations

from collections.abc import Iterable

from numasched.conf import load_config
from numasched.conf._internal import ConfigSource
from numasched.errors import InvalidInput
from numasched.formats import load_request
from numasched.formats._internal import Source, fields, read_instance
from numasched.model import Allocation, Reason, Reconfiguration, Request, Role
from numasched.operations._agent.claims import claim_locally, local_plugins, still_waiting
from numasched.operations._agent.devices import record_configured, record_failure
from numasched.operations._arguments import checked_backend
from numasched.stores import Store
from numasched.stores._internal import existing_host, unexpired


class Agent:
    """The compute agent's access to a store: it fetches and makes the claims on one host.

    It never reads the whole fleet, keeps no state, and is safe across threads. Every call is safe to
    repeat, and raises `StoreUnavailable` if the store cannot be reached. Raises `InvalidFleet` if the store
    has no host of this name.
    """

    def __init__(self, store: Store, host: str, conf: ConfigSource = None) -> None:
        self._backend = checked_backend(store)
        self._plugins = local_plugins(load_config(conf))
        # Check the name now: with a mistyped one, every fetch would just find nothing.
        self._host = existing_host(self._backend, fields.name_argument("host", host)).host.name

    def fetch(self, instance: str, role: Role | str | None = None) -> Allocation | None:
        """Return the instance's allocation on this host, or None if it has none here.

        During a move each host gets its own allocation. A resize on one host has both, and gives the
        destination unless ``role`` is ``source``. With a ``role``, only an allocation in that role is
        returned. A claim that waits for victims gives None until the last of them is released.
        """
        if role is not None and role not in list(Role):
            raise InvalidInput("must be source or destination", key="role", value=role)
        holdings = unexpired(self._backend, self._backend.holdings(read_instance(instance)))
        here = [held for host, held in holdings if host == self._host]
        found = next((held for held in reversed(here) if role in (None, held.role)), None)
        if found is None or found.is_unused_slot:  # a slot is nothing to start
            return None
        return found if still_waiting(self._backend, found) is None else None

    def claim(self, request: Request | Source) -> Allocation | Reason:
        """Return the instance's existing allocation on this host, or else claim a new one here.

        The request is a boot, or a move to this host. The configured filters are skipped, but not
        capacity, traits, zone, the fit or a hard server-group policy. The answer is a falsy `Reason` if the
        guest does not fit, and has the code ``claimed-elsewhere`` if another host has its claim,
        or ``waiting-for-victims`` while it may not start yet. An agent never preempts.
        """
        claimed = claim_locally(self._backend, self._host, load_request(request), self._plugins)
        if isinstance(claimed, Reason):
            return claimed
        if claimed.slot is not None:  # a repeat writes nothing, so its reservation may have expired
            claimed = next((held for _, held in unexpired(self._backend, [(self._host, claimed)])), claimed)
        waiting = still_waiting(self._backend, claimed)
        return claimed if waiting is None else waiting

    def report_configured(self, address: str, functions: Iterable[str]) -> Reconfiguration | None:
        """Record the functions that a reconfigurable device really holds, oldest first.

        This removes them from the ``reconfigurations`` of the device's guests, so call it after programming
        too. If guests have shares of other functions, the result says what to program for them. Functions
        that this would replace are not recorded, so that no new guest relies on them. Raises `InvalidFleet`
        for a device or a function that the host does not have.
        """
        return record_configured(self._backend, self._host, address, functions)

    def report_failed(self, instance: str) -> tuple[str, ...]:
        """Record that the instance's ``reconfigurations`` failed, and give up its claim here.

        A move is reverted, and a claim that has nothing to program stays.
        The store drops both the functions that were to be programmed and those that they were to replace.
        Returns the instances that have meanwhile taken a share of those functions: their allocations now
        have the reconfiguration, so fetch them again.
        """
        return record_failure(self._backend, self._host, read_instance(instance))
