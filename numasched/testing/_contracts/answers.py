"""The rules that filters and weighers share: one answer for one host and request, come what may."""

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
from numasched.testing._contracts.world import Broken, Excused, World

DETERMINISTIC = "it must be deterministic"
INDEPENDENT = "its answer for a host must not depend on the other hosts, or on earlier calls"
FIXED = "a fact that is declared fixed must not depend on a host's allocations"

#: Takes the world, the plugin, a host, a request, and words for the host's state. It may raise `Excused`.
Ask = Callable[[World, Any, HostState, RequestContext, str], Any]


class Answer(NamedTuple):
    host: HostState
    when: str
    value: Any

    def __str__(self) -> str:
        return f"{shown(self.value)} for host {self.host.name}{self.when}"


#: For each request, the answers by the words for a state and the host's name. Excused cases are left out.
Answers = list[tuple[RequestContext, dict[tuple[str, str], Answer]]]


def shown(value: object) -> str:
    """Its repr, without the fields that a reason leaves empty."""
    return re.sub(r", \w+=None", "", repr(value)) if isinstance(value, Reason) else repr(value)


def alike(first: object, second: object) -> bool:
    with suppress(ValueError):  # numpy's arrays have no single truth
        if first == second:
            return True
    return repr(first) == repr(second)


def steady_answers(world: World, ask: Ask) -> Answers:
    plugin = world.subject.fresh()
    answers: Answers = [(request, {}) for request in world.requests]
    for request, row in answers:
        for host in world.hosts:
            with suppress(Excused):
                first, second = (ask(world, plugin, host, request, "") for _ in range(2))
                row["", host.name] = Answer(host, "", first)
                if not alike(first, second):
                    facts = f"it gave {row['', host.name]}, and then {shown(second)}"
                    raise Broken(DETERMINISTIC, facts, request, [host])
    # The same plugin goes on, so that one which remembers a host by its name shows itself.
    for when, hosts in world.states.items():
        for (request, row), host in itertools.product(answers, hosts if when else ()):
            with suppress(Excused):
                row[when, host.name] = Answer(host, when, ask(world, plugin, host, request, when))
    for when, hosts in world.states.items():
        for host in hosts:
            _check_alone(world, ask, answers, host, when)
    return answers


def _check_alone(world: World, ask: Ask, answers: Answers, host: HostState, when: str) -> None:
    plugin = world.subject.fresh()
    for request, row in reversed(answers):
        with suppress(Excused):
            answer = row.get((when, host.name))
            if answer and not alike(answer.value, alone := ask(world, plugin, host, request, when)):
                facts = f"it gave {answer} after other calls, but {shown(alone)} without them"
                raise Broken(INDEPENDENT, facts, request, [host])


def changing_fleet(world: World) -> Iterator[tuple[str, Columns]]:
    """One set of columns, which claims and releases take through each of the world's states."""
    columns = Columns(world.hosts)
    for when, hosts in world.states.items():
        for host in hosts if when else ():
            replace_host(columns, host, inventory_changed=False)
        yield when, columns
