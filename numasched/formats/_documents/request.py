"""The request document: its keys and checks, and the public loaders of requests, flavors and images."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from itertools import islice
from operator import attrgetter, is_
from typing import Any

import attrs

from numasched.errors import InvalidInput, InvalidRequest, as_error, refuse, refuse_repeats, warn
from numasched.formats._documents.fields import (
    Read,
    Share,
    argument,
    choice,
    document,
    entries_of,
    flag,
    free_form,
    integer,
    list_of,
    name,
    names,
    record,
    table,
    text,
    unshared,
)
from numasched.formats._documents.flavor import read_flavor, read_image
from numasched.formats._documents.groups import server_group
from numasched.formats._documents.providers import resource_request
from numasched.formats._documents.sources import Source, file_of, load_document
from numasched.model import Flavor, Image, NumaPolicy, Operation, Port, Request
from numasched.model._internal import (
    BOOTS,
    MAX_GUEST_DEVICES,
    MAX_INSTANCES,
    MAX_NAME_LENGTH,
    MAX_PRIORITY,
    MIN_PRIORITY,
    checked_form,
    field_names,
    guest_key,
    remember_check,
)
from numasched.specs._internal import check_request

_port = record(
    Port,
    {
        "id": name,
        "vnic_type": name,
        "physnet": name,
        "tunneled": flag,
        "numa_affinity_policy": choice(NumaPolicy),
        "resource_request": resource_request,
        "trusted": flag,
        "segments": names,
    },
)
# Other hints are passed on unchanged, for the operator's own filters.
_HINTS: dict[str, Read[Any]] = {
    "same_host": names,
    "different_host": names,
    "build_near_host_ip": text,
    "cidr": text,
    "query": lambda query: query,
}
_MAX_HINT_WARNINGS = 20
read_priority = integer(MIN_PRIORITY, MAX_PRIORITY)
_all_but_instance = attrgetter(*field_names(Request, without="instance"))
_last_valid: list[tuple[object, ...]] = [(object(),)]  # no request matches the initial value


def _instances(raw: Any) -> tuple[str, ...]:
    instances = list_of(name, MAX_INSTANCES)(raw)
    if not instances:  # otherwise it would boot one instance with a generated id
        raise InvalidInput("names no instance")
    return instances


def request_reader(share: Share) -> Read[Request]:
    """Build a reader that checks a request's keys and types, but not what its extra specs mean."""
    return document(
        Request,
        {
            "instance": name,
            "request_id": name,
            "reservation": name,
            "num_instances": integer(1, MAX_INSTANCES),
            "instances": _instances,
            "operation": choice(Operation),
            "flavor": share(read_flavor),
            "image": share(read_image),
            "boot_from_volume": flag,
            "project_id": share(name),
            "availability_zone": share(name),
            "server_group": share(server_group),
            "scheduler_hints": share(free_form(_HINTS)),
            "ports": share(list_of(_port, MAX_GUEST_DEVICES, named_by="id")),
            "ignore_hosts": names,
            "force_hosts": names,
            "metadata": share(free_form()),
            "in_place": flag,
            "attached_devices": table(name, integer(-MAX_GUEST_DEVICES, MAX_GUEST_DEVICES)),
            "priority": read_priority,
            "preemptible": flag,
            "preempt": flag,
        },
    )


_read_request = request_reader(unshared)
_read_flavors = list_of(read_flavor, named_by="name")
_flavors_document: Read[dict[str, Any]] = document(dict, {"flavors": _read_flavors}, "flavors")


def load_request(source: Source | Request) -> Request:
    """Read a request from a file in JSON or YAML, or from a mapping. A `Request` gets the same checks, once.

    Raises `InvalidRequest`, which names the file, the key and the value, if the request is malformed or
    contradicts itself. What depends on the configuration or the fleet is checked when it is scheduled.
    """
    if isinstance(source, Request) and (known := checked_form(source) or _same_as_last(source)):
        return known
    request = read_request_shape(source)
    try:
        _check_operation(request)
        _check_batch(request)
        warnings = _check_guest(_Keyed((guest_key(request), request.operation), request))
    except InvalidInput as error:
        raise as_error(InvalidRequest, error, file_of(source)) from None
    if request.scheduler_hints:
        warnings += tuple(_hint_warnings(request.scheduler_hints))
    for warning in warnings:
        warn(warning)
    if request is source and request.instance and not warnings:
        _last_valid[0] = _all_but_instance(request)
    return remember_check(source, request)


def _same_as_last(request: Request) -> Request | None:
    """Return the request if it differs from the last valid one only in its instance id.

    This saves the checks in a loop that makes each request with `attrs.evolve`.
    """
    if request.instance is None or not all(map(is_, _all_but_instance(request), _last_valid[0])):
        return None
    return request if read_instance(request.instance) is request.instance else None


