"""The steps of the fit, as a filter's checks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from numasched.filters._base import Check
from numasched.fleet import HostState
from numasched.fleet._internal import usage_in
from numasched.hardware._internal import FitCheck, Usage
from numasched.model import Reason


def as_checks(fit_checks: Iterable[FitCheck]) -> Iterator[Check]:
    for code, passes, reason, needed, found in fit_checks:
        yield Check(code, passes, needed, found, explain=partial(_explain, reason))


def _explain(reason: Callable[[Usage], Reason | None], host: HostState) -> Reason | None:
    return reason(usage_in(host))


def verdict(reason: Reason | None) -> bool | Reason:
    return True if reason is None else reason
