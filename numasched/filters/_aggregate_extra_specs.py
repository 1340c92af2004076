from __future__ import annotations

from collections.abc import Hashable, Iterator

from numasched.filters._base import KeyedFilter
from numasched.fleet import HostState
from numasched.model import Code, Flavor, Reason
from numasched.plugins import RequestContext
from numasched.specs import matches

MISMATCH = Code(
    "aggregate-metadata-mismatch",
    "in no aggregate with {subject} = {needed}",
    "its aggregates give {subject} = {found}, where the flavor asks for {needed}",
)

_SCOPE = "aggregate_instance_extra_specs:"
# Nova's own keys without a scope. They are never meant for aggregates.
_NOT_METADATA = ("group_policy", "hide_hypervisor_id")


class AggregateInstanceExtraSpecsFilter(KeyedFilter):
    """Keep hosts whose aggregates' metadata meets the flavor's ``aggregate_instance_extra_specs:`` keys.

    An extra spec without a scope counts as one of them, except ``group_policy`` and ``hide_hypervisor_id``.
    A value may open with an operator, such as ``>= 4`` or ``<or> ssd <or> nvme``, and one item of one
    aggregate's comma-separated value is enough to meet it.
    """

    cacheable = _ignores_ids = True

    def applies(self, request: RequestContext) -> bool:
        return any(_requirements(request.flavor))

    def key(self, host: HostState) -> Hashable:
        return host.aggregates

    def _metadata_keys(self, request: RequestContext) -> tuple[str, ...]:
        return tuple([key for key, _ in _requirements(request.flavor)])

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        metadata = host.aggregate_metadata
        for key, requirement in _requirements(request.flavor):
            values = metadata.get(key, ())
            if not any(matches(value, requirement) for value in values):
                return Reason(MISMATCH, requirement, sorted(values), key)
        return True


def is_unscoped_metadata(key: str) -> bool:
    return ":" not in key and key not in _NOT_METADATA


def _requirements(flavor: Flavor) -> Iterator[tuple[str, str]]:
    for key, requirement in flavor.extra_specs.items():
        if key.startswith(_SCOPE) or is_unscoped_metadata(key):
            yield key.removeprefix(_SCOPE), requirement
