"""A filter for Nova's own scheduler. It is the only public module that needs Nova to be installed."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from nova.scheduler import filters, utils

from numasched.errors import printable
from numasched.model import Code, Reason
from numasched.openstack._nova_filter.fit import ExactFit
from numasched.openstack._nova_filter.stock_filters import StockFilters

__all__ = ["NumaschedFilter"]

LOG = logging.getLogger(__name__)

_NOVA_REFUSES = Code("nova-refuses", "refused by Nova's own {subject}")

_LazyReason = Callable[[], Reason]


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
        checker = _HostChecker(spec_obj)
        verdicts = [(state, checker.refusal(state)) for state in states]
        refused = [(state, why) for state, why in verdicts if why is not None]
        level = logging.INFO if len(refused) == len(states) else logging.DEBUG
        if refused and LOG.isEnabledFor(level):
            _log(level, spec_obj.instance_uuid, len(states), [(state.host, why()) for state, why in refused])
        return [state for state, why in verdicts if why is None]

    def host_passes(self, host_state: Any, spec_obj: Any) -> bool:
        """`filter_all`, for one host."""
        return bool(self.filter_all([host_state], spec_obj))


class _HostChecker:
    def __init__(self, spec: Any) -> None:
        self._spec = spec
        self._stock_filters = StockFilters(spec)
        self._fit: ExactFit | None = None
        self._fit_works = True

    def refusal(self, state: Any) -> _LazyReason | None:
        """None if the host passes, or else a function that computes the reason if it is to be logged."""
        if self._fit_works:
            try:
                self._fit = self._fit or ExactFit(self._spec)
                usage = self._fit.usage(state)
                if self._fit.rules_out(usage):
                    return partial(self._fit.reason, state, usage)
            except Exception:
                # Another release of Nova may shape its objects differently. That must not stop scheduling.
                LOG.exception("Cannot check host %s; Nova's own filters take over this request", state.host)
                self._fit_works = False
        refusing_filter = self._stock_filters.refusing_filter(state)
        return None if refusing_filter is None else partial(Reason, _NOVA_REFUSES, subject=refusing_filter)


def _log(level: int, instance: str, total: int, reasons: list[tuple[str, Reason]]) -> None:
    by_summary: dict[str, list[tuple[str, Reason]]] = {}
    for host, reason in reasons:
        LOG.debug("[instance: %s] Refused %s: %s", instance, printable(host), reason)
        by_summary.setdefault(reason.summary(), []).append((host, reason))
    tally = [
        _tally(summary, hosts)
        for summary, hosts in sorted(by_summary.items(), key=lambda item: -len(item[1]))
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
