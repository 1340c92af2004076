"""Where a plan is applied. The same steps are taken first in a dry run and then in the store."""

from __future__ import annotations

from numasched.model import Allocation, Host
from numasched.scheduler import Scheduler
from numasched.scheduler._internal import DryRun
from numasched.stores._internal import backend_of

Target = Scheduler | DryRun


def holdings_in(target: Target, instance: str) -> list[tuple[str, Allocation]]:
    return (target.txn if isinstance(target, DryRun) else backend_of(target.store)).holdings(instance)


def host_in(target: Target, name: str) -> Host:
    return (target.txn if isinstance(target, DryRun) else target.store).host(name)
