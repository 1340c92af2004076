"""Translates a request into ``GET /allocation_candidates``.

A query asks for no more than the fit does. What Placement cannot express is left out, never approximated.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import islice, zip_longest
from typing import NamedTuple
from urllib.parse import urlencode

import attrs

from numasched.conf._internal import ConfigSource
from numasched.errors import InvalidRequest
from numasched.formats import load_request
from numasched.formats._internal import Source
from numasched.hardware._internal import emulator_cpus, pages_needed
from numasched.model import (
    Fleet,
    Guest,
    GuestCell,
    NestedProvider,
    NumaPolicy,
    Operation,
    PageChoice,
    Request,
    SharedProvider,
    ThreadPolicy,
)
from numasched.model._internal import (
    HOST_ONLY_CLASSES,
    HYPERTHREADING,
    MEMORY_MB,
    PCPU,
    STATUS_DISABLED,
    VCPU,
    DeviceRequest,
    DeviceSelector,
)
from numasched.openstack._placement import names
from numasched.scheduler import Scheduler
from numasched.scheduler._internal import dry_run
from numasched.stores import Store

# Each group multiplies the time that Placement takes to answer.
_MAX_GROUPS = 4

Parameter = tuple[str, str]


@attrs.frozen
class CandidateQuery:
    """One ``GET /allocation_candidates``, for microversion 1.39. `str` gives its path and query string.

    It asks the mirror's providers if ``flat``, and otherwise the trees. ``legacy`` is for legacy hosts.
    """

    parameters: tuple[tuple[str, str], ...]
    flat: bool = False
    legacy: bool = False

    def __str__(self) -> str:
        return f"/allocation_candidates?{urlencode(self.parameters, safe=':,!')}"


def candidate_queries(
    request: Request | Source, fleet_or_store: Store | Fleet | Source | None = None, conf: ConfigSource = None
) -> tuple[CandidateQuery, ...]:
    """The queries whose candidates, together, include every host that can take one instance of the request.

    That is one query, and a second one if the guest may be pinned on a legacy host. The fleet is needed only
    for its device profiles, aggregates and providers, or to move one of its instances.

    * The queries leave out filters, zones, sibling threads, networks, ``locality:`` keys, and the host's
      total CPUs and memory if the guest has cells. They tie an alias or a port to a cell only under the
      ``required`` policy, for a guest of one cell.
    * They ask for each numbered group, but leave out its ``group_policy`` and ``same_subtree``, and the
      classes of shared providers.
    * Placement lists every permutation of providers, so a query has at most four device groups and four
      others. Past four guest cells, an answer can outlast the timeout.
    * If two device groups may need one provider, the query has ``group_policy=none``. Each cell's group
      then asks for one ``CUSTOM_GUEST_CELL``, whose ``max_unit`` of 1 keeps guest cells apart.

    Placement answers 400 to a custom class or trait that it has never seen. `Placement.candidate_hosts`
    takes such a name as one that no host has. A rebuild needs no room, so it raises `InvalidRequest`.
    """
    scheduler = Scheduler(Fleet() if fleet_or_store is None else fleet_or_store, conf)
    run = dry_run(scheduler)
    whole = run.prepare(load_request(request)).request
    if whole.operation is Operation.REBUILD:
        problem = "needs no room, so there is nothing to ask Placement"
        raise InvalidRequest(problem, key="operation", value=whole.operation.value, hint="use explain")
    return _queries_for(*_split_off_groups(whole.guest, run.fleet))


class _NumberedGroup(NamedTuple):
    """A numbered group: of a device, which may be tied to a guest cell, or of the flavor or a port."""

    guest_cell: int | None
    resources: Mapping[str, int]
    required: tuple[str, ...] = ()  # each is the value of one parameter


def _split_off_groups(guest: Guest, fleet: Fleet) -> tuple[Guest, list[_NumberedGroup]]:
    """Return the guest without its numbered groups and its providers' traits, and then those groups.

    What the fleet's shared providers could serve is left out, as they are in no aggregate in Placement.
    """
    others: list[NestedProvider | SharedProvider] = [
        *fleet.shared_providers,
        *[provider for host in fleet.hosts for provider in host.providers],
    ]
    if not others:
        return guest, []
    shared = {name for provider in fleet.shared_providers for name in provider.resources}
    rest = Counter({name: amount for name, amount in guest.resources.items() if name not in shared})
    groups = []
    for group in guest.groups[1:]:
        own = {n: amount for n, amount in group.resources.items() if n in rest and n not in HOST_ONLY_CLASSES}
        rest.subtract(own)
        if own:
            traits = _traits(names.traits(group.required_traits), names.traits(group.forbidden_traits))
            groups.append(_NumberedGroup(None, names.amounts(own), (traits,) if traits else ()))
    unnumbered = attrs.evolve(
        guest,
        resources=+rest,
        required_traits=guest.required_traits.difference(*[provider.traits for provider in others]),
        forbidden_traits=(guest.groups[0] if guest.groups else guest).forbidden_traits,
    )
    return unnumbered, groups[:_MAX_GROUPS]


def _queries_for(guest: Guest, groups: list[_NumberedGroup]) -> tuple[CandidateQuery, ...]:
    if guest.cells:
        variants = (False, True) if guest.legacy_resources is not None else (False,)
        return tuple(
            [
                CandidateQuery(parameters=tuple(_tree_parameters(guest, groups, legacy)), legacy=legacy)
                for legacy in variants
            ]
        )
    resources = names.amounts(guest.resources)
    if not (resources or groups):
        raise InvalidRequest("asks for no resources, so there is nothing to ask Placement", key="flavor")
    parameters = (
        *([("resources", _amounts(resources))] if resources else []),
        _root_traits(guest, names.FLAT_TRAIT, False),
        *_group_parameters({f"_g{n}": group for n, group in enumerate(groups)}),
        *([("group_policy", "none")] if len(groups) > 1 else []),
    )
    return (CandidateQuery(parameters=parameters, flat=True),)


def _tree_parameters(guest: Guest, groups: list[_NumberedGroup], legacy: bool) -> Iterator[Parameter]:
    on_root = names.amounts(
        {n: amount for n, amount in guest.resources.items() if n not in (VCPU, PCPU, MEMORY_MB)}
    )
    if on_root:
        yield "resources", _amounts(on_root)
    yield _root_traits(guest, names.TREE_TRAIT, legacy)
    devices = list(islice(_device_groups(guest), _MAX_GROUPS))
    # The policy holds for all groups, and two of them may well be served by one provider.
    isolate = len(devices) < 2 and not groups
    for cell in guest.cells:
        resources = _cell_resources(guest, cell, legacy)
        if not isolate and len(guest.cells) > 1:
            resources[names.GUEST_CELL] = 1
        suffix = f"_c{cell.id}"
        yield f"resources{suffix}", _amounts(resources)
        yield f"required{suffix}", names.CELL
        below = {f"{suffix}_d{n}": group for n, group in enumerate(_groups_on(cell.id, devices))}
        yield from _group_parameters(below)
        if below:
            yield "same_subtree", ",".join([suffix, *below])
    yield from _group_parameters({f"_d{n}": group for n, group in enumerate(_groups_on(None, devices))})
    yield from _group_parameters({f"_g{n}": group for n, group in enumerate(groups)})
    if len(guest.cells) + len(devices) + len(groups) > 1:
        yield "group_policy", "isolate" if isolate else "none"


def _root_traits(guest: Guest, kind: str, legacy: bool) -> Parameter:
    required, forbidden = {kind, *guest.required_traits}, {STATUS_DISABLED, *guest.forbidden_traits}
    if guest.thread_policy is ThreadPolicy.REQUIRE:
        required.add(HYPERTHREADING)
    if guest.thread_policy is ThreadPolicy.ISOLATE and PCPU in guest.resources and not legacy:
        forbidden.add(HYPERTHREADING)
    return "root_required", _traits(names.traits(required), names.traits(forbidden))


def _cell_resources(guest: Guest, cell: GuestCell, legacy: bool) -> Counter[str]:
    resources = Counter(
        {
            names.LEGACY_PCPU if legacy else PCPU: len(cell.pinned) + emulator_cpus(guest, cell),
            VCPU: len(cell.vcpus) - len(cell.pinned),
            MEMORY_MB: cell.memory_mb,
        }
    )
    if pool := _pool_class(guest, cell):
        resources[pool] = cell.memory_mb
    for request in guest.devices:
        if name := request.guest_cell == cell.id and _only_class(request):
            resources[names.resource_class(name)] += request.count
    return +resources


def _pool_class(guest: Guest, cell: GuestCell) -> str | None:
    size = pages_needed(guest, cell)
    if isinstance(size, int):
        return names.page_class(size)
    return size and {PageChoice.SMALL: names.SMALL_PAGES, PageChoice.LARGE: names.LARGE_PAGES}.get(size)


def _only_class(request: DeviceRequest) -> str | None:
    classes = {selector.resource_class for selector in request.selectors}
    return classes.pop() if len(classes) == 1 else None


def _device_groups(guest: Guest) -> Iterator[_NumberedGroup]:
    """A group for each device that its cell's group does not cover.

    The kinds of device alternate, so that each kind is represented if the list is cut short.
    """
    kinds = []
    for request in sorted(guest.devices, key=lambda request: request.guest_cell is None):
        name = _only_class(request)
        if request.guest_cell is not None and request.selectors == (DeviceSelector(resource_class=name),):
            continue
        cell = request.guest_cell
        if cell is None and request.policy is NumaPolicy.REQUIRED and len(guest.cells) == 1:
            cell = guest.cells[0].id
        kinds.append([_NumberedGroup(cell, {names.DEVICE: 1}, _required(request.selectors))] * request.count)
    for shares in guest.functions:
        kinds.append(
            [_NumberedGroup(shares.guest_cell, Counter(map(names.function_class, shares.functions)))]
        )
    kinds.append(
        [_NumberedGroup(part.guest_cell, {names.slice_class(part.name): 1}) for part in guest.slices]
    )
    return (group for groups in zip_longest(*kinds) for group in groups if group is not None)


def _required(selectors: tuple[DeviceSelector, ...]) -> tuple[str, ...]:
    """The traits that a device has, or lacks, whichever of the selectors matches it."""
    required = set(
        names.traits(frozenset.intersection(*[selector.required_traits for selector in selectors]))
    )
    forbidden = names.traits(frozenset.intersection(*[selector.forbidden_traits for selector in selectors]))
    facts = [_facts(selector) for selector in selectors]
    choices = []
    for fact in facts[0]:
        values = [value for accepted in facts for value in accepted[fact]]
        if all(values):
            traits = sorted({names.device_trait(fact, value) for value in values if value})
            if len(traits) == 1:
                required.add(traits[0])
            else:
                choices.append(f"in:{','.join(traits)}")
    return tuple(filter(None, [_traits(required, forbidden), *choices]))


def _facts(selector: DeviceSelector) -> dict[str, Iterable[str | None]]:
    """The values that the selector accepts for each property of a device. None stands for any value."""
    return {
        "type": [None] if selector.types == DeviceSelector().types else selector.types,
        "vendor": [selector.vendor_id],
        "product": [selector.product_id],
        "physnet": selector.physnets or [None],
        "class": [selector.resource_class],
    }


def _groups_on(guest_cell: int | None, groups: list[_NumberedGroup]) -> list[_NumberedGroup]:
    return [group for group in groups if group.guest_cell == guest_cell]


def _group_parameters(groups: Mapping[str, _NumberedGroup]) -> Iterator[Parameter]:
    for suffix, group in groups.items():
        yield f"resources{suffix}", _amounts(group.resources)
        yield from ((f"required{suffix}", value) for value in group.required)


def _amounts(resources: Mapping[str, int]) -> str:
    return ",".join(f"{name}:{amount}" for name, amount in resources.items())


def _traits(required: Set[str], forbidden: Set[str]) -> str:
    return ",".join([*sorted(required), *(f"!{name}" for name in sorted(forbidden - required))])


def without_unknown_names(
    query: CandidateQuery, traits: Set[str], classes: Set[str]
) -> CandidateQuery | None:
    """The query without the traits and classes that the service lacks, or None if nothing can match.

    Placement answers 400 to an unknown name, rather than finding no provider with it.
    """
    parameters = []
    for key, value in query.parameters:
        words = value.removeprefix("in:").split(",")
        if key.startswith("resources") and not all(word.partition(":")[0] in classes for word in words):
            return None
        if "required" in key:
            known = [word for word in words if word.removeprefix("!") in traits]
            if value.startswith("in:"):
                if not known:
                    return None
                value = f"in:{','.join(known)}"
            elif any(word not in known and not word.startswith("!") for word in words):
                return None
            else:
                value = ",".join(known)
        if value:
            parameters.append((key, value))
    return attrs.evolve(query, parameters=tuple(parameters))
