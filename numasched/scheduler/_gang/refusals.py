"""Saying why a gang was refused: which member, by which rules, and how near the gang came."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from numasched.model import Code, Reason
from numasched.scheduler._cycle import Outcome
from numasched.scheduler._explain.diagnosis import Rejection, diagnose
from numasched.scheduler._filtering import FeasibleHosts, find_feasible
from numasched.scheduler._gang.members import Draft
from numasched.scheduler._pipeline import Pipeline
from numasched.scheduler._prepared import PreparedRequest
from numasched.stores._internal import Transaction

DOMAIN_TOO_SMALL = Code(
    "domain-too-small",
    "no domain holds all {needed} members of the affinity group",
    "the affinity group must stay together, and {subject} holds {found} of the {needed}",
)
NO_ROOM_TOGETHER = Code(
    "no-room-together", "the {needed} instances each fit alone, but in no arrangement together"
)

_STAGE = "Gang"


class Unplaced(NamedTuple):
    """A member that found no host in a draft. There is no ``reason`` if its own hosts say it all."""

    draft: Draft
    member: PreparedRequest
    reason: Reason | None = None


def refused_outcome(txn: Transaction, unplaced: Unplaced, pipeline: Pipeline) -> Outcome:
    draft, member, reason = unplaced
    member, view = draft.refresh(member), draft.txn.view
    feasible = find_feasible(member, view)
    changed = [selection.host for selection in draft.selections]
    diagnosis = diagnose(member, feasible, view, {name: txn.host(name) for name in changed})
    if len(feasible.rows):  # these hosts would take the member, but for the rest of the gang
        why = Reason(NO_ROOM_TOGETHER, len(changed) + 1) if reason is None else reason
        rejection = Rejection(_STAGE, feasible.rows, lambda row, host: why, lambda rows: None)
        stages, rejections = [*diagnosis.stages, _STAGE], [*diagnosis.rejections, rejection]
        diagnosis = diagnosis._replace(stages=stages, rejections=rejections)
    nowhere = pipeline.score(member, FeasibleHosts(np.zeros(0, np.intp), ()), view)
    return Outcome([], member, nowhere, diagnosis._replace(reason=reason))
