"""Changing the metadata of a placed instance."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from numasched.model._internal import copy_allocation
from numasched.scheduler._lifecycle.moves import holdings_of
from numasched.scheduler._reservations.slots import refuse_unused_slot
from numasched.scheduler._results import Selection
from numasched.stores._internal import Transaction


def set_metadata(txn: Transaction, instance: str, metadata: Mapping[str, Any]) -> Selection:
    """Both ends of a move get it, so that it stays however the move ends."""
    for host, held in holdings_of(txn.view, instance, "setting metadata"):
        refuse_unused_slot(held, "setting metadata")
        changed = copy_allocation(held, metadata=metadata)
        txn.replace(host, held, changed)
    return Selection(instance, host, 0.0, changed)
