from __future__ import annotations

import functools
import json
from collections.abc import Iterator
from typing import NamedTuple

from numasched.filters._base import ArrayFilter, Check
from numasched.filters._host_fields import FIELDS, Path, is_fixed, is_shared, value_at
from numasched.fleet import Columns, HostState
from numasched.hardware._internal import Mask
from numasched.model import Code, Flavor, Reason
from numasched.model._internal import thaw
from numasched.plugins import RequestContext
from numasched.specs import matches

MISMATCH = Code(
    "capability-mismatch",
    "without the capability {subject} = {needed}",
    "{subject} is {found}, where the flavor asks for {needed}",
)


class _Requirement(NamedTuple):
    name: str
    path: Path
    wanted: str
    optional: bool  # a key without a scope may be meant for another filter

    def is_met(self, host: HostState) -> bool:
        text = _text_at(host, self.path)
        return self.optional if text is None else matches(text, self.wanted)

    def refusal(self, host: HostState) -> Reason:
        return Reason(MISMATCH, self.wanted, _text_at(host, self.path), self.name)


class ComputeCapabilitiesFilter(ArrayFilter):
    """Keep hosts that meet the flavor's ``capabilities:`` keys, such as ``capabilities:cpu_info:vendor``.

    A key names one of the host's fields or ``stats``, and a value may open with an operator. A key without
    a scope counts only on hosts that have such a field. ``hw:maxphysaddr_bits`` is checked too.
    """

    local = True
    reads_usage = "all"

    def applies(self, request: RequestContext) -> bool:
        return bool(_requirements(request.flavor))

    def checks(self, fleet: Columns, request: RequestContext, candidates: Mask) -> Iterator[Check]:
        for requirement in _requirements(request.flavor):
            path = requirement.path
            if is_shared(path):
                passes = fleet.groups(_text_at, path, fixed=True).map(requirement.is_met)
            else:
                passes = fleet.column(_meets, requirement, dtype=bool, fixed=is_fixed(path))
            yield Check(MISMATCH, passes, explain=requirement.refusal)

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        for requirement in _requirements(request.flavor):
            if not requirement.is_met(host):
                return requirement.refusal(host)
        return True


@functools.lru_cache(maxsize=1024)
def _requirements(flavor: Flavor) -> tuple[_Requirement, ...]:
    specs = dict(flavor.extra_specs)
    if "hw:maxphysaddr_bits" in specs:
        specs["capabilities:cpu_info:maxphysaddr:bits"] = f">= {specs['hw:maxphysaddr_bits']}"
    requirements = []
    for key, wanted in specs.items():
        name = key.removeprefix("capabilities:")
        if name != key or ":" not in key:
            path = tuple(name.split(":"))
            is_field = path[0] in FIELDS
            optional = name == key and not is_field
            requirements.append(_Requirement(name, path if is_field else ("stats", *path), wanted, optional))
    return tuple(requirements)


def _meets(host: HostState, requirement: _Requirement) -> bool:
    return requirement.is_met(host)


def _text_at(host: HostState, path: Path) -> str | None:
    """Return the value as Nova prints it, since ``<in>`` searches that text."""
    value = value_at(host, path)
    if value is None:
        return None
    return json.dumps(value) if path == ("cpu_info",) else str(thaw(value))