@attrs.frozen
class _Keyed:
    """A request that equals any other with the same key, for caching."""

    key: Hashable
    request: Request = attrs.field(eq=False)


@lru_cache(maxsize=512)
def _check_guest(keyed: _Keyed) -> tuple[str, ...]:
    """Return the warnings. Parsing the extra specs is slow, and most requests repeat a few flavors."""
    return check_request(keyed.request)


def read_request_shape(source: Source | Request) -> Request:
    """Read a request and check only its keys and their types. It may have no flavor yet."""
    return load_document(source, _request_in, InvalidRequest, model=Request)


def _request_in(data: Any) -> Request:
    if not isinstance(data, Request) and "vcpus" in entries_of(data) and "flavor" not in data:
        raise InvalidInput("is a flavor, not a request", hint="put it under the key flavor, or use --flavor")
    if not isinstance(data, Request) and "requests" in entries_of(data):
        hint = "schedule_all takes a gang, as do the commands schedule, explain and capacity"
        raise InvalidInput("is a gang, but one request is needed here", hint=hint)
    return _read_request(data)


def read_port(port: Port | Mapping[str, Any]) -> Port:
    return argument(None, port, _port, InvalidRequest)


def read_instance(instance: object) -> str:
    """Return an instance id as a request would hold it. A UUID becomes text."""
    return argument("instance", instance, name, InvalidRequest)


def _check_operation(request: Request) -> None:
    if request.in_place and request.operation is not Operation.RESIZE:
        raise refuse(True, f"is only for a resize, not for the operation {request.operation}", key="in_place")
    if request.request_id is not None and not (request.instance or request.instances):
        problem = "needs instance or instances, or each repeat would be for a new instance"
        raise refuse(request.request_id, problem, key="request_id")
    if request.operation in BOOTS:
        if request.flavor is None:
            raise InvalidInput("is required", key="flavor", hint="only a move may leave it out")
    elif request.instance is None:
        raise InvalidInput(f"is required for the operation {request.operation}", key="instance")
    elif request.num_instances > 1:
        raise refuse(request.num_instances, "must be 1 for a move", key="num_instances")


def _check_batch(request: Request) -> None:
    if not request.instances:
        return
    refuse_repeats(request.instances, "is named twice", "instances")
    if request.instance is not None:
        raise refuse(request.instance, "cannot be given together with instances", key="instance")
    if request.num_instances not in (1, len(request.instances)):
        problem = f"contradicts instances, which names {len(request.instances)}"
        raise refuse(request.num_instances, problem, key="num_instances")


def _hint_warnings(hints: Mapping[str, Any]) -> Iterator[str]:
    """Warn of hints that look like typos. Any other unknown hint may be meant for a plugin."""
    if "group" in hints:
        yield "the scheduler hint group has no effect; name the group under server_group"
    for hint in islice((hint for hint in hints if hint not in _HINTS), _MAX_HINT_WARNINGS):
        for likely in get_close_matches(hint[:MAX_NAME_LENGTH].lower(), _HINTS, n=1, cutoff=0.85):
            yield f"unknown scheduler hint {hint}; did you mean {likely}?"


def load_flavors(source: Source | Sequence[Flavor | Mapping[str, Any]]) -> tuple[Flavor, ...]:
    """Read a list of flavors, such as ``openstack flavor list --long -f json`` prints.

    The list may be under the key ``flavors``. A single flavor or a request gives a list of one. Only
    their shape is checked, so one flavor with contradictory extra specs does not hide the others.
    """
    return load_document(source, _flavors_in, InvalidRequest)


def _flavors_in(data: Any) -> tuple[Flavor, ...]:
    if not isinstance(data, Mapping):
        return _read_flavors(data)
    if "flavors" in data:
        return tuple(_flavors_document(data)["flavors"])
    if "flavor" in data:
        flavor = _read_request(data).flavor
        return (flavor,) if flavor else ()
    return (read_flavor(data),)


def load_flavor(source: Source | Flavor) -> Flavor:
    """Read a flavor document, a request's flavor, or the output of ``openstack flavor show -f json``.

    Raises `InvalidRequest` if it is malformed. Its extra specs are checked with the request that has it.
    """
    if isinstance(source, Flavor):
        return argument(None, source, read_flavor, InvalidRequest)
    flavors = load_flavors(source)
    if len(flavors) != 1:
        raise InvalidRequest(f"has {len(flavors)} flavors where one is needed", file=file_of(source))
    return flavors[0]


def load_image(source: Source | Image) -> Image:
    """Read an image document, a request's image, or the output of ``openstack image show -f json``.

    Raises `InvalidRequest` if it is malformed. Its properties are checked with the request that has it.
    """
    return load_document(source, _image_in, InvalidRequest, model=Image)


def _image_in(data: Any) -> Image:
    is_request = isinstance(data, Mapping) and ("image" in data or "flavor" in data)
    return _read_request(data).image if is_request else read_image(data)
