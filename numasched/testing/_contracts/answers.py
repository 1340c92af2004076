"""The rule that filters and weighers share: the same host and request always get the same answer."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from numasched.fleet import Columns, HostState
from numasched.fleet._internal import replace_host
from numasched.model import Reason
from numasched.plugins import RequestContext
from numasched.testing._contracts.harness import ContractViolation, Harness, SkippedCase

DETERMINISTIC = "it must be deterministic"
INDEPENDENT = "its answer for a host must not depend on the other hosts, or on earlier calls"
FIXED = "a fact that is declared fixed must not depend on a host's allocations"

#: Takes the harness, plugin, host, request and name of the host's state. It may raise `SkippedCase`.
Ask = Callable[[Harness, Any, HostState, RequestContext, str], Any]


class Answer(NamedTuple):
    host: HostState
    when: str
    value: Any

    def __str__(self) -> str:
        return f"{shown(self.value)} for host {self.host.name}{self.when}"


#: For each request, the answers by state and host name. Skipped cases are left out.
Answers = list[tuple[RequestContext, dict[tuple[str, str], Answer]]]


def shown(value: object) -> str:
    """The value's repr, without a reason's empty fields."""
    return re.sub(r", \w+=None", "", repr(value)) if isinstance(value, Reason) else repr(value)


def same_value(first: object, second: object) -> bool:
    with suppress(ValueError):  # a numpy array has no single truth value
        if first == second:
            return True
    return repr(first) == repr(second)


def consistent_answers(harness: Harness, ask: Ask) -> Answers:
    """Ask about every host, state and request, and check that the order of the calls does not matter."""
    plugin = harness.subject.fresh()
    answers: Answers = [(request, {}) for request in harness.requests]
    for request, row in answers:
        for host in harness.hosts:
            with suppress(SkippedCase):
                first, second = (ask(harness, plugin, host, request, "") for _ in range(2))
                row["", host.name] = Answer(host, "", first)
                if not same_value(first, second):
                    details = f"it gave {row['', host.name]}, and then {shown(second)}"
                    raise ContractViolation(DETERMINISTIC, details, request, [host])
    # Reuse the same plugin, to catch one that caches its answer by host name.
    for when, hosts in harness.states.items():
        for (request, row), host in itertools.product(answers, hosts if when else ()):
            with suppress(SkippedCase):
                row[when, host.name] = Answer(host, when, ask(harness, plugin, host, request, when))
    for when, hosts in harness.states.items():
        for host in hosts:
            _check_alone(harness, ask, answers, host, when)
    return answers


def _check_alone(harness: Harness, ask: Ask, answers: Answers, host: HostState, when: str) -> None:
    plugin = harness.subject.fresh()
    for request, row in reversed(answers):
        with suppress(SkippedCase):
            answer = row.get((when, host.name))
            if answer and not same_value(answer.value, alone := ask(harness, plugin, host, request, when)):
                details = f"it gave {answer} after other calls, but {shown(alone)} without them"
                raise ContractViolation(INDEPENDENT, details, request, [host])


def changing_fleet(harness: Harness) -> Iterator[tuple[str, Columns]]:
    """Yield the same `Columns` in each state, updated in place as claims and releases would do it."""
    columns = Columns(harness.hosts)
    for when, hosts in harness.states.items():
        for host in hosts if when else ():
            replace_host(columns, host, inventory_changed=False)
        yield when, columns
