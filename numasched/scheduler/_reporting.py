"""Telling the log and ``on_decision`` what a call has decided."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence

from numasched.errors import LOG, printable
from numasched.model import Request
from numasched.model._internal import FrozenDict, builder
from numasched.scheduler._claims import Schedule
from numasched.scheduler._cycle import Outcome
from numasched.scheduler._explain.explanation import Explanation, grounds_of_refusal
from numasched.scheduler._pipeline import Stopwatch
from numasched.scheduler._results import Decision, Grounds, Selection

_new_decision = builder(Decision)


def log_decision(call: Schedule, outcome: Outcome, refusal: Explanation | None) -> None:
    """Log a refusal, or else the hosts that were selected and not claimed."""
    if not LOG.isEnabledFor(logging.INFO):
        return
    if refusal:
        head, *tally = [" ".join(line.split()) for line in refusal.summary().split("\n")]
        log_instance(refusal.instance or call.instances[0], f"{head} {'; '.join(tally)}")
    for request, _, selections in _by_request(call, outcome.selections):
        for selection in selections:
            log_instance(selection.instance, f"{request.operation} selected on {selection.host}")


def notify(
    listener: Callable[[Decision], object],
    call: Schedule,
    outcome: Outcome,
    refusal: Explanation | None,
    claims: bool,
    watch: Stopwatch,
) -> None:
    """Give the listener a `Decision` for each of the call's requests."""
    if refusal or claims:
        watch.lap("explain" if refusal else "claim")
    if refusal:
        common = grounds_of_refusal(refusal)
    elif outcome.ranking is not None and len(call.parts) == 1:
        common = outcome.ranking.grounds
    else:
        common = Grounds()
    for request, instances, selections in _by_request(call, outcome.selections):
        own = [outcome.grounds[name] for name in instances if name in outcome.grounds]
        grounds = own[0] if own else common
        decision = _new_decision(
            instances=tuple(instances),
            operation=request.operation,
            outcome="refused" if refusal else "placed" if claims else "selected",
            hosts=tuple([selection.host for selection in selections]),
            conflicts=call.conflicts,
            seconds=FrozenDict(watch.seconds),
            request=request,
            best=grounds.best,
            tally=grounds.tally,
        )
        try:
            listener(decision)
        except Exception:  # the claim is made, and the caller must hear of it
            LOG.exception("on_decision raised for instance %r", instances[0])


def _by_request(
    call: Schedule, selections: list[Selection]
) -> Iterator[tuple[Request, Sequence[str], list[Selection]]]:
    """Yield each of the call's requests with its instances and their selections."""
    start = 0
    for request, instances in call.parts:
        yield request, instances, selections[start : start + len(instances)]
        start += len(instances)


def log_instance(instance: str, words: str) -> None:
    if LOG.isEnabledFor(logging.INFO):
        LOG.info("instance %s: %s", printable(instance), printable(words), extra={"instance_id": instance})
