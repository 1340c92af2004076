"""Checking a request by itself, before any configuration or fleet is known."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from numasched.errors import did_you_mean
from numasched.model import Guest, Operation, Request
from numasched.model._internal import BOOTS, EMPTY, NO_IMAGE, is_true
from numasched.specs import _pci
from numasched.specs._accelerators import ACCEL_KEY
from numasched.specs._admission import check_new_flavor
from numasched.specs._cpus import named_policy
from numasched.specs._features import feature_needs
from numasched.specs._image import image_properties
from numasched.specs._known_keys import is_known, unknown_keys
from numasched.specs._parse import parse_guest, read_extension_keys
from numasched.specs._resources import read_resource_keys
from numasched.specs._topology import unmet_maxima
from numasched.specs._values import Keys

_MAX_WARNINGS = 20


def check_request(request: Request) -> tuple[str, ...]:
    """Raise `InvalidRequest` if the request is invalid by itself. Return warnings about ignored keys."""
    flavor = request.flavor
    specs = flavor.extra_specs if flavor else EMPTY
    if request.operation is Operation.BOOT:
        check_new_flavor(request)
    if flavor is None or (request.operation not in BOOTS and request.image == NO_IMAGE):
        _check_partial_request(request, specs)
        ineffective = []
    else:
        guest = parse_guest(request, conf=None, profiles=None)
        feature_needs(request)
        ineffective = list(ineffective_keys(request, guest))
    unknown = [
        f"unknown extra spec {key[:120]}" + (f"; did you mean {likely[:120]}?" if likely else "")
        for key, likely in (islice(unknown_keys(flavor), _MAX_WARNINGS) if flavor else ())
    ]
    return (
        *unknown,
        *islice([*ineffective, *_ineffective_properties(request.image.properties)], _MAX_WARNINGS),
    )


def _check_partial_request(request: Request, specs: Keys) -> None:
    """Check a move that omits its flavor or image. The instance's stored request will supply the rest."""
    image = image_properties(request.image)
    named_policy(specs, image)
    read_resource_keys(specs, request.image.properties)
    read_extension_keys(specs, request.image.properties)
    _pci.alias_counts(specs)
    _pci.port_requests(request.ports, _pci.pci_policy(specs, image))


def ineffective_keys(request: Request, guest: Guest) -> Iterator[str]:
    """Describe the known keys that have no effect here. Nova schedules such a guest, so it is no error."""
    specs = request.flavor.extra_specs if request.flavor else EMPTY
    yield from unmet_maxima(request)
    if specs.get("hw:cpu_realtime_mask") and not is_true(specs.get("hw:cpu_realtime")):
        yield "hw:cpu_realtime_mask has no effect without hw:cpu_realtime = true"
    for key in specs:
        stem, _, cell = key.partition(".")
        if stem not in ("hw:numa_cpus", "hw:numa_mem") or not is_known(key):
            continue
        if not guest.cells:
            yield f"{key} has no effect without hw:numa_nodes"
        elif int(cell) >= len(guest.cells) or f"{stem}.0" not in specs:
            yield f"{key} has no effect: cells are numbered from 0, without gaps"


def _ineffective_properties(properties: Keys) -> Iterator[str]:
    for key, text in properties.items():
        if key.startswith("trait:") and text != "required":
            yield f"the image property {key[:120]} has no effect: an image can only require a trait"
        elif key.startswith(("accel:", "accel_", "locality:", "locality_")):
            match = ACCEL_KEY.fullmatch(key)
            if not match or match.group(1, 2) != ("_", "functions"):
                hint = did_you_mean(key, ["accel_functions"]) or "only a flavor can ask for that"
                yield f"the image property {key[:120]} has no effect; {hint}"
