"""A filter for Nova's own scheduler. This module, alone in the public API, needs Nova to be installed."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from nova.scheduler import filters, utils

from numasched.errors import printable
from numasched.model import Code, Reason
from numasched.openstack._nova_filter.fit import Screen
from numasched.openstack._nova_filter.stock_filters import Confirmation

__all__ = ["NumaschedFilter"]

LOG = logging.getLogger(__name__)

_NOVA_REFUSES = Code("nova-refuses", "refused by Nova's own {subject}, which has the last word")

_Why = Callable[[], Reason]


class NumaschedFilter(filters.BaseHostFilter):  # type: ignore[misc]
    """Takes the place of Nova's ``NUMATopologyFilter`` and ``PciPassthroughFilter``, and logs its reasons.

    numasched's exact fit rules hosts out. Nova's own fit confirms the others, since the compute node will
    run that one again.
    """

    def filter_all(self, host_states: Iterable[Any], spec_obj: Any) -> list[Any]:
        """The hosts that pass, with their limits set and their allocation candidates pruned."""
        states = list(host_states)
        wants_devices = spec_obj.pci_requests and spec_obj.pci_requests.requests
        if utils.request_is_rebuild(spec_obj) or not (spec_obj.numa_topology or wants_devices):
            return states
        judge = _Judge(spec_obj)
        verdicts = [(state, judge.objection(state)) for state in states]
        refused = [(state, why) for state, why in verdicts if why is not None]
        level = logging.INFO if len(refused) == len(states) else logging.DEBUG
        if refused and LOG.isEnabledFor(level):
            _log(level, spec_obj.instance_uuid, len(states), [(state.host, why()) for state, why in refused])
        return [state for state, why in verdicts if why is None]

    def host_passes(self, host_state: Any, spec_obj: Any) -> bool:
        """`filter_all`, for one host."""
        return bool(self.filter_all([host_state], spec_obj))


class _Judge:
    def __init__(self, spec: Any) -> None:
        self._spec = spec
        self._confirmation = Confirmation(spec)
        self._screen: Screen | None = None
        self._screening = True

    def objection(self, state: Any) -> _Why | None:
        """None if the host passes. A reason is worked out only if it is logged."""
        if self._screening:
            try:
                self._screen = self._screen or Screen(self._spec)
                usage = self._screen.usage(state)
                if self._screen.rules_out(usage):
                    return partial(self._screen.reason, state, usage)
            except Exception:
                # Another release of Nova may shape its objects differently. That must not stop a cloud.
                LOG.exception("Cannot judge host %s; Nova's own filters take over this request", state.host)
                self._screening = False
        refuser = self._confirmation.refuser(state)
        return None if refuser is None else partial(Reason, _NOVA_REFUSES, subject=refuser)


def _log(level: int, instance: str, total: int, reasons: list[tuple[str, Reason]]) -> None:
    alike: dict[str, list[tuple[str, Reason]]] = {}
    for host, reason in reasons:
        LOG.debug("[instance: %s] Refused %s: %s", instance, printable(host), reason)
        alike.setdefault(reason.summary(), []).append((host, reason))
    tally = [
        _tally(summary, hosts) for summary, hosts in sorted(alike.items(), key=lambda item: -len(item[1]))
    ]
    LOG.log(
        level,
        "[instance: %s] %d of %d hosts fit. %s",
        instance,
        total - len(reasons),
        total,
        "; ".join(tally),
    )


def _tally(summary: str, hosts: list[tuple[str, Reason]]) -> str:
    host, nearest = max(hosts, key=lambda pair: pair[1].found or 0)
    example = f"such as {host}" if str(nearest) == summary else f"nearest: {host}, {nearest}"
    return printable(f"{len(hosts)}: {summary} ({example})")
